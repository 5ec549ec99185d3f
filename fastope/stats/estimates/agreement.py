"""What the log says against a user's reward model, which should have been fixed beforehand."""

import numpy as np

from fastope.accumulators.agreement import ModelAgreement
from fastope.kernels.layout import ROUNDING
from fastope.stats.estimates.unsmoothed import Means
from fastope.stats.sums import symmetric

_GAP_ERRORS, _LEAK_ERRORS = 3, 2.5


def model_agrees(means: Means, lacks_weight: np.ndarray | bool = False) -> np.ndarray:
    """Whether w q − m, about the mean of m, neither lies off 0 nor rises with m.

    The whole log is tested. It rises where a row's reward has leaked into its predictions.
    Weight that the log lacks moves it off 0 too, so that may be excused.
    """
    sums, segments = means.sums, means.sums.batch.segments.size
    if not sums.has(ModelAgreement):
        return np.full(sums.size, bool(sums.settings.fitted or sums.settings.item_group))
    is_off, leaks = _failures(means if sums.is_whole_log else Means(sums.of_whole_log))
    return ~leaks.repeat(segments) & (lacks_weight | ~is_off.repeat(segments))


def possible_leak(means: Means) -> np.ndarray:
    """By what multiple of itself a leak that passes those tests could have shrunk a lift.

    If all of a row's predictions have moved a share λ of the way to its reward, a doubly robust
    lift shrinks by 1 − λ. The errors then rise with m: their covariance is λ / (1 − λ) times the
    errors' variance. A calibrated model has none. One that is merely too timid has some, so this
    is no test.
    """
    sums = means.sums
    if not sums.has(ModelAgreement):
        return np.zeros(sums.size)
    together, errors = means.covariation("dm with error", "dm", "error"), means.squares("error")
    noise = np.sqrt(errors * means.squares("dm") / sums.squared_n)
    variance = errors / means.record("error variance").total
    multiple = together / means.record("dm with error").total / variance
    return np.where(together > _LEAK_ERRORS * noise, multiple, 0.0)


def _failures(means: Means) -> tuple[np.ndarray, np.ndarray]:
    sums, origin = means.sums, means.sums.metric.origin
    totals = np.array(list(sums[ModelAgreement.totals].values()))
    products = symmetric(sums[ModelAgreement.products])
    centre, one, zero = means.mean("dm") - origin, np.ones(sums.size), np.zeros(sums.size)
    factors = np.array([[one, -centre, zero, zero], [-centre, centre**2, one, -centre]])
    parts = factors[:, :, None] * products * factors[:, None]
    squares = np.maximum(parts.sum((1, 2)), 1e-14 * np.abs(parts).sum((1, 2)))
    if sums.settings.events.bets_on_clusters and means.buckets:
        squares *= np.maximum(means.buckets.typical_cluster, 1.0)
    (gap, leak), (gap_error, leak_error) = (factors * totals).sum(1), np.sqrt(squares)
    rounding = ROUNDING * sums.weighted_n * np.maximum(np.abs(centre), abs(origin))
    # Under cascade, m holds the weights of the slots above, so it rises with them anyway.
    leaks = (leak > _LEAK_ERRORS * leak_error) & (sums.settings.slate != "cascade")
    return np.abs(gap) > _GAP_ERRORS * gap_error + rounding, leaks
