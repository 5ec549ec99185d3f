"""The keys of a file of JSON Lines, and the types of those that no option names."""

from contextlib import closing
from dataclasses import replace
from itertools import chain
from typing import NamedTuple

import pyarrow as pa

from fastope.errors import InputError
from fastope.logs.arrays import strings
from fastope.logs.batch import Kind, Request
from fastope.logs.fields import field_of
from fastope.logs.names import Selection, find_column, missing_column, select_columns
from fastope.logs.text.blocks import Block, TextFile
from fastope.logs.text.cells import TEXT, UNKNOWN, CellReader, CellType, widen
from fastope.logs.text.framing import LINES
from fastope.logs.text.json_objects import object_values
from fastope.logs.text.json_rows import checked, json_rows

MAX_KEYS = 10_000
_VW_KEYS = {"_label_cost", "_label_Cost", "_label", "_label_ca", "_multi", "_outcomes"}


class _Found(NamedTuple):
    """In one block."""

    keys: list[str]
    types: dict[str, CellType]
    fields: set[str]
    needs_mending: bool


class JsonSchema:
    """Reads on until every required key is seen, or to the end if types have to be inferred."""

    def __init__(self, text: TextFile, request: Request, is_vw: bool, threads: int) -> None:
        self._name, self._request, self.is_vw = text.name, request, is_vw
        self._lenient = replace(request, optional=frozenset(request.columns))
        self.keys: list[str] = strings(json_rows(text.head(lines=1), is_vw).first()).to_pylist()
        self.types: dict[str, CellType] = {}
        self._fields: set[str] = set()  # the dotted names that some line has
        # Whether every line was seen, and none needs mending. Then `keys` are all that there are.
        self.is_checked = False
        if request.everything or Kind.ANY in request.columns.values() or self._lacks_keys():
            self._scan(text, threads)
            self._refuse_missing()

    def keys_with(self, more: list[str]) -> list[str]:
        keys = list(dict.fromkeys(self.keys + more))
        if len(keys) > MAX_KEYS:
            raise InputError(
                f"{self._name}: the objects have more than the limit of {MAX_KEYS:,} keys."
            )
        return keys

    def _scan(self, text: TextFile, threads: int) -> None:
        needs_mending = False
        with closing(text.scan(self._look_at, threads, LINES)) as scan:
            # The first lines mostly settle it, before any thread has looked further.
            for found in chain([] if text.is_small else [self._look_at(text.head())], scan):
                self.keys = self.keys_with(found.keys)
                self._fields = self._fields | found.fields
                widen(self.types, found.types)
                needs_mending |= found.needs_mending
                if self._is_settled():
                    return
        self.is_checked = not needs_mending

    def _look_at(self, block: Block) -> _Found:
        """Other threads do the same meanwhile, so this changes nothing."""
        written = json_rows(block, self.is_vw)
        rows, keys = checked(written, block, self._request.skip_invalid)
        selection, reader = self._select(self.keys_with(keys)), CellReader(is_json=True)
        types = {key: self.types.get(key, UNKNOWN) for key in self._open_keys(selection)}
        for run in rows.runs(len(types)):
            for key, cells in object_values(run.objects, dict.fromkeys(types, "JSON")).items():
                types[key] = reader.infer(cells, types[key])
        unseen = self._unseen_fields(selection)
        fields = {name for name in unseen if _has_field(rows.objects, selection, name)}
        return _Found(keys, types, fields, rows is not written)

    def _select(self, keys: list[str]) -> Selection:
        return select_columns(self._lenient, keys, self._name)

    def _open_keys(self, selection: Selection) -> list[str]:
        """Those whose type further lines may widen."""
        free = (key for key, kind in selection.kinds.items() if kind is Kind.ANY)
        return [key for key in free if self.types.get(key) != TEXT]

    def _unseen_fields(self, selection: Selection) -> set[str]:
        return selection.paths.keys() - self._request.optional - self._fields

    def _lacks_keys(self) -> bool:
        columns, optional = self._request.columns, self._request.optional
        found = (
            find_column(n, columns[n], self.keys, self._name) for n in columns.keys() - optional
        )
        return None in found or bool(self._unseen_fields(self._select(self.keys)))

    def _is_settled(self) -> bool:
        is_open = self._request.everything or self._open_keys(self._select(self.keys))
        return not (is_open or self._lacks_keys())

    def _refuse_missing(self) -> None:
        """A misspelt field must not pass for a column of nulls. Readers refuse missing keys."""
        if not self.is_vw and _VW_KEYS.intersection(self.keys) and self._lacks_keys():
            raise InputError(f"{self._name} looks like Vowpal Wabbit's JSON. Pass --format dsjson.")
        selection = self._select(self.keys)
        if name := min(self._unseen_fields(selection), default=None):
            cause = f" No line has {selection.paths[name]!r} inside {selection.sources[name]!r}."
            raise missing_column(name, self.keys, self._name, cause)


def _has_field(objects: pa.Array, selection: Selection, name: str) -> bool:
    key = str(selection.sources[name])
    cells = CellReader(is_json=True).read(object_values(objects, {key: "JSON"})[key], Kind.ANY)
    return field_of(cells, key, selection.paths[name], marks_absent=True).type != pa.null()
