"""Reading the sums of format version 1, which kept those of all accumulators in four arrays."""

from collections.abc import Mapping

import numpy as np

from fastope.kernels.layout import BIN_BITS, SLOT_SHIFT
from fastope.kinds.settings import Settings

_OLD_BIN_BITS, _OLD_SLOT_SHIFT = 13, 18
# The old number of each of an accumulator's channels.
_CHANNELS = {
    "reward_sketch": [*range(12), 26, 21, 22, 23, 24, 31],
    "model_sketch": [*range(12, 20), 27],
    "action_sketch": [20],
    "cluster_buckets": [28, 29, 30],
}


def from_version_1(
    settings: Settings, old: Mapping[str, np.ndarray]
) -> tuple[list[str], dict[str, np.ndarray]]:
    """The accumulators, and their arrays by name."""
    records, tallies, targets = old["records"], old["tallies"], len(settings.targets)
    # Each metric with a bounded range had its own copy of a target's sums over actions.
    metric = next((at for at, each in enumerate(settings.events.metrics) if each.bounded), 0)
    arrays = {
        "reward_moments/records": records[:, :, :11],
        "reward_moments/tallies": tallies[..., :9],
        "reward_moments/maxima": tallies[..., 13:],
        "model_moments/records": records[:, :, 11:],
        "skipped_rows/totals": tallies[:, ::targets, 11:13],
        "action_sketch/totals": tallies[:, metric * targets : (metric + 1) * targets, 9:11],
    }
    slots, bins = old["keys"] >> _OLD_SLOT_SHIFT, old["keys"] & 2**_OLD_BIN_BITS - 1
    for name, numbers in _CHANNELS.items():
        renumbered = np.full(32, -1)
        renumbered[numbers] = range(len(numbers))
        channels, places = renumbered[old["keys"] >> _OLD_BIN_BITS & 31], slots
        kept = channels >= 0
        if name == "action_sketch":
            segments, pairs = np.divmod(slots, settings.pairs)
            places, kept = segments * targets + pairs % targets, kept & (pairs // targets == metric)
        keys = (places << SLOT_SHIFT | channels << BIN_BITS | bins)[kept]
        order = np.argsort(keys)
        arrays[f"{name}/cells/keys"] = keys[order]
        arrays[f"{name}/cells/moments"] = old["lanes"][kept][order]
    return sorted({name.partition("/")[0] for name in arrays}), arrays
