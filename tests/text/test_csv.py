import csv
import io

import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import fastope
from fastope import InputError
from tests.text.reading import UNWEIGHTED, columns, in_blocks, ips, means, refused_at, report, table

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
    "R": '"id" "r" "p"\n"007" 1 0.25\n"NA" 0 0.5\n',
    "R with row names": '"id" "r" "p"\n"a b" "007" 1 0.25\n"c" "NA" 0 0.5\n',
    "R with tabs": '"id"\t"r"\t"p"\n"1"\t"007"\t1\t0.25\n"2"\t"NA"\t0\t0.5\n',
    "R without quotes": "id r p\n1 007 1 0.25\n2 NA 0 0.5\n",
    "R with an empty cell": '"id"\t"r"\t"p"\t"x"\n"1"\t"007"\t1\t0.25\t\n"2"\t"NA"\t0\t0.5\t1\n',
    "booleans": "id,r,p\n007,TRUE,0.25\nNA,false,0.5\n",
    "exponents": "id,r,p\n007,1E+00,2.5e-1\nNA,0.0,+.5\n",
    "line end in a cell": 'id,r,p,note\n007,1,0.25,"a\nb,0,0.5,c"\nNA,0,0.5,5" disk\n',
    "other bytes in an unused column": b"id,r,p,note\n007,1,0.25,\xe9\nNA,0,0.5,\n",
}
# Rows of a kilobyte: a few thousand make a file that is cut into parts.
PADDING = "x" * 1000


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("block", [1, 2**20])
def test_forms_give_the_clean_values(form, block):
    with in_blocks(block):
        assert means(FORMS[form]) == {"007": 1, "NA": 0}
        assert means(FORMS[form], reward="p") == {"007": 0.25, "NA": 0.5}


@pytest.mark.parametrize("form", ["title", "decimal commas", "blank rows", "all quoted"])
def test_the_header_is_found_with_no_names_to_go_by(form):
    assert columns(FORMS[form]) == VALUES


def test_a_sparse_header_is_not_taken_for_a_title():
    assert columns("a,,,\n1,2,3,4\n")["a"] == [1]


@pytest.mark.parametrize(
    "cell",
    ["[0.2, 0.8]", "[0.2 0.8]", "[ 0.2\n  0.8 ]", "{0.2,0.8}", "(0.2, 0.8)", "['0.2', '0.8']",
     "[np.float64(0.2), np.float64(0.8)]"],
)  # fmt: skip
def test_lists_of_numbers(cell):
    text = f'reward,action,propensity\n1,1,"{cell}"\n1,0,NA\n1,0,[]\n'
    assert ips(text, target_uniform=2, on_invalid="skip") == pytest.approx(0.5 / 0.8)


@pytest.mark.parametrize(
    ("cell", "second"),
    [
        ("['a', '007']", "007"),
        ("['a' 'b c']", "b c"),
        ('[""a, b"", ""\\u00e9""]', "é"),
        ("[\"\"it's\"\", 'a\\'b']", "a'b"),
        ("[a, b]", "b"),
        ("[3 4]", "4"),
    ],
)
def test_lists_of_ids(cell, second):
    text = f'reward,action,c,propensity\n1,{second},"{cell}","[0.2, 0.8]"\n'
    assert ips(text, candidates="c", target_uniform=2) == pytest.approx(0.5 / 0.8)


def test_a_word_in_brackets_is_an_id():
    assert means("id,r,p\n[deleted],1,1\n") == {"[deleted]": 1}


def test_spellings_of_null():
    nulls = ["NA", "null", "#N/A", "\\N"]
    text = "id,r,p\n" + "".join(f"{null},{null},1\n" for null in nulls) + ",1,1\n"
    assert means(text, missing_reward=7) == dict.fromkeys(nulls, 7) | {None: 1}


def test_a_row_that_is_empty_only_in_the_wanted_columns_is_a_row():
    found = report("id,r,p\na,1,1\nb,,\n,,\n", reward="r", on_invalid="skip", **UNWEIGHTED)
    assert (found["rows"], found["skipped"]) == (1, 1)


def test_a_cell_that_is_no_number_is_named_among_other_spellings():
    with pytest.raises(InputError, match=r"row 2 \(line 3\): column 'r' is '#DIV/0!'"):
        means("id;r;p\na;true;0,5\nb;#DIV/0!;0,25\n")


@pytest.mark.parametrize(
    ("row", "cell"),
    [('a,"1,234",0.5', "1,234"), ("a;1,234;0.5", "1,234"), ("a;1.234;0,5", "1.234")],
)
def test_ambiguous_numbers_are_refused(row, cell):
    with pytest.raises(InputError, match=rf"row 1 \(line 2\): column 'r' is '{cell}'.*thousands"):
        means(row[1].join(["id", "r", "p"]) + f"\n{row}\n")


def test_other_cells_settle_a_decimal_comma():
    assert means("id;r;p\na;1,234;0,5\n") == {"a": 1.234}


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
def test_a_free_column_has_one_type_in_all_blocks(early, late, kind, last):
    with in_blocks(100):
        found = table("r,x\n" + f"1,{early}\n" * 80 + f"1,{late}\n")["x"]
    assert (found.type, found[-1].as_py()) == (kind, last)


@pytest.mark.parametrize("bad", [0, 1500, 4999])
def test_rows_are_located_across_blocks_and_parts(bad):
    rows = (f'"{PADDING}\r\nb",{"?" if k == bad else 1},1\r\n\r\n' for k in range(5000))
    with in_blocks(2**18):
        found = refused_at("\ufeffTitle\r\nid,r,p\r\n" + "".join(rows), reward="r", **UNWEIGHTED)
    assert found == f"row {bad + 1} (line {3 + 3 * bad})"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("r,p,id\n1,1,a\n1\n", "line 3: the header has 3 cells and this row has 1.*cut short"),
        ("r,p,id\n1,0,5,a\n", "line 2: .* has 4.*decimal comma"),
        ('r,p,id\n1,1,"a\n1,1,b\n', "line 2: the quote"),
        ('r,p,id\n1,1,a\n1,1,"b', "line 3: the quote"),
        ('r,p,id\n1,1,"a\n1,1,b\n1,1,"c\n', "line 2: the quote"),
        ('r,p,id\n1,1,"a\n1,1,b\n1,1,"c"\n1,1,"d"\n', "line 2: the quote"),
        ("r,p,id\n1,1,a\n".encode("utf-16"), "not UTF-8"),
        (b"r,p,id\n1,1,a\n1,1,\xe9\n", "line 3: this is not UTF-8"),
        ("Title\nr;q;id\n1;2;3\n", "no column 'p'.*'r', 'q'"),
        ("1:0:0.5 | a b\n", "--format vw"),
    ],
)
def test_refusals(text, message):
    with pytest.raises(InputError, match=message):
        means(text)


def test_a_part_never_starts_silently_within_a_cell():
    text = 'id,r,p\na,1,1\n"' + f"{PADDING},0,1\n" * 2500 + '",1,1\nb,1,1\n'
    with pytest.raises(InputError, match="compress the file"):
        report(text, reward="r", **UNWEIGHTED)


IDS = st.text('ab ,;"\n\r\\é', max_size=6).map(lambda text: f"<{text}>")
FRACTIONS = st.floats(-1e15, 1e15)


@settings(max_examples=60, deadline=None, derandomize=True, database=None)
@given(
    st.lists(st.tuples(IDS, FRACTIONS, IDS), min_size=1, max_size=20),
    st.sampled_from([",", ";", "\t"]),
    st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    st.integers(1, 200),
)
def test_what_the_csv_module_writes_is_read_back(rows, delimiter, quoting, block):
    stream = io.StringIO(newline="")
    csv.writer(stream, delimiter=delimiter, quoting=quoting).writerows([("a", "x", "b"), *rows])
    with in_blocks(block):
        assert list(zip(*columns(stream.getvalue()).values(), strict=True)) == rows


@pytest.mark.parametrize("format", ["csv", "jsonl"])
def test_a_compressed_file_gives_the_same_bits_and_first_error_on_all_cores(format, tmp_path):
    rows = [{"r": k / 7, "p": 1, "note": "a\nb" * (k % 3)} for k in range(300)]
    options = UNWEIGHTED | {"reward": "r", "source": tmp_path / f"log.{format}.gz"}
    with in_blocks(500):
        fastope.convert(pa.Table.from_pylist(rows), options["source"])
        one, three = (fastope.evaluate(threads=n, **options).to_dict() for n in (1, 3))
        assert one == three
        assert one["logging"]["value"] == pytest.approx(299 / 14)
        rows[150]["p"] = rows[290]["p"] = 0
        fastope.convert(pa.Table.from_pylist(rows), options["source"])
        place = r"row 151 \(line 302\)" if format == "csv" else "line 151"
        with pytest.raises(InputError, match=place):
            fastope.evaluate(threads=3, **options)


def test_a_stray_quote_swallows_no_rows_among_cells_of_several_lines():
    text = 'r,p,note\n1,1,"a\nb"\n1,1,"c\n0,1,d\n0,1,"e"\n1,1,f\n'
    with pytest.raises(InputError, match=r"line 4: the quote .* is not closed"):
        report(text, reward="r", **UNWEIGHTED)
