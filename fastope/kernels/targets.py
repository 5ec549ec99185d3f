"""Loops that work out a target's probabilities."""

import numpy as np

from fastope.kernels.jit import kernel
from fastope.kernels.lists import Distribution, Lists


@kernel(_nrt=False)
def chances_of_choice(
    chosen: np.ndarray, logged: np.ndarray, floor: np.ndarray | None, top: float, out: np.ndarray
) -> None:
    for row in range(out.size):
        out[row] = top * (chosen[row] == logged[row]) + (0.0 if floor is None else floor[row])


@kernel(_nrt=False)
def densities_of_choice(
    chosen: np.ndarray,
    logged: np.ndarray,
    bandwidth: float,
    ends: tuple[float, float],
    out: np.ndarray,
) -> None:
    """The target plays evenly within `bandwidth` of its choice, and between the `ends`."""
    low, high = ends
    for row in range(out.size):
        centre, action = min(max(chosen[row], low), high), min(max(logged[row], low), high)
        below, above = min(centre - low, bandwidth), min(high - centre, bandwidth)
        out[row] = ((centre - action <= below) & (action - centre <= above)) / (below + above)


@kernel(_nrt=False)
def add_by_group(
    policy: Distribution,
    groups: Lists,
    logged: np.ndarray,
    place_of: np.ndarray,
    out: np.ndarray,
    offsets: np.ndarray,
    places: np.ndarray,
) -> None:
    """Lists over each row's groups, in their order of appearance, go to `out` and `offsets`.

    `places` gets that of the `logged` item's group. `place_of` comes as a −1 for each group.
    """
    values, starts, stops, _ = policy
    offsets[0] = size = 0
    for row in range(places.size):
        first, start, item = size, starts[row], groups[1][row]
        places[row] = 0
        for k in range(groups[2][row] - item):
            group = np.uint64(groups[0][np.uint64(item + k)])
            # A place from an earlier row is below `first`. A branch here would be mispredicted.
            is_new = place_of[group] < first
            place = place_of[group] = max(place_of[group], is_new * size)
            out[np.uint64(size)], size = 0.0, size + is_new
            out[np.uint64(place)] += values[np.uint64(start + k)] if start + k < stops[row] else 0.0
            if k == logged[row]:
                places[row] = place - first
        offsets[row + 1] = size
