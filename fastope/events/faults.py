"""Bad rows: refused by file, row, column and value, or set aside."""

import shlex
from collections.abc import Callable

import numpy as np
import pyarrow as pa

from fastope.errors import InputError
from fastope.logs.batch import Batch
from fastope.logs.duck import quoted

SKIP_HINT = "To drop and count such rows, use --on-invalid skip."
Cause = str | Callable[[int], str]


def where_hint(column: str) -> str:
    condition = shlex.quote(f"{_in_sql(column)} IS NOT NULL")
    return f"If such rows are other kinds of event, leave them out with --where {condition}."


def derive_hint(column: str, formula: str) -> str:
    """The option that replaces a column by `formula`, in which {} stands for the column."""
    return f"--derive {shlex.quote(f'{column}={formula.format(_in_sql(column))}')}"


def _in_sql(column: str) -> str:
    return column if all(map(str.isidentifier, column.split("."))) else quoted(column)


class Faults:
    """The bad rows of one batch. Unless they are to be skipped, the first one found is raised."""

    def __init__(self, batch: Batch, on_invalid: str = "error", *, trusting: bool = False) -> None:
        self.batch = batch
        # Whether the caller checks the ranges of metrics, single probabilities and predictions.
        self.trusting = trusting
        self.skipping = on_invalid == "skip"
        self.bad: np.ndarray | None = None
        self._first: tuple[int, str, Cause] | None = None
        # Whether a row was dropped for its metric, count or weight: then nothing limits the bias.
        self.in_metric = False

    def flag(self, bad: np.ndarray, column: str, cause: Cause, *, metric: bool = False) -> None:
        """Report the rows where `bad` is true. `cause` may be a function of the row."""
        if not self.skipping:
            self.refuse(bad, column, cause)
        elif bad.any():
            self._first = self._first or (int(bad.argmax()), column, cause)
            self.bad = bad if self.bad is None else self.bad | bad
            self.in_metric |= metric

    def refuse(self, bad: np.ndarray, column: str, cause: Cause) -> None:
        """Report rows that show a wrong declaration, which skipping would only hide."""
        if self.bad is not None:
            bad = bad & ~self.bad
        if bad.any():
            raise self.error(bad, column, cause)

    def error(self, bad: np.ndarray, column: str, cause: Cause) -> InputError:
        """About the first of these rows."""
        return InputError(self._message(int(bad.argmax()), column, cause))

    @property
    def first(self) -> str | None:
        """The message for a skipped row. Finding its place in a text file can take long."""
        return self._first and self._message(*self._first)

    @property
    def skipped(self) -> int:
        return 0 if self.bad is None else int(np.count_nonzero(self.bad))

    def _message(self, row: int, column: str, cause: Cause) -> str:
        array = self.batch.columns.get(column)
        subject = column if array is None else f"column {column!r} is {_shown(array[row])}"
        why = cause if isinstance(cause, str) else cause(row)
        return f"{self.batch.locate(row)}: {subject}. {why}"


def _shown(cell: pa.Scalar) -> str:
    try:
        text = repr(cell.as_py()) if cell.is_valid else "null"
    except (ValueError, OverflowError):
        return "unreadable"
    return text if len(text) <= 100 else text[:99] + "…"
