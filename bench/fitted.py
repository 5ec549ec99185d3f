"""Fitted models in `evaluate`: python -m bench.fitted

speed: the whole command, fitting included, against LightGBM alone as it predicts the same pairs of
a row and an action from a ready matrix, with trees of the same size.
coverage: how often the normal interval holds the truth, in a world where the logger confounds.
"""

import json
import sys

import lightgbm
import numpy as np
import pyarrow.parquet as pq

import fastope
from bench.harness import (
    Table,
    against,
    check,
    data_folder,
    figure,
    parser,
    run_child,
    select,
    timed,
)
from bench.logs import Log

LOG = Log(columns=("action", "choice"), features=8)
_MATRIX_ROWS = 2**19

# It also reports the size of the forests, which only the library's inside knows.
_EVALUATE = """
import json, sys, time
import fastope
from fastope.fitting import learners

rounds, fit = [], learners.fit_trees
learners.fit_trees = lambda *a, **k: (f := fit(*a, **k), rounds.append(f.rounds))[0]
start = time.perf_counter()
report = fastope.evaluate(sys.argv[1], **json.loads(sys.argv[2]))
estimates = report.targets["choice"].estimates
print(json.dumps([time.perf_counter() - start, rounds, estimates["ips"].value]))
"""


def speed(options, folder):
    path = LOG.make(folder, options.rows)
    how = {"target_action": "choice", "threads": options.threads}
    fitted = how | {"reward_model": "trees", "context": LOG.context}
    child = run_child([sys.executable, "-c", _EVALUATE, path, json.dumps(fitted)])
    seconds, rounds, ips = json.loads(child.stdout)
    plain = fastope.evaluate(path, **how).targets["choice"].estimates["ips"].value
    check("fitted", {"ips": ips}, {"ips": plain})

    rows = next(pq.ParquetFile(path).iter_batches(_MATRIX_ROWS))
    matrix = np.column_stack([rows[name] for name in (*LOG.context, "action")]).astype(np.float32)
    settings = {"objective": "binary", "num_leaves": 8, "max_bin": 63, "verbosity": -1}
    training = lightgbm.Dataset(
        matrix[:100_000], rows["reward"].to_numpy()[:100_000], categorical_feature=[LOG.features]
    )
    booster = lightgbm.train(settings, training, round(np.mean(rounds)))
    alone = timed(lambda: booster.predict(matrix, num_threads=options.threads)).seconds
    # The logged action, and the target's where that differs.
    pairs = 1 + np.mean(rows["action"].to_numpy() != rows["choice"].to_numpy())
    theirs = alone * pairs * options.rows / len(matrix)
    table = Table("Rows", "Trees", "fastope, s", "LightGBM alone, s", "Speed", "Peak, MB")
    table.row(
        f"{options.rows:,}",
        booster.num_trees(),
        figure(seconds),
        figure(theirs),
        f"{theirs / seconds:.0%}, " + against("at least 80%", theirs / seconds >= 0.8),
        f"{child.peak_mb:,.0f}, " + against("under 1,500", child.peak_mb < 1500),
    )


def confounded(rows, seed):
    """The target always plays action 0, and earns 0.3."""
    rng = np.random.default_rng(seed)
    x = rng.uniform(-1, 1, (rows, 3))
    logger = np.exp(np.outer(x[:, 0] + 0.5 * x[:, 1], [1.0, 0.0, -1.0]))
    logger /= logger.sum(1, keepdims=True)
    action = (rng.random((rows, 1)) > logger.cumsum(1)).sum(1)
    mean = 0.3 + 0.15 * x[:, 0] + 0.1 * np.sign(x[:, 1]) + 0.05 * action
    log = {"context": x, "action": action, "first": action * 0, "reward": rng.random(rows) < mean}
    return log | {"propensity": logger[np.arange(rows), action]}


def coverage(options, _):
    table = Table("Fitted", "Runs", "Bias", "Spread", "Standard error", "Within 1.96 errors")
    runs = 20 * options.repeats
    for fitted in (["reward_model"], ["reward_model", "propensity_model"], ["propensity_model"]):
        how = dict.fromkeys(fitted, "trees") | {
            "target_action": "first",
            "threads": options.threads,
        }
        found = [
            fastope.evaluate(confounded(10_000, s), **how).targets["first"] for s in range(runs)
        ]
        errors, stderrs = np.array([(each.value - 0.3, each.stderr) for each in found]).T
        figures = map(figure, (errors.mean(), errors.std(), stderrs.mean()))
        table.row(", ".join(fitted), runs, *figures, f"{np.mean(abs(errors) < 1.96 * stderrs):.0%}")


CASES = {"speed": speed, "coverage": coverage}


def main(arguments=None):
    options = parser(__doc__, rows=30_000_000).parse_args(arguments)
    with data_folder(options.data) as folder:
        for name in select(CASES, options.cases):
            CASES[name](options, folder)


if __name__ == "__main__":
    main()
