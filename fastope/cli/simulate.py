"""`fastope simulate`."""

import json
from dataclasses import dataclass

import fastope
from fastope.cli.base import command
from fastope.options.base import Options
from fastope.options.simulation import SimulateOptions


@dataclass(frozen=True, kw_only=True)
class Output(Options):
    out: str
    """The file to write: Parquet, unless it ends in .csv, .jsonl or .arrow."""
    json: bool = False
    """Print the values as JSON."""


@command(SimulateOptions, Output)
def simulate(options: SimulateOptions, output: Output) -> None:
    """Write a synthetic log, and print its true values."""
    log = fastope.simulate(**options.given)
    print(json.dumps(log.to_dict(), indent=2) if output.json else log)
