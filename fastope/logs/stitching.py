"""Many small Parquet files as one, so that PyArrow decodes them in one call without the GIL."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from fastope.kernels import footers

_MAGIC = b"PAR1"
# Thrift's headers: the next field is an i64; the next is a long list of structs.
_ROWS_FIELD, _GROUPS_FIELD = b"\x16", b"\x19\xfc"


def stitch(files: Sequence[bytes]) -> tuple[bytes, pq.FileMetaData, list[int]] | None:
    """The files end to end, a footer for them all, and the rows of each.

    None unless all are sound and of one schema.
    """
    if not all(file.endswith(_MAGIC) for file in files):
        return None
    data = b"".join(files)
    found = np.zeros((len(files), footers.GROUPS_END + 1), np.int64)
    ends, groups = np.cumsum([len(file) for file in files]), np.empty(len(data), np.uint8)
    written = footers.copy_row_groups(np.frombuffer(data, np.uint8), ends, found, groups)
    starts, schema_ends, rows, counts, group_ends = found.T.tolist()
    schemas = {data[start:stop] for start, stop in zip(starts, schema_ends, strict=True)}
    if written < 0 or len(schemas) > 1 or not all(rows):
        return None
    head = schemas.pop() + _ROWS_FIELD + _varint(2 * sum(rows)) + _GROUPS_FIELD
    footer = head + _varint(sum(counts)) + groups[:written].tobytes()
    footer += data[group_ends[0] : ends[0] - 8]
    whole = _MAGIC + footer + len(footer).to_bytes(4, "little") + _MAGIC
    return data, pq.read_metadata(pa.BufferReader(whole)), rows


def without_repeat(table: pa.Table, rows: int) -> pa.Table | None:
    """Drop the last rows, where the first file was stitched on again. None if they differ.

    Arrow runs a column on from one row group into the next. A damaged page with too many values
    would shift the rows of every later file, and this shows it.
    """
    kept = table.num_rows - rows
    if kept < rows:
        return None
    for column in table.columns:
        head, tail = (_comparable(column.slice(start, rows)) for start in (0, kept))
        if not head.equals(tail):
            return None
    return table.slice(0, kept)


def _comparable(column: pa.ChunkedArray) -> pa.Array:
    """NaN is equal to itself only as bytes."""
    array = column.combine_chunks()
    is_float = pa.types.is_floating(array.type)
    return array.view(pa.binary(array.type.byte_width)) if is_float else array


def _varint(value: int) -> bytes:
    out = np.empty(10, np.uint8)
    return out[: footers.put_varint(value, out, 0)].tobytes()
