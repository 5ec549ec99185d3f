"""Decision Service JSON and `vw --json`: JSON Lines whose keys become the usual columns."""

import json
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fastope.errors import InputError
from fastope.logs.arrays import flags, list_lengths, to_arrow, to_numpy
from fastope.logs.batch import Batch, Kind, Request
from fastope.logs.formats import Part
from fastope.logs.names import missing_column
from fastope.logs.sizing import locator_among
from fastope.logs.text.blocks import TextFile, excerpt
from fastope.logs.text.json_rows import JsonRows
from fastope.logs.text.jsonl import read_objects, with_damage
from fastope.logs.text.vw.dialects import Dialect
from fastope.logs.text.vw.hashing import HASHED, hashed_candidates, hashed_contexts, json_features
from fastope.logs.text.vw.predictions import Logged, Predictions, in_place_order
from fastope.logs.text.vw.records import Makers, parse_json, parsed, record_columns

# The keys from which each column of Decision Service JSON is made.
_SOURCES = {
    "cost": ("_label_cost",),
    "propensity": ("_label_probability",),
    "action": ("_labelIndex", "_label_Action"),
    "actions": (),
    "uniform": (),
    "logger": ("p",),
    "weight": (),
    "context": ("c",),
    "candidates": ("c",),
}
# The keys that tell whether a line is an event, and those that show another kind of log.
_MARKS = ("_skipLearn", "RewardValue", "_label_probability", "pdrop")
_OTHER_KINDS = {"_outcomes": "ccb or slates", "_label_ca": "ca"}
_TEXT_KEYS = ("c", *_OTHER_KINDS)
_TARGETS = ("target", "target_action")
_LABEL_KEYS = ("_skipLearn", "RewardValue", "_label")


def read_json(
    text: TextFile,
    part: Part | None,
    request: Request,
    dialect: Dialect,
    predictions: Predictions | None,
) -> Iterator[Batch]:
    """A requested name that is no column made here is a key of the lines."""
    is_dsjson = dialect.label == "dsjson"
    offered = list(
        _SOURCES if is_dsjson else [*record_columns([], dialect, json_features), "weight"]
    )
    if predictions is None and "target" in request.columns.keys() - request.optional:
        raise missing_column("target", offered, text.name)
    made = [n for n in offered if n in request.columns or (request.everything and n not in HASHED)]
    reserved = [*made, *_TARGETS] if predictions else made
    own = {name: kind for name, kind in request.columns.items() if name not in reserved}
    keys = set(_MARKS)
    if is_dsjson:
        sources = [*made, "action"] if predictions else made
        keys |= {"a", *_OTHER_KINDS, *(key for name in sources for key in _SOURCES[name])}
    kinds = {key: Kind.ID if key in _TEXT_KEYS else Kind.NUMBER for key in sorted(keys)}
    optional = frozenset(keys - set(own)) | request.optional
    inner = replace(request, columns=own | kinds, optional=optional, indexes=frozenset())
    for lines, rows in read_objects(text, part, inner, is_vw=True):
        events = _EventLines(lines, rows, dialect)
        columns = {name: events.makers[name]() for name in made}
        if predictions is not None:
            targets = events.targets(predictions)
            columns |= {
                n: c for n, c in targets.items() if request.everything or n in request.columns
            }
            for name in _TARGETS:
                if name in request.columns.keys() - request.optional - set(targets):
                    raise missing_column(name, [*offered, *targets], text.name)
        for name in lines.columns:
            is_other = name not in reserved and not name.startswith(_LABEL_KEYS)
            if name in own or (request.everything and is_other):
                columns[name] = events.column(name)
        untyped = lines.untyped & set(own)
        batch = Batch(columns, events.rows.size, events.locate, untyped, events.ignored)
        yield with_damage(batch, rows.is_damaged[events.rows], request)


class _EventLines:
    """The lines of a batch that are events, and the makers of their columns."""

    def __init__(self, lines: Batch, rows: JsonRows, dialect: Dialect) -> None:
        self._lines, self._is_dsjson = lines, dialect.label == "dsjson"
        self.ignored: dict[str, int] = {}
        self._keep(np.arange(lines.rows))
        self._ignore("checkpoint lines", rows.is_array)
        self._ignore("lines with _skipLearn", self._floats("_skipLearn", 0) != 0)
        self._ignore(
            "RewardValue lines", self._has("RewardValue") & ~self._has("_label_probability")
        )
        self._ignore("lines with pdrop 1", self._floats("pdrop", 0) == 1)
        is_predicted = ~rows.is_damaged
        if self._is_dsjson:
            self._refuse_other_kinds()
            self._ignore("lines without actions", self._has("a") & (self._list("a")[0] == 0))
            if "a" in lines.columns:
                is_predicted &= flags(lines.columns["a"].is_valid())
        # Vowpal Wabbit predicts for these lines, with a label or without.
        self._predicted = self.rows[is_predicted[self.rows]]
        self.makers = (
            self._dsjson_makers() if self._is_dsjson else self._record_makers(rows, dialect)
        )
        self.makers["weight"] = self._weight

    def targets(self, predictions: Predictions) -> dict[str, pa.Array]:
        predicted = self._predicted
        taken = predictions.take(predicted.size, locator_among(self._lines.locate, predicted))
        examples = np.where(np.isin(self.rows, predicted), predicted.searchsorted(self.rows), -1)
        actions = self.makers["actions"]() if "actions" in self.makers else None
        logged = Logged(self.makers["action"](), actions, self.locate, examples)
        return predictions.columns(taken, logged)

    def column(self, key: str) -> pa.Array:
        if key not in self._lines.columns:
            return pa.nulls(self.rows.size, pa.float64())
        array = self._lines.columns[key]
        return array if self.rows.size == len(array) else array.take(to_arrow(self.rows))

    def _keep(self, rows: np.ndarray) -> None:
        self.rows, self.locate = rows, locator_among(self._lines.locate, rows)

    def _ignore(self, reason: str, which: np.ndarray) -> None:
        if which.any():
            self.ignored[reason] = int(which.sum())
            self._keep(self.rows[~which])

    def _refuse_other_kinds(self) -> None:
        for key, label in _OTHER_KINDS.items():
            if (found := self._has(key)).any():
                where = self.locate(int(found.argmax()))
                raise InputError(f"{where}: this is an example of {label}, and the first is not.")

    def _record_makers(self, rows: JsonRows, dialect: Dialect) -> Makers:
        label, texts = dialect.label, rows.objects.take(to_arrow(self.rows)).to_pylist()
        records = [
            parsed(partial(parse_json, text or "{}", dialect), partial(self.locate, row), label)
            for row, text in enumerate(texts)
        ]
        kept = np.array([r.action is not None for r in records], bool) | rows.is_damaged[self.rows]
        self._ignore("examples without a label", ~kept)
        return record_columns(
            [records[row] for row in np.flatnonzero(kept)], dialect, json_features
        )

    def _dsjson_makers(self) -> Makers:
        counts = self._list("a")[0]
        return {
            "cost": partial(self.column, "_label_cost"),
            "propensity": partial(self.column, "_label_probability"),
            "action": self._action,
            "actions": lambda: to_arrow(counts, counts > 0),
            "uniform": lambda: to_arrow(1 / np.maximum(counts, 1), counts > 0),
            "logger": self._logger,
            "context": lambda: hashed_contexts(map(json_features, self._shared()), self.rows.size),
            "candidates": self._candidates,
        }

    def _ranking(self) -> tuple[np.ndarray, np.ndarray]:
        """The length of each `a`, and its places from 0. It counts from 1 unless it holds a 0."""
        counts, ids = self._list("a")
        rows = np.repeat(np.arange(counts.size), counts)
        return counts, ids - ~np.isin(rows, rows[ids == 0])

    def _action(self) -> pa.Array:
        places, named = self._floats("_labelIndex"), self._floats("_label_Action") - 1
        counts, ranking = self._ranking()
        # `_label_Action` may count from 0 where `a` does, whose first entry is the logged action.
        from_zero = np.repeat(np.arange(counts.size), counts)[self._list("a")[1] == 0]
        named[from_zero] = ranking[(np.cumsum(counts) - counts)[from_zero]]
        places = np.where(np.isnan(places), named, places)
        whole = (places == np.floor(places)) & (np.abs(places) < 2**53)
        return to_arrow(np.where(whole, places, 0).astype(np.int64), whole)

    def _logger(self) -> pa.Array:
        """`p` follows the order of `a`; this follows the candidates', as `action` does."""
        (counts, places), (sizes, chances) = self._ranking(), self._list("p")
        same = counts == sizes
        places, chances = places[np.repeat(same, counts)], chances[np.repeat(same, sizes)]
        return in_place_order(counts * same, places, chances)

    def _weight(self) -> pa.Array:
        dropped = self._floats("pdrop", 0)
        possible = (dropped >= 0) & (dropped < 1)
        return to_arrow(1 / np.where(possible, 1 - dropped, np.nan))

    def _candidates(self) -> pa.Array:
        found = (shared.get("_multi") for shared in self._shared())
        rows = [actions if isinstance(actions, list) else [] for actions in found]
        counts = np.array(list(map(len, rows)), np.int64)
        return hashed_candidates(counts, (json_features(action) for row in rows for action in row))

    def _shared(self) -> Iterator[dict[str, Any]]:
        for row, text in enumerate(self.column("c").to_pylist()):
            try:
                yield dict(json.loads(text or "{}", parse_int=float))
            except (ValueError, TypeError, RecursionError):
                raise InputError(f"{self.locate(row)}: 'c' is not a JSON object.") from None

    def _has(self, key: str) -> np.ndarray:
        return flags(self.column(key).is_valid())

    def _floats(self, key: str, null: float = np.nan) -> np.ndarray:
        return self._parsed(key, self.column(key), null, lambda row: row)

    def _list(self, key: str) -> tuple[np.ndarray, np.ndarray]:
        lists = self.column(key)
        if not pa.types.is_list(lists.type):
            return np.zeros(len(lists), np.int64), np.empty(0)
        lengths = list_lengths(lists)
        row_of = np.cumsum(lengths).searchsorted
        return lengths, self._parsed(key, lists.flatten(), np.nan, lambda k: row_of(k, "right"))

    def _parsed(
        self, key: str, values: pa.Array, null: float, row_of: Callable[[int], Any]
    ) -> np.ndarray:
        try:
            return to_numpy(values, np.float64, null)
        except (pa.ArrowInvalid, pa.ArrowNotImplementedError):
            bad = flags(values.is_valid())
        if values.type in (pa.string(), pa.binary()):
            bad = bad & ~flags(pc.match_substring_regex(values, r"^-?\d+(\.\d+)?([eE][-+]?\d+)?$"))
        place = int(bad.argmax())
        where, value = self.locate(row_of(place)), excerpt(str(values[place].as_py()))
        raise InputError(f"{where}: {key!r} holds {value}, where a number is needed.")
