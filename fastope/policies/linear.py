"""Linear policies that play the action with the highest noisy score."""

import hashlib
import json
from collections.abc import Iterable, Sequence
from functools import cached_property, partial
from numbers import Integral
from operator import iadd
from typing import Any, ClassVar, Self

import numpy as np

from fastope.errors import InputError
from fastope.events.arrays import frozen, matrix_lists
from fastope.events.faults import Faults
from fastope.events.ids import value_codes
from fastope.events.options import names, number
from fastope.execution.fold import fold
from fastope.features.columns import (
    MAX_FEATURES,
    Contexts,
    FeatureColumn,
    kinds,
    read_contexts,
    renamed,
)
from fastope.features.encoding import Encoding, blocks
from fastope.kernels.choice import Grid, fill_probabilities
from fastope.kernels.softmax import exponentiate, pick_odds, spread_odds
from fastope.logs.arrays import pooled
from fastope.logs.batch import Batch, FileId, Kind, Request, Split
from fastope.logs.sources import open_log
from fastope.policies import noise
from fastope.policies.blas import serial_blas
from fastope.policies.fingerprint import TrainingFingerprint
from fastope.storage import FilePath

MAX_POLICY_ACTIONS = 10_000
MAX_PARAMETERS = 2**22
_LARGEST = 1e12  # of a mean, of σ and of 1/σ

ActionId = int | str
# Of the one action in each row whose probability is wanted, or None for all of them.
Places = np.ndarray | None


class Policy:
    """Scores are `mean @ features`, for features of unit length.

    `mean` is (actions, features). `actions` names its rows, and is 0, 1, … unless given.
    """

    family: ClassVar[str]
    max_sigma: ClassVar[float] = _LARGEST

    def __init__(
        self,
        mean: Any,
        sigma: float = 1.0,
        *,
        actions: Iterable[ActionId] | None = None,
        encoding: Encoding | None = None,
        fingerprints: Sequence[TrainingFingerprint] = (),
    ) -> None:
        self.mean = _checked_mean(mean)
        self.sigma = number("sigma", sigma, 1 / _LARGEST, self.max_sigma)
        self.actions = action_ids(range(len(self.mean)) if actions is None else actions)
        self.encoding, self.fingerprints = encoding, tuple(fingerprints)
        shape = len(self.actions), encoding.width if encoding else self.mean.shape[1]
        if self.mean.shape != shape:
            raise InputError(f"mean is {self.mean.shape}, but (actions, features) is {shape}.")

    def __repr__(self) -> str:
        actions, features = self.mean.shape
        return f"<{type(self).__name__} of {actions:,} actions and {features:,} features>"

    @classmethod
    def integration(cls, actions: int, sigma: float, *, fine: bool) -> tuple[Grid, float]:
        """The noise's grid, and the unit in which it takes scores."""
        raise NotImplementedError

    def probabilities(self, contexts: Any, *, context: Any = None) -> np.ndarray:
        """(rows, actions), for a matrix of contexts or for any log that has their columns."""
        named = None if context is None else names("context", context)
        log = open_log(self.as_table(contexts, named))
        pieces = fold(partial(self._split_probabilities, named), log, iadd)
        return np.concatenate(pieces or [np.empty((0, len(self.actions)))])

    def save(self, path: FilePath) -> None:
        from fastope.policies.loading import save_policy

        save_policy(self, path)

    @property
    def feature_names(self) -> list[str]:
        return self.encoding_for(None).feature_names()

    @cached_property
    def digest(self) -> str:
        described = [self.family, self.sigma, self.actions, self.mean.shape]
        content = hashlib.sha256(json.dumps(described).encode())
        for array in (self.mean, *(self.encoding_for(None).tables or ())):
            content.update(array.tobytes())
        return content.hexdigest()[:32]

    def with_mean(self, mean: np.ndarray, sigma: float | None = None) -> Self:
        sigma = self.sigma if sigma is None else sigma
        return type(self)(
            mean,
            sigma,
            actions=self.actions,
            encoding=self.encoding,
            fingerprints=self.fingerprints,
        )

    def encoding_for(self, context: Sequence[str] | None) -> Encoding:
        """How to read these columns, or the policy's own."""
        if self.encoding:
            own = self.encoding.columns
            return self.encoding.with_columns(own if context is None else renamed(own, context))
        context, width = context or ["context"], self.mean.shape[1]
        if len(context) == 1:
            return Encoding((FeatureColumn(context[0], "list", width),))
        if len(context) != width:
            raise InputError(
                f"The policy takes {width} features: name one list column, or {width} plain ones."
            )
        return Encoding(tuple(FeatureColumn(name, "number") for name in context))

    def columns(self, context: Sequence[str] | None) -> dict[str, Kind]:
        return kinds(self.encoding_for(context).columns)

    def read_batch(
        self, context: Sequence[str] | None, faults: Faults, action: str, places: Places
    ) -> tuple[np.ndarray, bool, int]:
        """The probabilities for the batch of `faults`, then what `recognise` says of it."""
        contexts, batch = self.contexts_of(context, faults), faults.batch
        chances = self.row_probabilities(contexts, batch.rows, places)
        return chances, *self.recognise(batch, contexts, action)

    def contexts_of(self, context: Sequence[str] | None, faults: Faults) -> Contexts:
        return read_contexts(self.encoding_for(context).columns, faults)

    def row_probabilities(
        self, contexts: Contexts, rows: np.ndarray | int, places: Places = None
    ) -> np.ndarray:
        """For these rows, or for all of this many."""
        count, encoding = rows if isinstance(rows, int) else len(rows), self.encoding_for(None)
        out = pooled((count, len(self.actions))) if places is None else pooled(count)
        with serial_blas():
            for some in blocks(count, max(self.mean.shape)):
                features = encoding.block(contexts, some if isinstance(rows, int) else rows[some])
                self._fill(features, None if places is None else places[some], out[some])
        return out

    @property
    def training_files(self) -> tuple[FileId, ...]:
        return tuple(file for fingerprint in self.fingerprints for file in fingerprint.files)

    def recognise(self, batch: Batch, contexts: Contexts, action: str) -> tuple[bool, int]:
        """Whether the batch evidently holds rows that this policy, or its prior, was fitted to,
        and the batch's digest. `action` is the column of logged actions.
        """
        if not self.fingerprints:
            return False, 0
        named = [
            fingerprint.hashed_columns._replace(action=action) for fingerprint in self.fingerprints
        ]
        hashes = {
            hashed_columns: hashed_columns.hashes(batch, contexts) for hashed_columns in set(named)
        }
        found = any(
            m.found_in(hashes[each]) for m, each in zip(self.fingerprints, named, strict=True)
        )
        return found, named[-1].digest(batch, hashes[named[-1]])

    @property
    def training_digests(self) -> frozenset[int]:
        """What the batches' digests sum to, modulo 2⁶⁴, over a whole training log in any order."""
        return frozenset(
            digest for fingerprint in self.fingerprints for digest in fingerprint.digests
        )

    @property
    def knows_its_rows(self) -> bool:
        """Whether a reordered part of its training rows would be recognised."""
        return all(fingerprint.distinct for fingerprint in self.fingerprints)

    def _fill(self, features: np.ndarray, places: Places, out: np.ndarray) -> None:
        grid, unit = self.integration(len(self.actions), self.sigma, fine=True)
        chances = out if places is None else pooled((len(out), len(self.actions)))
        fill_probabilities(features @ self.mean.T / unit, grid, chances)
        chances /= np.einsum("ik->i", chances)[:, None]
        if places is not None:
            out[:] = matrix_lists(chances).at(places)

    def _split_probabilities(self, context: Sequence[str] | None, split: Split) -> list[np.ndarray]:
        return [
            self.row_probabilities(self.contexts_of(context, Faults(batch)), batch.rows)
            for batch in split.batches(Request(self.columns(context)))
            if batch.rows
        ]

    def as_table(self, contexts: Any, context: Sequence[str] | None) -> Any:
        """A matrix as a table of the policy's columns."""
        columns = self.encoding_for(context).columns
        if isinstance(contexts, list) and contexts and isinstance(contexts[0], _ROW_TYPES):
            if len(columns) == 1:
                return {columns[0].name: contexts}
            contexts = np.array(contexts, object)
        if not isinstance(contexts, np.ndarray) or contexts.dtype.names:
            return contexts
        ends = np.cumsum([0, *(column.width for column in columns)])
        if contexts.shape[1:] != (ends[-1],):
            raise InputError(f"contexts must be (rows, {ends[-1]}), not {contexts.shape}.")
        return {
            column.name: contexts[:, start:stop] if column.holds == "list" else contexts[:, start]
            for column, start, stop in zip(columns, ends, ends[1:], strict=False)
        }


class GaussianPolicy(Policy):
    """Each score gets N(0, σ²) noise, as if the weights were drawn from N(mean, σ² I)."""

    family = "gaussian"

    @classmethod
    def integration(cls, actions: int, sigma: float, *, fine: bool) -> tuple[Grid, float]:
        return noise.gaussian_grid(actions, fine=fine), sigma


class MixedLogitPolicy(Policy):
    """The softmax of the scores, averaged over weights drawn from N(mean, σ² I)."""

    family = "mixed-logit"
    max_sigma = noise.MAX_MIXED_SIGMA

    @classmethod
    def integration(cls, actions: int, sigma: float, *, fine: bool) -> tuple[Grid, float]:
        return noise.mixed_logit_grid(actions, sigma, fine=fine), 1.0


class SoftmaxPolicy(Policy):
    """The softmax of the scores. `sigma` counts only when this is a prior, as its spread."""

    family = "softmax"

    @classmethod
    def integration(cls, actions: int, sigma: float, *, fine: bool) -> tuple[Grid, float]:
        return noise.GUMBEL, 1.0

    def _fill(self, features: np.ndarray, places: Places, out: np.ndarray) -> None:
        odds, shares = pooled((len(self.actions), len(out))), pooled(len(out))
        exponentiate(np.matmul(self.mean, features.T, odds), shares)
        if places is None:
            spread_odds(odds, shares, out)
        else:
            pick_odds(odds, shares, frozen(places, np.int64), out)


FAMILIES = {kind.family: kind for kind in (GaussianPolicy, MixedLogitPolicy, SoftmaxPolicy)}
_ROW_TYPES = (list, tuple, np.ndarray)


def require_size(actions: int, features: int) -> None:
    if (
        actions > MAX_POLICY_ACTIONS
        or features > MAX_FEATURES
        or actions * features > MAX_PARAMETERS
    ):
        raise InputError(
            f"A policy of {actions:,} actions and {features:,} features is too large. The limits "
            f"are {MAX_POLICY_ACTIONS:,} actions, {MAX_FEATURES:,} features and "
            f"{MAX_PARAMETERS:,} for their product."
        )


def action_ids(given: Iterable[Any]) -> tuple[ActionId, ...]:
    listed = list(given) if isinstance(given, Iterable) and not isinstance(given, str) else []
    if listed and all(isinstance(each, Integral) and abs(int(each)) < 2**63 for each in listed):
        actions: tuple[ActionId, ...] = tuple(map(int, listed))
    elif listed and all(isinstance(each, str) for each in listed):
        actions = tuple(map(str, listed))
    else:
        raise InputError(f"actions takes a list of integers or of strings, not {given!r:.60}.")
    if len(np.unique(value_codes(actions))) < len(actions):
        raise InputError("actions names an action twice.")
    return actions


def _checked_mean(given: Any) -> np.ndarray:
    try:
        mean = np.array(given, np.float64)
    except (TypeError, ValueError):
        mean = np.empty(0)
    if mean.ndim != 2 or not mean.size:
        raise InputError("A policy's mean is a matrix of numbers, (actions, features).")
    require_size(*mean.shape)
    if not (np.abs(mean) <= _LARGEST).all():
        raise InputError(f"A policy's mean must be finite, and within ±{_LARGEST:g}.")
    return frozen(mean)
