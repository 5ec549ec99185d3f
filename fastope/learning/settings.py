"""The checked options of one call to `learn`."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from fastope.errors import InputError, require_choice, whole_number
from fastope.events.options import EventOptions, event_options
from fastope.features.catalogue import Catalogue, load_catalogue
from fastope.features.discovery import require_known_before
from fastope.folds.draws import checked_seed
from fastope.learning.objectives import BOUNDS, Advantage, Bound
from fastope.models.boosting import lightgbm
from fastope.options.checks import names
from fastope.options.kinds import SlateOptions, require_slate_options
from fastope.options.learning import LearnOptions, TrainingOptions
from fastope.options.reading import LogOptions
from fastope.policies.base import MAX_POLICY_ACTIONS, ActionId, action_ids
from fastope.policies.fingerprint import TrainingHistory
from fastope.policies.linear import FAMILIES, LinearPolicy
from fastope.policies.loading import as_policy


@dataclass(frozen=True, kw_only=True)
class LearningSettings(TrainingOptions):
    events: EventOptions
    # What `events` was made from: the user's options, and the format's own columns.
    reading: Mapping[str, Any]
    defaults: Mapping[str, str]
    context: tuple[str, ...]
    categorical: tuple[str, ...]
    actions: tuple[ActionId, ...] | None
    prior: LinearPolicy | None
    fresh: bool
    family: str
    catalogue: Catalogue | None
    slate: SlateOptions | None
    objective: str

    @property
    def budget(self) -> float:
        """In bytes."""
        return 1e6 * self.memory_mb

    @property
    def history(self) -> TrainingHistory:
        return self.prior.history if self.prior else TrainingHistory()

    def bound(self, events: float) -> Bound:
        return BOUNDS[self.objective](events, self.delta, self.alpha, self.lam)


def make_settings(defaults: Mapping[str, str], given: LearnOptions) -> LearningSettings:
    events, prior, catalogue = event_options(defaults, given), _prior(given.prior), None
    categorical = names("categorical", given.categorical)
    if given.items is not None:
        catalogue = load_catalogue(
            given.items, events.action, categorical=categorical, filesystem=given.filesystem
        )
    usual = Advantage.name if given.certificate == "holdout" and given.lam is None else "ls"
    objective = given.objective or (usual if given.alpha is None else "smoothed")
    require_choice("objective", objective, (Advantage.name, *BOUNDS))
    training = given.values(TrainingOptions)
    training |= {"objective": objective, "seed": checked_seed(given.seed)}
    settings = LearningSettings(
        events=events,
        reading=given.given_of(LogOptions),
        defaults=defaults,
        catalogue=catalogue,
        slate=_slate(given, defaults, events),
        context=_context(given.context, prior),
        categorical=categorical,
        actions=_actions(given.actions, prior, events),
        prior=prior,
        fresh=given.fresh,
        family=_family(given.policy, prior, given.certificate),
        **training,
    )
    if len(events.metrics) > 1:
        raise InputError("A policy is learned for one reward or cost, not several.")
    require_known_before(settings.context, events)
    if settings.family == "trees":
        if option := needs_own_weights(replace(settings, actions=None)):
            raise InputError(f"A policy of trees takes no {option}.")
        lightgbm()  # if it is missing, say so before the log is read
    _check_objective(settings)
    return settings


def needs_own_weights(settings: LearningSettings) -> str | None:
    """An option given that only a policy with weights for each action has."""
    conflicts = {
        "--certificate pac-bayes": settings.certificate != "holdout",
        "--prior": settings.prior is not None,
        "--actions": settings.actions is not None,
        f"--policy {settings.family}": settings.family in ("gaussian", "mixed-logit"),
        f"--objective {settings.objective}": settings.objective in BOUNDS,
    }
    return next((name for name, is_given in conflicts.items() if is_given), None)


def implied_candidates(settings: LearningSettings) -> str | None:
    """The column in which the log's format may keep the actions' features."""
    is_open = not (settings.events.candidates or settings.catalogue or needs_own_weights(settings))
    return settings.defaults.get("item_candidates") if is_open else None


def _slate(
    given: LearnOptions, defaults: Mapping[str, str], events: EventOptions
) -> SlateOptions | None:
    if "density" in defaults:
        raise InputError("A policy is learned for a choice among actions, not for a density.")
    require_slate_options(given)
    if (slate := given.slate or defaults.get("slate")) is None:
        return None
    if slate not in ("independent", "position"):
        raise InputError(
            f"A policy is learned from lists under --slate independent or position, not {slate}: "
            "it needs each slot's reward to be that item's own."
        )
    if given.certificate != "holdout" or events.count or events.trials:
        raise InputError("Learning from lists takes no --count, --trials or PAC-Bayes certificate.")
    if slate == "independent" and events.candidates == events.action:
        raise InputError("The candidates are all that the logger chose among, not just its list.")
    return SlateOptions(**given.values(SlateOptions))


def _prior(given: Any) -> LinearPolicy | None:
    prior = None if given is None else as_policy(given, "prior")
    if prior is None or isinstance(prior, LinearPolicy):
        return prior
    raise InputError(f"A prior is a {', '.join(FAMILIES)} policy, not a {prior.family} one.")


def _context(given: Any, prior: LinearPolicy | None) -> tuple[str, ...]:
    if given is not None:
        return names("context", given)
    return tuple(column.name for column in prior.encoding.columns) if prior else ("context",)


def _actions(
    given: int | Sequence[ActionId] | None, prior: LinearPolicy | None, events: EventOptions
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


def _family(name: str | None, prior: LinearPolicy | None, certificate: str) -> str:
    if name is None:
        name = prior.family if prior else "softmax"  # the quickest, and as good once sharpened
        name = "gaussian" if name == "softmax" and certificate == "pac-bayes" else name
    require_choice("policy", name, (*FAMILIES, "trees"))
    if name == "softmax" and certificate == "pac-bayes":
        raise InputError(
            "A softmax policy has no finite KL, so no PAC-Bayes certificate. Use --certificate "
            "holdout, or --policy mixed-logit."
        )
    return name


def _check_objective(settings: LearningSettings) -> None:
    name, events = settings.objective, settings.events
    for option in ("alpha", "lam"):
        if (
            getattr(settings, option) is not None
            and option not in BOUNDS.get(name, Advantage).hyper
        ):
            raise InputError(f"The objective {name!r} has no {option}.")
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
        "--certificate holdout."
    )
