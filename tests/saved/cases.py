"""The logs and options behind the saved files. Changing one voids the files that were made of it.

NumPy never changes the stream of `RandomState`, and rounding hides the last bits of its `exp`.
"""

import json
import lzma
import os
from pathlib import Path

import numpy as np
import pyarrow as pa

FOLDER = Path(__file__).parent / "v1"
ROWS, CONTEXTS, ACTIONS = 1200, 8, 4
LISTS = ("propensity", "target", "rival", "q")
# A checkpoint holds each file's path and time of modification.
SAVED_ROOT, MODIFIED_NS = "/logs", 1_700_000_000 * 10**9


def log(seed, full=False):
    world, rng = np.random.RandomState(0), np.random.RandomState(seed)
    mean = world.uniform(0.05, 0.7, (CONTEXTS, ACTIONS)).round(2)
    tables = {
        "propensity": _shares(world, 1 + 9 * world.rand(CONTEXTS, ACTIONS) ** 2),
        "target": _shares(world, mean**2),
        "rival": _shares(world, 1 - mean),
        "q": (mean + world.uniform(-0.05, 0.05, mean.shape)).round(2),
    }
    features = world.normal(size=(CONTEXTS, 3)).round(2)
    who = rng.randint(CONTEXTS, size=ROWS)
    action = (rng.rand(ROWS, 1) > tables["propensity"][who].cumsum(1)[:, :-1]).sum(1)
    chance, trials = mean[who, action], rng.randint(1, 9, ROWS)
    click = (rng.rand(ROWS) < chance) * 1.0
    logged = tables["propensity"][who, action]
    columns = {
        "reward": click,
        "watched": (chance * rng.randint(1, 5, ROWS) / 3).round(2),
        "rating": rng.randint(1, 6, ROWS) * 1.0,
        "loss": -click,
        "revenue": click * rng.lognormal(1, 1, ROWS).round(0),
        "profit": rng.normal(chance, 2).round(0),
        "sparse": np.where(click > 0, 1.0, np.nan),
        "spoilt": np.where(rng.rand(ROWS) < 0.01, 7.0, click),
        "broken": np.where(rng.rand(ROWS) < 0.01, 0.0, logged),
        "log_p": np.log(logged).round(9),
        "action": action,
        "item": np.array(list("abcd"))[action],
        "choice": mean.argmax(1)[who],
        "trials": trials,
        "wins": (rng.rand(ROWS, 8) < chance[:, None]).cumsum(1)[np.arange(ROWS), trials - 1],
        "keep": np.where(click > 0, 1.0, 4.0),
        "user": rng.randint(150, size=ROWS),
        "who": who,
        "country": np.array(["FR", "DE"])[who % 2],
        "mobile": who < 3,
        "age": rng.uniform(18, 80, ROWS).round(3),
        "m": (tables["target"] * tables["q"]).sum(1).round(6)[who],
        "context": features[who] + rng.normal(0, 0.1, (ROWS, 3)).round(3),
        "scores": (4 * mean)[who],
    }
    columns |= {name: tables[name][who] if full else tables[name][who, action] for name in LISTS}
    if full:
        columns["offered"] = np.tile(list("abcd"), (ROWS, 1))
    return pa.table({name: values.tolist() for name, values in columns.items()})


def _shares(world, sizes):
    """Distributions in 128ths, which sum to 1 exactly."""
    counts = 1 + (sizes / sizes.sum(1, keepdims=True) * (128 - ACTIONS)).astype(int)
    counts[np.arange(CONTEXTS), world.randint(ACTIONS, size=CONTEXTS)] += 128 - counts.sum(1)
    return counts / 128


def from_column(batch):
    return batch["target"]


TABLE = {
    "who": np.repeat(np.arange(CONTEXTS), 2),
    "action": np.tile([0, 2], CONTEXTS),
    "probability": np.tile([0.25, 0.75], CONTEXTS),
}
FIXED = {"alpha": 0.8, "params": {"clipped": 4, "ix": 0.02, "switch_dr": 2}}
MODEL = {"predicted": "q", "expected": "m"}
OPEN = {"reward": "revenue", "range": (0, np.inf)}
# A name that starts with "full" is of a log with whole distributions.
CASES = {
    "clicks": {},
    "continuous": {"reward": "watched"},
    "ratings": {"reward": "rating", "range": (1, 5), "delta": 0.01},
    "cost": {"cost": "loss"},
    "open_range": OPEN,
    "open_cost": OPEN | {"reward": None, "cost": "revenue"},
    "unbounded": {"reward": "profit", "range": (-np.inf, np.inf)},
    "capped": {"reward": "revenue", "cap": 8},
    "missing": {"reward": "sparse", "missing_reward": 0},
    "logarithms": {"propensity": "log_p", "log_propensity": True},
    "model": MODEL,
    "parameters": MODEL | FIXED | {"lam": 0.1, "kl": 2, "selection": "slope"},
    "targets": {"target": ["target", "rival"], "target_uniform": 4},
    "choice": {"target_action": "choice", "epsilon": 0.2, "actions": 4},
    "table": {"target_table": TABLE},
    "function": {"target": from_column, "context": "target", "target_version": "1"},
    "metrics": {"reward": ["reward", "revenue"], "cost": "loss", "range": {"revenue": (0, np.inf)}},
    "segments": {"by": ["country", "mobile"]},
    "counts": {"count": "trials"},
    "exact_counts": {"count": "trials", "reward": "watched", "exact_rewards": True},
    "trials": {"trials": "trials", "successes": "wins"},
    "weights": {"weight": "keep"},
    "weights_model": MODEL | {"weight": "keep", "reward": "watched"},
    "clusters": {"cluster": "user"},
    "clusters_fixed": MODEL | FIXED | {"cluster": "user"},
    "clusters_weights": {"cluster": "user", "weight": "keep", "by": "country"},
    "max_weight": {"max_weight": 40},
    "skipped": {"propensity": "broken", "on_invalid": "skip"},
    "skipped_rewards": {"reward": "spoilt", "on_invalid": "skip", "by": "country"},
    "ips_alone": {"estimator": "ips"},
    "some_estimators": MODEL | {"estimator": ["snips", "smoothed", "dr", "shrunk_dr"]},
    "full": {},
    "full_model": {"reward": "watched", "predicted": "q", "target": ["target", "rival"]},
    "full_cost": {"cost": "loss", "by": "country", "max_weight": 40},
    "full_open": OPEN,
    "full_scores": {"target_scores": "scores", "temperature": 0.5, "target_action": "choice"},
    "full_candidates": {"action": "item", "candidates": "offered", "target_uniform": "offered"},
    "full_clusters": {"cluster": "user", "count": "trials"},
    "full_policy": {"target_policy": FOLDER / "softmax.policy"},
}
# Options that a saved summary does not keep.
REPORTING = ("delta", "alpha", "lam", "kl", "params", "selection")
FINISHED = ("clicks", "function", "full_cost", "trials", "clusters_fixed", "skipped", "full_model")
STOPPED = ("parquet", "csv")
POLICIES = {
    "softmax": {},
    "gaussian": {"certificate": "pac-bayes"},
    "mixed-logit": {"policy": "mixed-logit", "sharpen": False},
    "columns": {"context": ["country", "age", "mobile", "who"], "categorical": "who"},
    "ids": {"action": "item", "candidates": "offered"},
    "successor": {"prior": FOLDER / "softmax.policy", "fresh": True},
}


def log_of(case, seed):
    return log(seed, full=case.startswith("full"))


def write_lines(table, path):
    """JSON lines, whose bytes depend on no library's version."""
    return _write(path, "".join(f"{json.dumps(row)}\n" for row in table.to_pylist()).encode())


def write_large(folder, suffix):
    """A small file, then one that is read in parts, whose last rows are `late`."""
    rows = [(i % 5 // 4, (1 + i % 7) / 8, (1 + i % 3) / 4) for i in range(105)]
    early, late = ("".join(f"{r},{p},{t},{end}\n" for r, p, t in rows) for end in (0, 1))
    header = "reward,propensity,target,late\n"
    _write(folder / "a.csv", (header + early).encode())
    if suffix == "csv":
        _write(folder / "b.csv", (header + early * 5999 + late).encode())
    else:
        _write(folder / "b.parquet", lzma.decompress((FOLDER / "large.parquet.xz").read_bytes()))
    return 105 * 6001


def _write(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content)
    os.utime(path, ns=(MODIFIED_NS, MODIFIED_NS))
    return path


def watching(see):
    """Options under which `see` is shown every batch that is read."""

    def target(batch):
        see(batch)
        return batch["target"]

    return {"target": target, "context": ["target", "late"], "target_version": "1"}


def described(policy, rows):
    """What the reference holds of a policy."""
    return {
        "class": type(policy).__name__,
        "actions": list(policy.actions),
        "features": policy.feature_names,
        "mean": policy.mean.tolist(),
        "sigma": policy.sigma,
        "probabilities": policy.probabilities(rows.slice(0, 20)).tolist(),
    }
