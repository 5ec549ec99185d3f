"""Today's code reports what the release did, and opens all that the release saved."""

from functools import cache

import numpy as np
import pyarrow as pa
import pytest

import fastope
from tests.saved import cases
from tests.saved.cases import CASES, FOLDER, ROWS, SAVED_ROOT
from tests.saved.frozen import CHECKPOINT_FILE, assert_as_released, reference, relocate

log_of = cache(cases.log_of)
each_case = pytest.mark.parametrize("case", CASES)


def reported(summary, case):
    options = {key: value for key, value in CASES[case].items() if key in cases.REPORTING}
    return summary.report(**options).to_dict()


@each_case
def test_a_log_gives_the_released_report(case):
    both = pa.concat_tables([log_of(case, 1), log_of(case, 2)])
    assert_as_released(fastope.evaluate(both, **CASES[case]).to_dict(), f"both/{case}")


@each_case
def test_a_saved_summary_gives_all_that_it_gave_even_when_saved_again(case, tmp_path):
    summary = fastope.load(FOLDER / f"{case}.summary")
    assert_as_released(reported(summary, case), f"first/{case}", saved=True)
    summary.save(tmp_path / "again.summary")
    again = fastope.load(tmp_path / "again.summary")
    assert_as_released(reported(again, case), f"first/{case}", saved=True)


@each_case
def test_a_saved_summary_merges_with_a_new_one(case):
    old = fastope.load(FOLDER / f"{case}.summary")
    new = fastope.summarize(log_of(case, 2), **CASES[case])
    for total in (old + new, new + old):
        assert_as_released(reported(total, case), f"both/{case}", saved=True)


# A summary does not hold the table, function or policy that it was made with.
@pytest.mark.parametrize("case", sorted(CASES.keys() - {"table", "function", "full_policy"}))
def test_a_saved_summary_takes_more_rows(case):
    summary = fastope.load(FOLDER / f"{case}.summary").update(log_of(case, 2))
    assert_as_released(reported(summary, case), f"both/{case}", saved=True)


def test_a_saved_summary_still_knows_its_file(tmp_path):
    log = cases.write_lines(log_of("clicks", 1), tmp_path / "1.jsonl")
    relocate(FOLDER / "file.summary", tmp_path / "file.summary", SAVED_ROOT, tmp_path)
    with pytest.raises(fastope.InputError, match="twice"):
        fastope.load(tmp_path / "file.summary").update(log)


def restored(name, folder):
    """The arguments that resume a saved checkpoint, whose log is to be written in `folder`."""
    source, checkpoint = folder / "log", folder / "progress"
    relocate(FOLDER / f"{name}.checkpoint", checkpoint / CHECKPOINT_FILE, SAVED_ROOT, source)
    return {"source": source, "checkpoint": checkpoint}


@pytest.mark.parametrize("case", cases.FINISHED)
def test_a_finished_checkpoint_answers_and_goes_on_with_new_files(case, tmp_path):
    arguments = restored(case, tmp_path) | CASES[case]
    for seed, key in ((1, "first"), (2, "both")):
        cases.write_lines(log_of(case, seed), tmp_path / f"log/{seed}.jsonl")
        assert_as_released(fastope.evaluate(**arguments).to_dict(), f"{key}/{case}", saved=True)


def test_a_finished_checkpoint_reads_no_row_again(tmp_path):
    seen = []

    def from_column(batch):
        seen.append(len(batch))
        return batch["target"]

    for seed in (1, 2):
        cases.write_lines(log_of("function", seed), tmp_path / f"log/{seed}.jsonl")
    options = CASES["function"] | {"target": from_column}
    assert fastope.summarize(**restored("function", tmp_path), **options).rows == 2 * ROWS
    assert sum(seen) == ROWS


def test_a_checkpoint_resumes_where_the_action_is_named(tmp_path):
    cases.write_lines(log_of("clicks", 1), tmp_path / "log/1.jsonl")
    options = restored("clicks", tmp_path) | CASES["clicks"]
    assert fastope.summarize(**options, action="action").rows == ROWS


def test_a_checkpoint_still_refuses_other_settings(tmp_path):
    cases.write_lines(log_of("clicks", 1), tmp_path / "log/1.jsonl")
    with pytest.raises(fastope.InputError, match="other settings"):
        fastope.evaluate(**restored("clicks", tmp_path), max_weight=40)


@pytest.mark.parametrize("suffix", cases.STOPPED)
def test_a_checkpoint_that_stopped_inside_a_file_resumes(suffix, tmp_path):
    rows, seen = cases.write_large(tmp_path / "log", suffix), []
    options = cases.watching(lambda batch: seen.append(len(batch)))
    report = fastope.evaluate(**restored(suffix, tmp_path), **options)
    assert_as_released(report.to_dict(), f"stopped/{suffix}", saved=True)
    assert 0 < sum(seen) < 0.6 * rows


@pytest.mark.parametrize("name", [*cases.POLICIES, "given"])
def test_a_saved_policy_plays_as_it_did_even_when_saved_again(name, tmp_path):
    fastope.load_policy(FOLDER / f"{name}.policy").save(tmp_path / "again.policy")
    for path in (FOLDER / f"{name}.policy", tmp_path / "again.policy"):
        policy = fastope.load_policy(path)
        described = cases.described(policy, log_of("clicks", 1))
        # The integral over the noise may be refined.
        assert_as_released(described, f"policy/{name}", saved=True, rel=1e-6)


@pytest.mark.parametrize("name", ["softmax", "gaussian", "columns", "successor"])
def test_a_saved_policy_gets_no_guarantee_on_its_training_rows(name):
    report = fastope.evaluate(log_of("full", 8), target_policy=FOLDER / f"{name}.policy")
    assert report.to_dict()["targets"][name]["interval"] is None


@pytest.mark.parametrize(
    "case", ["clicks", "continuous", "ratings", "cost", "capped", "max_weight", "skipped"]
)
def test_no_interval_is_over_a_twentieth_wider_than_the_released_one(case):
    both = pa.concat_tables([log_of(case, 1), log_of(case, 2)])
    saved = fastope.load(FOLDER / f"{case}.summary") + fastope.summarize(
        log_of(case, 2), **{k: v for k, v in CASES[case].items() if k not in cases.REPORTING}
    )

    def widths(report):
        target = report["targets"]["target"]
        return np.ptp([each["interval"] for each in (report["logging"], target, target["lift"])], 1)

    released = widths(reference()[f"both/{case}"])
    for report in fastope.evaluate(both, **CASES[case]).to_dict(), reported(saved, case):
        assert (widths(report) <= 1.05 * released).all()
