import itertools

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import fastope
from fastope.cli import main
from tests.evaluation.oracle import assert_same
from tests.kinds.lists import SLATES, by_slot, list_log, list_terms, options_of, rows_of


def only_target(log, **options):
    (target,) = fastope.evaluate(log, **options).targets.values()
    return target


def assert_mean(estimate, terms):
    assert estimate.value == pytest.approx(terms.mean(), rel=1e-10)
    assert estimate.stderr == pytest.approx(terms.std(ddof=1) / np.sqrt(terms.size), rel=1e-8)


@pytest.mark.parametrize("ends", [(0, 1), (-1, 2), (1, 5)])
@pytest.mark.parametrize("slate", SLATES)
def test_estimates_follow_the_formulas(slate, ends):
    log = list_log(slate, low=ends[0], high=ends[1])
    report = fastope.evaluate(log, range=ends, **options_of(slate))
    (target,) = report.targets.values()
    assert_mean(target.estimates["ips"], list_terms(slate, log))
    assert_mean(report.logging, np.array([np.sum(each) for each in log["reward"]]))
    assert target.interval[0] < target.value < target.interval[1]
    assert report.assumption in " ".join(report.to_text().split())
    assert [each.rows for each in target.positions] == [
        sum(len(items) > slot for items in log["action"]) for slot in range(4)
    ]
    if slate != "additive":
        assert sum(each.value for each in target.positions) == pytest.approx(
            target.estimates["ips"].value
        )
        assert sum(each.logging for each in target.positions) == pytest.approx(report.logging.value)


@pytest.mark.parametrize("is_fixed", [False, True])
def test_lists_longer_than_a_vector(is_fixed):
    rng = np.random.default_rng(0)
    p, t, r = rng.uniform(0.1, 1, (3, 201, 19))
    lengths = np.full(201, 19) if is_fixed else np.append(19, rng.integers(1, 20, 200))[::-1]
    kind = pa.list_(pa.float64(), 19 if is_fixed else -1)
    log = {
        name: pa.array([row[:size] for row, size in zip(values, lengths, strict=True)], kind)
        for name, values in {"propensity": p, "target": t, "reward": r}.items()
    }
    found = only_target(pa.table(log)[1:], slate="independent")
    shown = (np.arange(19) < lengths[:, None])[1:]
    w = (t / p)[1:] * shown
    assert_mean(found.estimates["ips"], (w * r[1:]).sum(1))
    expected = [shown.sum(0), (w * r[1:]).mean(0), w.sum(0) ** 2 / (w * w).sum(0)]
    by_position = [(each.rows, each.value, each.ess) for each in found.positions]
    np.testing.assert_allclose(by_position, np.transpose(expected), rtol=1e-10)


@pytest.mark.parametrize("slate", SLATES)
def test_smoothing_acts_on_each_slot(slate):
    log = list_log(slate)
    found = only_target(log, alpha=0.7, params={"clipped": 2, "power": 0.5}, **options_of(slate))
    weights = {
        "smoothed": lambda t, p: t / p**0.7,
        "clipped": lambda t, p: np.minimum(t / p, 2),
        "power": lambda t, p: np.sqrt(t / p),
    }
    if slate == "position":
        del weights["smoothed"]
        assert "no propensities" in found.absent["smoothed"]
    for name, weigh in weights.items():
        expected = list_terms(slate, log, weigh=weigh).mean()
        assert found.estimates[name].value == pytest.approx(expected, rel=1e-8)


@pytest.mark.parametrize("slate", SLATES[:4])
def test_a_ranking_is_a_target(slate):
    log = list_log(slate)
    found = only_target(log, slate=slate, target_action="ranking")
    assert_mean(found.estimates["ips"], list_terms(slate, log, column="ranking"))


@pytest.mark.parametrize("slate", ["independent", "cascade"])
def test_doubly_robust_forms(slate):
    log, terms = list_log(slate), []
    for row in rows_of(log):
        w = np.divide(row["target"], row["propensity"])
        w, above = (w.cumprod(), np.append(1, w.cumprod()[:-1])) if slate == "cascade" else (w, 1)
        terms.append((w * np.subtract(row["reward"], row["q"]) + above * np.array(row["m"])).sum())
    found = only_target(log, slate=slate, predicted="q", expected="m", params={"smoothed_dr": 1})
    assert_mean(found.estimates["dr"], np.array(terms))
    assert found.estimates["smoothed_dr"].value == pytest.approx(np.mean(terms), rel=1e-8)


@pytest.mark.parametrize("temperature", [1, 1e-4])
def test_scores_draw_lists_by_plackett_luce(temperature):
    """Each list of a uniform logger stands once, so IPS is the target's exact value."""
    scores, ids = np.array([0.3, -1.0, 2.0, 0.0, -np.inf]), ["a", "b", "c", "d", "e"]
    lists, appeal = list(itertools.permutations(range(5), 3)), np.array([0.1, 0.9, 0.4, 0.6, 1])
    log = {
        "action": [[ids[k] for k in each] for each in lists],
        "reward": [appeal[list(each)] / [1, 2, 3] for each in lists],
        "propensity": [[1 / 5, 1 / 4, 1 / 3]] * len(lists),
        "offered": [ids] * len(lists),
        "scores": [scores] * len(lists),
    }
    odds = np.exp(scores)
    chances = [
        np.prod([odds[k] / np.delete(odds, x[:j]).sum() for j, k in enumerate(x)]) for x in lists
    ]
    values = [sum(each) for each in log["reward"]]
    expected = np.dot(chances, values) if temperature == 1 else 0.4 + 0.1 / 2 + 0.6 / 3
    for slate in ("whole", "cascade"):
        options = {"target_scores": "scores", "temperature": temperature, "candidates": "offered"}
        report = fastope.evaluate(log, slate=slate, target_uniform="offered", **options)
        assert report.targets["scores"].estimates["ips"].value == pytest.approx(expected)
        assert report.targets["uniform"].estimates["ips"].value == pytest.approx(np.mean(values))


@pytest.mark.parametrize("slate", SLATES)
def test_a_row_for_each_slot_gives_the_same_report(slate, tmp_path, monkeypatch):
    monkeypatch.setattr("fastope.events.impressions._SPLIT_ROWS", 300)
    log, options = list_log(slate), options_of(slate) | {"by": "day", "cluster": "user"}
    table = pa.table(by_slot(log))
    pq.write_table(table[:700], tmp_path / "a.parquet")
    pq.write_table(table[700:], tmp_path / "b.parquet")
    found = fastope.evaluate(tmp_path, impression="impression", **options).to_dict()
    assert_same(found, fastope.evaluate(log, **options).to_dict())


@pytest.mark.parametrize("slate", SLATES)
def test_every_way_to_the_sums_agrees(slate, tmp_path):
    table, options = pa.table(list_log(slate)), options_of(slate) | {"by": "day"}
    expected = fastope.evaluate(table, **options).to_dict()
    fastope.summarize(table[:250], **options).save(tmp_path / "first")
    pq.write_table(table, tmp_path / "log.parquet")
    fastope.convert(table, tmp_path / "log.jsonl")
    short_first = table.take(np.argsort([len(each) for each in table["action"].to_pylist()]))
    for found in (
        fastope.load(tmp_path / "first").update(table[250:]).report(),
        fastope.evaluate(iter(table.to_batches(200)), **options),
        fastope.evaluate(tmp_path / "log.parquet", checkpoint=tmp_path / "kept", **options),
        fastope.evaluate(tmp_path / "log.jsonl", **options),
        fastope.evaluate([short_first[:100], short_first[100:].to_pydict()], **options),
    ):
        assert_same(found.to_dict(), expected)
    alone = fastope.evaluate(table.filter(np.arange(600) % 3 == 1), **options_of(slate)).to_dict()
    for name, target in alone["targets"].items():
        for key in ("estimates", "interval", "positions"):
            assert_same(expected["groups"][1]["targets"][name][key], target[key])


def test_a_whole_list_may_have_one_reward_and_a_function_for_a_target():
    log = list_log("additive")
    found = only_target(log, slate="whole", target=lambda batch: batch["target"], max_weight=81)
    assert_mean(found.estimates["ips"], list_terms("whole", log))
    assert found.interval[1] <= 1


def changed(log, column, value, row=7):
    return log | {column: [value if at == row else x for at, x in enumerate(log[column])]}


@pytest.mark.parametrize(
    ("slate", "change", "options", "cause"),
    [
        ("cascade", {"target": [0.5] * 3}, {}, "row 8.*3 slots, but 'reward' has 2"),
        ("cascade", {"propensity": [0.5, 0]}, {}, "row 8, slot 2.*no chance"),
        ("cascade", {"reward": []}, {}, "row 8.*at least one slot"),
        ("cascade", {"reward": [0, 2]}, {}, "row 8, slot 2.*--range"),
        ("cascade", {"reward": [0] * 201}, {}, "201 slots. The limit is 200"),
        ("cascade", {"action": [1, 1]}, {"target_action": "ranking"}, "row 8.*twice"),
        ("independent", {"ranking": [1, 1]}, {"target_action": "ranking"}, "row 8.*twice"),
        ("position", {"ranking": [0, 99]}, {}, "row 8, slot 2.*only reorder"),
        ("position", {}, {"examination": [1, 0.5]}, "a number for each of the 4 slots"),
        ("position", {}, {"examination": None}, "go together"),
        ("position", {}, {"predicted": "q", "expected": "m"}, "no doubly robust form"),
        ("whole", {}, {"predicted": "q"}, "whole needs --expected"),
        ("independent", {}, {"target_scores": "q"}, "no closed form"),
        ("independent", {}, {"slots": 2}, "Give --slots 4"),
        ("independent", {}, {"slate": None}, "--slate.*independent"),
        ("additive", {}, {"slate": None}, "--slate"),
        ("additive", {}, {"slate": "cascade"}, "'reward' must be a list.*--impression"),
    ],
)
def test_bad_input_is_named(slate, change, options, cause):
    log = list_log(slate, 40)
    good = {"action": [0, 2], "ranking": [2, 0], "propensity": [0.5] * 2, "target": [0.5] * 2}
    for column, value in (good | {"reward": 1 if slate == "additive" else [0, 1]} | change).items():
        log = changed(log, column, value)
    with pytest.raises(fastope.InputError, match=cause):
        fastope.evaluate(log, **options_of(slate) | options)


def test_a_bad_slot_skips_its_whole_list():
    log = list_log("cascade")
    bad = changed(changed(log, "target", [0.5] * 9), "propensity", None, 20)
    report = fastope.evaluate(bad, slate="cascade", on_invalid="skip")
    assert (report.rows, report.skipped) == (598, 2)
    terms = np.delete(list_terms("cascade", log), [7, 20])
    assert_mean(report.targets["target"].estimates["ips"], terms)
    assert report.targets["target"].interval


@pytest.mark.parametrize(
    ("column", "cause"), [("position", "each number once"), ("day", "'day' must be the same")]
)
def test_the_rows_of_a_list_must_agree(column, cause):
    log = by_slot(list_log("independent"))
    log = changed(log, column, 7, log["position"].index(2))
    with pytest.raises(fastope.InputError, match=f"impression 'i.*{cause}"):
        fastope.evaluate(log, slate="independent", impression="impression", by="day")


@pytest.mark.parametrize("way", ["rows", "clusters", "downsampled", "baseline"])
@pytest.mark.parametrize("slate", SLATES)
def test_guarantees_hold_where_the_model_does(slate, way):
    """Each of 100 segments is one run."""
    visits = 4 if way == "clusters" else 1
    world = {"rate": 0.3, "actions": 3, "population": 8, "extras": True, "visits": visits}
    log = fastope.simulate(120_000, slate=slate, context=False, **world)
    truth, table = log.to_dict()["targets"], log.to_arrow()
    table = table.append_column("run", pa.array(np.arange(120_000) // 1200))
    names = {"target_action" if slate == "position" else "target": ["target", "rival"]}
    options = {"examination": log.examination} if slate == "position" else {}
    options |= {"clusters": {"cluster": "user"}, "baseline": {"baseline": "rival"}}.get(way, {})
    if way == "downsampled":
        weights = np.array([1 if np.any(r) else 3 for r in table["reward"].to_pylist()])
        kept = np.random.default_rng(0).random(weights.size) < 1 / weights
        table = table.append_column("s", pa.array(weights)).filter(kept)
        options |= {"weight": "s", "max_sampling_weight": 3}
    report = fastope.evaluate(table, slate=slate, by="run", delta=0.1, **names, **options)
    lift = truth["target"]["lift"] - (truth["rival"]["lift"] if way == "baseline" else 0)
    misses = np.zeros(2)
    for group in report.groups:
        target = group.targets["target"]
        for at, (ends, true) in enumerate(
            [(target.interval, truth["target"]["value"]), (target.lift.interval, lift)]
        ):
            misses[at] += not ends[0] <= true <= ends[1]
    assert misses.max() <= 10
    whole = report.targets["target"]
    assert abs(whole.lift.value - lift) < 4 * whole.lift.stderr
    assert whole.verdict == "better"


def test_the_command_reads_lists(tmp_path, capsys):
    path = str(tmp_path / "log.parquet")
    assert main(["simulate", "--rows", "20000", "--slate", "position", "--out", path]) == 0
    model = ["--slate", "position", "--examination", "1", "0.5", "0.333333"]
    assert main(["evaluate", path, *model, "--target-action", "target", "--details"]) == 0
    assert "appeal" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("slate", "value"),
    [
        ("whole", 1.6239209533407912),  # Open Bandit Pipeline 0.4.1: SlateStandardIPS
        ("cascade", 1.7033708783120838),  # SlateRewardInteractionIPS
        ("independent", 1.5486032300674064),  # SlateIndependentIPS
        ("additive", 0.3851845747996028),  # vw-estimators 0.2.2: slates.pseudo_inverse
    ],
)
def test_peers_give_the_same_on_the_lists_of_four(slate, value):
    found = only_target(list_log(slate), slate=slate, where="len(action) = 4")
    assert found.estimates["ips"].value == pytest.approx(value, rel=1e-12)
    if slate == "cascade":  # vw-estimators: ccb.first_slot
        assert found.positions[0].value == pytest.approx(0.2991298639594272, rel=1e-12)


def test_a_policy_is_judged_on_lists_as_it_serves_them():
    policy = fastope.SoftmaxPolicy(np.random.default_rng(0).normal(size=(5, 2)))
    contexts = {"context": np.random.default_rng(1).normal(size=(300, 2))}
    served = fastope.predict(policy, contexts, k=3, seed=0)
    log = contexts | {name: served[name] for name in ("action", "propensity")}
    found = only_target(log | {"reward": np.ones((300, 3))}, slate="cascade", target=policy)
    assert [found.diagnostics.max_weight, found.diagnostics.ess] == pytest.approx([1, 300])


@pytest.mark.parametrize("slate", ["whole", "additive"])
def test_a_list_with_one_reward_has_one_prediction(slate):
    log = list_log("additive") | {"q": np.full(600, 0.3), "m": np.full(600, 0.4)}
    errors = log | {"reward": np.subtract(log["reward"], 0.3)}
    found = only_target(log, slate=slate, predicted="q", expected="m")
    assert_mean(found.estimates["dr"], 0.4 + list_terms(slate, errors))
    assert (found.estimates["smoothed_dr"] is None) == (slate == "additive")


def test_two_rankings_have_a_paired_normal_interval_under_the_position_model():
    log, options = list_log("position"), options_of("position")
    options |= {"target_action": ["ranking", "action"], "baseline": "action"}
    lift = fastope.evaluate(log, **options).targets["ranking"].lift
    terms = list_terms("position", log) - [sum(each) for each in log["reward"]]
    radius = 1.959964 * terms.std(ddof=1) / len(terms) ** 0.5
    assert lift.ci == pytest.approx([terms.mean() - radius, terms.mean() + radius], 1e-5)


@pytest.mark.parametrize("repeats", [True, False])
def test_the_additive_model_fails_its_check_on_rankings_without_repeats(repeats):
    """There its estimate is 1.2 for a value of 1.4."""
    shown = np.array([x for x in np.ndindex(4, 4, 4) if repeats or len(set(x)) == 3])
    log = {"action": shown, "reward": np.array([0.1, 0.2, 0.3, 0.9])[shown].sum(1)}
    log |= {"propensity": np.full(shown.shape, 0.25), "n": np.full(len(shown), 400)}
    log["ranking"] = np.tile([3, 2, 1], (len(shown), 1))
    options = {"count": "n", "exact_rewards": True, "range": (0, 3), "target_action": "ranking"}
    found = only_target(log, slate="additive", **options)
    if repeats:
        assert (found.value, found.verdict) == (pytest.approx(1.4), "better")
    else:
        assert "not drawn independently" in found.absent["interval"]


@pytest.mark.parametrize("threads", [1, 3])
def test_without_positions_slots_keep_the_order_of_their_rows_across_files(threads, tmp_path):
    rewards = np.random.default_rng(0).integers(0, 2, (3, 200))
    for slot, reward in enumerate(rewards):
        rows = {"page": np.arange(200), "reward": reward, "propensity": [0.5] * 200}
        pq.write_table(pa.table(rows), tmp_path / f"{slot}.parquet")
    options = {"slate": "cascade", "impression": "page", "target": "propensity"}
    report = fastope.evaluate(tmp_path, threads=threads, **options)
    found = [each.value for each in report.targets["propensity"].positions]
    assert found == pytest.approx(rewards.mean(1))


def test_lists_that_keep_growing_are_measured_once(tmp_path, monkeypatch):
    from fastope.summary import passes

    for slots in range(1, 7):
        lists = {"reward": [[1] * slots], "propensity": [[0.5] * slots], "kept": [slots < 6]}
        pq.write_table(pa.table(lists), tmp_path / f"{slots}.parquet")
    tried, sum_ = [], passes._sum
    monkeypatch.setattr(passes, "_PREVIEWED_ROWS", 1)
    monkeypatch.setattr(passes, "_sum", lambda s, *a: tried.append(s.settings.slots) or sum_(s, *a))
    report = fastope.evaluate(tmp_path, slate="independent", target="propensity", where="kept")
    assert tried[1:] == [5]
    assert report.logging.value == 3
