"""How fast is learning, and how much memory does it take?

python -m bench.learning_speed [baseline] [passes] [memory] [sizes] [act]
"""

import json
import statistics
from functools import partial
from pathlib import Path
from unittest import mock

import numpy as np

import fastope
from bench import learning_data as data
from bench.harness import (
    FASTOPE,
    Table,
    against,
    data_folder,
    figure,
    parser,
    race,
    run_child,
    select,
    timed,
)
from bench.learning import exact_bound
from fastope.learning.blocks import Passes

SMOOTHED = {"objective": "smoothed", "certificate": "pac-bayes"}
# Rows, features and actions.
SIZES = (
    (1000, 8, 10),
    (1_000_000, 8, 2),
    (1_000_000, 8, 10),
    (30_000_000, 8, 10),
    (100_000, 1000, 10),
    (100_000, 8, 1000),
)


def baseline(options, _: Path) -> None:
    from bench import learning_baseline

    task = data.fashion(data.ETAS[5], options.fashion_mnist)
    learn = partial(fastope.learn, task.log, explore=0, threads=options.threads, **task.options)
    contenders = {
        "PyTorch": partial(learning_baseline.fit, task.log, task.options["prior"], options.threads),
        "smoothed, PAC-Bayes": lambda: learn(**SMOOTHED).policy,
        "default, with tuning": lambda: learn().policy,
    }
    with mock.patch.object(learning_baseline, "EPOCHS", 1):  # to load its libraries
        contenders["PyTorch"]()
    times = race(contenders, min(options.repeats, 3))
    table = Table("Fit", "Seconds", "Ratio", "V̂ − ρ − B", "Test reward", "Target")
    for (name, timing), target in zip(times.items(), (None, 20, 5), strict=True):
        ratio, bound = times["PyTorch"].seconds / timing.seconds, exact_bound(task, timing.answer)
        table.row(
            name,
            figure(timing.seconds),
            figure(ratio),
            "–" if "default" in name else f"{bound['estimate'] - bound['radius']:.5f}",
            f"{task.value(timing.answer):.3f}",
            against(f"{target}x", ratio >= target) if target else "",
        )


def passes(options, _: Path) -> None:
    """The median pass over cached rows of 32 features, with the bound `smoothed`."""
    table = Table("Rows", "Actions", "ms a pass", "ns a row and action")
    shapes = [(rows, 10) for rows in (20_000, 200_000, 2_000_000)] + [(20_000, 100), (20_000, 1000)]
    for rows, actions in shapes:
        log = fastope.simulate(rows, full=True, actions=actions, features=32).to_arrow()
        prior = fastope.GaussianPolicy([[0.0] * 32] * actions)
        seconds = _pass_seconds(log, prior=prior, threads=options.threads, **SMOOTHED)
        each = figure(seconds * 1e9 / rows / actions)
        table.row(f"{rows:,}", actions, figure(seconds * 1e3), each)


def _pass_seconds(log, **options) -> float:
    seconds, total = [], Passes.total

    def watched(*arguments):
        timing = timed(partial(total, *arguments))
        seconds.append(timing.seconds)
        return timing.answer

    with mock.patch.object(Passes, "total", watched):
        fastope.learn(log, **options)
    return statistics.median(seconds)


def memory(options, folder: Path) -> None:
    """The command, on a log whose decoded rows are ten times its budget."""
    rows, features, budget = options.rows or 2_000_000, 100, 80
    log = _log(folder, rows, features, 10)
    learn = [*FASTOPE, "learn", log, "--json", f"--threads={options.threads}"]
    table = Table("Budget, MB", "Peak, MB", "Seconds", "Certified", "Target")
    for megabytes in (budget, 1000):
        out = folder / f"policy-{megabytes}.npz"
        child = run_child([*learn, f"--memory-mb={megabytes}", "--out", out])
        met = against("budget + 500", child.peak_mb <= megabytes + 500)
        certified = json.loads(child.stdout)["certified"]
        table.row(megabytes, figure(child.peak_mb), figure(child.seconds), certified, met)
    if len({fastope.load_policy(path).digest for path in folder.glob("policy-*.npz")}) > 1:
        raise AssertionError("The budget changed the policy.")


def sizes(options, folder: Path) -> None:
    """The default learner and `predict`, from Parquet, in process and as commands."""
    columns = ("learn, s", "passes", "command, s", "predict, s", "command, s")
    table, policy = Table("Rows", "Features", "Actions", *columns), folder / "policy.npz"
    for rows, features, actions in SIZES:
        if options.rows not in (None, rows):
            continue
        log, out = _log(folder, rows, features, actions), folder / "predicted.parquet"
        fastope.predict(fastope.learn(log_of_few := _log(folder, 1000, 8, 10)).policy, log_of_few)
        fit = timed(partial(fastope.learn, log, threads=options.threads))
        fit.answer.policy.save(policy)
        predicted = timed(partial(fastope.predict, policy, log, out=out, threads=options.threads))
        commands = (["learn", log, "--out", policy], ["predict", policy, log, "--out", out])
        small = rows * (features + actions) < 10**8  # beyond which starting up does not show
        first, second = (
            figure(run_child([*FASTOPE, *c]).seconds) if small else "–" for c in commands
        )
        count = fit.answer.to_dict()["passes"]
        times = figure(fit.seconds), count, first, figure(predicted.seconds), second
        table.row(f"{rows:,}", features, actions, *times)


def act(options, _: Path) -> None:
    """One request, against NumPy that neither checks nor encodes the context, nor explores."""
    table, random = (
        Table("Actions", "Features", "NumPy, µs", "act, µs", "Ratio"),
        np.random.default_rng(0),
    )

    def bare(weights: np.ndarray, context: np.ndarray) -> tuple[int, float]:
        scores = weights @ context
        chances = np.exp(scores - scores.max())
        chances /= chances.sum()
        action = chances.cumsum().searchsorted(random.random())
        return action, chances[action]

    for actions, features in ((10, 8), (100, 100), (1000, 32)):
        log = fastope.simulate(2000, actions=actions, features=features)
        policy, context = fastope.learn(log, actions=actions).policy, random.normal(size=features)
        calls = partial(bare, policy.mean[:, :-1] / 1e3, context), partial(policy.act, context)
        runs = {str(i): lambda f=f: [f() for _ in range(1000)] for i, f in enumerate(calls)}
        peer, own = (1e3 * each.seconds for each in race(runs, 2 * options.repeats).values())
        ratio = f"{own / peer:.1f}x ({against('3x', own <= 3 * peer)})"
        table.row(actions, features, figure(peer), figure(own), ratio)


def _log(folder: Path, rows: int, features: int, actions: int) -> Path:
    path = folder / f"learn-{rows}-{features}-{actions}.parquet"
    if not path.exists():
        fastope.simulate(rows, path, features=features, actions=actions)
    return path


def main() -> None:
    arguments = parser(__doc__)
    arguments.add_argument("--fashion-mnist", type=Path, default=data.FASHION_MNIST)
    options = arguments.parse_args()
    cases = {case.__name__: case for case in (baseline, passes, memory, sizes, act)}
    with data_folder(options.data) as folder:
        for name in select(cases, options.cases):
            cases[name](options, folder)


if __name__ == "__main__":
    main()
