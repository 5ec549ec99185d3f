"""What a report shows of the weights, and what it warns of."""

from collections.abc import Iterator
from itertools import pairwise

import numpy as np

from fastope.accumulators.slots import Positions
from fastope.formatting import amount, counted, percent
from fastope.kernels.layout import OCTAVE_SHIFT
from fastope.stats.bins import STEP_EDGES, edges
from fastope.stats.checks import TREATED
from fastope.stats.columns import Column, counts, finite, numbers
from fastope.stats.estimates.weights import MIN_EFFECTIVE_SIZE, Weights
from fastope.stats.mean import effective_count
from fastope.stats.results import Diagnostics, Position, Rows, WeightBin, results
from fastope.stats.sums import Sums

_HEAVY_SHARE = 0.1
_LOW_OVERLAP_SHARE = 0.01
_FEW_REWARDED = 20
# The histogram's bins (low, high]: weight 0, small weights, octaves, and large weights.
_BIN_HIGHS = np.append(0.0, 2.0 ** np.arange(np.log2(STEP_EDGES[1]), np.log2(STEP_EDGES[-2]) + 2))
_BIN_LOWS = np.append(0.0, _BIN_HIGHS[:-1])


def diagnostics(weights: Weights) -> list[Diagnostics]:
    sums, largest = weights.means.sums, weights.means.sums.maxima["weight"]
    share = largest / weights.means.record("snips").total * sums.weighted_n / sums.n
    is_fitted = np.full(sums.size, sums.settings.fits_propensities)
    return results(
        Diagnostics,
        ess=numbers(weights.ess),
        mean_weight=numbers(weights.mean.value),
        mean_weight_stderr=numbers(weights.mean.stderr, weights.mean.known),
        max_weight=numbers(largest),
        max_weight_share=numbers(np.minimum(share, 1.0), sums.overlaps),
        overlapping_rows=counts(sums.tallies["overlapping"]),
        rewarded_rows=counts(sums.tallies["rewarded"]),
        unsupported_mass=numbers(weights.unsupported_mass, sums.full),
        low_overlap_mass=numbers(weights.low_overlap_mass, is_fitted),
    )


def histograms(sums: Sums) -> list[Rows[WeightBin]]:
    """Rows and their total weight in each octave that has any, after the rows of weight 0."""
    steps, zeros = sums.sketch.channel("threshold"), sums.sketch.channel("zero reward")
    low, high = edges(zeros.bins >> 1, OCTAVE_SHIFT)
    bins = _BIN_HIGHS[1:-1].searchsorted(np.concatenate([STEP_EDGES[steps.bins], high])) + 1
    places = np.concatenate([steps.owners, zeros.owners]) * _BIN_HIGHS.size + bins
    rows, weight = (
        np.bincount(places, np.concatenate(parts), sums.size * _BIN_HIGHS.size)
        .astype(np.float64, copy=False)
        .reshape(sums.size, -1)
        for parts in (
            (steps.moments[:, 0], zeros.moments[:, 0]),
            (steps.moments[:, 4], low * (zeros.moments[:, 0] + zeros.moments[:, 1])),
        )
    )
    # The lowest step also took rows of weight 0, and lacks those too light to be kept.
    rows[:, 1] += sums.tallies["overlapping"] - rows.sum(1)
    rows[:, 0] = sums.n - sums.tallies["overlapping"]
    shown = (rows != 0) | (_BIN_HIGHS == 0)
    bins = shown.nonzero()[1]
    table = np.column_stack([_BIN_LOWS[bins], _BIN_HIGHS[bins], rows[shown], weight[shown]])
    return _cut(WeightBin, finite(table), shown.sum(1))


def positions(sums: Sums) -> list[Rows[Position]]:
    """Values are shares of a list's, so they add up to `ips` and to the logger's value."""
    owners, places, lanes = sums[Positions.cells].channel("sums")
    rows, ips, logged, weight, squares = lanes.T[:5]
    has_values = sums.metric.name in sums.settings.metrics_by_slot
    values = finite(np.array([ips, logged]) / sums.weighted_n[owners], has_values)
    table = [places, rows, *values, finite(effective_count(weight, squares))]
    return _cut(Position, np.column_stack(table), np.bincount(owners, minlength=sums.size))


def _cut(kind: type, table: np.ndarray, sizes: np.ndarray) -> Column:
    """Into lists of these sizes."""
    return [Rows(kind, table[a:b]) for a, b in pairwise([0, *sizes.cumsum().tolist()])]


def warnings_for(weights: Weights, shown: list[Diagnostics]) -> Iterator[Iterator[str]]:
    """For each entry. `shown` holds its diagnostics."""
    sums = weights.means.sums
    # Only probabilities show a logger that never explores.
    randomised = sums.by_slot.maxima["randomised"] + bool(sums.settings.traits.why_no_propensities)
    columns = shown, sums.n.tolist(), randomised.tolist(), weights.falls_short.tolist()
    return (_warnings(sums, *row) for row in zip(*columns, strict=True))


def _warnings(
    sums: Sums, found: Diagnostics, n: float, randomised: float, falls_short: bool
) -> Iterator[str]:
    if sums.why_seen:
        yield sums.why_seen
    if not randomised:
        yield (
            "Every propensity is 1: a logger that never explores says nothing about other "
            "actions. Check --propensity, or log with some randomness."
        )
    if (share := found.max_weight_share) is None:  # there is no weight to share
        yield (
            "No overlap: the target plays none of the logged actions, so the log says nothing "
            "about it. Check that both use the same action ids."
        )
        return
    if found.ess < MIN_EFFECTIVE_SIZE:
        yield (
            f"The effective sample size is only {amount(found.ess)} of {counted(n, 'row')}. "
            "Rely on the guaranteed interval, and collect more rows or explore more."
        )
    if share > _HEAVY_SHARE and share * n > 5:
        yield (
            f"One row holds {percent(share)} of all weight (w = {amount(found.max_weight)}). "
            "Check its propensity, and rely on the guaranteed interval."
        )
    if (found.unsupported_mass or 0.0) > 1e-9:
        yield (
            f"The target puts {percent(found.unsupported_mass)} of its probability on actions "
            "that the logger never plays. Estimates leave those out; intervals allow for them."
        )
    if (found.low_overlap_mass or 0.0) > _LOW_OVERLAP_SHARE:
        yield (
            f"Overlap is poor: {percent(found.low_overlap_mass)} of the target's probability is on "
            "actions that the logger hardly ever plays in such rows. Intervals allow for them. To "
            "compare where both play, choose those rows with --where."
        )
    if falls_short:
        yield (
            f"The mean weight is only {amount(found.mean_weight, 5)}, so intervals allow for "
            "weight that the log lacks. Probably the target plays actions that the logger rarely "
            f"or never does, the propensities are floored, or action ids are 1-based. {TREATED}"
        )
    if found.rewarded_rows < _FEW_REWARDED:
        yield (
            f"This target rests on {counted(found.rewarded_rows, 'rewarded row')}, so "
            "automatic smoothing shrinks its estimates noticeably. Collect more rows."
        )
    if (limit := sums.settings.max_weight) and found.unsupported_mass is None:
        yield (
            f"The interval assumes that no action, logged or not, has a weight above {limit:g}. "
            "This log can show that only for logged actions."
        )
