"""How much of the possible gain over the logger do recommenders reach, beside two peers?

python -m bench.recommenders [peers] [default] [trees] [time] [coverage] [fashion] [--data FOLDER]
"""

import itertools
import json
from collections.abc import Callable
from pathlib import Path

import numpy as np

import fastope
from bench import learning_data
from bench.harness import Table, data_folder, parser, race, select, timed
from bench.recommender_worlds import LOGGED_ITEMS, OFFERED, Rows, World, world

WORLDS = ("bilinear", "non-linear")
VW_RATES = (0.001, 0.003, 0.01, 0.03, 0.1, 0.5)
VW_TYPES = ("mtr", "dr")


def learn(shop: World, **options):
    """The learner is not told of the new items."""
    items = shop.catalogue(LOGGED_ITEMS)
    return fastope.learn(
        shop.log(), context="user", candidates="offered", items=items, explore=0, **options
    )


def played(policy, shop: World) -> np.ndarray:
    table = fastope.predict(policy, shop.test.table(), candidates="offered", items=shop.catalogue())
    return table["probabilities"].combine_chunks().flatten().to_numpy().reshape(-1, OFFERED)


def vw(*arguments: object) -> None:
    from vowpalwabbit import Workspace

    Workspace(arg_list=["--quiet", *map(str, arguments)]).finish()


def vw_file(shop: World, part: str, folder: Path, name: str) -> Path:
    """The part "logged" or "test", as text. An item has its features and its id."""
    rows: Rows = getattr(shop, part)
    path = folder / f"{name}-{len(shop.reward)}-{part}.vw"
    if path.exists():
        return path
    items = [f"|i {_vw_features(item)} |d {i}\n" for i, item in enumerate(shop.items)]
    labels = zip(shop.place, -shop.reward, shop.propensity, strict=True)
    with path.open("w") as file:
        for user, offered in zip(rows.users, rows.offered, strict=True):
            lines = [items[i] for i in offered]
            if part == "logged":
                place, cost, propensity = next(labels)
                lines[place] = f"0:{cost:g}:{propensity:.6g} {lines[place]}"
            file.write(f"shared |u {_vw_features(user)}\n{''.join(lines)}\n")
    return path


def _vw_features(values: np.ndarray) -> str:
    return " ".join(f"{j}:{value:.4f}" for j, value in enumerate(values))


def vowpal_wabbit(shop: World, folder: Path, name: str) -> dict:
    """One pass, at the rate and of the type that do best on the test rows themselves."""
    log, test = (vw_file(shop, part, folder, name) for part in ("logged", "test"))
    model, choices, trials = folder / "vw.model", folder / "vw.predictions", []
    for kind, rate in itertools.product(VW_TYPES, VW_RATES):
        setting = f"--cb_adf -q ui --cb_type {kind} -l {rate}"
        vw(*setting.split(), "-d", log, "-f", model)
        vw("-t", "-i", model, "-d", test, "-p", choices)
        places = [int(line.partition(":")[0]) for line in choices.read_text().split()]
        trials.append((shop.test.share_of_gain(np.eye(OFFERED)[places]), setting))
    share, setting = max(trials)
    return {"share": share, "setting": setting, "trials": trials}


def click_model(shop: World, folder: Path, name: str) -> dict:
    """LightGBM, tuned and stopped early by log loss on a fifth of the log, then fitted to all."""
    import lightgbm

    def matrix(users: np.ndarray, ids: np.ndarray, with_id: bool) -> np.ndarray:
        return np.column_stack([users, shop.items[ids], *[ids] * with_id])

    def dataset(rows: slice, with_id: bool):
        values = matrix(shop.logged.users[rows], shop.action[rows], with_id)
        ids = [values.shape[1] - 1] * with_id
        return lightgbm.Dataset(values, shop.reward[rows], categorical_feature=ids)

    cut, trials = len(shop.reward) // 5, []
    for leaves, least, with_id in itertools.product((7, 15, 63), (20, 300), (False, True)):
        setting = {"num_leaves": leaves, "min_data_in_leaf": least, "learning_rate": 0.05}
        setting |= {"objective": "binary", "bagging_fraction": 0.7, "bagging_freq": 1}
        setting |= {"lambda_l2": 10, "verbosity": -1, "num_threads": 1}
        training, validation = dataset(slice(cut, None), with_id), dataset(slice(cut), with_id)
        stop = lightgbm.early_stopping(50, verbose=False)
        model = lightgbm.train(setting, training, 5000, [validation], callbacks=[stop])
        loss = model.best_score["valid_0"]["binary_logloss"]
        trials.append((loss, model.best_iteration, with_id, setting))
    _, rounds, with_id, setting = min(trials, key=lambda trial: trial[0])
    model = lightgbm.train(setting, dataset(slice(None), with_id), rounds)
    offers = matrix(shop.test.users.repeat(OFFERED, axis=0), shop.test.offered.ravel(), with_id)
    places = model.predict(offers, num_threads=1).reshape(-1, OFFERED).argmax(axis=1)
    share = shop.test.share_of_gain(np.eye(OFFERED)[places])
    return {"share": share, "setting": setting, "trials": trials}


def peer(fit: Callable[[World, Path, str], dict], shop: World, folder: Path, name: str) -> dict:
    """Tuning takes minutes, so its result is kept with the data."""
    saved = folder / f"{name}-{len(shop.reward)}-{fit.__name__}.json"
    if not saved.exists():
        saved.write_text(json.dumps(fit(shop, folder, name)))
    return json.loads(saved.read_text())


def gains(options, folder: Path, policies: list[str]) -> None:
    table = Table(
        "World", "Clicks", "Learner", "Share of the gain", "Value", "Certified", "Seconds"
    )
    for name in WORLDS:
        shop = world(name, options.rows)
        start = name, f"{shop.reward.mean():.1%}"
        for label, fit in (("Vowpal Wabbit", vowpal_wabbit), ("LightGBM, tuned", click_model)):
            table.row(*start, label, f"{peer(fit, shop, folder, name)['share']:.3f}", *"–––")
        for policy in policies:
            chosen = {"threads": options.threads} | (
                {"policy": policy} if policy != "default" else {}
            )
            run = timed(lambda shop=shop, chosen=chosen: learn(shop, **chosen))
            chances = played(run.answer.policy, shop)
            values = (f"{x:.4f}" for x in (shop.test.value(chances), run.answer.certified))
            share = f"{shop.test.share_of_gain(chances):.3f}"
            table.row(*start, f"fastope, {policy}", share, *values, f"{run.seconds:.1f}")


def time(options, folder: Path) -> None:
    """From a file to a model. Only fastope's time includes tuning, and a certificate."""
    import pyarrow.parquet as pq

    shop, log = world("bilinear", options.rows), folder / "bilinear.parquet"
    pq.write_table(shop.log(), log)
    setting = peer(vowpal_wabbit, shop, folder, "bilinear")["setting"].split()
    text = vw_file(shop, "logged", folder, "bilinear")
    columns = {"context": "user", "candidates": "offered", "items": shop.catalogue(LOGGED_ITEMS)}
    contenders = {
        "Vowpal Wabbit, one pass": lambda: vw(*setting, "-d", text),
        "fastope, default": lambda: fastope.learn(log, threads=options.threads, **columns),
    }
    table = Table("Learner", "Seconds")
    for name, timing in race(contenders, options.repeats).items():
        table.row(name, f"{timing.seconds:.2f}")


def coverage(options, folder: Path) -> None:
    """How often a certificate exceeds the truth, on logs of 5,000 rows at δ = 0.2."""
    table = Table("World", "Policy", "Logs", "Value too high", "Lift too high")
    for name, policy in itertools.product(("noise", "bilinear"), (None, "trees")):
        misses = np.zeros(2, int)
        for seed in range(options.logs):
            shop = world(name, 5000, seed, test_rows=4000, new_items=False)
            fit = learn(shop, policy=policy, delta=0.2, threads=options.threads)
            value = shop.test.value(played(fit.policy, shop))
            lift = value - shop.test.value(shop.test.logger)
            misses += fit.certified > value, fit.certified_lift > lift
        table.row(name, policy or "default", options.logs, *misses)


def fashion(options, folder: Path) -> None:
    task = learning_data.fashion(1.0, options.fashion_mnist)
    run = timed(lambda: fastope.learn(task.log, policy="trees", explore=0, threads=options.threads))
    values = task.logger_value, task.value(run.answer.policy), run.answer.certified
    table = Table("Fashion-MNIST at η0 = 1: logger", "Trees", "Certified", "Seconds")
    table.row(*(f"{value:.3f}" for value in values), f"{run.seconds:.0f}")


def main() -> None:
    arguments = parser(__doc__, rows=200_000)
    arguments.add_argument("--fashion-mnist", type=Path, default=learning_data.FASHION_MNIST)
    arguments.add_argument("--logs", type=int, default=100)
    options = arguments.parse_args()
    others = {case.__name__: case for case in (time, coverage, fashion)}
    chosen = select(["peers", "default", "trees", *others], options.cases)
    with data_folder(options.data) as folder:
        if set(chosen) - set(others):
            gains(options, folder, [name for name in chosen if name in ("default", "trees")])
        for name in chosen:
            if name in others:
                others[name](options, folder)


if __name__ == "__main__":
    main()
