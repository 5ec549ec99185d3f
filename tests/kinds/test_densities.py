import numpy as np
import pytest

import fastope

SPREAD = {"density": True, "target_action": "bid", "bandwidth": 0.5, "action_range": (0, 4)}


def bids(rows=2000, seed=0):
    """The logger bids in [0, 4] with density a/8, and earns a/4 on average."""
    rng = np.random.default_rng(seed)
    action = 4 * np.sqrt(rng.random(rows))
    log = {"action": action, "propensity": action / 8, "reward": rng.random(rows) < action / 4}
    return log | {"bid": rng.choice([2.0, 3.8], rows), "target": 3 * action**2 / 64}


def test_a_named_action_is_spread_cut_and_renormalised():
    log = bids(40_000)
    report = fastope.evaluate(log, target="target", **SPREAD)
    low, high = log["bid"] - 0.5, np.minimum(log["bid"] + 0.5, 4)
    spread = ((low <= log["action"]) & (log["action"] <= high)) / (high - low)
    truths = {"bid": (2 + 3.65) / 8, "target": 0.75}
    for name, density in {"bid": spread, "target": log["target"]}.items():
        w, target = density / log["propensity"], report.targets[name]
        assert target.estimates["ips"].value == pytest.approx(np.mean(w * log["reward"]), 1e-10)
        power = target.estimates["power"]
        assert power.value == pytest.approx(np.mean(w**power.beta * log["reward"]), 1e-8)
        assert target.interval[0] < truths[name] < target.interval[1]
        assert (target.estimates["smoothed"], target.estimates["ix"], target.curve) == (None,) * 3
        assert "units" in target.absent["smoothed"]
    assert "±0.5" in report.to_text()
    assert "±0.5" in report.to_html()


def test_the_units_of_the_action_do_not_matter():
    log = bids()
    cents = {name: log[name] * 1e-4 for name in ("action", "bid")}
    cents |= {"propensity": log["propensity"] * 1e4}
    options = SPREAD | {"bandwidth": 0.5e-4, "action_range": (0, 4e-4)}
    small, large = fastope.evaluate(log | cents, **options), fastope.evaluate(log, **SPREAD)
    assert small.targets["bid"].value == pytest.approx(large.targets["bid"].value, 1e-9)
    assert small.targets["bid"].interval == pytest.approx(large.targets["bid"].interval, 1e-6)


def test_guarantees_hold_on_simulated_densities():
    log = fastope.simulate(100_000, density=True, context=False, rate=0.3)
    table = log.to_arrow().append_column("run", [np.arange(100_000) // 1000])
    truth = log.to_dict()["targets"]["target"]["lift"]
    report = fastope.evaluate(table, density=True, action_range=(0, 1), by="run", delta=0.1)
    ends = np.array([group.targets["target"].lift.interval for group in report.groups])
    assert ((ends[:, 0] > truth) | (ends[:, 1] < truth)).sum() <= 10
    assert report.recommended == "target"


@pytest.mark.parametrize(
    ("change", "options", "cause"),
    [
        ({"propensity": 0}, {}, "row 4: column 'propensity'.*density above 0"),
        ({"target": -1}, {"target": "target"}, "row 4: column 'target'.*density"),
        ({"action": 4.5}, {}, r"row 4: column 'action'.*\[0, 4\]"),
        ({"bid": -1}, {}, r"row 4: column 'bid'.*\[0, 4\]"),
        ({}, {"bandwidth": None}, "Give --bandwidth"),
        ({}, {"density": False}, "applies to --density"),
        ({}, {"target_uniform": 3}, "must be a density"),
        ({}, {"action_range": (4, 0)}, "high end"),
    ],
)
def test_bad_input_is_named(change, options, cause):
    log = bids(9)
    for column, value in change.items():
        log[column][3] = value
    with pytest.raises(fastope.InputError, match=cause):
        fastope.evaluate(log, **SPREAD | options)
