"""From a call's options, or from a saved header, to settings that name known estimators."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from fastope.accumulators.smoothing_terms import TERMS
from fastope.errors import InputError, require_choice
from fastope.events.options import EventOptions
from fastope.kinds.settings import Model, Settings
from fastope.kinds.traits import require_one_kind
from fastope.options.checks import by_metric, names, one_name, require_distinct
from fastope.options.evaluation import SummaryOptions, SumOptions
from fastope.options.fitting import fitted_as
from fastope.options.kinds import KindOptions
from fastope.options.reporting import ReportOptions
from fastope.stats.estimators import ESTIMATORS

_FITTED_MODEL = Model("", ())


def make_settings(
    events: EventOptions,
    targets: Sequence[dict[str, Any]],
    given: SummaryOptions,
    parameters: Mapping[str, float],
    defaults: Mapping[str, str],
    item_groups_hash: str | None,
) -> Settings:
    models = _models([metric.name for metric in events.metrics], len(targets), given)
    if (fitted := fitted_as(given, targets)) and fitted.reward_model:
        models = (_FITTED_MODEL,) * len(models)
    require_distinct("segment column", given.by or ())
    if not given.time and (given.every or given.time_unit):
        raise InputError("--every and --time-unit apply to --time, which is not given.")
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
    require_one_kind(settings)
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
    wanted = names("estimator", given)
    for name in wanted:
        require_choice("estimator", name, ESTIMATORS)
        if ESTIMATORS[name].uses_model and not has_model:
            raise InputError(
                f"The estimator {name!r} needs a reward model: give --predicted or --reward-model."
            )
    return tuple(name for name in ESTIMATORS if name in wanted) or None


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
