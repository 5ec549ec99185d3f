"""The public call that makes a synthetic log."""

from numbers import Real
from typing import Literal, get_args

from fastope.errors import InputError, require_choice, whole_number
from fastope.logs.writing import write_batches
from fastope.options.kinds import Slate
from fastope.simulation.kinds import ContinuousActions, RankedLists
from fastope.simulation.log import Simulation
from fastope.simulation.world import COUNTRIES, make_world
from fastope.storage import FilePath

MAX_TABLE_CELLS = 5_000_000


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
    slate: Slate | None = None,
    slots: int = 3,
    density: bool = False,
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
    slate
        Log ranked lists that follow this model: whole, cascade, independent, additive or position.
        Slot l is examined with chance 1/l, and `rate` is the logger's value in the first. Under
        position, a target is a ranking, for `target_action`.
    slots
        The length of a list.
    density
        Log actions between 0 and 1, with densities.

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
    if full + density + bool(slate) > 1:
        raise InputError("Give only one of full, slate and density.")
    problem = make_world(population, actions, features, rate, world)
    continuous = rewards == "continuous"
    shared = problem, int(rows), seed, full, continuous, context, extras, visits
    if slate:
        require_choice("slate", slate, get_args(Slate))
        simulation: Simulation = RankedLists(*shared, slate, whole_number("slots", slots, 1, 20))
    else:
        simulation = ContinuousActions(*shared) if density else Simulation(*shared)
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
