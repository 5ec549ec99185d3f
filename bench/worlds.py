"""Small worlds with known truth, whose logs are drawn as counts, so that any size is quick."""

from dataclasses import dataclass, field, replace
from statistics import NormalDist

import numpy as np

import fastope


@dataclass(frozen=True)
class World:
    """Tables are by context and action, or by action alone. Contexts are equally likely.

    A reward is `outcomes[1]` with the probability in `chances`, and otherwise `outcomes[0]`.
    """

    rows: int
    logger: object
    target: object
    chances: object
    outcomes: tuple[float, float] = (0.0, 1.0)
    stored: object = None  # the propensities as the log has them, if they are not the logger's
    predicted: object = None  # a reward model, as chances
    full: bool = False
    others: dict = field(default_factory=dict)  # more targets, by name
    options: dict = field(default_factory=dict)

    def but(self, **changes) -> "World":
        return replace(self, **changes)

    def value_of(self, policy) -> float:
        low, high = self.outcomes
        return low + (high - low) * float((self._table(policy) * self.chances).sum(1).mean())

    @property
    def value(self) -> float:
        return self.value_of(self.target)

    @property
    def lift(self) -> float:
        return self.value - self.value_of(self.logger)

    def log(self, seed: int = 0, runs: int = 1) -> dict[str, np.ndarray]:
        """A row for each run, context, action and outcome that came up."""
        logger, chances = self._table(self.logger), self._table(self.chances)
        cells = np.stack([logger * (1 - chances), logger * chances], -1)
        counts = np.random.default_rng(seed).multinomial(
            self.rows, cells.ravel() / cells.sum(), runs
        )
        run, context, action, won = counts.reshape(runs, *cells.shape).nonzero()
        log = {"run": run, "action": action, "n": counts[counts > 0]}
        log["reward"] = np.take(self.outcomes, won)
        policies = {"target": self.target, **self.others}
        stored = self.logger if self.stored is None else self.stored
        for name, policy in (policies | {"propensity": stored}).items():
            table = self._table(policy)
            log[name] = table[context] if self.full else table[context, action]
        if self.predicted is not None:
            low, high = self.outcomes
            model = low + (high - low) * self._table(self.predicted)
            log["q"] = model[context, action]
            for name, policy in policies.items():
                log[f"m_{name}"] = (self._table(policy) * model).sum(1)[context]
        return log

    def evaluate(self, seed: int = 0, runs: int = 1, **options) -> fastope.Report:
        names = ["target", *self.others]
        given = {"count": "n", "exact_rewards": True, "target": names}
        if self.predicted is not None:
            given |= {"predicted": "q", "expected": [f"m_{name}" for name in names]}
        return fastope.evaluate(self.log(seed, runs), **given | self.options | options)

    def reports(self, runs: int, **options) -> list[dict]:
        """Of separate logs, each with its own checks and verdicts."""
        return [self.evaluate(seed, **options).to_dict() for seed in range(runs)]

    def targets(self, runs: int, **options) -> list[dict]:
        """Of the segments of one log, which is far quicker but shares checks and verdicts."""
        groups = self.evaluate(0, runs, by="run", **options).to_dict()["groups"]
        return [group["targets"]["target"] for group in groups]

    def _table(self, values) -> np.ndarray:
        shape = np.broadcast_shapes(
            (1, 1), *map(np.shape, (self.logger, self.target, self.chances))
        )
        return np.broadcast_to(values, shape)


def softmax(scores: np.ndarray) -> np.ndarray:
    return np.exp(scores) / np.exp(scores).sum(-1, keepdims=True)


def sigmoid(scores: np.ndarray) -> np.ndarray:
    return 1 / (1 + np.exp(-scores))


_MERIT, _HABIT, _NOISE = np.random.default_rng(0).normal(size=(3, 4, 10))
_POLICIES = {
    "close": (softmax(0.5 * _HABIT), softmax(0.5 * _HABIT + 0.2 * _MERIT)),
    "light": (softmax(0.5 * _HABIT), softmax(_MERIT)),
    "heavy": (softmax(2 * _HABIT), softmax(_MERIT)),
    "very heavy": (softmax(3 * _HABIT), softmax(1.5 * _MERIT)),
    "heavy, worse": (softmax(2 * _MERIT), softmax(-0.5 * _MERIT)),
}
_REWARDS = {
    "rare": {"chances": sigmoid(0.5 * _MERIT - 4.6)},
    "even": {"chances": sigmoid(0.7 * _MERIT)},
    "high": {"chances": sigmoid(0.5 * _MERIT + 3)},
    "ratings": {
        "chances": sigmoid(1.5 * _MERIT),
        "outcomes": (4.0, 5.0),
        "options": {"range": (1, 5)},
    },
}
SOUND = {
    f"{rewards}/{weights}": World(20_000, *policies, **given)
    for rewards, given in _REWARDS.items()
    for weights, policies in _POLICIES.items()
}


def with_model(world: World, good: bool) -> World:
    return world.but(predicted=world.chances if good else sigmoid(2 * _NOISE))


# The target has mass that the weights miss, on actions that earn the most.
UNSUPPORTED = {
    "unsupported action": World(20_000, [0.5, 0.5, 0], [0.25, 0.25, 0.5], [0.7, 0.74, 0.98]),
    "unsupported, full log": World(
        20_000, [0.5, 0.5, 0], [0.49, 0.49, 0.02], [0.1, 0.12, 0.9], full=True
    ),
    "deterministic slice": World(
        20_000, [[0.5, 0.5]] * 3 + [[1, 0]], [0.2, 0.8], [[0.3, 0.35]] * 3 + [[0.3, 0.8]]
    ),
    "floored propensities": World(
        50_000, [0.6, 0.39, 0.01], [0.3, 0.3, 0.4], [0.2, 0.25, 0.6], stored=[0.6, 0.39, 0.05]
    ),
}

_EVEN = np.full(10, 0.1)
_TILTED = np.array([0.55] + [0.05] * 9)
_LIGHT = SOUND["high/light"]
# A rule shows the best of 50 items on 0.5% of traffic, and the propensities know nothing of it.
_PIN = World(
    3_000_000,
    logger=[0.0249] + [0.0199] * 49,
    target=[0.0249] + [0.1393] * 7 + [0] * 42,
    chances=[0.6] + [0.01] * 49,
    stored=np.full(50, 0.02),
)
# The true lift is 0, and the propensities are wrong.
BROKEN = {
    "3% too low, small log": World(25_000, _EVEN, _TILTED, 0.9, stored=0.97 * _EVEN),
    "3% too low": World(100_000, _EVEN, _TILTED, 0.9, stored=0.97 * _EVEN),
    "cut to three digits": _LIGHT.but(
        rows=400_000, chances=0.9, stored=np.floor(1000 * _LIGHT.logger) / 1000
    ),
    "pinned item, named action": _PIN.but(options={"action": "action"}),
    "pinned item, full log": _PIN.but(full=True),
    "P(treated)": World(20_000, [0.7, 0.3], [0.1, 0.9], [0.2, 0.2], stored=[0.3, 0.3]),
}


def stored_as(world: World, form: str) -> World:
    """With true propensities, rounded as logs round them."""
    rounded = {
        "float64": np.float64,
        "float32": np.float32,
        "six digits": lambda p: float(f"{p:.6g}"),
        "six decimals": lambda p: round(p, 6),
    }[form]
    return world.but(stored=np.vectorize(rounded)(world.logger))


_THIRTY = np.full(30, 1 / 30)
FOR_ALARMS = {
    "light": _LIGHT,
    "heavy": SOUND["even/heavy"],
    "the logger itself": World(0, _THIRTY, _THIRTY, 0.9),
    "drops a rare action": World(0, [0.49, 0.5, 0.01], [0.49 / 0.99, 0.5 / 0.99, 0], 0.5),
}


def tied(targets: int, rows: int = 20_000) -> World:
    """Targets that differ from each other and from the logger, and all earn the same."""
    policies = softmax(np.random.default_rng(1).normal(size=(targets, 4, 10)))
    others = {f"t{at}": policy for at, policy in enumerate(policies[1:])}
    return World(rows, _EVEN, policies[0], 0.3, others=others, full=True)


def revenue(seed: int, rows: int, sigma: float, tails: int = 1) -> dict[str, np.ndarray]:
    """One row in ten buys, for 1 on average whatever the action, so the true lift is 0.

    The action that the target avoids has a log-normal price, and with two tails so has the other.
    """
    rng = np.random.default_rng(seed)
    avoided = rng.random(rows) < 0.8
    price = np.where(avoided | (tails == 2), rng.lognormal(-(sigma**2) / 2, sigma, rows), 1.0)
    return {
        "reward": price * (rng.random(rows) < 0.1),
        "propensity": np.where(avoided, 0.8, 0.2),
        "target": np.where(avoided, 0.1, 0.9),
    }


def capped_lift(cap: float, sigma: float, tails: int) -> float:
    """The truth for `revenue`."""
    below = NormalDist().cdf(np.log(cap) / sigma - sigma / 2)
    mean = below + cap * NormalDist().cdf(-np.log(cap) / sigma - sigma / 2)
    return 0.0 if tails == 2 else 0.07 * (min(cap, 1.0) - mean)
