"""`fastope predict`."""

from dataclasses import dataclass

import fastope
from fastope.cli.base import command
from fastope.options.base import Options
from fastope.options.learning import PredictOptions


@dataclass(frozen=True, kw_only=True)
class Output(Options):
    out: str
    """The file to write: Parquet, unless its name ends in .csv, .jsonl or .arrow."""


@command(PredictOptions, Output)
def predict(options: PredictOptions, output: Output) -> None:
    """Write a policy's probabilities for each row, and an action drawn from them."""
    print(f"Wrote {fastope.predict(**options.given):,} rows to {output.out}.")
