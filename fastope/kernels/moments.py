"""Exact centred sums for the unsmoothed estimates, over each run of rows.

Sums are of distances from pivots near the means, so a large offset costs no precision.
`mass` is None, or holds each row's c and s as two arrays. A count may be 0.
"""

import numpy as np

from fastope.kernels import layout
from fastope.kernels.jit import REORDER, helper, kernel

Mass = tuple[np.ndarray, np.ndarray] | None
# Pivots come from this many rows, and from all of them if those prove unlike the rest.
_SAMPLE, _ATTEMPTS = 256, 4
Spread = tuple[float, float, float]
_ONE, _MINUS_ZERO = int(np.float64(1.0).view(np.int64)), np.uint64(2**63)


@helper(forceinline=True)
def _bits(value: float) -> int:
    """Ordered as floats are from 0 up, with NaN above those or below 0. Extremes vectorise."""
    return np.float64(value).view(np.int64)


@helper(forceinline=True)
def masses(mass: Mass, row: int) -> tuple[float, float, float]:
    """c, c s and c s²."""
    if mass is None:
        return 1.0, 1.0, 1.0
    count, weight = np.float64(mass[0][row]), mass[1][row]
    return count, count * weight, count * weight * weight


@helper(fastmath=REORDER, forceinline=True)
def _added(sums: Spread, distance: float, first: float, second: float) -> Spread:
    weighted = second * distance
    return sums[0] + first * distance, sums[1] + weighted, sums[2] + weighted * distance


@helper(forceinline=True)
def _unweighted(sums: Spread) -> Spread:
    return sums[1], sums[1], sums[2]


@helper(forceinline=True)
def _counted(mass: Mass, row: int, test: bool) -> int:
    """As an integer, which spares the floating-point adders."""
    return (1 if mass is None else np.int64(mass[0][row])) * test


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
    mass = records[at + 1, 0]
    return float(records[at + 1, 1] + records[at + 1, 3] / mass) if mass else 0.0


@kernel(fastmath=REORDER, _nrt=False)
def weigh_rewards(
    starts: np.ndarray,
    p: np.ndarray,
    t: np.ndarray,
    r: np.ndarray,
    mass: Mass,
    origin: float,
    best: float | None,
    limits: tuple[float, float, float],
    records: np.ndarray,
    tallies: np.ndarray,
) -> bool:
    """Gives up unless p and t are probabilities within `limits`, which are
    the least propensity and the range of r: checking here spares a pass over the rows.

    Without `best`, the sums that only lifts and intervals need stay 0.
    """
    for run in range(starts.size - 1):
        out, tally, begin = records[run], tallies[run], starts[run]
        for attempt in range(_ATTEMPTS):
            end = min(starts[run + 1], begin + _SAMPLE) if attempt == 0 else starts[run + 1]
            logger, ips = _pivot(out, layout.LOGGER), _pivot(out, layout.IPS)
            lift, weight = _pivot(out, layout.LIFT), _pivot(out, layout.MEAN_WEIGHT)
            snips = _pivot(out, layout.SNIPS)
            of_logger = of_ips = of_lift = of_weight = of_snips = (0.0, 0.0, 0.0)
            n = first = second = w_first = w_second = together = 0.0
            overlapping = rewarded = at_origin = at_best = np.int64(0)
            downsampled = size_logger = size_ips = size_lift = 0.0
            largest, least_p, most, most_unsigned, valid = 0, _ONE, 0, np.uint64(0), True
            for i in range(np.uint64(begin), np.uint64(end)):
                c, f, g = masses(mass, i)
                if mass is not None:
                    downsampled += c * (f != c)
                    n, first, second = n + c, first + f, second + g
                chance, target, value = np.float64(p[i]), np.float64(t[i]), np.float64(r[i])
                least_p = min(least_p, _bits(chance))
                most = max(most, _bits(chance), _bits(target))
                most_unsigned = max(most_unsigned, np.uint64(_bits(target)))
                valid &= (value >= limits[1]) & (value <= limits[2])
                w = target / chance
                w_first, w_second = w_first + f * w, w_second + g * w * w
                of_logger = _added(of_logger, value - logger, f, g)
                of_ips = _added(of_ips, w * value - ips, f, g)
                of_weight = _added(of_weight, w - weight, f, g)
                of_snips = _added(of_snips, value - snips, f * w, g * w * w)
                overlapping += _counted(mass, i, w > 0.0)
                rewarded += _counted(mass, i, (w > 0.0) & (value != origin))
                if best is not None:
                    gained, size = (w - 1.0) * value, f * abs(value)
                    of_lift = _added(of_lift, gained - lift, f, g)
                    together += g * (gained - lift) * (w - weight)
                    at_origin += _counted(mass, i, value == origin)
                    at_best += _counted(mass, i, value == best)
                    size_logger, size_ips = size_logger + size, size_ips + size * w
                    size_lift += f * abs(gained)
                largest = max(largest, _bits(w))
            if (
                not valid
                or least_p < _bits(limits[0])
                or most > _ONE
                or most_unsigned > _MINUS_ZERO
            ):
                return False
            if mass is None:
                n = first = second = float(end - begin)
                # Without masses two of each three sums agree, and the loop can drop one.
                of_logger, of_ips = _unweighted(of_logger), _unweighted(of_ips)
                of_lift, of_weight = _unweighted(of_lift), _unweighted(of_weight)
            centred = _store(out, layout.LOGGER, first, second, logger, of_logger)
            centred &= _store(out, layout.IPS, first, second, ips, of_ips)
            centred &= _store(out, layout.LIFT, first, second, lift, of_lift)
            centred &= _store(out, layout.MEAN_WEIGHT, first, second, weight, of_weight)
            centred &= _store(out, layout.SNIPS, w_first, w_second, snips, of_snips)
            if centred and end == starts[run + 1]:
                break
        pair = out[layout.LIFT_WITH_WEIGHT]
        pair[0], pair[1], pair[2] = second, lift, weight
        pair[3], pair[4], pair[5] = of_lift[1], of_weight[1], together
        tally[layout.EVENTS], tally[layout.DOWNSAMPLED] = n, downsampled
        tally[layout.OVERLAPPING], tally[layout.REWARDED] = overlapping, rewarded
        tally[layout.RANDOMISED], tally[layout.ABSOLUTE_LOGGER] = least_p < _ONE, size_logger
        tally[layout.ABSOLUTE_IPS], tally[layout.ABSOLUTE_LIFT] = size_ips, size_lift
        tally[layout.AT_ORIGIN], tally[layout.AT_BEST] = at_origin, at_best
        tally[layout.MAX_WEIGHT] = np.int64(largest).view(np.float64)
    return True


@kernel(fastmath=REORDER, _nrt=False)
def weigh_errors(
    starts: np.ndarray,
    p: np.ndarray,
    t: np.ndarray,
    r: np.ndarray,
    e: np.ndarray,
    m: np.ndarray,
    mass: Mass,
    records: np.ndarray,
) -> None:
    """The reward model's records, after `weigh_rewards` has filled the others."""
    for run in range(starts.size - 1):
        begin, end = np.uint64(starts[run]), np.uint64(starts[run + 1])
        out = records[run]
        first, second = out[layout.IPS, 0], out[layout.IPS + 1, 0]
        w_first, w_second = out[layout.SNIPS, 0], out[layout.SNIPS + 1, 0]
        if not second:
            continue
        dm = correction = error = 0.0
        for i in range(begin, end):
            g, w = masses(mass, i)[2], t[i] / p[i]
            dm, correction = dm + g * m[i], correction + g * w * e[i]
            error += g * w * w * e[i]
        dm, error = dm / second, error / w_second if w_second else 0.0
        dr = dm + correction / second
        lift = dr - out[layout.LOGGER, 1]

        of_dm = of_dr = of_lift = of_error = (0.0, 0.0, 0.0)
        pair_mass = pair_model = pair_error = together = 0.0
        for i in range(begin, end):
            (_, f, g), w = masses(mass, i), t[i] / p[i]
            of_dm = _added(of_dm, m[i] - dm, f, g)
            of_dr = _added(of_dr, w * e[i] + (m[i] - dr), f, g)
            of_lift = _added(of_lift, w * e[i] + (m[i] - r[i]) - lift, f, g)
            of_error = _added(of_error, e[i] - error, f * w, g * w * w)
            h = g * w
            pair_mass, pair_model = pair_mass + h, pair_model + h * (m[i] - dm)
            pair_error += h * (e[i] - error)
            together += h * (m[i] - dm) * (e[i] - error)

        _store(out, layout.DM, first, second, dm, of_dm)
        _store(out, layout.DR, first, second, dr, of_dr)
        _store(out, layout.LIFT_DR, first, second, lift, of_lift)
        _store(out, layout.MEAN_ERROR, w_first, w_second, error, of_error)
        pair = out[layout.MODEL_WITH_ERROR]
        pair[0], pair[1], pair[2] = pair_mass, dm, error
        pair[3], pair[4], pair[5] = pair_model, pair_error, together
