"""The parts of a policy as JSON and plain arrays, every one checked on loading.

Format 2 keeps each part under its name, and a part's arrays under "part/". The family's own
parameters are the part "model", so a new family needs no new version.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa

from fastope.events.options import MAX_MAGNITUDE
from fastope.features.catalogue import Catalogue
from fastope.features.columns import FeatureColumn
from fastope.features.encoding import Encoding
from fastope.features.inputs import CandidateSource
from fastope.logs.arrays import to_arrow
from fastope.logs.batch import FileId
from fastope.policies.fingerprint import CELLS, HashedColumns, TrainingFingerprint, TrainingHistory
from fastope.storage import FilePath, write_archive

if TYPE_CHECKING:
    from fastope.policies.base import Policy

VERSION = 2
_IN_HEADER = ("files", "hashed_columns", "digests", "ceiling", "chance", "distinct")

Arrays = Mapping[str, np.ndarray]
Saved = tuple[Any, Arrays]


def save_policy(policy: "Policy", path: FilePath) -> None:
    source, fields = policy.source, list(map(asdict, policy.source.fields))
    header: dict[str, Any] = {
        "family": policy.family,
        "actions": policy.fixed_actions,
        "explore": policy.explore,
        "candidates": {"column": source.column, "id_name": source.id_name, "fields": fields},
    }
    parts = {
        "model": policy.model(),
        "context": (None, {}) if policy.takes_any_columns else saved_encoding(policy.encoding),
        "catalogue": _saved_catalogue(source.catalogue) if source.catalogue else (None, {}),
        "history": _saved_history(policy.history),
    }
    arrays: dict[str, np.ndarray] = {}
    for part, (header[part], own) in parts.items():
        arrays |= under(part, own)
    write_archive(path, "policy", VERSION, header, arrays)


def common_parts(header: Mapping[str, Any], arrays: Arrays) -> dict[str, Any]:
    """The arguments of `Policy`."""
    offered, context, items = header["candidates"], header["context"], header["catalogue"]
    require(isinstance(offered["column"], str | None) and isinstance(offered["id_name"], str))
    catalogue = None if items is None else _catalogue(items, within("catalogue", arrays))
    fields = _columns(offered["fields"])
    require((header["actions"] is None) == bool(catalogue or fields))
    return {
        "encoding": None if context is None else read_encoding(context, within("context", arrays)),
        "actions": header["actions"],
        "source": CandidateSource(offered["column"], offered["id_name"], fields, catalogue),
        "explore": header["explore"],
        "history": _history(header["history"], within("history", arrays)),
    }


def under(part: str, arrays: Arrays) -> dict[str, np.ndarray]:
    return {f"{part}/{name}": array for name, array in arrays.items()}


def within(part: str, arrays: Arrays) -> Arrays:
    prefix = f"{part}/"
    return {name[len(prefix) :]: each for name, each in arrays.items() if name.startswith(prefix)}


def saved_encoding(encoding: Encoding) -> Saved:
    labels = None if encoding.tables is None else list(encoding.labels.items())
    header = {"columns": list(map(asdict, encoding.columns)), "labels": labels}
    return header, {f"table{i}": table for i, table in enumerate(encoding.tables or ())}


def read_encoding(header: Mapping[str, Any], arrays: Arrays) -> Encoding:
    columns = _columns(header["columns"])
    if header["labels"] is None:
        require(not any(column.is_category for column in columns))
        return Encoding(columns)
    labels = {code: str(label) for code, label in header["labels"]}
    "".join(labels.values()).encode()  # JSON can hold half a character, which no log does
    tables = tuple(arrays[f"table{i}"] for i in range(len(columns)))
    for column, table in zip(columns, tables, strict=True):
        if column.is_category:
            require(is_codes(table) and table.size <= len(labels))
            require(set(table.tolist()) <= labels.keys())
        else:
            require(table.dtype == np.float64 and table.shape == (2, column.width))
            require((np.abs(table[0]) < 1e50).all() and (table[1] >= 1e-150).all())
    return Encoding(columns, tables, labels)


def is_codes(array: np.ndarray) -> bool:
    return array.dtype == np.int64 and array.ndim == 1


def require(sound: Any) -> None:
    if not sound:
        raise ValueError("its parts do not fit together")


def _columns(entries: Iterable[Mapping[str, Any]]) -> tuple[FeatureColumn, ...]:
    columns = tuple(FeatureColumn(**entry) for entry in entries)
    for column in columns:
        require(isinstance(column.name, str) and type(column.width) is int)
        require(column.holds in ("number", "list", "category"))
        require(column.width >= 1 if column.holds == "list" else column.width == 1)
    return columns


def _saved_catalogue(catalogue: Catalogue) -> Saved:
    arrays = {f"values{i}": part for i, part in enumerate(catalogue.values)}
    if pa.types.is_integer(catalogue.ids.type):
        arrays["ids"] = catalogue.codes
    else:
        texts = catalogue.ids.view(pa.binary()).to_pylist()
        arrays["id_offsets"] = np.cumsum([0, *map(len, texts)])
        arrays["id_text"] = np.frombuffer(b"".join(texts), np.uint8)
    return {"columns": list(map(asdict, catalogue.columns))}, arrays


def _catalogue(header: Mapping[str, Any], arrays: Arrays) -> Catalogue:
    require(is_codes(numbers := arrays["ids" if "ids" in arrays else "id_offsets"]))
    ids = to_arrow(numbers)
    if "ids" not in arrays:
        buffers = [None, ids.buffers()[1], pa.py_buffer(arrays["id_text"])]
        ids = pa.Array.from_buffers(pa.large_string(), len(numbers) - 1, buffers)
        ids.validate(full=True)
        ids = ids.cast(pa.string())
    columns = _columns(header["columns"])
    values = [arrays[f"values{i}"] for i in range(len(columns))]
    for column, part in zip(columns, values, strict=True):
        if column.is_category:
            require(is_codes(part) and len(part) == len(ids))
        else:
            require(part.dtype in (np.float32, np.float64))
            require(part.shape == (len(ids), column.width))
            require(float(np.abs(part).max()) <= MAX_MAGNITUDE)
    catalogue = Catalogue(ids, columns, values)
    require(len(np.unique(catalogue.codes)) == len(ids) > 0)
    return catalogue


def _saved_history(history: TrainingHistory) -> Saved:
    arrays: dict[str, np.ndarray] = {}
    for i, each in enumerate(history.fingerprints):
        arrays |= {f"runs{i}": each.runs, f"cells{i}": each.cells}
    header = [{key: getattr(each, key) for key in _IN_HEADER} for each in history.fingerprints]
    return header, arrays


def _history(entries: Sequence[Mapping[str, Any]], arrays: Arrays) -> TrainingHistory:
    return TrainingHistory(tuple(_fingerprint(each, i, arrays) for i, each in enumerate(entries)))


def _fingerprint(entry: Mapping[str, Any], number: int, arrays: Arrays) -> TrainingFingerprint:
    runs, cells = arrays[f"runs{number}"], arrays[f"cells{number}"]
    action, counts, metric = entry["hashed_columns"]
    fingerprint = TrainingFingerprint(
        tuple(FileId(str(path), int(size), str(digest)) for path, size, digest in entry["files"]),
        HashedColumns(str(action), str(counts) if counts else None, str(metric)),
        tuple(map(int, entry["digests"])),
        runs,
        cells,
        int(entry["ceiling"]),
        float(entry["chance"]),
        bool(entry["distinct"]),
    )
    require(is_codes(runs) and is_codes(cells) and ((cells >= 0) & (cells < CELLS)).all())
    require(0 <= fingerprint.ceiling < 2**63 and 0 < fingerprint.chance < 1e9)
    return fingerprint
