"""What a log's columns of contexts or features hold, as its first rows show."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from functools import partial

import numpy as np
import pyarrow as pa

from fastope.errors import InputError
from fastope.events.arrays import floats, is_list, is_primitive, list_parts
from fastope.events.faults import Faults
from fastope.events.options import EventOptions
from fastope.features.columns import FeatureColumn
from fastope.logs.arrow_types import decoded_type, is_text
from fastope.logs.batch import Batch, Kind, Request
from fastope.logs.fields import leaves
from fastope.logs.names import plain_name
from fastope.options.checks import require_distinct

FirstBatch = Callable[[Request], Batch]
FIRST_ROWS = 2**12


def first_rows(first_batch: FirstBatch, columns: dict[str, Kind]) -> Batch:
    return first_batch(Request(columns, batch_rows=FIRST_ROWS))


def named_kinds(names: Sequence[str], categorical: Collection[str]) -> dict[str, Kind]:
    """How to ask for the context before anything is known of it."""
    return {
        name: Kind.ID if name in categorical else Kind.NUMBER if "*" in name else Kind.ANY
        for name in names
    }


def describe_columns(
    first_batch: FirstBatch, names: Sequence[str], categorical: Collection[str]
) -> tuple[FeatureColumn, ...]:
    """A struct or a JSON object stands for its fields."""
    if not names:
        return ()
    read = partial(first_rows, first_batch)
    whole = read(named_kinds(names, categorical)).columns
    names = [
        leaf
        for name in names
        for leaf in ([name] if name in categorical else leaves(name, whole[name]))
    ]
    batch = read(named_kinds(names, categorical))
    text = [name for name in names if "string" in str(batch.columns[name].type)]
    if text:  # asked for as ids, columns say whether they are text only for want of types
        batch = replace(batch, untyped=read(dict.fromkeys(text, Kind.ID)).untyped)
    return describe(batch, names, categorical)


def describe(
    batch: Batch, names: Sequence[str], categorical: Collection[str]
) -> tuple[FeatureColumn, ...]:
    """What the columns hold, by their types in a log's first batch."""
    return tuple(
        FeatureColumn(name, "category") if name in categorical else _describe(batch, name)
        for name in names
    )


def require_known_before(names: Sequence[str], events: EventOptions) -> None:
    require_distinct("context column", names)
    later = (*(metric.name for metric in events.metrics), events.action, events.propensity)
    sizes = (events.count, events.trials, events.weight)
    known_later = {plain_name(name) for name in later + sizes if name}
    for name in names:
        if plain_name(name) in known_later:
            raise InputError(
                f"Column {name!r} is not known before the action is chosen, so it cannot be part "
                "of the context: a policy or model that saw it would do what none can."
            )


def _describe(batch: Batch, name: str) -> FeatureColumn:
    array = batch.columns[name]
    if is_list(array):
        _, starts, stops = list_parts(name, Faults(batch))
        lengths = (stops - starts)[stops > starts]
        return FeatureColumn(name, "list", int(np.bincount(lengths, minlength=2)[1:].argmax()) + 1)
    kind = decoded_type(array.type)
    if is_primitive(kind) or pa.types.is_decimal(kind) or pa.types.is_null(kind):
        return FeatureColumn(name, "number")
    if is_text(kind):
        typed = name not in batch.untyped
        return FeatureColumn(name, "category" if typed or _mostly_words(array, name) else "number")
    raise InputError(
        f"Column {name!r} holds {array.type}. A context holds numbers, booleans, text or lists of "
        "numbers: derive such columns from it, or name it with --categorical."
    )


def _mostly_words(array: pa.Array, name: str) -> bool:
    """One stray word among a CSV column's numbers is an error, not a reason for categories."""
    values, words = floats(array, name)
    return words is not None and 10 * words.sum() > np.isfinite(values).sum()
