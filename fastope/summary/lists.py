"""Before a pass over ranked lists: putting their slots together, and finding how long they are.

A guarantee needs the range of a list's total, so the sums must know the longest list beforehand.
"""

from dataclasses import replace

from fastope.events.impressions import ImpressionLog
from fastope.events.rewriting import event_rewrite
from fastope.kinds.ranked_lists import RankedLists
from fastope.logs.log import Log
from fastope.logs.preview import PreviewedLog
from fastope.logs.spark import SparkLog
from fastope.summary.summarizer import Summarizer

_PREVIEWED_ROWS = 2**15


def as_lists(log: Log, reader: Summarizer) -> Log:
    settings, kind = reader.settings, reader.kind
    if log.is_rewritten or not (settings.impression and isinstance(kind, RankedLists)):
        return log
    by_slot = set(kind.columns_by_slot()).difference(settings.key_columns)
    log = event_rewrite(settings.events, settings.targets).of_log(log)
    return ImpressionLog(log, reader.request, settings.impression, settings.position, by_slot)


def measured(log: Log, reader: Summarizer) -> tuple[Log, Summarizer]:
    """The log to read in place of this one, and a reader that knows its first lists."""
    log = rewritten = as_lists(log, reader)
    if not log.is_rewritten:
        rewritten = event_rewrite(reader.settings.events, reader.settings.targets).of_log(log)
    if can_be_read_again(log):
        batches = rewritten.batches(replace(reader.request, batch_rows=_PREVIEWED_ROWS))
        first = next((batch for batch in batches if batch.rows), None)
    else:
        log = previewed = PreviewedLog(rewritten, reader.request)
        first = previewed.first
    assert isinstance(reader.kind, RankedLists)
    return log, reader if first is None else reader.with_settings(reader.kind.measured(first))


def can_be_read_again(log: Log) -> bool:
    return log.repeatable or isinstance(log, SparkLog)
