"""What a summary was made with. Only summaries with equal settings merge."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import MISSING, asdict, dataclass, field, fields, replace
from functools import cached_property
from typing import Annotated, Any, NamedTuple

from fastope.accumulators.smoothing_terms import TERMS
from fastope.errors import InputError, require_choice
from fastope.events.options import EventOptions, Metric
from fastope.kinds.traits import Traits, require_one_kind, row_metrics, traits_of
from fastope.options.checks import by_metric, names, one_name, require_distinct
from fastope.options.evaluation import SummaryOptions, SumOptions
from fastope.options.fitting import Fitted, fitted_as
from fastope.options.kinds import KindOptions
from fastope.options.periods import USUAL_PERIOD
from fastope.options.reporting import ReportOptions
from fastope.stats.estimators import ESTIMATORS

# Settings are saved by name, and only if they differ from their default, so a new one needs no new
# format. These are saved even so, because checkpoints hold a fingerprint of each.
_ALWAYS_SAVED = frozenset(
    {"metrics", "higher_is_better", "low", "high", "missing", "cap", "propensity", "action"}
    | {"candidates", "count", "trials", "exact_rewards", "weight", "weight_is_optional", "cluster"}
    | {"log_propensity", "inverse_propensity", "one_based", "on_invalid", "by", "max_weight"}
)


class Model(NamedTuple):
    """A reward model: a list column, or a number column with one of `expected` for each target."""

    predicted: str
    expected: tuple[str, ...]

    @property
    def columns(self) -> tuple[str, ...]:
        return (self.predicted, *self.expected) if self.predicted else ()


_FITTED_MODEL = Model("", ())


@dataclass(frozen=True, kw_only=True)
class Settings(SumOptions, KindOptions):
    events: EventOptions
    targets: tuple[dict[str, Any], ...]  # identities
    models: tuple[Model | None, ...]  # one for each metric
    by: tuple[str, ...] = ()
    every: str = USUAL_PERIOD
    ratio: Mapping[str, Sequence[str]] = field(default_factory=dict)
    estimators: tuple[str, ...] | None  # None for the whole report
    # Under clusters, the parameters whose estimates get a standard error.
    fixed: dict[str, float]
    baseline: int | None = None  # the target that lifts are measured against, if not the logger

    # Of ranked lists: the metrics that have a reward for each slot.
    metrics_by_slot: Annotated[tuple[str, ...], names] = ()
    item_groups_hash: str | None = None
    fitted: Fitted | None = None

    @property
    def fits_propensities(self) -> bool:
        return bool(self.fitted and self.fitted.propensity_model)

    @cached_property
    def traits(self) -> Traits:
        return traits_of(self)

    @cached_property
    def metrics(self) -> tuple[Metric, ...]:
        """With the range of a whole row, where `events` has that of one reward."""
        return row_metrics(self)

    @property
    def pairs(self) -> int:
        """Sums are kept for each metric and, within it, for each target."""
        return len(self.events.metrics) * len(self.targets)

    @property
    def metric_names(self) -> list[str]:
        return [metric.name for metric in self.events.metrics]

    def __post_init__(self) -> None:
        super().__post_init__()
        require_distinct("name of a metric or ratio", [*self.metric_names, *self.ratio])
        for name, parts in self.ratio.items():
            require_distinct(f"metric in the ratio {name}:", parts)
            for part in sorted(set(parts) - set(self.metric_names)):
                raise InputError(
                    f"The ratio {name} needs {part!r} as a metric: name it with --reward or --cost."
                )
            if self.events.metrics[self.metric_names.index(parts[1])].low < 0:
                raise InputError(f"The denominator of {name} needs a --range from 0 or above.")
        if self.ratio and self.estimators:
            raise InputError("--ratio needs the whole report, which --estimator leaves out.")

    @property
    def key_columns(self) -> tuple[str, ...]:
        """Of a segment's key. For `time`, which comes last, it holds the period's number."""
        return (*self.by, self.time) if self.time else self.by

    @property
    def untagged_functions(self) -> list[str]:
        return [t["name"] for t in self.targets if t["kind"] == "function" and not t["version"]]

    def to_json(self) -> dict[str, Any]:
        # JSON has no infinity, and the text of a float keeps all of it.
        metrics = [
            _by_name(metric) | {"low": repr(metric.low), "high": repr(metric.high)}
            for metric in self.events.metrics
        ]
        return _by_name(self) | {
            **({"fitted": asdict(self.fitted)} if self.fitted else {}),
            "events": _by_name(self.events) | {"metrics": metrics},
            "models": [model and [model.predicted, list(model.expected)] for model in self.models],
        }

    @classmethod
    def from_json(cls, saved: Mapping[str, Any]) -> "Settings":
        """Raises what `storage.read_archive` takes for damage, if `saved` makes no sense."""
        metrics = tuple(map(_saved_metric, saved["events"]["metrics"]))
        settings = _from_names(
            cls,
            saved,
            events=_from_names(EventOptions, saved["events"], metrics=metrics),
            targets=tuple(saved["targets"]),
            models=tuple(model and Model(model[0], tuple(model[1])) for model in saved["models"]),
            estimators=_estimators(saved["estimators"], all(saved["models"])),
            fixed=_checked_parameters(saved["fixed"]),
            fitted=_saved_fitted(saved["fitted"]) if "fitted" in saved else None,
        )
        names("target", [target["name"] for target in settings.targets])
        names("target", [target["kind"] for target in settings.targets])
        names("target", settings.untagged_functions)
        if not settings.pairs or len(settings.models) != len(metrics):
            raise ValueError("no metric or no target")
        if settings.baseline not in (None, *range(len(settings.targets))):
            raise ValueError("a baseline that is no target")
        require_one_kind(settings)
        return settings

    def limited_to(self, estimator: Any) -> "Settings":
        """To report fewer estimators than were summed."""
        wanted = _estimators(estimator, all(self.models))
        if self.estimators and not set(wanted or ()) <= set(self.estimators):
            raise InputError(f"This summary holds only {', '.join(self.estimators)}.")
        return replace(self, estimators=wanted or self.estimators)

    def require_same(self, other: "Settings") -> None:
        if self != other:
            found = list(_differences("", self.to_json(), other.to_json()))
            raise InputError(
                "These summaries were made with different settings, so they cannot merge: "
                f"{'; '.join(found[:3])}."
            )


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


def _by_name(settings: Any) -> dict[str, Any]:
    found = {}
    for each in fields(settings):
        value = getattr(settings, each.name)
        default = each.default if each.default_factory is MISSING else each.default_factory()
        if each.name in _ALWAYS_SAVED or value != default:
            found[each.name] = list(value) if isinstance(value, tuple) else value
    return found


def _from_names(kind: Any, saved: Mapping[str, Any], **rebuilt: Any) -> Any:
    if unknown := saved.keys() - {each.name for each in fields(kind)}:
        raise InputError(
            f"This summary has the setting {min(unknown)!r:.60}, which only a later fastope "
            "knows. Upgrade fastope."
        )
    return kind(**{**saved, **rebuilt})


def _saved_fitted(saved: Mapping[str, Any]) -> Fitted:
    return _from_names(Fitted, saved, context=list(names("context", saved["context"])))


def _saved_metric(saved: Mapping[str, Any]) -> Metric:
    metric = _from_names(Metric, saved, low=float(saved["low"]), high=float(saved["high"]))
    if not (one_name("metric", metric.name) and metric.low < metric.high):
        raise ValueError("an empty range")
    return metric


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


def _differences(name: str, one: Any, other: Any) -> Iterator[str]:
    if isinstance(one, dict) and isinstance(other, dict):
        for key in one | other:
            label = f"{key} end of range" if key in ("low", "high") else key
            label = f"{name} {label}" if name not in ("", "events") else label
            yield from _differences(label, one.get(key), other.get(key))
    elif name in ("metrics", "targets") and len(one) == len(other):
        for pair in zip(one, other, strict=True):
            yield from _differences(name[:-1], *pair)
    elif one != other:
        if name in ("metrics", "targets"):
            one, other = ([item["name"] for item in items] for items in (one, other))
        yield f"{name} is {one!r} in one and {other!r} in the other"
