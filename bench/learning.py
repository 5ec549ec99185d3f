"""How good are the learned policies and their certificates?

python -m bench.learning [fashion] [others] [coverage] [--published CSV] [--figure PNG]
"""

import csv
import itertools
import json
import math
from functools import partial
from pathlib import Path

import numpy as np

import fastope
from bench import learning_data as data
from bench.harness import Table, data_folder, parser, select
from fastope.learning.optimiser import divergence

BOUNDS = ("smoothed", "ls", "catoni", "bernstein", "london")
_COLOURS = ("#1f6fb2", "#d1731a", "#2f8f5b", "#8456a8", "#b8434f", "#8a7a2e")
# As in the papers, a policy is judged by what it has learned alone.
learn = partial(fastope.learn, explore=0)


def exact_bound(task: data.Task, policy, **options) -> dict[str, float]:
    """The smoothed bound of any Gaussian policy on the task's log, as `evaluate` gives it."""
    kl = divergence(policy.mean, policy.sigma, task.options["prior"])
    plain = fastope.GaussianPolicy(policy.mean, policy.sigma)
    report = fastope.evaluate(task.log, target={"policy": plain}, kl=kl, **options)
    return report.to_dict()["targets"]["policy"]["pac_bayes"]


def authors_rule(task: data.Task):
    """α = 1 − n^(−1/4), and the λ = 2 sqrt(S kl2/n) that their code resets at every step.

    That is the fixed point of fitting at one λ and resetting it.
    """
    n, policy, lam = len(task.log["action"]), task.options["prior"], 0.0
    fixed = {"objective": "smoothed", "certificate": "pac-bayes", "alpha": 1 - n**-0.25}
    for _ in range(8):
        bound = exact_bound(task, policy, alpha=fixed["alpha"])
        lam, before = 2 * math.sqrt(bound["variance"] * (bound["kl"] + math.log(80)) / n), lam
        if abs(lam - before) < 0.1 * lam:
            break
        policy = learn(task.log, lam=lam, **fixed, **task.options).policy
    return policy


def fashion_row(eta: float, folder: Path) -> dict[str, list[float]]:
    """For each method, the test reward and any certificate."""
    task = data.fashion(eta, folder)
    fits = {"default": learn(task.log, **task.options)}
    for name in BOUNDS:
        fits[name] = learn(task.log, objective=name, certificate="pac-bayes", **task.options)
    row = {"logger": [task.logger_value], "authors' rule": [task.value(authors_rule(task))]}
    return row | {name: [task.value(fit.policy), fit.certified] for name, fit in fits.items()}


def fashion(options) -> None:
    published = _published(options.published)
    rows, table = [], None
    with data_folder(options.data) as folder:
        for i, eta in enumerate(data.ETAS):
            saved = folder / f"fashion-{i}.json"
            if not saved.exists():
                saved.write_text(json.dumps(fashion_row(eta, options.fashion_mnist)))
            rows.append(json.loads(saved.read_text()) | (published[i] if published else {}))
            table = table or Table("η0", *rows[0])
            cells = (" / ".join(f"{x:.3f}" for x in cell) for cell in rows[-1].values())
            table.row(f"{eta:.2f}", *cells)
    if options.figure:
        draw(rows, options.figure)


def _published(path: Path | None) -> list[dict[str, list[float]]]:
    if path is None:
        return []
    with path.open() as file:
        return [
            {
                "published": [float(row["ours, gaussian"])],
                "best published": [max(float(x) for name, x in row.items() if "," in name)],
            }
            for row in csv.DictReader(file)
        ]


def draw(rows: list[dict[str, list[float]]], path: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(10, 4), layout="constrained")
    panels = figure.subplots(1, 2, sharey=True)
    for side, (panel, title) in enumerate(zip(panels, ("Test reward", "Certified"), strict=True)):
        for name, colour in zip(("default", *BOUNDS), _COLOURS, strict=True):
            values = [row[name][side] for row in rows]
            panel.plot(data.ETAS, values, color=colour, label=name, lw=1.2 + (name == "default"))
        for name, style in (("best published", "--"), ("logger", ":")):
            if name in rows[0] and (side == 0 or name == "logger"):
                panel.plot(data.ETAS, [row[name][0] for row in rows], style, c="#444", label=name)
        panel.set(title=title, xlabel="η0 (0 is a uniform logger)", ylim=(0, 0.9))
        panel.grid(alpha=0.25)
        panel.spines[["top", "right"]].set_visible(False)
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside right center", frameon=False)
    figure.savefig(path, dpi=110)


def others(options) -> None:
    """Each objective with a hold-out and no prior; means over seeds."""
    makers = {
        "digits, uniform logger": lambda seed: data.digits(0, seed),
        "digits, η0 = 0.5": lambda seed: data.digits(0.5, seed),
        "mixed columns": lambda seed: data.shop(seed=seed),
        **{name: lambda seed, name=name: data.synthetic(name, seed) for name in data.SYNTHETIC},
    }
    methods = {"default": {}, "gaussian": {"policy": "gaussian"}}
    methods |= {name: {"objective": name} for name in ("ls", "catoni", "london")}
    table = Table("Log", "Logger", "Best possible", *methods, "Certified (default)")
    for name, make in makers.items():
        results = []
        for task in map(make, range(options.seeds)):
            fits = [learn(task.log, **method, **task.options) for method in methods.values()]
            values = [task.value(fit.policy) for fit in fits]
            best = task.rewards.max(axis=1).mean()
            results.append([task.logger_value, best, *values, fits[0].certified])
        table.row(name, *(f"{value:.3f}" for value in np.mean(results, axis=0)))


def coverage(options) -> None:
    """How often a certificate exceeds the truth, with no prior and δ = 0.2."""
    table = Table("Rewards", "Certificate", "Logs", "Value too high", "Lift too high")
    methods = [{"certificate": "holdout"}]
    methods += [{"certificate": "pac-bayes", "objective": name} for name in BOUNDS]
    for noise, method in itertools.product((False, True), methods):
        misses = [_misses(seed, noise, method) for seed in range(options.logs)]
        value, lift = np.sum(misses, axis=0)
        name = method.get("objective", "hold-out")
        rewards = "pure noise" if noise else "learnable"
        table.row(rewards, name, options.logs, value, lift if name == "hold-out" else "–")


def _misses(seed: int, noise: bool, method: dict[str, str]) -> tuple[bool, bool]:
    log = fastope.simulate(2000, seed=seed, full=True, rate=0.3, actions=4, population=256)
    table = log.to_arrow()
    if noise:
        coins = np.random.default_rng([1, seed]).random(len(table)) < 0.3
        table = table.drop_columns("reward").append_column("reward", [coins])
    fit = fastope.learn(table, delta=0.2, **method)
    truth = 0.3 if noise else log.true_value(fit.policy.probabilities)
    return fit.certified > truth, (fit.certified_lift or -1) > truth - 0.3


def main() -> None:
    arguments = parser(__doc__)
    arguments.add_argument("--fashion-mnist", type=Path, default=data.FASHION_MNIST)
    arguments.add_argument("--published", type=Path, help="the authors' table of test rewards")
    arguments.add_argument("--figure", type=Path)
    arguments.add_argument("--seeds", type=int, default=5)
    arguments.add_argument("--logs", type=int, default=200)
    options = arguments.parse_args()
    cases = {case.__name__: case for case in (fashion, others, coverage)}
    for name in select(cases, options.cases):
        cases[name](options)


if __name__ == "__main__":
    main()
