"""Exact centred sums for the unsmoothed estimates, over each run of rows.

A first pass finds pivots near the means and a second sums the distances from them, so a large
offset costs no precision. `mass` is None, or holds each row's c, c s and c s² as three arrays.
"""

import numpy as np

from fastope.kernels import layout
from fastope.kernels.jit import REORDER, kernel

Mass = tuple[np.ndarray, np.ndarray, np.ndarray] | None
Spread = tuple[float, float, float]


@kernel(fastmath=REORDER, forceinline=True, _nrt=False)
def _added(sums: Spread, distance: float, first: float, second: float) -> Spread:
    weighted = second * distance
    return sums[0] + first * distance, sums[1] + weighted, sums[2] + weighted * distance


@kernel(forceinline=True, _nrt=False)
def _store(
    records: np.ndarray, at: int, first: float, second: float, pivot: float, sums: Spread
) -> None:
    records[at, 0], records[at, 1], records[at, 3] = first, pivot, sums[0]
    records[at + 1, 0], records[at + 1, 1], records[at + 1, 2] = second, pivot, pivot
    records[at + 1, 3], records[at + 1, 4], records[at + 1, 5] = sums[1], sums[1], sums[2]


@kernel(fastmath=REORDER, _nrt=False)
def weigh_rewards(
    starts: np.ndarray,
    p: np.ndarray,
    t: np.ndarray,
    r: np.ndarray,
    mass: Mass,
    scale: tuple[float, float, float],
    weights: np.ndarray,
    weight_bits: np.ndarray,
    records: np.ndarray,
    tallies: np.ndarray,
) -> None:
    """Also fills `weights`, of which `weight_bits` is the int64 view."""
    origin, best, _ = scale
    c = f = g = 1.0
    for run in range(starts.size - 1):
        begin, end = np.uint64(starts[run]), np.uint64(starts[run + 1])
        n = first = second = w_first = w_second = randomised = downsampled = 0.0
        logger = ips = weight = snips = 0.0
        for i in range(begin, end):
            if mass is not None:
                c, f, g = mass[0][i], mass[1][i], mass[2][i]
                downsampled += c if f != c else 0.0
                n, first, second = n + c, first + f, second + g
            w = weights[i] = abs(t[i]) / p[i]  # the sign bit of −0.0 would upset the panels
            randomised += c if p[i] < 1.0 else 0.0
            w_first, w_second = w_first + f * w, w_second + g * w * w
            logger, ips = logger + g * r[i], ips + g * w * r[i]
            weight, snips = weight + g * w, snips + g * w * w * r[i]
        if mass is None:
            n = first = second = float(end - begin)
        logger, ips, weight = logger / second, ips / second, weight / second
        lift, snips = ips - logger, snips / w_second if w_second else 0.0

        of_logger = of_ips = of_lift = of_weight = of_snips = (0.0, 0.0, 0.0)
        together = 0.0
        for i in range(begin, end):
            if mass is not None:
                c, f, g = mass[0][i], mass[1][i], mass[2][i]
            w = weights[i]
            gained = (w - 1.0) * r[i]
            of_logger = _added(of_logger, r[i] - logger, f, g)
            of_ips = _added(of_ips, w * r[i] - ips, f, g)
            of_lift = _added(of_lift, gained - lift, f, g)
            of_weight = _added(of_weight, w - weight, f, g)
            of_snips = _added(of_snips, r[i] - snips, f * w, g * w * w)
            together += g * (gained - lift) * (w - weight)

        overlapping = rewarded = at_origin = at_best = size_logger = size_ips = size_lift = 0.0
        largest = 0
        for i in range(begin, end):
            if mass is not None:
                c, f = mass[0][i], mass[1][i]
            w, size = weights[i], f * abs(r[i])
            overlapping += c * (w > 0.0)
            rewarded += c * ((w > 0.0) & (r[i] != origin))
            at_origin, at_best = at_origin + c * (r[i] == origin), at_best + c * (r[i] == best)
            size_logger, size_ips = size_logger + size, size_ips + size * w
            size_lift += size * abs(w - 1.0)
            # Integers order non-negative floats alike, and their maximum vectorises.
            largest = weight_bits[i] if weight_bits[i] > largest else largest

        out, tally = records[run], tallies[run]
        _store(out, layout.LOGGER, first, second, logger, of_logger)
        _store(out, layout.IPS, first, second, ips, of_ips)
        _store(out, layout.LIFT, first, second, lift, of_lift)
        _store(out, layout.MEAN_WEIGHT, first, second, weight, of_weight)
        _store(out, layout.SNIPS, w_first, w_second, snips, of_snips)
        pair = out[layout.LIFT_WITH_WEIGHT]
        pair[0], pair[1], pair[2] = second, lift, weight
        pair[3], pair[4], pair[5] = of_lift[1], of_weight[1], together
        tally[layout.EVENTS], tally[layout.DOWNSAMPLED] = n, downsampled
        tally[layout.OVERLAPPING], tally[layout.REWARDED] = overlapping, rewarded
        tally[layout.RANDOMISED], tally[layout.ABSOLUTE_LOGGER] = randomised, size_logger
        tally[layout.ABSOLUTE_IPS], tally[layout.ABSOLUTE_LIFT] = size_ips, size_lift
        tally[layout.AT_ORIGIN], tally[layout.AT_BEST] = at_origin, at_best
        tally[layout.MAX_WEIGHT] = np.int64(largest).view(np.float64)


@kernel(fastmath=REORDER, _nrt=False)
def weigh_errors(
    starts: np.ndarray,
    w: np.ndarray,
    r: np.ndarray,
    e: np.ndarray,
    m: np.ndarray,
    mass: Mass,
    records: np.ndarray,
) -> None:
    """The reward model's records, after `weigh_rewards` has filled the others."""
    f = g = 1.0
    for run in range(starts.size - 1):
        begin, end = np.uint64(starts[run]), np.uint64(starts[run + 1])
        out = records[run]
        first, second = out[layout.IPS, 0], out[layout.IPS + 1, 0]
        w_first, w_second = out[layout.SNIPS, 0], out[layout.SNIPS + 1, 0]
        dm = correction = error = 0.0
        for i in range(begin, end):
            if mass is not None:
                g = mass[2][i]
            dm, correction = dm + g * m[i], correction + g * w[i] * e[i]
            error += g * w[i] * w[i] * e[i]
        dm, error = dm / second, error / w_second if w_second else 0.0
        dr = dm + correction / second
        lift = dr - out[layout.LOGGER, 1]

        of_dm = of_dr = of_lift = of_error = (0.0, 0.0, 0.0)
        pair_mass = pair_model = pair_error = together = 0.0
        for i in range(begin, end):
            if mass is not None:
                f, g = mass[1][i], mass[2][i]
            of_dm = _added(of_dm, m[i] - dm, f, g)
            of_dr = _added(of_dr, w[i] * e[i] + (m[i] - dr), f, g)
            of_lift = _added(of_lift, w[i] * e[i] + (m[i] - r[i]) - lift, f, g)
            of_error = _added(of_error, e[i] - error, f * w[i], g * w[i] * w[i])
            h = g * w[i]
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
