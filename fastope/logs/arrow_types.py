"""Questions about Arrow's types, which has several for one kind of value."""

import pyarrow as pa

_TEXT = (pa.string(), pa.large_string(), pa.string_view())


def is_text(kind: pa.DataType) -> bool:
    return kind in _TEXT


def is_nested(kind: pa.DataType) -> bool:
    return stored_type(kind).num_fields > 0


def stored_type(kind: pa.DataType) -> pa.DataType:
    """What an extension type is stored as, or else the type itself."""
    return getattr(kind, "storage_type", kind)


def decoded_type(kind: pa.DataType) -> pa.DataType:
    """That of a dictionary's values, or else the type itself."""
    return kind.value_type if pa.types.is_dictionary(kind) else kind


def without_views(kind: pa.DataType) -> pa.DataType:
    """Polars holds text as views, which Arrow cannot take from, nor always measure or write."""
    if pa.types.is_string_view(kind):
        return pa.large_string()
    if pa.types.is_binary_view(kind):
        return pa.large_binary()
    if pa.types.is_dictionary(kind):
        return pa.dictionary(kind.index_type, without_views(kind.value_type), kind.ordered)
    if pa.types.is_struct(kind):
        return pa.struct(map(field_without_views, kind))
    if pa.types.is_large_list(kind):
        return pa.large_list(field_without_views(kind.value_field))
    if pa.types.is_fixed_size_list(kind):
        return pa.list_(field_without_views(kind.value_field), kind.list_size)
    return kind


def field_without_views(field: pa.Field) -> pa.Field:
    return field.with_type(without_views(field.type))
