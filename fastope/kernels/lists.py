"""Loops over each row's list of actions. Lists that are used together have equal lengths."""

import numpy as np

from fastope.kernels.jit import helper, kernel
from fastope.kernels.lanes import load_until, prefetch, spread, total
from fastope.kernels.layout import LANES
from fastope.kernels.pointers import Pointer, from_row
from fastope.kernels.scalars import greater, lesser

# Values, and each row's start and stop; a distribution adds each row's total.
Lists = tuple[np.ndarray, np.ndarray, np.ndarray]
Distribution = tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]


@kernel(_nrt=False)
def longest(starts: np.ndarray, stops: np.ndarray) -> int:
    most = 0
    for row in range(starts.size):
        most = greater(most, stops[row] - starts[row])
    return most


@kernel(_nrt=False)
def pick(
    values: np.ndarray,
    starts: np.ndarray,
    stops: np.ndarray,
    places: np.ndarray,
    divisors: np.ndarray | None,
    out: np.ndarray,
) -> None:
    for row in range(out.size):
        ahead = np.uint64(lesser(row + 64, out.size - 1))
        prefetch((values,), starts[ahead] + places[ahead])
        inside = np.uint64(places[row]) < np.uint64(stops[row] - starts[row])
        value = values[np.uint64(starts[row] + places[row])] if inside else 0.0
        out[row] = value if divisors is None else value / divisors[row]


@kernel(_nrt=False)
def below_maximum(scores: Lists, out: np.ndarray) -> None:
    """Each score less its row's largest, packed row after row."""
    values, starts, stops = scores
    place = np.uint64(0)
    for row in range(starts.size):
        largest, k, stop = -np.inf, np.uint64(starts[row]), np.uint64(stops[row])
        for each in range(k, stop):
            largest = values[each] if values[each] > largest else largest
        # A counted loop would be vectorised, which costs more than it gains on a short list.
        while k < stop:
            out[place] = values[k] - largest
            k, place = k + np.uint64(1), place + np.uint64(1)


@helper(forceinline=True)
def _list_at(lists: Lists | Distribution, row: int) -> tuple[Pointer, int]:
    return from_row(lists[0], lists[1][row]), lists[2][row] - lists[1][row]


@kernel(_nrt=False)
def expectations(target: Distribution, lists: Lists, out: np.ndarray) -> None:
    zeros = spread(0.0)
    for row in range(out.size):
        (t, t_size), (values, size), sums = _list_at(target, row), _list_at(lists, row), zeros
        for k in range(0, lesser(t_size, size), LANES):
            sums = sums + load_until(t, k, t_size, zeros) * load_until(values, k, size, zeros)
        out[row] = total(sums) / target[3][row]


@kernel(_nrt=False)
def largest_ratios(target: Distribution, logger: Distribution, out: np.ndarray) -> None:
    for row in range(out.size):
        (t, t_size), (p, size), largest = _list_at(target, row), _list_at(logger, row), 0.0
        for k in range(lesser(t_size, size)):
            if t[k] > largest * abs(p[k]):
                largest = t[k] / abs(p[k])
        out[row] = largest * logger[3][row] / target[3][row]
