"""Evaluation: from logs to a summary, and from a summary to a report.

Imports are late where merging needs none of them: the passes load Numba, and a report `stats`.
"""

import threading
from collections.abc import Mapping, Sequence
from copy import copy
from itertools import chain
from typing import TYPE_CHECKING, Any

import fastope
from fastope.accumulators.state import State, merged
from fastope.errors import InputError, flag
from fastope.kinds.settings import Settings
from fastope.logs.files.copies import CountedFiles
from fastope.options.base import method_takes, takes
from fastope.options.evaluation import EvaluateOptions, SummaryOptions, TargetOptions, UpdateOptions
from fastope.options.reading import LogOptions
from fastope.options.reporting import ReportOptions
from fastope.storage import FilePath, is_path
from fastope.summary.discovery import separate_summaries
from fastope.summary.saving import load_summary, save_summary
from fastope.summary.settings import limited_to, needs_version, report_options

if TYPE_CHECKING:
    from fastope.summary.summarizer import Summarizer


# One for all summaries, which can then be pickled and copied. Only merging holds it.
_merging = threading.Lock()


class Summary:
    """The running sums of a log: small, mergeable, and enough for any report."""

    def __init__(self, settings: Settings, state: State, summarizer: "Summarizer | None") -> None:
        self._settings, self._summarizer = settings, summarizer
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
        from fastope.summary.passes import sum_further_log
        from fastope.summary.summarizer import Summarizer

        if self._settings.fitted:
            raise InputError(
                "A summary does not hold the models that were fitted for it. Summarize the new "
                "rows with the same options, and add the two summaries."
            )
        self._summarizer = self._summarizer or Summarizer.of_saved(self._settings)
        self._absorb(sum_further_log(self._summarizer, options))
        return self

    def __add__(self, other: "Summary") -> "Summary":
        if not isinstance(other, Summary):
            return NotImplemented
        self._settings.require_same(other._settings)
        if self._settings.untagged_functions:
            mine, theirs = self._summarizer, other._summarizer
            if not (mine and theirs and mine.functions == theirs.functions):
                raise needs_version(self._settings, "merged")
        total = copy(self)
        total._summarizer = self._summarizer or other._summarizer
        total._absorb(other._state)
        total._reporting = other._reporting | self._reporting
        return total

    def __radd__(self, other: object) -> "Summary":
        """Lets `sum` start from 0."""
        return copy(self) if other == 0 else NotImplemented

    def save(self, path: FilePath) -> None:
        save_summary(path, self._settings, self._state)

    @method_takes(ReportOptions)
    def report(self, options: ReportOptions) -> "fastope.Report":
        """Estimates, bounds and verdicts, with no second pass over the log.

        Examples
        --------
        >>> summary = fastope.summarize(fastope.simulate(1000))
        >>> summary.report(delta=0.01).to_dict()["delta"]
        0.01
        """
        from fastope.stats.analysis import analyse

        checked = report_options(self._reporting | dict(options.given), self._settings.fixed)
        if not self.rows:
            raise InputError("The summary holds no rows.")
        return fastope.Report(analyse(self._settings, self._state, checked))

    def __repr__(self) -> str:
        metrics = ", ".join(metric.name for metric in self._settings.events.metrics)
        targets = ", ".join(target["name"] for target in self._settings.targets)
        return f"<Summary of {self.rows:,} rows: {metrics} for {targets}>"

    def _absorb(self, more: State) -> None:
        with _merging:
            counted = self._counted.continuing(self._state.notes.files)
            counted.add(more.notes.files)
            self._state, self._counted = merged(self._state, more), counted


@takes(EvaluateOptions)
def evaluate(options: EvaluateOptions) -> "fastope.Report":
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
    from fastope.summary import passes

    summarizer, state = passes.sum_first_log(source, options, parameters)
    return Summary(summarizer.settings, state, summarizer)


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


def _from_saved(
    total: Summary, logs: Any, options: EvaluateOptions, parameters: Mapping[str, float]
) -> Summary:
    """Saved summaries, with any logs read by their settings."""
    reading = options.given_of(LogOptions, TargetOptions, SummaryOptions)
    given = [key for key, value in reading.items() if value is not None and value is not False]
    if given and logs:
        return total + _from_log(logs, options, parameters)
    if given == ["estimator"]:
        total._settings = limited_to(total._settings, options.estimator)
    elif given and not _would_give(options, total._settings):
        raise InputError(
            "A saved summary keeps the settings that it was made with, so "
            f"{flag(given[0])} cannot apply. Read the log again to change them."
        )
    return total.update(**options.given_of(UpdateOptions) | {"source": logs}) if logs else total


def _would_give(options: EvaluateOptions, settings: Settings) -> bool:
    from fastope.summary import passes

    return passes.make_summarizer({}, options, settings.fixed).settings == settings


def _separate_summaries(source: Any) -> tuple[Summary | None, Any]:
    """The sum of the summaries in a source, which are loaded one at a time, and its logs."""
    items = source if isinstance(source, list | tuple) else [source]
    if not all(is_path(item) or isinstance(item, Summary) for item in items):
        return None, source
    files, logs = separate_summaries(filter(is_path, items))
    saved = chain((item for item in items if isinstance(item, Summary)), map(load, files))
    first = next(saved, None)
    return (None, source) if first is None else (sum(saved, copy(first)), logs)
