"""Vowpal Wabbit text. `cb` and `ca` have an example on each line, the others in each paragraph."""

from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from fastope.logs.arrays import to_arrow, to_lists
from fastope.logs.batch import MAX_ACTIONS, Batch, Kind, Request
from fastope.logs.formats import Part
from fastope.logs.names import select_columns
from fastope.logs.text.blocks import Block, TextFile
from fastope.logs.text.cells import CellReader
from fastope.logs.text.framing import LINES, PARAGRAPHS
from fastope.logs.text.vw.dialects import Dialect
from fastope.logs.text.vw.hashing import HASHED, hashed_candidates, hashed_contexts, vw_features
from fastope.logs.text.vw.labels import Labels
from fastope.logs.text.vw.predictions import Logged, Predictions
from fastope.logs.text.vw.records import (
    Makers,
    parse_ca_line,
    parse_slot_lines,
    parsed,
    record_columns,
)
from fastope.parallel.pool import map_in_order


class Examples(NamedTuple):
    starts: np.ndarray  # the first line of each example
    events: np.ndarray  # the examples that have a label
    lines: np.ndarray  # that messages name for the events
    columns: Makers


def read_text(
    text: TextFile,
    part: Part | None,
    request: Request,
    dialect: Dialect,
    predictions: Predictions | None,
) -> Iterator[Batch]:
    blocks = text.blocks(part, LINES if dialect.label in ("cb", "ca") else PARAGRAPHS)
    for block, examples in map_in_order(partial(_examples, dialect), blocks, request.threads):
        starts, events, lines, makers = examples
        locate, targets = block.position.locator(lines), {}
        if predictions is not None:
            taken = predictions.take(starts.size, block.position.locator(starts))
            actions = makers["actions"]() if "actions" in makers else None
            targets = predictions.columns(
                taken, Logged(makers["action"](), actions, locate, events)
            )
        names = [name for name in makers if name not in HASHED or name in request.columns]
        selection = select_columns(request, list(dict.fromkeys([*names, *targets])), text.name)
        columns = {n: targets[n] if n in targets else makers[n]() for n in selection.names}
        unlabelled = starts.size - events.size
        ignored = {"examples without a label": unlabelled} if unlabelled else {}
        yield Batch(selection.assemble(columns.__getitem__), events.size, locate, ignored=ignored)


def _examples(dialect: Dialect, block: Block) -> Examples:
    if dialect.label == "cb":
        return _cb_examples(Labels(block), dialect.has_eval_labels)
    if dialect.label == "cb_adf":
        return _adf_examples(Labels(block))
    return _record_examples(block, dialect)


def _record_examples(block: Block, dialect: Dialect) -> Examples:
    lines = block.lines().to_pylist()
    is_filled = np.array([bool(line.strip()) for line in lines])
    if dialect.label == "ca":
        starts = np.flatnonzero(is_filled)
        parsers = (partial(parse_ca_line, lines[start]) for start in starts)
    else:
        edges = np.flatnonzero(np.diff(is_filled, prepend=False, append=False))
        starts, paragraphs = edges[::2], edges.reshape(-1, 2)
        parsers = (partial(parse_slot_lines, lines[a:b], dialect.label) for a, b in paragraphs)
    places = (partial(block.position.where, start) for start in starts.tolist())
    records = [parsed(*each, dialect.label) for each in zip(parsers, places, strict=True)]
    events = np.flatnonzero([record.action is not None for record in records])
    columns = record_columns([records[event] for event in events], dialect, vw_features)
    return Examples(starts, events, starts[events], columns)


def _cb_examples(labels: Labels, has_target: bool) -> Examples:
    filled = ~labels.blank
    labels.refuse(np.flatnonzero(labels.shared), "is a shared line in a file that began as cb.")
    example_of_line = np.cumsum(filled) - 1
    observed = labels.observed(example_of_line, "has two labels with a probability above 0.")
    lines = labels.line[observed]
    action = labels.actions(observed) - 1
    columns: Makers = {"action": lambda: to_arrow(action)}
    if has_target:
        first = observed - labels.place[observed]
        cause = "does not start with the target's action, as the lines at the file's start do."
        labels.refuse(lines[~labels.is_bare[first]], cause)
        chosen = labels.actions(first) - 1
        columns["target_action"] = lambda: to_arrow(chosen)
        columns["target"] = lambda: to_arrow((chosen == action).astype(float))
    columns["features"] = lambda: labels.features(lines)
    columns = _with_labels(labels, observed, columns)
    return Examples(np.flatnonzero(filled), example_of_line[lines], lines, columns)


def _adf_examples(labels: Labels) -> Examples:
    filled = ~labels.blank
    opens = filled & ~np.append(False, filled[:-1])
    starts, example_of_line = np.flatnonzero(opens), np.cumsum(opens) - 1
    cause = "is a shared line within an example. Is a blank line missing before it?"
    labels.refuse(np.flatnonzero(labels.shared & ~opens), cause)
    candidates = np.flatnonzero(filled & ~labels.shared)
    actions = np.bincount(example_of_line[candidates], minlength=starts.size)
    cause = f"starts an example with more than the limit of {MAX_ACTIONS:,} actions."
    labels.refuse(starts[actions > MAX_ACTIONS], cause)
    observed = labels.observed(
        example_of_line,
        "is a second label in one cb_adf example. Is a blank line missing? In a cb file, with an "
        "example on each line, actions count from 1.",
    )
    events = example_of_line[labels.line[observed]]
    first, shared = starts[events], labels.shared[starts[events]]

    def action_features() -> pa.Array:
        return labels.features(candidates[np.isin(example_of_line[candidates], events)])

    columns: Makers = {
        "action": lambda: to_arrow(labels.line[observed] - first - shared),
        "actions": lambda: to_arrow(actions[events]),
        "uniform": lambda: to_arrow(1 / actions[events]),
        "features": lambda: labels.features(first[shared]).take(
            to_arrow(np.cumsum(shared) - 1, shared)
        ),
        "action_features": lambda: to_lists(actions[events], action_features()),
        "candidates": lambda: hashed_candidates(
            actions[events], map(vw_features, action_features().to_pylist())
        ),
    }
    return Examples(starts, events, labels.line[observed], _with_labels(labels, observed, columns))


def _with_labels(labels: Labels, observed: np.ndarray, columns: Makers) -> Makers:
    """Add the columns that cb and cb_adf have in common."""
    lines = labels.line[observed]

    def number(name: str, place: int) -> pa.Array:
        reader = CellReader(name, labels.block.position.locator(lines))
        return reader.read(labels.piece(observed, place), Kind.NUMBER)

    def contexts() -> pa.Array:
        return hashed_contexts(map(vw_features, columns["features"]().to_pylist()), lines.size)

    return {
        "cost": partial(number, "cost", 1),
        "propensity": partial(number, "propensity", 2),
        **columns,
        "label": lambda: labels.heads.take(to_arrow(lines)),
        "context": contexts,
    }
