"""Evaluation: from logs to a summary, and from a summary to a report."""

import threading
from collections.abc import Mapping, Sequence
from copy import copy
from dataclasses import replace
from functools import partial
from itertools import chain
from typing import TYPE_CHECKING, Any

from fastope.accumulators.state import State, merged
from fastope.errors import InputError
from fastope.events.options import event_options
from fastope.logs.copies import CountedFiles
from fastope.options.base import method_takes, takes
from fastope.options.evaluation import EvaluateOptions, SummaryOptions, TargetOptions, UpdateOptions
from fastope.options.fitting import CONSTANT_PROPENSITY
from fastope.options.reading import EngineOptions, LogOptions, PredictedSourceOptions, RunOptions
from fastope.options.reporting import ReportOptions
from fastope.report.result import Report
from fastope.stats.analysis import analyse
from fastope.stats.guardrails import check_guardrails
from fastope.storage import FilePath, is_path
from fastope.summary.discovery import separate_summaries
from fastope.summary.saving import load_summary, pack, save_summary, unpack
from fastope.summary.settings import Settings, make_settings, report_options

if TYPE_CHECKING:
    from fastope.summary.summarizer import Summarizer


# One for all summaries, which can then be pickled and copied. Only merging holds it.
_merging = threading.Lock()


class Summary:
    """The running sums of a log: small, mergeable, and enough for any report."""

    def __init__(self, settings: Settings, state: State, reader: "Summarizer | None") -> None:
        self._settings, self._reader = settings, reader
        self._state, self._counted = state, CountedFiles()
        self._reporting: dict[str, Any] = {}

    @property
    def rows(self) -> int:
        return self._state.rows

    @method_takes(UpdateOptions)
    def update(self, options: UpdateOptions) -> "Summary":
        """Fold in more rows, in place, with this summary's settings. An error changes nothing.

        Several threads may update one summary at once.

        Examples
        --------
        >>> summary = fastope.summarize(fastope.simulate(1000, seed=1))
        >>> summary.update(fastope.simulate(500, seed=2)).rows
        1500
        """
        self._absorb(self._read(_open(options.source, options), options))
        return self

    def __add__(self, other: "Summary") -> "Summary":
        if not isinstance(other, Summary):
            return NotImplemented
        self._settings.require_same(other._settings)
        if self._settings.untagged_functions:
            mine, theirs = self._reader, other._reader
            if not (mine and theirs and mine.functions == theirs.functions):
                raise _needs_version(self._settings, "merged")
        total = copy(self)
        total._reader = self._reader or other._reader
        total._absorb(other._state)
        total._reporting = other._reporting | self._reporting
        return total

    def __radd__(self, other: object) -> "Summary":
        """Lets `sum` start from 0."""
        return copy(self) if other == 0 else NotImplemented

    def save(self, path: FilePath) -> None:
        save_summary(path, self._settings, self._state)

    @method_takes(ReportOptions)
    def report(self, options: ReportOptions) -> Report:
        """Estimates, bounds and verdicts, with no second pass over the log.

        Examples
        --------
        >>> summary = fastope.summarize(fastope.simulate(1000))
        >>> summary.report(delta=0.01).to_dict()["delta"]
        0.01
        """
        checked = report_options(self._reporting | dict(options.given), self._settings.fixed)
        if not self.rows:
            raise InputError("The summary holds no rows.")
        return Report(analyse(self._settings, self._state, checked))

    def __repr__(self) -> str:
        metrics = ", ".join(metric.name for metric in self._settings.events.metrics)
        targets = ", ".join(target["name"] for target in self._settings.targets)
        return f"<Summary of {self.rows:,} rows: {metrics} for {targets}>"

    def _absorb(self, more: State) -> None:
        with _merging:
            counted = self._counted.continuing(self._state.notes.files)
            counted.add(more.notes.files)
            self._state, self._counted = merged(self._state, more), counted

    def _read(self, log: Any, options: RunOptions) -> State:
        from fastope.events.rewriting import event_rewrite
        from fastope.execution.fold import fold
        from fastope.summary.lists import as_lists
        from fastope.summary.summarizer import Summarizer

        settings = self._settings
        if settings.fitted:
            raise InputError(
                "A summary does not hold the models that were fitted for it. Summarize the new "
                "rows with the same options, and add the two summaries."
            )
        self._reader = reader = self._reader or Summarizer.of_saved(settings)
        log = as_lists(log, reader)
        rewrite = event_rewrite(settings.events, settings.targets)
        work = reader if log.is_rewritten else rewrite.of_work(reader)
        how = options.values(EngineOptions)
        how["progress"] = "Reading"
        if options.checkpoint is None:
            state = fold(work, log, merged, **how)
        else:
            state = _resumed(work, log, settings, options.checkpoint, how)
        return reader.recognised(state) if state else State()


@takes(EvaluateOptions)
def evaluate(options: EvaluateOptions) -> Report:
    """Estimate and bound each target's value, in one pass over logs or from saved summaries.

    Examples
    --------
    >>> log = fastope.simulate(50_000, extras=True)
    >>> report = fastope.evaluate(log, target=["target", "rival"], by="country")
    >>> report.meeting("better")
    ['target']
    """
    return _summarize(options).report()


@takes(EvaluateOptions)
def summarize(options: EvaluateOptions) -> Summary:
    """Read a log into a summary, which can be saved, merged, updated and reported from.

    Options that report become the defaults of its `report`, and are not saved with it.

    Examples
    --------
    >>> monday, tuesday = (fastope.summarize(fastope.simulate(1000, seed=day)) for day in (1, 2))
    >>> (monday + tuesday).rows
    2000
    """
    return _summarize(options)


def _summarize(options: EvaluateOptions) -> Summary:
    reporting, source = options.given_of(ReportOptions), options.source
    parameters = report_options(reporting, {}).parameters
    saved, source = _separate_summaries(source) if options.filesystem is None else (None, source)
    summary = (
        _from_saved(saved, source, options, parameters)
        if saved
        else _from_log(source, options, parameters)
    )
    summary._reporting = summary._reporting | reporting
    return summary


def _from_log(source: Any, options: EvaluateOptions, parameters: Mapping[str, float]) -> Summary:
    log = _open(source, options)
    summary = _empty(log.defaults, options, parameters)
    read = _read_lists if summary._settings.slate else Summary._read
    read = _read_with_models if summary._settings.fitted else read
    summary._state = state = merged(read(summary, log, options))
    if not state.rows and state.notes.skipped:
        first = f" The first: {state.notes.first_fault}" if state.notes.first_fault else ""
        raise InputError(f"All {state.notes.skipped:,} rows of {log.name} are invalid.{first}")
    if not state.rows:
        beside = "".join(f", beside {n:,} {why}" for why, n in state.notes.ignored.items())
        raise InputError(f"There are no rows in {log.name}{beside}.")
    return summary


def _read_with_models(summary: Summary, log: Any, options: EvaluateOptions) -> State:
    from fastope.summary.fitted import read_with_models

    assert summary._reader
    return read_with_models(summary._reader, log, options)


def _read_lists(summary: Summary, log: Any, options: EvaluateOptions) -> State:
    """The first pass, which also settles the most slots that a list has."""
    from fastope.events.slots import LongerList
    from fastope.summary.lists import can_be_read_again, measured

    assert summary._reader
    log, reader = measured(log, summary._reader)
    while True:
        summary._settings, summary._reader = reader.settings, reader
        try:
            return summary._read(log, options)
        except LongerList as longer:
            if options.slots or options.checkpoint or not can_be_read_again(log):
                raise
            reader = reader.with_settings(replace(reader.settings, slots=longer.args[1]))


def load(path: FilePath) -> Summary:
    """Open the summary that `Summary.save` or `fastope evaluate --save` wrote to `path`."""
    return Summary(*load_summary(path), None)


def merge(paths: FilePath | Sequence[FilePath]) -> Summary:
    """Add the saved summaries that these files, patterns and folders hold, each file once."""
    saved, others = _separate_summaries([paths] if is_path(paths) else paths)
    if others:
        raise InputError(
            f"{others[0]} is missing, or is not a saved summary. Make one with evaluate --save."
        )
    if saved is None:
        raise InputError("Name at least one saved summary to merge.")
    return saved


def _resumed(
    work: Any, log: Any, settings: Settings, folder: FilePath, how: dict[str, Any]
) -> State | None:
    from fastope.execution.checkpoint import resumable_fold

    if settings.untagged_functions:
        raise _needs_version(settings, "checkpointed")
    saved = settings.to_json()
    how |= {"folder": folder, "settings": saved.pop("events") | saved}
    how |= {"pack": lambda state: pack(merged(state)), "unpack": partial(unpack, settings)}
    return resumable_fold(work, log, merged, **how)


def _empty(
    defaults: Mapping[str, str], options: EvaluateOptions, parameters: Mapping[str, float]
) -> Summary:
    from fastope.kinds.item_groups import load_groups
    from fastope.summary.summarizer import Summarizer
    from fastope.targets.arguments import make_targets

    events = event_options(defaults, options)
    if options.propensity_model is not None:
        events = replace(events, propensity=CONSTANT_PROPENSITY)
    targets = make_targets(options, defaults, events.action)
    items, digest = load_groups(options, events.action)
    identities = [each.identity() for each in targets]
    settings = make_settings(events, identities, options, parameters, defaults, digest)
    check_guardrails(settings, options.guardrail)  # before a long pass
    return Summary(settings, State(), Summarizer(settings, targets, items))


def _from_saved(
    total: Summary, logs: Any, options: EvaluateOptions, parameters: Mapping[str, float]
) -> Summary:
    """Saved summaries, with any logs read by their settings."""
    reading = options.given_of(LogOptions, TargetOptions, SummaryOptions)
    given = [key for key, value in reading.items() if value is not None and value is not False]
    if given and logs:
        return total + _from_log(logs, options, parameters)
    if given == ["estimator"]:
        total._settings = total._settings.limited_to(options.estimator)
    elif given and _empty({}, options, total._settings.fixed)._settings != total._settings:
        raise InputError(
            f"A saved summary keeps the settings that it was made with, so "
            f"--{given[0].replace('_', '-')} cannot apply. Read the log again to change them."
        )
    return total.update(**options.given_of(UpdateOptions) | {"source": logs}) if logs else total


def _separate_summaries(source: Any) -> tuple[Summary | None, Any]:
    """The sum of the summaries in a source, which are loaded one at a time, and its logs."""
    items = source if isinstance(source, list | tuple) else [source]
    if not all(is_path(item) or isinstance(item, Summary) for item in items):
        return None, source
    files, logs = separate_summaries(filter(is_path, items))
    saved = chain((item for item in items if isinstance(item, Summary)), map(load, files))
    first = next(saved, None)
    return (None, source) if first is None else (sum(saved, copy(first)), logs)


def _open(source: Any, options: PredictedSourceOptions) -> Any:
    from fastope.logs.sources import open_log

    return open_log(source, **options.values(PredictedSourceOptions))


def _needs_version(settings: Settings, done: str) -> InputError:
    return InputError(
        f"Target {settings.untagged_functions[0]!r} is a function, so nothing shows that it stayed "
        f"the same. Give target_version= for its summaries to be {done}."
    )
