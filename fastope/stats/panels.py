"""From a sketch's moments to weighted points that stand in for its rows."""

from typing import NamedTuple

import numpy as np
from numpy.polynomial import chebyshev

from fastope.kernels import layout

# Chebyshev points with both ends, so that round keys such as 1 and 1/2 are exact.
_NODES = (1 - np.cos(np.pi * np.arange(layout.LANES) / (layout.LANES - 1))) / 2
_TO_CHEBYSHEV = np.zeros((layout.LANES, layout.LANES))
_TO_CHEBYSHEV[0, 0], _TO_CHEBYSHEV[:2, 1] = 1, (-1, 2)
for _k in range(2, layout.LANES):  # T_k = 2 (2x − 1) T_(k−1) − T_(k−2), in powers of x
    _last = _TO_CHEBYSHEV[:, _k - 1]
    _TO_CHEBYSHEV[:, _k] = 4 * np.roll(_last, 1) - 2 * _last - _TO_CHEBYSHEV[:, _k - 2]
_TO_NODES = np.linalg.inv(chebyshev.chebvander(2 * _NODES - 1, layout.LANES - 1))
_BELOW, _FINE, _ABOVE = layout.STEP_OCTAVES
# Step k holds the weights in (STEP_EDGES[k − 1], STEP_EDGES[k]], and the first holds 0 too.
STEP_EDGES = np.concatenate(
    [
        [0.0],
        2.0 ** np.arange(-_BELOW, 1),
        np.outer(2.0 ** np.arange(_FINE), 1 + np.arange(1, 65) / 64).ravel(),
        2.0 ** np.arange(_FINE + 1, _FINE + _ABOVE + 1),
        [np.inf],
    ]
)


class Channel(NamedTuple):
    panels: np.ndarray  # increasing
    lanes: np.ndarray


class Atoms(NamedTuple):
    values: np.ndarray
    masses: np.ndarray


def edges(panels: np.ndarray, shift: int) -> tuple[np.ndarray, np.ndarray]:
    return (panels << shift).view(np.float64), (panels + 1 << shift).view(np.float64)


def nodes(panels: np.ndarray) -> np.ndarray:
    low, high = edges(panels, layout.QUARTER_SHIFT)
    return (low[:, None] + (high - low)[:, None] * _NODES).ravel()


def node_weights(lanes: np.ndarray) -> np.ndarray:
    """Weights W with Σ W f(node) = Σ g f(key) for every f that is of degree 7 on each panel.

    For key^θ with θ in [−2, 2], the error is under 5e-9 of each row's term.
    """
    # In two steps the large coefficients round only what a smooth f hardly has.
    return ((lanes @ _TO_CHEBYSHEV) @ _TO_NODES).ravel()


def weights_of_keys(keys: np.ndarray) -> np.ndarray:
    """Undo the squeezing of tiny weights."""
    if not keys.size or keys[0] >= layout.TINY:
        return keys
    octaves = np.minimum(keys / layout.TINY_OCTAVE, 1074)
    return np.where(keys < layout.TINY, np.exp2(-octaves), keys)


def pessimistic_atoms(channel: Channel, shift: int, ceiling: float = np.inf) -> Atoms:
    """Atoms with Σ mass f(value) ≤ Σ f(key) for every f whose fourth derivative is negative.

    Each panel gets its two ends and one inner point, which match its moments up to the third
    (Lobatto's rule). The cubic that meets f at the ends and touches it at that point lies below
    f on the whole panel. No key may exceed `ceiling`, and then no atom does.
    """
    signed = int(shift == layout.OCTAVE_SHIFT)
    sign = 1.0 - 2.0 * (channel.panels & signed)
    low, high = edges(channel.panels >> signed, shift)
    top = np.where((sign > 0) & (low < ceiling), np.minimum(high, ceiling), high)
    stretch = ((high - low) / (top - low))[:, None] ** np.arange(4)
    count, first, second, third = (channel.lanes[:, :4] * stretch).T
    first = np.clip(first, 0, count)
    spread = np.maximum(first - second, 0)
    # Rounding can put the inner point anywhere when nearly all keys sit on an end; the limits on
    # its mass keep the count and the mean right even then.
    inner = np.clip((second - third) / np.maximum(spread, 1e-300), 1e-12, 1 - 1e-12)
    room = np.minimum(first / inner, (count - first) / (1 - inner))
    at_inner = np.minimum(spread / (inner * (1 - inner)), room)
    at_top = np.maximum(first - at_inner * inner, 0)
    at_low = np.maximum(count - at_inner - at_top, 0)
    values = np.stack([low, low + (top - low) * inner, top]) * sign
    return Atoms(values.ravel(), np.concatenate([at_low, at_inner, at_top]))


def joined(*parts: Atoms) -> Atoms:
    return Atoms(*(np.concatenate(arrays) for arrays in zip(*parts, strict=True)))
