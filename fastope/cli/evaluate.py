"""`fastope evaluate` and `fastope merge`."""

import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from fastope import evaluation
from fastope.cli.options import (
    Columns,
    LogOptions,
    RunOptions,
    group,
    named_numbers,
    only_given,
)
from fastope.errors import InputError, import_extra, require_choice
from fastope.report.result import REQUIREMENTS
from fastope.storage import check_output

REQUIREMENT_NOT_MET = 3


@group("Targets", 2)
@dataclass
class TargetOptions:
    target: list[str] | None = None
    "The target's probability of the logged action, or its list over all actions. Repeatable."
    target_uniform: str | None = None
    "The uniform target over this many actions; or a column that gives their number or list."
    target_action: list[str] | None = None
    "A column with the target's chosen action."
    epsilon: float | None = None
    "The chance that --target-action plays a uniformly random action instead."
    actions: str | None = None
    "The number of actions for --epsilon, or its column, where no list shows it."
    target_scores: list[str] | None = None
    "A list of scores, whose softmax is the target."
    temperature: float | None = None
    "Divides --target-scores; 1 by default."
    target_table: list[str] | None = None
    "A file of probabilities, keyed by columns of the log."
    target_policy: list[str] | None = None
    "A policy saved by 'fastope learn'."
    context: Columns = None
    "The policy's context columns, if they are named otherwise than in training."
    predictions: str | None = None
    "Vowpal Wabbit's predictions file, as the target."

    def arguments(self) -> dict[str, Any]:
        given = only_given(self)
        for option in given.keys() & {"target_uniform", "actions"}:
            if given[option].removeprefix("-").isdecimal():
                given[option] = int(given[option])
        return given


@group("What to compute", 3)
@dataclass
class ResultOptions:
    by: list[str] | None = None
    "Report each segment of these columns too."
    predicted: list[str] | None = None
    "[METRIC=]COLUMN: a reward model's list over all actions, or its number for the logged one."
    expected: list[str] | None = None
    "[METRIC=]COLUMN: the model's mean under each target in turn, beside a number in --predicted."
    max_weight: float | None = None
    "No action is more than this many times as likely under a target as under the logger."
    estimator: list[str] | None = None
    "Compute only these estimates, with no intervals or lift."
    delta: float | None = None
    "The error probability of each interval; 0.05 by default."
    alpha: float | None = None
    "The smoothing exponent; chosen from the data by default."
    lam: float | None = None
    "The PAC-Bayes bound's λ; chosen from the data by default."
    kl: float | None = None
    "The PAC-Bayes bound's KL term; 0 for a target fixed beforehand."
    param: list[str] | None = None
    "ESTIMATOR=VALUE: another estimator's parameter, such as clipped=10."
    selection: str | None = None
    "How parameters are chosen: 'mse' (the default) or 'slope'."

    def arguments(self) -> dict[str, Any]:
        given = only_given(self)
        if self.param:
            given["params"] = named_numbers("param", given.pop("param"))
        for option in given.keys() & {"predicted", "expected"}:
            if all("=" in value for value in given[option]):
                pairs, given[option] = given[option], {}
                for metric, _, column in (pair.partition("=") for pair in pairs):
                    given[option].setdefault(metric, []).append(column)
        return given


@group("Output", 4)
@dataclass
class Output:
    json: bool = False
    "Print the whole result as JSON."
    details: bool = False
    "Print every estimator, bound and segment."
    html: Path | None = None
    "Write the report as one self-contained page."
    save: Path | None = None
    "Save the summary, to merge it or report from it later."
    require: str | None = None
    "Exit with 3 unless some target is 'better', or at least 'likely-better'."
    checkpoint: Path | None = None
    "A folder in which to keep progress, and from which to resume."

    @property
    def requirement(self) -> str | None:
        return self.require and self.require.replace("-", " ").replace("_", " ")

    def check(self) -> None:
        """Fail before a long pass, not after it."""
        for path, kind in ((self.save, "summary"), (self.html, "web page")):
            if path:
                check_output(path, kind)
        if self.html and self.save and self.html.resolve() == self.save.resolve():
            raise InputError("--html and --save need different files.")
        if self.html:
            for module in ("jinja2", "matplotlib"):
                import_extra(module, "html")
        if self.require is not None:
            require_choice("requirement", self.requirement, REQUIREMENTS)


def evaluate(
    *source: str,
    log: LogOptions | None = None,
    targets: TargetOptions | None = None,
    results: ResultOptions | None = None,
    output: Output | None = None,
    run: RunOptions | None = None,
) -> int:
    """Estimate and bound the value of target policies.

    Parameters
    ----------
    source
        Logs (files, patterns, folders, URIs, or - for standard input) or saved summaries.
    """
    if not source:
        raise InputError(
            "Name a log or a saved summary, before the options: fastope evaluate SOURCE..."
        )
    output = output or Output()
    output.check()
    given = {k: v for part in (log, targets, results) if part for k, v in part.arguments().items()}
    if output.require and given.get("estimator"):
        raise InputError("--require needs verdicts, which --estimator leaves out.")
    with (run or RunOptions()).arguments() as running:
        summary = evaluation.summarize(
            list(source), checkpoint=output.checkpoint, **given, **running
        )
    if output.save:
        summary.save(output.save)
    report = summary.report()
    if output.html:
        report.save_html(output.html)
    if output.json:
        print(report.to_json())
    else:
        report.show(details=output.details)
    if output.requirement and not report.meeting(output.requirement):
        print(f"fastope: no target is {output.requirement}.", file=sys.stderr)
        return REQUIREMENT_NOT_MET
    return 0


def merge(*summary: str, out: Path) -> None:
    """Add saved summaries into one.

    Parameters
    ----------
    summary
        Summaries made with the same settings: files, patterns or folders.
    out
        The file to write.
    """
    if not summary:
        raise InputError("Name the summaries: fastope merge SUMMARY... --out FILE")
    check_output(out, "summary")
    total = evaluation.merge(summary)
    total.save(out)
    print(f"Saved a summary of {total.rows:,} rows.")
