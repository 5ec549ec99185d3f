"""How often a default answer misleads, on simulated logs with known truth, at δ = 0.05.

The tests run the same worlds with fewer runs.
"""

import math
from collections.abc import Iterable
from itertools import product

import numpy as np

import fastope
from bench import worlds
from bench.harness import Table, against, parser, select
from bench.worlds import World

DELTA = 0.05


def share(flags: Iterable[object]) -> float:
    return float(np.mean([bool(flag) for flag in flags]))


def misses(ends: list[float] | None, truth: float) -> bool:
    """An interval that is withheld misleads nobody."""
    return ends is not None and not ends[0] - 1e-12 <= truth <= ends[1] + 1e-12


def error_ratios(world: World, runs: int) -> dict[str, float]:
    """Squared errors, over that of the best of IPS, SNIPS and DR."""
    targets = world.targets(runs)
    rivals = [name for name in ("ips", "snips", "dr") if name in targets[0]["estimates"]]
    values = {name: [each["estimates"][name]["value"] for each in targets] for name in rivals}
    values["headline"] = [each["value"] for each in targets]
    values |= _other_candidates(world, runs)
    errors = {name: np.mean((np.array(found) - world.value) ** 2) for name, found in values.items()}
    return {name: error / min(map(errors.get, rivals)) for name, error in errors.items()}


def _other_candidates(world: World, runs: int) -> dict[str, np.ndarray]:
    """A regression on w − 1, and empirical likelihood with missing weight at the mean reward."""
    log = world.log(0, runs)
    run, w, r = log["run"], log["target"] / log["propensity"], log["reward"]

    def mean(terms: np.ndarray) -> np.ndarray:
        return np.bincount(run, log["n"] * terms) / world.rows

    slope = (mean(w * w * r) - mean(w) * mean(w * r)) / (mean(w * w) - mean(w) ** 2)
    low, high = np.zeros(runs), np.ones(runs)
    for _ in range(50):
        tilt = (low + high) / 2
        is_low = mean((w - 1) / (1 + tilt[run] * (w - 1))) > 0
        low, high = np.where(is_low, tilt, low), np.where(is_low, high, tilt)
    tilted = w / (1 + tilt[run] * (w - 1))
    return {
        "regression": mean(w * r) + slope * (1 - mean(w)),
        "likelihood": mean(tilted * r) / mean(tilted),
    }


def normal_misses(world: World, runs: int) -> dict[str, float]:
    targets, logger = world.targets(runs), world.value - world.lift
    return {
        "given": share(each["lift"]["ci"] for each in targets),
        "value": share(misses(each["ci"], world.value) for each in targets),
        "lift": share(misses(each["lift"]["ci"], world.lift) for each in targets),
        "relative": share(
            misses(each["lift"]["relative"]["ci"], world.lift / logger) for each in targets
        ),
        "ips": share(misses(each["estimates"]["ips"]["ci"], world.value) for each in targets),
    }


def under_broken_propensities(world: World, runs: int) -> dict[str, float]:
    reports = world.reports(runs)
    targets = [report["targets"]["target"] for report in reports]
    return {
        "check fails": share("failed" in report["checks"].values() for report in reports),
        "guarantee misses": share(
            misses(each["interval"], world.value) or misses(each["lift"]["interval"], world.lift)
            for each in targets
        ),
        "recommended": share(report["recommended"] for report in reports),
        "likely best": share(report["likely_best"] for report in reports),
    }


def false_alarms(world: World, runs: int) -> int:
    """Half of the runs have a full log."""
    both = (world.but(full=full).reports(runs // 2, action="action") for full in (False, True))
    return sum("failed" in report["checks"].values() for reports in both for report in reports)


def gate_passes(targets: int, runs: int) -> float:
    world = worlds.tied(targets)
    return share(world.evaluate(seed).meeting("likely better") for seed in range(runs))


def some_segment_wins(segments: int, runs: int) -> float:
    world = worlds.tied(1, rows=5000)
    reports = (world.evaluate(seed, segments, by="run").to_dict() for seed in range(runs))
    return share(
        any(group["targets"]["target"]["verdict"].endswith("better") for group in each["groups"])
        for each in reports
    )


def on_revenue(rows: int, sigma: float, tails: int, runs: int) -> dict[str, float]:
    logs = (worlds.revenue(seed, rows, sigma, tails) for seed in range(runs))
    reports = (fastope.evaluate(log, range=(0, math.inf)).to_dict() for log in logs)
    targets = [report["targets"]["target"] for report in reports]
    capped = [(each, worlds.capped_lift(each["cap"]["value"], sigma, tails)) for each in targets]
    return {
        "ci given": share(each["lift"]["ci"] for each in targets),
        "ci misses": share(misses(each["lift"]["ci"], 0.0) for each in targets),
        "capped ci misses": share(misses(each["cap"]["lift"]["ci"], lift) for each, lift in capped),
        "wrong verdict": share(
            each["verdict"].endswith("worse" if lift > 0 else ("better", "worse"))
            for each, lift in capped
        ),
    }


def _print_rates(title: str, rows: Iterable[tuple[str, dict[str, float]]]) -> None:
    table = None
    for name, rates in rows:
        table = table or Table(title, *rates)
        table.row(name, *(f"{rate:.1%}" for rate in rates.values()))


def _errors(runs: int) -> None:
    names = ["headline", "ips", "snips", "regression", "likelihood"]
    table, worst = Table("Squared error over the best rival's", *names, "good model", "bad"), 0.0
    for name, world in worlds.SOUND.items():
        ratios = error_ratios(world, runs)
        modelled = (error_ratios(worlds.with_model(world, good), runs) for good in (True, False))
        cells = [*map(ratios.get, names), *(each["headline"] for each in modelled)]
        table.row(name, *(f"{cell:.2f}" for cell in cells))
        worst = max(worst, cells[0], *cells[-2:])
    print(f"\nThe headline's worst ratio: {worst:.2f}x ({against('1.25x', worst <= 1.25)}).")


def _normal(runs: int) -> None:
    every = worlds.SOUND | worlds.UNSUPPORTED
    _print_rates("Misses of a ci", ((name, normal_misses(w, runs)) for name, w in every.items()))


def _broken(runs: int) -> None:
    rates = ((name, under_broken_propensities(w, runs // 5)) for name, w in worlds.BROKEN.items())
    _print_rates("Wrong propensities", rates)


def _alarms(runs: int) -> None:
    forms = {300: "float64", 10**5: "six digits", 10**9: "float32", 5 * 10**9: "six decimals"}
    table, total = Table(f"False alarms in {runs // 2} logs", *(f"{n:,} rows" for n in forms)), 0
    for name, world in worlds.FOR_ALARMS.items():
        stored = (worlds.stored_as(world.but(rows=rows), form) for rows, form in forms.items())
        alarms = [false_alarms(each, runs // 2) for each in stored]
        table.row(name, *alarms)
        total += sum(alarms)
    rate = total / (runs // 2 * len(forms) * len(worlds.FOR_ALARMS))
    print(f"\nIn all: {rate:.3%} ({against('0.2%', rate < 0.002)}).")


def _gates(runs: int) -> None:
    rates = {f"{count} targets": gate_passes(count, runs // 10) for count in (20, 100)}
    rates["200 segments"] = some_segment_wins(200, runs // 10)
    _print_rates("Ties", [("some verdict of likely better or more", rates)])


def _revenue(runs: int) -> None:
    cases = product((10_000, 100_000), (0.5, 1.5, 2.5), (1, 2))
    rates = ((", ".join(map(str, case)), on_revenue(*case, runs // 5)) for case in cases)
    _print_rates("Log-normal revenue: rows, σ, tails", rates)


PARTS = {
    "errors": _errors,
    "normal": _normal,
    "broken": _broken,
    "alarms": _alarms,
    "gates": _gates,
    "revenue": _revenue,
}


def main() -> None:
    options = parser(__doc__)
    options.set_defaults(repeats=1000)
    options.epilog = f"Cases: {', '.join(PARTS)}."
    args = options.parse_args()
    for name in select(PARTS, args.cases):
        PARTS[name](args.repeats)


if __name__ == "__main__":
    main()
