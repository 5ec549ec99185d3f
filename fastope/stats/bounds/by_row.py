"""Bets on each row: the terms for each end of each interval, and their shares of the prior.

A name is "value", "logger" or "lift", and a side is "worst" or "best". For a value, a term is a
distance from that end of the range; for the lift it is a difference, with the sign that suits the
side. Both are shares of the range's width. Whether a row is skipped may depend on its action, so it
counts at its worst.
"""

import math
from dataclasses import replace
from functools import cached_property

import numpy as np

from fastope.accumulators.bounds import BoundTerms
from fastope.accumulators.centred import FINE, PREDICTION_SLACK, CentredProducts, ModelProducts
from fastope.accumulators.moments import SkippedRows
from fastope.accumulators.stores import Cells
from fastope.kernels.layout import OCTAVE_SHIFT, QUARTER_SHIFT, ROUNDING
from fastope.stats.bins import Atoms, Products, joined, pessimistic_atoms, point
from fastope.stats.bounds.betting import (
    UNCOUNTED,
    Bets,
    DownsampledGame,
    Game,
    bets_above,
    mixture,
    plain_bets,
)
from fastope.stats.bounds.centred import CentredTerms, clipping_for, declared_limit, weight_limit
from fastope.stats.caching import cached_method
from fastope.stats.estimates.agreement import model_agrees
from fastope.stats.estimates.caps import Capped
from fastope.stats.estimates.unsmoothed import Means

Members = list[tuple[float, Bets]]
_SHRINK = 1 - ROUNDING
# Shares of the prior. The plain term has half. Between targets it is noisy, so most of that goes to
# a centre of 0.
_PLAIN_SHARE, _ZERO_SHARE = 0.5, 0.35
# Centred terms have the other half. The first centre suits rewards that are rare, or nearly sure.
_CENTRE_SHARES, _ANY_CENTRE_SHARE = {1.0: 0.29, 0.5: 0.1}, 0.11
_MODEL_SHARE = 0.175  # taken from all centres


class RowBets:
    def __init__(self, means: Means) -> None:
        self._means, self._sums, sums = means, means.sums, means.sums
        self._settings, self._metric = sums.settings, sums.metric
        self._is_paired = sums.settings.baseline is not None
        self._sampled = sums.settings.events.sampling_limit is not None
        self._n = sums.n + sums.skipped
        # Log wealth is concave, so putting skipped rows at 0 and 1 is the worst case.
        gain = sums[SkippedRows.totals]["gain"]
        self._skipped = {"worst": gain, "best": np.maximum(sums.skipped - gain, 0.0)}
        if not sums.metric.bounded:
            self._skipped = dict.fromkeys(self._skipped, np.zeros(sums.size))

    def game(self, name: str, side: str) -> Game:
        metric, sums = self._metric, self._sums
        # Totals count from the low end, near which downsampled rows mostly lie.
        high = metric.bounded and getattr(metric, side) == metric.high
        shift = float(self._sampled and high and name != "lift")
        between_targets = name == "lift" and self._is_paired
        plain = _PLAIN_SHARE - _ZERO_SHARE * between_targets, self._plain(name, side, shift)
        if name == "logger" or not metric.bounded:
            return self._game([plain], shift)
        if not sums.has(CentredProducts):
            return self._game([plain, *self._below_limit(name, side)], shift)
        if not (clipping := clipping_for(sums, name)):
            return self._game([plain], shift)
        cells = _facing(side, self._products(CentredProducts.cells, name))
        skipped = np.array([sums.skipped - self._skipped[side], self._skipped[side]])
        level = float(name == "value")
        terms = CentredTerms(cells, clipping, level, sums.n, skipped, self._sampled, shift)
        centred = [(_ZERO_SHARE, terms.about(0.0))] if between_targets else []
        centred += _centred(terms)
        if not (sums.has_model and sums.has(ModelProducts)):
            return self._game([plain, *centred], shift)
        terms = replace(terms, cells=self._products(ModelProducts.cells, name))
        model = _MODEL_SHARE, terms.modelled(side == "best").given(self._model_is_sound)
        if sums.only_model_holds:
            return self._game([model], shift)
        kept = 1 - _MODEL_SHARE / sum(share for share, _ in centred)
        members = [plain, *((kept * share, bets) for share, bets in centred), model]
        game = self._game(members, shift)
        others = Bets(*(part[: -len(model[1].size)] for part in game.bets))
        return replace(game, without_model=replace(game, bets=others))

    def capped_game(self, capped: Capped, side: str) -> Game:
        """For the lift of a metric with an open range."""
        sums, members = self._sums, []
        cells, skipped = _facing(side, capped.products), _facing(side, capped.skipped)
        if clipping := clipping_for(sums, "lift"):
            gain = np.bincount(skipped.owners, skipped.first[1], sums.size)
            ends = np.array([sums.skipped - gain, gain])
            terms = CentredTerms(cells, clipping.coarse(), 0.0, sums.n, ends, self._sampled)
            members = _centred(terms)
        if not self._is_paired:  # so ρ u is at least −1 without any clip
            cells, none = cells.joined(skipped), np.zeros((2, sums.size))
            terms = CentredTerms(cells, declared_limit(1.0), 0.0, self._n, none, self._sampled)
        game = self._game([*members, (_PLAIN_SHARE, terms.about(0.0))])
        return replace(game, bets=game.bets.given(capped.prior))

    def _game(self, members: Members, shift: float = 0.0) -> Game:
        if not (limit := self._settings.events.sampling_limit):
            return Game(mixture(*members), self._n)
        events = self._sums.weighted_n / limit
        return DownsampledGame(mixture(*members), events, offset=shift, events=self._events)

    @cached_property
    def _events(self) -> tuple[Bets, Bets]:
        shares, n = self._summed("events"), np.full(self._n.size, UNCOUNTED)
        return plain_bets(shares, 0.0, n, True), bets_above(-1, shares.at(-shares.values), n.size)

    def _plain(self, name: str, side: str, shift: float) -> Bets:
        depth = 1.0 if name == "logger" else self._settings.traits.depth
        if self._sampled or (name == "lift" and self._is_paired) or self._settings.traits.by_slot:
            atoms = self._summed(f"{name} {side}")
            atoms = atoms.at(atoms.values * depth)
        else:
            atoms = self._sketched(name, side)
        n = np.full(self._n.size, UNCOUNTED) if self._sampled else self._n
        floor = -depth if name == "lift" or depth > 1 else -shift
        return plain_bets(atoms, floor, n, self._metric.bounded)

    @cached_property
    def _model_is_sound(self) -> np.ndarray:
        """1 where the log shows nothing against its predictions for the target or a baseline."""
        sound = np.ones(self._sums.size)
        for means in [self._means, self._means.of_baseline] if self._is_paired else [self._means]:
            sound *= means.sums[ModelProducts.maxima]["prediction"] <= 0.5 + PREDICTION_SLACK
            sound *= model_agrees(means)
        return sound

    @cached_method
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

    def _below_limit(self, name: str, side: str) -> Members:
        """Without centred sums, which lists and older summaries lack: under `max_weight`, the best
        end has bets with the worst outcome for a centre.
        """
        sums, limit = self._sums, weight_limit(self._sums, name)
        if not limit or side == "worst" or (name == "lift" and self._is_paired):
            return []
        level = float(name == "value" and not self._sampled)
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
        is_fair = (sums.skipped == 0) | (not self._settings.traits.by_slot)
        return [(1 - _PLAIN_SHARE, bets.given(1.0 * is_fair))]


def _centred(terms: CentredTerms) -> Members:
    members = [(share, terms.about(centre)) for centre, share in _CENTRE_SHARES.items()]
    return [*members, (_ANY_CENTRE_SHARE, terms.about_any())]


def _facing(side: str, cells: Products) -> Products:
    """With the distance from that side's end in place of the gain."""
    return cells.mapped(1.0, -1.0) if side == "best" else cells
