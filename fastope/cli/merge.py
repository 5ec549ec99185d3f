"""`fastope merge`."""

from pathlib import Path

import fastope
from fastope.errors import InputError
from fastope.storage import check_output


def merge(*summary: str, out: Path) -> None:
    """Add saved summaries into one.

    Parameters
    ----------
    summary
        Summaries made with the same settings: files, patterns or folders.
    out
        The file to write.
    """
    if not summary:
        raise InputError("Name the summaries: fastope merge SUMMARY... --out FILE")
    check_output(out, "summary")
    total = fastope.merge(summary)
    total.save(out)
    print(f"Saved a summary of {total.rows:,} rows.")
