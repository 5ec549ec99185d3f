"""`fastope predict`."""

import fastope
from fastope.cli.base import Destination, command
from fastope.options.learning import PredictOptions


@command(PredictOptions, Destination)
def predict(options: PredictOptions, destination: Destination) -> None:
    """Write a policy's probabilities for each row, and an action drawn from them."""
    print(f"Wrote {fastope.predict(**options.given):,} rows to {destination.out}.")
