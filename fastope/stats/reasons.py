"""Why an entry lacks a result."""

from collections.abc import Callable

import numpy as np

Reasons = list[str | None]  # for each entry; None where nothing speaks against the result
# Where a reason applies, with its text or a function of the entry's place; or reasons as found; or
# a text that applies everywhere; or None.
Rule = tuple[np.ndarray | bool, str | Callable[[int], str]] | Reasons | str | None

OPEN_RANGE = "It needs a range with two finite ends."
ESTIMATES_ONLY = "Only the named estimators were computed."
FITTED = "The propensities were fitted, and nothing bounds their error."
ONLY_MODEL = "Among groups of items, only what uses the reward model is taken to be unbiased."
NO_SPREAD = "There is no spread to build a normal interval on."
ZERO_BASELINE = "The baseline's value is 0."
NO_OVERLAP = "The target plays none of the logged actions."
NOT_SUMMED = (
    "It needs sums that this summary lacks, as an older fastope made it. Read the log again."
)
CROSSED = (
    "The ends of the guaranteed interval cross, so an assumption is broken. Check that the "
    "propensities are the ones that the logger really used."
)
MAYBE_TRAINED = (
    "This policy was learned from rows too alike to be told from these, so it may have seen them, "
    "and nothing is guaranteed. If this log holds none of its training events, say so with --fresh."
)
TRAINED = (
    "This policy was trained on rows of this log, so its estimates flatter it and nothing is "
    "guaranteed. Evaluate it on fresh rows, or use the certificate from learning."
)


def first_reasons(size: int, *rules: Rule) -> Reasons:
    """For each of `size` entries, the first reason that applies to it."""
    reasons: Reasons = [None] * size
    for rule in filter(None, rules):
        if isinstance(rule, list):
            if any(rule):
                reasons = [earlier or why for earlier, why in zip(reasons, rule, strict=True)]
            continue
        where, why = (True, rule) if isinstance(rule, str) else rule
        places = range(size * where) if isinstance(where, bool) else where.nonzero()[0].tolist()
        for at in places:
            reasons[at] = reasons[at] or (why if isinstance(why, str) else why(at))
    return reasons


def unopposed(reasons: Reasons) -> np.ndarray:
    return np.array([why is None for why in reasons])
