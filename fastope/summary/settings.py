"""What a summary was made with. Only summaries with equal settings merge."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any, NamedTuple, TypedDict

from fastope.errors import InputError, require_choice
from fastope.events.options import (
    ByMetric,
    EventOptions,
    Metric,
    Names,
    by_metric,
    names,
    number,
    one_name,
    require_distinct,
)
from fastope.summary.terms import ESTIMATORS, MODEL_ESTIMATORS, TERMS

# A weight may pass the declared maximum by this share, as it does when stored as float32.
MAX_WEIGHT_TOLERANCE = 1e-6


class SummaryArguments(TypedDict, total=False):
    estimator: Names | None
    by: Names | None
    predicted: ByMetric[str] | None
    expected: ByMetric[Names] | None
    max_weight: float | None


class Model(NamedTuple):
    """A reward model: a list column, or a number column with one of `expected` for each target."""

    predicted: str
    expected: tuple[str, ...]


@dataclass(frozen=True)
class Settings:
    events: EventOptions
    targets: tuple[dict[str, Any], ...]  # identities
    models: tuple[Model | None, ...]  # one for each metric
    by: tuple[str, ...]
    max_weight: float | None
    estimators: tuple[str, ...] | None  # None for the whole report
    # Under clusters, the parameters whose estimates get a standard error.
    fixed: dict[str, float]

    @property
    def pairs(self) -> int:
        """Sums are kept for each metric and, within it, for each target."""
        return len(self.events.metrics) * len(self.targets)

    @property
    def untagged_functions(self) -> list[str]:
        return [t["name"] for t in self.targets if t["kind"] == "function" and not t["version"]]

    def to_json(self) -> dict[str, Any]:
        events = asdict(self.events)
        # JSON has no infinity, and the text of a float keeps all of it.
        events["metrics"] = [
            metric | {"low": repr(metric["low"]), "high": repr(metric["high"])}
            for metric in events["metrics"]
        ]
        return {
            "events": events,
            "targets": list(self.targets),
            "models": [model and [model.predicted, list(model.expected)] for model in self.models],
            "by": list(self.by),
            "max_weight": self.max_weight,
            "estimators": self.estimators and list(self.estimators),
            "fixed": self.fixed,
        }

    @classmethod
    def from_json(cls, saved: Mapping[str, Any]) -> "Settings":
        """Raises what `storage.read_archive` takes for damage, if `saved` makes no sense."""
        metrics = tuple(_saved_metric(**metric) for metric in saved["events"]["metrics"])
        settings = cls(
            EventOptions(**saved["events"] | {"metrics": metrics}),
            tuple(saved["targets"]),
            tuple(model and Model(model[0], tuple(model[1])) for model in saved["models"]),
            names("by", saved["by"]),
            _max_weight(saved["max_weight"]),
            _estimators(saved["estimators"], all(saved["models"])),
            {name: TERMS[name].checked(name, value) for name, value in saved["fixed"].items()},
        )
        names("target", [target["name"] for target in settings.targets])
        names("target", [target["kind"] for target in settings.targets])
        names("target", settings.untagged_functions)
        if not settings.pairs or len(settings.models) != len(metrics):
            raise ValueError("no metric or no target")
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
    given: SummaryArguments,
    parameters: Mapping[str, float],
) -> Settings:
    models = _models([metric.name for metric in events.metrics], len(targets), given)
    by = names("by", given.get("by"))
    require_distinct("segment column", by)
    return Settings(
        events,
        tuple(targets),
        models,
        by,
        _max_weight(given.get("max_weight")),
        _estimators(given.get("estimator"), all(models)),
        {name: parameters[name] for name in TERMS if events.cluster and name in parameters},
    )


def _saved_metric(name: str, low: str, high: str, **rest: Any) -> Metric:
    metric = Metric(names("metric", name)[0], low=float(low), high=float(high), **rest)
    if not metric.low < metric.high:
        raise ValueError("an empty range")
    return metric


def _max_weight(value: Any) -> float | None:
    return None if value is None else number("max_weight", value, 1, math.inf, "[)")


def _estimators(given: Any, has_model: bool) -> tuple[str, ...] | None:
    wanted = names("estimator", given)
    for name in wanted:
        require_choice("estimator", name, ESTIMATORS)
        if name in MODEL_ESTIMATORS and not has_model:
            raise InputError(f"The estimator {name!r} needs a reward model: give --predicted.")
    return tuple(name for name in ESTIMATORS if name in wanted) or None


def _models(
    metrics: Sequence[str], targets: int, given: SummaryArguments
) -> tuple[Model | None, ...]:
    predicted, expected = given.get("predicted"), given.get("expected")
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
