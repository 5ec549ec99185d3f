"""What a log's contexts and candidates hold, as its first rows show."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import replace

from fastope.errors import InputError
from fastope.events.options import EventOptions
from fastope.features.catalogue import Catalogue
from fastope.features.columns import FeatureColumn, describe
from fastope.features.inputs import CandidateSource
from fastope.logs.batch import Batch, Kind, Request
from fastope.logs.fields import leaves
from fastope.logs.names import plain_name
from fastope.options.checks import require_distinct

FirstBatch = Callable[[Request], Batch]
FIRST_ROWS = 2**12


def named_kinds(names: Sequence[str], categorical: Collection[str]) -> dict[str, Kind]:
    """How to ask for the context before anything is known of it."""
    return {
        name: Kind.ID if name in categorical else Kind.NUMBER if "*" in name else Kind.ANY
        for name in names
    }


def describe_contexts(
    first_batch: FirstBatch, names: Sequence[str], categorical: Collection[str]
) -> tuple[FeatureColumn, ...]:
    """A struct or a JSON object stands for its fields."""

    def read(kinds: dict[str, Kind]) -> Batch:
        return first_batch(Request(kinds, batch_rows=FIRST_ROWS))

    if not names:
        return ()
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
    return tuple(describe(batch, names, categorical))


def describe_candidates(
    first_batch: FirstBatch,
    events: EventOptions,
    catalogue: Catalogue | None,
    categorical: Collection[str],
) -> CandidateSource:
    source = CandidateSource(events.candidates, events.action, catalogue=catalogue)
    if not source.column:
        return source
    batch = first_batch(Request({source.column: Kind.ID}, batch_rows=FIRST_ROWS))
    return replace(source, fields=tuple(source.describe_fields(batch, categorical)))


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
