"""The summary's file format."""

import math
from collections import Counter
from collections.abc import Mapping
from dataclasses import fields
from typing import Any

import numpy as np

from fastope.accumulators.base import ACCUMULATORS, STORES
from fastope.accumulators.moments import RewardMoments
from fastope.accumulators.state import Key, Notes, State, require_few_segments
from fastope.kinds.settings import Settings
from fastope.logs.batch import FileId
from fastope.storage import FilePath, read_archive, write_archive
from fastope.summary.migration import from_version_1
from fastope.summary.settings import saved_settings

FORMAT_VERSION = 2


def save_summary(path: FilePath, settings: Settings, state: State) -> None:
    header, arrays = pack(state)
    write_archive(
        path, "summary", FORMAT_VERSION, {"settings": settings.to_json(), **header}, arrays
    )


def load_summary(path: FilePath) -> tuple[Settings, State]:
    with read_archive(path, "summary", FORMAT_VERSION) as (header, arrays):
        settings = saved_settings(header["settings"])
        return settings, unpack(settings, header, arrays)


def pack(state: State) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    notes = {field.name: getattr(state.notes, field.name) for field in fields(Notes)}
    notes |= {name: sorted(value) for name, value in notes.items() if isinstance(value, frozenset)}
    # These serve one pass only, and the first shows a cell of the log.
    del notes["first_fault"], notes["digests"]
    arrays: dict[str, np.ndarray] = {}
    for name, data in state.sums.items():
        arrays |= STORES[name].arrays(data)
    header = {"segments": state.segments, "accumulators": sorted(state.accumulators)}
    return header | {"notes": notes}, arrays


def unpack(
    settings: Settings, header: Mapping[str, Any], arrays: Mapping[str, np.ndarray]
) -> State:
    """Raises what `storage.read_archive` takes for damage. Unknown accumulators are left out."""
    segments = tuple(_key(key, len(settings.key_columns)) for key in header["segments"])
    require_few_segments(len(set(segments)))
    if settings.time and not all(_is_period(key[-1]) for key in segments):
        raise ValueError("a period that no time could give")
    if "accumulators" in header:
        names = header["accumulators"]
    else:
        names, arrays = from_version_1(settings, arrays)
    accumulators = frozenset(ACCUMULATORS.keys() & names)
    loaded = {
        name: store.loaded(arrays, len(segments), store.scope.size(settings))
        for name, store in STORES.items()
        if store.accumulator in accumulators
    }
    sums = {name: data for name, data in loaded.items() if data is not None}
    state = State(segments, accumulators, sums, _notes(header["notes"]), is_merged=True)
    tallies = sums.get(RewardMoments.tallies.name)
    if tallies is not None and (
        (tallies < 0).any() or (tallies[..., 0] != tallies[:, :1, 0]).any()
    ):
        raise ValueError("counts that no log could give")
    return state


def _key(saved: list[Any], columns: int) -> Key:
    if len(saved) != columns or any(isinstance(x, float) and not math.isfinite(x) for x in saved):
        raise ValueError("segments that do not fit the settings")
    return tuple(saved)


def _is_period(number: Any) -> bool:
    return number is None or (type(number) is int and abs(number) < 2**33)


def _notes(saved: Mapping[str, Any]) -> Notes:
    files = tuple(FileId(*file) for file in saved["files"])
    if not all(isinstance(file.path, str) for file in files):
        raise ValueError("a file without a path")
    return Notes(
        skipped=int(saved["skipped"]),
        skipped_for_metric=bool(saved["skipped_for_metric"]),
        ignored=Counter({reason: int(count) for reason, count in saved["ignored"].items()}),
        trained_on=frozenset(map(str, saved["trained_on"])),
        untyped=frozenset(map(str, saved["untyped"])),
        files=files,
    )
