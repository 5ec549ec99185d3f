"""Tests of the propensities against the log. A failure withholds every claim that rests on them."""

from collections.abc import Sequence

import numpy as np

from fastope.accumulators.actions import BUCKETS, CODES, DECIMAL_ROUNDING, ActionCounts
from fastope.formatting import amount, percent
from fastope.stats.estimates.clusters import Buckets
from fastope.stats.estimates.unsmoothed import Means
from fastope.stats.estimates.weights import STORED_ROUNDING, Weights
from fastope.stats.mean import Mean, normal_quantile
from fastope.stats.reasons import Reasons, first_reasons
from fastope.stats.results import Checks
from fastope.stats.sums import Sums

# The chance of a false alarm from each of three: the mean weights of the whole log, those of its
# segments, and the action counts.
_LEVEL, _LEVEL_IN_DOUBT = 5e-4, 0.05
# A larger id is taken for a hash, which would name no action.
_NAMED_IDS = 2**40

TREATED = (
    "If a two-action log holds the chance of treatment e in every row, give --derive "
    '"p=if(treated, e, 1 - e)" --propensity p, and likewise for the target.'
)
_DEPENDENT = (
    "The propensities fail a check: the slots were not drawn independently, as --slate additive "
    "needs. For a ranking without repeats, use --slate whole, with chances given the slots above."
)
_SAMPLING = (
    "Rows that were sampled by action or reward need --weight, and rows that share one draw need "
    "--cluster."
)
_FITTED_ALONE = (
    "Errors in fitted propensities bias a value by more than its standard error shows, so there is "
    "no interval or verdict. A reward model cancels most of that: add --reward-model trees."
)


class Findings:
    """What the checks say of one metric's targets, in a batch of segments.

    For segments, give the findings of the `whole` log: what fails there fails in all of them.
    """

    def __init__(self, groups: Sequence[Weights], whole: "Findings | None" = None) -> None:
        means, sums = groups[0].means, groups[0].means.sums
        self._failed = _check_mean_weights(groups)
        lacking = [each.means.sums.target_of_entry[each.falls_short] for each in groups]
        self._lacking = set(np.concatenate(lacking).tolist())
        self.checks = Checks(mean_weight=None, action_counts=None)
        if whole:
            self._overrule({target: why for target, (why,) in whole._failed.items()})
        elif sums.settings.fits_propensities:  # the checks would only find the model's noise
            self._overrule(dict.fromkeys(self._failed, None if sums.has_model else _FITTED_ALONE))
        else:
            self.checks.mean_weight = "failed" if any(map(any, self._failed.values())) else "passed"
            if sums.has(ActionCounts) and sums[ActionCounts.table]["rows"].size:
                why = _check_action_counts(means)
                self.checks.action_counts = "failed" if why else "passed"
                self._overrule(dict.fromkeys(self._failed, why))

    def of(self, sums: Sums) -> Reasons:
        """The targets' failures, and those of the baseline that they are measured against."""
        own = [why for target in sums.targets for why in self._failed[target]]
        of_baseline = [] if (at := sums.settings.baseline) is None else self._failed[at]
        return first_reasons(sums.size, own, of_baseline * len(sums.targets))

    def heed(self, parts: Sequence["Findings"], are_periods: bool) -> None:
        """Fail the whole log with its segments.

        Segments that depend on the action are not held against it. They show as a lack of weight
        in some, which offsets the surplus in others.
        """
        for target, failed in self._failed.items():
            why = next((why for part in parts for why in part._failed[target] if why), None)
            is_excused = not are_periods and any(target in part._lacking for part in parts)
            if why and not failed[0] and not is_excused:
                failed[0] = why.replace("this segment", "a period" if are_periods else "a segment")
                self.checks.mean_weight = "failed"

    def _overrule(self, failures: dict[int, str | None]) -> None:
        for target, why in failures.items():
            if why:
                self._failed[target] = [why] * len(self._failed[target])


def _check_mean_weights(groups: Sequence[Weights]) -> dict[int, Reasons]:
    """By target and segment.

    One failure may be that target's own fault, but it puts the propensities in doubt. So another
    target then fails too, unless its mean weight would pass a far stricter test.
    """

    def at_level(level: float) -> dict[int, Reasons]:
        found = (each.means.sums.by_target(_check_mean_weight(each, level)) for each in groups)
        return dict(sorted(item for each in found for item in each.items()))

    batch = groups[0].means.sums.batch
    own = at_level(_LEVEL / len(batch.settings.targets) / batch.sharing)
    anyone = first_reasons(batch.segments.size, *own.values())
    if any(anyone):
        for target, doubts in at_level(_LEVEL_IN_DOUBT).items():
            spread = [doubt and why for doubt, why in zip(doubts, anyone, strict=True)]
            own[target] = first_reasons(len(spread), own[target], spread)
    return own


def _check_mean_weight(weights: Weights, level: float) -> Reasons:
    means, sums, in_segment = weights.means, weights.means.sums, not weights.means.sums.is_whole_log
    if sums.settings.fits_propensities:
        return [None] * sums.size
    by_row = Mean(weights.mean.value, means.stderr(means.squares("weight")), means.has_stderr)
    mean = weights.mean if _shared_draws(means) else by_row
    limit, skipped = sums.settings.max_weight, sums.skipped_share
    # Skipped rows have a weight of at least 0, and at most `limit`.
    least = mean.value * (1 - skipped)
    threshold = mean._replace(stderr=np.ones(sums.size)).half_width(level * (1 if limit else 2))

    def rejects(excess: np.ndarray, unit: np.ndarray) -> np.ndarray:
        score = _score((excess - STORED_ROUNDING) / unit, np.square(mean.stderr / unit))
        # A policy that was fitted to these rows favours their actions.
        return mean.known & (score > threshold) & (not sums.why_seen)

    def start(at: int) -> str:
        name = sums.settings.targets[sums.target_of_entry[at]]["name"]
        return (
            f"The propensities fail a check{' in this segment' * in_segment}: the mean weight of "
            f"{name} is {amount(mean.value[at], 5)}"
        )

    def too_high(at: int) -> str:
        segments = "A segment must not depend on the action or the reward. " * in_segment
        return (
            f"{start(at)}, and true ones keep it at 1 or less. {segments}The propensities are "
            "probably too low or rounded, or the target's column is not its probability of the "
            f"logged action, but perhaps of its own choice. {_SAMPLING} {TREATED}"
        )

    def too_low(at: int) -> str:
        return (
            f"{start(at)}, and under --max-weight it must be 1. They are probably floored, or the "
            f"target plays actions beyond that limit: check them, or drop --max-weight. {TREATED}"
        )

    unit = sums.squared_n / sums.weighted_n  # what one draw weighs
    if buckets := _shared_draws(means):
        unit = np.maximum(unit, buckets.typical_cluster)
    unit = unit / sums.weighted_n
    return first_reasons(
        sums.size,
        (rejects(least - 1, unit), too_high),
        (rejects(1 - least - skipped * limit, unit * limit) if limit else False, too_low),
        (sums.settings.slate == "additive" and _slots_depend(means, unit) > threshold, _DEPENDENT),
    )


def _slots_depend(means: Means, unit: np.ndarray) -> np.ndarray:
    """A score for how far the variance of lists' weights exceeds the sum of their slots'."""
    sums, slots = means.sums, Means(means.sums.by_slot).squares_about("weight", 1.0)
    excess = (means.squares_about("weight", 1.0) - slots * (1 + STORED_ROUNDING)) / sums.n
    reach = sums.maxima["weight"] + sums.settings.traits.depth
    score = excess / (reach * np.sqrt(slots / sums.n * unit) + reach**2 * unit)
    return score * (~sums.downsampled & (sums.skipped == 0))


def _shared_draws(means: Means) -> Buckets | None:
    return means.buckets if means.sums.settings.events.bets_on_clusters else None


def _check_action_counts(means: Means) -> str | None:
    """What the counts of the whole log say against its propensities, if anything."""
    sums, table = means.sums, means.sums[ActionCounts.table]
    first, last = CODES - table["ids from first"], table["last id"]
    ids = np.maximum(last // BUCKETS - first // BUCKETS + 1, 1)  # at most so many share a bucket
    # A scalar log limits each action's Σ 1/p from above. A full log gives its expected count.
    observed = np.array([table["inverse"], table["observed"]])
    expected = np.array([ids * table["rows"].sum(), table["expected"]])
    variance = np.array([table["inverse variance"], table["variance"]])
    row = sums.squared_n[0] / sums.weighted_n[0]  # the same for every target
    if sums.settings.item_group:  # the sum is of 1 − p for the group's p, where the item's is due
        variance[1] = observed[1] * row
    allowed = STORED_ROUNDING * expected + DECIMAL_ROUNDING * sums.weighted_n[0]
    allowed += sums.weighted_skipped["events"][0] * np.array([ids, np.ones(ids.size)])
    excess = np.array([observed[0] - expected[0], np.abs(observed[1] - expected[1])]) - allowed
    # Where a cluster shares one draw, the variance is up to its number of rows times as large.
    buckets = _shared_draws(means)
    rows = np.maximum(buckets.largest_cluster[0] / row, 1) if buckets else 1
    scores = _score(excess / (row * rows), variance / (row * row * rows))
    tests = np.count_nonzero(observed[0]) + 2 * np.count_nonzero(expected[1])
    if scores.max() <= normal_quantile(2 * _LEVEL / max(int(tests), 1)):
        return None
    kind, bucket = np.unravel_index(scores.argmax(), scores.shape)
    is_named = first[bucket] == last[bucket] < _NAMED_IDS
    name = f"Action {first[bucket]:.0f}" if is_named else "One action"
    change = observed[kind, bucket] / np.maximum(expected[kind, bucket], 1.0) - 1
    return (
        f"The propensities fail a check. {name} was logged {percent(abs(change), 2)} "
        f"{'more' if change > 0 else 'less'} often than they allow. Probably a rule, such as a "
        "pinned item or a fallback, overrides the logger: record the chance after that rule, or "
        f"leave the traffic that it may act on out with --where. {_SAMPLING} {TREATED}"
    )


def _score(excess: np.ndarray, variance: np.ndarray) -> np.ndarray:
    """The z-score of a sum of terms that are at least −1, and 0 unless the sum is positive.

    In a large log it is excess / √variance. A small one may lack the rare terms at −1, and so show
    no variance. So one such term is added, and the score is a Poisson deviance.
    """
    excess, variance = np.maximum(excess - 1, 0), variance + 1
    return np.sqrt(2 * np.maximum(excess - variance * np.log1p(excess / variance), 0))
