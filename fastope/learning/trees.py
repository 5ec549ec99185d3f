"""Training a policy of trees: as a model of the reward, and on smoothed weights.

The model uses the rows best. But it spends its trees on what all actions share, and is misled where
the logger knew more than the context. So the weights are taken where they validate clearly better.
"""

import math

import numpy as np

from fastope.errors import InputError
from fastope.events.ids import value_codes
from fastope.execution.progress import progress_bar
from fastope.features.encoding import Encoding
from fastope.learning.fit import Training
from fastope.learning.setup import Setup
from fastope.learning.tree_fits import (
    REWARD_MODEL,
    SmoothedAdvantage,
    TreeRewardModel,
    fit_on_weights,
)
from fastope.learning.tree_samples import most_rows, read_sample, validation_chances
from fastope.models.forest import flat_forest
from fastope.policies.base import MAX_POLICY_ACTIONS
from fastope.policies.trees import TreePolicy

_FEW_IDS = 64  # trees split on so many; with more they would overfit, and effects alone serve
_SHARP = 1e4  # on scores in log odds or standard deviations


def fit_tree_policy(setup: Setup) -> Training:
    blank = _blank(setup)
    sample = read_sample(setup, blank, most_rows(setup, blank.forest.width), logged_only=True)
    if sample is None:
        raise InputError("No valid row fell into the sample for the trees. Raise --model-rows.")
    outcomes, passes = sample.outcomes, 1
    if np.ptp(outcomes.gain) == 0:
        details: dict[str, float] = {"trees": 0, "sampled_rows": len(outcomes.gain)}
        return Training(blank, passes, details, objective=REWARD_MODEL)
    with progress_bar("Training", 3) as advance:
        best = TreeRewardModel(setup, blank, sample).tuned()
        advance(1)
        advantage = SmoothedAdvantage.of(outcomes)
        rival = fit_on_weights(setup, blank, advantage, outcomes.offered.mean())
        passes += 3 if rival else 1
        if rival and _beats(setup, advantage, rival.policy, best.policy):
            best = rival
        advance(1)
        policy = best.refit().changed(sharpness=_SHARP if setup.settings.sharpen else 1.0)
        advance(1)
    details = {"trees": len(policy.forest.values), "sampled_rows": best.rows}
    return Training(policy, passes, details, objective=best.objective)


def _blank(setup: Setup) -> TreePolicy:
    ids = value_codes(setup.actions) if setup.actions else setup.stats.logged_items()
    items = setup.item_encoding or Encoding((), ())
    common = {"encoding": setup.encoding, "actions": setup.actions, "source": setup.source}
    policy = TreePolicy(flat_forest(1), ids, np.zeros(len(ids)), items, _SHARP, **common)
    width = policy.context_columns.width + policy.item_columns.width
    splits_ids = not width or len(ids) <= (_FEW_IDS if items.columns else MAX_POLICY_ACTIONS)
    return policy.changed(forest=flat_forest(width + splits_ids))


def _beats(
    setup: Setup, advantage: SmoothedAdvantage, rival: TreePolicy, policy: TreePolicy
) -> bool:
    """By over a standard error on the validation rows, with weights that are hardly smoothed."""
    (outcomes, ours), (_, theirs) = (validation_chances(setup, each) for each in (policy, rival))
    judge = SmoothedAdvantage(advantage.baseline, advantage.smoothing / 10, advantage.unit)
    gaps = (theirs - ours) * judge(outcomes) * outcomes.weight
    return bool(outcomes.events @ gaps > math.sqrt(outcomes.events @ (gaps * gaps)))
