import csv
import io

import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fastope import InputError
from tests.text.reading import ANY, ID, NUMBER, batches, in_pieces, places, read

pytestmark = pytest.mark.usefixtures("either_way")

CLEAN = "id,r,p\n007,1,0.25\nNA,0,0.5\n"
VALUES = {"id": ["007", "NA"], "r": [1.0, 0.0], "p": [0.25, 0.5]}
FORMS = {
    "clean": CLEAN,
    "byte-order mark": "\ufeff" + CLEAN,
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "no last line end": CLEAN.rstrip(),
    "tabs": CLEAN.replace(",", "\t"),
    "bars": CLEAN.replace(",", "|"),
    "decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "quoted decimal commas": 'id,r,p\n007,1,"0,25"\nNA,0,"0,5"\n',
    "all quoted": '"id","r","p"\n"007","1","0.25"\n"NA","0","0.5"\n',
    "spaces": CLEAN.replace(",", ", "),
    "spaces and quotes": '"r", "id", "p"\n1, "007", "0.25"\n0, "NA", "0.5"\n',
    "blank rows": "\nid,r,p\n\n007,1,0.25\n  \n,,\nNA,0,0.5\n,,\n\n",
    "title": 'sep=,\nExport of "r", in full\nDate,2024\n,,\n' + CLEAN,
    "header case": CLEAN.replace("id,r,p", "ID , R,P "),
    "index": ",id,r,p\n0,007,1,0.25\n1,NA,0,0.5\n",
    "trailing delimiter": CLEAN.replace("\n", ",\n"),
    "trailing delimiter in rows": CLEAN.replace("5\n", "5,\n"),
    "booleans": "id,r,p\n007,TRUE,0.25\nNA,false,0.5\n",
    "exponents": "id,r,p\n007,1E+00,2.5e-1\nNA,0.0,+.5\n",
    "line end in a cell": 'id,r,p,note\n007,1,0.25,"a\nb,0,0.5,c"\nNA,0,0.5,5" disk\n',
    "other bytes in an unused column": b"id,r,p,note\n007,1,0.25,\xe9\nNA,0,0.5,\n",
}


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("block", [1, 2**20])
def test_forms_give_the_clean_values(form, block):
    with in_pieces(block):
        assert read(FORMS[form], id=ID, r=NUMBER, p=NUMBER) == VALUES


@pytest.mark.parametrize("form", ["title", "decimal commas", "blank rows", "all quoted"])
def test_the_header_is_found_with_no_names_to_go_by(form):
    assert read(FORMS[form]) == VALUES


def test_a_sparse_header_is_not_taken_for_a_title():
    assert read("a,,,\n1,2,3,4\n")["a"] == [1]


@pytest.mark.parametrize(
    "cell",
    ["[0.2, 0.8]", "[0.2 0.8]", "[ 0.2\n  0.8 ]", "{0.2,0.8}", "(0.2, 0.8)", "['0.2', '0.8']",
     "[np.float64(0.2), np.float64(0.8)]"],
)  # fmt: skip
def test_lists_of_numbers(cell):
    values = read(f'r,p\n1,"{cell}"\n1,NA\n1,[]\n', p=NUMBER)
    assert values == {"p": [[0.2, 0.8], None, []]}


@pytest.mark.parametrize(
    ("cell", "value"),
    [
        ("['a', '007']", ["a", "007"]),
        ("['a' 'b c']", ["a", "b c"]),
        ('[""a, b"", ""\\u00e9""]', ["a, b", "é"]),
        ("[\"\"it's\"\", 'a\\'b']", ["it's", "a'b"]),
        ("[a, b]", ["a", "b"]),
        ("[3 4]", ["3", "4"]),
        ("[deleted]", "[deleted]"),
    ],
)
def test_lists_of_ids(cell, value):
    assert read(f'r,c\n1,"{cell}"\n', c=ID) == {"c": [value]}


def test_spellings_of_null():
    text = "id,r\n" + "".join(f"{null},{null}\n" for null in ["NA", "null", "#N/A", "\\N"]) + ",1\n"
    expected = {"id": ["NA", "null", "#N/A", "\\N", None], "r": [None] * 4 + [1]}
    assert read(text, id=ID, r=NUMBER) == expected


def test_a_row_that_is_empty_only_in_the_wanted_columns_is_a_row():
    assert read("id,r\na,1\nb,\n,\n", r=NUMBER) == {"r": [1, None]}


def test_a_cell_that_is_no_number_is_handed_on():
    assert read("r;p\ntrue;0,5\n#DIV/0!;0,25\n", r=NUMBER)["r"] == ["1", "#DIV/0!"]


@pytest.mark.parametrize(
    ("text", "cell"),
    [('r,p\n"1,234",0.5\n', "1,234"), ("r;p\n1,234;0.5\n", "1,234"), ("r;p\n1.234;0,5\n", "1.234")],
)
def test_ambiguous_numbers_are_refused(text, cell):
    with pytest.raises(InputError, match=rf"row 1 \(line 2\): column 'r' is '{cell}'.*thousands"):
        read(text, r=NUMBER, p=NUMBER)


def test_other_cells_settle_a_decimal_comma():
    assert read("r;p\n1,234;0,5\n", r=NUMBER, p=NUMBER)["r"] == [1.234]


@pytest.mark.parametrize(
    ("early", "late", "kind", "last"),
    [
        ("1", "2", pa.int64(), 2),
        ("1", "0.5", pa.float64(), 0.5),
        ("1", "007", pa.string(), "007"),
        ("1", "NA", pa.int64(), None),
        ("", "0.5", pa.float64(), 0.5),
        ("FR", "NA", pa.string(), "NA"),
        ("0.5", "12345678901234567", pa.string(), "12345678901234567"),
        ("1", "12345678901234567", pa.int64(), 12345678901234567),
        ("True", "False", pa.bool_(), False),
        ("[]", '"[1, 0.5]"', pa.list_(pa.float64()), [1, 0.5]),
        ("[]", "['a']", pa.list_(pa.string()), ["a"]),
        ("[1]", "[007]", pa.string(), "[007]"),
    ],
)
def test_a_free_column_has_one_type_in_all_parts(early, late, kind, last):
    with in_pieces(part=100):
        found = batches("r,x\n" + f"1,{early}\n" * 80 + f"1,{late}\n", x=ANY)
    assert len(found) > 2
    assert {batch.columns["x"].type for batch in found} == {kind}
    assert found[-1].columns["x"][-1].as_py() == last


def test_rows_are_located_across_blocks_and_parts():
    text = "\ufeffTitle\r\nid,r\r\n" + '"a\r\nb",1\r\n\r\n' * 40
    with in_pieces(part=100):
        found = places(text, r=NUMBER)
    assert found == [f"log, row {k + 1} (line {3 + 3 * k})" for k in range(40)]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("r,p\n1,0.5\n1\n", "line 3: the header has 2 cells and this row has 1.*cut short"),
        ("r,p\n1,0,5\n", "line 2: .* has 3.*decimal comma"),
        ('r,p\n1,"a\n1,b\n', "line 2: the quote"),
        ('r,p\n1,"a\n1,b\n1,"c\n', "line 2: the quote"),
        ("r,p\n1,0.5\n".encode("utf-16"), "not UTF-8"),
        (b"r,p\n1,a\n1,\xe9\n", "line 3: this is not UTF-8"),
        ("Title\nr;q\n1;2\n", "no column 'p'.*'r', 'q'"),
        ("1:0:0.5 | a b\n", "--format vw"),
    ],
)
def test_refusals(text, message):
    with pytest.raises(InputError, match=message):
        read(text, r=NUMBER, p=ID)


def test_a_part_never_starts_silently_within_a_cell():
    text = "id,r\n" + "a,1\n" * 10 + '"' + "x,0\n" * 100 + '",1\n' + "b,1\n" * 10
    assert read(text, r=NUMBER)["r"] == [1] * 21
    with in_pieces(part=100), pytest.raises(InputError, match="compress the file"):
        read(text, r=NUMBER)


IDS = st.text('ab ,;"\n\r\\é', max_size=6).map(lambda text: f"<{text}>")


@settings(max_examples=100, deadline=None, derandomize=True, database=None)
@given(
    st.lists(st.tuples(IDS, st.floats(allow_nan=False), IDS), min_size=1, max_size=30),
    st.sampled_from([",", ";", "\t"]),
    st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    st.integers(1, 200),
    st.integers(20, 400),
)
def test_what_the_csv_module_writes_is_read_back(rows, delimiter, quoting, block, part):
    stream = io.StringIO(newline="")
    csv.writer(stream, delimiter=delimiter, quoting=quoting).writerows([("a", "x", "b"), *rows])
    with in_pieces(block, part):
        values = read(stream.getvalue(), a=ID, x=NUMBER, b=ID)
    assert list(zip(*values.values(), strict=True)) == rows
