"""`fastope.predict`: a policy's probabilities for each row of a table, and an action drawn."""

import secrets
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa

from fastope.errors import InputError
from fastope.events.faults import Faults
from fastope.execution.progress import progress_bar
from fastope.features.hashing import row_hashes
from fastope.features.inputs import InputColumns, Inputs
from fastope.folds.draws import Purpose, checked_seed, draw_from_lists, uniforms
from fastope.logs.arrays import strings, take, to_arrow, to_lists
from fastope.logs.batch import Batch, Kind, Request
from fastope.logs.log import Log
from fastope.logs.outputs import refuse_own_source
from fastope.logs.sizing import sliced
from fastope.logs.sources import open_log
from fastope.logs.sql.rewrite import Rewrite
from fastope.logs.writing import write_batches
from fastope.options.base import takes
from fastope.options.checks import names
from fastope.options.learning import PredictOptions
from fastope.options.reading import SourceOptions
from fastope.parallel.pool import map_in_order, thread_count
from fastope.policies.base import Policy
from fastope.policies.lists import fill_slots, slot_draws
from fastope.policies.loading import as_policy

COLUMNS = ("action", "propensity", "probabilities")
_BATCH_ROWS, _BATCH_VALUES = 2**16, 2**20


@takes(PredictOptions)
def predict(options: PredictOptions) -> pa.Table | int:
    """For each row in order: the columns in `keep`, a drawn action, its propensity, and the
    probabilities of the row's candidates or else of `policy.actions`.

    Returns an Arrow table or, with `out`, streams to that file and returns the number of rows.

    Examples
    --------
    >>> policy = fastope.SoftmaxPolicy([[1.0, 0.0], [0.0, 1.0]])
    >>> fastope.predict(policy, [[0.3, 0.4], [0.9, 0.1]]).column_names
    ['action', 'propensity', 'probabilities']
    """
    source, out = options.source, options.out
    policy, kept = as_policy(options.policy), names("keep", options.keep)
    if clash := set(kept) & set(COLUMNS):
        raise InputError(f"Cannot keep {clash.pop()!r}: predict writes a column of that name.")
    if options.items is not None:
        policy = policy.with_items(options.items, filesystem=options.filesystem)
    columns = policy.input_columns(options.context, options.candidates or policy.source.column)
    log = open_log(policy.as_table(source, columns), **options.values(SourceOptions))
    if out is not None:
        refuse_own_source(source, log, out)
    log = Rewrite(options).of_log(log)
    if not options.candidates and not policy.source.fields and "candidates" in log.defaults:
        columns = policy.input_columns(options.context, log.defaults["candidates"])
    usual = columns.kinds().keys() & {columns.source.column} - {options.candidates, *kept}
    request = Request(
        dict.fromkeys(kept, Kind.ID) | columns.kinds(),
        optional=frozenset(usual),
        batch_rows=_BATCH_ROWS // 8 if columns.source.column else _BATCH_ROWS,
    )
    seed = secrets.randbits(63) if options.seed is None else checked_seed(options.seed)
    work = _Predictor(policy, columns, kept, options.k, seed, options.on_invalid)
    threads = thread_count(options.threads)
    results = map_in_order(work, _numbered(log, request, work.most_rows), threads)
    with closing(results):
        records: Iterable[Any] = (record for _, record in results)
        if out is not None:
            return write_batches(out, records, overlap=threads > 1)
        tables = [pa.Table.from_batches([record]) for record in records]
    return pa.concat_tables(tables, promote_options="permissive")


def _numbered(
    log: Log, request: Request, most_rows: Callable[[Batch], int]
) -> Iterator[tuple[int, Batch]]:
    """Each batch with the number of rows before it."""
    first = 0
    with progress_bar("Predicting", log.weight) as advance:
        for split in log.splits():
            for batch in split.batches(request):
                for part in sliced(batch, Request({}, batch_rows=most_rows(batch))):
                    if part.rows:
                        yield first, part
                    first += part.rows
            advance(split.weight)
    if not first:
        raise InputError(f"There are no rows in {log.name}.")


@dataclass(frozen=True)
class _Predictor:
    policy: Policy
    columns: InputColumns
    kept: Sequence[str]
    k: int | None
    seed: int
    on_invalid: str

    def most_rows(self, batch: Batch) -> int:
        """Without candidates, a row has a probability for every action."""
        if self.columns.source.column in batch.columns or not batch.rows:
            return _BATCH_ROWS
        return max(96, _BATCH_VALUES // len(self.policy.offered_by_default))

    def __call__(self, numbered: tuple[int, Batch]) -> pa.RecordBatch:
        (first, batch), policy, columns = numbered, self.policy, self.columns
        if columns.source.column not in batch.columns:
            columns = policy.input_columns([each.name for each in columns.context], None)
        faults = Faults(batch, self.on_invalid)
        inputs = columns.read(faults)
        offsets, chances = policy.offsets(inputs), policy.batch_probabilities(inputs)
        valid = np.ones(batch.rows, bool) if faults.bad is None else ~faults.bad
        # The context joins the row's place, or two files with one seed would share their draws.
        keys = np.arange(first, first + batch.rows), row_hashes(inputs.contexts, batch.rows)
        if self.k is None:
            entries = draw_from_lists(chances, offsets, uniforms(Purpose.ACTING, self.seed, *keys))
            ids = self._ids(columns, faults, entries, offsets[:-1], valid)
            made = [ids, take(to_arrow(chances), entries, valid)]
        else:
            entries, propensities = self._lists(inputs, self.k, keys)
            filled = (entries >= 0) & valid[:, None]
            lengths = filled.sum(axis=1)
            ids = self._ids(columns, faults, entries[filled], offsets[:-1].repeat(lengths))
            made = [
                to_lists(lengths, each, valid) for each in (ids, to_arrow(propensities[filled]))
            ]
        starts, mask = to_arrow(offsets.astype(np.int32)), to_arrow(~valid)
        made.append(pa.ListArray.from_arrays(starts, to_arrow(chances), mask=mask))
        return pa.record_batch(
            [*(batch.columns[name] for name in self.kept), *made], [*self.kept, *COLUMNS]
        )

    def _lists(self, inputs: Inputs, k: int, keys: Sequence[np.ndarray]) -> Iterator[np.ndarray]:
        """The drawn entries and their propensities, each as (rows, slots)."""
        slots = fill_slots(self.policy, inputs, slot_draws(self.seed, k, *keys))
        pairs = ((drawn, chances[drawn]) for chances, drawn in slots)
        return map(np.column_stack, zip(*pairs, strict=True))

    def _ids(
        self,
        columns: InputColumns,
        faults: Faults,
        entries: np.ndarray,
        starts: np.ndarray,
        valid: np.ndarray | None = None,
    ) -> pa.Array:
        """Of these entries, whose rows begin at `starts`."""
        if columns.source.column is None:
            return take(self._actions, entries - starts, valid)
        return take(columns.source.entries(faults)[1], entries, valid)

    @cached_property
    def _actions(self) -> pa.Array:
        actions: Any = self.policy.actions
        are_text = isinstance(actions[0], str)
        return strings(actions) if are_text else to_arrow(np.array(actions, np.int64))
