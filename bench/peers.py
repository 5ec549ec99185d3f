"""What DuckDB and Polars compute in place of `fastope.evaluate`, in the forms that can be fastest.

A peer takes fastope's options and checks no input. For a whole report it computes only IPS, SNIPS,
diagnostics and 21 α with their variances; on a full log, only the bound's B and S at one α.
"""

import math
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

from bench import softmax
from bench.engines import DuckDB, Engine, Expression, Polars

ALPHAS = [j / 20 for j in range(21)]
BOUND_ALPHA = 0.7
MODEL_PARAMS = {"smoothed_dr": 0.7, "switch_dr": 4.0, "shrunk_dr": 64.0, "harmonic_dr": 0.1}

# Keyed by metric, segment, target and quantity.
Answers = dict[tuple[str, Any, str, str], float]
Options = Mapping[str, Any]


@dataclass(frozen=True)
class Peer:
    """One engine and one form of the query.

    Each p^-α comes from the last by one product. A `sparse` peer sums those terms over rewarded
    rows alone, in a second scan. A lone power comes from `pow`, or from the `exp` of a logarithm.
    """

    engine: Engine
    power: str = "exp"
    sparse: bool = False

    def __str__(self) -> str:
        memory = "" if self.engine.streams else " in memory"
        form = ", pow" * (self.power == "pow") + ", rewarded rows" * self.sparse
        return f"{self.engine.name}{memory}{form}"

    def evaluate(self, source: Any, options: Options, full: bool = False) -> Answers:
        frame = self.engine.scan(source)
        return _bound(self, frame) if full else _Query(self, frame, options).run()

    def raised(self, p: Expression, log_p: Expression, exponent: float) -> Expression:
        return p.pow(exponent) if self.power == "pow" else (log_p * exponent).exp()


def peers(options: Options, full: bool, threads: int) -> list[Peer]:
    """The candidates. A benchmark times them all, and the fastest is its peer."""
    forms = [("exp", False)]
    if full:
        forms.append(("pow", False))
    elif options.get("estimator") != ["ips"]:
        forms.append(("exp", True))
    engines = [DuckDB(threads), Polars("streaming", threads), Polars("in-memory", threads)]
    return [Peer(engine, *form) for engine in engines for form in forms]


class _Query:
    """The sums of a scalar log. Those in `self.terms` get a mean and a standard error."""

    def __init__(self, peer: Peer, frame: Any, options: Options) -> None:
        self.peer, self.engine, self.options = peer, peer.engine, options
        self.estimator = options.get("estimator", [None])[0]
        self.metrics = listed(options.get("successes") or options.get("reward", "reward"))
        self.p = self._number("propensity")
        scale = options.get("count") or options.get("weight") or options.get("trials")
        self.scale = self._number(scale) if scale else None
        # Only a row's successes add to a term, each with a reward of 1.
        self.hits = self._number(options["successes"]) if "successes" in options else None
        skip = options.get("on_invalid") == "skip"
        self.frame = self.engine.keep(frame, self.p.is_finite()) if skip else frame
        self.targets = self._targets()

    def run(self) -> Answers:
        frames = self._frames()
        by = self.options.get("by")
        sums: dict[Any, dict[str, float]] = {}
        for rows in self.engine.collect(*frames):
            for row in rows:
                sums.setdefault(row.pop(by, None), {}).update(row)
        return {
            (metric, segment, target, quantity): value
            for segment, totals in sums.items()
            for metric in self.metrics
            for target in self.targets
            for quantity, value in self._finish(totals, metric, target)
        }

    def _frames(self) -> list[Any]:
        rows = self.engine.count() if self.scale is None else self.scale.sum()
        if self.estimator == "ips":
            sums = {name: self._total(term) for name, term in self._weighted().items()}
            return [self._aggregate(self.frame, {}, {"n": rows} | sums)]
        terms, sums = self._unsmoothed()
        sums["n"] = rows
        if not self.peer.sparse:
            frame, curve = self._curve(self.frame, self.metrics)
            return [self._aggregate(frame, terms | curve, sums)]
        rewarded = {m: self.engine.keep(self.frame, self._number(m).ne(0)) for m in self.metrics}
        curves = [self._curve(frame, [metric]) for metric, frame in rewarded.items()]
        parts = [(self.frame, terms, sums), *((frame, curve, {}) for frame, curve in curves)]
        return [self._aggregate(*part) for part in parts]

    def _weighted(self) -> dict[str, Expression]:
        return {
            f"{metric}/{name}/ips": self._rewarded(t / self.p, metric)
            for metric in self.metrics
            for name, t in self.targets.items()
        }

    def _unsmoothed(self) -> tuple[dict[str, Expression], dict[str, Expression]]:
        terms, sums = self._weighted(), {}
        for name, t in self.targets.items():
            w = t / self.p
            sums[f"{name}/w"] = self._scaled(w).sum()
            sums[f"{name}/ww"] = self._scaled(w * w).sum()
            sums[f"{name}/max"] = w.max()
        return terms | (self._modelled() if "predicted" in self.options else {}), sums

    def _modelled(self) -> dict[str, Expression]:
        """The doubly robust family, each at one parameter, for one target."""
        ((name, t),), (metric,) = self.targets.items(), self.metrics
        w, m = t / self.p, self._number(self.options["expected"][0])
        residual = self._number(metric) - self._number(self.options["predicted"])
        alpha, tau, shrink, lam = MODEL_PARAMS.values()
        weights = {
            "dr": w,
            "smoothed_dr": t * self.peer.raised(self.p, self.p.log(), -alpha),
            "switch_dr": w * self.engine.number(w <= tau),
            "shrunk_dr": w * shrink / (w * w + shrink),
            "harmonic_dr": w / (w * lam + (1 - lam)),
        }
        terms = {"dm": m} | {key: m + weight * residual for key, weight in weights.items()}
        return {f"{metric}/{name}/{key}": term for key, term in terms.items()}

    def _curve(self, frame: Any, metrics: list[str]) -> tuple[Any, dict[str, Expression]]:
        engine, column = self.engine, self.engine.column
        gains = {
            f"{metric}/{name}": self._rewarded(t, metric)
            for metric in metrics
            for name, t in self.targets.items()
        }
        between = ALPHAS[1:-1]
        first = self.peer.raised(self.p, self.p.log(), -between[0])
        frame = engine.define(frame, gains | {f"^{between[0]}": first})
        for last, alpha in pairwise(between):
            step = column(f"^{last}") * column(f"^{between[0]}")
            frame = engine.define(frame, {f"^{alpha}": step})
        terms = {f"{key}/{a}": column(key) * column(f"^{a}") for key in gains for a in between}
        # At α = 1 the term is that of IPS.
        return frame, terms | {f"{key}/0.0": column(key) for key in gains}

    def _aggregate(
        self, frame: Any, terms: dict[str, Expression], sums: dict[str, Expression]
    ) -> Any:
        engine, column = self.engine, self.engine.column
        by, cluster = self.options.get("by"), self.options.get("cluster")
        if terms:
            frame = engine.define(frame, terms)
        totals = {name: self._total(column(name)) for name in terms}
        if cluster:
            frame = engine.aggregate(frame, totals | sums, cluster)
            sums = {n: column(n).max() if n.endswith("/max") else column(n).sum() for n in sums}
        squares = {f"{name}/2": self._total(column(name) * column(name)) for name in terms}
        return engine.aggregate(frame, totals | squares | sums, by)

    def _finish(
        self, totals: dict[str, float], metric: str, target: str
    ) -> Iterator[tuple[str, float]]:
        n, prefix = float(totals["n"]), f"{metric}/{target}/"
        # Errors under weights and clusters are summed, but fastope's differ by design.
        with_errors = not {"weight", "cluster"} & self.options.keys()
        for key in [key for key in totals if key.startswith(prefix) and not key.endswith("/2")]:
            name, total = key.removeprefix(prefix), totals[key] or 0.0
            yield name, total / n
            if with_errors and total and f"{key}/2" in totals:
                yield f"{name} stderr", math.sqrt((totals[f"{key}/2"] - total**2 / n) / (n - 1) / n)
        if self.estimator is None:
            weight = totals[f"{target}/w"]
            yield "snips", totals[f"{prefix}ips"] / weight
            yield "mean_weight", weight / n
            yield "max_weight", totals[f"{target}/max"]
            if with_errors:
                yield "ess", weight**2 / totals[f"{target}/ww"]
            if "predicted" in self.options:
                modelled = totals[f"{prefix}dm"]
                yield "sndr", modelled / n + (totals[f"{prefix}dr"] - modelled) / weight

    def _targets(self) -> dict[str, Expression]:
        engine, options = self.engine, self.options
        if "target_uniform" in options:
            return {"uniform": engine.number(1 / options["target_uniform"])}
        if name := options.get("target_action"):
            t = engine.number(engine.column(name).eq(engine.column("action")))
            epsilon = options.get("epsilon")
            return {name: t * (1 - epsilon) + epsilon / options["actions"] if epsilon else t}
        if name := options.get("target_scores"):
            chance = engine.element(name, "action").exp() / engine.total_exp(name)
            self.frame = engine.define(self.frame, {"softmax": chance})
            return {name: engine.column("softmax")}
        if policy := options.get("target_policy"):
            frame, odds = softmax.with_odds(engine, self.frame, policy)
            chance = engine.choose("action", odds) / softmax.total(odds)
            self.frame = engine.define(frame, {"softmax": chance})
            return {policy.stem: engine.column("softmax")}
        if table := options.get("target_table"):
            self.frame = engine.join(self.frame, table, "action")
            return {table.stem: engine.column("probability")}
        return {name: self._number(name) for name in listed(options.get("target", "target"))}

    def _number(self, name: str) -> Expression:
        return self.engine.number(self.engine.column(name))

    def _scaled(self, term: Expression) -> Expression:
        return term if self.scale is None else term * self.scale

    def _rewarded(self, factor: Expression, metric: str) -> Expression:
        return factor * self._number(metric) if self.hits is None else factor

    def _total(self, term: Expression) -> Expression:
        return (self._scaled(term) if self.hits is None else term * self.hits).sum()


def _bound(peer: Peer, frame: Any) -> Answers:
    """B and S of a full log, with one power for each probability."""
    engine, column = peer.engine, peer.engine.column
    cells = engine.explode(frame, {"p": "propensity", "t": "target"})
    p, t, power = column("p"), column("t"), column("power")
    cells = engine.define(cells, {"power": peer.raised(p, p.log(), 1 - BOUND_ALPHA)})
    over_cells = {"kept": (t * power).sum(), "spread": (t * power * power / p).sum()}
    p, t = engine.element("propensity", "action"), engine.element("target", "action")
    logged = t * column("reward") * column("reward") * peer.raised(p, p.log(), -2 * BOUND_ALPHA)
    over_rows = {"n": engine.count(), "logged": logged.sum()}
    (first,), (second,) = engine.collect(
        engine.aggregate(cells, over_cells), engine.aggregate(frame, over_rows)
    )
    bias = 1 - first["kept"] / second["n"]
    variance = (first["spread"] + second["logged"]) / second["n"]
    return {("reward", None, "target", "bias"): bias, ("reward", None, "target", "S"): variance}


def listed(names: str | Iterable[str]) -> list[str]:
    return [names] if isinstance(names, str) else list(names)


def report_answers(report: Mapping[str, Any]) -> Answers:
    """The numbers of a fastope report, keyed as a peer's are."""
    answers: Answers = {}
    for metric, whole in report.get("metrics", {report.get("metric"): report}).items():
        segments = {next(iter(group["key"].values())): group for group in whole.get("groups") or []}
        for segment, part in ({None: whole} | segments).items():
            for name, target in part["targets"].items():
                answers |= {(metric, segment, name, k): v for k, v in _quantities(target).items()}
    return answers


def _quantities(target: Mapping[str, Any]) -> dict[str, float]:
    curve = {str(round(float(point["alpha"]), 2)): point for point in target.get("curve") or []}
    estimates = {name: entry for name, entry in (curve | target["estimates"]).items() if entry}
    bound = curve.get(str(BOUND_ALPHA), {})
    return {
        **(target.get("diagnostics") or {}),
        **{name: entry["value"] for name, entry in estimates.items()},
        **{f"{name} stderr": entry.get("stderr") for name, entry in estimates.items()},
        "bias": bound.get("bias"),
        "S": bound.get("variance"),
    }
