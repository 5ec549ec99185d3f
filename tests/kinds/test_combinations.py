"""Every kind of log with every other option: a sound report or a clear refusal, however split."""

import json
import random
import re

import numpy as np
import pyarrow as pa
import pytest

import fastope
from tests.evaluation.oracle import assert_same
from tests.kinds.lists import SLATES

KINDS = "scalar", "full", "groups", "density", *SLATES
OPTIONS = [
    {"by": "country"},
    {"time": "day", "time_unit": "s"},
    {"cluster": "user"},
    {"cluster": "user", "independent_draws": True},
    {"weight": "s"},
    {"weight": "s", "max_sampling_weight": 3},
    {"count": "s", "exact_rewards": True},
    {"baseline": "rival"},
    {"max_weight": 1e9},
    {"range": (0, np.inf)},
    {"range": (-np.inf, np.inf)},
    {"range": (-1, 2)},
    {"cost": "reward", "range": (0, 1)},
    {"reward": ["reward", "other"], "ratio": {"share": ("reward", "other")}},
    {"reward": ["reward", "other"], "guardrail": {"other": 0.1}},
    {"on_invalid": "skip", "propensity": "spoilt"},
    {"where": "country <> 'FR'"},
    {"alpha": 0.5},
    {"estimator": ["snips", "clipped"]},
    {"predicted": {"reward": "predicted"}},
]


def drawn(seed):
    rng = random.Random(seed)
    kind, rows = KINDS[seed % len(KINDS)], rng.choice([2, 30, 3000])
    shape = {"slate": kind} if kind in SLATES else {"density": kind == "density"}
    full = kind in ("full", "groups")
    world = {"extras": True, "context": False, "population": 16, "actions": 4, "seed": seed}
    table = fastope.simulate(rows, full=full, **shape, **world).to_arrow()
    places = np.arange(rows)
    spoilt = table["propensity"].take(pa.array(places, mask=places % 17 == 5))
    more = {"day": places % 3 * 86_400, "s": 1 + places % 3, "other": table["reward"]}
    table = pa.table(dict(zip(table.column_names, table.columns, strict=True)) | more)
    options = shape | {"target_action" if kind == "position" else "target": ["target", "rival"]}
    options |= {"examination": [1, 1 / 2, 1 / 3]} if kind == "position" else {}
    if kind == "groups":
        options |= {"items": {"action": range(4), "group": list("aabb")}, "item_group": "group"}
    for each in rng.sample(OPTIONS, rng.randint(1, 4)):
        options |= each
    if "predicted" in options and not full:
        options["expected"] = {"reward": ["expected_target", "expected_rival"]}
    return table.append_column("spoilt", spoilt), options


@pytest.mark.parametrize("seed", range(36))
def test_options_combine(seed, tmp_path):
    table, options = drawn(seed)
    try:
        summary = fastope.summarize(table, **options)
    except fastope.InputError as error:
        assert re.search("--|twice|no rows", str(error))  # noqa: PT017
        return
    report = summary.report()
    assert json.loads(report.to_json()) == report.to_dict()
    assert report.to_text(details=True)
    assert len(report.to_arrow()) >= 2
    for metric in report.metrics.values():
        for target in metric.targets.values():
            nulls = [key for key in ("value", "interval", "curve") if getattr(target, key) is None]
            assert set(nulls) <= target.absent.keys()
            low, high = target.interval or (None, None)
            assert low is None or high is None or low <= target.value <= high
    if len(table) > 2:
        fastope.summarize(table[:20], **options).save(tmp_path / "first")
        both = fastope.load(tmp_path / "first") + fastope.summarize(table[20:], **options)
        for name, metric in both.report().metrics.items():
            whole = report.metrics[name].targets["target"]
            found = metric.targets["target"]
            assert_same([found.value, found.interval], [whole.value, whole.interval])
