"""How `v1/` was made, with commit 81baf22 as `fastope`. Later code must never make it again.

PYTHONPATH=RELEASE python -P tests/saved/make.py
"""

import json
import lzma
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq

import fastope

sys.path.append(str(Path(__file__).parent))
import cases
from cases import CASES, FOLDER, SAVED_ROOT, log, log_of
from frozen import CHECKPOINT_FILE, relocate


def compact(value):
    """Thirteen digits, and every tenth point of a curve."""
    if isinstance(value, dict):
        return {name: compact(item) for name, item in value.items()}
    if isinstance(value, list):
        thinned = len(value) == 101
        return (
            {f"#{i}": compact(value[i]) for i in range(0, 101, 10)}
            if thinned
            else ([compact(item) for item in value])
        )
    return float(f"{value:.13g}") if isinstance(value, float) else value


def policies():
    for name, options in cases.POLICIES.items():
        policy = fastope.learn(log(9 if "prior" in options else 8, full=True), **options).policy
        policy.save(FOLDER / f"{name}.policy")
    fastope.GaussianPolicy([[1, 0, -1], [0, 2, 0], [0, 0, 0], [1, 1, 1]], 0.7).save(
        FOLDER / "given.policy"
    )
    for name in (*cases.POLICIES, "given"):
        policy = fastope.load_policy(FOLDER / f"{name}.policy")
        yield f"policy/{name}", cases.described(policy, log(1))


def summaries():
    for case, options in CASES.items():
        first, second = log_of(case, 1), log_of(case, 2)
        summary = fastope.summarize(first, **options)
        summary.save(FOLDER / f"{case}.summary")
        yield f"first/{case}", summary.report().to_dict()
        both = pa.concat_tables([first, second])
        yield f"both/{case}", fastope.evaluate(both, **options).to_dict()


def stop_when_late(batch):
    if 1 in batch["late"].to_numpy().astype(int):
        raise KeyboardInterrupt


def checkpoints(root):
    def keep(name):
        saved = root / name / "progress" / CHECKPOINT_FILE
        relocate(saved, FOLDER / f"{name}.checkpoint", root / name / "log", SAVED_ROOT)

    def at(name):
        return {"source": root / name / "log", "checkpoint": root / name / "progress"}

    for case in cases.FINISHED:
        cases.write_lines(log_of(case, 1), root / case / "log/1.jsonl")
        summary = fastope.summarize(**at(case), **CASES[case])
        keep(case)
        if case == "clicks":
            summary.save(root / "file.summary")
            relocate(
                root / "file.summary", FOLDER / "file.summary", root / case / "log", SAVED_ROOT
            )
    for suffix in reversed(cases.STOPPED):
        cases.write_large(root / suffix / "log", suffix)
        if suffix == "csv":
            table, plain = pyarrow.csv.read_csv(root / "csv/log/b.csv"), root / "large.parquet"
            pq.write_table(table, plain, 63_000, compression="none", use_dictionary=False)
            (FOLDER / "large.parquet.xz").write_bytes(lzma.compress(plain.read_bytes()))
        with suppress(KeyboardInterrupt):
            fastope.evaluate(**at(suffix), threads=1, **cases.watching(stop_when_late))
        keep(suffix)
        whole = fastope.evaluate(root / suffix / "log", **cases.watching(len))
        yield f"stopped/{suffix}", whole.to_dict()


if __name__ == "__main__":
    FOLDER.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory() as folder:
        made = dict([*policies(), *summaries(), *checkpoints(Path(folder).resolve())])
    (FOLDER / "reports.json.xz").write_bytes(lzma.compress(json.dumps(compact(made)).encode()))
