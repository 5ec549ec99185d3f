"""Training a policy of trees: as a model of the reward, and on smoothed weights.

The model uses the rows best. But it spends its trees on what all actions share, and is misled where
the logger knew more than the context. So the weights are taken where they validate clearly better.
"""

import math
from dataclasses import replace

import numpy as np

from fastope.errors import InputError
from fastope.events.ids import value_codes
from fastope.execution.progress import progress_bar
from fastope.learning.blocks import Examples
from fastope.learning.dataset import Role
from fastope.learning.fit import Training
from fastope.learning.objectives import REWARD_MODEL
from fastope.learning.passes import Passes
from fastope.learning.setup import Setup
from fastope.learning.tree_fits import SmoothedAdvantage, TreeRewardModel, TreesOnWeights
from fastope.learning.tree_samples import most_rows, read_sample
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
    if np.ptp(sample.gain) == 0:
        return Training(blank, REWARD_MODEL, {"trees": 0, "sampled_rows": len(sample.gain)})
    with progress_bar("Training", 3) as advance:
        best: TreeRewardModel | TreesOnWeights = TreeRewardModel(setup, blank, sample)
        advance(1)
        advantage = SmoothedAdvantage.of(sample)
        rival = TreesOnWeights.of(setup, blank, advantage, sample.offered.mean())
        if rival and _beats(setup, advantage, rival.policy, best.policy):
            best = rival
        advance(1)
        policy = best.refitted().changed(sharpness=_SHARP if setup.settings.sharpen else 1.0)
        advance(1)
    details: dict[str, float] = {"trees": len(policy.forest.values)}
    return Training(policy, best.objective, details | {"sampled_rows": len(best.sample.gain)})


def _blank(setup: Setup) -> TreePolicy:
    ids = value_codes(setup.actions) if setup.actions else setup.stats.logged_items()
    policy = TreePolicy(flat_forest(1), _SHARP, **setup.item_policy_parts(ids))
    width = policy.context_columns.width + policy.item_columns.width
    most_ids = _FEW_IDS if setup.item_encoding.columns else MAX_POLICY_ACTIONS
    splits_ids = not width or len(ids) <= most_ids
    return policy.changed(forest=flat_forest(width + splits_ids))


def _beats(
    setup: Setup, advantage: SmoothedAdvantage, rival: TreePolicy, policy: TreePolicy
) -> bool:
    """By over a standard error on the validation rows, with weights that are hardly smoothed."""
    judge = replace(advantage, smoothing=advantage.smoothing / 10)
    sums = Passes(setup, policy, Role.VALIDATION).each(_lift, judge, rival, policy)
    lift, square = np.sum(sums, axis=0)
    return bool(lift > math.sqrt(square))


def _lift(
    judge: SmoothedAdvantage, rival: TreePolicy, policy: TreePolicy, examples: Examples
) -> tuple[float, float]:
    logged = policy.offsets(examples.inputs)[:-1] + examples.action
    theirs, ours = (each.batch_probabilities(examples.inputs)[logged] for each in (rival, policy))
    gaps = (theirs - ours) * judge(examples) * examples.weight
    return examples.events @ gaps, examples.events @ (gaps * gaps)
