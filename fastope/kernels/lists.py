"""Loops over each row's list of actions. Lists that are used together have equal lengths."""

import numpy as np

from fastope.kernels.jit import kernel
from fastope.kernels.lanes import prefetch

# Values, and each row's start and stop; a distribution adds each row's total.
Lists = tuple[np.ndarray, np.ndarray, np.ndarray]
Distribution = tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]


@kernel(_nrt=False)
def longest(starts: np.ndarray, stops: np.ndarray) -> int:
    most = 0
    for row in range(starts.size):
        most = max(most, stops[row] - starts[row])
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
        ahead = np.uint64(min(row + 64, out.size - 1))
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


@kernel(_nrt=False)
def expectations(target: Distribution, lists: Lists, out: np.ndarray) -> None:
    for row in range(out.size):
        total = 0.0
        t_start, start = np.uint64(target[1][row]), np.uint64(lists[1][row])
        for k in range(min(np.uint64(target[2][row]) - t_start, np.uint64(lists[2][row]) - start)):
            total += target[0][t_start + k] * lists[0][start + k]
        out[row] = total / target[3][row]


@kernel(_nrt=False)
def largest_ratios(target: Distribution, logger: Distribution, out: np.ndarray) -> None:
    for row in range(out.size):
        largest = 0.0
        for k in range(min(target[2][row] - target[1][row], logger[2][row] - logger[1][row])):
            t, p = target[0][target[1][row] + k], abs(logger[0][logger[1][row] + k])
            if t > largest * p:
                largest = t / p
        out[row] = largest * logger[3][row] / target[3][row]
