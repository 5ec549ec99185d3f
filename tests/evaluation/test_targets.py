"""Every form of a target gives what its probabilities, written out, give."""

import multiprocessing
from concurrent.futures import ProcessPoolExecutor

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import fastope
from tests.evaluation.oracle import assert_same, full_log, logged, softmax

NAMES = np.array(["a", "007", "7", "é"])


def only(log, **options):
    (target,) = fastope.evaluate(log, **options).to_dict()["targets"].values()
    return target


@pytest.fixture
def log():
    return full_log(400)


@pytest.fixture
def scalar(log):
    return log | {name: logged(log, name) for name in ("propensity", "target")}


def test_uniform(log, scalar):
    for each in (log, scalar):
        uniform = np.full(each["target"].shape, 0.25)
        assert_same(only(each, target_uniform=4), only(each | {"target": uniform}))
    assert only(scalar, target_uniform="q") == only(scalar, target_uniform=4)
    with pytest.raises(fastope.InputError, match="covers 5 actions, but 'propensity' covers 4"):
        only(log, target_uniform=5)


@pytest.mark.parametrize("epsilon", [0, 0.2])
def test_chosen_action(log, scalar, epsilon):
    choice = log["q"].argmax(1)
    log["target"] = epsilon / 4 + (1 - epsilon) * np.eye(4)[choice]
    options = {"target_action": "choice", "epsilon": epsilon}
    assert_same(only(log | {"choice": choice}, **options, predicted="q"), only(log, predicted="q"))
    named = scalar | {"choice": NAMES[choice], "action": NAMES[log["action"]]}
    assert_same(only(named, **options, actions=4), only(scalar | {"target": logged(log, "target")}))


def test_epsilon_needs_the_number_of_actions(scalar):
    with pytest.raises(fastope.InputError, match="--actions"):
        only(scalar, target_action="action", epsilon=0.1)


def test_scores_with_a_temperature(log):
    scores = 1e4 + log["q"]
    scores[::2, 0] = -np.inf
    expected = only(log | {"target": softmax((scores - 1e4) / 0.5)})
    assert_same(only(log | {"s": scores}, target_scores="s", temperature=0.5), expected)
    scores[3, 1] = np.nan
    with pytest.raises(fastope.InputError, match=r"row 4.*finite score"):
        only(log | {"s": scores}, target_scores="s")


def test_ragged_lists_over_named_candidates(log):
    short = (log["action"] < 3) & (log["propensity"][:, 3] < 0.1)
    for name in ("propensity", "target"):
        log[name][short, 3] = 0
        log[name] /= log[name].sum(1, keepdims=True)
    ragged = {"reward": log["reward"], "action": NAMES[log["action"]]}
    for name, rows in {**log, "offered": np.tile(NAMES, (400, 1))}.items():
        if rows.ndim == 2:
            ragged[name] = [
                row[: 4 - cut][::-1].tolist() for row, cut in zip(rows, short, strict=True)
            ]
    assert_same(only(ragged, candidates="offered", predicted="q"), only(log, predicted="q"))
    ragged["action"][2] = "z"
    with pytest.raises(fastope.InputError, match=r"row 3.*'z'.*exactly once"):
        only(ragged, candidates="offered")


def test_a_list_model_equals_its_two_columns(log):
    columns = {"logged": logged(log, "q"), "m": (log["q"] * log["target"]).sum(1)}
    one, other = only(log, predicted="q"), only(log | columns, predicted="logged", expected="m")
    for key in ("estimates", "interval"):  # the lift also uses the list's mean under the logger
        assert_same(one[key], other[key])
    with pytest.raises(fastope.InputError, match="--expected"):
        only(log | columns, predicted="logged")


class TestTable:
    CHANCES = np.array([[0.1, 0.2, 0.3, 0.4], [0.5, 0.5, 0, 0]])

    @pytest.fixture
    def table(self):
        position, item = np.nonzero(self.CHANCES)
        chances = self.CHANCES[position, item]
        return pd.DataFrame({"probability": chances, "item": NAMES[item], "position": position + 1})

    @pytest.fixture
    def keyed(self, scalar):
        position = np.arange(400) % 2
        target = self.CHANCES[position, scalar["action"]]
        return scalar | {
            "position": position + 1,
            "item": NAMES[scalar["action"]],
            "target": target,
        }

    def test_from_a_frame_or_a_file(self, table, keyed, tmp_path):
        table.to_csv(tmp_path / "plan.csv")
        for source in (table, table.to_dict("list"), tmp_path / "plan.csv"):
            assert_same(only(keyed, target_table=source, action="item"), only(keyed))
        assert fastope.evaluate(keyed, target_table=source, action="item").to_dict()["ranking"] == [
            "plan"
        ]

    def test_refusals(self, table, keyed):
        for broken, cause in [
            (table[table.position == 1], "no row for position = 2"),
            (table.iloc[1:], r"sum to 0\.9,"),
            (pd.concat([table, table.iloc[:1]]), "same item, position"),
        ]:
            with pytest.raises(fastope.InputError, match=cause):
                only(keyed, target_table=broken, action="item")
        with pytest.raises(fastope.InputError, match="give --action"):
            only(keyed, target_table=table)

    def test_only_equal_tables_merge(self, table, keyed):
        def summary(source):
            return fastope.summarize(keyed, target_table=source, action="item")

        assert (summary(table) + summary(table.iloc[::-1])).rows == 800
        with pytest.raises(fastope.InputError, match="hash"):
            summary(table) + summary(table.assign(position=3 - table.position))


class TestFunction:
    @staticmethod
    def scored(batch):
        return softmax(2 * batch["q"].flatten().to_numpy().reshape(-1, 4))

    def test_gives_lists_or_numbers(self, log, scalar):
        assert_same(only(log, target={"f": self.scored}), only(log))
        assert only(scalar, target=lambda batch: batch["target"], context="target") == only(scalar)

    @pytest.mark.parametrize(
        ("result", "cause"),
        [(np.full(400, 2.0), r"f\(batch\)' is 2.0"), ([0.5], "1 results"), (0.5, "must return")],
    )
    def test_results_are_checked(self, scalar, result, cause):
        with pytest.raises(fastope.InputError, match=cause):
            only(scalar, target={"f": lambda batch: result})

    def test_needs_a_version_to_merge_after_loading(self, log, tmp_path):
        def both(**options):
            summary = fastope.summarize(log, target={"f": self.scored}, **options)
            assert (summary + summary).rows == 800
            summary.save(tmp_path / "s")
            return summary + fastope.load(tmp_path / "s")

        assert both(target_version="v1").rows == 800
        with pytest.raises(fastope.InputError, match="target_version"):
            both()
        with pytest.raises(fastope.InputError, match="does not hold"):
            fastope.load(tmp_path / "s").update(pa.table({"reward": [1]}))


def test_several_targets_equal_separate_passes(log):
    together = fastope.evaluate(log, target="target", target_uniform=4, target_action="action")
    targets = together.to_dict()["targets"]
    assert list(targets) == ["target", "uniform", "action"]
    for name, option in {
        "uniform": {"target_uniform": 4},
        "action": {"target_action": "action"},
    }.items():
        shared = {"rows_needed": None}  # it is for a verdict that shares δ
        assert_same(targets[name] | shared, only(log, **option) | shared)


def test_a_policy_of_few_contexts_knows_its_log_in_any_order_and_its_file_in_any_company(tmp_path):
    def noise(seed):
        rng = np.random.default_rng(seed)
        log = {"reward": rng.random(600) < 0.3, "propensity": np.full(600, 0.25)}
        return pd.DataFrame(
            log | {"action": rng.integers(4, size=600), "x": rng.choice(NAMES, 600)}
        )

    for seed in (0, 1):
        noise(seed).to_parquet(tmp_path / f"{seed}.parquet")
    policy = fastope.learn(tmp_path / "0.parquet", context="x").policy
    for source in (noise(0).sample(frac=1, random_state=0), tmp_path):
        assert "trained on rows of this log" in only(source, target=policy)["absent"]["interval"]
    fresh = only(noise(1), target=policy, fresh=True)
    assert fresh["interval"][0] < 0.3 < fresh["interval"][1]
    assert "too alike" in only(noise(1), target=policy)["absent"]["interval"]


def test_a_table_reaches_other_processes(scalar, tmp_path):
    pd.DataFrame({name: scalar[name] for name in ("reward", "propensity", "action")}).to_parquet(
        tmp_path / "log.parquet"
    )
    table = {"action": [0, 1, 2, 3], "probability": [0.1, 0.2, 0.3, 0.4]}
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        found = only(tmp_path / "log.parquet", target_table=table, executor=pool)
    assert_same(found, only(tmp_path / "log.parquet", target_table=table))


def test_a_function_of_plain_columns_can_give_whole_distributions(scalar):
    def uniform(batch):
        return np.full((batch.num_rows, 4), 0.25)

    assert_same(only(scalar, target=uniform, context="reward"), only(scalar, target_uniform=4))
