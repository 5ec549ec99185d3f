"""A policy's file: a JSON header and plain arrays, every one checked on loading."""

from collections.abc import Mapping
from dataclasses import asdict
from typing import Any

import numpy as np

from fastope.errors import InputError
from fastope.features.columns import Column
from fastope.features.encoding import Encoding
from fastope.logs.batch import FileId
from fastope.policies.fingerprint import CELLS, Marks, Witnesses
from fastope.policies.linear import FAMILIES, Policy
from fastope.storage import FilePath, read_archive, write_archive

VERSION = 1
_MARKS_IN_HEADER = ("files", "witnesses", "digests", "ceiling", "chance", "telling")

_Arrays = Mapping[str, np.ndarray]


def save_policy(policy: Policy, path: FilePath) -> None:
    header: dict[str, Any] = {"family": policy.family, "sigma": policy.sigma}
    header |= {"actions": policy.actions, "columns": None, "labels": None, "marks": []}
    arrays = {"mean": policy.mean}
    if encoding := policy.encoding:
        header["columns"] = [asdict(column) for column in encoding.columns]
        if encoding.tables is not None:
            header["labels"] = list(encoding.labels.items())
            arrays |= {f"table{i}": table for i, table in enumerate(encoding.tables)}
    for i, marks in enumerate(policy.marks):
        header["marks"].append({key: getattr(marks, key) for key in _MARKS_IN_HEADER})
        arrays |= {f"runs{i}": marks.runs, f"cells{i}": marks.cells}
    write_archive(path, "policy", VERSION, header, arrays)


def load_policy(path: FilePath) -> Policy:
    """Read a policy that `Policy.save` or `fastope learn` wrote."""
    with read_archive(path, "policy", VERSION) as (header, arrays):
        try:
            return FAMILIES[header["family"]](
                arrays["mean"],
                header["sigma"],
                actions=list(header["actions"]),
                encoding=_encoding(header, arrays),
                marks=[_marks(arrays, i, entry) for i, entry in enumerate(header["marks"])],
            )
        except InputError as error:
            raise ValueError(error) from None  # to be reported as damage to this file


def as_policy(policy: Any, option: str = "policy") -> Policy:
    if isinstance(policy, Policy):
        return policy
    if isinstance(policy, str) or hasattr(policy, "__fspath__"):
        return load_policy(policy)
    raise InputError(
        f"{option} takes a policy, such as fastope.GaussianPolicy(mean), or the path of a saved "
        f"one, not a {type(policy).__name__}."
    )


def _encoding(header: Mapping[str, Any], arrays: _Arrays) -> Encoding | None:
    if header["columns"] is None:
        return None
    columns = tuple(Column(**entry) for entry in header["columns"])
    for column in columns:
        _require(isinstance(column.name, str) and type(column.width) is int)
        _require(column.holds in ("number", "list", "category"))
        _require(column.width >= 1 if column.holds == "list" else column.width == 1)
    if header["labels"] is None:
        _require(not any(column.is_category for column in columns))
        return Encoding(columns)
    labels = {code: str(label) for code, label in header["labels"]}
    tables = tuple(_table(column, arrays[f"table{i}"], labels) for i, column in enumerate(columns))
    return Encoding(columns, tables, labels)


def _table(column: Column, table: np.ndarray, labels: Mapping[int, str]) -> np.ndarray:
    if column.is_category:
        _require(_is_codes(table) and table.size <= len(labels))
        _require(set(table.tolist()) <= labels.keys())
    else:
        _require(table.dtype == np.float64 and table.shape == (2, column.width))
        _require((np.abs(table[0]) < 1e50).all() and (table[1] >= 1e-150).all())
    return table


def _marks(arrays: _Arrays, index: int, entry: Mapping[str, Any]) -> Marks:
    runs, cells = arrays[f"runs{index}"], arrays[f"cells{index}"]
    action, counts, metric = entry["witnesses"]
    marks = Marks(
        tuple(FileId(str(path), int(size), str(digest)) for path, size, digest in entry["files"]),
        Witnesses(str(action), str(counts) if counts else None, str(metric)),
        tuple(map(int, entry["digests"])),
        runs,
        cells,
        int(entry["ceiling"]),
        float(entry["chance"]),
        bool(entry["telling"]),
    )
    _require(_is_codes(runs) and _is_codes(cells) and ((cells >= 0) & (cells < CELLS)).all())
    _require(0 <= marks.ceiling < 2**63 and 0 < marks.chance < 1e9)
    return marks


def _is_codes(array: np.ndarray) -> bool:
    return array.dtype == np.int64 and array.ndim == 1


def _require(sound: Any) -> None:
    if not sound:
        raise ValueError("its parts do not fit together")
