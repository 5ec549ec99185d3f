"""Tables of each policy's noise, from which kernels/choice.py integrates.

A coarse grid trains. A fine one gives the probabilities that users and certificates see: each is
within `RELATIVE_ERROR` of itself, or is below `SMALLEST`.
"""

import math
from collections.abc import Callable
from functools import lru_cache, partial

import numpy as np

from fastope.kernels.choice import CELLS, COARSE_TERMS, FINE_TERMS, Grid
from fastope.kernels.layout import LANES

RELATIVE_ERROR = 1e-9
SMALLEST = 1e-115
MAX_MIXED_SIGMA = 10.0

# From points x to F(x), f(x)/F(x) and f'(x)/F(x).
_Noise = Callable[[np.ndarray], tuple[np.ndarray, ...]]


def gaussian_grid(actions: int, *, fine: bool) -> Grid:
    """For scores in units of σ."""
    # The more actions, the sharper the distribution of their maximum.
    return _gaussian_grid((actions > 12) + (actions > 100) + (actions > 1000), fine)


@lru_cache
def _gaussian_grid(crowding: int, fine: bool) -> Grid:
    if fine:
        step = (0.254, 0.144, 0.106, 0.088)[crowding]
        return _tabulate(_gaussian, 2, FINE_TERMS, (-7.5, 8.5), step, lead=16.5, max_gap=33.0)
    step = 11.5 / (23, 31, 47, 55)[crowding]
    return _tabulate(_gaussian, 2, COARSE_TERMS, (-5.5, 6.0), step, lead=0.0, max_gap=12.0)


@lru_cache(maxsize=16)
def mixed_logit_grid(actions: int, sigma: float, *, fine: bool) -> Grid:
    noise = partial(_mixed_logit, sigma=sigma, fine=fine)
    crowd = math.log(actions)
    if fine:
        span = (-4 - 7.5 * sigma, 30 + crowd + 8.5 * sigma)
        step = max(0.25, sigma / (6 + crowd / 2))
        lead = min(sigma**2, 17 * sigma)
        return _tabulate(noise, 2, FINE_TERMS, span, step, lead, max_gap=270 + 2 * sigma**2)
    span = (-2.5 - 4.5 * sigma, 13 + crowd + 4 * sigma)
    step = math.hypot(0.5, sigma / (1 + crowd / 2))
    return _tabulate(noise, 3, COARSE_TERMS, span, step, lead=0.0, max_gap=30 + 10 * sigma)


def _tabulate(
    noise: _Noise,
    functions: int,
    terms: int,
    span: tuple[float, float],
    step: float,
    lead: float,
    max_gap: float,
) -> Grid:
    """Interpolate the noise's first few functions at Chebyshev nodes in every cell."""
    points = _whole_vectors((span[1] - span[0]) / step + 1)
    extra = _whole_vectors(lead / step)
    steps = np.arange(-extra, points + math.ceil(max_gap / step) + 1)
    nodes = np.cos(np.pi * (np.arange(terms) + 0.5) / terms) / 2
    within = (np.arange(CELLS)[:, None] + 0.5 + nodes) / CELLS
    values = np.stack(noise(span[0] + step * (within[..., None] + steps))[:functions], axis=1)
    table = np.einsum("tn,cfns->cfts", np.linalg.inv(np.vander(nodes)), values, order="C")
    table[np.abs(table) < 1e-250] = 0.0  # denormals are slow
    return Grid(table, step, points, extra, float(max_gap))


def _whole_vectors(points: float) -> int:
    return LANES * math.ceil(points / LANES - 1e-9)


def _gaussian(x: np.ndarray) -> tuple[np.ndarray, ...]:
    from scipy.special import log_ndtr

    log_cdf = log_ndtr(x)
    return np.exp(log_cdf), np.exp(-x * x / 2 - log_cdf) / math.sqrt(2 * math.pi)


def _mixed_logit(x: np.ndarray, sigma: float, fine: bool) -> tuple[np.ndarray, ...]:
    """N(0, σ²) plus Gumbel, by the trapezoid rule over the normal part."""
    widest, spacing = (min(12 + sigma, 24), 0.25) if fine else (6 + min(sigma, 4), 0.5)
    spacing /= max(sigma, 0.5)
    normal = spacing * np.arange(-math.ceil(widest / spacing), math.ceil(widest / spacing) + 1)
    mass = spacing * np.exp(-normal * normal / 2) / math.sqrt(2 * math.pi)
    cdf, density, slope = np.zeros((3, *x.shape))
    decay = np.exp(-np.clip(x, -450, 600))
    for shift, share in zip(np.exp(sigma * normal), mass, strict=True):
        # Capped where the Gumbel's F is as good as 0, which keeps every ratio finite.
        rate = np.minimum(decay * shift, 400.0)
        term = share * np.exp(-rate)
        cdf += term
        density += term * rate
        slope += term * rate * (rate - 1)
    return cdf, density / cdf, slope / cdf
