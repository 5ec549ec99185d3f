"""Vowpal Wabbit text: `cb`, with an example on each line, and `cb_adf`, with one in each block.

In both, the column `action` counts from 0, so that it indexes lists.
"""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from fastope.logs.arrays import Bytes, to_arrow, to_lists
from fastope.logs.batch import MAX_ACTIONS, Batch, Kind, Request
from fastope.logs.formats import LogFile
from fastope.logs.names import select_columns
from fastope.logs.text.blocks import (
    LINES,
    Framing,
    Part,
    TextFile,
    cut_into_parts,
    once_for_file,
    search_back,
    sliced,
)
from fastope.logs.text.cells import CellReader
from fastope.logs.text.vw.hashing import hashed_contexts, vw_features
from fastope.logs.text.vw.labels import Labels
from fastope.logs.text.vw.predictions import Predictions, reading_predictions, refuse_other_widths

_BLANK_LINE = re.compile(rb"(?>\r\n?|\n)[ \t]*+(?>\r\n?|\n)(?!\Z)")
_LINES_TO_TELL = 2000

Makers = dict[str, Callable[[], pa.Array]]


class _Paragraphs(Framing):
    too_long = "the example is longer than"

    def last_end(self, data: Bytes) -> int:
        return search_back(data, _after_last_blank_line)

    def next_start(self, data: Bytes) -> int | None:
        blank = _BLANK_LINE.search(data)
        return blank.end() if blank else None


def _after_last_blank_line(data: bytes) -> int:
    return max((blank.end() for blank in _BLANK_LINE.finditer(data)), default=0)


class Style(NamedTuple):
    adf: bool
    eval: bool  # whether each line starts with the target's action


class Examples(NamedTuple):
    lines: np.ndarray  # the first of each example
    events: np.ndarray  # the examples that have a label
    labels: np.ndarray  # of the events
    actions: np.ndarray  # how many each example has, or 0 if that is not known
    columns: Makers


@dataclass(frozen=True)
class VowpalWabbit:
    predictions: LogFile | None = None
    defaults: Mapping[str, str] = field(default_factory=lambda: {"cost": "cost"})

    def parts(self, file: LogFile) -> Sequence[Part | None]:
        return [None] if self.predictions else cut_into_parts(file)

    def read(self, file: LogFile, part: Part | None, request: Request) -> Iterator[Batch]:
        with (
            TextFile(file) as text,
            reading_predictions(self.predictions, file.name) as predictions,
        ):
            style = once_for_file(part, "style", lambda: _style(text))
            for block in text.blocks(part, _Paragraphs() if style.adf else LINES):
                labels = Labels(block)
                examples = _in_blocks(labels) if style.adf else _in_lines(labels, style.eval)
                yield from sliced(_batch(labels, examples, predictions, request), request)


def _style(text: TextFile) -> Style:
    """cb_adf has shared lines, labels with id 0, or blocks of several lines with one label."""
    labels = Labels(text.head(_LINES_TO_TELL))
    logged = np.flatnonzero(labels.is_logged)
    filled = ~labels.blank
    blocks = np.count_nonzero(filled & ~np.append(False, filled[:-1]))
    labelled = np.unique(labels.line[logged]).size
    lines = np.count_nonzero(filled)
    adf = (
        labels.shared.any()
        or "0" in labels.piece(logged, 0).unique().to_pylist()
        or (labelled < min(lines, 2 * blocks) and lines >= 1.5 * blocks)
    )
    after_bare = (labels.place[logged] == 1) & labels.is_bare[logged - 1]
    return Style(bool(adf), bool(logged.size and after_bare.all()))


def _in_lines(labels: Labels, has_target: bool) -> Examples:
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
    starts = np.flatnonzero(filled)
    return Examples(starts, example_of_line[lines], observed, np.zeros(starts.size, int), columns)


def _in_blocks(labels: Labels) -> Examples:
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
    columns: Makers = {
        "action": lambda: to_arrow(labels.line[observed] - first - shared),
        "actions": lambda: to_arrow(actions[events]),
        "uniform": lambda: to_arrow(1 / actions[events]),
        "features": lambda: labels.features(first[shared]).take(
            to_arrow(np.cumsum(shared) - 1, shared)
        ),
        "action_features": lambda: to_lists(
            actions[events],
            labels.features(candidates[np.isin(example_of_line[candidates], events)]),
        ),
    }
    return Examples(starts, events, observed, actions, columns)


def _batch(
    labels: Labels, examples: Examples, predictions: Predictions | None, request: Request
) -> Batch:
    lines, rows = labels.line[examples.labels], examples.events.size
    position = labels.block.position
    locate, locate_example = position.locator(lines), position.locator(examples.lines)

    def number(name: str, place: int) -> Callable[[], pa.Array]:
        column = CellReader(name, locate)
        return lambda: column.read(labels.piece(examples.labels, place), Kind.NUMBER)

    columns = {"cost": number("cost", 1), "propensity": number("propensity", 2), **examples.columns}
    columns["label"] = lambda: labels.heads.take(to_arrow(lines))
    if "context" in request.columns:
        features = columns["features"]
        columns["context"] = lambda: hashed_contexts(map(vw_features, features().to_pylist()), rows)
    if predictions is not None:
        targets = predictions.take(examples.lines.size, locate_example)
        refuse_other_widths(targets, examples.actions, locate_example)
        columns["target"] = lambda: targets.take(to_arrow(examples.events))
    selection = select_columns(request, list(columns), position.file)
    unlabelled = examples.lines.size - rows
    ignored = {"examples without a label": unlabelled} if unlabelled else {}
    return Batch(selection.assemble(lambda name: columns[name]()), rows, locate, ignored=ignored)
