"""Ranked lists against the best query for the same estimates, and groups of items against IPS.

A peer computes IPS, the logger's value and the lift with their standard errors, the effective size,
each position's value and effective size, and the smoothed estimate at 21 α. It checks no input.
"""

import math
from functools import partial
from itertools import pairwise

import duckdb
import numpy as np
import polars as pl
import pyarrow as pa

import fastope
from bench import harness
from bench.logs import decoders
from bench.peers import ALPHAS

SLOTS = range(5)
COLUMNS = "propensity", "target", "reward"


def polars_sums(path, engine):
    log = pl.scan_parquet(path).select(COLUMNS)
    p, t, r = ([pl.col(name).arr.get(slot) for slot in SLOTS] for name in COLUMNS)
    lists = log.select(
        *((t[k] / p[k]).alias(f"w{k}") for k in SLOTS), *(r[k].alias(f"r{k}") for k in SLOTS)
    )
    w, r = ([pl.col(f"{name}{k}") for k in SLOTS] for name in "wr")
    lists = lists.with_columns(
        ips=sum(w[k] * r[k] for k in SLOTS), logger=sum(r), weight=sum(w) / len(SLOTS)
    ).with_columns(lift=pl.col("ips") - pl.col("logger"))
    terms = [pl.col(name) for name in ("ips", "logger", "lift", "weight")] + w
    lists = lists.select(
        pl.len().alias("n"),
        *(term.sum() for term in terms),
        *((term * term).sum().name.suffix("/2") for term in terms),
        *((w[k] * r[k]).sum().alias(f"v{k}") for k in SLOTS),
    )
    first, second = pl.collect_all([lists, polars_curve(log.explode(*COLUMNS))], engine=engine)
    return first.row(0, named=True) | second.row(0, named=True)


def polars_curve(slots):
    slots, step = (
        slots.filter(pl.col("reward") != 0),
        (pl.col("propensity").log() * -ALPHAS[1]).exp(),
    )
    slots = slots.select((pl.col("target") * pl.col("reward")).alias("0.0"), step=step)
    for last, alpha in pairwise(ALPHAS):
        slots = slots.with_columns((pl.col(str(last)) * pl.col("step")).alias(str(alpha)))
    return slots.drop("step").sum()


def polars_sums_of_rows(path, engine):
    """Of a log with a row for each slot."""
    log, r = pl.scan_parquet(path), pl.col("reward")
    w = pl.col("target") / pl.col("propensity")
    lists = log.group_by("page").agg(ips=(w * r).sum(), logger=r.sum(), weight=w.mean())
    lists = lists.with_columns(lift=pl.col("ips") - pl.col("logger")).drop("page")
    lists = lists.select(pl.all().sum(), (pl.all() ** 2).sum().name.suffix("/2"), n=pl.len())
    slots = log.group_by("position").agg(w=w.sum(), squares=(w * w).sum(), v=(w * r).sum())
    lists, slots, curve = pl.collect_all([lists, slots, polars_curve(log)], engine=engine)
    sums = lists.row(0, named=True) | curve.row(0, named=True)
    for k, weight, squares, value in slots.iter_rows():
        sums |= {f"w{k}": weight, f"w{k}/2": squares, f"v{k}": value}
    return sums


def duckdb_sums(path, threads):
    slots = ", ".join(
        f"target[{k + 1}] / propensity[{k + 1}] AS w{k}, reward[{k + 1}] AS r{k}" for k in SLOTS
    )
    terms = ["ips", "logger", "lift", "weight", *(f"w{k}" for k in SLOTS)]
    sums = ", ".join(f'sum({x}) AS {x}, sum({x} * {x}) AS "{x}/2"' for x in terms)
    lists = f"""
        SELECT count(*) AS n, {sums},
            {", ".join(f"sum(w{k} * r{k}) AS v{k}" for k in SLOTS)}
        FROM (SELECT *, {" + ".join(f"w{k} * r{k}" for k in SLOTS)} AS ips,
            {" + ".join(f"r{k}" for k in SLOTS)} AS logger, ips - logger AS lift,
            ({" + ".join(f"w{k}" for k in SLOTS)}) / {len(SLOTS)} AS weight
        FROM (SELECT {slots} FROM read_parquet($path)))"""
    chain = ", ".join(f'"{last}" * step AS "{alpha}"' for last, alpha in pairwise(ALPHAS))
    curve = f"""
        SELECT {", ".join(f'sum("{alpha}") AS "{alpha}"' for alpha in ALPHAS)}
        FROM (SELECT exp(-{ALPHAS[1]} * ln(p)) AS step, t * r AS "0.0", {chain}
        FROM (SELECT unnest(propensity) AS p, unnest(target) AS t, unnest(reward) AS r
            FROM read_parquet($path)) WHERE r <> 0)"""
    database, sums = duckdb.connect(config={"threads": threads}), {}
    for query in lists, curve:
        sums |= database.sql(query, params={"path": str(path)}).to_arrow_table().to_pylist()[0]
    return sums


def peer_answers(sums):
    n = sums["n"]
    answers = {name: sums[name] / n for name in ("ips", "logger", *map(str, ALPHAS))}
    answers |= {f"v{k}": sums[f"v{k}"] / n for k in SLOTS}
    answers |= {f"ess{k}": sums[f"w{k}"] ** 2 / sums[f"w{k}/2"] for k in SLOTS}
    answers["stderr"] = math.sqrt((sums["ips/2"] - sums["ips"] ** 2 / n) / (n - 1) / n)
    return answers | {"ess": sums["weight"] ** 2 / sums["weight/2"]}


def own_answers(report):
    target = report.targets["target"]
    answers = {str(round(point.alpha, 2)): point.value for point in target.curve}
    answers |= {f"v{k}": each.value for k, each in enumerate(target.positions)}
    answers |= {f"ess{k}": each.ess for k, each in enumerate(target.positions)}
    ips = target.estimates["ips"]
    answers |= {"ips": ips.value, "stderr": ips.stderr, "logger": report.logging.value}
    return answers | {"ess": target.diagnostics.ess}


def speed(folder, args):
    path = folder / f"lists-{args.rows}.parquet"
    if not path.exists():
        fastope.simulate(args.rows, path, slate="independent", slots=len(SLOTS), context=False)
    pa.set_cpu_count(args.threads)
    own = partial(fastope.evaluate, slate="independent", threads=args.threads)
    own(fastope.simulate(1000, slate="independent"))
    peers = {
        f"Polars, {how}": partial(polars_sums, path, how) for how in ("streaming", "in-memory")
    }
    peers["DuckDB"] = partial(duckdb_sums, path, args.threads)
    floors = decoders(path, list(COLUMNS), args.threads, 2**16 // len(SLOTS))
    times = harness.race({"fastope": partial(own, path)} | floors | peers, args.repeats, peers)
    for name in peers:
        harness.check(name, peer_answers(times[name].answer), own_answers(times["fastope"].answer))
    peer, floor = (min(names, key=lambda name: times[name].seconds) for names in (peers, floors))
    command = [
        *harness.FASTOPE,
        "evaluate",
        path,
        "--slate=independent",
        f"--threads={args.threads}",
    ]
    rates = [args.rows / times[name].seconds / 1e6 for name in ("fastope", floor, peer)]
    table = harness.Table("Million lists a second", "Decoding", "Peer", "Lead", "Peak MB")
    lead, memory = f"{rates[0] / rates[2]:.2f}x {peer}", harness.run_child(command).peak_mb
    table.row(*map(harness.figure, rates), lead, harness.figure(memory))


def impressions(folder, args):
    """The same lists with a row for each slot, of which there are `--rows`."""
    path, count = folder / f"slots-{args.rows}.parquet", args.rows // len(SLOTS)
    if not path.exists():
        lists = fastope.simulate(count, slate="independent", slots=len(SLOTS), context=False)
        rows = pl.from_arrow(lists.to_arrow()).select(COLUMNS).with_row_index("page")
        rows = rows.explode(*COLUMNS).with_columns(position=pl.int_range(pl.len()) % len(SLOTS))
        rows.write_parquet(path, compression="snappy")
    own = partial(
        fastope.evaluate, path, slate="independent", impression="page", threads=args.threads
    )
    own()
    peers = {how: partial(polars_sums_of_rows, path, how) for how in ("streaming", "in-memory")}
    times = harness.race({"fastope": own} | peers, args.repeats, peers)
    for name in peers:
        harness.check(name, peer_answers(times[name].answer), own_answers(times["fastope"].answer))
    seconds = times["fastope"].seconds, min(times[name].seconds for name in peers)
    table = harness.Table("Million slots a second", "Polars", "Lead")
    rates = [args.rows / each / 1e6 for each in seconds]
    table.row(*map(harness.figure, rates), f"{rates[0] / rates[1]:.2f}x")


def groups(items=1000, count=20, rows=2000, runs=100):
    """An item's click rate is its group's, give or take a tenth."""
    rng, group = np.random.default_rng(0), np.arange(items) % count
    rate = rng.uniform(0.05, 0.5, count)[group] * rng.uniform(0.9, 1.1, items)
    logger, target = np.exp(rng.normal(size=(2, items)) + [[0], [4]] * rate)
    logger, target = logger / logger.sum(), target / target.sum()
    catalogue, errors = {"action": np.arange(items), "group": group}, []
    for _ in range(runs):
        action = rng.choice(items, rows, p=logger)
        log = {"action": action, "reward": rng.random(rows) < rate[action]}
        log |= {"propensity": np.tile(logger, (rows, 1)), "target": np.tile(target, (rows, 1))}
        both = {}, {"items": catalogue, "item_group": "group"}
        reports = (fastope.evaluate(log, estimator="ips", **options) for options in both)
        errors.append([r.targets["target"].estimates["ips"].value - target @ rate for r in reports])
    by_item, by_group = np.square(errors).mean(0)
    table = harness.Table("Squared error of IPS", "With item_group", "Ratio")
    table.row(*map(harness.figure, (by_item, by_group, by_group / by_item)))


def main(arguments=None):
    args = harness.parser(__doc__, 10_000_000).parse_args(arguments)
    with harness.data_folder(args.data) as folder:
        cases = {"speed": speed, "impressions": impressions, "groups": lambda *_: groups()}
        for case in harness.select(cases, args.cases):
            cases[case](folder, args)


if __name__ == "__main__":
    main()
