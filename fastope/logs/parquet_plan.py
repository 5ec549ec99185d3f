"""Which of a Parquet file's columns to decode, in what form, and how many rows at a time."""

from collections.abc import Sequence

import pyarrow as pa
import pyarrow.parquet as pq

from fastope.errors import InputError
from fastope.logs.batch import MAX_ACTIONS, Request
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
        self.selection = selection
        leaves: dict[str, list[int]] = {name: [] for name in self.selection.kinds}
        for leaf, path in enumerate(reader.column_paths):
            if path[0] in leaves:
                leaves[path[0]].append(leaf)
        types = {name: schema.field(name).type for name in leaves}
        self.leaves = [leaf for found in leaves.values() for leaf in found]
        self.nested = {name: leaves[name] for name in leaves if is_nested(types[name])}
        self.strings = [leaves[name][0] for name in leaves if types[name] in _STRINGS]
        coded = {name for name in leaves if "dictionary<" in str(types[name])}
        self.has_dictionaries = bool(coded)
        # Arrow cannot carry a dictionary inside a list from one row group into the next.
        self.group_by_group = not coded.isdisjoint(self.nested)
        self._flat_rows = rows_per_batch(request, selected_widths(self.selection, lambda _: 1))

    def coded(self, metadata: pq.FileMetaData, groups: range) -> list[int]:
        """The text columns with few distinct values, which are quicker read as dictionaries."""
        if (
            not self.strings
            or not groups
            or (group := metadata.row_group(groups[0])).num_rows < _CODED_ROWS
        ):
            return []
        return [leaf for leaf in self.strings if _has_few_values(group.column(leaf))]

    def batch_rows(self, metadata: pq.FileMetaData, groups: Sequence[int], where: str) -> int:
        if not self.nested or not groups:
            return self._flat_rows

        def width(name: str) -> float:
            if name not in self.nested:
                return 1
            longest = max(
                sum(group.column(leaf).num_values for leaf in self.nested[name])
                / max(group.num_rows, 1)
                for group in map(metadata.row_group, groups)
            )
            if longest > MAX_ACTIONS * len(self.nested[name]):
                raise InputError(
                    f"{where}: column {name!r} averages {longest:,.0f} entries in a row. "
                    f"The limit is {MAX_ACTIONS:,} entries in a list."
                )
            return longest

        return rows_per_batch(self.request, selected_widths(self.selection, width))


def _has_few_values(chunk: pq.ColumnChunkMetaData) -> bool:
    """Codes of at most 12 bits, and a short dictionary."""
    return chunk.total_uncompressed_size < 1.6 * chunk.num_values and chunk.has_dictionary_page
