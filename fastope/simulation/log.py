"""Drawing the rows of a synthetic log, a batch at a time."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from numbers import Real
from typing import Any, Literal

import numpy as np
import pyarrow as pa

from fastope.errors import InputError, require_choice, whole_number
from fastope.logs.arrays import between, to_arrow
from fastope.logs.writing import write_batches
from fastope.simulation.world import COUNTRIES, World, make_world
from fastope.storage import FilePath

MAX_TABLE_CELLS = 5_000_000
_BATCH_ROWS = 2**16
_BATCH_LIST_VALUES = 2**20


@dataclass(frozen=True, repr=False)
class Simulation:
    """A synthetic log and its true values. Iterating gives its batches, the same each time."""

    world: World
    rows: int
    seed: int
    full: bool
    continuous: bool
    context: bool
    extras: bool
    visits: int

    def __iter__(self) -> Iterator[pa.RecordBatch]:
        # A stream for each purpose makes the draws independent of batch size and of the columns.
        streams = np.random.default_rng(self.seed).spawn(4)
        cumulative = _cumulative(self.world.logger)
        width = max(self.world.logger.shape[1] * self.full, self.world.contexts.shape[1])
        step = max(min(_BATCH_ROWS, _BATCH_LIST_VALUES // width) // self.visits, 1) * self.visits
        for start in range(0, self.rows, step):
            columns = self._draw(min(step, self.rows - start), cumulative, *streams)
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
        if self.extras:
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
        return self.world.value(probabilities)

    @property
    def _targets(self) -> dict[str, np.ndarray]:
        return self.world.targets if self.extras else {"target": self.world.targets["target"]}

    def _truth(self, country: str | None = None) -> dict[str, Any]:
        logged = self.world.value(self.world.logger, country)
        values = {name: self.world.value(table, country) for name, table in self._targets.items()}
        targets = {name: {"value": value, "lift": value - logged} for name, value in values.items()}
        return {"logging": {"value": logged}, "targets": targets}

    def _draw(
        self, rows: int, cumulative: np.ndarray, *streams: np.random.Generator
    ) -> dict[str, pa.Array]:
        world, (for_context, for_user, for_action, for_reward) = self.world, streams
        users = -(-rows // self.visits)
        who = (for_context.random(users) * len(world.contexts)).astype(np.intp)
        who = who.repeat(self.visits)[:rows]
        user = for_user.bit_generator.random_raw(users).view(np.int64).repeat(self.visits)[:rows]
        action = _choose(cumulative, who, for_action.random(rows))
        cell = who * world.logger.shape[1] + action
        reward = self._reward(world.mean_reward.take(cell), user, for_reward.random(rows))

        tables = {"propensity": world.logger, **self._targets}
        if self.extras:
            tables["predicted"] = world.predicted
        columns = {"reward": reward, "action": action.astype(np.int32)}
        for name, table in tables.items():
            columns[name] = table.take(who, axis=0) if self.full else table.take(cell)
        if self.context:
            columns["context"] = world.contexts.take(who, axis=0)
        arrays = {name: _to_arrow(values) for name, values in columns.items()}
        return arrays | (self._extra_columns(who, user) if self.extras else {})

    def _reward(self, mean: np.ndarray, user: np.ndarray, uniform: np.ndarray) -> np.ndarray:
        if self.visits > 1:
            # Half the users are keen and half are not, which leaves every mean as it was.
            mean = mean + np.where(user & 1, 0.8, -0.8) * np.minimum(mean, 1 - mean)
        if self.continuous:
            return mean + (2 * uniform - 1) * np.minimum(mean, 1 - mean)
        return (uniform < mean).astype(np.float64)

    def _extra_columns(self, who: np.ndarray, user: np.ndarray) -> dict[str, pa.Array]:
        world, columns = self.world, {}
        if not self.full:
            for name, table in world.targets.items():
                expected = np.einsum("ck,ck->c", table, world.predicted)
                columns[f"expected_{name}"] = _to_arrow(expected.take(who))
        country = np.array(COUNTRIES, "S").take(world.country.take(who))
        columns["country"] = _to_arrow(country).cast(pa.string())
        # Ids under 2^48 survive tools that read every number as a float.
        columns["user"] = _to_arrow(user & (2**48 - 1))
        return columns


def simulate(
    rows: int,
    out: FilePath | None = None,
    *,
    seed: int = 0,
    full: bool = False,
    rewards: Literal["binary", "continuous"] = "binary",
    rate: float = 0.1,
    actions: int = 10,
    features: int = 8,
    context: bool = True,
    extras: bool = False,
    visits: int = 1,
    population: int = 4096,
    world: int = 0,
) -> Simulation:
    """Make a synthetic log whose true values are known exactly.

    The columns are reward, action, propensity, target and context. Memory does not grow with rows.

    Parameters
    ----------
    rows
        The number of events.
    out
        The file to write: Parquet, unless it ends in .csv, .jsonl or .arrow.
    seed
        Picks the rows. The true values do not depend on it.
    full
        Log whole distributions over the actions, not only the logged action's probabilities.
    rewards
        0 or 1, or anywhere between.
    rate
        The logger's true value.
    actions
        The number of actions.
    features
        The length of a context.
    context
        Include the context column.
    extras
        Add the targets rival (worse than the logger) and blend (as good as it), a reward model
        (predicted, with expected_TARGET in a scalar log), country and user.
    visits
        Rows for each user. A user's rows share a context and a leaning, so above 1 rows are not
        independent.
    population
        The number of distinct contexts. Fewer make a smaller file.
    world
        Picks the problem: the contexts, the mean rewards and the policies.

    Examples
    --------
    >>> log = fastope.simulate(1000, rate=0.2)
    >>> round(log.to_dict()["logging"]["value"], 3)
    0.2
    """
    whole_number("rows", rows, 1, 10**15)
    whole_number("seed", seed, 0, 2**64)
    whole_number("world", world, 0, 2**64)
    whole_number("visits", visits, 1, 1000)
    require_choice("kind of rewards", rewards, ["binary", "continuous"])
    _check_world(population, actions, features, rate)
    problem = make_world(population, actions, features, rate, world)
    continuous = rewards == "continuous"
    simulation = Simulation(problem, int(rows), seed, full, continuous, context, extras, visits)
    if out is not None:
        write_batches(out, simulation)
    return simulation


def _check_world(population: int, actions: int, features: int, rate: float) -> None:
    whole_number("population", population, len(COUNTRIES), MAX_TABLE_CELLS)
    whole_number("actions", actions, 2, 2000)
    whole_number("features", features, 1, 2000)
    if population * max(actions, features) > MAX_TABLE_CELLS:
        raise InputError(
            f"population times actions or features may be {MAX_TABLE_CELLS:,} at most. "
            f"Lower population to {MAX_TABLE_CELLS // max(actions, features):,}."
        )
    if not isinstance(rate, Real) or not 1e-9 <= rate <= 0.999:
        raise InputError(f"rate must be between 1e-9 and 0.999, not {rate!r}.")


def _cumulative(logger: np.ndarray) -> np.ndarray:
    """Where each action's share of [0, 1) starts, padded to a power of two actions."""
    contexts, actions = logger.shape
    starts = np.full((contexts, 1 << (actions - 1).bit_length()), np.inf)
    starts[:, 1:actions] = logger[:, :-1].cumsum(axis=1)
    return starts


def _choose(cumulative: np.ndarray, who: np.ndarray, uniform: np.ndarray) -> np.ndarray:
    """Each row's action, by one binary search over all rows at once."""
    width = cumulative.shape[1]
    position = who * width
    for bit in reversed(range(width.bit_length() - 1)):
        position += (cumulative.take(position + (1 << bit)) <= uniform) * (1 << bit)
    return position & (width - 1)


def _to_arrow(values: np.ndarray) -> pa.Array:
    """A vector, or a matrix as lists."""
    if values.dtype.kind == "S":
        return between(values.tobytes(), np.arange(values.size + 1) * values.itemsize)
    flat = to_arrow(values.ravel())
    return flat if values.ndim == 1 else pa.FixedSizeListArray.from_arrays(flat, values.shape[1])
