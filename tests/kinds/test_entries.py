"""The kernels over the entries of lists, against plain Python."""

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from fastope.events.entries import entries_from, entries_of, packed, united
from fastope.kernels.ids import mark_repeats

# Multiples of 2^60 all start in one slot of a hash table.
CODES = st.lists(st.sampled_from([*range(-3, 9), *(k << 60 for k in range(1, 8))]), max_size=20)


def as_lists(rows):
    codes = np.array([code for row in rows for code in row], np.int64)
    return packed(codes, np.array(list(map(len, rows))))


@settings(max_examples=60, deadline=None, derandomize=True)
@given(st.lists(st.tuples(CODES, CODES), min_size=1, max_size=6))
def test_lists_are_matched_row_by_row(pairs):
    own, other = map(as_lists, zip(*pairs, strict=True))
    places = [
        start + row.index(code) if row.count(code) == 1 else -1
        for start, (row, codes) in zip(own.starts, pairs, strict=True)
        for code in codes
    ]
    assert entries_of(other.values, other.lengths, own).tolist() == places

    union = united(own, other, other.values % 2)
    for at, (row, codes) in enumerate(pairs):
        odd = [code for code in codes if code % 2]
        assert union.row(at).tolist() == list(dict.fromkeys(row + odd))

    repeats = np.empty(len(pairs), bool)
    mark_repeats(own.values, np.append(0, own.stops), repeats)
    assert repeats.tolist() == [len(set(row)) < len(row) for row, _ in pairs]
    assert entries_from(own.starts, own.lengths).tolist() == list(range(own.values.size))
