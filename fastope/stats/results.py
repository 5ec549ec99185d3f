"""Typed results. Their attributes are the keys of the JSON."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, fields
from functools import cache
from itertools import repeat
from typing import Any, Literal, TypeVar

import numpy as np

from fastope.options.fitting import Fitted

Row = TypeVar("Row")
Ends = list[float]  # low, high
OpenEnds = list[float | None]  # an end is None where the range is open
Verdict = Literal["better", "likely better", "undecided", "likely worse", "worse"]
GuardrailVerdict = Literal["holds", "likely holds", "undecided", "likely fails", "fails"]
# For a field that the JSON leaves out when it is None.
OPTIONAL = {"optional": True}


class Rows(Sequence[Row]):
    """A list of results that are kept as one array, in which NaN stands for None."""

    __slots__ = "_kind", "array"

    def __init__(self, kind: type[Row], array: np.ndarray) -> None:
        self._kind, self.array = kind, array

    def __len__(self) -> int:
        return len(self.array)

    def __getitem__(self, place: Any) -> Any:
        return list(self)[place]

    def __iter__(self) -> Iterator[Row]:
        return (self._kind(**row) for row in self.to_json())

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Sequence) and list(self) == list(other)

    def __repr__(self) -> str:
        return repr(list(self))

    def to_json(self) -> list[dict[str, Any]]:
        kinds, names, columns = fields(self._kind), [], []  # type: ignore[arg-type]
        for kind, values in zip(kinds, self.array.T, strict=False):
            if not (kind.metadata and np.isnan(values).all()):
                values = values.astype(np.int64) if kind.type is int else values
                names.append(kind.name)
                columns.append([None if x != x else x for x in values.tolist()])
        return list(map(dict, map(zip, repeat(names), zip(*columns, strict=True))))


@dataclass(slots=True)
class Estimate:
    """It has either a normal interval, `ci`, or the parameter of its smoothing."""

    value: float
    stderr: float | None
    ci: Ends | None = None
    alpha: float | None = field(default=None, metadata=OPTIONAL)
    beta: float | None = field(default=None, metadata=OPTIONAL)
    tau: float | None = field(default=None, metadata=OPTIONAL)
    gamma: float | None = field(default=None, metadata=OPTIONAL)
    lam: float | None = field(default=None, metadata=OPTIONAL)

    @property
    def parameter(self) -> tuple[str, float] | None:
        """Its name and value."""
        given = ((name, getattr(self, name)) for name in _names(Estimate)[1])
        return next(((name, value) for name, value in given if value is not None), None)


@dataclass(slots=True)
class Difference:
    """The target's value minus the baseline's."""

    value: float
    stderr: float | None
    ci: Ends | None
    interval: OpenEnds | None


@dataclass(slots=True)
class Relative:
    """As a share of the size of the baseline's value."""

    value: float
    ci: Ends | None


@dataclass(slots=True)
class Lift(Difference):
    relative: Relative | None


@dataclass(slots=True)
class Cap:
    """With an open range, the verdict is about the metric cut at `value`."""

    value: float
    share: float  # of the logged total, that the cut removes
    lift: Difference


@dataclass(slots=True)
class LoggerResult:
    value: float
    stderr: float | None
    ci: Ends | None
    interval: OpenEnds | None
    absent: dict[str, str]


@dataclass(slots=True)
class PacBayes:
    alpha: float
    lam: float
    kl: float
    estimate: float
    bias: float
    variance: float
    radius: float
    interval: OpenEnds | None


@dataclass(slots=True)
class CurvePoint:
    alpha: float
    value: float
    stderr: float | None
    bias: float | None = field(default=None, metadata=OPTIONAL)
    variance: float | None = field(default=None, metadata=OPTIONAL)


@dataclass(slots=True)
class WeightBin:
    low: float
    high: float
    rows: int
    weight: float


@dataclass(slots=True)
class Position:
    """Of a ranked list, from 1. There are no values where a list has one reward."""

    position: int
    rows: int
    value: float | None
    logging: float | None
    ess: float


@dataclass(slots=True)
class Diagnostics:
    ess: float
    mean_weight: float
    mean_weight_stderr: float | None
    max_weight: float
    max_weight_share: float | None
    overlapping_rows: int
    rewarded_rows: int
    unsupported_mass: float | None
    low_overlap_mass: float | None = field(default=None, metadata=OPTIONAL)  # if p was fitted


@dataclass(slots=True)
class Guardrail:
    """Losses are shares of the baseline's value."""

    margin: float
    worst_loss: float | None  # that the guaranteed intervals allow; below 0 for a gain
    verdict: GuardrailVerdict


@dataclass(slots=True, kw_only=True)
class TargetResult:
    """`absent` gives the reason for each None, under a path such as "ips.ci"."""

    value: float | None = None
    estimator: str | None = None
    stderr: float | None = None
    ci: Ends | None = None
    estimates: dict[str, Estimate | None]
    interval: OpenEnds | None = None
    lift: Lift | None = None
    lift_dr: Estimate | None = field(default=None, metadata=OPTIONAL)
    cap: Cap | None = field(default=None, metadata=OPTIONAL)
    verdict: Verdict | None = None
    guardrail: Guardrail | None = field(default=None, metadata=OPTIONAL)
    rows_needed: int | None = None
    pac_bayes: PacBayes | None = None
    curve: Sequence[CurvePoint] | None = None
    weights: Sequence[WeightBin] | None = field(default=None, metadata=OPTIONAL)
    positions: Sequence[Position] | None = field(default=None, metadata=OPTIONAL)
    # The start of the latest period, if that shows the target to be worse.
    vetoed_by: str | None = field(default=None, metadata=OPTIONAL)
    diagnostics: Diagnostics
    warnings: list[str]
    absent: dict[str, str]

    @property
    def judged_lift(self) -> Difference | None:
        """The lift that the verdict is about."""
        return self.cap.lift if self.cap else self.lift


@dataclass(slots=True)
class Checks:
    """Of logged propensities. Action counts are None unless the action column was read."""

    mean_weight: Literal["passed", "failed"] | None
    action_counts: Literal["passed", "failed"] | None


@dataclass(slots=True)
class SharedBound:
    """Worst ends that hold for all targets at once."""

    value: float | None
    lift: float | None


@dataclass(slots=True)
class Group:
    key: dict[str, Any]
    rows: int
    logging: LoggerResult
    targets: dict[str, TargetResult]


@dataclass(slots=True)
class Period(Group):
    start: str  # in ISO 8601 and UTC; `key` holds it too


@dataclass(kw_only=True)
class MetricResult:
    rows: int
    skipped: int
    ignored: dict[str, int]
    metric: str
    higher_is_better: bool
    range: OpenEnds
    delta: float
    baseline: str
    guardrail: float | None = field(default=None, metadata=OPTIONAL)  # its margin
    assumption: str | None = field(default=None, metadata=OPTIONAL)  # of the kind of log
    fitted: Fitted | None = field(default=None, metadata=OPTIONAL)
    checks: Checks
    logging: LoggerResult
    targets: dict[str, TargetResult]
    ranking: list[str]
    recommended: str | None = None
    likely_best: str | None = None
    shared_bounds: dict[str, SharedBound]
    groups: list[Group]
    periods: list[Period]

    baseline_is_target = False  # a target too may be named "logger"

    def is_baseline(self, name: str) -> bool:
        return self.baseline_is_target and name == self.baseline

    def baseline_value(self, within: "Group | MetricResult") -> float | None:
        return (within.targets[self.baseline] if self.baseline_is_target else within.logging).value


@dataclass(kw_only=True)
class RatioResult(MetricResult):
    """Its `metric` is its own name. A value is None where the denominator is 0."""

    numerator: str
    denominator: str


@dataclass
class Evaluation:
    """`recommended` and `likely_best` must pass in every metric and guardrail."""

    metrics: dict[str, MetricResult]
    ratios: dict[str, RatioResult]
    recommended: str | None
    likely_best: str | None

    @property
    def reports(self) -> list[MetricResult]:
        return [*self.metrics.values(), *self.ratios.values()]


def json_members(result: Any) -> Any:
    """One level of a result as a dict or a list. It serves as `default` for `json.dumps`."""
    if type(result) is Rows:
        return result.to_json()
    names, optional = _names(result.__class__)
    members = {name: getattr(result, name) for name in names}
    for name in optional:
        if members[name] is None:
            del members[name]
    if isinstance(result, Estimate) and len(members) > 3:
        del members["ci"]
    return members


def to_json(result: Any) -> Any:
    """A copy made of dicts and lists."""
    if result is None or isinstance(result, (float, str, int)):
        return result
    if isinstance(result, list):
        return list(map(to_json, result))
    if isinstance(result, dict):
        return dict(zip(result, map(to_json, result.values()), strict=True))
    return result.to_json() if type(result) is Rows else to_json(json_members(result))


@cache
def _names(kind: Any) -> tuple[list[str], list[str]]:
    """Of all its fields, and of the optional ones."""
    return [f.name for f in fields(kind)], [f.name for f in fields(kind) if f.metadata]
