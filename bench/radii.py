"""How far each guaranteed lower bound lies under the IPS estimate, on simulated logs.

Every bound holds with probability 1 − δ/2, and each radius is the mean over --repeats logs.
The rivals are vw-estimators' confidence sequence and the logarithmic-smoothing (LS) bound of Sakhi
et al. (2024) at λ = 1/√n.
"""

import math
from dataclasses import dataclass
from statistics import geometric_mean

import numpy as np
from estimators.bandits import cs

import fastope
from bench.harness import Table, against, check, figure, parser, select

DELTA = 0.05


@dataclass(frozen=True)
class Recipe:
    """`spread` is the standard deviation of the policies' scores: more gives heavier weights."""

    rows: int
    rate: float
    spread: float
    continuous: bool = False

    def draw(self, rows: int, seed: int) -> dict[str, np.ndarray]:
        rng = np.random.default_rng(seed)
        scores = np.exp(self.spread * rng.standard_normal((2, rows, 10)))
        logger, target = scores / scores.sum(axis=2, keepdims=True)
        action = (logger.cumsum(axis=1)[:, :-1] < rng.random((rows, 1))).sum(axis=1)
        p, t = logger[np.arange(rows), action], target[np.arange(rows), action]
        # The target's favourite actions pay more.
        mean = self.rate * (0.75 + t / 2)
        reward = rng.beta(4 * mean, 4 * (1 - mean)) if self.continuous else rng.random(rows) < mean
        return {"reward": reward.astype(float), "propensity": p, "target": t}


_REWARDS = {"0.5%": (0.005, False), "5%": (0.05, False), "50%": (0.5, False), "smooth": (0.3, True)}
LOGS = {
    f"{rewards}/{weights}/{rows}": Recipe(rows, rate, spread, continuous)
    for rewards, (rate, continuous) in _REWARDS.items()
    for weights, spread in {"light": 0.5, "heavy": 1.5}.items()
    for rows in [1000, 30_000, 300_000]
}


def lower_radii(log: dict[str, np.ndarray]) -> list[float]:
    """Those of fastope, the confidence sequence and the LS bound; then the last uncut."""
    terms = log["target"] / log["propensity"] * log["reward"]
    ours = fastope.evaluate(log, delta=DELTA).to_dict()["targets"]["target"]
    check("fastope", {"ips": ours["estimates"]["ips"]["value"]}, {"ips": terms.mean()})
    ends = [ours["interval"][0], _confidence_sequence(log), _logarithmic_smoothing(terms)]
    return [terms.mean() - max(end, 0) for end in ends] + [terms.mean() - ends[-1]]


def _confidence_sequence(log: dict[str, np.ndarray]) -> float:
    interval = cs.Interval(rmin=0, rmax=1)
    for row in zip(
        *(log[name].tolist() for name in ["propensity", "reward", "target"]), strict=True
    ):
        interval.add_example(*row)
    # Its alpha covers both ends.
    return interval.get(alpha=DELTA)[0]


def _logarithmic_smoothing(terms: np.ndarray) -> float:
    lam = 1 / math.sqrt(len(terms))
    return (np.log1p(lam * terms).mean() - math.log(2 / DELTA) / len(terms)) / lam


def main() -> None:
    options = parser(__doc__)
    options.set_defaults(repeats=3)
    options.epilog = f"Cases, as rewards/weights/rows: {', '.join(LOGS)}.".replace("%", "%%")
    args = options.parse_args()
    rivals = ["vw-estimators", "LS bound", "LS bound, not cut at 0"]
    table = Table("Rewards/weights", "Rows", "fastope's radius", *rivals)
    ratios = []
    for name in select(LOGS, args.cases):
        rows = args.rows or LOGS[name].rows
        logs = (LOGS[name].draw(rows, seed) for seed in range(args.repeats))
        ours, *others = np.mean([lower_radii(log) for log in logs], axis=0)
        ratios.append([other / ours for other in others])
        wider = (f"{ratio:.2f}x" for ratio in ratios[-1])
        table.row(name.rpartition("/")[0], f"{rows:,}", figure(ours), *wider)
    sequence, *smoothing = zip(*ratios, strict=True)
    typical = geometric_mean(sequence)
    print(f"\nGeometric mean ratio, vw-estimators: {typical:.2f}x ({against('1x', typical >= 1)}).")
    print(f"Least ratio, vw-estimators: {min(sequence):.2f}x.")
    for name, typical in zip(rivals[1:], map(geometric_mean, smoothing), strict=True):
        print(f"Geometric mean ratio, {name}: {typical:.2f}x ({against('2x', typical >= 2)}).")


if __name__ == "__main__":
    main()
