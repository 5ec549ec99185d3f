"""The options of `simulate`."""

from dataclasses import KW_ONLY, dataclass
from typing import Annotated, Literal

from fastope.options.base import Options
from fastope.options.checks import whole, within
from fastope.options.kinds import Slate
from fastope.options.spellings import OptionalPath

MAX_TABLE_CELLS = 5_000_000


@dataclass(frozen=True)
class SimulateOptions(Options):
    rows: Annotated[int, whole(1, 10**15)]
    """The number of events."""
    out: OptionalPath = None
    """The file to write: Parquet, unless it ends in .csv, .jsonl or .arrow."""
    _: KW_ONLY
    seed: Annotated[int, whole(0, 2**64)] = 0
    """Picks the rows. The true values do not depend on it."""
    full: bool = False
    """Log whole distributions over the actions, not only the logged action's probabilities."""
    rewards: Literal["binary", "continuous"] = "binary"
    """'binary' for 0 or 1, or 'continuous' for anywhere between."""
    rate: Annotated[float, within(1e-9, 0.999)] = 0.1
    """The logger's true value."""
    actions: Annotated[int, whole(2, 2000)] = 10
    """The number of actions."""
    features: Annotated[int, whole(1, 2000)] = 8
    """The length of a context."""
    context: bool = True
    """Include the context column."""
    extras: bool = False
    """Add the targets rival (worse than the logger) and blend (as good as it), a reward model
    (predicted, with expected_TARGET in a scalar log), country and user."""
    visits: Annotated[int, whole(1, 1000)] = 1
    """Rows for each user. A user's rows share a context and a leaning, so above 1 rows are not
    independent."""
    population: Annotated[int, whole(4, MAX_TABLE_CELLS)] = 4096
    """The number of distinct contexts, with at least one in each country. Fewer make a smaller
    file."""
    world: Annotated[int, whole(0, 2**64)] = 0
    """Picks the problem: the contexts, the mean rewards and the policies."""
    slate: Slate | None = None
    """Log ranked lists that follow this model: whole, cascade, independent, additive or position.
    Slot l is examined with chance 1/l, and `rate` is the logger's value in the first. Under
    position, a target is a ranking, for `target_action`."""
    slots: Annotated[int, whole(1, 20)] = 3
    """The length of a list."""
    density: bool = False
    """Log actions between 0 and 1, with densities."""
