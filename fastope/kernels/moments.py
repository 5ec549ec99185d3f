"""Exact centred sums for the unsmoothed estimates, added to `layout`'s records a chunk at a time.

Sums are of distances from pivots near the means, so a large offset costs no precision.
"""

import numpy as np

from fastope.kernels import layout
from fastope.kernels.jit import REORDER, helper
from fastope.kernels.pointers import Pointer, from_row
from fastope.kernels.weights import RowWeights, weigh_row

Distances = tuple[float, float, float]  # d from a pivot: Σ c s d, Σ c s² d and Σ c s² d²
Masses = tuple[float, float]  # Σ c s and Σ c s²
# A chunk takes the pivots of the last one, and is summed again if it proves unlike that.
ATTEMPTS = 4
_LOGGER, _IPS, _LIFT, _MEAN_WEIGHT, _SNIPS, _LIFT_WITH_WEIGHT = np.arange(
    0, len(layout.REWARD_RECORDS), 2
)
_DM, _DR, _LIFT_DR, _ERROR, _DM_WITH_ERROR = np.arange(0, len(layout.MODEL_RECORDS), 2)
(
    EVENTS,
    OVERLAPPING,
    REWARDED,
    DOWNSAMPLED,
    SIZE_LOGGER,
    SIZE_IPS,
    SIZE_LIFT,
    AT_ORIGIN,
    AT_BEST,
) = range(len(layout.REWARD_TALLIES))
RANDOMISED, LARGEST_WEIGHT = range(len(layout.REWARD_MAXIMA))


@helper(forceinline=True)
def _counted(row_weights: RowWeights, row: int, test: bool) -> int:
    """As an integer, which spares the floating-point adders."""
    return (1 if row_weights is None else np.int64(row_weights[0][row])) * test


@helper(fastmath=REORDER, forceinline=True)
def _added(sums: Distances, distance: float, first: float, second: float) -> Distances:
    weighted = second * distance
    return sums[0] + first * distance, sums[1] + weighted, sums[2] + weighted * distance


@helper(fastmath=False)
def _add_record(records: Pointer, at: int, other: tuple[float, ...]) -> None:
    """Both are first moved to their joint means, after which they simply add."""
    record = from_row(records, at * layout.RECORD_SIZE)
    own = record[0], record[1], record[2], record[3], record[4], record[5]
    heavy, light = (own, other) if abs(own[0]) >= abs(other[0]) else (other, own)
    total, x, y = own[0] + other[0], heavy[1], heavy[2]
    if total > 0.0:
        x += (heavy[3] + light[3] + light[0] * (light[1] - x)) / total
        y += (heavy[4] + light[4] + light[0] * (light[2] - y)) / total
    x_total = y_total = products = 0.0
    for weight, x_pivot, y_pivot, x_sum, y_sum, product in (heavy, light):
        x_moved = x_sum + weight * (x_pivot - x)
        products += product + (x_pivot - x) * y_sum + (y_pivot - y) * x_moved
        x_total, y_total = x_total + x_moved, y_total + y_sum + weight * (y_pivot - y)
    record[0], record[1], record[2] = total, x, y
    record[3], record[4], record[5] = x_total, y_total, products


@helper()
def add_statistic(records: Pointer, at: int, totals: Masses, pivot: float, sums: Distances) -> None:
    """To two records: that for a mean, and that for a variance."""
    _add_record(records, at, (totals[0], pivot, 0.0, sums[0], 0.0, 0.0))
    _add_record(records, at + 1, (totals[1], pivot, pivot, sums[1], sums[1], sums[2]))


@helper()
def recentre(pivots: Pointer, at: int, total: float, sums: Distances) -> bool:
    """Move a pivot to the mean, and tell whether it was near enough to cost at most one digit."""
    offset = sums[1] / total if total else 0.0
    pivots[at] += offset
    return sums[1] * offset <= 0.9 * sums[2]


@helper(fastmath=REORDER)
def add_rewarded(
    columns: Pointer,
    logged: Pointer | None,
    row_weights: RowWeights,
    rows: int,
    ends: tuple[float, float],
    pivots: Pointer,
    records: Pointer,
    tallies: Pointer,
) -> None:
    """`columns` are p, t and r. `logged` is what the logger earned, unless that is r. `ends` are
    the metric's origin and its best end.
    """
    (p, t, r), (origin, best) = columns, ends
    for _ in range(ATTEMPTS):
        logger, ips, lift, weight, snips = pivots[0], pivots[1], pivots[2], pivots[3], pivots[4]
        of_logger = of_ips = of_lift = of_weight = of_snips = (0.0, 0.0, 0.0)
        first = second = w_first = w_second = together = 0.0
        rewarded = at_origin = at_best = np.int64(0)
        size_logger = size_ips = size_lift = 0.0
        for i in range(rows):
            (_, f, g), w, value = weigh_row(row_weights, i), t[i] / p[i], r[i]
            earned = value if logged is None else logged[i]
            gained = (w - 1.0) * value if logged is None else w * value - earned
            first, second = first + f, second + g
            w_first, w_second = w_first + f * w, w_second + g * w * w
            of_logger = _added(of_logger, earned - logger, f, g)
            of_ips = _added(of_ips, w * value - ips, f, g)
            of_lift = _added(of_lift, gained - lift, f, g)
            of_weight = _added(of_weight, w - weight, f, g)
            of_snips = _added(of_snips, value - snips, f * w, g * w * w)
            together += g * (gained - lift) * (w - weight)
            rewarded += _counted(row_weights, i, (w != 0.0) & (value != origin))
            at_origin += _counted(row_weights, i, value == origin)
            at_best += _counted(row_weights, i, value == best)
            size_logger += f * abs(earned)
            size_ips += f * abs(w * value)
            size_lift += f * abs(gained)
        centred = recentre(pivots, np.int64(4), w_second, of_snips)
        for at, sums in enumerate((of_logger, of_ips, of_lift, of_weight)):
            centred &= recentre(pivots, at, second, sums)
        if centred:
            break
    add_statistic(records, _LOGGER, (first, second), logger, of_logger)
    add_statistic(records, _IPS, (first, second), ips, of_ips)
    add_statistic(records, _LIFT, (first, second), lift, of_lift)
    add_statistic(records, _MEAN_WEIGHT, (first, second), weight, of_weight)
    add_statistic(records, _SNIPS, (w_first, w_second), snips, of_snips)
    pair = second, lift, weight, of_lift[1], of_weight[1], together
    _add_record(records, _LIFT_WITH_WEIGHT, pair)
    tallies[REWARDED] += rewarded
    tallies[AT_ORIGIN] += at_origin
    tallies[AT_BEST] += at_best
    tallies[SIZE_LOGGER] += size_logger
    tallies[SIZE_IPS] += size_ips
    tallies[SIZE_LIFT] += size_lift


@helper(fastmath=False)
def add_unrewarded(weights: Pointer, origin: float, records: Pointer) -> None:
    """Where the reward is the origin, every term is a line in w. So w's two records give all."""
    mean, variance = weights, from_row(weights, layout.RECORD_SIZE)
    totals, pivot = (mean[0], variance[0]), variance[1]
    sums = mean[3] + mean[0] * (mean[1] - pivot), variance[3], variance[5]
    level, scaled = (0.0, 0.0, 0.0), (origin * sums[0], origin * sums[1], origin**2 * sums[2])
    lift, squares = origin * (pivot - 1.0), sums[2] + pivot * (2 * sums[1] + pivot * totals[1])
    add_statistic(records, _LOGGER, totals, origin, level)
    add_statistic(records, _IPS, totals, origin * pivot, scaled)
    add_statistic(records, _LIFT, totals, lift, scaled)
    add_statistic(records, _MEAN_WEIGHT, totals, pivot, sums)
    add_statistic(records, _SNIPS, (mean[0] * mean[1] + mean[3], squares), origin, level)
    pair = totals[1], lift, pivot, scaled[1], sums[1], origin * sums[2]
    _add_record(records, _LIFT_WITH_WEIGHT, pair)


@helper(fastmath=REORDER)
def add_errors(
    columns: Pointer, row_weights: RowWeights, rows: int, pivots: Pointer, records: Pointer
) -> None:
    """The reward model's records. `columns` are p, t, r, q, m and what the logger earned."""
    p, t, r, q, m, logged = columns
    for _ in range(ATTEMPTS):
        dm, dr, lift, error = pivots[0], pivots[1], pivots[2], pivots[3]
        of_dm = of_dr = of_lift = of_error = (0.0, 0.0, 0.0)
        first = second = w_first = w_second = 0.0
        pair_total = pair_model = pair_error = together = 0.0
        for i in range(rows):
            (_, f, g), w, e = weigh_row(row_weights, i), t[i] / p[i], r[i] - q[i]
            first, second = first + f, second + g
            w_first, w_second = w_first + f * w, w_second + g * w * w
            of_dm = _added(of_dm, m[i] - dm, f, g)
            of_dr = _added(of_dr, w * e + (m[i] - dr), f, g)
            of_lift = _added(of_lift, w * e + (m[i] - logged[i]) - lift, f, g)
            of_error = _added(of_error, e - error, f * w, g * w * w)
            h = g * w
            pair_total, pair_model = pair_total + h, pair_model + h * (m[i] - dm)
            pair_error += h * (e - error)
            together += h * (m[i] - dm) * (e - error)
        centred = recentre(pivots, np.int64(3), w_second, of_error)
        for at, sums in enumerate((of_dm, of_dr, of_lift)):
            centred &= recentre(pivots, at, second, sums)
        if centred:
            break
    add_statistic(records, _DM, (first, second), dm, of_dm)
    add_statistic(records, _DR, (first, second), dr, of_dr)
    add_statistic(records, _LIFT_DR, (first, second), lift, of_lift)
    add_statistic(records, _ERROR, (w_first, w_second), error, of_error)
    _add_record(records, _DM_WITH_ERROR, (pair_total, dm, error, pair_model, pair_error, together))
