"""The rows that `where` keeps, with the columns that `derive` adds."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import lru_cache

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fastope.errors import InputError
from fastope.logs.arrays import to_arrow, to_numpy
from fastope.logs.arrow_types import without_views
from fastope.logs.batch import EXCLUDED, EXCLUDED_BY_OUTCOME, Batch, Kind, Request, Split
from fastope.logs.duck import QueryError, query, query_in_batches, quoted
from fastope.logs.names import MissingColumn, plain_name, select_columns
from fastope.logs.sizing import locator_among, sliced
from fastope.logs.sql.expressions import Expression, Parser
from fastope.logs.sql.inputs import Casts, castings, for_duckdb

# Planning a query costs as much as running it on 200,000 rows.
_QUERY_ROWS = 2**20
_RESULT_ROWS = 2**18  # in a batch, so that its columns stay in the cache until they are used


class Derivation:
    """Checked when it is made. It can be pickled, and shared by threads.

    `outcomes` are the metrics' columns, and `draws` those that show which action was drawn.
    """

    def __init__(
        self,
        where: str | None,
        derive: Mapping[str, str],
        outcomes: Sequence[str],
        draws: Sequence[str],
    ) -> None:
        self._parser = parser = Parser()
        self._derived = {name: parser.parse(text, name) for name, text in derive.items()}
        self._where = None if where is None else parser.parse(where)
        self._lists = {name for name, each in self._derived.items() if self._may_be_list(each)}
        self._reason = EXCLUDED_BY_OUTCOME if self._is_biased(outcomes, draws) else EXCLUDED

    def batches(self, split: Split, request: Request) -> Iterator[Batch]:
        """As `split.batches(request)`. A derived column hides the log's own of that name."""
        wanted = [name for name in self._derived if request.everything or name in request.columns]
        expressions = [*filter(None, [self._where]), *(self._derived[name] for name in wanted)]
        if not expressions:
            yield from split.batches(request)
            return
        used = sorted({name for expression in expressions for name in expression.columns})
        words = self._parser.compared_with_words
        inputs = Request({name: Kind.ID if name in words else Kind.ANY for name in used})
        try:
            for batch in split.batches(self._upstream(request, inputs, wanted)):
                for result in self._applied(batch, request, inputs, wanted):
                    yield from sliced(result, request)
        except MissingColumn as missing:
            for expression in expressions:
                if missing.column in expression.columns:
                    is_quoted = f'"{missing.column}"' in expression.label.partition('"')[2]
                    hint = " Text goes in single quotes." if is_quoted else ""
                    raise InputError(f"{expression.label}: {missing}{hint}") from None
            raise

    def _upstream(self, request: Request, inputs: Request, wanted: Sequence[str]) -> Request:
        """What to ask of the log itself."""
        own = {name: kind for name, kind in request.columns.items() if name not in wanted}
        # Asking by name for a column that comes anyway would change its place and type.
        used = {} if request.everything else inputs.columns
        indexes = request.indexes if self._lists.isdisjoint(wanted) else frozenset()
        return replace(
            request,
            columns={**used, **own},
            optional=request.optional.intersection(own).difference(used),
            indexes=indexes.intersection(own).difference(used),
            batch_rows=max(request.batch_rows, _QUERY_ROWS),
            skip_invalid=False,  # SQL would take a damaged line for a row of nulls
        )

    def _applied(
        self, batch: Batch, request: Request, inputs: Request, wanted: Sequence[str]
    ) -> Iterator[Batch]:
        if not batch.rows:
            yield batch
            return
        found = batch.columns
        if request.everything:  # then they came by the log's own names
            found = select_columns(inputs, list(found), "the log").assemble(found.__getitem__)
        source = replace(batch, columns={name: for_duckdb(found[name]) for name in inputs.columns})
        records = self._evaluated(source, [self._derived[name] for name in wanted])
        excluded = batch.rows - sum(map(len, records))
        ignored = {**batch.ignored, self._reason: excluded} if excluded else batch.ignored
        untyped = batch.untyped.difference(wanted)
        own = {n: c for n, c in batch.columns.items() if request.everything or n in request.columns}
        for record in records:
            places, *values = record.columns
            derived, kept = dict(zip(wanted, values, strict=True)), to_numpy(places, np.int32)
            columns = {n: c if n in derived else _taken(c, kept) for n, c in own.items()} | derived
            yield Batch(columns, len(kept), locator_among(batch.locate, kept), untyped, ignored)
            ignored = {}

    def _evaluated(self, batch: Batch, outputs: Sequence[Expression]) -> list[pa.RecordBatch]:
        """The places of the rows that are kept, and then each output for those rows."""
        parser, failures = self._parser, []
        words, dates = parser.compared_with_words, parser.compared_with_dates
        for casts in castings(batch.columns, batch.untyped, words, dates):
            try:
                return self._run(batch, batch.rows, casts, outputs)
            except QueryError as error:
                failures.append((error.is_of_types, casts))
        # A reading under which the SQL at least makes sense shows the row that is at fault.
        raise self._explained(batch, min(failures, key=lambda failure: failure[0])[1], outputs)

    def _run(
        self, batch: Batch, rows: int, casts: Casts, outputs: Sequence[Expression]
    ) -> list[pa.RecordBatch]:
        """On the first `rows` rows."""
        names = self._parser.identifiers
        place = "#" * (1 + max(map(len, names.values()), default=0))  # no column's name
        table = {place: _places(1 << batch.rows.bit_length())[:rows]}
        table |= {names[name]: array[:rows] for name, array in batch.columns.items()}
        typed = [f"{casts[n].format(quoted(names[n]))} AS {quoted(names[n])}" for n in casts]
        return query_in_batches(
            f"SELECT {', '.join([quoted(place), *(output.sql for output in outputs)])} "
            f"FROM (SELECT {', '.join([quoted(place), *typed])} FROM batch) AS log "
            f"WHERE {self._where.sql if self._where else 'true'}",
            table,
            _RESULT_ROWS,
        )

    def _explained(self, batch: Batch, casts: Casts, outputs: Sequence[Expression]) -> InputError:
        """Finds the expression that fails, and then its first row."""

        def failure(rows: int, tried: Sequence[Expression]) -> QueryError | None:
            try:
                self._run(batch, rows, casts, tried)
            except QueryError as error:
                return error
            return None

        tried = next(
            (each for each in ([], *([output] for output in outputs)) if failure(batch.rows, each)),
            outputs,
        )
        culprit = tried[0] if tried else self._where
        assert culprit
        fine, failing = -1, batch.rows  # numbers of first rows
        while failing - fine > 1:
            middle = (fine + failing) // 2
            fine, failing = (fine, middle) if failure(middle, tried) else (middle, failing)
        message = f"{culprit.label}: {failure(failing, tried)}."
        return InputError(f"{batch.locate(failing - 1)}: {message}" if failing else message)

    def _is_biased(self, outcomes: Sequence[str], draws: Sequence[str]) -> bool:
        """Whether `where` looks at what came of a row's draw. It may ask if there was one."""
        if self._where is None:
            return False
        sources = {c for n in outcomes for c in getattr(self._derived.get(n), "columns", [n])}
        pairs = (sources, self._where.columns), ([*outcomes, *draws], self._where.values)
        return any({*map(plain_name, one)} & {*map(plain_name, other)} for one, other in pairs)

    def _may_be_list(self, expression: Expression) -> bool:
        """False if it makes a single value out of numbers. Readers see lists among its inputs."""
        names = self._parser.identifiers.values()
        table = dict.fromkeys(names or ["none"], to_arrow(np.empty(0)))
        try:
            (values,) = query(f"SELECT {expression.sql} FROM batch AS log", table)
        except QueryError:
            return True
        return pa.types.is_nested(values.type)


@lru_cache(maxsize=4)
def _places(rows: int) -> pa.Array:
    return to_arrow(np.arange(rows, dtype=np.int32))


def _taken(array: pa.Array, places: np.ndarray) -> pa.Array:
    """As `arrays.take`, for places that rise and need no check."""
    if len(places) and places[-1] - places[0] < len(places):
        return array.slice(places[0], len(places))
    return pc.take(array.cast(without_views(array.type)), to_arrow(places), boundscheck=False)
