"""The passes over a log that give its sums. Unlike the rest of a summary, they need Numba."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial

from fastope.accumulators.state import State, merged
from fastope.errors import InputError
from fastope.events.impressions import ImpressionLog
from fastope.events.options import event_options
from fastope.events.rewriting import event_rewrite
from fastope.events.slots import LongerList
from fastope.execution.fold import fold
from fastope.kinds.item_groups import load_groups
from fastope.kinds.ranked_lists import columns_by_slot, longest_list, measured
from fastope.kinds.settings import Settings
from fastope.logs.batch import Split
from fastope.logs.log import Log
from fastope.logs.preview import PreviewedLog, require_fields
from fastope.logs.sources import open_log
from fastope.logs.spark import SparkLog
from fastope.options.evaluation import EvaluateOptions, UpdateOptions
from fastope.options.fitting import CONSTANT_PROPENSITY
from fastope.options.reading import EngineOptions, PredictedSourceOptions, RunOptions
from fastope.stats.guardrails import check_guardrails
from fastope.summary.saving import pack, unpack
from fastope.summary.settings import make_settings, needs_version
from fastope.summary.summarizer import Summarizer
from fastope.targets.arguments import make_targets

_PREVIEWED_ROWS = 2**15


def make_summarizer(
    defaults: Mapping[str, str], options: EvaluateOptions, parameters: Mapping[str, float]
) -> Summarizer:
    events = event_options(defaults, options)
    if options.propensity_model is not None:
        events = replace(events, propensity=CONSTANT_PROPENSITY)
    targets = make_targets(options, defaults, events.action)
    items, digest = load_groups(options, events.action)
    identities = [each.identity() for each in targets]
    settings = make_settings(events, identities, options, parameters, defaults, digest)
    check_guardrails(settings, options.guardrail)  # before a long pass
    return Summarizer(settings, targets, items)


def sum_first_log(
    source: object, options: EvaluateOptions, parameters: Mapping[str, float]
) -> tuple[Summarizer, State]:
    """Its format and its lists complete the settings."""
    log = open_log(source, **options.values(PredictedSourceOptions))
    summarizer = make_summarizer(log.defaults, options, parameters)
    if log is not source:  # a hold-out is only some of a log's rows
        require_fields(log, summarizer.request, dict(options.derive or ()))
    if summarizer.settings.fitted:
        from fastope.summary.fitted import sum_with_models

        state = sum_with_models(summarizer, log, options)
    elif summarizer.settings.slate:
        summarizer, state = _sum_lists(summarizer, log, options)
    else:
        state = _sum(summarizer, log, options)
    state = merged(state)
    if not state.rows and state.notes.skipped:
        first = f" The first: {state.notes.first_fault}" if state.notes.first_fault else ""
        raise InputError(f"All {state.notes.skipped:,} rows of {log.name} are invalid.{first}")
    if not state.rows:
        beside = "".join(f", beside {n:,} {why}" for why, n in state.notes.ignored.items())
        raise InputError(f"There are no rows in {log.name}{beside}.")
    return summarizer, state


def sum_further_log(summarizer: Summarizer, options: UpdateOptions) -> State:
    log = open_log(options.source, **options.values(PredictedSourceOptions))
    return _sum(summarizer, _with_slots_joined(log, summarizer, options.threads), options)


def _sum(summarizer: Summarizer, log: Log, options: RunOptions) -> State:
    settings = summarizer.settings
    rewrite = event_rewrite(settings.events, settings.targets)
    work = rewrite.of_work(summarizer, log)
    if options.checkpoint is None:
        state = fold(work, log, merged, progress="Reading", **options.values(EngineOptions))
    else:
        state = _resumed(work, log, settings, options)
    return summarizer.recognised(state) if state else State()


def _resumed(
    work: Callable[[Split], State], log: Log, settings: Settings, options: RunOptions
) -> State | None:
    from fastope.execution.checkpoint import resumable_fold

    if settings.untagged_functions:
        raise needs_version(settings, "checkpointed")
    assert options.checkpoint is not None
    saved = settings.to_json()
    saved["events"].pop("action_is_named", None)
    return resumable_fold(
        work,
        log,
        merged,
        folder=options.checkpoint,
        settings=saved.pop("events") | saved,
        pack=lambda state: pack(merged(state)),
        unpack=partial(unpack, settings),
        progress="Reading",
        **options.values(EngineOptions),
    )


def _sum_lists(
    summarizer: Summarizer, log: Log, options: EvaluateOptions
) -> tuple[Summarizer, State]:
    """A guarantee needs the range of a list's total, so the sums must know the longest list.

    The first rows suggest its length, and if the pass meets a longer one, all are measured.
    """
    settings = summarizer.settings
    log = _with_slots_joined(log, summarizer, options.threads)
    rewrite = event_rewrite(settings.events, settings.targets)
    rewritten = rewrite.of_log(log)
    can_restart = log.repeatable or isinstance(log, SparkLog)
    if can_restart:
        first = rewritten.first_batch(replace(summarizer.request, batch_rows=_PREVIEWED_ROWS))
    else:
        log = previewed = PreviewedLog(rewritten, summarizer.request)
        first = previewed.first
    if first is not None:
        summarizer = summarizer.with_settings(measured(settings, first))
    try:
        return summarizer, _sum(summarizer, log, options)
    except LongerList:
        if options.slots or options.checkpoint or not can_restart:
            raise
    work = rewrite.of_work(partial(longest_list, summarizer.settings), log)
    slots = fold(work, log, max, progress="Measuring", **options.values(EngineOptions))
    summarizer = summarizer.with_settings(replace(summarizer.settings, slots=slots))
    return summarizer, _sum(summarizer, log, options)


def _with_slots_joined(log: Log, summarizer: Summarizer, threads: int | None) -> Log:
    """Under `impression`, the log with a row for each list."""
    settings = summarizer.settings
    if not settings.impression:
        return log
    by_slot = columns_by_slot(settings, summarizer.targets).difference(settings.key_columns)
    log = event_rewrite(settings.events, settings.targets).of_log(log)
    return ImpressionLog(log, summarizer.request, settings, by_slot, threads)
