"""Simulated coverage. Each segment of one log is an independent run."""

from collections import Counter
from typing import NamedTuple

import numpy as np
import pytest

import fastope

DELTA, RUNS = 0.05, 300
pytestmark = pytest.mark.usefixtures("unshared")


class World(NamedTuple):
    rows: int
    logger: list
    target: list
    means: list
    repeats: int = RUNS

    def runs(self, full=False, stored=None, **options):
        rng, size = np.random.default_rng(7), self.repeats * self.rows
        action = rng.choice(len(self.logger), size, p=self.logger)
        log = {
            "reward": rng.random(size) < np.take(self.means, action),
            "action": action,
            "run": np.arange(size) // self.rows,
        }
        for name, chances in {"propensity": stored or self.logger, "target": self.target}.items():
            log[name] = np.tile(chances, (size, 1)) if full else np.take(chances, action)
        return fastope.evaluate(log, by="run", delta=DELTA, **options).to_dict()["groups"]

    @property
    def value(self):
        return np.dot(self.target, self.means)

    @property
    def lift(self):
        return self.value - np.dot(self.logger, self.means)


_HALVING = 0.5 ** np.arange(1, 15) / (1 - 0.5**14)
WORLDS = {
    "heavy tail": World(2000, _HALVING, np.full(14, 1 / 14), np.linspace(0.1, 0.6, 14)),
    "heavy tail, worse": World(2000, _HALVING, np.full(14, 1 / 14), np.linspace(0.6, 0.5, 14)),
    "rare clicks on heavy rows": World(10_000, [0.9975, 0.0025], [0.5, 0.5], [0.005, 0.01]),
    "rare misses on heavy rows": World(10_000, [0.9975, 0.0025], [0.5, 0.5], [0.995, 0.99]),
    "rare clicks, barely better": World(10_000, [0.9, 0.1], [0.3, 0.7], [0.01, 0.0101]),
    "unseen best action": World(3000, [0.5, 0.4999, 1e-4], [0.1, 0.85, 0.05], [0.32, 0.28, 1]),
    "unsupported action": World(5000, [0.5, 0.5, 0], [0.08, 0.9, 0.02], [0.315, 0.285, 1]),
    "unsupported, worse": World(5000, [0.5, 0.5, 0], [0.9, 0.08, 0.02], [0.81, 0.79, 0]),
    # A tie errs the most, at 3% by design, and it takes many runs to tell that from δ.
    "equal values": World(1500, [0.5, 0.5], [0.9, 0.1], [0.2, 0.2], repeats=1500),
    "five rows": World(5, [0.7, 0.3], [0.2, 0.8], [0.5, 0.6]),
    "thirty rows": World(30, [0.7, 0.3], [0.2, 0.8], [0.05, 0.1]),
}


def misses(intervals, truth):
    return sum(ends is None or not ends[0] <= truth <= ends[1] for ends in intervals)


@pytest.mark.parametrize("world", WORLDS.values(), ids=WORLDS)
def test_intervals_miss_and_verdicts_mislead_at_most_delta_of_the_time(world):
    groups = world.runs(full=world.rows <= 2000)
    targets = [group["targets"]["target"] for group in groups]
    allowed = DELTA * world.repeats
    assert misses((each["interval"] for each in targets), world.value) <= allowed
    assert misses((each["lift"]["interval"] for each in targets), world.lift) <= allowed
    assert (
        misses((each["logging"]["interval"] for each in groups), world.value - world.lift)
        <= allowed
    )
    if world.rows <= 2000:
        assert misses((each["pac_bayes"]["interval"] for each in targets), world.value) <= allowed
    verdicts = Counter(each["verdict"].removeprefix("likely ") for each in targets)
    wrong = verdicts["better"] * (world.lift < 1e-12) + verdicts["worse"] * (world.lift > -1e-12)
    assert wrong <= allowed


def test_a_declared_largest_weight_keeps_the_guarantee():
    world = WORLDS["rare clicks, barely better"]
    targets = [group["targets"]["target"] for group in world.runs(max_weight=7)]
    assert misses((each["interval"] for each in targets), world.value) <= DELTA * RUNS
    assert misses((each["lift"]["interval"] for each in targets), world.lift) <= DELTA * RUNS


@pytest.mark.parametrize(("target", "right"), [([0.1, 0.9], "better"), ([0.9, 0.1], "worse")])
def test_likely_verdicts_come_before_guaranteed_ones(target, right):
    groups = World(10_000, [0.5, 0.5], target, [0.01, 0.02 if right == "better" else 0.024]).runs()
    verdicts = Counter(group["targets"]["target"]["verdict"] for group in groups)
    assert verdicts[f"likely {right}"] > 0.1 * RUNS
    assert verdicts[f"likely {right}"] + verdicts[right] > 0.85 * RUNS


def verdicts_of(groups):
    return Counter(each["targets"]["target"]["verdict"].removeprefix("likely ") for each in groups)


def test_skipping_an_action_whose_propensity_was_rounded_away_fakes_no_lift():
    world = World(10_000, [0.49, 0.49, 0.02], [0.1, 0.9, 0], [0.01, 0.05, 1])
    groups = world.runs(stored=[0.49, 0.49, 0], on_invalid="skip")
    assert world.lift < 0
    assert verdicts_of(groups)["better"] <= DELTA * RUNS
    assert misses((g["targets"]["target"]["lift"]["interval"] for g in groups), world.lift) <= 15
    assert misses((g["logging"]["interval"] for g in groups), world.value - world.lift) <= 15


@pytest.mark.parametrize("stored", [0.0333, 0.0334])
def test_rounded_propensities_give_the_logger_no_verdict_against_itself(stored):
    world = World(10_000, np.full(30, 1 / 30), np.full(30, 1 / 30), np.full(30, 0.1))
    assert verdicts_of(world.runs(stored=[stored] * 30)) == {"undecided": RUNS}


@pytest.mark.parametrize(("sigma", "share"), [(1.5, 0.1), (2, 0.5)])
def test_a_long_tail_of_revenue_misleads_at_most_delta_of_the_time(sigma, share):
    rng, size = np.random.default_rng(3), RUNS * 3000
    tailed = rng.random(size) < 1 - share
    spend = np.where(tailed, 1.02 * rng.lognormal(-(sigma**2) / 2, sigma, size), 1.0)
    log = {
        "reward": spend * (rng.random(size) < 0.3),
        "propensity": np.where(tailed, 1 - share, share),
        "target": np.where(tailed, 0.1, 0.9),
        "run": np.arange(size) // 3000,
    }
    wrong = 0
    for group in fastope.evaluate(log, by="run", range=(0, np.inf)).groups:
        target = group.targets["target"]
        capped = np.minimum(spend[tailed][:100_000], target.cap.value).mean()
        wrong += target.verdict.endswith("better") and capped > 1
    assert wrong <= DELTA * RUNS


def test_a_full_log_rules_out_rare_actions_and_so_decides_sooner():
    world = World(2500, [0.5, 0.5], [0.9, 0.1], [0.07, 0.13])
    assert verdicts_of(world.runs())["worse"] < verdicts_of(world.runs(full=True))["worse"]
    assert verdicts_of(world.runs(full=True))["worse"] > 0.9 * RUNS


def normal_coverage(log, truth, **options):
    groups = fastope.evaluate(log, by="run", **options).to_dict()["groups"]
    found = (group["targets"]["target"]["estimates"]["ips"]["ci"] for group in groups)
    return 1 - misses(found, truth) / len(groups)


def two_actions(rng, runs, rows, chance):
    """A uniform logger, and a target whose value is 1.3 times the mean of `chance`."""
    second = rng.random(runs * rows) < 0.5
    return {
        "reward": rng.random(runs * rows) < chance * np.where(second, 1.5, 0.5),
        "propensity": np.full(runs * rows, 0.5),
        "target": np.where(second, 0.8, 0.2),
        "run": np.arange(runs * rows) // rows,
    }


def test_normal_intervals_cover_on_downsampled_logs():
    rng = np.random.default_rng(1)
    log = two_actions(rng, 1000, 3000, 0.08)
    kept = log["reward"] | (rng.random(log["run"].size) < 0.1)
    log = {name: values[kept] for name, values in log.items()}
    log["s"] = np.where(log["reward"], 1.0, 10.0)
    assert 0.93 <= normal_coverage(log, 0.104, weight="s") <= 0.97
    assert normal_coverage(log, 0.104) < 0.1


def test_normal_intervals_cover_on_clustered_logs():
    rng = np.random.default_rng(2)
    visits = rng.geometric(1 / 20, 110_000)
    user = np.repeat(np.arange(visits.size), visits)[:2_000_000]
    log = two_actions(rng, 1000, 2000, rng.uniform(0, 0.6, visits.size)[user]) | {"user": user}
    assert 0.93 <= normal_coverage(log, 0.39, cluster="user") <= 0.97
    assert normal_coverage(log, 0.39) < 0.8
