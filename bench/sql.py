"""What `where` and `derive` add to a report: python -m bench.sql"""

from functools import partial

import numpy as np
import pyarrow.parquet as pq

import fastope
from bench.harness import Table, against, check, data_folder, figure, parser, race, select
from bench.logs import Log

DERIVE = {"reward": "0.9 * reward"}
# The condition, and the segments that meet it. Segments are drawn at random for each row.
CASES = {
    "keeps-half": ("segment < 5", range(5)),
    "keeps-most": ("segment != 0", range(1, 10)),
}


def ips(path, **options):
    report = fastope.evaluate(path, **options).to_dict()
    return {"ips": report["targets"]["target"]["estimates"]["ips"]["value"]}


def expected(path, segments):
    total = rows = 0
    for batch in pq.ParquetFile(path).iter_batches(2**20):
        log = {name: batch[name].to_numpy() for name in batch.schema.names}
        kept = np.isin(log["segment"], segments)
        total += (0.9 * log["reward"] * log["target"] / log["propensity"])[kept].sum()
        rows += kept.sum()
    return {"ips": total / rows}


def main(arguments=None):
    options = parser(__doc__, rows=30_000_000).parse_args(arguments)
    table = Table("Case", "Plain, s", "With SQL, s", "Ratio", "Target")
    with data_folder(options.data) as folder:
        path = Log(segments=10).make(folder, options.rows)
        plain = partial(ips, path, threads=options.threads)
        for name in select(CASES, options.cases):
            where, segments = CASES[name]
            with_sql = partial(plain, where=where, derive=DERIVE)
            times = race({"plain": plain, "sql": with_sql}, options.repeats)
            check(name, times["sql"].answer, expected(path, segments))
            ratio = times["sql"].seconds / times["plain"].seconds
            seconds = (figure(timing.seconds) for timing in times.values())
            table.row(name, *seconds, figure(ratio), against("at most 1.5", ratio <= 1.5))


if __name__ == "__main__":
    main()
