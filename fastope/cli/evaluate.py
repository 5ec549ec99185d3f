"""`fastope evaluate`."""

import sys
from dataclasses import dataclass
from pathlib import Path

import fastope
from fastope.cli.base import Scheduler, command
from fastope.errors import InputError, import_extra, require_choice
from fastope.options.base import Options
from fastope.options.evaluation import EvaluateOptions
from fastope.storage import check_output

REQUIREMENT_NOT_MET = 3


@dataclass(frozen=True, kw_only=True)
class Output(Options):
    heading = "Output"

    json: bool = False
    """Print the whole result as JSON."""
    details: bool = False
    """Print every estimator, bound and segment."""
    html: Path | None = None
    """Write the report as one self-contained page."""
    save: Path | None = None
    """Save the summary, to merge it or report from it later."""
    require: str | None = None
    """Exit with 3 unless some target is 'better', or at least 'likely-better', in every metric and
    within every `guardrail`."""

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
            from fastope.stats.launch import REQUIREMENTS

            require_choice("requirement", self.requirement, REQUIREMENTS)


@command(EvaluateOptions, Output, Scheduler)
def evaluate(options: EvaluateOptions, output: Output, scheduler: Scheduler) -> int:
    """Estimate and bound the value of target policies."""
    output.check()
    if output.require and options.estimator:
        raise InputError("--require needs verdicts, which --estimator leaves out.")
    with scheduler.executor() as executor:
        summary = fastope.summarize(**options.given, executor=executor)
    if output.save:
        summary.save(output.save)
    report = summary.report()
    if output.html:
        report.save_html(output.html)
    if output.json:
        report.write_json(sys.stdout)
    else:
        report.show(details=output.details)
    if output.requirement and not report.meeting(output.requirement):
        print(f"fastope: no target is {output.requirement}.", file=sys.stderr)
        return REQUIREMENT_NOT_MET
    return 0
