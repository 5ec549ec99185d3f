"""The terms that each end of each interval bets on, and their shares of the prior.

A side is "worst" or "best". For a value, a term is a distance from that end of the range; for the
lift it is a difference, with the sign that suits the side. Both are shares of the range's width.
Whether a row is skipped may depend on its action, so it counts at its worst.
"""

import math
from abc import ABC, abstractmethod
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from fastope.accumulators.bounds import BoundTerms, FineBuckets
from fastope.accumulators.centred import (
    CLIPS,
    FINE,
    PREDICTION_SLACK,
    CentredProducts,
    ClippedMass,
    ModelProducts,
)
from fastope.accumulators.clusters import BUCKET_TERMS, ClusterBuckets
from fastope.accumulators.stores import Cells
from fastope.events.options import MAX_WEIGHT_TOLERANCE
from fastope.kernels.layout import OCTAVE_SHIFT, QUARTER_SHIFT, ROUNDING
from fastope.stats.bins import Atoms, joined, pessimistic_atoms, point
from fastope.stats.bounds.betting import (
    SHARES_PRIOR,
    UNITS_PRIOR,
    Bets,
    bets_above,
    free_bets,
    mixture,
    placed,
)
from fastope.stats.bounds.centred import (
    CLIP_PRIOR,
    TAUS,
    CentredTerms,
    Clipping,
    Products,
    declared_limit,
)
from fastope.stats.bounds.games import UNCOUNTED, BucketTerms, DownsampledGame, Game
from fastope.stats.estimates.agreement import model_agrees
from fastope.stats.estimates.caps import Capped
from fastope.stats.estimates.unsmoothed import Means
from fastope.stats.sums import Sums

_SHRINK = 1 - ROUNDING
# Shares of the prior, beside the plain term's half. The first centre suits rewards that are rare,
# or nearly sure, and None stands for any other.
_CENTRES = {1.0: 0.29, 0.5: 0.1, None: 0.11}
_MODEL_SHARE = 0.175  # taken from those


def _shared(*members: tuple[float, Bets]) -> Bets:
    total = sum(share for share, _ in members)
    return mixture([bets.given(share / total) for share, bets in members])


class _Bets(ABC):
    def __init__(self, sums: Sums) -> None:
        self._sums, self._settings, self._metric = sums, sums.settings, sums.metric
        self._is_paired = sums.settings.baseline is not None

    @abstractmethod
    def game(self, name: str, side: str) -> Game:
        """For the "value", the "logger" or the "lift"."""

    def clipping(self, name: str) -> Clipping | None:
        """What limits ρ, if anything does."""
        sums, limit, baseline = self._sums, self._limit(name), self._settings.baseline
        paired = name == "lift" and baseline is not None
        places = [baseline] if paired and baseline is not None else []
        totals = sums[ClippedMass.totals]
        counted = [totals, *(sums.at(ClippedMass.totals, place) for place in places)]
        if not (sums.has(ClippedMass) and all((c["events"] == sums.n).all() for c in counted)):
            return declared_limit(limit) if limit else None
        gained, lost = (
            np.array([totals[f"{part} {clip}"] for clip in range(CLIPS.size)])
            for part in ("gained" if paired else "played", "lost")
        )
        return Clipping(TAUS + (name == "value"), gained, lost * paired)

    def _plain_bets(self, atoms: Atoms, floor: float, n: np.ndarray) -> Bets:
        if floor:
            return bets_above(floor, atoms, n.size)
        return free_bets(atoms, n, SHARES_PRIOR if self._metric.bounded else UNITS_PRIOR)

    def _depth(self, name: str) -> float:
        return 1.0 if name == "logger" else self._settings.traits.depth

    def _limit(self, name: str) -> float | None:
        """On |ρ|, if the user has declared one."""
        settings = self._settings
        if settings.max_weight is None:
            return None
        limit = settings.max_weight * (1 + 2 * MAX_WEIGHT_TOLERANCE)
        if name == "lift" and settings.traits.by_slot:  # each policy has a reward of its own
            return limit + (limit if self._is_paired else 1)
        return max(limit - (name == "lift" and not self._is_paired), 1.0)


class RowBets(_Bets):
    """Each row is a bet."""

    def __init__(self, sums: Sums) -> None:
        super().__init__(sums)
        self._n, self._sampled = (
            sums.n + sums.skipped,
            sums.settings.events.sampling_limit is not None,
        )
        # Log wealth is concave, so putting skipped rows at 0 and 1 is the worst case.
        gain = sums.skipped_gain
        self._skipped = {"worst": gain, "best": np.maximum(sums.skipped - gain, 0.0)}
        if not sums.metric.bounded:
            self._skipped = dict.fromkeys(self._skipped, np.zeros(sums.size))

    def game(self, name: str, side: str) -> Game:
        metric = self._metric
        # Totals count from the low end, near which downsampled rows mostly lie.
        high = metric.bounded and getattr(metric, side) == metric.high
        shift = float(self._sampled and high and name != "lift")
        depth = self._depth(name)
        if self._sampled or (name == "lift" and self._is_paired) or self._settings.traits.by_slot:
            atoms = self._summed(f"{name} {side}")
            atoms = atoms.at(atoms.values * depth)
        else:
            atoms = self._sketched(name, side)
        n = np.full(self._n.size, UNCOUNTED) if self._sampled else self._n
        floor = -depth if name == "lift" or depth > 1 else -shift
        # Between targets the plain term is noisy, so most of its share goes to a centre of 0.
        near = {0.0: 0.35} if name == "lift" and self._is_paired else {}
        members = [(0.5 - sum(near.values()), self._plain_bets(atoms, floor, n))]
        if name != "logger" and metric.bounded:
            members += self._centred(name, side, shift, near | _CENTRES)
            if self._sums.only_model_holds:
                members = members[-1:]
        game = self._game(_shared(*members), shift)
        if len(members) > 1 + len(_CENTRES):  # the last is the model's
            return replace(game, without_model=len(game.bets.size) - TAUS.size)
        return game

    def capped_game(self, capped: Capped, side: str) -> Game:
        sums, cells, skipped = self._sums, capped.products, capped.skipped
        if side == "best":
            cells, skipped = cells.mapped(1.0, -1.0), skipped.mapped(1.0, -1.0)
        members = []
        if clipping := self.clipping("lift"):
            gain = np.bincount(skipped.owners, skipped.first[1], sums.size)
            ends = np.array([sums.skipped - gain, gain])
            terms = CentredTerms(clipping.coarse(), 0.0, sums.n, ends, self._sampled)
            members = list(zip(_CENTRES.values(), terms.about(cells, *_CENTRES), strict=True))
        if not self._is_paired:  # so ρ u is at least −1 without any clip
            none = np.zeros((2, sums.size))
            terms = CentredTerms(declared_limit(1.0), 0.0, self._n, none, self._sampled)
            cells = cells.joined(skipped)
        return self._game(
            _shared(*members, (0.5, next(terms.about(cells, 0.0)))).given(capped.prior)
        )

    def _game(self, bets: Bets, shift: float = 0.0) -> Game:
        if not self._settings.events.sampling_limit:
            return Game(bets, self._n)
        events = self._sums.weighted_n / self._settings.events.sampling_limit
        return DownsampledGame(bets, events, offset=shift, events=self._events)

    @cached_property
    def _events(self) -> tuple[Bets, Bets]:
        shares, n = self._summed("events"), np.full(self._n.size, UNCOUNTED)
        return free_bets(shares, n, SHARES_PRIOR), bets_above(-1, shares.at(-shares.values), n.size)

    def _centred(
        self, name: str, side: str, shift: float, centres: dict[Any, float]
    ) -> list[tuple[float, Bets]]:
        sums = self._sums
        if not sums.has(CentredProducts):
            limit = None if name == "lift" and self._is_paired else self._limit(name)
            return [(0.5, self._below_limit(name, limit))] if limit and side == "best" else []
        if not (clipping := self.clipping(name)):
            return []
        level = float(name == "value")
        skipped = np.array([sums.skipped - self._skipped[side], self._skipped[side]])
        terms = CentredTerms(clipping, level, sums.n, skipped, self._sampled, shift)
        cells = self._products(CentredProducts.cells, name)
        cells = cells.mapped(1.0, -1.0) if side == "best" else cells
        members = list(zip(centres.values(), terms.about(cells, *centres), strict=True))
        if not (sums.has_model and sums.has(ModelProducts)):
            return members
        bets = terms.modelled(self._products(ModelProducts.cells, name), side == "best")
        kept = 1 - _MODEL_SHARE / sum(centres.values())
        members = [(kept * share, each) for share, each in members]
        return [*members, (_MODEL_SHARE, bets.given(1.0 * self._model_is_sound))]

    @cached_property
    def _model_is_sound(self) -> np.ndarray:
        """Where the log shows nothing against its predictions, for the target or a baseline."""
        sound = np.ones(self._sums.size, bool)
        for place in {self._sums.target_index, self._settings.baseline} - {None}:
            sums = self._sums.of_target(place or 0)
            sound &= sums[ModelProducts.maxima]["prediction"] <= 0.5 + PREDICTION_SLACK
            sound &= model_agrees(Means(sums))
        return sound

    def _products(self, store: Cells, name: str) -> Products:
        sketch = self._sums[store]
        first = sketch.channel(name)
        second = sketch.channel(f"{name} squared") if self._settings.events.weight else first
        edge = FINE.outer_edges(first.bins - 1)
        return Products.of(first, second, np.maximum(edge, 0) + 1 if name == "value" else edge)

    def _summed(self, channel: str) -> Atoms:
        return pessimistic_atoms(self._sums[BoundTerms.cells].channel(channel), OCTAVE_SHIFT)

    def _sketched(self, name: str, side: str) -> Atoms:
        """The plain terms, from the reward sketch."""
        sums, metric, octaves = self._sums, self._metric, self._sums.octaves
        # The gain of a row at the best end, which is also the miss of a row at the origin.
        span = abs((metric.best - metric.origin) / metric.unit) if math.isfinite(metric.best) else 0
        zeros, skipped = octaves["zero reward"], self._skipped[side]
        if name == "logger":
            inside, far = octaves["logger"], "at best" if side == "worst" else "at origin"
            keys = inside.values if side == "worst" else -inside.values
            near = inside.at(np.where(keys > 0, keys, span + keys))
            return joined(near, point(span, sums.tallies[far] + skipped))
        if name == "lift" and side == "worst":
            return joined(octaves["lift gain"], point(-1.0, skipped))
        if name == "lift":
            zeros = zeros.filled(sums.tallies["at origin"])  # with the rows of weight 0
            unrewarded = zeros.at(zeros.values * _SHRINK - 1)
            return joined(octaves["lift miss"], unrewarded, point(-1.0, skipped))
        if side == "worst":
            atoms = pessimistic_atoms(sums.sketch.channel("gain"), QUARTER_SHIFT)
        else:
            atoms = joined(octaves["miss"], zeros.at(zeros.values * span))
        return atoms.at(atoms.values * _SHRINK)

    def _below_limit(self, name: str, limit: float) -> Bets:
        """Without centred sums: the best end's bets with the worst outcome for a centre."""
        sums, level = self._sums, float(name == "value" and not self._sampled)
        if self._settings.traits.by_slot:
            cells, shift = sums[BoundTerms.cells].channel(f"{name} worst"), OCTAVE_SHIFT
        elif name == "value":
            cells, shift = sums.sketch.channel("gain"), QUARTER_SHIFT
        else:
            cells, shift = sums.sketch.channel("lift gain"), OCTAVE_SHIFT
        keys = joined(pessimistic_atoms(cells, shift, limit), point(limit, self._skipped["worst"]))
        keys = keys.filled(self._n)
        terms = keys.at(level - keys.values - 2 * ROUNDING)
        bets = bets_above(min(level - limit, -1.0), terms, sums.size)
        # The sums for lists hold their skipped rows already, with a weight of 0.
        return bets.given(1.0 * ((sums.skipped == 0) | (not self._settings.traits.by_slot)))


class ClusterBets(_Bets):
    """Each bucket of clusters is a bet."""

    def __init__(self, sums: Sums) -> None:
        super().__init__(sums)
        owners, self._own = self._buckets(sums)
        self._terms = BucketTerms.of(owners, self._own["size"], sums.size)
        self._baseline = self._own | {"weight": self._own["size"], "ips": self._own["logger"]}
        self._logger = self._baseline
        if sums.settings.baseline is not None:
            self._baseline = self._buckets(sums.of_target(sums.settings.baseline))[1]

    def game(self, name: str, side: str) -> Game:
        other, size = "best" if side == "worst" else "worst", self._own["size"]
        policy = self._logger if name == "logger" else self._own
        near, floor = self._distances(policy, side), -1.0 if name == "lift" else 0.0
        plain = near + self._distances(self._baseline, other) - size if floor else near
        deepest = floor + 1 - self._depth(name)
        atoms = self._atoms(plain, -deepest or 1.0, np.full(self._sums.size, deepest))
        members = [(0.5, self._plain_bets(atoms, deepest, self._terms.counts))]
        clipping = declared_limit(1.0) if name == "logger" else self.clipping(name)
        if clipping and self._metric.bounded:
            far = self._distances(policy, other)
            if floor:
                near = near - self._distances(self._baseline, side)
                far = far - self._distances(self._baseline, other)
            else:  # spreading the centre evenly keeps the buckets' sizes out of the noise
                far = far - self._terms.evenly(size)
            centres = {1.0: 0.33, 0.5: 0.17} | ({0.0: 0.35} if floor and self._is_paired else {})
            for q, share in centres.items():
                centred = (1 - q) * near - q * far - 4 * ROUNDING * size
                members.append((share, self._limited(centred, clipping, q)))
        return self._terms.game(_shared(*members), floor)

    def _limited(self, totals: np.ndarray, clipping: Clipping, centre: float) -> Bets:
        """Sums by bucket cannot be clipped, so a bet is lost if its limit would clip any action."""
        tau, gained, lost, stakes, _ = clipping.coarse()
        depth = np.maximum(tau * max(centre, 1 - centre), 1.0)
        depth = depth[0] * 2 ** np.ceil(np.log2(depth / depth[0]))
        holds = (gained + lost == 0) & (self._sums.skipped == 0)
        atoms = self._atoms(totals, depth[0, 0], -np.where(holds, depth, depth[-1]).min(0))
        bets = np.where(holds, stakes / depth, (stakes / depth)[-1])
        return placed(bets, CLIP_PRIOR, atoms).given(1.0 * holds)

    def _atoms(self, totals: np.ndarray, unit: float, floors: np.ndarray) -> Atoms:
        """No atom is below its segment's floor, if that is `unit` times a power of two."""
        atoms = self._terms.atoms(totals / unit, floors / unit)
        return atoms.at(atoms.values * unit)

    def _distances(self, buckets: dict[str, np.ndarray], side: str) -> np.ndarray:
        unit = self._metric.unit if side == "worst" else -self._metric.unit
        return (buckets["ips"] - getattr(self._metric, side) * buckets["weight"]) * (_SHRINK / unit)

    @staticmethod
    def _buckets(sums: Sums) -> tuple[np.ndarray, dict[str, np.ndarray]]:
        if sums.is_whole_log and sums.has(FineBuckets):
            totals = sums[FineBuckets.totals]
            return np.zeros(totals["size"].size, np.intp), totals
        owners, _, lanes = sums[ClusterBuckets.cells].channel("terms")
        return owners, dict(zip(BUCKET_TERMS, lanes.T, strict=False))
