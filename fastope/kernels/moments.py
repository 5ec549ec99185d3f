"""Exact centred sums for the unsmoothed estimates, over each run of rows.

Sums are of distances from pivots near the means, so a large offset costs no precision.
`row_weights` is None, or holds each row's c and s as two arrays. A count may be 0.
"""

import numpy as np

from fastope.kernels import layout
from fastope.kernels.jit import REORDER, helper, kernel

RowWeights = tuple[np.ndarray, np.ndarray] | None
# Pivots come from this many rows, and from all of them if those prove unlike the rest.
_SAMPLE, _ATTEMPTS = 256, 4
Spread = tuple[float, float, float]
_ONE, _MINUS_ZERO = int(np.float64(1.0).view(np.int64)), np.uint64(2**63)
_LOGGER, _IPS, _LIFT, _MEAN_WEIGHT, _SNIPS, _LIFT_WITH_WEIGHT = range(
    0, len(layout.REWARD_RECORDS), 2
)
_DM, _DR, _LIFT_DR, _ERROR, _DM_WITH_ERROR = range(0, len(layout.MODEL_RECORDS), 2)


@helper(forceinline=True)
def _bits(value: float) -> int:
    """Sorts as floats ≥ 0 do, and NaN falls outside. Unlike a float's, its min vectorises."""
    return np.float64(value).view(np.int64)


@helper(forceinline=True)
def weigh_row(row_weights: RowWeights, row: int) -> tuple[float, float, float]:
    """c, c s and c s²."""
    if row_weights is None:
        return 1.0, 1.0, 1.0
    count, weight = row_weights[0][row], row_weights[1][row]
    return count, count * weight, count * weight * weight


@helper(fastmath=REORDER, forceinline=True)
def _added(sums: Spread, distance: float, first: float, second: float) -> Spread:
    weighted = second * distance
    return sums[0] + first * distance, sums[1] + weighted, sums[2] + weighted * distance


@helper(forceinline=True)
def _unweighted(sums: Spread) -> Spread:
    return sums[1], sums[1], sums[2]


@helper(forceinline=True)
def _counted(row_weights: RowWeights, row: int, test: bool) -> int:
    """As an integer, which spares the floating-point adders."""
    return (1 if row_weights is None else np.int64(row_weights[0][row])) * test


@helper()
def _store(
    records: np.ndarray, at: int, first: float, second: float, pivot: float, sums: Spread
) -> bool:
    """Whether the pivot was near enough to the mean to cost at most one digit."""
    records[at, 0], records[at, 1], records[at, 3] = first, pivot, sums[0]
    records[at + 1, 0], records[at + 1, 1], records[at + 1, 2] = second, pivot, pivot
    records[at + 1, 3], records[at + 1, 4], records[at + 1, 5] = sums[1], sums[1], sums[2]
    return second == 0.0 or sums[1] * (sums[1] / second) <= 0.9 * sums[2]


@helper()
def _pivot(records: np.ndarray, at: int) -> float:
    """The mean that the last attempt found, or 0."""
    total = records[at + 1, 0]
    return float(records[at + 1, 1] + records[at + 1, 3] / total) if total else 0.0


@kernel(fastmath=REORDER, _nrt=False)
def weigh_rewards(
    starts: np.ndarray,
    p: np.ndarray,
    t: np.ndarray,
    r: np.ndarray,
    logged: np.ndarray | None,
    row_weights: RowWeights,
    origin: float,
    best: float | None,
    limits: tuple[float, float, float],
    records: np.ndarray,
    tallies: np.ndarray,
    maxima: np.ndarray,
) -> bool:
    """Whether p and t are probabilities within `limits`, which are the least propensity and the
    range of r: checking here spares a pass over the rows.

    `logged` is what the logger earned, unless that is r. Without `best`, the
    sums that only lifts and intervals need stay 0.
    """
    valid = True
    for run in range(starts.size - 1):
        out, tally, begin = records[run], tallies[run], starts[run]
        for attempt in range(_ATTEMPTS):
            end = min(starts[run + 1], begin + _SAMPLE) if attempt == 0 else starts[run + 1]
            logger, ips = _pivot(out, _LOGGER), _pivot(out, _IPS)
            lift, weight = _pivot(out, _LIFT), _pivot(out, _MEAN_WEIGHT)
            snips = _pivot(out, _SNIPS)
            of_logger = of_ips = of_lift = of_weight = of_snips = (0.0, 0.0, 0.0)
            n = first = second = w_first = w_second = together = 0.0
            overlapping = rewarded = at_origin = at_best = np.int64(0)
            downsampled = size_logger = size_ips = size_lift = 0.0
            largest, least_p, most, most_unsigned = 0, _ONE, 0, np.uint64(0)
            for i in range(np.uint64(begin), np.uint64(end)):
                c, f, g = weigh_row(row_weights, i)
                if row_weights is not None:
                    downsampled += c * (f != c)
                    n, first, second = n + c, first + f, second + g
                chance, target, value = p[i], t[i], r[i]
                least_p = min(least_p, _bits(chance))
                most = max(most, _bits(chance), _bits(target))
                most_unsigned = max(most_unsigned, np.uint64(_bits(target)))
                valid &= (value >= limits[1]) & (value <= limits[2])
                w, earned = target / chance, value if logged is None else logged[i]
                w_first, w_second = w_first + f * w, w_second + g * w * w
                of_logger = _added(of_logger, earned - logger, f, g)
                of_ips = _added(of_ips, w * value - ips, f, g)
                of_weight = _added(of_weight, w - weight, f, g)
                of_snips = _added(of_snips, value - snips, f * w, g * w * w)
                overlapping += _counted(row_weights, i, w != 0.0)
                rewarded += _counted(row_weights, i, (w != 0.0) & (value != origin))
                if best is not None:
                    gained = (w - 1.0) * value if logged is None else w * value - earned
                    of_lift = _added(of_lift, gained - lift, f, g)
                    together += g * (gained - lift) * (w - weight)
                    at_origin += _counted(row_weights, i, value == origin)
                    at_best += _counted(row_weights, i, value == best)
                    size_logger += f * abs(earned)
                    size_ips += f * abs(w * value)
                    size_lift += f * abs(gained)
                largest = max(largest, _bits(w))
            valid &= least_p >= _bits(limits[0]) and most <= _ONE and most_unsigned <= _MINUS_ZERO
            if row_weights is None:
                n = first = second = float(end - begin)
                # Without masses two of each three sums agree, and the loop can drop one.
                of_logger, of_ips = _unweighted(of_logger), _unweighted(of_ips)
                of_lift, of_weight = _unweighted(of_lift), _unweighted(of_weight)
            centred = _store(out, _LOGGER, first, second, logger, of_logger)
            centred &= _store(out, _IPS, first, second, ips, of_ips)
            centred &= _store(out, _LIFT, first, second, lift, of_lift)
            centred &= _store(out, _MEAN_WEIGHT, first, second, weight, of_weight)
            centred &= _store(out, _SNIPS, w_first, w_second, snips, of_snips)
            if centred and end == starts[run + 1]:
                break
        pair = out[_LIFT_WITH_WEIGHT]
        pair[0], pair[1], pair[2] = second, lift, weight
        pair[3], pair[4], pair[5] = of_lift[1], of_weight[1], together
        tally[0], tally[1], tally[2], tally[3] = n, overlapping, rewarded, downsampled
        tally[4], tally[5], tally[6] = size_logger, size_ips, size_lift
        tally[7], tally[8] = at_origin, at_best
        maxima[run, 0], maxima[run, 1] = least_p < _ONE, np.int64(largest).view(np.float64)
    return valid


@kernel(fastmath=REORDER, _nrt=False)
def weigh_errors(
    starts: np.ndarray,
    p: np.ndarray,
    t: np.ndarray,
    r: np.ndarray,
    e: np.ndarray,
    m: np.ndarray,
    row_weights: RowWeights,
    records: np.ndarray,
) -> None:
    """The reward model's records. `r` is what the logger earned."""
    for run in range(starts.size - 1):
        out, begin = records[run], starts[run]
        for attempt in range(_ATTEMPTS):
            end = min(starts[run + 1], begin + _SAMPLE) if attempt == 0 else starts[run + 1]
            dm, dr = _pivot(out, _DM), _pivot(out, _DR)
            lift, error = _pivot(out, _LIFT_DR), _pivot(out, _ERROR)
            of_dm = of_dr = of_lift = of_error = (0.0, 0.0, 0.0)
            first = second = w_first = w_second = 0.0
            pair_total = pair_model = pair_error = together = 0.0
            for i in range(np.uint64(begin), np.uint64(end)):
                (_, f, g), w = weigh_row(row_weights, i), t[i] / p[i]
                first, second = first + f, second + g
                w_first, w_second = w_first + f * w, w_second + g * w * w
                of_dm = _added(of_dm, m[i] - dm, f, g)
                of_dr = _added(of_dr, w * e[i] + (m[i] - dr), f, g)
                of_lift = _added(of_lift, w * e[i] + (m[i] - r[i]) - lift, f, g)
                of_error = _added(of_error, e[i] - error, f * w, g * w * w)
                h = g * w
                pair_total, pair_model = pair_total + h, pair_model + h * (m[i] - dm)
                pair_error += h * (e[i] - error)
                together += h * (m[i] - dm) * (e[i] - error)
            centred = _store(out, _DM, first, second, dm, of_dm)
            centred &= _store(out, _DR, first, second, dr, of_dr)
            centred &= _store(out, _LIFT_DR, first, second, lift, of_lift)
            centred &= _store(out, _ERROR, w_first, w_second, error, of_error)
            if centred and end == starts[run + 1]:
                break
        pair = out[_DM_WITH_ERROR]
        pair[0], pair[1], pair[2] = pair_total, dm, error
        pair[3], pair[4], pair[5] = pair_model, pair_error, together
