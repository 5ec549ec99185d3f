"""What lets a policy know its training rows again, without holding any of them.

Two samples of hashes are kept. One is of runs of consecutive rows: a match proves a copy or a slice
of the log, and a run is too long to guess. The other is of single rows, for a shuffled log or a
subset. Those are cut so short that one stranger in eight matches too, and only an excess counts.
Where contexts are few, single rows tell nothing, but a sum over all rows knows the whole log.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from fastope.events.arrays import floats, frozen, is_list, list_parts
from fastope.events.faults import Faults
from fastope.events.ids import Index, id_codes
from fastope.features.hashing import LARGEST_HASH, row_hashes
from fastope.kernels.contexts import hash_runs, up_to
from fastope.logs.arrays import pooled, take
from fastope.logs.batch import Batch, FileId
from fastope.logs.files.copies import shared_files

_RUN, _RUN_CHANGES = 64, 24  # a run that varies less could recur by chance
_KEPT = 2**13
CELLS = 8 * _KEPT
_FALSE_ALARM = 1e-10  # for a batch
DIGEST_MODULUS = 2**64
_REMEMBERED_LOGS = 64


def _run_hashes(hashes: np.ndarray) -> np.ndarray:
    runs = pooled(hashes.size, np.int64)
    runs = runs[: hash_runs(hashes, _RUN, _RUN_CHANGES, runs)]
    return np.bitwise_and(runs, LARGEST_HASH, runs)


def _up_to(ceiling: int, hashes: np.ndarray) -> np.ndarray:
    out = pooled(hashes.size, np.int64)
    return out[: up_to(frozen(hashes, np.int64), int(ceiling), out)]


class LowestHashes(NamedTuple):
    """The lowest distinct hashes seen, and how often each was."""

    hashes: np.ndarray = np.empty(0, np.int64)
    counts: np.ndarray = np.empty(0)

    @property
    def ceiling(self) -> int:
        return int(self.hashes[-1]) if len(self.hashes) == _KEPT else LARGEST_HASH

    def seeing(self, hashes: np.ndarray) -> "LowestHashes":
        found = np.unique(_up_to(self.ceiling, hashes), return_counts=True)
        return self.merge(LowestHashes(*found))

    def merge(self, other: "LowestHashes") -> "LowestHashes":
        both = np.concatenate([self.hashes, other.hashes[:_KEPT]])
        hashes, places = np.unique(both, return_inverse=True)
        counts = np.bincount(places, np.concatenate([self.counts, other.counts[:_KEPT]]))
        return LowestHashes(hashes[:_KEPT], counts[:_KEPT])


class HashedColumns(NamedTuple):
    """The columns that are hashed beside the context."""

    action: str
    counts: str | None  # without which a row of an aggregated log would look the same every day
    metric: str

    def hashes(self, batch: Batch, contexts: list[np.ndarray]) -> np.ndarray:
        names = filter(None, (self.action, self.counts))
        codes = [id_codes(_top_slot(batch, name), name) for name in names if name in batch.columns]
        return row_hashes(contexts + codes, batch.rows)

    def digest(self, batch: Batch, hashes: np.ndarray) -> int:
        """With the metric, if the batch has it."""
        if self.metric not in batch.columns:
            return _total(hashes)
        values = floats(_top_slot(batch, self.metric), self.metric)[0]
        return _total(row_hashes([hashes, values[:, None]], batch.rows))


class RowSample(NamedTuple):
    rows: LowestHashes = LowestHashes()
    runs: LowestHashes = LowestHashes()
    digests: tuple[int, ...] = (0, 0)  # without the metric, and with it

    def seeing(self, hashes: np.ndarray, digest: int) -> "RowSample":
        digests = _added(self.digests, (_total(hashes), digest))
        return RowSample(self.rows.seeing(hashes), self.runs.seeing(_run_hashes(hashes)), digests)

    def merge(self, other: "RowSample") -> "RowSample":
        digests = _added(self.digests, other.digests)
        return RowSample(self.rows.merge(other.rows), self.runs.merge(other.runs), digests)


@dataclass(frozen=True, eq=False)
class TrainingFingerprint:
    """Of one log that a policy, or a prior before it, was fitted to."""

    files: tuple[FileId, ...]
    hashed_columns: HashedColumns
    digests: tuple[int, ...]
    runs: np.ndarray
    cells: np.ndarray  # into which the single rows' hashes up to `ceiling` fall
    ceiling: int
    chance: float  # at most, that a fresh row under the ceiling falls into one
    distinct: bool  # whether nearly all rows were distinct, so that a reordered part would show

    def found_in(self, hashes: np.ndarray) -> bool:
        runs = _up_to(self.runs.max(initial=0), _run_hashes(hashes))
        sampled = _up_to(self.ceiling, hashes)
        return bool((self._runs.find(runs) >= 0).any()) or self._in_excess(sampled, sampled.size)

    def found_in_whole(self, seen: RowSample) -> bool:
        """A batch of a large log holds too few of the sampled rows to tell by."""
        sampled = seen.rows.hashes <= self.ceiling
        rows = seen.rows.counts[sampled].sum()
        return seen.digests[1] in self.digests or self._in_excess(seen.rows.hashes[sampled], rows)

    def _in_excess(self, sampled: np.ndarray, rows: float) -> bool:
        from scipy.special import pdtrc

        hit = np.zeros(CELLS, bool)
        hit[_cell(sampled, self.ceiling)] = True
        matches = int(np.count_nonzero(hit[self.cells]))
        return matches > 0 and bool(pdtrc(matches - 1, self.chance * rows) < _FALSE_ALARM)

    @cached_property
    def _runs(self) -> Index:
        return Index(self.runs)


@dataclass(frozen=True)
class TrainingHistory:
    """The last logs that a policy and the priors before it were fitted to."""

    fingerprints: tuple[TrainingFingerprint, ...] = ()

    def extended(self, latest: TrainingFingerprint) -> "TrainingHistory":
        return TrainingHistory((*self.fingerprints, latest)[-_REMEMBERED_LOGS:])

    @property
    def rows_are_distinct(self) -> bool:
        """Whether a reordered part of those logs would be recognised."""
        return all(each.distinct for each in self.fingerprints)

    def recognise(self, batch: Batch, contexts: list[np.ndarray], action: str) -> tuple[bool, int]:
        """Whether the batch evidently holds rows of those logs, and the batch's digest."""
        if not self.fingerprints:
            return False, 0
        named = [each.hashed_columns._replace(action=action) for each in self.fingerprints]
        hashes = {columns: columns.hashes(batch, contexts) for columns in set(named)}
        pairs = zip(self.fingerprints, named, strict=True)
        found = any(each.found_in(hashes[columns]) for each, columns in pairs)
        return found, named[-1].digest(batch, hashes[named[-1]])

    def has_digest(self, total: int) -> bool:
        """Whether batches whose digests have this sum are one of those logs, in any order."""
        return any(total % DIGEST_MODULUS in each.digests for each in self.fingerprints)

    def has_file(self, files: Sequence[FileId]) -> bool:
        own = [file for each in self.fingerprints for file in each.files]
        return bool(files and shared_files(own, files))


def fingerprint_of(
    seen: RowSample, files: tuple[FileId, ...], hashed_columns: HashedColumns
) -> TrainingFingerprint:
    rows, sampled = seen.rows, max(seen.rows.counts.sum(), 1)
    singles = rows.hashes[rows.counts == 1]
    cells = np.unique(_cell(singles, rows.ceiling))
    # Good and Turing: fresh rows repeat those seen once about as often as pairs were seen.
    pairs = np.count_nonzero(rows.counts == 2)
    chance = float(len(cells) / CELLS + 2 * (pairs + 4 * math.sqrt(pairs) + 10) / sampled)
    # Counts change when a log is aggregated anew, and the hashes with them.
    distinct = bool(len(singles) > 0.9 * sampled and chance < 0.25 and not hashed_columns.counts)
    runs = seen.runs.hashes[seen.runs.counts == 1]
    return TrainingFingerprint(
        files, hashed_columns, seen.digests, runs, cells, rows.ceiling, chance, distinct
    )


def _top_slot(batch: Batch, column: str) -> pa.Array:
    """A ranked list is known by its first entry."""
    if not is_list(batch.columns[column]):
        return batch.columns[column]
    values, starts, stops = list_parts(column, Faults(batch))
    return take(values, starts, stops > starts)


def _total(hashes: np.ndarray) -> int:
    return int(hashes.view(np.uint64).sum())


def _added(one: tuple[int, ...], other: tuple[int, ...]) -> tuple[int, ...]:
    return tuple((a + b) % DIGEST_MODULUS for a, b in zip(one, other, strict=True))


def _cell(hashes: np.ndarray, ceiling: int) -> np.ndarray:
    return hashes // (ceiling // CELLS + 1)
