"""`fastope simulate`."""

import json
from dataclasses import dataclass

import fastope
from fastope.cli.base import Destination, command
from fastope.options.simulation import SimulateOptions


@dataclass(frozen=True, kw_only=True)
class Output(Destination):
    json: bool = False
    """Print the values as JSON."""


@command(SimulateOptions, Output)
def simulate(options: SimulateOptions, output: Output) -> None:
    """Write a synthetic log, and print its true values."""
    log = fastope.simulate(**options.given)
    print(json.dumps(log.to_dict(), indent=2) if output.json else log)
