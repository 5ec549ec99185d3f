"""What a guarantee costs beside a normal interval, and how many rows a verdict takes.

Logs are drawn as counts over a fixed set of contexts, so the truth and the best normal interval
are exact. The latter uses the best constant centre. `--rows` sets the size of the logs whose widths
are measured, and `--repeats` the number of logs in each search for a verdict.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import product
from statistics import NormalDist

import numpy as np
from scipy.special import logsumexp, softmax

import fastope
from bench.harness import Table, against, figure, parser, select

DELTA, POWER, ACTIONS = 0.05, 0.8, 10
_Z, _Z_POWER = NormalDist().inv_cdf(1 - DELTA / 2), NormalDist().inv_cdf(POWER)
RATES = {0.005: 3.0, 0.05: 2.4, 0.5: 2.4, 0.95: 2.4}  # and the widest that each interval may be
_FORECASTS = (0.005, -0.1, True), (0.5, 0.1, True), (0.05, 0.1, False), (0.05, -0.1, False)
Row = tuple[str, float, str, bool]  # what was measured, its figure, its target, and whether met


@dataclass(frozen=True)
class World:
    """Both policies' scores have a deviation of 0.5, so weights are light."""

    rate: float
    effect: float = 0.1  # the lift, as a share of the rarer outcome's rate
    contexts: int = 2000

    @cached_property
    def policies(self) -> np.ndarray:
        """The logger, the target, and a close relative of the target."""
        scores = 0.5 * np.random.default_rng(0).standard_normal((3, self.contexts, ACTIONS))
        scores[2] = scores[1] + scores[2] / 10
        return np.exp(scores) / np.exp(scores).sum(2, keepdims=True)

    @cached_property
    def means(self) -> np.ndarray:
        logger, target, _ = self.policies
        liked = np.sign(target - logger)
        liked -= (liked * logger).sum(1, keepdims=True)
        step = self.effect * min(self.rate, 1 - self.rate)
        return self.rate + step * liked / ((target - logger) * liked).sum(1).mean()

    @property
    def lift(self) -> float:
        return ((self.policies[1] - self.policies[0]) * self.means).sum(1).mean()

    def deviation(self, baseline: int = 0) -> float:
        """Of a row's term in the best normal interval."""
        logger, means = self.policies[0], self.means
        rho = (self.policies[1] - self.policies[baseline]) / logger
        squares = logger * rho**2 / self.contexts
        centre = (squares * means).sum() / squares.sum()
        mean = (logger * rho * means).sum(1).mean()
        return np.sqrt((squares * (means * (1 - 2 * centre) + centre**2)).sum() - mean**2)

    def logs(self, rows: int, runs: int = 1, *, full: bool = True) -> dict[str, np.ndarray]:
        cells = self.policies[0][..., None] * np.stack([1 - self.means, self.means], -1)
        counts = np.random.default_rng(rows).multinomial(rows, cells.ravel() / cells.sum(), runs)
        run, context, action, reward = counts.reshape(runs, *cells.shape).nonzero()
        log = {"run": run, "action": action, "reward": 1.0 * reward, "n": counts[counts > 0]}
        for name, table in zip(("propensity", "target", "close"), self.policies, strict=True):
            log[name] = table[context] if full else table[context, action]
        return log | {"context": context}

    def rows_for_verdict(self, runs: int, power: float, *, full: bool = True) -> int:
        """The number of rows at which this share of the runs has the right guaranteed verdict."""
        rows = self.normal_rows * 3
        for _ in range(4):
            ends = lift_intervals(self.logs(int(rows), runs, full=full))
            # The distance from the truth to the deciding end falls about as 1/√n.
            shortfall = np.quantile(1 - (ends / self.lift).min(1), power)
            rows *= max(shortfall, 0.1) ** 1.7
        return int(rows)

    @property
    def normal_rows(self) -> float:
        return ((_Z + _Z_POWER) * self.deviation() / self.lift) ** 2


def targets(log: dict[str, np.ndarray], **options: object) -> list[dict]:
    report = fastope.evaluate(log, count="n", by="run", delta=DELTA, **options)
    return [group["targets"]["target"] for group in report.to_dict()["groups"]]


def lift_intervals(log: dict[str, np.ndarray], **options: object) -> np.ndarray:
    return np.array([each["lift"]["interval"] or [-1, 1] for each in targets(log, **options)])


def identical_rows_intervals(log: dict[str, np.ndarray]) -> np.ndarray:
    """The lift's, from a scalar log, by bets that scale with the tested mean.

    They hold only if all rows have one distribution.
    """
    ranks, excess = np.arange(1, 81)[:, None], log["target"] / log["propensity"] - 1
    bets, prior = 2.0 ** (-ranks / 4), (ranks + 7.0) ** -1.5 / (np.arange(8.0, 128) ** -1.5).sum()
    starts = np.flatnonzero(np.diff(log["run"], prepend=-1))
    ends = []
    for gain in log["reward"], 1 - log["reward"]:
        y = 1 + excess * gain
        mean = np.add.reduceat(log["n"] * y, starts) / np.add.reduceat(log["n"], starts)
        log_v = np.log(mean) - 0.3
        for _ in range(10):  # Newton's method, from below
            stakes = bets * y / np.exp(log_v)[log["run"]]
            logs = np.add.reduceat(log["n"] * np.log1p(stakes - bets), starts, 1) + np.log(prior)
            falls = np.add.reduceat(log["n"] * stakes / (1 + stakes - bets), starts, 1)
            log_v += (logsumexp(logs, 0) + np.log(DELTA / 2)) / (softmax(logs, 0) * falls).sum(0)
        ends.append(np.expm1(log_v))
    return np.column_stack([ends[0], -ends[1]])


def _radius(found: list[dict]) -> float:
    return np.mean([np.ptp(each["lift"]["interval"]) for each in found]) / 2


def widths(rows: int, _: int) -> Iterator[Row]:
    for rate, most in RATES.items():
        world = World(rate)
        ratio = _radius(targets(world.logs(rows, 5))) / (_Z * world.deviation() / rows**0.5)
        yield f"Width over the best normal one, {rate:.1%} rewards", ratio, f"{most}", ratio <= most


def power(_: int, runs: int) -> Iterator[Row]:
    for effect, rate, sign in product((0.05, 0.1), RATES, (1, -1)):
        world = World(rate, sign * effect, contexts=200)
        ratio = world.rows_for_verdict(runs, POWER) / world.normal_rows
        kind = f"{rate:.1%} rewards, lift {world.effect:+.0%}"
        yield f"Rows for a verdict over a normal test's, {kind}", ratio, "4", ratio <= 4


def identical_rows(rows: int, runs: int) -> Iterator[Row]:
    """What it costs to drop the assumption of identical rows, and to share the prior."""
    widest = 0.0
    for rate, size in product(RATES, (1000, rows)):
        log = World(rate).logs(size, 3, full=False)
        ours, theirs = (
            np.ptp(f(log), 1).mean() for f in (lift_intervals, identical_rows_intervals)
        )
        widest = max(widest, ours / theirs)
    yield (
        "Scalar logs: most width over the bound for identical rows",
        widest,
        "1.05",
        widest <= 1.05,
    )
    for rate, effect in (0.005, 0.1), (0.05, 0.1), (0.95, -0.1):  # where that bound is at its best
        world = World(rate, effect, contexts=40)
        full, scalar = (world.logs(int(2 * world.normal_rows), runs, full=f) for f in (True, False))
        both = lift_intervals(full), identical_rows_intervals(scalar)
        ours, theirs = (np.quantile(1 - (ends / world.lift).min(1), POWER) for ends in both)
        ratio, kind = (ours / theirs) ** 2, f"{rate:.1%} rewards, lift {effect:+.0%}"
        yield (
            f"Full logs: rows for a verdict over that bound's, {kind}",
            ratio,
            "1.15",
            ratio <= 1.15,
        )


def downsampling(rows: int, _: int) -> Iterator[Row]:
    log = World(0.01, 0.2).logs(10 * rows, 5, full=False)
    s = np.where(log["reward"] > 0, 1.0, 20.0)
    kept = log | {"s": s, "n": np.random.default_rng(0).binomial(log["n"], 1 / s)}
    whole, sampled = (
        np.mean([each["lift"]["interval"][0] for each in found])
        for found in (targets(log), targets(kept, weight="s", max_sampling_weight=20))
    )
    ratio = sampled / whole
    yield "Lower end with non-clicks kept 1 in 20, over all rows'", ratio, "0.9", ratio >= 0.9


def sticky(users: int, _: int) -> Iterator[Row]:
    """Each user has one draw, a chance of clicking, and four rows on average."""
    rng, world = np.random.default_rng(0), World(0.05)
    context, (logger, target, _) = rng.integers(world.contexts, size=users), world.policies
    action = (logger[context].cumsum(1)[:, :-1] < rng.random((users, 1))).sum(1)
    visits, chance = rng.geometric(0.25, users), world.means[context, action]
    log = {"propensity": logger[context, action], "target": target[context, action]}
    log |= {"user": np.arange(users), "visits": visits}
    log["clicks"] = rng.binomial(visits, chance * 2 * rng.random(users))
    report = fastope.evaluate(log, trials="visits", successes="clicks", cluster="user", delta=DELTA)
    lift = report.targets["target"].lift
    ratio = (lift.value - lift.interval[0]) / (_Z * lift.stderr)
    yield f"Lower radius on {users:,} sticky users, in normal radii", ratio, "3.5", ratio <= 3.5


def close_targets(rows: int, _: int) -> Iterator[Row]:
    for rate, size in (0.005, 10 * rows), (0.05, rows), (0.5, rows):
        world = World(rate)
        found = targets(world.logs(size, 5), target=["target", "close"], baseline="close")
        ratio = _radius(found) / (_Z * world.deviation(2) / size**0.5)
        yield (
            f"Radius between close targets, in normal radii, {rate:.1%} of {size:,}",
            ratio,
            "2.5",
            ratio <= 2.5,
        )


def model(rows: int, _: int) -> Iterator[Row]:
    """Chances of 0.5 ± √⅛ explain half of the variance of a reward of 0 or 1."""
    for kind, shape in {"context": (2000, 1), "action": (2000, ACTIONS)}.items():
        world = World(0.5)
        signs = np.random.default_rng(1).choice([-1, 1], shape) + np.zeros(ACTIONS)
        world.__dict__["means"] = 0.5 + signs / 8**0.5
        log = world.logs(rows, 5)
        log["q"] = world.means[log["context"]]
        ratio = _radius(targets(log, predicted="q")) / _radius(targets(log))
        yield f"Width with a model of the {kind}, over without", ratio, "0.8", ratio <= 0.8


def rows_needed(_: int, runs: int) -> Iterator[Row]:
    """From the undecided logs whose estimates are nearest to the truth."""
    for rate, effect, full in _FORECASTS:
        world = World(rate, effect, contexts=200)
        simulated = world.rows_for_verdict(runs, 0.5, full=full)
        logs = world.logs(min(simulated // 5, int(world.normal_rows)), runs, full=full)
        errors = [abs(each["lift"]["value"] - world.lift) for each in targets(logs)]
        # One at a time, since the verdicts of segments share δ.
        nearest = (logs["run"] == run for run in np.argsort(errors)[: runs // 5])
        alone = ({name: values[rows] for name, values in logs.items()} for rows in nearest)
        found = [fastope.evaluate(log, count="n").targets["target"].rows_needed for log in alone]
        ratio = np.median([each or np.inf for each in found]) / simulated
        kind = f"{rate:.1%}, {'full' if full else 'scalar'}, lift {effect:+.0%}"
        yield f"`rows_needed` over the simulated median, {kind}", ratio, "2x", 0.5 <= ratio <= 2


CASES = {
    each.__name__.replace("_", "-"): each
    for each in (
        widths,
        power,
        identical_rows,
        downsampling,
        sticky,
        close_targets,
        model,
        rows_needed,
    )
}


def main() -> None:
    options = parser(__doc__, rows=200_000)
    options.set_defaults(repeats=100)
    options.epilog = f"Cases: {', '.join(CASES)}."
    args = options.parse_args()
    table = Table("What", "Measured", "Target")
    for name in select(CASES, args.cases):
        for what, measured, target, met in CASES[name](args.rows, args.repeats):
            table.row(what, figure(measured), against(target, met))


if __name__ == "__main__":
    main()
