"""How fast are learning and serving, beside PyTorch and bare NumPy?

python -m bench.learning_speed [baseline] [act]
"""

from functools import partial
from pathlib import Path
from unittest import mock

import numpy as np

import fastope
from bench import learning_data as data
from bench.harness import Table, against, figure, parser, race, select
from bench.learning import exact_bound

SMOOTHED = {"objective": "smoothed", "certificate": "pac-bayes"}


def baseline(options) -> None:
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


def act(options) -> None:
    """One request, against NumPy that neither checks nor encodes the context, nor explores."""
    table = Table("Actions", "Features", "NumPy, µs", "act, µs", "Ratio")
    random = np.random.default_rng(0)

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


def main() -> None:
    arguments = parser(__doc__)
    arguments.add_argument("--fashion-mnist", type=Path, default=data.FASHION_MNIST)
    options = arguments.parse_args()
    cases = {case.__name__: case for case in (baseline, act)}
    for name in select(cases, options.cases):
        cases[name](options)


if __name__ == "__main__":
    main()
