"""Decision Service JSON: JSON Lines whose keys become the usual columns."""

import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fastope.errors import InputError
from fastope.logs.arrays import flags, list_lengths, to_arrow, to_numpy
from fastope.logs.batch import Batch, Kind, Request
from fastope.logs.formats import LogFile
from fastope.logs.names import missing_column
from fastope.logs.text.blocks import Part, TextFile, cut_into_parts, excerpt, sliced
from fastope.logs.text.jsonl import read_objects
from fastope.logs.text.vw.hashing import hashed_contexts, json_features
from fastope.logs.text.vw.predictions import (
    Predictions,
    in_place_order,
    reading_predictions,
    refuse_other_widths,
)

# The keys from which each column is made.
_SOURCES = {
    "cost": ("_label_cost",),
    "propensity": ("_label_probability",),
    "action": ("_labelIndex", "_label_Action"),
    "actions": ("a",),
    "uniform": ("a",),
    "logger": ("a", "p"),
    "weight": ("pdrop",),
    "target": ("a",),
    "context": ("c",),
}
_MARKS = ("_skipLearn", "RewardValue", "_label_probability")
_SPENT = (*_MARKS, "_label_cost", "_labelIndex", "_label_Action")
_NUMBERS = {key for keys in _SOURCES.values() for key in keys if key != "c"} | set(_MARKS)


@dataclass(frozen=True)
class DecisionService:
    predictions: LogFile | None = None
    defaults: Mapping[str, str] = field(
        default_factory=lambda: {"cost": "cost", "weight": "weight"}
    )

    def parts(self, file: LogFile) -> Sequence[Part | None]:
        return [None] if self.predictions else cut_into_parts(file)

    def read(self, file: LogFile, part: Part | None, request: Request) -> Iterator[Batch]:
        made = self._made(request, file.name)
        keys = {key for name in made for key in _SOURCES[name]} | set(_MARKS)
        own = {name: kind for name, kind in request.columns.items() if name not in made}
        inner = replace(
            request,
            columns={key: Kind.NUMBER if key in _NUMBERS else Kind.ID for key in sorted(keys)}
            | own,
            optional=frozenset(keys - set(own)) | request.optional,
            indexes=frozenset(),
        )
        with (
            TextFile(file) as text,
            reading_predictions(self.predictions, file.name) as predictions,
        ):
            for lines, rows in read_objects(text, part, inner, is_vw=True):
                events = Decisions(lines, rows.is_array, predictions)
                columns = {name: getattr(events, name)() for name in made}
                for name in lines.columns:
                    if name in own or (request.everything and name not in (*made, *_SPENT)):
                        columns[name] = events.column(name)
                untyped = lines.untyped & set(own)
                batch = Batch(columns, events.rows.size, events.locate, untyped, events.ignored)
                yield from sliced(batch, request)

    def _made(self, request: Request, where: str) -> list[str]:
        """The requested columns that are made here. Any other name is a key of the lines."""
        offered = [name for name in _SOURCES if name != "target" or self.predictions]
        if "target" in request.columns.keys() - request.optional - set(offered):
            raise missing_column("target", offered, where)
        wanted = {*request.columns, "target"}
        return [n for n in offered if n in wanted or (request.everything and n != "context")]


class Decisions:
    """The lines of a batch that are events. Each method named in _SOURCES makes that column."""

    def __init__(self, lines: Batch, checkpoints: np.ndarray, predictions: Predictions | None):
        self._lines, self._predictions = lines, predictions
        self._keep(np.arange(lines.rows))
        skipped = self._floats("_skipLearn", 0) != 0
        rewards = self._has("RewardValue") & ~self._has("_label_probability") & ~skipped
        reasons = {
            "checkpoint lines": checkpoints,
            "lines with _skipLearn": skipped,
            "RewardValue lines": rewards,
        }
        self.ignored = {why: int(which.sum()) for why, which in reasons.items() if which.any()}
        self._keep(np.flatnonzero(~(checkpoints | skipped | rewards)))

    def _keep(self, rows: np.ndarray) -> None:
        locate = self._lines.locate
        self.rows, self.locate = rows, lambda row: locate(int(rows[row]))

    def column(self, key: str) -> pa.Array:
        if key not in self._lines.columns:
            return pa.nulls(self.rows.size, pa.float64())
        array = self._lines.columns[key]
        return array if self.rows.size == len(array) else array.take(to_arrow(self.rows))

    def cost(self) -> pa.Array:
        return self.column("_label_cost")

    def propensity(self) -> pa.Array:
        return self.column("_label_probability")

    def action(self) -> pa.Array:
        places = self._floats("_labelIndex")
        places = np.where(np.isnan(places), self._floats("_label_Action") - 1, places)
        whole = (places == np.floor(places)) & (np.abs(places) < 2**53)
        return to_arrow(np.where(whole, places, 0).astype(np.int64), whole)

    def actions(self) -> pa.Array:
        counts = self._list("a")[0]
        return to_arrow(counts, counts > 0)

    def uniform(self) -> pa.Array:
        counts = self._list("a")[0]
        return to_arrow(1 / np.maximum(counts, 1), counts > 0)

    def logger(self) -> pa.Array:
        """`p` follows the order of `a`; this follows the candidates', as `action` does."""
        (counts, ids), (sizes, chances) = self._list("a"), self._list("p")
        same = counts == sizes
        ids, chances = ids[np.repeat(same, counts)], chances[np.repeat(same, sizes)]
        return in_place_order(counts * same, ids - 1, chances)

    def weight(self) -> pa.Array:
        dropped = self._floats("pdrop", 0)
        possible = (dropped >= 0) & (dropped < 1)
        return to_arrow(1 / np.where(possible, 1 - dropped, np.nan))

    def target(self) -> pa.Array:
        assert self._predictions is not None
        targets = self._predictions.take(self.rows.size, self.locate)
        refuse_other_widths(targets, self._list("a")[0], self.locate)
        return targets

    def context(self) -> pa.Array:
        shared = map(self._decoded, range(self.rows.size), self.column("c").to_pylist())
        return hashed_contexts(map(json_features, shared), self.rows.size)

    def _decoded(self, row: int, text: Any) -> Any:
        try:
            return json.loads(text or "{}", parse_int=float)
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
