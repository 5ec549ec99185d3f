import json
import math

import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fastope import InputError
from tests.text.reading import ANY, ID, NUMBER, batches, in_pieces, places, read

pytestmark = pytest.mark.usefixtures("either_way")


def test_numbers_as_loggers_write_them():
    cells = ["1", "0.5", "true", '"0.25"', "1E-2", "null", "NaN", '"NaN"', "-Infinity"]
    values = read("".join(f'{{"r": {cell}}}\n' for cell in cells) + "{}", "jsonl", r=NUMBER)["r"]
    assert values[:6] + values[8:] == [1, 0.5, 1, 0.25, 0.01, None, -math.inf, None]
    assert all(map(math.isnan, values[6:8]))


def test_ids_of_mixed_types_are_text():
    text = '{"a":7}\n{"a":"007"}\n{"a":"\\u00e9\\"\\\\"}\n{"a":123456789012345678901}\n{"a":""}'
    assert read(text, "jsonl", a=ID)["a"] == ["7", "007", 'é"\\', "123456789012345678901", ""]


def test_only_top_level_keys_count():
    text = '\ufeff {"c": {"r": 5, "s": "}\\""}, "\\u0072" : 1, "t": "\\"r\\": 7"} \r\n\r\n'
    assert read(text, "jsonl", r=NUMBER) == {"r": [1]}


def test_a_key_may_first_stand_late():
    text = '{"p": 0.5}\n' * 50 + '{"p": 0.5, "r": 1}\n'
    with in_pieces(part=100):
        assert read(text, "jsonl", r=NUMBER)["r"] == [None] * 50 + [1]
        assert read(text, "jsonl") == {"p": [0.5] * 51, "r": [None] * 50 + [1]}


@pytest.mark.parametrize(
    ("early", "late", "kind", "last"),
    [
        ("0", "0.5", pa.float64(), 0.5),
        ('"1"', '"2"', pa.string(), "2"),
        ("1", '"x"', pa.string(), "x"),
        ("null", "true", pa.bool_(), True),
        ("[]", '["a", null, "b,c"]', pa.list_(pa.string()), ["a", None, "b,c"]),
        ("[1]", "[[1], [2]]", pa.string(), "[[1], [2]]"),
        ("null", '{"a": "\\n"}', pa.string(), '{"a": "\\n"}'),
    ],
)
def test_a_free_column_has_one_type_in_all_parts(early, late, kind, last):
    with in_pieces(part=200):
        found = batches(f'{{"x": {early}}}\n' * 40 + f'{{"x": {late}}}', "jsonl", x=ANY)
    assert {batch.columns["x"].type for batch in found} == {kind}
    assert found[-1].columns["x"][-1].as_py() == last


def test_lines_are_located_across_blocks_and_parts():
    with in_pieces(part=100):
        found = places('{"r": 1}\r\n\n' * 40, "jsonl", r=NUMBER)
    assert found == [f"log, line {1 + 2 * k}" for k in range(40)]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('{"r": 1}\n{"r": 1', "line 2: .* is not a JSON object.*cut short"),
        ('{"r": 1}\n{"r": 1, "c": {"x": "a{"r": 0}\n', "line 2"),
        ('{"r": 1}{"r": 0}\n', "line 1: .*Extra data"),
        ('{"r": 1,}\n', "line 1"),
        ('{\n  "r": 1\n}\n', "indentation"),
        ('[{"r": 1}]', "JSON array"),
        ('{"rr": 1}', "no column 'r'. Did you mean 'rr'"),
        ('{"_label_cost": 1}', "--format dsjson"),
        (b'{"r": 1}\n{"r": "\xff"}', "line 2: this is not UTF-8"),
    ],
)
def test_refusals(text, message):
    with pytest.raises(InputError, match=message):
        read(text, "jsonl", r=NUMBER)


TEXT = st.text("ab ,:\"\\\n{}[]'é😀", max_size=5)
NUMBERS = st.floats(allow_nan=False)
JUNK = st.recursive(
    st.none() | st.booleans() | st.floats() | TEXT,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(TEXT, inner, max_size=3),
    max_leaves=5,
)
KNOWN = {
    "id": TEXT,
    "x": NUMBERS,
    "p": st.lists(NUMBERS, max_size=3),
    "ç": st.lists(TEXT, max_size=3),
}
ROWS = st.tuples(st.dictionaries(TEXT, JUNK, max_size=2), st.fixed_dictionaries(KNOWN))


@settings(max_examples=60, deadline=None, derandomize=True, database=None)
@given(st.lists(ROWS, min_size=1, max_size=6), st.booleans(), st.integers(1, 300))
def test_what_the_json_module_writes_is_read_back(rows, escape, size):
    text = "\n".join(json.dumps(junk | known, ensure_ascii=escape) for junk, known in rows)
    with in_pieces(size, size + 50):
        values = read(text, "jsonl", id=ID, x=NUMBER, p=NUMBER, ç=ID)
    assert values == {key: [known[key] for _, known in rows] for key in KNOWN}
