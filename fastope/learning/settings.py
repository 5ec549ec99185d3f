"""The checked options of one call to `learn`."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from fastope.errors import InputError, require_choice, whole_number
from fastope.events.options import EventOptions
from fastope.folds.draws import checked_seed
from fastope.learning.objectives import BOUNDS, Advantage, Bound
from fastope.logs.names import plain_name
from fastope.options.checks import names, require_distinct
from fastope.options.learning import LearnOptions, TrainingOptions
from fastope.policies.linear import FAMILIES, MAX_POLICY_ACTIONS, ActionId, Policy, action_ids
from fastope.policies.loading import as_policy


@dataclass(frozen=True, kw_only=True)
class LearningSettings(TrainingOptions):
    events: EventOptions
    context: tuple[str, ...]
    categorical: tuple[str, ...]
    actions: tuple[ActionId, ...] | None
    prior: Policy | None
    fresh: bool
    family: type[Policy]
    objective: str

    @property
    def budget(self) -> float:
        """In bytes."""
        return 1e6 * self.memory_mb

    def bound(self, events: float) -> Bound:
        return BOUNDS[self.objective](events, self.delta, self.alpha, self.lam)


def make_settings(events: EventOptions, given: LearnOptions) -> LearningSettings:
    prior = None if given.prior is None else as_policy(given.prior, "prior")
    usual = Advantage.name if given.certificate == "holdout" and given.lam is None else "ls"
    objective = given.objective or (usual if given.alpha is None else "smoothed")
    require_choice("objective", objective, (Advantage.name, *BOUNDS))
    training = given.values(TrainingOptions)
    training |= {"objective": objective, "seed": checked_seed(given.seed)}
    settings = LearningSettings(
        events=events,
        context=_context(given.context, prior),
        categorical=names("categorical", given.categorical),
        actions=_actions(given.actions, prior, events),
        prior=prior,
        fresh=given.fresh,
        family=_family(given.policy, prior, given.certificate),
        **training,
    )
    _check_columns(settings)
    _check_objective(settings)
    return settings


def _context(given: Any, prior: Policy | None) -> tuple[str, ...]:
    if given is not None:
        return names("context", given)
    return tuple(prior.columns(None)) if prior else ("context",)


def _actions(
    given: int | Sequence[ActionId] | None, prior: Policy | None, events: EventOptions
) -> tuple[ActionId, ...] | None:
    if isinstance(given, int):
        count = whole_number("actions", given, 1, MAX_POLICY_ACTIONS)
        given = range(events.one_based, count + events.one_based)
    declared = None if given is None else action_ids(given)
    if prior is None:
        return declared
    count = len(prior.actions)
    if prior.actions != tuple(range(count)):
        if declared and list(map(str, declared)) != list(map(str, prior.actions)):
            raise InputError("The prior names its own actions: leave out --actions.")
        return prior.actions
    if declared and len(declared) != count:
        raise InputError(f"actions names {len(declared)} actions, but the prior has {count}.")
    return declared or tuple(range(events.one_based, count + events.one_based))


def _family(name: str | None, prior: Policy | None, certificate: str) -> type[Policy]:
    if name is None:
        name = prior.family if prior else "softmax"  # the quickest, and as good once sharpened
        name = "gaussian" if name == "softmax" and certificate == "pac-bayes" else name
    require_choice("policy", name, FAMILIES)
    if name == "softmax" and certificate == "pac-bayes":
        raise InputError(
            "A softmax policy has no finite KL, so no PAC-Bayes certificate. Use --certificate "
            "holdout, or --policy mixed-logit."
        )
    return FAMILIES[name]


def _check_columns(settings: LearningSettings) -> None:
    events = settings.events
    if len(events.metrics) > 1:
        raise InputError("A policy is learned for one reward or cost, not several.")
    require_distinct("context column", settings.context)
    for name in settings.categorical:
        require_choice("context column in categorical:", name, settings.context)
    later = (events.metrics[0].name, events.action, events.propensity)
    sizes = (events.count, events.trials, events.weight)
    known_later = {plain_name(name) for name in later + sizes if name}
    for name in settings.context:
        if plain_name(name) in known_later:
            raise InputError(
                f"Column {name!r} is not known before the action is chosen, so it cannot be part "
                "of the context: a policy that saw it would be certified for what it cannot do."
            )


def _check_objective(settings: LearningSettings) -> None:
    name, events = settings.objective, settings.events
    for knob in ("alpha", "lam"):
        if getattr(settings, knob) is not None and knob not in BOUNDS.get(name, Advantage).hyper:
            raise InputError(f"The objective {name!r} has no {knob}.")
    if name in BOUNDS and not events.metrics[0].bounded:
        raise InputError(f"The objective {name!r} needs a range with two finite ends.")
    if settings.certificate != "pac-bayes":
        return
    if name not in BOUNDS:
        raise InputError(f"The objective {name!r} is no bound: use --certificate holdout.")
    if events.cluster or (events.weight and not events.weight_is_optional):
        raise dependent_rows()


def dependent_rows() -> InputError:
    return InputError(
        "A PAC-Bayes certificate does not hold under sampling weights or clusters. Use "
        "--certificate holdout, which then reports a confidence interval."
    )
