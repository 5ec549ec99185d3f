"""Checked probabilities: one for each row, or a whole distribution."""

import math
from typing import NamedTuple

import numpy as np

from fastope.events.arrays import Lists, frozen, marked, replaced, taken
from fastope.events.faults import SKIP_HINT, Faults, derive_hint, where_hint
from fastope.kernels.checks import all_within, list_totals, mark_outside
from fastope.kernels.layout import MIN_PROPENSITY
from fastope.kernels.softmax import softmax_lists
from fastope.logs.arrays import pooled

# What rounding in storage may do to one probability, and to a sum of them.
PROBABILITY_TOLERANCE = 1e-6
SUM_TOLERANCE = 1e-3


class Distribution(NamedTuple):
    """Row i gives its k-th action the probability `values[starts[i] + k] / totals[i]`."""

    values: np.ndarray
    starts: np.ndarray
    stops: np.ndarray
    totals: np.ndarray

    @property
    def lists(self) -> Lists:
        return Lists(self.values, self.starts, self.stops)

    def at(self, places: np.ndarray) -> np.ndarray:
        return self.lists.at(places, self.totals)

    def take(self, rows: np.ndarray | None) -> "Distribution":
        return Distribution(self.values, *(taken(part, rows) for part in self[1:]))


def probabilities(
    values: np.ndarray, column: str, faults: Faults, least: float = 0.0
) -> np.ndarray:
    """Values in [least, 1]; a bad row holds 1."""
    if faults.trusting or (outside := marked(mark_outside, values, least, 1.0)) is None:
        return values
    rows, mended = np.flatnonzero(outside), replaced(values, outside, 1.0)
    outside[rows[_is_nearly_one(values[rows])]] = False
    faults.flag(outside, column, lambda row: _why_no_probability(values[row], column))
    return mended


def distribution(lists: Lists, column: str, faults: Faults) -> Distribution:
    """Lists that sum to 1 within rounding; a bad row holds harmless numbers."""
    totals = totals_of(lists)
    tolerance = SUM_TOLERANCE + 1e-7  # so that 0.999 passes in float32 too
    if all_within(totals, 1 - tolerance, 1 + tolerance):
        return Distribution(*lists, totals)
    bad = ~(np.abs(totals - 1) <= tolerance)
    faults.flag(bad, column, lambda row: _why_no_list(lists.row(row), column))
    values = np.where((lists.values >= 0) & (lists.values <= 2), lists.values, 0.0)
    return Distribution(frozen(values), *lists[1:], replaced(totals, bad, 2.0))


def softmax(scores: np.ndarray, offsets: np.ndarray) -> np.ndarray:
    """Within each of the lists that these offsets divide the scores into."""
    chances = np.empty(scores.size)
    softmax_lists(scores, offsets, chances)
    return chances


def totals_of(lists: Lists) -> np.ndarray:
    totals = pooled(lists.starts.size)
    list_totals(*lists, totals)
    return frozen(totals)


def _is_nearly_one(values: np.ndarray) -> np.ndarray:
    return (values > 1) & (values <= 1 + PROBABILITY_TOLERANCE)


def _why_no_probability(value: float, column: str) -> str:
    if not math.isfinite(value):
        return f"A probability is needed here. {where_hint(column)} {SKIP_HINT}"
    if 0 <= value < MIN_PROPENSITY:
        return (
            "An action that was logged cannot have had no chance (a propensity of 0, or under "
            f"{MIN_PROPENSITY:g}). Was it rounded, or is the action's id off by one? {SKIP_HINT}"
        )
    if value < 0:
        return (
            "A probability cannot be negative. Are these log-probabilities? "
            "For the logger's, use --log-propensity."
        )
    return (
        "A probability cannot exceed 1. Are these inverse propensities (use "
        f"--inverse-propensity), or percentages (use {derive_hint(column, '{} / 100')})?"
    )


def _why_no_list(values: np.ndarray, column: str) -> str:
    if not values.size or not np.isfinite(values).all():
        return f"A probability for each action is needed here. {where_hint(column)} {SKIP_HINT}"
    if values.size == 1:
        return (
            "That is no distribution. If each list holds only the logged action's value, take it "
            f"out with {derive_hint(column, '{}[1]')}, and likewise for the reward and the action."
        )
    scores = "For a target's scores, use --target-scores."
    if values.min() < 0:
        return f"{_why_no_probability(values.min(), column)} {scores}"
    return (
        f"That is no distribution: it sums to {sum(values.tolist()):.6g}, not 1. "
        f"Are these scores, percentages, or only some of the actions? {scores}"
    )
