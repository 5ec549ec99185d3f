"""A policy's file: a JSON header and plain arrays, every one checked on loading."""

from collections.abc import Mapping
from dataclasses import asdict
from typing import Any

import numpy as np

from fastope.errors import InputError
from fastope.features.columns import FeatureColumn
from fastope.features.encoding import Encoding
from fastope.logs.batch import FileId
from fastope.policies.fingerprint import CELLS, HashedColumns, TrainingFingerprint
from fastope.policies.linear import FAMILIES, Policy
from fastope.storage import FilePath, read_archive, write_archive

VERSION = 1
_IN_HEADER = {name: name for name in ("files", "digests", "ceiling", "chance")}
_IN_HEADER |= {"witnesses": "hashed_columns", "telling": "distinct"}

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
    for i, fingerprint in enumerate(policy.fingerprints):
        header["marks"].append(
            {key: getattr(fingerprint, name) for key, name in _IN_HEADER.items()}
        )
        arrays |= {f"runs{i}": fingerprint.runs, f"cells{i}": fingerprint.cells}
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
                fingerprints=[
                    _fingerprint(arrays, i, entry) for i, entry in enumerate(header["marks"])
                ],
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
    columns = tuple(FeatureColumn(**entry) for entry in header["columns"])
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


def _table(column: FeatureColumn, table: np.ndarray, labels: Mapping[int, str]) -> np.ndarray:
    if column.is_category:
        _require(_is_codes(table) and table.size <= len(labels))
        _require(set(table.tolist()) <= labels.keys())
    else:
        _require(table.dtype == np.float64 and table.shape == (2, column.width))
        _require((np.abs(table[0]) < 1e50).all() and (table[1] >= 1e-150).all())
    return table


def _fingerprint(arrays: _Arrays, index: int, entry: Mapping[str, Any]) -> TrainingFingerprint:
    runs, cells = arrays[f"runs{index}"], arrays[f"cells{index}"]
    action, counts, metric = entry["witnesses"]
    fingerprint = TrainingFingerprint(
        tuple(FileId(str(path), int(size), str(digest)) for path, size, digest in entry["files"]),
        HashedColumns(str(action), str(counts) if counts else None, str(metric)),
        tuple(map(int, entry["digests"])),
        runs,
        cells,
        int(entry["ceiling"]),
        float(entry["chance"]),
        bool(entry["telling"]),
    )
    _require(_is_codes(runs) and _is_codes(cells) and ((cells >= 0) & (cells < CELLS)).all())
    _require(0 <= fingerprint.ceiling < 2**63 and 0 < fingerprint.chance < 1e9)
    return fingerprint


def _is_codes(array: np.ndarray) -> bool:
    return array.dtype == np.int64 and array.ndim == 1


def _require(sound: Any) -> None:
    if not sound:
        raise ValueError("its parts do not fit together")
