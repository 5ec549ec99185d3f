"""What the targets of one metric have in common, in a batch of segments."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from fastope.stats.checks import check_action_counts, check_mean_weights, has_action_counts
from fastope.stats.estimates.comparisons import OverLogger, OverTarget
from fastope.stats.estimates.headline import Headline
from fastope.stats.estimates.tails import has_long_tail
from fastope.stats.estimates.unsmoothed import Means
from fastope.stats.estimates.weights import Weights
from fastope.stats.reasons import Reasons, first_reasons
from fastope.stats.results import Checks
from fastope.stats.sums import Sums

_FITTED_ALONE = (
    "Errors in fitted propensities bias a value by more than its standard error shows, so there is "
    "no interval or verdict. A reward model cancels most of that: add --reward-model trees."
)


class Peers:
    """The checks, the baseline, and how many verdicts share δ.

    For segments, give the peers of the `whole` log and the number of all its `segments`.
    """

    checks: Checks
    failed: list[Reasons]

    def __init__(
        self, sums: Sequence[Sums], whole: "Peers | None" = None, segments: int = 1
    ) -> None:
        self.sums, self.weights = sums, [Weights(Means(each)) for each in sums]
        place, first = sums[0].settings.baseline, self.weights[0].means
        self.baseline = None if place is None else Headline(self.weights[place])
        self.comparisons = max(len(sums) - (place is not None), 1) * segments
        if sums[0].settings.fits_propensities:  # the checks would only find the model's noise
            self.checks = Checks(mean_weight=None, action_counts=None)
            self.failed = [[None if sums[0].has_model else _FITTED_ALONE] * sums[0].size] * len(
                sums
            )
            return
        by_weight = check_mean_weights(self.weights, segments if whole else None)
        if whole:
            self.checks, failures = whole.checks, [each[0] for each in whole.failed]
        else:
            counted = has_action_counts(first)
            failures = [check_action_counts(first) if counted else None] * len(sums)
            self.checks = Checks(
                mean_weight="failed" if any(map(any, by_weight)) else "passed",
                action_counts=("failed" if failures[0] else "passed") if counted else None,
            )
        # For each target. What fails in the whole log fails in all its segments.
        self.failed = [
            [failure or why for why in reasons]
            for failure, reasons in zip(failures, by_weight, strict=True)
        ]

    def heed(self, parts: Sequence[tuple[list[str | None], list[bool]]], are_periods: bool) -> None:
        """Fail the whole log with its segments, from their `findings`.

        Segments that depend on the action are not held against it. They show as a lack of weight
        in some, which offsets the surplus in others.
        """
        for target, failed in enumerate(self.failed):
            why = next(filter(None, (reasons[target] for reasons, _ in parts)), None)
            if why and not failed[0] and (are_periods or not any(x[target] for _, x in parts)):
                failed[0] = why.replace("this segment", "a period" if are_periods else "a segment")
                self.checks.mean_weight = "failed"

    @property
    def findings(self) -> tuple[list[str | None], list[bool]]:
        """For each target: the first failure in these segments, and whether any lacks weight."""
        reasons = [next(filter(None, each), None) for each in self.failed]
        return reasons, [bool(each.falls_short.any()) for each in self.weights]

    @cached_property
    def long_tail(self) -> np.ndarray:
        return has_long_tail(self.sums[0].by_slot)

    def failures(self, target: int) -> Reasons:
        """A target's failed checks, and those of the baseline that it is measured against."""
        place = self.sums[0].settings.baseline
        both = self.failed[target], self.failed[target if place is None else place]
        return first_reasons(self.sums[0].size, *both)

    def comparison(self, target: int) -> OverLogger | OverTarget:
        weights, baseline = self.weights[target], self.baseline
        if baseline is None:
            return OverLogger([Headline(weights)])
        own = baseline if baseline.weights is weights else Headline(weights, baseline)
        return OverTarget([own, baseline])
