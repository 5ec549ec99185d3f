"""From a call's options, or from a saved header, to settings that name known estimators."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from fastope.accumulators.smoothing_terms import TERMS
from fastope.errors import InputError, flag, require_choice
from fastope.events.options import EventOptions
from fastope.kinds.settings import Model, Settings
from fastope.options.checks import (
    by_metric,
    names,
    one_name,
    require_at_most_one,
    require_distinct,
    require_owners,
)
from fastope.options.evaluation import EvaluateOptions, SummaryOptions, SumOptions
from fastope.options.fitting import SAMPLE_ROWS, Fitted
from fastope.options.kinds import KindOptions
from fastope.options.reporting import ReportOptions

_FITTED_MODEL = Model("", ())  # it has no columns
_NOT_BESIDE = {
    "reward_model": ("predicted", "expected"),
    # A row with a count holds all the events of its action, which the other folds would then lack.
    "propensity_model": (
        *("propensity", "log_propensity", "inverse_propensity"),
        *("max_weight", "count", "trials"),
    ),
}


def make_settings(
    events: EventOptions,
    targets: Sequence[dict[str, Any]],
    given: EvaluateOptions,
    parameters: Mapping[str, float],
    defaults: Mapping[str, str],
    item_groups_hash: str | None,
) -> Settings:
    models = _models([metric.name for metric in events.metrics], len(targets), given)
    if (fitted := _fitted(given, targets)) and fitted.reward_model:
        models = (_FITTED_MODEL,) * len(models)
    require_distinct("segment column", given.by or ())
    require_owners(given, every="time", time_unit="time")
    kind = given.values(KindOptions)
    kind |= {"slate": given.slate or defaults.get("slate")}
    kind |= {"density": given.density or "density" in defaults}
    settings = Settings(
        events=events,
        targets=tuple(targets),
        models=models,
        estimators=_estimators(given.estimator, all(models)),
        fixed={name: parameters[name] for name in TERMS if events.cluster and name in parameters},
        baseline=_baseline([target["name"] for target in targets], given),
        item_groups_hash=item_groups_hash,
        fitted=fitted,
        **given.values(SumOptions),
        **kind,
    )
    # Buckets of clusters hold whole lists, and smoothing acts on their slots.
    return replace(settings, fixed={}) if settings.traits.by_slot else settings


def saved_settings(saved: Mapping[str, Any]) -> Settings:
    settings = Settings.from_json(saved)
    estimators = _estimators(settings.estimators, all(settings.models))
    return replace(settings, estimators=estimators, fixed=_checked_parameters(settings.fixed))


def limited_to(settings: Settings, estimator: Any) -> Settings:
    """To report fewer estimators than were summed."""
    wanted = _estimators(estimator, all(settings.models))
    if settings.estimators and not set(wanted or ()) <= set(settings.estimators):
        raise InputError(f"This summary holds only {', '.join(settings.estimators)}.")
    return replace(settings, estimators=wanted or settings.estimators)


def report_options(given: Mapping[str, Any], fixed: Mapping[str, float]) -> ReportOptions:
    """With every estimator's parameter checked, and those of `fixed` where none is given."""
    options = ReportOptions(**given)
    return replace(options, params={**fixed, **_checked_parameters(options.parameters)})


def needs_version(settings: Settings, done: str) -> InputError:
    return InputError(
        f"Target {settings.untagged_functions[0]!r} is a function, so nothing shows that it stayed "
        f"the same. Give target_version= for its summaries to be {done}."
    )


def _checked_parameters(parameters: Mapping[str, Any]) -> dict[str, float]:
    for name in parameters:
        require_choice("estimator with a parameter:", name, TERMS)
    return {n: TERMS[n].checked(f"The parameter of {n}", value) for n, value in parameters.items()}


def _estimators(given: Any, has_model: bool) -> tuple[str, ...] | None:
    if not (wanted := names("estimator", given)):
        return None
    from fastope.stats.estimators import ESTIMATORS  # late, since a merge seldom needs `stats`

    for name in wanted:
        require_choice("estimator", name, ESTIMATORS)
        if ESTIMATORS[name].uses_model and not has_model:
            raise InputError(
                f"The estimator {name!r} needs a reward model: give --predicted or --reward-model."
            )
    return tuple(name for name in ESTIMATORS if name in wanted)


def _baseline(targets: list[str], given: SummaryOptions) -> int | None:
    if given.baseline is None or (given.baseline == "logger" and "logger" not in targets):
        return None
    require_choice("baseline", given.baseline, [*targets, "logger"])
    if given.estimator:
        raise InputError("--estimator computes no lifts, so it takes no --baseline.")
    return targets.index(given.baseline)


def _models(
    metrics: Sequence[str], targets: int, given: SummaryOptions
) -> tuple[Model | None, ...]:
    predicted, expected = given.predicted, given.expected
    if len(metrics) > 1 and predicted and not isinstance(predicted, Mapping):
        raise InputError(
            "With several metrics, say which one the reward model predicts: "
            "predicted={metric: column}, or --predicted METRIC=COLUMN."
        )
    columns = (one_name("predicted", value) for value in by_metric("predicted", predicted, metrics))
    means = (names("expected", value) for value in by_metric("expected", expected, metrics))
    models = list(zip(columns, means, strict=True))
    for column, listed in models:
        if listed and (not column or len(listed) != targets):
            raise InputError(
                f"--expected takes one column for each target ({targets}), in their order, "
                "beside --predicted."
            )
    return tuple(Model(column, listed) if column else None for column, listed in models)


def _fitted(given: EvaluateOptions, targets: Sequence[Mapping[str, Any]]) -> Fitted | None:
    if given.reward_model is None and given.propensity_model is None:
        for option in ("categorical", "model_rows"):
            if getattr(given, option):
                raise InputError(f"{flag(option)} applies to a fitted model, and none is given.")
        return None
    for model, others in _NOT_BESIDE.items():
        for other in others:
            require_at_most_one(given, model, other)
    of_policy = next((each["context"] for each in targets if each["kind"] == "policy"), ["context"])
    return Fitted(
        _model_name(given.reward_model),
        _model_name(given.propensity_model),
        list(of_policy if given.context is None else given.context),
        given.items is not None,
        given.model_rows or SAMPLE_ROWS,
    )


def _model_name(model: Any) -> str | None:
    return model if model is None or isinstance(model, str) else type(model).__name__
