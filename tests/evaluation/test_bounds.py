"""The guarantees: that each bet is fair, exactly; that they cover; and that they are tight."""

from itertools import product

import numpy as np
import pytest

import fastope
from bench import decisions, guarantees
from fastope.accumulators.state import overall
from fastope.options.reporting import ReportOptions
from fastope.stats.bounds.by_cluster import ClusterBets
from fastope.stats.bounds.by_row import RowBets
from fastope.stats.estimates.unsmoothed import Means
from fastope.stats.sums import Batch, Sums
from tests.evaluation.oracle import assert_same, betting_bound, full_log, scalar_log, sliced

PAIRED = {"target": ["target", "current"], "baseline": "current"}
KINDS = {
    "scalar": {},
    "limit": {"max_weight": 40},
    "limit and model": {"max_weight": 40, "predicted": "q", "expected": "m"},
    "full": {"full": True},
    "full and model": {"full": True, "predicted": "q"},
}
KEPT_ONE_IN = 5


class TinyWorld:
    """Two contexts and three actions, as extreme as the declarations allow. A log has a sure row
    and two drawn ones, so that every log that can occur is a segment.
    """

    def __init__(self, seed, *, full=False, sampled=False, skipping=False, **options):
        rng, self.options = np.random.default_rng(seed), options
        shares = rng.dirichlet([0.3] * 3, (3, 2))
        shares[0] = 0.025 + 0.925 * shares[0]
        if "max_weight" not in options:
            shares[0, 0] = [0.99, 0.01, 0]
        sure = np.tile([[1.0, 0, 0]], (3, 1, 1))
        logger, self.target, self.current = np.concatenate([shares, sure], 1)
        self.logger, self.means = logger, np.vstack([rng.choice([0, 0.1, 0.9, 1], (2, 3)), [1] * 3])
        self.q = rng.choice([-0.25, 0.5, 1.25], (3, 3))
        self.s = 1 + sampled * (KEPT_ONE_IN - 1) * rng.integers(2, size=(3, 3, 2))
        self.s[2] = 1
        chances = logger[..., None] * np.stack([1 - self.means, self.means], -1) / self.s
        chances[:2] *= np.array([0.3, 0.7])[:, None, None]
        outcomes = [(at, chances[at]) for at in map(tuple, np.argwhere(chances[:2]))]
        outcomes += [(None, 1 - chances[:2].sum())] * sampled
        logs = [([(2, 0, 1), a, b], p * q) for (a, p), (b, q) in product(outcomes, repeat=2)]
        self.chances = np.array([chance for _, chance in logs])
        rows = [(run, *at) for run, (log, _) in enumerate(logs) for at in log if at]
        self.log = self._columns(*np.transpose(rows), full, skipping)
        if sampled:
            self.options |= {"weight": "s", "max_sampling_weight": KEPT_ONE_IN}

    def _columns(self, run, context, action, reward, full, skipping):
        log = {"run": run, "action": action, "reward": reward, "s": self.s[context, action, reward]}
        tables = {"propensity": self.logger, "target": self.target, "current": self.current}
        for name, table in (tables | {"q": self.q}).items():
            log[name] = table[context] if full else table[context, action]
        log["propensity"][skipping & (action == 1)] = np.nan
        log["m"], log["m_current"] = (
            (policy * self.q).sum(1)[context] for policy in (self.target, self.current)
        )
        return log

    def row_means(self, name, side):
        """Of the three rows' terms."""
        gains = self.means if side == "worst" else 1 - self.means
        baseline = self.current if "baseline" in self.options else self.logger
        policy = {"value": self.target, "logger": self.logger, "lift": self.target - baseline}[name]
        means = (policy * gains).sum(1)
        return np.array([means[2], *[means[:2] @ [0.3, 0.7]] * 2])


@np.errstate(all="ignore")
def means_of(summary, segments):
    state = summary._state
    batch = Batch(summary._settings, ReportOptions(), state, segments, overall(state))
    return Means(Sums(batch, 0, (0,)))


@pytest.mark.parametrize("kind", KINDS.values(), ids=KINDS)
@pytest.mark.parametrize("paired", [{}, PAIRED], ids=["logger", "baseline"])
@pytest.mark.parametrize("sampled", [False, True], ids=["whole", "downsampled"])
def test_no_bet_gains_on_average_at_the_truth(kind, paired, sampled):
    options = (
        kind | paired | ({"expected": ["m", "m_current"]} if paired and "expected" in kind else {})
    )
    for seed in range(6):
        world = TinyWorld(seed, sampled=sampled, skipping=seed < 2, **options)
        summary = fastope.summarize(world.log, by="run", on_invalid="skip", **world.options)
        order = np.argsort([key for (key,) in summary._state.segments])
        bets = RowBets(means_of(summary, order))
        for name, side in product(("value", "logger", "lift"), ("worst", "best")):
            with np.errstate(all="ignore"):
                game = bets.game(name, side)
            size, log_prior, growth, _ = game.bets
            stakes = size[..., None] * (world.row_means(name, side) - game.offset)
            cost = stakes / KEPT_ONE_IN if sampled else np.log1p(stakes)
            wealth = np.exp(log_prior + growth - cost.sum(-1)) @ world.chances
            assert wealth.sum() <= 1 + 1e-5
            fixed = np.ptp(size, axis=1) == 0  # others are chosen for each log
            assert (wealth <= np.exp(log_prior).max(1) * (1 + 1e-5))[fixed].all()
            assert wealth.sum() > 0.01 or seed < 2


@pytest.mark.parametrize("kind", ["scalar", "limit", "full"])
@pytest.mark.parametrize("paired", [{}, PAIRED], ids=["logger", "baseline"])
def test_no_bet_on_clusters_gains_on_average_at_the_truth(kind, paired):
    sizes = np.array([3, 2, 3, 3, 3, 9])  # the first and the last three repeat the sure row
    for seed in range(4):
        world = TinyWorld(seed, **KINDS[kind], **paired)
        runs = world.chances.size
        log = sliced(world.log, (3 * np.arange(runs)[:, None] + [0, 1, 2, 0, 0, 0]).ravel())
        log |= {"user": np.tile(np.arange(6), runs), "n": np.tile(sizes, runs)}
        summary = fastope.summarize(log, by="run", cluster="user", count="n", **world.options)
        bets = ClusterBets(means_of(summary, np.arange(runs)))
        for name, side in product(("value", "logger", "lift"), ("worst", "best")):
            with np.errstate(all="ignore"):
                game = bets.game(name, side)
            truth = np.average(world.row_means(name, side)[[0, 1, 2, 0, 0, 0]], weights=sizes)
            cost = game.n * np.log1p(game.bets.size * (truth - game.offset) / game.scale)
            wealth = np.exp(game.bets.log_prior + game.bets.growth - cost) @ world.chances
            assert 0.001 < wealth.sum() <= 1 + 1e-5


@pytest.mark.parametrize("name", guarantees.CASES)
def test_guarantees_hold_without_independent_identical_rows(name):
    found = guarantees.CASES[name].misses(runs=40, rows=300, delta=0.3)
    assert all(missed <= 0.3 and absent <= 0.1 for missed, absent in found.values())


@pytest.mark.parametrize("case", ["widths", "downsampling", "sticky", "close-targets", "model"])
def test_intervals_are_as_tight_as_their_targets(case):
    assert [what for what, *_, met in decisions.CASES[case](200_000, 0) if not met] == []


def test_rows_needed_is_near_the_simulated_median():
    assert [what for what, *_, met in decisions.rows_needed(0, 25) if not met] == []


def target_of(log, **options):
    return fastope.evaluate(log, **options).targets["target"]


def test_a_paired_lift_on_a_scalar_log_matches_betting_on_the_rows():
    log = scalar_log(3000)
    log["current"] = (log["propensity"] + log["target"]) / 2
    w, b, r = (log[name] / log["propensity"] for name in ("target", "current", "propensity"))
    low, high = (
        betting_bound((w - b) * gain + b - r, 0.025, floor=-1)
        for gain in (log["reward"], 1 - log["reward"])
    )
    assert target_of(log, **PAIRED).lift.interval == pytest.approx([low, -high], abs=1e-4)


def test_a_model_that_leaves_the_range_is_not_bet_on():
    log = full_log(5000)
    log["reward"] = np.arange(5000) % 2  # a matter of the context alone
    log["q"] = np.tile(log["reward"][:, None] * 1.0, (1, log["target"].shape[1]))
    plain, perfect = (np.ptp(target_of(log, **o).lift.interval) for o in ({}, {"predicted": "q"}))
    log["q"][0] = 1.3
    assert perfect < 0.9 * plain < plain <= np.ptp(target_of(log, predicted="q").lift.interval)


def test_a_wrong_expectation_of_the_model_fakes_no_lift():
    log = decisions.World(0.01, 0.0).logs(1_000_000, full=False)
    log |= {"q": np.full(log["n"].size, 0.01), "m": np.full(log["n"].size, 0.0105)}
    low, high = target_of(log, count="n", max_weight=40, predicted="q", expected="m").lift.interval
    assert low < 0 < high


def test_skipped_rows_without_a_click_leave_the_upper_end_tight():
    log = decisions.World(0.01).logs(1_000_000)
    whole = target_of(log, count="n").lift
    log["target"][np.flatnonzero(log["reward"] == 0)[0]] = np.nan  # about fifty events
    upper = target_of(log, count="n", on_invalid="skip").lift.interval[1]
    assert whole.interval[1] < upper < whole.value + 1.5 * (whole.interval[1] - whole.value)


def test_among_groups_of_items_only_the_models_terms_are_bet_on():
    rng, rows = np.random.default_rng(0), 20_000
    means, action = np.array([0.1, 0.9, 0.5, 0.5]), rng.integers(4, size=rows)
    tables = {"propensity": [0.25] * 4, "target": [0.5, 0, 0.25, 0.25], "q": means}
    log = {name: np.tile(table, (rows, 1)) for name, table in tables.items()}
    log |= {"action": action, "reward": rng.random(rows) < means[action]}
    items = {"action": range(4), "group": list("aabb")}
    low, high = target_of(log, items=items, item_group="group", predicted="q").interval
    assert 0.27 < low < 0.3 < high < 0.33  # the groups' weights alone give 0.5


@pytest.mark.parametrize("slate", ["independent", "cascade"])
@pytest.mark.parametrize(
    "options", [{}, {"cluster": "user"}, {"weight": "s", "max_sampling_weight": 2}]
)
def test_max_weight_shows_that_a_list_is_worse(slate, options):
    rng, shape = np.random.default_rng(0), (40_000, 2)
    second = rng.random(shape) < 0.5
    log = {"propensity": np.full(shape, 0.5), "target": np.where(second, 0.1, 0.9)}
    log["reward"] = 1.0 * (rng.random(shape) < np.where(second, 0.02, 0.005))
    log |= {"user": np.arange(40_000), "s": np.full(40_000, 2)}
    assert target_of(log, slate=slate, **options).verdict != "worse"
    found = target_of(log, slate=slate, max_weight=2.6, **options)
    assert found.lift.interval[0] < -0.012 < found.lift.interval[1] < 0
    assert found.interval[0] < 0.013 < found.interval[1] < 0.02


@pytest.mark.parametrize("on_invalid", ["error", "skip"])
def test_a_log_that_breaks_max_sampling_weight_is_refused(on_invalid):
    log = {"reward": [1, 0], "propensity": [0.5] * 2, "target": [0.5] * 2, "s": [1, 21]}
    with pytest.raises(fastope.InputError, match=r"row 2.*--max-sampling-weight 20\b"):
        fastope.evaluate(log, weight="s", max_sampling_weight=20, on_invalid=on_invalid)
    with pytest.raises(fastope.InputError, match="give --weight"):
        fastope.evaluate(log, max_sampling_weight=20)


def test_a_segment_that_kept_only_unweighted_rows_has_no_guarantee():
    log = scalar_log(rewards="binary") | {"part": np.arange(2000) % 2}
    report = fastope.evaluate(log | {"s": 1 + log["part"]}, weight="s", by="part")
    assert [group.logging.interval for group in report.groups] == [None, None]


def test_one_huge_cluster_costs_only_its_share_of_the_rows():
    log = scalar_log(40_000, rewards="binary") | {"user": np.arange(40_000)}
    robot = log | {"user": np.maximum(log["user"], 200)}
    ends = [target_of(each, cluster="user").lift.interval[0] for each in (log, robot)]
    assert ends[0] - 0.008 < ends[1] < ends[0] - 0.004


def test_a_full_log_of_two_arms_needs_no_limit_to_be_tight_by_clusters():
    rng, rows = np.random.default_rng(0), 100_000
    log = {"propensity": np.tile([0.5, 0.5], (rows, 1)), "target": np.tile([0.0, 1.0], (rows, 1))}
    log |= {"action": rng.integers(2, size=rows), "reward": rng.random(rows) < 0.05}
    report = fastope.evaluate(log | {"user": np.arange(rows)}, cluster="user")
    for each in report.logging, report.targets["target"], report.targets["target"].lift:
        assert np.ptp(each.interval) < 2.5 * np.ptp(each.ci)
    log["propensity"][0], log["action"][0] = [1, 0], 0  # now no limit holds
    lift = target_of(log | {"user": np.arange(rows)}, cluster="user").lift
    assert np.ptp(lift.interval) > 4 * np.ptp(lift.ci)


def test_skipped_rows_count_in_their_clusters_with_weight_zero():
    log = scalar_log(rewards="binary") | {"user": np.arange(2000) // 3, "part": np.zeros(2000, int)}
    bad, options = np.arange(2000) % 50 == 0, {"cluster": "user", "by": "part"}
    skipped = log | {"propensity": np.where(bad, np.nan, log["propensity"])}
    report = fastope.evaluate(skipped, on_invalid="skip", **options)
    zeroed = target_of(log | {"target": log["target"] * ~bad}, **options)
    assert report.targets["target"].lift.interval == pytest.approx(zeroed.lift.interval)
    assert "--independent-draws" in report.groups[0].targets["target"].absent["interval"]


def revenue_log(rows=20_000):
    log, rng = scalar_log(rows, rewards="binary"), np.random.default_rng(1)
    log["reward"] = log["reward"] * rng.lognormal(3, 1.2, rows)
    return log | {"user": np.arange(rows) // 4, "s": 1.0 + np.arange(rows) % 3}


@pytest.mark.parametrize("kind", ["reward", "cost"])
@pytest.mark.parametrize(("ends", "sign"), [((0, np.inf), 1), ((-np.inf, 0), -1)])
def test_an_open_range_is_judged_on_a_stated_cap(kind, ends, sign):
    log = revenue_log()
    sizes, w = log["reward"], log["target"] / log["propensity"]
    cap = target_of(log | {"reward": sign * sizes}, **{kind: "reward"}, range=ends).cap
    limit = sign * cap.value
    assert (sizes > limit).sum() <= 30 < (sizes > limit / 2).sum()
    cut = np.minimum(sizes, limit)
    assert cap.share == pytest.approx(1 - cut.sum() / sizes.sum())
    terms = sign * (w - 1) * (cut - cut.mean())
    assert cap.lift.value == pytest.approx(terms.mean())
    assert cap.lift.stderr == pytest.approx(terms.std(ddof=1) / len(terms) ** 0.5)
    declared = {kind: "reward", "range": sorted([0, cap.value]), "delta": 0.05 / 28.7}
    known = target_of(log | {"reward": sign * cut}, **declared).lift.interval
    assert cap.lift.interval == pytest.approx(known, abs=0.02 * np.ptp(known))


def test_a_range_that_is_open_on_both_sides_is_cut_on_both():
    log = revenue_log()
    log["reward"] *= np.where(np.arange(20_000) % 5, 1, -1)
    cap = target_of(log, range=(-np.inf, np.inf)).cap
    cut = log["reward"].clip(-cap.value, cap.value)
    expected = np.mean((log["target"] / log["propensity"] - 1) * (cut - cut.mean()))
    assert cap.lift.value == pytest.approx(expected)
    assert cap.lift.interval[0] < expected < cap.lift.interval[1]


def test_a_capped_lift_under_clusters_has_their_error_and_needs_independent_draws():
    log = sliced(revenue_log(), np.arange(20_000) // 4)  # each user repeats one row
    by_row = target_of(log, range=(0, np.inf)).cap.lift
    clustered = target_of(log, range=(0, np.inf), cluster="user")
    assert clustered.cap.lift.stderr == pytest.approx(2 * by_row.stderr, rel=0.3)
    assert "--independent-draws" in clustered.absent["cap.lift.interval"]


@pytest.mark.parametrize(
    "options",
    [
        {"cluster": "user", "cap": 500},
        {"range": (0, np.inf), "weight": "s", "max_sampling_weight": 3},
    ],
)
def test_bounds_go_through_save_and_merge(options, tmp_path):
    log, total = revenue_log(), None
    for part in range(2):
        fastope.summarize(sliced(log, log["user"] % 2 == part), **options).save(tmp_path / "s")
        total = (
            fastope.load(tmp_path / "s") if total is None else total + fastope.load(tmp_path / "s")
        )
    whole = fastope.evaluate(log, **options).to_dict()
    assert whole["targets"]["target"]["interval"][0] > 0
    assert_same(total.report().to_dict(), whole, rel=1e-7)
