"""Summarizing a log with models that are fitted to it: passes to count, to sample and to sum."""

from dataclasses import replace
from functools import partial

from fastope.accumulators.state import Notes, State, merged
from fastope.errors import InputError
from fastope.events.rewriting import event_rewrite
from fastope.features.discovery import named_kinds
from fastope.fitting.kind import FittedAction, NumberingSplit
from fastope.fitting.models import Fitter
from fastope.folds.splits import NumberedSplit, open_numbered
from fastope.logs.batch import Kind, Request
from fastope.logs.log import Log
from fastope.options.evaluation import EvaluateOptions
from fastope.summary.summarizer import Summarizer


def sum_with_models(summarizer: Summarizer, log: Log, options: EvaluateOptions) -> State:
    if options.checkpoint is not None:
        raise InputError(
            "A fitted model depends on the whole log, so its job takes no --checkpoint. Summarize "
            "the log in parts, save each, and merge them."
        )
    settings, events = summarizer.settings, summarizer.settings.events
    fitter = Fitter(settings, options)
    log = event_rewrite(events, settings.targets).of_log(log)
    request = _all_columns(summarizer, options)
    with open_numbered(log, events, request, options.threads, options.executor) as numbered:
        kind = FittedAction(settings, summarizer.targets, fitter.fit(numbered))
        work = partial(_summarize, Summarizer(settings, summarizer.targets, kind=kind))
        state = numbered.fold(work, merged, "Reading")
    return summarizer.recognised(merged(state, State(notes=Notes(ignored=numbered.ignored))))


def _summarize(summarizer: Summarizer, split: NumberedSplit) -> State:
    return summarizer(NumberingSplit(split))


def _all_columns(summarizer: Summarizer, options: EvaluateOptions) -> Request:
    """What to keep of a log that can be read only once."""
    settings, request = summarizer.settings, summarizer.request
    assert settings.fitted
    context = named_kinds(settings.fitted.context, options.categorical or ())
    return replace(
        request,
        columns={**request.columns, **context, settings.events.action: Kind.ID},
        optional=request.optional - {settings.events.action},
        indexes=frozenset(),
    )
