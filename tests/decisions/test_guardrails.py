import numpy as np
import pytest

import fastope
from fastope.cli import main


def ads(rows, spend, seed=0, day=0):
    """The target has 30% more clicks than the logger, and spends a share `spend` more.

    Outcomes are drawn as counts.
    """
    rng = np.random.default_rng(seed)
    action, click, paid = np.indices((2, 2, 2)).reshape(3, -1)
    clicks, pays = (
        np.array([0.05, 0.15])[action],
        0.2 * (1 + spend * np.array([-1, 1]) / 0.6)[action],
    )
    chances = 0.5 * np.where(click, clicks, 1 - clicks) * np.where(paid, pays, 1 - pays)
    return {
        "n": rng.multinomial(rows, chances),
        "action": action,
        "click": click,
        "spend": paid,
        "propensity": np.full((8, 2), 0.5),
        "new": np.tile([0.2, 0.8], (8, 1)),
        "day": np.full(8, 20_454 + day).astype("M8[D]"),
    }


OPTIONS = {"reward": "click", "cost": "spend", "range": (0, 1), "count": "n", "target": "new"}


@pytest.mark.parametrize(
    ("rows", "spend", "verdict", "sentence"),
    [
        (10**7, 0.03, "holds", "keeps spend within its 5% guardrail"),
        (10**7, -0.1, "holds", "Recommended: new (95% guarantee)"),
        (10**7, 0.07, "fails", "new fails the 5% guardrail on spend (+7.0%)"),
        (5000, 0.04, "undecided", "No guarantee on spend. It could still worsen by"),
    ],
)
def test_a_guardrail_decides_the_launch(rows, spend, verdict, sentence, tmp_path):
    summary = fastope.summarize(ads(rows, spend), **OPTIONS)
    report = summary.report(guardrail={"spend": 0.05})
    found, passes = report.metrics["spend"].targets["new"].guardrail, verdict == "holds"
    assert (found.verdict, found.worst_loss < 0.05) == (verdict, passes)
    assert found.worst_loss > spend
    assert report.meeting("better") == report.meeting("likely better") == ["new"] * passes
    assert report.to_dict()["recommended"] == report.recommended == ("new" if passes else None)
    assert sentence in " ".join(report.to_text().split())
    assert summary.report().meeting("better") == ["new"] * (spend < 0)
    summary.save(path := str(tmp_path / "ads.summary"))
    status = main(["evaluate", path, "--guardrail", "spend=0.05", "--require", "better"])
    assert status == (0 if passes else 3)


@pytest.mark.parametrize(("low", "delta"), [(0, 0.05), (-1, 0.025)])
def test_a_baseline_of_either_sign_has_half_the_delta(low, delta):
    options = OPTIONS | {"reward": None, "range": (low, 1), "exact_rewards": True}
    summary = fastope.summarize(ads(10**5, 0.1), **options)
    target = summary.report(guardrail={"spend": 0.05}).targets["new"]
    least = summary.report(delta=delta).logging.interval[0]
    assert target.guardrail.worst_loss == pytest.approx(target.lift.interval[1] / least, 1e-9)


def test_a_target_at_the_margin_seldom_gets_a_verdict():
    options = OPTIONS | {"reward": None, "guardrail": {"spend": 0.05}}
    verdicts = [
        fastope.evaluate(ads(20_000, 0.05, seed), **options).targets["new"].guardrail.verdict
        for seed in range(100)
    ]
    assert not {"holds", "fails"} & set(verdicts)
    assert verdicts.count("undecided") >= 93


def test_heavy_rows_that_happen_to_cost_nothing_do_not_pass_a_guardrail():
    """At the margin, with a fifth of the target's weight on some twenty rows."""
    action, paid = np.indices((2, 2)).reshape(2, -1)
    logger, target, rate = np.array([[0.999, 0.001], [0.8, 0.2], [0.1, 0.15]])[:, action]
    counts = np.random.default_rng(0).multinomial(
        20_000, logger * np.where(paid, rate, 1 - rate), 100
    )
    log = {"spend": paid, "propensity": logger, "target": target}
    options = {"cost": "spend", "range": (0, 1), "count": "n", "guardrail": {"spend": 0.099}}
    found = (fastope.evaluate(log | {"n": n}, **options).targets["target"] for n in counts)
    assert sum("holds" in each.guardrail.verdict for each in found) <= 2


def test_without_a_guarantee_a_guardrail_can_only_likely_hold():
    log = ads(10**6, 0.02) | {"kept": np.full(8, 2.0)}
    report = fastope.evaluate(log, **OPTIONS, weight="kept", guardrail={"spend": 0.05})
    assert report.metrics["spend"].targets["new"].guardrail.verdict == "likely holds"
    assert (report.recommended, report.likely_best) == (None, "new")


@pytest.mark.parametrize(("latest", "vetoed_by"), [(0.03, None), (0.1, "2026-01-04")])
def test_the_latest_period_vetoes_only_a_loss_beyond_the_margin(latest, vetoed_by):
    days = [ads(10**6, spend, day, day) for day, spend in enumerate([0, 0, 0, latest])]
    report = fastope.evaluate(days, **OPTIONS, time="day", guardrail={"spend": 0.05})
    target = report.metrics["spend"].targets["new"]
    assert (target.guardrail.verdict, target.vetoed_by) == ("holds", vetoed_by)
    assert report.recommended == (None if vetoed_by else "new")


def test_the_baseline_does_not_pass_by_equalling_itself():
    log = ads(10**7, 0.2)
    options = OPTIONS | {"reward": None, "target": {"new": "new", "current": "propensity"}}
    report = fastope.evaluate(log, **options, baseline="current", guardrail={"spend": 0.05})
    assert (report.meeting("likely better"), report.recommended) == ([], None)
    assert report.targets["new"].guardrail.verdict == "fails"
