"""Lifts and verdicts against another target."""

import numpy as np
import pytest

import fastope
from bench import answers
from bench.worlds import SOUND, World
from tests.answers.test_headline import mean_and_stderr, random_log, row_terms

_LIGHT = SOUND["even/light"]
# The candidate differs a little from what runs now, and both differ much from the logger.
CLOSE = _LIGHT.but(
    target=0.95 * _LIGHT.target + 0.05 * np.eye(10)[_LIGHT.chances.argmax(1)],
    others={"current": _LIGHT.target},
    options={"baseline": "current"},
)


def two_targets(rows=4000):
    log = random_log(0, rows)
    log["current"] = 0.8 * log["target"] + 0.2 * log["propensity"]
    log["m_current"] = 0.8 * log["m"] + 0.2 * log["m_logger"]
    return log


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("model", [False, True])
@pytest.mark.parametrize("shift", [0, 1e6])
def test_the_paired_lift_follows_its_formula(weighted, model, shift):
    log, options = two_targets(), {"weight": "s"} if weighted else {}
    options |= {"predicted": "q", "expected": ["m", "m_current"]} if model else {}
    shifted = log | {name: log[name] + shift for name in ("reward", "q", "m", "m_current")}
    report = fastope.evaluate(
        shifted,
        target=["target", "current"],
        baseline="current",
        range=(shift, shift + 1),
        **options,
    )
    s, r = log["s"] if weighted else np.ones(4000), log["reward"] - model * log["q"]
    own, other = (
        model * log[m] + row_terms(log[name] / log["propensity"], r, s)
        for name, m in (("target", "m"), ("current", "m_current"))
    )
    target, current = report.targets["target"], report.targets["current"]
    assert report.baseline == "current"
    assert (target.lift.value, target.lift.stderr) == pytest.approx(
        mean_and_stderr(own - other, s), rel=1e-5
    )
    assert target.lift.value == pytest.approx(target.value - current.value, abs=1e-8)
    assert target.lift.relative.value == pytest.approx(target.lift.value / current.value)
    assert (current.lift.value, current.verdict) == (0, "undecided")


def test_under_clusters_the_paired_error_is_that_of_cluster_sums():
    log, options = two_targets(2000), {"target": ["target", "current"], "baseline": "current"}
    repeated = {name: values.repeat(4) for name, values in log.items()}
    repeated["user"] = np.arange(2000).repeat(4)
    found = fastope.evaluate(repeated, cluster="user", **options).targets["target"].lift
    expected = fastope.evaluate(log, **options).targets["target"].lift
    assert found.value == pytest.approx(expected.value, rel=0.01)
    assert found.stderr == pytest.approx(expected.stderr, rel=0.1)


def test_its_normal_interval_covers():
    truth = CLOSE.value - CLOSE.value_of(_LIGHT.target)
    lifts = [target["lift"] for target in CLOSE.targets(150)]
    assert all(lift["ci"] for lift in lifts)
    assert 0.01 <= answers.share(answers.misses(lift["ci"], truth) for lift in lifts) <= 0.1
    assert not any(answers.misses(lift["interval"], truth) for lift in lifts)


@pytest.mark.parametrize(("full", "verdict"), [(False, "likely better"), (True, "better")])
def test_close_targets_are_told_apart(full, verdict):
    report = CLOSE.but(full=full).evaluate()
    assert report.targets["target"].verdict == verdict
    assert (report.likely_best, report.recommended) == ("target", "target" if full else None)
    assert "more than current" in " ".join(report.to_text().split())


def test_a_target_that_beats_only_the_logger_is_not_recommended():
    world = World(50_000, [0.5, 0.5], [0.3, 0.7], [0.1, 0.3], others={"current": [0.1, 0.9]})
    assert world.evaluate(baseline="logger").targets["target"].verdict == "better"
    report = world.but(full=True).evaluate(baseline="current")
    assert report.targets["target"].verdict == "worse"
    assert report.recommended is report.likely_best is None


def test_what_only_the_baseline_plays_unseen_fakes_no_verdict():
    others = {"current": [0.48, 0.48, 0.04]}
    world = World(5000, [0.5, 0.5, 0], [0.1, 0.9, 0], [0.28, 0.33, 1], others=others)
    assert world.value < world.value_of(others["current"])
    reports = world.reports(20, baseline="current")
    assert not any(report["likely_best"] for report in reports)


def test_the_baseline_is_saved_with_a_summary(tmp_path):
    log, options = two_targets(), {"target": ["target", "current"]}
    fastope.summarize(log, baseline="current", **options).save(tmp_path / "paired.summary")
    loaded = fastope.load(tmp_path / "paired.summary")
    assert (
        loaded.report().to_dict() == fastope.evaluate(log, baseline="current", **options).to_dict()
    )
    with pytest.raises(fastope.InputError, match="baseline"):
        loaded + fastope.summarize(log, **options)


def test_an_unknown_baseline_is_refused():
    with pytest.raises(fastope.InputError, match="baseline 'curent'"):
        fastope.evaluate(two_targets(), target=["target", "current"], baseline="curent")
