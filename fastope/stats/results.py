"""Typed results. Their attributes are the keys of the JSON."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import Field, dataclass, field, fields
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
_fields: Callable[[Any], tuple[Field[Any], ...]] = cache(fields)
_SCALARS = float, type(None), str, int


class Rows(Sequence[Row]):
    """A list of results that are kept as one array, in which NaN stands for None."""

    __slots__ = "_kind", "array"

    def __init__(self, kind: Callable[..., Row], array: np.ndarray) -> None:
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
        rows: list[dict[str, Any]] = [{} for _ in range(len(self))]
        for kind, values in zip(_fields(self._kind), self.array.T.tolist(), strict=False):
            if kind.type is int:
                values = map(int, values)
            elif math.isnan(sum(values)):
                if kind.metadata:
                    continue
                values = [None if math.isnan(value) else value for value in values]
            name = kind.name
            for row, value in zip(rows, values, strict=True):
                row[name] = value
        return rows


@dataclass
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


@dataclass
class Difference:
    """The target's value minus the baseline's."""

    value: float
    stderr: float | None
    ci: Ends | None
    interval: OpenEnds | None


@dataclass
class Relative:
    """As a share of the size of the baseline's value."""

    value: float
    ci: Ends | None


@dataclass
class Lift(Difference):
    relative: Relative | None


@dataclass
class Cap:
    """With an open range, the verdict is about the metric cut at `value`."""

    value: float
    share: float  # of the logged total, that the cut removes
    lift: Difference


@dataclass
class LoggerResult:
    value: float
    stderr: float | None
    ci: Ends | None
    interval: OpenEnds | None
    absent: dict[str, str]


@dataclass
class PacBayes:
    alpha: float
    lam: float
    kl: float
    estimate: float
    bias: float
    variance: float
    radius: float
    interval: OpenEnds | None


@dataclass
class CurvePoint:
    alpha: float
    value: float
    stderr: float | None
    bias: float | None = field(default=None, metadata=OPTIONAL)
    variance: float | None = field(default=None, metadata=OPTIONAL)


@dataclass
class WeightBin:
    low: float
    high: float
    rows: int
    weight: float


@dataclass
class Position:
    """Of a ranked list, from 1. There are no values where a list has one reward."""

    position: int
    rows: int
    value: float | None
    logging: float | None
    ess: float


@dataclass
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


@dataclass
class Guardrail:
    """Losses are shares of the baseline's value."""

    margin: float
    worst_loss: float | None  # that the guaranteed intervals allow; below 0 for a gain
    verdict: GuardrailVerdict


@dataclass
class TargetResult:
    """`absent` gives the reason for each None, under a path such as "ips.ci"."""

    value: float | None
    estimator: str | None
    stderr: float | None
    ci: Ends | None
    estimates: dict[str, Estimate | None]
    interval: OpenEnds | None
    lift: Lift | None
    lift_dr: Estimate | None = field(metadata=OPTIONAL)
    cap: Cap | None = field(metadata=OPTIONAL)
    verdict: Verdict | None
    guardrail: Guardrail | None = field(metadata=OPTIONAL)
    rows_needed: int | None
    pac_bayes: PacBayes | None
    curve: Sequence[CurvePoint] | None
    weights: Sequence[WeightBin] | None = field(metadata=OPTIONAL)
    positions: Sequence[Position] | None = field(metadata=OPTIONAL)
    # The start of the latest period, if that shows the target to be worse.
    vetoed_by: str | None = field(metadata=OPTIONAL)
    diagnostics: Diagnostics
    warnings: list[str]
    absent: dict[str, str]

    @property
    def judged_lift(self) -> Difference | None:
        """The lift that the verdict is about."""
        return self.cap.lift if self.cap else self.lift


@dataclass
class Checks:
    """Of logged propensities. Action counts are None unless the action column was read."""

    mean_weight: Literal["passed", "failed"] | None
    action_counts: Literal["passed", "failed"] | None

    @property
    def failed(self) -> bool:
        return "failed" in (self.mean_weight, self.action_counts)


@dataclass
class SharedBound:
    """Worst ends that hold for all targets at once."""

    value: float | None
    lift: float | None


@dataclass
class Group:
    key: dict[str, Any]
    rows: int
    logging: LoggerResult
    targets: dict[str, TargetResult]


@dataclass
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

    baseline_is_target = False  # a target too may be named "logger"; it is not in the JSON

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


def results(kind: Callable[..., Row], **columns: list[Any]) -> list[Row]:
    """A result for each entry of the columns. A field without a column is None."""
    return list(map(kind, *(columns.get(each.name, repeat(None)) for each in _fields(kind))))


def json_members(result: Any) -> Any:
    """One level of a result as a dict or a list. It serves as `default` for `json.dumps`."""
    if type(result) is Rows:
        return result.to_json()
    members = vars(result).copy()
    for name in _optional(result.__class__):
        if members[name] is None:
            del members[name]
    members.pop("baseline_is_target", None)
    if type(result) is Estimate and len(members) > 3:  # with a parameter
        del members["ci"]
    return members


def to_json(result: Any) -> Any:
    """A copy made of dicts and lists."""
    if type(result) is Rows:
        return result.to_json()
    if type(result) is list:
        return [each if isinstance(each, _SCALARS) else to_json(each) for each in result]
    members = result.copy() if type(result) is dict else json_members(result)
    for name, value in members.items():
        if not isinstance(value, _SCALARS):
            members[name] = to_json(value)
    return members


@cache
def _optional(kind: Any) -> list[str]:
    return [each.name for each in fields(kind) if each.metadata]
