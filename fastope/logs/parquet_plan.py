"""Which of a Parquet file's columns to decode, in what form, and how many rows at a time."""

from collections.abc import Callable
from itertools import chain

import pyarrow as pa
import pyarrow.parquet as pq

from fastope.errors import InputError
from fastope.logs.batch import MAX_ACTIONS, Request
from fastope.logs.file import File
from fastope.logs.names import Selection
from fastope.logs.projection import is_nested
from fastope.logs.sizing import rows_per_batch, selected_widths

_CODED_ROWS = 2**13
_STRINGS = (pa.string(), pa.large_string(), pa.string_view())


class Plan:
    """What to read from the files of one schema."""

    def __init__(
        self, reader: pq.ParquetReader, schema: pa.Schema, request: Request, selection: Selection
    ) -> None:
        self.schema, self.request = schema, request
        self.selection, self.stored = selection, pq.ParquetSchema(reader.metadata)
        leaves: dict[str, list[int]] = {name: [] for name in self.selection.kinds}
        for leaf, path in enumerate(reader.column_paths):
            if path[0] in leaves:
                leaves[path[0]].append(leaf)
        types = {name: schema.field(name).type for name in leaves}
        self.leaves = [leaf for found in leaves.values() for leaf in found]
        self._by_column = list(leaves.values())
        self.nested = {name: leaves[name] for name in leaves if is_nested(types[name])}
        self.strings = [leaves[name][0] for name in leaves if types[name] in _STRINGS]
        coded = {name for name in leaves if "dictionary<" in str(types[name])}
        self._unchecked = coded | {name for name in leaves if "string" in str(types[name])}
        # Arrow cannot carry a dictionary inside a list from one row group into the next.
        self.group_by_group = not coded.isdisjoint(self.nested)
        self._flat_rows = rows_per_batch(request, selected_widths(self.selection, lambda _: 1))

    def columns(self, decoded: Callable[[str], pa.Array]) -> dict[str, pa.Array]:
        """A batch's columns. Arrow's decoder checks neither text nor a dictionary's codes."""

        def checked(name: str) -> pa.Array:
            array = decoded(name)
            if name in self._unchecked:
                array.validate(full=True)
            return array

        return self.selection.assemble(checked)

    def leaves_in(self, shares: int) -> list[list[int]]:
        """Whole columns, dealt out into at most so many shares."""
        count = max(min(shares, len(self._by_column)), 1)
        return [sorted(chain(*self._by_column[share::count])) for share in range(count)]

    def coded(self, file: File, metadata: pq.FileMetaData, groups: range) -> list[int]:
        """The text columns with few distinct values, which are quicker read as dictionaries."""
        if not self.strings or not groups or metadata.row_group(groups[0]).num_rows < _CODED_ROWS:
            return []
        (group,) = _checked_groups(file, metadata, groups[:1], self.strings)
        return [leaf for leaf in self.strings if _has_few_values(group.column(leaf))]

    def batch_rows(self, file: File, metadata: pq.FileMetaData, groups: range) -> int:
        if not self.nested or not groups:
            return self._flat_rows
        leaves = [leaf for found in self.nested.values() for leaf in found]
        checked = _checked_groups(file, metadata, groups, leaves)
        widths = {name: _mean_length(checked, found) for name, found in self.nested.items()}
        for name, width in widths.items():
            if width > MAX_ACTIONS * len(self.nested[name]):
                raise InputError(
                    f"{file.name}: column {name!r} averages {width:,.0f} entries in a row. "
                    f"The limit is {MAX_ACTIONS:,} entries in a list."
                )
        return rows_per_batch(
            self.request, selected_widths(self.selection, lambda name: widths.get(name, 1))
        )


def _mean_length(groups: list[pq.RowGroupMetaData], leaves: list[int]) -> float:
    """In the row group where it is largest."""
    return max(
        sum(g.column(leaf).num_values for leaf in leaves) / max(g.num_rows, 1) for g in groups
    )


def _has_few_values(chunk: pq.ColumnChunkMetaData) -> bool:
    """Codes of at most 12 bits, and a short dictionary."""
    return chunk.total_uncompressed_size < 1.6 * chunk.num_values and chunk.has_dictionary_page


def _checked_groups(
    file: File, metadata: pq.FileMetaData, groups: range, leaves: list[int]
) -> list[pq.RowGroupMetaData]:
    """Row groups whose `column` is safe to call: on a damaged footer it aborts the process.

    Planning a buffered read parses the same entries, and raises. The closed file then ends the
    read before it costs anything.
    """
    reader = pq.ParquetReader()
    with file.open_stored() as stream:
        reader.open(stream, metadata=metadata, pre_buffer=True)
    try:
        next(reader.iter_batches(1, groups, leaves, use_threads=False), None)
    except (OSError, pa.ArrowInvalid) as error:
        if "closed" not in str(error).lower():
            raise
    return [metadata.row_group(group) for group in groups]
