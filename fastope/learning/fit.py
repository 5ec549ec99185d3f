"""What `learn` returns: the policy, and what is known of its value."""

from copy import copy
from dataclasses import dataclass, field
from decimal import ROUND_CEILING, ROUND_FLOOR
from typing import Any, NamedTuple

from fastope.events.options import Metric
from fastope.formatting import amount, confidence, interval
from fastope.policies.base import Policy
from fastope.policies.linear import GaussianPolicy, MixedLogitPolicy


class Training(NamedTuple):
    policy: Policy
    objective: str
    details: dict[str, float]  # the penalty, α, λ, KL and the bound, as far as they apply
    prior: Policy | None = None


@dataclass(frozen=True)
class Certificate:
    """Values are in the metric's units. The estimates are those of `evaluate`, on the hold-out."""

    metric: Metric
    certifying_rows: int
    certified: float | None = None
    """The guaranteed worst case of the policy's value: the lowest reward or highest cost."""
    certified_lift: float | None = None
    """The guaranteed worst case of the policy's value minus the logger's."""
    value: dict[str, Any] | None = None
    lift: dict[str, Any] | None = None
    logging: dict[str, Any] | None = None
    absent: dict[str, str] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)
    estimated_lift: float | None = None  # on the hold-out, or on the training rows
    # With an open range: the cap's `value`, the `share` above it, and `certified_lift` under it.
    cap: dict[str, float] | None = None

    @property
    def certified_better(self) -> bool:
        """With an open range, this is about the metric cut at the cap that the result states."""
        lift = self.cap["certified_lift"] if self.cap else self.certified_lift
        return lift is not None and lift * self.metric.unit > 0

    @property
    def looks_worse(self) -> bool:
        """Whether the policy's estimated value is worse than the logger's."""
        return (self.estimated_lift or 0) / self.metric.unit < -1e-12 and not self.certified_better


@dataclass(frozen=True, kw_only=True)
class Fit(Certificate):
    """A learned policy, with its certificate."""

    policy: Policy
    prior: Policy | None
    """The prior of a PAC-Bayes certificate: the one given, or the one fitted to the logger."""
    objective: str
    details: dict[str, float]
    certificate: str
    delta: float
    seed: int
    rows: int
    training_rows: int
    skipped: int
    passes: int  # over the rows

    def to_dict(self) -> dict[str, Any]:
        policy = self.policy
        sigma = policy.sigma if isinstance(policy, GaussianPolicy | MixedLogitPolicy) else None
        return {
            **self._fields("certified", "certified_lift", "certified_better", "looks_worse"),
            **self._fields("cap", "certificate", "delta"),
            "metric": self.metric.name,
            "higher_is_better": self.metric.higher_is_better,
            **self._fields("value", "lift", "logging"),
            **self._fields("rows", "training_rows", "certifying_rows", "skipped"),
            "policy": policy.family,
            "explore": policy.explore,
            "actions": len(policy.source.catalogue or policy.actions) or None,
            "features": policy.encoding.width,
            "categorical": self._categorical(),
            "sigma": sigma,
            "objective": self.objective,
            **dict.fromkeys(("penalty", "alpha", "lam", "kl", "bound")),
            **{name: x if isinstance(x, int) else float(x) for name, x in self.details.items()},
            **self._fields("passes", "seed", "warnings", "absent"),
        }

    def __str__(self) -> str:
        sections = [[self._headline()], self._figures(), self._method(), self._notes()]
        return "\n\n".join("\n".join(lines) for lines in sections if lines)

    __repr__ = __str__

    def _fields(self, *names: str) -> dict[str, Any]:
        return {name: copy(getattr(self, name)) for name in names}

    def _categorical(self) -> list[str]:
        columns = (*self.policy.encoding.columns, *self.policy.source.item_columns)
        return [column.name for column in columns if column.is_category]

    def _headline(self) -> str:
        if self.certified_better and (cap := self.cap):
            return (
                f"The policy is certified better than the logger, with values capped at "
                f"{amount(cap['value'], 4)}, which leaves out {cap['share']:.1%} of the total."
            )
        if self.certified_better:
            return "The policy is certified better than the logger."
        worse = ": it looks worse" * self.looks_worse
        return f"The policy is NOT certified better than the logger{worse}."

    def _figures(self) -> list[str]:
        worst = "at least" if self.metric.higher_is_better else "at most"
        sure = confidence(self.delta)
        safely = ROUND_FLOOR if self.metric.unit > 0 else ROUND_CEILING
        lines = []
        for label, estimate, certified, signed in (
            (f"Policy's {self.metric.name!r}", self.value, self.certified, False),
            ("Lift over the logger", self.lift, self.certified_lift, True),
            (f"Logger's {self.metric.name!r} on the hold-out", self.logging, None, False),
        ):
            bound = amount(certified, 4, signed=signed, rounding=safely)
            facts = [] if certified is None else [f"{worst} {bound} ({sure} sure)"]
            if estimate and estimate["value"] is not None:
                facts.append(f"estimated {amount(estimate['value'], 4, signed=signed)}")
                if estimate.get("ci") and certified is None:
                    facts.append(f"{sure} confidence interval {interval(estimate['ci'])}")
            lines += [f"{label}: {', '.join(facts)}"] * bool(facts)
        return lines

    def _method(self) -> list[str]:
        policy = self.policy
        count = len(policy.source.catalogue or policy.actions)
        noun = "items" if policy.source.has_items else "actions"
        plays = f"{count:,} {noun}" if count else "the rows' own items"
        details = "".join(
            f", {name.replace('_', ' ')} {value:{',' if isinstance(value, int) else '.3g'}}"
            for name, value in self.details.items()
        )
        judged = f"Judged on {self.certifying_rows:,} other events, held out"
        categories = ", ".join(map(repr, self._categorical()))
        return [
            f"A {policy.family} policy of {plays} and {policy.encoding.width:,} features"
            + f" (categories from {categories})" * bool(categories)
            + f", which explores in {100 * policy.explore:g}% of rows" * bool(policy.explore),
            f"Trained on {self.training_rows:,} events: objective {self.objective}{details}",
            judged if self.certificate == "holdout" else "Judged on the same events, by PAC-Bayes",
        ]

    def _notes(self) -> list[str]:
        reasons = dict.fromkeys(self.absent.values())
        return [*reasons, *(f"Warning: {warning}" for warning in self.warnings)]
