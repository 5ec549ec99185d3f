"""Vowpal Wabbit's predictions file, in each form that `vw -p` writes, read in step with its log."""

import re
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fastope.errors import InputError
from fastope.logs.arrays import flags, list_lengths, to_arrow, to_lists, to_numpy
from fastope.logs.batch import MAX_ACTIONS
from fastope.logs.files.file import LogFile
from fastope.logs.text.blocks import Block, TextFile, excerpt
from fastope.logs.text.framing import LINES, PARAGRAPHS
from fastope.logs.text.vw.dialects import Dialect

_NUMBER = r"[-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d\d?)?"
_PAIRS = rf"\d{{1,9}}:{_NUMBER}(?:,\d{{1,9}}:{_NUMBER})*"
_SEGMENT = re.compile(rf"({_NUMBER})-({_NUMBER}):({_NUMBER})")
_DENSE = re.compile(rf"\s*(\d*\.\d+ {_NUMBER}|{_NUMBER} {_NUMBER} {_NUMBER})(\s|$)".encode())
# Each form's pattern, which a tag may follow, and how a message describes it.
_FORMS = {
    "probabilities": (_PAIRS, "index:probability,… as vw --cb_explore_adf writes it"),
    "costs": (_PAIRS, "index:cost,… as vw --cb_adf --rank_all writes it"),
    "dense": (rf"{_NUMBER}(?: {_NUMBER})+", "a probability for each action"),
    "choice": (r"\d{1,9}(?:\.0+)?", "one action, as vw --cb or --cb_adf writes it"),
    "slots": (_PAIRS, "action:probability,… for one slot"),
    "number": (rf"{_NUMBER}(?:,{_NUMBER})?", "action,density as vw --cats writes it"),
    "density": (
        rf"{_NUMBER}-{_NUMBER}:{_NUMBER}(?:,{_NUMBER}-{_NUMBER}:{_NUMBER})*",
        "from-to:density,… as vw --cats_pdf writes it",
    ),
}
_SAME_LOG = "The predictions file must come from this same log"

Where = Callable[[int], str]


class Logged(NamedTuple):
    """The rows of a batch, as their predictions need them."""

    action: pa.Array
    actions: pa.Array | None  # how many were on offer, if the format tells
    locate: Where
    examples: np.ndarray  # each row's place among the batch's predictions, or −1 if it has none


class Predictions:
    def __init__(self, file: LogFile, log: str, dialect: Dialect) -> None:
        self._name, self._log, self._dialect = file.name, log, dialect
        text = TextFile(file)
        head = text.head(lines=200)
        self._form = _form(head, dialect)
        # Only the legacy --cb counts from 1, and only it puts no blank line after a prediction.
        is_spaced = re.match(rb"\s*\S.*\r?\n[ \t]*\r?\n", head.data) is not None
        self._first_action = int(dialect.label == "cb" and not is_spaced)
        blocks = text.blocks(None, PARAGRAPHS if dialect.has_slots else LINES)
        self._coming = map(self._parse, blocks)
        self._held, self._given = self._parse(Block(head.buffer[:0], head.position)), 0

    def take(self, count: int, locate: Where) -> pa.Array:
        """The next examples' predictions. `locate` names the place of each in the log."""
        while len(self._held) < count and (more := next(self._coming, None)) is not None:
            self._held = pa.concat_arrays([self._held, more])
        if len(self._held) < count:
            raise InputError(
                f"{self._name} ends after {self._given + len(self._held):,} predictions, and has "
                f"none for {locate(len(self._held))}. {_SAME_LOG}."
            )
        taken, self._held = self._held[:count], self._held[count:]
        self._given += count
        return taken

    def finish(self) -> None:
        if len(self._held) or any(map(len, self._coming)):
            raise InputError(
                f"{self._name} has more predictions than the {self._given:,} examples of "
                f"{self._log}. {_SAME_LOG}, in one pass."
            )

    def columns(self, taken: pa.Array, logged: Logged) -> dict[str, pa.Array]:
        """`target`, or `target_action`, or both."""
        taken = taken.take(to_arrow(logged.examples, logged.examples >= 0))
        if self._form == "slots":
            return {"target": _slot_probabilities(taken, logged, self._dialect.label == "ccb")}
        if self._form == "density":
            return {"target": _densities(taken, logged.action)}
        if self._form == "number":
            return {"target_action": taken}
        sizes = to_numpy(taken, np.int64, -1) + 1 if self._form == "choice" else list_lengths(taken)
        if logged.actions is not None:
            _refuse_other_sizes(sizes, logged, at_most=self._form == "choice")
        if self._form in ("probabilities", "dense"):
            return {"target": taken}
        chosen = (
            taken
            if self._form == "choice"
            else pc.list_element(taken, to_arrow(np.zeros(1, int))[0])
        )
        agrees = pc.equal(chosen, logged.action).cast(pa.float64())
        return {"target": agrees, "target_action": chosen}

    def _parse(self, block: Block) -> pa.Array:
        lines = pc.ascii_trim_whitespace(block.lines())
        kept = np.flatnonzero(to_numpy(pc.binary_length(lines), np.int32))
        lines = lines.take(to_arrow(kept))

        def refuse(bad: np.ndarray, cause: str) -> None:
            if bad.any():
                row = int(bad.argmax())
                where = block.position.where(kept[row])
                raise InputError(f"{where}: {excerpt(lines[row].as_py())} {cause}")

        separator = " " if self._form == "dense" else ","
        too_long = to_numpy(pc.count_substring(lines, separator), np.int32) > MAX_ACTIONS
        refuse(too_long, f"has more than the limit of {MAX_ACTIONS:,} actions.")
        pattern, description = _FORMS[self._form]
        tag = r"  .*| [^-+.\d].*" if self._form == "dense" else r",?\s.*|,$"
        values = pc.replace_substring_regex(lines, tag, "")
        refuse(~flags(pc.match_substring_regex(values, f"^{pattern}$")), f"is not {description}.")
        if self._form == "slots":
            firsts = np.flatnonzero(np.diff(kept, prepend=-2) > 1)
            return to_lists(np.diff(firsts, append=kept.size), values)
        if self._form == "density":
            return values
        pieces = pc.split_pattern(values, separator)
        sizes = list_lengths(pieces)
        numbers = to_numpy(pc.split_pattern(pieces.flatten(), ":").flatten(), np.float64)
        if self._form == "number":
            return to_arrow(numbers[np.cumsum(sizes) - sizes])
        if self._form == "dense":
            return to_lists(sizes, to_arrow(numbers))
        if self._form == "choice":
            cause = "is no action: without blank lines between them, those of cb count from 1."
            refuse(numbers < self._first_action, cause)
            return to_arrow(numbers.astype(np.int64) - self._first_action)
        lists = in_place_order(sizes, numbers[::2], numbers[1::2])
        refuse(flags(lists.is_null()), "must name each index from 0 exactly once.")
        if self._form == "probabilities":
            return lists
        falls = np.diff(numbers[1::2], prepend=-np.inf) < 0
        falls[np.cumsum(sizes) - sizes] = False
        rows = np.repeat(np.arange(sizes.size), sizes)
        refuse(np.isin(np.arange(sizes.size), rows[falls]), f"is not {description}, lowest first.")
        return to_lists(sizes, to_arrow(numbers[::2].astype(np.int64)))


def names_actions(file: LogFile) -> bool:
    """Whether the predictions for a log of continuous actions are actions, and not densities."""
    return _form(TextFile(file).head(), Dialect("ca", False)) == "number"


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


def _form(head: Block, dialect: Dialect) -> str:
    data = bytes(head.data)
    words = [line.split()[0] for line in data.splitlines() if line.strip()][:200]
    has_colons = bool(words) and b":" in words[0]
    if dialect.has_slots:
        return "slots"
    if dialect.label == "ca":
        return "density" if has_colons else "number"
    if not has_colons:
        return "dense" if _DENSE.match(data) else "choice"
    # --rank_all writes pairs too. Its costs rise along every line, whichever action comes
    # first, and seldom sum to 1.
    rows = [list(map(float, re.findall(f":({_NUMBER})".encode(), word))) for word in words]
    distributions = sum(abs(sum(row) - 1) <= 1e-3 and min(row) >= 0 for row in rows)
    orders = {re.sub(rb":[^,]*", b"", word) for word in words}
    is_sorted_by_value = len(rows) >= 20 and len({order[:1] for order in orders}) > 1
    are_costs = all(row == sorted(row) for row in rows) and (
        2 * distributions < len(rows)
        or (is_sorted_by_value and any(r[0] < r[-1] for r in rows if r))
    )
    return "costs" if are_costs else "probabilities"


def _refuse_other_sizes(sizes: np.ndarray, logged: Logged, at_most: bool) -> None:
    """A prediction over other actions than its example's shows that the files are out of step."""
    actions = to_numpy(logged.actions, np.int64)
    other = (sizes > actions if at_most else sizes != actions) & (actions > 0) & (sizes > 0)
    if other.any():
        row = int(other.argmax())
        raise InputError(
            f"{logged.locate(row)}: this example has {actions[row]} actions, and its prediction "
            f"needs {sizes[row]}. {_SAME_LOG}."
        )


def _slot_probabilities(taken: pa.Array, logged: Logged, is_ccb: bool) -> pa.Array:
    """The probability of each slot's logged action, in ccb given the logged actions before it."""
    assert logged.actions is not None
    targets: list[list[float | None] | None] = []
    rows = zip(
        taken.to_pylist(), logged.action.to_pylist(), logged.actions.to_pylist(), strict=True
    )
    for row, (lines, chosen, sizes) in enumerate(rows):
        if lines is None or None in chosen:
            targets.append(None)
            continue
        slots = [dict(pair.split(":") for pair in line.split(",")) for line in lines]
        chances: list[float | None] = []
        for place, (slot, action, size) in enumerate(zip(slots, chosen, sizes, strict=False)):
            # After a slot that the target never fills so, the later ones have no weight.
            is_reached = not is_ccb or 0 not in chances
            if is_ccb and is_reached and any(str(earlier) in slot for earlier in chosen[:place]):
                raise InputError(
                    f"{logged.locate(row)}: the prediction for slot {place + 1} follows the "
                    "model's own earlier choices, and one that follows the logged choices is "
                    "needed. Predict with -l 0 in the place of -t."
                )
            if is_reached and (str(action) not in slot or len(slot) != size):
                break
            chances.append(float(slot.get(str(action), 0)))
        if not len(chances) == len(slots) == len(chosen):
            raise InputError(
                f"{logged.locate(row)}: this example's slots have {sizes} actions on offer, and "
                f"its prediction's have {list(map(len, slots))}, or others. {_SAME_LOG}."
            )
        targets.append(chances)
    return pa.array(targets, pa.list_(pa.float64()))


def _densities(taken: pa.Array, actions: pa.Array) -> pa.Array:
    """At the logged actions. Each segment holds its start, and the last also its end."""

    def density(line: str | None, action: float | None) -> float | None:
        if line is None or action is None:
            return None
        segments = [tuple(map(float, each)) for each in _SEGMENT.findall(line)]
        return next((value for low, high, value in segments[::-1] if low <= action <= high), 0.0)

    return pa.array(map(density, taken.to_pylist(), actions.to_pylist()), pa.float64())
