"""Running the kernels over the checked rows of one metric and target."""

import mmap
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np

from fastope.events.arrays import frozen
from fastope.events.options import MIN_PROPENSITY, Metric
from fastope.events.probabilities import Distribution
from fastope.kernels import layout, moments, sketch
from fastope.kernels.scratch import LIST_CELLS, RANGES_SHAPE, TABLE_SIZE, Scratch
from fastope.logs.arrays import concatenated, pooled
from fastope.summary.settings import Settings
from fastope.summary.state import Cells
from fastope.summary.terms import TERMS

_MODEL_CHANNELS = 1 << layout.MODEL_PROPENSITY | 1 << layout.MODEL_WEIGHT | 1 << layout.MODEL_STEPS
_REWARD_CHANNELS = (
    1 << layout.PROPENSITY | 1 << layout.WEIGHT | 1 << layout.GAIN | 1 << layout.STEPS
)
_spare_scratch: list[Scratch] = []


class UncheckedValue(Exception):
    """A value is out of range, in rows that were taken on trust."""


class Rows(NamedTuple):
    """Arrays in which each segment's rows form one run."""

    starts: np.ndarray
    p: np.ndarray
    t: np.ndarray
    r: np.ndarray
    mass: moments.Mass = None
    error: np.ndarray | None = None
    expected: np.ndarray | None = None
    lists: tuple[Distribution, Distribution] | None = None  # the logger's and the target's
    cluster: np.ndarray | None = None


def wanted_channels(settings: Settings, target: int) -> int:
    """A bit for each channel that the results need."""
    if settings.estimators is not None:
        return sum({1 << TERMS[name].family for name in settings.estimators if name in TERMS})
    # The logger's sums are the same for every target, so the first one keeps them.
    return 2**32 - 1 - (bool(target) << layout.LOGGER_ROWS)


def widened(pairs: Sequence[Rows]) -> list[Rows]:
    """As float64, which all kernels but the first need. A column that pairs share is cast once."""
    columns = {id(c): c for rows in pairs for c in (rows.p, rows.t, rows.r, *(rows.mass or ()))}
    wide = {key: frozen(column) for key, column in columns.items()}
    return [
        rows._replace(
            p=wide[id(rows.p)],
            t=wide[id(rows.t)],
            r=wide[id(rows.r)],
            mass=rows.mass and (wide[id(rows.mass[0])], wide[id(rows.mass[1])]),
        )
        for rows in pairs
    ]


def sum_rows(
    rows: Rows,
    metric: Metric,
    wanted: int,
    fixed: dict[str, float],
    records: np.ndarray,
    tallies: np.ndarray,
) -> list[Cells]:
    """Fill each run's records and tallies, which come as zeros. A cell's slot is its run."""
    starts, p, t, r, mass, e, m, lists, _ = rows
    origin, best = metric.origin, metric.best if wanted >> layout.ZERO_REWARD & 1 else None
    limits = MIN_PROPENSITY, *metric.limits
    if not moments.weigh_rewards(starts, p, t, r, mass, origin, best, limits, records, tallies):
        raise UncheckedValue
    cells: list[Cells] = []
    if lists is None or not metric.bounded:
        wanted &= ~(1 << layout.ACTIONS)
    if wanted & _REWARD_CHANNELS:
        scale = origin, metric.worst, metric.best, metric.unit
        cells += _sketched(sketch.sketch_rewards, starts, p, t, r, mass, scale, wanted)
    if lists and wanted >> layout.ACTIONS & 1:
        both = tuple(lists[0]), tuple(lists[1])
        cells += _sketched(sketch.sketch_actions, starts, *both, mass, MIN_PROPENSITY, tallies)
    if e is not None:
        moments.weigh_errors(starts, p, t, r, e, m, mass, records)
        if wanted & _MODEL_CHANNELS:
            cells += _sketched(sketch.sketch_errors, starts, p, t, e, m, mass)
    if rows.cluster is not None:
        for block, terms in enumerate(_cluster_terms(rows, metric, fixed)):
            channel = layout.BUCKETS + block
            cells += _sketched(sketch.sketch_clusters, starts, rows.cluster, terms, channel)
    return cells


def _cluster_terms(rows: Rows, metric: Metric, fixed: dict[str, float]) -> np.ndarray:
    """Blocks of eight row terms: those of `layout`, then one for each fixed parameter."""
    blocks = 1 + -(-len(fixed) // layout.LANES)
    terms = pooled((blocks * layout.LANES, rows.p.size))
    terms[layout.BUCKET_MODEL :] = 0.0
    terms[layout.BUCKET_MASS], terms[layout.BUCKET_LOGGER] = 1.0, rows.r
    w = np.divide(rows.t, rows.p, out=terms[layout.BUCKET_WEIGHT])
    np.multiply(w, rows.r, out=terms[layout.BUCKET_IPS])
    np.subtract(terms[layout.BUCKET_IPS], rows.r, out=terms[layout.BUCKET_LIFT])
    if rows.error is not None:
        terms[layout.BUCKET_MODEL] = rows.expected
        np.multiply(w, rows.error, out=terms[layout.BUCKET_CORRECTION])
    for lane, (name, value) in enumerate(fixed.items(), layout.LANES):
        terms[lane] = _row_terms(name, value, rows, w, metric)
    if rows.mass:
        terms *= rows.mass[0] * rows.mass[1]
    return terms.reshape(blocks, layout.LANES, -1)


def _row_terms(name: str, value: float, rows: Rows, w: np.ndarray, metric: Metric) -> Any:
    term = TERMS[name]
    g = rows.error if term.uses_model else (rows.r - metric.origin) / metric.unit
    if g is None or (term.family == layout.GAIN and not metric.bounded):
        return 0.0
    if term.family == layout.GAIN:
        return term.factor(w * g, value)
    if term.family in (layout.PROPENSITY, layout.MODEL_PROPENSITY):
        return rows.t * g * term.factor(rows.p, value)
    return g * term.factor(np.where(w > 0, w, 1.0), value) * (w > 0)


def _sketched(kernel: Any, starts: np.ndarray, *arguments: Any) -> list[Cells]:
    cells, run = [], 0
    with _scratch() as scratch:
        while run < starts.size - 1:
            run, used = kernel(scratch, starts, run, *arguments)
            cells.append((scratch.keys[:used].copy(), concatenated([scratch.lanes[:used]])))
    return cells


@contextmanager
def _scratch() -> Iterator[Scratch]:
    try:
        scratch = _spare_scratch.pop()
    except IndexError:
        scratch = Scratch(
            _zeros(TABLE_SIZE, np.float64),
            np.zeros(RANGES_SHAPE, np.int64),
            _zeros(sketch.WORK_SIZE, np.float64),
            _zeros(sketch.WORK_SIZE, np.int64),
            _zeros(LIST_CELLS, np.int64),
            _zeros(LIST_CELLS * layout.LANES, np.float64).reshape(-1, layout.LANES),
        )
    yield scratch
    _spare_scratch.append(scratch)


def _zeros(size: int, dtype: type) -> np.ndarray:
    """A private map is aligned for vectors, and only its few pages in use take memory."""
    return np.frombuffer(mmap.mmap(-1, 8 * size, access=mmap.ACCESS_COPY), dtype)
