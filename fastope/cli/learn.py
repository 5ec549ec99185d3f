"""`fastope learn`."""

import json
import shutil
import sys
import textwrap
from dataclasses import dataclass
from pathlib import Path

import fastope
from fastope.cli.base import Scheduler, command
from fastope.options.base import Options
from fastope.options.learning import LearnOptions
from fastope.storage import check_output


@dataclass(frozen=True, kw_only=True)
class Output(Options):
    heading = "Output"

    out: Path
    """The policy's file."""
    json: bool = False
    """Print the result as JSON."""


@command(LearnOptions, Output, Scheduler)
def learn(options: LearnOptions, output: Output, scheduler: Scheduler) -> None:
    """Learn a policy from a log, and certify its value."""
    check_output(output.out, "policy")
    with scheduler.executor() as executor:
        fit = fastope.learn(**options.given, executor=executor)
    fit.policy.save(output.out)
    if output.json:
        print(json.dumps(fit.to_dict(), indent=2))
        return
    width = shutil.get_terminal_size().columns if sys.stdout.isatty() else 10**6
    for line in f"{fit}\n\nSaved the policy as {output.out}.".splitlines():
        print(textwrap.fill(line, width, break_on_hyphens=False))
