"""`fastope convert`."""

import fastope
from fastope.cli.base import command
from fastope.options.reading import ConvertOptions


@command(ConvertOptions)
def convert(options: ConvertOptions) -> None:
    """Write any readable log as one Parquet file, which evaluates much faster than text."""
    print(fastope.convert(**options.given))
