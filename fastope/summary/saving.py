"""The summary's file format."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import fields
from typing import Any

import numpy as np

from fastope.kernels import layout
from fastope.logs.batch import FileId
from fastope.storage import FilePath, read_archive, write_archive
from fastope.summary.settings import Settings
from fastope.summary.state import Notes, State, require_few_segments

FORMAT_VERSION = 1
_ARRAYS = ("records", "tallies", "keys", "lanes")


def save_summary(path: FilePath, settings: Settings, state: State) -> None:
    header, arrays = pack(state)
    write_archive(
        path, "summary", FORMAT_VERSION, {"settings": settings.to_json(), **header}, arrays
    )


def load_summary(path: FilePath) -> tuple[Settings, State]:
    with read_archive(path, "summary", FORMAT_VERSION) as (header, arrays):
        settings, state = Settings.from_json(header["settings"]), unpack(header, arrays)
        if state.records.shape[1] != settings.pairs:
            raise ValueError("sums that do not fit the settings")
        if any(len(key) != len(settings.by) for key in state.segments):
            raise ValueError("segments that do not fit the settings")
        return settings, state


def pack(state: State) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    notes = {field.name: getattr(state.notes, field.name) for field in fields(Notes)}
    notes |= {name: sorted(value) for name, value in notes.items() if isinstance(value, frozenset)}
    # These serve one pass only, and the first shows a cell of the log.
    del notes["first_fault"], notes["digests"]
    arrays = {name: getattr(state, name) for name in _ARRAYS}
    return {"segments": state.segments, "notes": notes}, arrays


def unpack(header: Mapping[str, Any], arrays: Mapping[str, np.ndarray]) -> State:
    saved = header["notes"]
    notes = Notes(
        skipped=int(saved["skipped"]),
        skipped_for_metric=bool(saved["skipped_for_metric"]),
        ignored=Counter({reason: int(count) for reason, count in saved["ignored"].items()}),
        trained_on=frozenset(map(str, saved["trained_on"])),
        untyped=frozenset(map(str, saved["untyped"])),
        files=tuple(FileId(*file) for file in saved["files"]),
    )
    segments = tuple(tuple(key) for key in header["segments"])
    require_few_segments(len(set(segments)))
    records, tallies, keys, lanes = (arrays[name] for name in _ARRAYS)
    state = State(segments, records, tallies, keys, lanes, notes, is_merged=True)
    if not (_has_right_shapes(state) and _has_possible_values(state)):
        raise ValueError("sums that no log could give")
    return state


def _has_right_shapes(state: State) -> bool:
    slots = (len(state.segments), state.records.shape[1])
    return (
        state.records.shape == (*slots, layout.RECORDS, layout.RECORD_SIZE)
        and state.tallies.shape == (*slots, layout.TALLIES)
        and state.lanes.shape == (*state.keys.shape, layout.LANES)
        and state.keys.ndim == 1
        and state.keys.dtype == np.int64
        and all(isinstance(path, str) for path, *_ in state.notes.files)
    )


def _has_possible_values(state: State) -> bool:
    sums = (state.records, state.tallies, state.lanes)
    end = state.records.shape[0] * state.records.shape[1] << layout.SLOT_SHIFT
    return bool(
        all(array.dtype == np.float64 and np.isfinite(array).all() for array in sums)
        and (state.tallies[..., : layout.SKIPPED_GAIN] >= 0).all()
        and (state.records[..., 0] >= 0).all()
        and (np.diff(state.keys, prepend=-1, append=end) > 0).all()
    )
