"""Whether a target beats its baseline.

A normal interval for the lift errs one way: actions that the logger rarely plays are often missing
from the log, and then neither the estimate nor its error knows of them. So a likely verdict must
also survive crediting the missing weight, 1 − mean(w), with the reward least in its favour.
"""

import math

import numpy as np

from fastope.accumulators.sketches import ActionSketch
from fastope.kernels import layout
from fastope.stats.bins import edges
from fastope.stats.columns import Absent
from fastope.stats.estimates.comparisons import Comparison
from fastope.stats.estimates.normal import MIN_CARRYING_ROWS
from fastope.stats.estimates.weights import DIGIT_ROUNDING, MIN_EFFECTIVE_SIZE
from fastope.stats.mean import Mean, normal_quantile
from fastope.stats.reasons import Reasons, first_reasons, unopposed
from fastope.stats.results import Verdict
from fastope.stats.sums import Sums

VERDICTS: tuple[Verdict, ...] = "worse", "likely worse", "undecided", "likely better", "better"
# Rewarded rows to be expected in a sample of the effective size.
_MIN_EFFECTIVE_EVENTS = 10
# Missing weight earns at most this multiple of the logger's mean gain. It is also within so many
# deviations of that mean, or of the model's prediction; the second is for no worst end.
_GAIN_MULTIPLE, _DEVIATIONS, _OPEN_DEVIATIONS = 5, 5, 3
# If the estimate's skewness leans against the verdict by more, the lift must be twice as clear.
_MAX_SKEWNESS = 0.1
# Multiples of δ for two-sided radii. Equal policies err both ways, so the lift's own test leaves
# room for the normal approximation. Missing weight errs one way.
OWN_SHARE, MISSING_SHARE = 0.6, 1.5
# A guaranteed end is about two normal radii from the estimate, when the log limits the weights.
_USELESS_RADII = 4

_LIMIT_WEIGHTS = (
    "Declare the largest possible weight with --max-weight, or log every action's probability."
)


def sides(lift: np.ndarray, higher_is_better: bool, threshold: float = 0.0) -> np.ndarray:
    """1 where an interval is all on the better side of the threshold, −1 on the worse, or 0."""
    return ((lift[0] > threshold) * 1 - (lift[1] < threshold)) * (1 if higher_is_better else -1)


def verdicts(sure: np.ndarray, likely: np.ndarray) -> list[Verdict]:
    """From the sides that are guaranteed, and those that are likely."""
    return [VERDICTS[2 + each] for each in np.where(sure, 2 * sure, likely).tolist()]


def likely_sides(
    comparison: Comparison, ci: np.ndarray, wanted: np.ndarray, absent: Absent, threshold: float
) -> np.ndarray:
    """1 for likely better than a lift of `threshold`, −1 for likely worse, or 0."""
    likely = sides(ci, comparison.sums.metric.higher_is_better, threshold) * wanted
    if not likely.any():
        return likely
    reasons = _why_not_likely(comparison, ci, threshold)
    reasons = [why if asked else None for why, asked in zip(reasons, likely, strict=True)]
    absent.note("likely verdict", reasons)
    return likely * unopposed(reasons)


def why_not_guaranteed(
    sums: Sums, lift: np.ndarray, interval: np.ndarray, ci: np.ndarray, undecided: np.ndarray
) -> Reasons:
    """Where the guaranteed end that faces 0 is far beyond the normal one."""
    guaranteed, normal = (np.abs(np.where(lift > 0, *ends) - lift) for ends in (interval, ci))
    useless = undecided & (guaranteed > _USELESS_RADII * normal)
    why = f"The guaranteed interval is wide because nothing limits the weights. {_LIMIT_WEIGHTS}"
    could_limit = not (sums.settings.max_weight or sums.settings.slate in ("additive", "position"))
    return first_reasons(sums.size, (useless & ~sums.full & could_limit, why))


def _why_not_likely(comparison: Comparison, ci: np.ndarray, threshold: float) -> Reasons:
    """What speaks against a lift whose normal interval excludes the threshold."""
    sums, lift, rewards = comparison.sums, comparison.lift, comparison.rewards
    ess, among = comparison.ess, sums.comparisons
    events = ess * comparison.informative_share
    # The lift's size, less what its interval was widened by and what rounding could fake.
    sign = np.sign(lift.value - threshold)
    margin = np.abs(ci - threshold).min(0) + lift.half_width(sums.delta)
    margin -= DIGIT_ROUNDING * np.sqrt(rewards.variance)
    radius = _radius(comparison, lift, 0.0, OWN_SHARE * sums.shared_delta)
    leans = -comparison.skewness * sign * np.sign(sums.metric.unit) > _MAX_SKEWNESS
    shared = f" once δ is shared among {among:,} comparisons" * (among > 1)
    return first_reasons(
        sums.size,
        (
            (ess < MIN_EFFECTIVE_SIZE) | (events < _MIN_EFFECTIVE_EVENTS),
            "The effective sample is too small to trust the lift's normal interval.",
        ),
        (margin <= radius, f"The lift's normal interval only just excludes 0{shared}."),
        (
            leans & (margin <= 2 * radius),
            "A few large values, too rare for this log to weigh, pull against the lift.",
        ),
        (
            ~_survives_missing_weight(comparison, margin, threshold),
            "Actions too rare to show in this log could reverse so small a lift."
            + f" {_LIMIT_WEIGHTS}" * (not sums.settings.traits.by_slot),
        ),
    )


def _radius(
    comparison: Comparison, lift: Mean, gap: np.ndarray | float, delta: float
) -> np.ndarray:
    """As seen, or as if weights and rewards were unrelated.

    The second guards against heavy rows that happen to hold no reward.
    """
    squares = comparison.squared_differences * (comparison.rewards.variance + np.square(gap))
    unrelated = normal_quantile(delta) * comparison.means.stderr(squares)
    return np.maximum(lift.half_width(delta), unrelated)


def _survives_missing_weight(
    comparison: Comparison, margin: np.ndarray, threshold: float
) -> np.ndarray:
    """Either estimate the missing weight, which adds noise, or use what is known to limit it."""
    lift, sign = comparison.lift, np.sign(comparison.lift.value - threshold)
    (down, up), delta = missing_gaps(comparison), comparison.sums.delta
    # The target's missing weight earns what suits the verdict least, and so does a baseline's.
    gaps = np.where(sign > 0, down, up), np.where(sign > 0, up, down)
    estimated, at_stake = np.ones(sign.size, bool), np.zeros(sign.size)
    for policy, gap in zip(comparison.policies, gaps, strict=False):
        credited = comparison.crediting(gap)
        radius = _radius(comparison, credited, gap, MISSING_SHARE * delta)
        estimated &= sign * (credited.value - threshold) > radius
        at_stake += np.abs(gap) * rare_mass(policy.sums)
    return estimated | (margin - at_stake > _radius(comparison, lift, 0.0, delta))


def rare_mass(sums: Sums) -> np.ndarray:
    """The target's mass on actions so heavy that a log of this size may lack them, or NaN."""
    heavy, mass = sums.n / MIN_CARRYING_ROWS, np.full(sums.size, np.nan)
    if sums.full.any():
        owners, present, moments = sums[ActionSketch.cells].channel("propensity")
        rare = edges(present, layout.QUARTER_SHIFT)[0] < 1 / heavy[owners]
        total = np.bincount(owners, moments[:, 0] * rare, sums.size)
        mass = np.where(sums.full, (total + sums.unsupported) / sums.n, np.nan)
    return np.where((sums.settings.max_weight or math.inf) <= heavy, 0.0, mass)


def missing_gaps(comparison: Comparison) -> tuple[np.ndarray, np.ndarray]:
    """How far below and above the logger's mean the missing weight is taken to earn, at most."""
    rewards, higher_is_better = comparison.rewards, comparison.sums.metric.higher_is_better
    room = rewards.room
    (gain, miss), deviation = room if higher_is_better else room[::-1], np.sqrt(rewards.variance)
    farthest = np.where(np.isfinite(gain), _DEVIATIONS, _OPEN_DEVIATIONS) * deviation
    worse = np.minimum(gain, farthest)
    better = np.min([miss, (_GAIN_MULTIPLE - 1) * gain, farthest], 0)
    return (-worse, better) if higher_is_better else (-better, worse)
