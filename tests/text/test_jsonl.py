import json

import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fastope import InputError
from tests.text.reading import UNWEIGHTED, columns, in_blocks, ips, means, refused_at, report, table


def lines(key, cells):
    """A row for each cell, with its number as its id."""
    usual = ({"id": k, "r": k, "p": 1} for k in range(len(cells)))
    rows = (json.dumps({name: v for name, v in row.items() if name != key}) for row in usual)
    return "".join(
        f'{row[:-1]}, "{key}": {cell}}}\n' for row, cell in zip(rows, cells, strict=True)
    )


def test_numbers_as_loggers_write_them():
    text = lines("r", ["1", "0.5", "true", '"0.25"', "1E-2", "null", "NaN", '"NaN"'])
    found = means(text + '{"id": 8, "p": 1}', "jsonl", missing_reward=7)
    assert found == dict(enumerate([1, 0.5, 1, 0.25, 0.01, 7, 7, 7, 7]))


@pytest.mark.parametrize(
    ("cell", "shown"), [("-Infinity", "-inf"), ('"many"', "'many'"), ('{"a": 1}', "'{")]
)
def test_a_value_that_is_no_number_is_not_a_missing_reward(cell, shown):
    with pytest.raises(InputError, match=f"line 2: column 'r' is {shown}"):
        means(lines("r", ["1", cell, "0"]), "jsonl", missing_reward=0)


def test_ids_of_mixed_types_are_text():
    text = lines("id", ["7", '"007"', '"\\u00e9\\"\\\\"', "123456789012345678901", '""'])
    assert means(text, "jsonl") == {"7": 0, "007": 1, 'é"\\': 2, "123456789012345678901": 3, "": 4}


def test_only_top_level_keys_count():
    text = '\ufeff {"c": {"r": 5, "s": "}\\""}, "\\u0072" : 1, "id": "\\"r\\": 7", "p": 1} \r\n\r\n'
    assert means(text, "jsonl") == {'"r": 7': 1}


def test_the_last_value_of_a_repeated_key_counts():
    assert means(lines("r", ["1", '2, "r": 3']) + '{"p":1,"r":4,"id":2}', "jsonl") == {
        0: 1,
        1: 3,
        2: 4,
    }


@pytest.mark.parametrize(
    "line", ['{"id": 9, "r": 1, "p": 1, "r": 5}', '{"id": 9, "r": 5, "p": 1,}']
)
def test_an_odd_line_after_many_plain_ones(line):
    with in_blocks(300):
        assert means(lines("r", ["1"] * 9) + line, "jsonl")[9] == 5


def test_half_an_emoji_or_a_raw_tab_does_no_harm():
    assert means(lines("note", ['"\\ud83d"', '"a\tb"']), "jsonl") == {0: 0, 1: 1}


def test_keys_are_never_taken_for_sql_or_paths():
    row = {"": 1, "a": 2, "A": 3, "it's": 4, "a/b~": 5, "A/B~": None, "$.a": 6, '"); --': 7}
    assert columns(json.dumps(row), "jsonl") == {key: [value] for key, value in row.items()}


def test_a_key_may_first_stand_late():
    text = '{"p": 0.5}\n' * 50 + '{"p": 0.5, "r": 1}\n'
    with in_blocks(100):
        found = report(text, "jsonl", reward="r", missing_reward=0, **UNWEIGHTED)
        assert found["logging"]["value"] == pytest.approx(1 / 51)
        assert columns(text, "jsonl") == {"p": [0.5] * 51, "r": [None] * 50 + [1]}


@pytest.mark.parametrize(
    ("early", "late", "kind", "last"),
    [
        ("0", "0.5", pa.float64(), 0.5),
        ('"1"', '"2"', pa.string(), "2"),
        ("1", '"x"', pa.string(), "x"),
        ("null", "true", pa.bool_(), True),
        ("[]", '["a", null, "b,c"]', pa.list_(pa.string()), ["a", None, "b,c"]),
        ("[1]", "[[1],[2]]", pa.string(), "[[1],[2]]"),
        ("1", '{"a":"\\n"}', pa.string(), '{"a":"\\n"}'),
    ],
)
def test_a_free_column_has_one_type_in_all_blocks(early, late, kind, last):
    with in_blocks(200):
        found = table(f'{{"x": {early}}}\n' * 40 + f'{{"x": {late}}}', "jsonl")["x"]
    assert (found.type, found[-1].as_py()) == (kind, last)


@pytest.mark.parametrize("bad", [0, 1500, 4999])
def test_lines_are_located_across_blocks_and_parts(bad):
    text = "".join(
        f'{{"r": 1, "p": {int(k != bad)}, "c": "{"x" * 1000}"}}\r\n\n' for k in range(5000)
    )
    with in_blocks(2**19):
        assert refused_at(text, "jsonl", reward="r", **UNWEIGHTED) == f"line {1 + 2 * bad}"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('{"r": 1}\n{"r": 1', "line 2: .* is not a JSON object.*cut short"),
        ('{"r": 1}\n{"r": 1, "c": {"x": "a{"r": 0}\n', "line 2"),
        ('{"r": 1}{"r": 0}\n', "line 1: .* one whole object"),
        ('{"r": 1}\n7\n', "line 2: '7' is not a JSON object"),
        ('{\n  "r": 1\n}\n', "indentation"),
        ('[{"r": 1}]', "JSON array"),
        ('{"rr": 1}', "no column 'r'. Did you mean 'rr'"),
        ('{"_label_cost": 1}', "--format dsjson"),
        (b'{"r": 1}\n{"r": "\xff"}', "line 2: this is not UTF-8"),
    ],
)
def test_refusals(text, message):
    with pytest.raises(InputError, match=message):
        report(text, "jsonl", reward="r", propensity="r", target="r")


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
    "ç": st.lists(st.text("ab ,:\"\\\n'é😀", max_size=5), max_size=3),
}
ROWS = st.tuples(st.dictionaries(TEXT, JUNK, max_size=2), st.fixed_dictionaries(KNOWN))


@settings(max_examples=40, deadline=None, derandomize=True, database=None)
@given(st.lists(ROWS, min_size=1, max_size=6), st.booleans(), st.integers(100, 300))
def test_what_the_json_module_writes_is_read_back(rows, escape, size):
    text = "\n".join(json.dumps(junk | known, ensure_ascii=escape) for junk, known in rows)
    with in_blocks(size):
        found = columns(text, "jsonl")
    assert all(found[key] == [known[key] for _, known in rows] for key in KNOWN)


def test_a_cut_line_can_be_skipped():
    text = lines("r", ["1", "0"]) + '{"id": 2, "p": 1, "r\n'
    found = report(text, "jsonl", reward="r", on_invalid="skip", missing_reward=0, **UNWEIGHTED)
    assert (found["rows"], found["skipped"]) == (2, 1)
    with pytest.raises(InputError, match=r"line 3: .*without --where"):
        report(text, "jsonl", reward="r", on_invalid="skip", where="id >= 0", **UNWEIGHTED)


def test_fields_of_nested_objects():
    text = lines("user", ['{"tier": "gold"}', '{"age": 3, "tier": "basic"}', '{"tier": "gold"}'])
    assert means(text, "jsonl", by="user.tier") == {"gold": 1, "basic": 1}


def test_lists_of_one_point_to_derive():
    rows = [(0, 1, 0.4), (1, 0, 0.6), (1, 1, 0.6)]
    text = "".join(f'{{"actions": [{a}], "rewards": [{r}], "prob": [{p}]}}\n' for a, r, p in rows)
    options = {"reward": "rewards", "propensity": "prob", "action": "actions", "target_uniform": 2}
    with pytest.raises(InputError, match=r"--derive .*prob\W*\[1\]"):
        ips(text, "jsonl", **options)
    derive = {name: f"{name}[1]" for name in ("rewards", "prob", "actions")}
    assert ips(text, "jsonl", derive=derive, **options) == pytest.approx((1.25 + 0.5 / 0.6) / 3)


def test_a_nested_key_may_come_late_but_a_misspelt_one_is_refused():
    lines = [{"p": 1, "event": {"gone": None}}] * 49 + [{"p": 1, "event": {"click": 1}}]
    text, options = "\n".join(map(json.dumps, lines)), UNWEIGHTED | {"missing_reward": 0}
    with in_blocks(100):
        assert ips(text, "jsonl", reward="event.click", **options) == pytest.approx(1 / 50)
        assert ips(text, "jsonl", reward="event.gone", **options) == 0
        for misspelt in ({"reward": "event.clik"}, {"reward": "event.click", "by": "event.clik"}):
            with pytest.raises(InputError, match="No line has 'clik' inside 'event'"):
                ips(text, "jsonl", **misspelt, **options)
