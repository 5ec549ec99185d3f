"""Reading a source back whole, to compare it with what was written."""

import operator

import numpy as np
import pyarrow as pa

from fastope.execution.fold import fold
from fastope.logs.batch import Kind, Request
from fastope.logs.sources import open_log


def numbers(*names, **options):
    return Request(dict.fromkeys(names, Kind.NUMBER), **options)


def batches_of(source, request, threads=None, **options):
    log = open_log(source, **options)
    return (
        fold(lambda split: list(split.batches(request)), log, operator.add, threads=threads) or []
    )


def values_of(source, request, **options):
    batches = batches_of(source, request, **options)
    return {
        name: [value for batch in batches for value in batch.columns[name].to_pylist()]
        for name in (batches[0].columns if batches else ())
    }


def counting(start, stop):
    """A table whose column x holds each row's own number."""
    return pa.table({"x": np.arange(start, stop, dtype=float)})


def rows_in(source, **options):
    batches = batches_of(source, numbers("x"), **options)
    return np.concatenate([[], *(batch.columns["x"].to_numpy() for batch in batches)])
