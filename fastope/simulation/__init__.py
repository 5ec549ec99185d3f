"""Synthetic logs of any size, whose policies have exactly known values."""

from fastope.errors import InputError
from fastope.logs.writing import write_batches
from fastope.options.base import takes
from fastope.options.checks import require_at_most_one
from fastope.options.simulation import MAX_TABLE_CELLS, SimulateOptions
from fastope.simulation.kinds import ContinuousActions, RankedLists
from fastope.simulation.log import Simulation
from fastope.simulation.world import make_world


@takes(SimulateOptions)
def simulate(options: SimulateOptions) -> Simulation:
    """Make a synthetic log whose true values are known exactly.

    The columns are reward, action, propensity, target and context. Memory does not grow with rows.

    Examples
    --------
    >>> log = fastope.simulate(1000, rate=0.2)
    >>> round(log.to_dict()["logging"]["value"], 3)
    0.2
    """
    require_at_most_one(options, "full", "slate", "density")
    if options.population > (most := MAX_TABLE_CELLS // max(options.actions, options.features)):
        raise InputError(
            f"population times actions or features may be {MAX_TABLE_CELLS:,} at most. "
            f"Lower population to {most:,}."
        )
    kind = RankedLists if options.slate else ContinuousActions if options.density else Simulation
    simulation = kind(make_world(options), options)
    if options.out is not None:
        write_batches(options.out, simulation)
    return simulation
