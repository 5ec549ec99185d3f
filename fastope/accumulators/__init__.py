"""Named, mergeable sums of row terms."""

# The first checks the ranges of the rows, so it must be defined before the others.
from fastope.accumulators import moments  # isort: skip
from fastope.accumulators import actions, bounds, centred, clusters, paired, ratios, sketches, slots

__all__ = [
    "actions",
    "bounds",
    "centred",
    "clusters",
    "moments",
    "paired",
    "ratios",
    "sketches",
    "slots",
]
