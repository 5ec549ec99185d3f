"""`fastope.predict`: a policy's probabilities for each row of a table, and an action drawn."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from fastope.errors import InputError
from fastope.events.arrays import matrix_lists
from fastope.events.faults import Faults
from fastope.execution.progress import progress_bar
from fastope.execution.threads import map_in_order, thread_count
from fastope.folds.draws import Purpose, checked_seed, draw, uniforms
from fastope.logs.arrays import strings, to_arrow
from fastope.logs.batch import Batch, Kind, Request
from fastope.logs.derived import Rewrite
from fastope.logs.log import Log
from fastope.logs.outputs import refuse_own_source
from fastope.logs.sources import open_log
from fastope.logs.writing import write_batches
from fastope.options.base import takes
from fastope.options.checks import names
from fastope.options.learning import PredictOptions
from fastope.options.reading import SourceOptions
from fastope.policies.fingerprint import row_hashes
from fastope.policies.linear import Policy
from fastope.policies.loading import as_policy

COLUMNS = ("action", "propensity", "probabilities")
_BATCH_VALUES = 2**19


@takes(PredictOptions)
def predict(options: PredictOptions) -> pa.Table | int:
    """For each row in order: the columns in `keep`, a drawn action, its propensity, and all
    probabilities in the order of `policy.actions`.

    Returns an Arrow table or, with `out`, streams to that file and returns the number of rows.

    Examples
    --------
    >>> policy = fastope.SoftmaxPolicy([[1.0, 0.0], [0.0, 1.0]])
    >>> fastope.predict(policy, [[0.3, 0.4], [0.9, 0.1]]).column_names
    ['action', 'propensity', 'probabilities']
    """
    source, out = options.source, options.out
    chosen, kept = as_policy(options.policy), names("keep", options.keep)
    named = None if options.context is None else names("context", options.context)
    if clash := set(kept) & set(COLUMNS):
        raise InputError(f"Cannot keep {clash.pop()!r}: predict writes a column of that name.")
    log = open_log(chosen.as_table(source, named), **options.values(SourceOptions))
    if out is not None:
        refuse_own_source(source, log, out)
    log = Rewrite(options).of_log(log)
    request = Request(
        dict.fromkeys(kept, Kind.ID) | chosen.columns(named),
        batch_rows=max(96, min(2**15, _BATCH_VALUES // len(chosen.actions))),
    )
    seed = checked_seed(options.seed)
    work: Any = partial(_predictions, chosen, named, kept, seed, options.on_invalid)
    threads = thread_count(options.threads)
    results = map_in_order(work, _numbered(log, request), threads)
    with closing(results):
        records: Iterable[Any] = (record for _, record in results)
        if out is not None:
            return write_batches(out, records, overlap=threads > 1)
        tables = [pa.Table.from_batches([record]) for record in records]
    return pa.concat_tables(tables, promote_options="permissive")


def _numbered(log: Log, request: Request) -> Iterator[Any]:
    first = 0
    with progress_bar("Predicting", log.weight) as advance:
        for split in log.splits():
            for batch in split.batches(request):
                if batch.rows:
                    yield first, batch
                first += batch.rows
            advance(split.weight)
    if not first:
        raise InputError(f"There are no rows in {log.name}.")


def _predictions(
    policy: Policy,
    context: Sequence[str] | None,
    kept: Sequence[str],
    seed: int,
    on_invalid: str,
    numbered: tuple[int, Batch],
) -> pa.RecordBatch:
    first, batch = numbered
    faults, rows = Faults(batch, on_invalid), np.arange(batch.rows)
    contexts = policy.contexts_of(context, faults)
    chances = policy.row_probabilities(contexts, batch.rows)
    # The context joins the row's place, so that two files with one seed do not share their draws.
    places = draw(
        chances, uniforms(Purpose.ACTING, seed, first + rows, row_hashes(contexts, batch.rows))
    )
    valid = None if faults.bad is None else ~faults.bad
    offsets = to_arrow(np.arange(0, chances.size + 1, chances.shape[1], dtype=np.int32))
    mask = None if valid is None else to_arrow(~valid)
    made = (
        _ids(policy.actions, places, valid),
        to_arrow(matrix_lists(chances).at(places), valid),
        pa.ListArray.from_arrays(offsets, to_arrow(chances.ravel()), mask=mask),
    )
    return pa.record_batch([*(batch.columns[name] for name in kept), *made], [*kept, *COLUMNS])


def _ids(actions: Sequence[Any], places: np.ndarray, valid: np.ndarray | None) -> pa.Array:
    if isinstance(actions[0], int):
        return to_arrow(np.array(actions, np.int64).take(places), valid)
    return strings(actions).take(to_arrow(places, valid))
