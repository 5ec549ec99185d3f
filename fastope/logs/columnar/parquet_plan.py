"""Which of a Parquet file's columns to decode, in what form, and how many rows at a time."""

from itertools import accumulate
from typing import NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq

from fastope.errors import InputError
from fastope.logs.arrow_types import is_nested, is_text, stored_type
from fastope.logs.batch import MAX_ACTIONS, Request
from fastope.logs.fields import struct_path
from fastope.logs.names import Selection
from fastope.logs.sizing import rows_per_batch, selected_widths

_DICTIONARY_ROWS = 2**13


class Decoding(NamedTuple):
    batch_rows: int
    # The text columns with few distinct values, which are quicker read as dictionaries.
    as_dictionaries: list[str]


class Plan:
    """What to read from the files of one schema."""

    def __init__(self, schema: pa.Schema, request: Request, selection: Selection) -> None:
        self.schema, self.request, self.selection = schema, request, selection
        types = {name: schema.field(name).type for name in selection.names}
        self.names = _stored_paths(selection, types)
        self._nested = [name for name in types if is_nested(types[name])]
        self._strings = [name for name in types if is_text(types[name])]
        coded = [name for name in types if "dictionary<" in str(types[name])]
        self._unchecked = coded + [name for name in types if "string" in str(types[name])]
        # Arrow cannot carry a dictionary inside a list from one row group into the next.
        self.group_by_group = not set(coded).isdisjoint(self._nested)
        self._flat_rows = rows_per_batch(request, selected_widths(selection, lambda _: 1))

    def columns(self, record: pa.RecordBatch) -> dict[str, pa.Array]:
        """A batch's columns. Arrow's decoder checks neither text nor a dictionary's codes."""
        for name in self._unchecked:
            record.column(name).validate(full=True)
        return self.selection.assemble(record.column)

    def decoding(self, reader: pq.ParquetFile, name: str) -> Decoding:
        """As the footer's counts suggest, for the file's largest and densest row groups."""
        metadata = reader.metadata
        strings = self._strings if metadata.num_rows >= _DICTIONARY_ROWS else []
        if not self._nested and not strings:
            return Decoding(self._flat_rows, [])
        groups = _sample_groups(reader, self._nested + strings)
        leaves = _leaves(self.schema)
        widths = {column: _mean_length(groups, leaves[column]) for column in self._nested}
        for column, width in widths.items():
            if width > MAX_ACTIONS * len(leaves[column]):
                raise InputError(
                    f"{name}: column {column!r} averages {width:,.0f} entries in a row. "
                    f"The limit is {MAX_ACTIONS:,} entries in a list."
                )
        selected = selected_widths(self.selection, lambda column: widths.get(column, 1))
        return Decoding(
            rows_per_batch(self.request, selected),
            [column for column in strings if _has_few_values(groups[0], leaves[column][0])],
        )


def _stored_paths(selection: Selection, types: dict[str, pa.DataType]) -> list[str]:
    """The columns to decode. Of a struct that is wanted only for some fields, those alone."""
    fields: dict[str, list[str]] = {}
    for name, path in selection.paths.items():
        column = str(selection.sources[name])
        fields.setdefault(column, []).append(".".join([column, *struct_path(types[column], path)]))
    whole = {source for name, source in selection.sources.items() if name not in selection.paths}
    paths = (path for c in types for path in ([c] if c in whole else fields.get(c, [c])))
    return list(dict.fromkeys(paths))


def _sample_groups(reader: pq.ParquetFile, columns: list[str]) -> list[pq.RowGroupMetaData]:
    """The largest row group first, then the one with the most bytes in a row."""
    groups = list(map(reader.metadata.row_group, range(reader.num_row_groups)))
    sizes = [group.total_byte_size for group in groups]
    densities = [size / max(group.num_rows, 1) for size, group in zip(sizes, groups, strict=True)]
    chosen = dict.fromkeys(each.index(max(each)) for each in (sizes, densities))
    for index in chosen:
        # On a damaged footer this raises, where RowGroupMetaData.column would abort the process.
        next(reader.iter_batches(1, [index], columns, use_threads=False), None)
    return [groups[index] for index in chosen]


def _leaves(schema: pa.Schema) -> dict[str, range]:
    """The places of each column's leaves, which are what Parquet stores as columns."""
    edges = list(accumulate(map(_leaf_count, schema.types), initial=0))
    return dict(zip(schema.names, map(range, edges, edges[1:]), strict=True))


def _leaf_count(kind: pa.DataType) -> int:
    kind = stored_type(kind)
    return sum(_leaf_count(kind.field(i).type) for i in range(kind.num_fields)) or 1


def _mean_length(groups: list[pq.RowGroupMetaData], leaves: range) -> float:
    """In the row group where it is largest."""
    return max(
        sum(g.column(leaf).num_values for leaf in leaves) / max(g.num_rows, 1) for g in groups
    )


def _has_few_values(group: pq.RowGroupMetaData, leaf: int) -> bool:
    """Many rows, codes of at most 12 bits, and a short dictionary."""
    chunk = group.column(leaf)
    is_short = chunk.total_uncompressed_size < 1.6 * chunk.num_values
    return group.num_rows >= _DICTIONARY_ROWS and is_short and chunk.has_dictionary_page
