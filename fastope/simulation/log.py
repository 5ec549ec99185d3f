"""Drawing the rows of a synthetic log, a batch at a time."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.random import Generator

from fastope.errors import InputError
from fastope.logs.arrays import between, to_arrow
from fastope.options.simulation import SimulateOptions
from fastope.simulation.world import COUNTRIES, World

_BATCH_ROWS = 2**16
_BATCH_LIST_VALUES = 2**20


@dataclass(frozen=True, repr=False)
class Simulation:
    """A synthetic log and its true values. Iterating gives its batches, the same each time."""

    world: World
    options: SimulateOptions

    @property
    def rows(self) -> int:
        return self.options.rows

    def __iter__(self) -> Iterator[pa.RecordBatch]:
        # A stream for each purpose makes the draws independent of batch size and of the columns.
        streams = np.random.default_rng(self.options.seed).spawn(4)
        width = max(self.world.logger.shape[1] * self.options.full, self.world.contexts.shape[1])
        visits = self.options.visits
        step = max(min(_BATCH_ROWS, _BATCH_LIST_VALUES // width) // visits, 1) * visits
        for start in range(0, self.rows, step):
            columns = self._draw(min(step, self.rows - start), *streams)
            yield pa.RecordBatch.from_arrays(list(columns.values()), names=list(columns))

    def __repr__(self) -> str:
        truth = self.to_dict()
        values = {"logger": truth["logging"], **truth["targets"]}
        lines = (f"  {name:<8}{entry['value']:.6g}" for name, entry in values.items())
        return "\n".join([f"{self.rows:,} simulated rows. True values:", *lines])

    def to_arrow(self) -> pa.Table:
        return pa.Table.from_batches(iter(self))

    def to_dict(self) -> dict[str, Any]:
        """The true values, under the keys where a report has their estimates."""
        truth = {"rows": self.rows, **self._truth()}
        if self.options.extras:
            truth["groups"] = [{"key": {"country": c}, **self._truth(c)} for c in COUNTRIES]
        return truth

    def true_value(self, policy: Callable[[np.ndarray], np.ndarray]) -> float:
        """The exact value of a function from contexts (rows, features) to (rows, actions)."""
        probabilities = np.asarray(policy(self.world.contexts), np.float64)
        if probabilities.shape != self.world.logger.shape:
            raise InputError(
                f"The policy gave probabilities of shape {probabilities.shape}, where "
                f"(contexts, actions) is {self.world.logger.shape}."
            )
        return float(self._values(probabilities).mean())

    @property
    def _targets(self) -> dict[str, np.ndarray]:
        return (
            self.world.targets if self.options.extras else {"target": self.world.targets["target"]}
        )

    def _values(self, policy: np.ndarray) -> np.ndarray:
        """In each context."""
        return (policy * self.world.mean_reward).sum(1)

    def _truth(self, country: str | None = None) -> dict[str, Any]:
        among = slice(None) if country is None else self.world.country == COUNTRIES.index(country)
        logged = float(self._values(self.world.logger)[among].mean())
        values = {name: float(self._values(p)[among].mean()) for name, p in self._targets.items()}
        targets = {name: {"value": value, "lift": value - logged} for name, value in values.items()}
        return {"logging": {"value": logged}, "targets": targets}

    def _draw(self, rows: int, *streams: Generator) -> dict[str, pa.Array]:
        world, (for_context, for_user, for_action, for_reward) = self.world, streams
        visits = self.options.visits
        users = -(-rows // visits)
        who = (for_context.random(users) * len(world.contexts)).astype(np.intp)
        who = who.repeat(visits)[:rows]
        user = for_user.bit_generator.random_raw(users).view(np.int64).repeat(visits)[:rows]
        columns = self._decisions(who, user, for_action, for_reward)
        if self.options.context:
            columns["context"] = world.contexts.take(who, axis=0)
        arrays = {name: _to_arrow(values) for name, values in columns.items()}
        return arrays | (self._extra_columns(who, user) if self.options.extras else {})

    def _decisions(
        self, who: np.ndarray, user: np.ndarray, for_action: Generator, for_reward: Generator
    ) -> dict[str, np.ndarray]:
        action = self._choose(who, for_action.random(who.size))
        mean = self.world.mean_reward[who, action]
        reward = self._reward(mean, user, for_reward.random(who.size))
        return {"reward": reward, "action": action.astype(np.int32)} | self._looked_up(who, action)

    def _choose(self, who: np.ndarray, uniform: np.ndarray) -> np.ndarray:
        """Each row's action, by one binary search over all rows at once."""
        width = self._cumulative.shape[1]
        position = who * width
        for bit in reversed(range(width.bit_length() - 1)):
            position += (self._cumulative.take(position + (1 << bit)) <= uniform) * (1 << bit)
        return position & (width - 1)

    @cached_property
    def _cumulative(self) -> np.ndarray:
        """Where each action's share of [0, 1) starts, padded to a power of two actions."""
        contexts, actions = self.world.logger.shape
        starts = np.full((contexts, 1 << (actions - 1).bit_length()), np.inf)
        starts[:, 1:actions] = self.world.logger[:, :-1].cumsum(axis=1)
        return starts

    def _looked_up(self, who: np.ndarray, action: np.ndarray) -> dict[str, np.ndarray]:
        """The policies' probabilities, and the reward model."""
        world = self.world
        tables = {"propensity": world.logger, **self._targets}
        if self.options.extras:
            tables["predicted"] = world.predicted
        cell = who * world.logger.shape[1] + action
        return {
            name: table.take(who, axis=0) if self.options.full else table.take(cell)
            for name, table in tables.items()
        }

    def _reward(self, mean: np.ndarray, user: np.ndarray, uniform: np.ndarray) -> np.ndarray:
        if self.options.visits > 1:
            # Half the users are keen and half are not, which leaves every mean as it was.
            mean = mean + np.where(user & 1, 0.8, -0.8) * np.minimum(mean, 1 - mean)
        if self.options.rewards == "continuous":
            return mean + (2 * uniform - 1) * np.minimum(mean, 1 - mean)
        return (uniform < mean).astype(np.float64)

    def _expected(self, means: np.ndarray) -> np.ndarray:
        return means

    def _extra_columns(self, who: np.ndarray, user: np.ndarray) -> dict[str, pa.Array]:
        world, columns = self.world, {}
        if not self.options.full:
            for name, table in world.targets.items():
                expected = np.einsum("ck,ck->c", table, world.predicted)
                columns[f"expected_{name}"] = _to_arrow(self._expected(expected.take(who)))
        country = np.array(COUNTRIES, "S").take(world.country.take(who))
        columns["country"] = _to_arrow(country).cast(pa.string())
        # Ids under 2^48 survive tools that read every number as a float.
        columns["user"] = _to_arrow(user & (2**48 - 1))
        return columns


def _to_arrow(values: np.ndarray) -> pa.Array:
    """A vector, or a matrix as lists."""
    if values.dtype.kind == "S":
        return between(values.tobytes(), np.arange(values.size + 1) * values.itemsize)
    flat = to_arrow(values.ravel())
    return flat if values.ndim == 1 else pa.FixedSizeListArray.from_arrays(flat, values.shape[1])
