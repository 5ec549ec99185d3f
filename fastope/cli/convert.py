"""`fastope convert`."""

from pathlib import Path
from typing import Annotated

from cyclopts import Parameter


def convert(
    source: Annotated[list[str], Parameter(allow_leading_hyphen=False, negative=())],
    /,
    *,
    out: Path,
    format: str | None = None,
    predictions: Path | None = None,
    threads: int | None = None,
) -> None:
    """Write any readable log as one Parquet file, which evaluates much faster than text.

    Parameters
    ----------
    source
        Files, patterns, folders or URIs, or - for standard input.
    out
        The file to write: Parquet, unless it ends in .arrow, .csv, .tsv or .jsonl.
    format
        The sources' format: parquet, arrow, csv, tsv, jsonl, vw or dsjson.
    predictions
        Vowpal Wabbit's predictions for this log, written as the column "target".
    threads
        Threads to use; all cores by default.
    """
    from fastope import conversion

    print(conversion.convert(source, out, format=format, predictions=predictions, threads=threads))
