"""`fastope learn`."""

import json
import shutil
import sys
import textwrap
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import fastope
from fastope.cli.base import Scheduler, command
from fastope.cli.evaluate import REQUIREMENT_NOT_MET
from fastope.options.base import Options
from fastope.options.learning import LearnOptions
from fastope.storage import check_output


@dataclass(frozen=True, kw_only=True)
class Output(Options):
    heading = "Output"

    out: Path
    """The policy's file."""
    require: Literal["better", "not-worse", "none"] = "not-worse"
    """Save the policy only if it is certified better than the logger, or does not look worse.
    Otherwise `out` is left as it is, and the exit status is 3."""
    json: bool = False
    """Print the result as JSON."""


@command(LearnOptions, Output, Scheduler)
def learn(options: LearnOptions, output: Output, scheduler: Scheduler) -> int:
    """Learn a policy from a log, and certify its value."""
    check_output(output.out, "policy")
    with scheduler.executor() as executor:
        fit = fastope.learn(**options.given, executor=executor)
    met = {"better": fit.certified_better, "not-worse": not fit.looks_worse, "none": True}
    if is_saved := met[output.require]:
        fit.policy.save(output.out)
    if output.json:
        print(json.dumps(fit.to_dict(), indent=2))
    else:
        width = shutil.get_terminal_size().columns if sys.stdout.isatty() else 10**6
        for line in (str(fit) + f"\n\nSaved the policy as {output.out}." * is_saved).splitlines():
            print(textwrap.fill(line, width, break_on_hyphens=False))
    if is_saved:
        return 0
    why = "looks worse" if fit.looks_worse else "is not certified better"
    print(
        f"fastope: the policy {why} than the logger, so {output.out} was not written. To save it "
        "anyway, use --require none.",
        file=sys.stderr,
    )
    return REQUIREMENT_NOT_MET
