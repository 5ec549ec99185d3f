"""Named, mergeable sums of row terms."""

# The first checks the ranges of the rows, so it must be defined before the others.
from fastope.accumulators import moments  # isort: skip
from fastope.accumulators import bounds, centred, clusters, sketches

__all__ = ["bounds", "centred", "clusters", "moments", "sketches"]
