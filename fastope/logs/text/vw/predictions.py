"""Vowpal Wabbit's predictions file, read in step with its log."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fastope.errors import InputError
from fastope.logs.arrays import flags, list_lengths, to_arrow, to_lists, to_numpy
from fastope.logs.batch import MAX_ACTIONS
from fastope.logs.formats import LogFile
from fastope.logs.text.blocks import LINES, Block, TextFile, excerpt

_PAIR = r"\d{1,9}:[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d\d?)?"
_LINE = rf"^{_PAIR}(,{_PAIR})*$"


class Predictions:
    def __init__(self, text: TextFile, log: str) -> None:
        self._name, self._log = text.name, log
        self._coming = map(_parsed, text.blocks(None, LINES))
        self._held = to_lists(np.empty(0, np.int64), pa.nulls(0, pa.float64()))
        self._given = 0

    def take(self, count: int, where: Callable[[int], str]) -> pa.Array:
        """The next distributions. `where` names the place in the log of each."""
        while len(self._held) < count and (more := next(self._coming, None)) is not None:
            self._held = pa.concat_arrays([self._held, more])
        if len(self._held) < count:
            raise InputError(
                f"{self._name} ends after {self._given + len(self._held):,} predictions, and has "
                f"none for {where(len(self._held))}. It must come from this same log."
            )
        taken, self._held = self._held[:count], self._held[count:]
        self._given += count
        return taken

    def finish(self) -> None:
        if len(self._held) or any(map(len, self._coming)):
            raise InputError(
                f"{self._name} has more predictions than the {self._given:,} examples of "
                f"{self._log}. It must come from this same log, in one pass."
            )


@contextmanager
def reading_predictions(file: LogFile | None, log: str) -> Iterator[Predictions | None]:
    if file is None:
        yield None
        return
    with TextFile(file) as text:
        predictions = Predictions(text, log)
        yield predictions
        predictions.finish()


def refuse_other_widths(
    targets: pa.Array, actions: np.ndarray, where: Callable[[int], str]
) -> None:
    """A prediction over other actions than its example's shows that the files are out of step."""
    lengths = list_lengths(targets)
    if (other := (lengths != actions) & (actions > 0)).any():
        row = int(other.argmax())
        raise InputError(
            f"{where(row)}: this example has {actions[row]} actions, and its prediction covers "
            f"{lengths[row]}. The predictions file must come from this same log."
        )


def in_place_order(lengths: np.ndarray, places: np.ndarray, values: np.ndarray) -> pa.Array:
    """Lists with each value at its place. A row is null unless it names each place once."""
    row_of = np.repeat(np.arange(lengths.size), lengths)
    inside = (places >= 0) & (places < lengths[row_of])
    targets = ((np.cumsum(lengths) - lengths)[row_of] + np.where(inside, places, 0)).astype(int)
    ordered, filled = np.zeros(values.size), np.zeros(values.size, bool)
    ordered[targets], filled[targets[inside]] = values, True
    valid = lengths > 0
    valid[row_of[~filled]] = False
    return to_lists(np.where(valid, lengths, 0), to_arrow(ordered[valid[row_of]]), valid)


def _parsed(block: Block) -> pa.Array:
    lines = block.lines()
    # What follows a space is the example's tag.
    lines = pc.replace_substring_regex(pc.ascii_trim_whitespace(lines), r",?\s.*|,$", "")
    kept = np.flatnonzero(to_numpy(pc.binary_length(lines), np.int32))
    lines = lines.take(to_arrow(kept))

    def refuse(bad: np.ndarray, cause: str) -> None:
        if bad.any():
            row = int(bad.argmax())
            where = block.position.where(kept[row])
            raise InputError(f"{where}: {excerpt(lines[row].as_py())} {cause}")

    too_long = to_numpy(pc.count_substring(lines, ","), np.int32) >= MAX_ACTIONS
    refuse(too_long, f"has more than the limit of {MAX_ACTIONS:,} actions.")
    form = "is not index:probability,… as vw --cb_explore_adf -p writes it."
    refuse(~flags(pc.match_substring_regex(lines, _LINE)), form)
    pairs = pc.split_pattern(lines, ",")
    numbers = to_numpy(pc.split_pattern(pairs.flatten(), ":").flatten(), np.float64)
    lists = in_place_order(list_lengths(pairs), numbers[::2], numbers[1::2])
    refuse(flags(lists.is_null()), "must name each index from 0 exactly once.")
    return lists
