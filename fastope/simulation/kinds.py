"""Synthetic logs of ranked lists and of continuous actions."""

from math import comb

import numpy as np
from numpy.random import Generator

from fastope.simulation.log import Simulation


class ContinuousActions(Simulation):
    """Each of the world's actions stands for an equal share of [0, 1]."""

    def _decisions(
        self, who: np.ndarray, user: np.ndarray, for_action: Generator, for_reward: Generator
    ) -> dict[str, np.ndarray]:
        (cell, within), cells = for_action.random((who.size, 2)).T, self.world.logger.shape[1]
        action = self._choose(who, cell)
        mean, columns = self.world.mean_reward[who, action], self._looked_up(who, action)
        columns |= {name: cells * columns[name] for name in ("propensity", *self._targets)}
        reward = self._reward(mean, user, for_reward.random(who.size))
        return {"reward": reward, "action": (action + within) / cells} | columns


class RankedLists(Simulation):
    """Each slot draws from its own copy of the world's actions, independently of the others.

    So items are distinct, and a slot's marginal probability is also its conditional one.
    """

    @property
    def examination(self) -> np.ndarray:
        return 1 / np.arange(1, self.options.slots + 1)

    def _values(self, policy: np.ndarray) -> np.ndarray:
        if self.options.slate == "position" and policy is not self.world.logger:
            return self._values_of_ranking(policy)
        means = self._slot_means(super()._values(policy)[:, None].repeat(self.options.slots, 1))
        return means.mean(1) if self.options.slate == "additive" else means.sum(1)

    def _values_of_ranking(self, scores: np.ndarray) -> np.ndarray:
        """Of sorting the logger's items by these scores."""
        order = np.argsort(-scores, axis=1, kind="stable")
        appeal = np.take_along_axis(self.world.mean_reward, order, 1)
        reach = np.take_along_axis(self.world.logger, order, 1).cumsum(1).clip(0, 1)
        # If `count` of a list's items are among the best few actions, they fill its first slots.
        slots = self.options.slots
        examined = sum(
            comb(slots, count) * reach**count * (1 - reach) ** (slots - count) * seen
            for count, seen in enumerate(self.examination.cumsum(), 1)
        )
        return (np.diff(examined, axis=1, prepend=0.0) * appeal).sum(1)

    def _slot_means(self, appeal: np.ndarray) -> np.ndarray:
        """Linear in each slot's appeal, so it also serves for their means."""
        means = appeal * self.examination
        if self.options.slate in ("cascade", "whole"):  # a user stops at an item that appeals
            means[:, 1:] *= np.cumprod(1 - appeal, 1)[:, :-1]
        return means

    def _expected(self, means: np.ndarray) -> np.ndarray:
        return means[:, None] * self.examination

    def _decisions(
        self, who: np.ndarray, user: np.ndarray, for_action: Generator, for_reward: Generator
    ) -> dict[str, np.ndarray]:
        shape, actions = (who.size, self.options.slots), self.world.logger.shape[1]
        who = np.broadcast_to(who[:, None], shape)
        action = self._choose(who, for_action.random(shape))
        means = self._slot_means(self.world.mean_reward[who, action])
        draws = for_reward.random(shape)
        if self.options.slate == "additive":
            reward = self._reward(means.mean(1), user, draws[:, 0])
        else:
            reward = self._reward(means, user[:, None], draws)
        items, columns = (
            action + actions * np.arange(self.options.slots),
            self._looked_up(who, action),
        )
        if self.options.extras:
            columns["predicted"] *= self.examination
        if self.options.slate == "position":
            for name in self._targets:
                order = np.argsort(-columns[name], axis=1, kind="stable")
                columns[name] = np.take_along_axis(items, order, 1).astype(np.int32)
        return {"reward": reward, "action": items.astype(np.int32)} | columns
