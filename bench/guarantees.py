"""How often guaranteed intervals miss, in worlds whose rows are not independent and identical.

The truth is the mean of each row's expected term given the rows before it. Each run is a segment,
and a run misses if any of its looks does. `--rows` is a run's length.
"""

from collections.abc import Callable
from dataclasses import dataclass, field, replace

import numpy as np
from scipy.special import ndtr

import fastope
from bench.harness import Table, against, parser, select
from fastope.stats.results import Group

TARGET, BASELINE = np.array([0.1, 0.2, 0.7]), np.array([0.3, 0.4, 0.3])
_KEPT_ONE_IN = 10


@dataclass(frozen=True)
class Traffic:
    """Arrays by run and row. The logger's probabilities and the mean rewards are also by action."""

    logger: np.ndarray
    means: np.ndarray
    action: np.ndarray
    reward: np.ndarray
    user: np.ndarray | None = None


def _drawn(rng: np.random.Generator, logger: np.ndarray, means: np.ndarray) -> Traffic:
    action = (logger.cumsum(-1)[..., :-1] < rng.random((*logger.shape[:-1], 1))).sum(-1)
    return Traffic(logger, means, action, 1.0 * (rng.random(action.shape) < _of(means, action)))


def _of(table: np.ndarray, action: np.ndarray) -> np.ndarray:
    return np.take_along_axis(table, action[..., None], -1)[..., 0]


def _in_turn(rng: np.random.Generator, rows: int, step: Callable) -> Traffic:
    """`step` gives the next row's probabilities and means from the last row."""
    past = [_drawn(rng, *step(None))]
    while len(past) < rows:
        past.append(_drawn(rng, *step(past[-1])))
    names = "logger", "means", "action", "reward"
    return Traffic(*(np.stack([getattr(row, name) for row in past], 1) for name in names))


def drift(rng: np.random.Generator, runs: int, rows: int) -> Traffic:
    time = np.linspace(0, 1, rows)[:, None] + np.zeros((runs, 1, 1))
    logger = np.where(time < 0.5, [0.6, 0.3, 0.1], [0.1, 0.3, 0.6])
    return _drawn(rng, logger, 0.3 + 0.28 * np.sin(7 * time + np.arange(3)))


def thompson(rng: np.random.Generator, runs: int, rows: int) -> Traffic:
    """Between two actions, from normal posteriors. The first action has a fixed share."""
    wins, plays = np.ones((runs, 3)), np.full((runs, 3), 2.0)

    def step(last: Traffic | None) -> tuple[np.ndarray, np.ndarray]:
        if last:
            wins[np.arange(runs), last.action] += last.reward
            plays[np.arange(runs), last.action] += 1
        gap = np.diff(wins / plays)[:, 1] / np.sqrt((0.25 / plays)[:, 1:].sum(1))
        third = 0.02 + 0.86 * ndtr(gap)
        logger = np.column_stack([np.full(runs, 0.1), 0.9 - third, third])
        return logger, np.tile([0.4, 0.5, 0.45], (runs, 1))

    return _in_turn(rng, rows, step)


def momentum(rng: np.random.Generator, runs: int, rows: int) -> Traffic:
    """Rewards make later rewards likelier."""
    mood = np.full((runs, 1), 0.5)

    def step(last: Traffic | None) -> tuple[np.ndarray, np.ndarray]:
        if last:
            mood[:, 0] += 0.1 * (last.reward - mood[:, 0])
        return np.tile([0.5, 0.3, 0.2], (runs, 1)), 0.05 + mood * [0.7, 0.9, 0.95]

    return _in_turn(rng, rows, step)


def unsupported(rng: np.random.Generator, runs: int, rows: int) -> Traffic:
    """In a tenth of contexts the logger never plays the last action, which earns nothing there."""
    blind = rng.random((runs, rows, 1)) < 0.1
    logger, means = np.where(blind, [[[[0.5, 0.5, 0]]], [[[0.9, 0.9, 0]]]], 0.0)
    return _drawn(rng, logger + ~blind / 3, means + ~blind * 0.8)


def _users(rng: np.random.Generator, runs: int, rows: int) -> tuple[np.ndarray, Traffic]:
    """Each row's first row of the same user, and draws in which users differ."""
    is_new = (rng.random((runs, rows)) < 0.3) | (np.arange(rows) == 0)
    first = np.maximum.accumulate(np.arange(rows) * is_new, 1)
    taste = np.take_along_axis(rng.random((runs, rows, 3)) ** 2, first[..., None], 1)
    return first, _drawn(rng, np.tile([0.4, 0.4, 0.2], (runs, rows, 1)), taste * [0.6, 0.8, 1])


def returning(rng: np.random.Generator, runs: int, rows: int) -> Traffic:
    first, traffic = _users(rng, runs, rows)
    return replace(traffic, user=first)


def sticky(rng: np.random.Generator, runs: int, rows: int) -> Traffic:
    """One draw serves all of a user's rows."""
    first, traffic = _users(rng, runs, rows)
    action, reward = (np.take_along_axis(x, first, 1) for x in (traffic.action, traffic.reward))
    return replace(traffic, action=action, reward=reward, user=first)


@dataclass(frozen=True)
class Case:
    world: Callable[[np.random.Generator, int, int], Traffic]
    full: bool = False
    model: bool = False
    downsampled: bool = False
    revenue: bool = False
    looks: int = 1
    options: dict = field(default_factory=dict)

    def misses(self, runs: int, rows: int, delta: float) -> dict[str, tuple[float, float]]:
        """For each interval, the share of runs in which it misses, and in which it is absent."""
        rng = np.random.default_rng(0)
        traffic = self.world(rng, runs, rows)
        log, options = self._log(rng, traffic)
        row, kept = np.tile(np.arange(rows), runs), log.pop("kept")
        missed: dict[str, np.ndarray] = {}
        for seen in np.ceil(rows / 1.5 ** np.arange(self.looks)).astype(int):
            prefix = {name: values[kept & (row < seen)] for name, values in log.items()}
            for group in fastope.evaluate(prefix, by="run", delta=delta, **options).groups:
                run = group.key["run"]
                for name, (ends, truth) in self._claims(group, traffic, run, seen).items():
                    flags = missed.setdefault(name, np.zeros((2, runs), bool))
                    low, high = np.array(ends or [None, None], float)
                    flags[:, run] |= [truth < low or truth > high, ends is None and seen == rows]
        return {name: tuple(flags.mean(1)) for name, flags in missed.items()}

    def _log(self, rng: np.random.Generator, traffic: Traffic) -> tuple[dict, dict]:
        action, (runs, rows) = traffic.action, traffic.action.shape
        tables = {"propensity": traffic.logger, "target": TARGET, "current": BASELINE}
        options = dict(self.options)
        if self.model:  # a poor one, which must not matter
            tables["q"] = 0.9 - 0.8 * traffic.means[..., ::-1]
            options["predicted"] = "q"
        log = {"run": np.arange(runs).repeat(rows), "action": action.ravel()}
        for name, table in tables.items():
            table = np.broadcast_to(table, traffic.logger.shape)
            log[name] = table.reshape(-1, 3) if self.full else _of(table, action).ravel()
        log["reward"], log["kept"] = traffic.reward.ravel(), np.ones(action.size, bool)
        if self.downsampled:
            log["s"] = np.where(log["reward"] > 0, 1.0, _KEPT_ONE_IN)
            log["kept"] = rng.random(action.size) < 1 / log["s"]
            options |= {"weight": "s", "max_sampling_weight": _KEPT_ONE_IN}
        if self.revenue:
            log["reward"] = log["reward"] * rng.lognormal(0, 1.5, action.size)
            options["range"] = 0, np.inf
        if traffic.user is not None:
            log["user"], options["cluster"] = traffic.user.ravel(), "user"
        return log, options

    def _claims(self, group: Group, traffic: Traffic, run: int, seen: int) -> dict:
        means, target = traffic.means[run, :seen], group.targets["target"]
        value, logger = (means @ TARGET).mean(), (means * traffic.logger[run, :seen]).sum(1).mean()
        lift = value - ((means @ BASELINE).mean() if "baseline" in self.options else logger)
        whole = _lognormal_mean(np.inf) if self.revenue else 1.0
        if self.revenue:
            of_lift = target.cap.lift.interval, lift * _lognormal_mean(target.cap.value)
        else:
            of_lift = target.lift.interval, lift
        return {
            "value": (target.interval, value * whole),
            "lift": of_lift,
            "logger": (group.logging.interval, logger * whole),
        }


def _lognormal_mean(cap: float, sigma: float = 1.5) -> float:
    """Of min(x, cap)."""
    z = np.log(cap) / sigma
    return np.exp(sigma**2 / 2) * ndtr(z - sigma) + (cap * ndtr(-z) if cap < np.inf else 0.0)


_PAIRED = {"target": ["target", "current"], "baseline": "current"}
_AFRESH = {"independent_draws": True}
CASES = {
    "drift": Case(drift, looks=8),
    "drift/full": Case(drift, full=True, looks=8),
    "drift/baseline": Case(drift, looks=4, options=_PAIRED),
    "thompson": Case(thompson, looks=8),
    "thompson/max-weight": Case(thompson, looks=4, options={"max_weight": 35}),
    "thompson/full/model": Case(thompson, full=True, model=True, looks=4),
    "momentum": Case(momentum, looks=8),
    "momentum/full/baseline": Case(momentum, full=True, looks=4, options=_PAIRED),
    "momentum/revenue": Case(momentum, revenue=True, looks=4),
    "unsupported": Case(unsupported, looks=4),
    "unsupported/full/model": Case(unsupported, full=True, model=True, looks=4),
    "unsupported/full/downsampled": Case(unsupported, full=True, downsampled=True),
    "downsampled": Case(drift, downsampled=True, looks=4),
    "downsampled/full/model": Case(thompson, full=True, model=True, downsampled=True),
    "sticky": Case(sticky),
    "sticky/full": Case(sticky, full=True),
    "sticky/max-weight/baseline": Case(sticky, options=_PAIRED | {"max_weight": 3.5}),
    "returning/downsampled": Case(returning, downsampled=True, looks=4, options=_AFRESH),
    "returning/downsampled/revenue/baseline": Case(
        returning, downsampled=True, revenue=True, options=_PAIRED | _AFRESH | {"max_weight": 3.5}
    ),
}


def main() -> None:
    options = parser(__doc__, rows=2000)
    options.set_defaults(repeats=400)
    options.add_argument("--delta", type=float, default=0.05)
    options.epilog = f"Cases: {', '.join(CASES)}."
    args = options.parse_args()
    table, most = Table("World", "Looks", "Value", "Lift", "Logger", "Withheld"), 0.0
    for name in select(CASES, args.cases):
        found = CASES[name].misses(args.repeats, args.rows, args.delta)
        misses, absent = zip(*found.values(), strict=True)
        table.row(name, CASES[name].looks, *(f"{share:.1%}" for share in (*misses, max(absent))))
        most = max(most, *misses)
    print(f"\nMost misses: {most:.1%} ({against(f'{args.delta:.0%}', most <= args.delta)}).")


if __name__ == "__main__":
    main()
