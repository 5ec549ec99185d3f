"""What a summary was made with. Only summaries with equal settings merge."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import MISSING, asdict, dataclass, field, fields
from functools import cached_property
from typing import Annotated, Any, NamedTuple

from fastope.errors import InputError, flag
from fastope.events.options import EventOptions, Metric
from fastope.kinds.traits import Traits, row_metrics, traits_of
from fastope.options.checks import (
    names,
    one_name,
    require_at_most_one,
    require_distinct,
    require_owners,
)
from fastope.options.evaluation import SumOptions
from fastope.options.fitting import Fitted
from fastope.options.kinds import KindOptions, require_slate_options
from fastope.options.periods import USUAL_PERIOD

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

    def __post_init__(self) -> None:
        super().__post_init__()
        self._check_ratios()
        self._check_kind()
        self._check_slate()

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
            estimators=names("estimator", saved["estimators"]) or None,
            fixed=dict(saved["fixed"]),
            fitted=_saved_fitted(saved["fitted"]) if "fitted" in saved else None,
        )
        names("target", [target["name"] for target in settings.targets])
        names("target", [target["kind"] for target in settings.targets])
        names("target", settings.untagged_functions)
        if not settings.pairs or len(settings.models) != len(metrics):
            raise ValueError("no metric or no target")
        if settings.baseline not in (None, *range(len(settings.targets))):
            raise ValueError("a baseline that is no target")
        return settings

    def require_same(self, other: "Settings") -> None:
        if self != other:
            found = list(_differences("", self.to_json(), other.to_json()))
            raise InputError(
                "These summaries were made with different settings, so they cannot merge: "
                f"{'; '.join(found[:3])}."
            )

    def _check_ratios(self) -> None:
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

    def _check_kind(self) -> None:
        kinds = "slate", "density", "item_group"
        require_at_most_one(self, *kinds)
        require_owners(self, slots="slate", bandwidth="density", action_range="density")
        if self.fitted and (kind := next((each for each in kinds if getattr(self, each)), None)):
            raise InputError(
                f"A fitted model is of one action in a row, so it takes no {flag(kind)}."
            )
        if bool(self.item_group) != bool(self.item_groups_hash):
            raise InputError("--item-group names a column of --items, which is not given.")

    def _check_slate(self) -> None:
        require_slate_options(self)
        if self.examination and (self.slots or 0) > len(self.examination):
            raise InputError(f"--examination needs a number for each of the {self.slots} slots.")
        if self.slate and self.events.trials:
            raise InputError(
                "A row of --trials is one action, so it takes no --slate. Use --count."
            )
        if self.slate in ("additive", "position") and self.max_weight:
            raise InputError(f"--slate {self.slate} takes no --max-weight.")
        if self.slate == "position" and any(self.models):
            raise InputError(
                "--slate position has no doubly robust form, so it takes no --predicted."
            )
        if self.slate == "whole" and any(each and not each.expected for each in self.models):
            raise InputError(
                "A slot's probabilities are given the logged slots above, so --slate whole needs "
                "--expected: the mean prediction over the target's own lists. Or use --slate "
                "cascade."
            )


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
