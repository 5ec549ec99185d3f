import json

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from scipy import stats

import fastope
from fastope.cli import main
from tests.evaluation.oracle import assert_same

LOGGER, NEW, OLD = np.array([0.5, 0.3, 0.2]), np.array([0.1, 0.3, 0.6]), np.array([0.3, 0.4, 0.3])
CLICK, SALE = np.array([0.2, 0.3, 0.4]), np.array([0.2, 0.3, 0.5])
OPTIONS = {
    "reward": ["sale", "click"],
    "ratio": {"rate": ("sale", "click")},
    "target": ["new", "old"],
}


def shop(rows=6000, seed=0):
    rng = np.random.default_rng(seed)
    action = rng.choice(3, rows, p=LOGGER)
    click = rng.random(rows) < CLICK[action]
    return {
        "click": click * 1.0,
        "sale": click * (rng.random(rows) < SALE[action]) * 1.0,
        "propensity": LOGGER[action],
        "new": NEW[action],
        "old": OLD[action],
        "action": action,
        "n": rng.integers(1, 4, rows),
        "s": rng.choice([1.0, 3.0], rows),
        "user": rng.integers(40, size=rows),
        "part": rng.integers(2, size=rows),
    }


def true_rate(policy):
    return (policy * CLICK) @ SALE / (policy @ CLICK)


def rate_and_influences(log, policy, scale=1.0):
    w = log[policy] / log["propensity"] * scale
    rate = (w @ log["sale"]) / (w @ log["click"])
    return rate, w * (log["sale"] - rate * log["click"]) / (w @ log["click"])


@pytest.mark.parametrize("baseline", [None, "old"])
@pytest.mark.parametrize("options", [{}, {"count": "n", "weight": "s"}])
def test_estimates_and_errors_are_the_delta_methods(options, baseline):
    log = shop()
    ratio = fastope.evaluate(log, **OPTIONS, **options, baseline=baseline).ratios["rate"]
    events = {name: values.repeat(log["n"] if options else 1) for name, values in log.items()}
    scale, n, found = events["s"] if options else 1.0, events["n"].size, ratio.targets["new"]
    rate, own = rate_and_influences(events, "new", scale)
    base, other = rate_and_influences(events, baseline or "propensity", scale)

    def stderr(influences):
        return np.sqrt(influences @ influences * n / (n - 1))

    assert (found.value, found.stderr) == pytest.approx((rate, stderr(own)))
    assert (found.lift.value, found.lift.stderr) == pytest.approx(
        (rate - base, stderr(own - other))
    )
    radius = stats.norm.ppf(0.975) * stderr(own / base - other * rate / base**2)
    assert found.lift.relative.ci == pytest.approx(rate / base - 1 + np.array([-1, 1]) * radius)
    assert ratio.logging.value == pytest.approx(rate_and_influences(events, "propensity", scale)[0])


def test_clusters_are_the_units_of_the_error():
    log = shop(600)
    copied = {name: np.tile(values, 25) for name, values in log.items()}
    copied["user"] = np.tile(np.arange(600), 25)
    alone, grouped = (
        report.ratios["rate"].targets["new"]
        for report in (
            fastope.evaluate(log, **OPTIONS),
            fastope.evaluate(copied, **OPTIONS, cluster="user"),
        )
    )
    assert grouped.stderr == pytest.approx(alone.stderr, rel=0.1)
    assert grouped.lift.stderr == pytest.approx(alone.lift.stderr, rel=0.1)


def test_trials_give_the_same_ratio_with_an_error_that_is_no_smaller():
    log = shop()
    totals = {name: np.bincount(log["action"], log[name]) for name in ("sale", "click")}
    totals |= {"shown": np.bincount(log["action"]), "propensity": LOGGER, "new": NEW, "old": OLD}
    options = OPTIONS | {"reward": None, "successes": ["sale", "click"], "trials": "shown"}
    by_row = fastope.evaluate(log, **OPTIONS).ratios["rate"].targets["new"]
    by_total = fastope.evaluate(totals, **options).ratios["rate"].targets["new"]
    assert by_total.value == pytest.approx(by_row.value)
    assert 1 <= by_total.stderr / by_row.stderr < 2.5


def test_the_interval_comes_from_the_two_metrics_at_half_of_delta():
    summary = fastope.summarize(shop(), **OPTIONS)
    above, below = (x.targets["new"].interval for x in summary.report(delta=0.05).metrics.values())
    found = summary.report(delta=0.1).ratios["rate"].targets["new"].interval
    assert found == pytest.approx([above[0] / below[1], above[1] / below[0]])


def test_intervals_cover_the_truth_and_decide_a_large_log():
    """Each segment is a log of its own."""
    log = shop(600_000) | {"run": np.arange(600_000) % 200}
    ratio = fastope.evaluate(log, **OPTIONS | {"target": "new"}, by="run").ratios["rate"]
    runs, value = [group.targets["new"] for group in ratio.groups], true_rate(NEW)
    for results, truth in ((runs, value), ([run.lift for run in runs], value - true_rate(LOGGER))):
        covered = [each.ci[0] <= truth <= each.ci[1] for each in results if each.ci]
        assert (len(covered) > 190, 0.9 < np.mean(covered) < 0.99) == (True, True)
        assert np.mean([each.interval[0] <= truth <= each.interval[1] for each in results]) > 0.97
    assert (ratio.targets["new"].verdict, ratio.recommended) == ("better", "new")


def test_ratios_pass_through_save_and_merge_in_any_order(tmp_path):
    table, ratios = pa.table(shop()), {"rate": ("sale", "click"), "inverse": ("click", "sale")}
    options = OPTIONS | {"by": "part", "cluster": "user"}
    fastope.summarize(table[:2500], **options | {"ratio": ratios}).save(tmp_path / "a.summary")
    rest = fastope.summarize(table[2500:], **options | {"ratio": dict(reversed(ratios.items()))})
    merged = (fastope.load(tmp_path / "a.summary") + rest).report()
    whole = fastope.evaluate(table, **options | {"ratio": ratios})
    assert_same(merged.to_dict()["ratios"], whole.to_dict()["ratios"], rel=1e-8)


def test_a_denominator_of_zero_gives_no_number():
    log = shop(400)
    log["click"][log["part"] == 1] = 0.0
    report = fastope.evaluate(log, **OPTIONS, by="part")
    empty = report.ratios["rate"].groups[1].targets["new"]
    assert (empty.value, empty.lift, empty.verdict) == (None, None, "undecided")
    assert "denominator is 0" in empty.absent["value"]
    log["click"][:] = 0.0
    for each in (report, fastope.evaluate(log, **OPTIONS, guardrail={"rate": 0.1})):
        assert json.loads(each.to_json()) == each.to_dict()
        assert "rate" in each.to_text(details=True)
        assert "rate" in each.to_arrow()["metric"].to_pylist()


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"ratio": {"rate": ("sale", "n")}}, "needs 'n' as a metric"),
        ({"ratio": {"sale": ("sale", "click")}}, "'sale' is given twice"),
        ({"ratio": {"rate": ("sale", "sale")}}, "'sale' is given twice"),
        ({"ratio": ("sale", "click")}, "dict from a name to two metrics"),
        ({"range": (-1, 1)}, "denominator"),
        ({"estimator": "ips"}, "--estimator"),
        ({"guardrail": {"clicks": 0.02}}, "Did you mean 'click'"),
        ({"guardrail": {"click": 2}}, "0.02 means 2%"),
    ],
)
def test_bad_options_are_refused(options, cause):
    with pytest.raises(fastope.InputError, match=cause):
        fastope.summarize(shop(10), **OPTIONS | options)


def test_the_command_spells_ratios_and_guardrails(tmp_path, capsys):
    pq.write_table(pa.table(shop()), path := str(tmp_path / "log.parquet"))
    line = "--reward sale --reward click --target new --target old --json --guardrail rate=0.1"
    assert main(["evaluate", path, *line.split(), "--ratio", "rate=sale/click"]) == 0
    expected = fastope.evaluate(path, **OPTIONS, guardrail={"rate": 0.1})
    assert json.loads(capsys.readouterr().out) == expected.to_dict()
    assert main(["evaluate", path, "--ratio", "sale/click"]) == 2


@pytest.mark.parametrize("slate", ["whole", "cascade", "independent"])
def test_a_ratio_of_lists_divides_their_totals(slate):
    slots = {name: values.reshape(-1, 2) for name, values in shop().items()}
    log = {name: slots[name] for name in ("sale", "click", "propensity", "new", "old")}
    report = fastope.evaluate(log, **OPTIONS, slate=slate)
    above, below = (x.targets["new"].estimates["ips"].value for x in report.metrics.values())
    assert report.ratios["rate"].targets["new"].value == pytest.approx(above / below)
    assert report.ratios["rate"].logging.value == pytest.approx(
        log["sale"].sum() / log["click"].sum()
    )
    assert "position  new" in report.to_text(details=True)


@pytest.mark.parametrize(("hidden", "verdict"), [(0.01, "undecided"), (0.0, "likely better")])
def test_a_likely_verdict_must_survive_an_action_that_never_came_up(hidden, verdict):
    """Were that action clicked half the time and never bought, there would be no lift."""
    action, click, sale = np.array([[0, 0, 0, 1, 1, 1], [0, 1, 1] * 2, [0, 0, 1] * 2])
    log = {"click": click, "sale": sale, "n": [37_800, 2940, 1260, 16_200, 1170, 630]}
    log |= {"propensity": 0.7 - 0.4 * action, "target": 0.3 + (0.4 - hidden) * action}
    options = {"reward": ["sale", "click"], "ratio": OPTIONS["ratio"], "count": "n"}
    found = fastope.evaluate(log, **options, max_weight=None if hidden else 3)
    rate = found.ratios["rate"].targets["target"]
    assert rate.lift.ci[0] > 0
    assert rate.verdict == verdict
