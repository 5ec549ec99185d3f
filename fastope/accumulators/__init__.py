"""Named, mergeable sums of row terms."""

# The first checks the ranges of the rows, so it must be defined before the others.
from fastope.accumulators import moments  # isort: skip
from fastope.accumulators import (
    actions,
    agreement,
    bounds,
    centred,
    clusters,
    overlap,
    paired,
    ratios,
    sketches,
    slots,
)

__all__ = [
    "actions",
    "agreement",
    "bounds",
    "centred",
    "clusters",
    "moments",
    "overlap",
    "paired",
    "ratios",
    "sketches",
    "slots",
]
