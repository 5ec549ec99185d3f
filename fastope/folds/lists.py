"""A batch of ranked lists as events, one for each slot, where a slot's reward is its item's own."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from fastope.events.arrays import frozen
from fastope.events.faults import SKIP_HINT, Faults
from fastope.events.ids import places_in
from fastope.events.options import EventOptions
from fastope.events.reading import Events
from fastope.events.slots import Slots
from fastope.features.inputs import InputColumns, Inputs
from fastope.logs.arrays import to_arrow
from fastope.logs.batch import Batch
from fastope.options.kinds import MAX_SLOTS, SlateOptions


class ListBatch(NamedTuple):
    """These have a row for each list."""

    faults: Faults
    inputs: Inputs
    slots: Slots


def read_lists(
    batch: Batch, options: EventOptions, slate: SlateOptions, columns: InputColumns
) -> tuple[ListBatch, Events, Inputs, np.ndarray | None]:
    """Also the slots' events, their inputs, and their items' places among the candidates."""
    faults, metric = Faults(batch, options.on_invalid), options.metrics[0]
    slots = Slots(faults, metric.name, MAX_SLOTS, is_metric=True)
    lists = ListBatch(faults, columns.read(faults), slots)
    events = _slot_events(lists, options, slate)
    slots.refuse_repeats(events.action, options.action)
    inputs, places = lists.inputs.take(slots.rows), None
    if inputs.candidates is not None:
        places = places_in(inputs.candidates.lists, events.action)
        cause = f"That id must stand exactly once in the row's {options.candidates!r}. {SKIP_HINT}"
        events.faults.flag(places < 0, options.action, cause)
    slots.pass_on(events.faults)
    if faults.bad is not None:
        events.faults.flag(faults.bad[slots.rows], "", "", metric=faults.in_metric)
    return lists, events, inputs, places


def _slot_events(lists: ListBatch, options: EventOptions, slate: SlateOptions) -> Events:
    slots, metric, present = lists.slots, options.metrics[0], lists.faults.batch.columns
    by_list = [name for name in (options.weight, options.cluster) if name and name in present]
    options = replace(options, candidates=None)
    if not slate.examination:
        return Events(
            slots.batch([metric.name, options.action, options.propensity], by_list), options
        )
    lists.faults.refuse(
        slots.lengths > len(slate.examination), metric.name, "--examination has fewer slots."
    )
    # Each of a list's items is tried once, as if it had been drawn evenly from them.
    batch = slots.batch([metric.name, options.action], by_list)
    even = {options.propensity: to_arrow(1 / slots.lengths[slots.rows])}
    options = replace(options, log_propensity=False, inverse_propensity=False)
    events = Events(replace(batch, columns={**batch.columns, **even}), options)
    # What the item would have earned in the least examined slot, which keeps it within the range.
    chances = np.array(slate.examination)
    scales = chances.min() / chances.take(slots.positions, mode="clip")
    events.metrics[0] = frozen(events.metrics[0] * scales)
    return events
