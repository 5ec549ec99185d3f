"""`fastope learn` and `fastope predict`."""

import json
import shutil
import sys
import textwrap
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

from cyclopts import Parameter

import fastope
from fastope.cli.options import Columns, LogOptions, RunOptions, group, only_given
from fastope.errors import InputError
from fastope.storage import check_output


@group("The policy", 2)
@dataclass
class PolicyOptions:
    context: Columns = None
    "One list column ('context' by default), or plain columns of numbers, booleans and text."
    categorical: Columns = None
    "Context columns whose numbers are names of categories."
    actions: list[str] | None = None
    "The number of actions, or repeat it for each id. By default, the log's actions."
    policy: str | None = None
    "gaussian, mixed-logit or softmax. By default the prior's, or softmax; gaussian for pac-bayes."
    prior: Path | None = None
    "A saved policy to start from and stay near. It must not have been fitted to this log."
    fresh: bool = False
    "The prior saw none of this log's events. Needed where its training rows are hard to recognise."


@group("Training", 3)
@dataclass
class TrainingOptions:
    certificate: str | None = None
    "holdout (the default) or pac-bayes."
    objective: str | None = None
    "advantage (the default), smoothed, ls (the default for pac-bayes), catoni, bernstein, london."
    alpha: float | None = None
    "Fixes the α of the objective 'smoothed'."
    lam: float | None = None
    "Fixes a bound's λ."
    delta: float | None = None
    "The error probability of each certificate; 0.05 by default."
    holdout: float | None = None
    "The share of the log that is held out to certify; 0.15 by default."
    sharpen: Annotated[bool, Parameter(negative="--no-sharpen")] = True
    "Make a hold-out policy play its best action nearly always."
    seed: int | None = None
    "Decides which rows are held out; 0 by default."
    memory_mb: float | None = None
    "Megabytes of decoded rows to keep between passes; 1,000 by default."


def learn(
    *source: str,
    out: Path,
    as_json: Annotated[bool, Parameter(name="--json")] = False,
    log: LogOptions | None = None,
    policy: PolicyOptions | None = None,
    training: TrainingOptions | None = None,
    run: RunOptions | None = None,
) -> None:
    """Learn a policy from a log, and certify its value.

    Parameters
    ----------
    source
        Logs: files, patterns, folders, URIs, or - for standard input.
    out
        The policy's file.
    as_json
        Print the result as JSON.
    """
    if not source:
        raise InputError("Name a log, before the options: fastope learn SOURCE... --out POLICY")
    check_output(out, "policy")
    training = training or TrainingOptions()
    given = (log or LogOptions()).arguments() | only_given(policy or PolicyOptions())
    given |= only_given(training) | {"sharpen": training.sharpen}
    if "actions" in given:
        given["actions"] = _ids(given["actions"])
    with (run or RunOptions()).arguments() as running:
        fit = fastope.learn(list(source), **given, **running)
    fit.policy.save(out)
    if as_json:
        print(json.dumps(fit.to_dict(), indent=2))
        return
    width = shutil.get_terminal_size().columns if sys.stdout.isatty() else 10**6
    for line in f"{fit}\n\nSaved the policy as {out}.".splitlines():
        print(textwrap.fill(line, width, break_on_hyphens=False))


def predict(
    policy: Path,
    /,
    *source: str,
    out: Path,
    context: Columns = None,
    keep: Columns = None,
    seed: int = 0,
    on_invalid: str = "error",
    format: str | None = None,
    threads: int | None = None,
) -> None:
    """Write a policy's probabilities for each row, and an action drawn from them.

    Parameters
    ----------
    policy
        A policy saved by 'fastope learn'.
    source
        Tables of contexts: files, patterns, folders, URIs, or - for standard input.
    out
        The file to write: Parquet, unless its name ends in .csv, .jsonl or .arrow.
    context
        The context columns, if they are named otherwise than in training.
    keep
        Columns to copy to the output, such as ids.
    seed
        Decides the drawn actions.
    on_invalid
        'skip' writes nulls for a row with a bad context.
    format
        The source's format, if its name does not tell.
    threads
        Threads to use; all cores by default.
    """
    if not source:
        raise InputError("Name the contexts: fastope predict POLICY SOURCE... --out FILE")
    rows = fastope.predict(
        policy,
        list(source),
        out=out,
        context=context,
        keep=keep,
        seed=seed,
        on_invalid=on_invalid,
        format=format,
        threads=threads,
    )
    print(f"Wrote {rows:,} rows to {out}.")


def _ids(names: list[str]) -> Any:
    whole = all(name.removeprefix("-").isdecimal() and str(int(name)) == name for name in names)
    ids = [int(name) for name in names] if whole else names
    return ids[0] if whole and len(ids) == 1 else ids
