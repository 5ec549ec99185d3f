"""The kernels that large files get, against Python's float() and against Arrow's parser."""

import math
import random
import struct
from decimal import Decimal, localcontext
from unittest.mock import patch

import numpy as np
import pytest

from fastope import InputError
from fastope.kernels.decimals import NULL, parse_numbers
from fastope.logs.text.spans import SMALL_TEXT, byte_codes
from tests.text.reading import ID, NUMBER, read
from tests.text.test_any_bytes import TRIALS, mutated


def parsed(cells):
    """Each cell's float, or None where the kernel leaves it to Arrow."""
    stops = np.cumsum([len(cell) + 1 for cell in cells]) + 7
    edges = np.column_stack([stops - list(map(len, cells)), stops]).ravel().astype(np.int32)
    data = byte_codes((" " * 8 + ",".join(cells) + "\n").encode())
    bits, outcomes = np.empty(len(cells), np.uint64), np.empty(len(cells), np.uint8)
    places = np.arange(0, edges.size, 2, dtype=np.int32)
    parse_numbers(data, edges, places, ord("."), bits, outcomes, None)
    values = bits.view(np.float64).tolist()
    return [x if outcome < NULL else None for x, outcome in zip(values, outcomes, strict=True)]


def near_a_tie(rng):
    low = rng.uniform(1, 10) * 10.0 ** rng.randint(-30, 30)
    with localcontext(prec=200):
        return f"{(Decimal(low) + Decimal(math.nextafter(low, math.inf))) / 2:.18e}"


NUMBERS = {
    "shortest": lambda rng: repr(rng.uniform(-1, 1) * 10.0 ** rng.randint(-100, 40)),
    "fixed": lambda rng: f"{rng.random() * 10.0 ** rng.randint(-5, 3):.{rng.randint(0, 16)}f}",
    "dyadic": lambda rng: repr(rng.randrange(2**20) / 2 ** rng.randint(0, 12)),
    "near a tie": near_a_tie,
    "whole, with ties": lambda rng: str(2 ** rng.randint(50, 63) + rng.randint(-3000, 3000)),
}


@pytest.mark.parametrize("kind", NUMBERS)
def test_numbers_are_exact_to_the_bit(kind):
    rng = random.Random(kind)
    cells = [NUMBERS[kind](rng) for _ in range(80 * TRIALS)]
    settled = [(cell, x) for cell, x in zip(cells, parsed(cells), strict=True) if x is not None]
    assert len(settled) > 0.9 * len(cells)
    assert [c for c, x in settled if struct.pack("d", x) != struct.pack("d", float(c))] == []


def test_what_is_not_a_plain_number_is_left_alone():
    cells = [
        "-",
        "1e",
        "1e+",
        "1.2.3",
        "1 ",
        "0x1",
        "1:",
        "1/2",
        "1e999",
        "9" * 20,
        "0." + "1" * 20,
    ]
    assert parsed(cells) == [None] * len(cells)


def outcome(data, format, columns, allowance):
    with patch.multiple(SMALL_TEXT, size=allowance, left=allowance):
        try:
            return repr(read(data, format, **columns))
        except InputError as error:
            return str(error)


CELLS = ["0", "-7", "-0", "007", "+1", "1.", ".5", "0.5", "-0.0", "00.5", "1e3", "1E-05", "1e999"]
CELLS += ["9" * 15, "9" * 16, "9" * 19, "0." + "1" * 25, "", "NA", "nan", "inf", "true", " 1", "x"]
CELLS += ["[]", "[1]", "[1, 2.5]", "[01]", "[-0]", f"[{'9' * 16}]", "[1,]", "[null]", "['a']"]


def test_any_two_cells_get_the_same_type_and_values_either_way():
    for first in CELLS:
        rows = [range(len(CELLS) + 1), [first] * len(CELLS) + [1], [*CELLS, 1]]
        text = "".join(";".join(map(str, row)) + "\n" for row in rows)
        large, small = (outcome(text, "csv", {}, allowance) for allowance in (-1, math.inf))
        assert large == small
        assert large.startswith("{")


SAMPLES = [
    (
        b"x,id,p,other\n" + b'0.25,"a,""b""\n","[0.5, 1e-3]",\r\n,007,[],"c"\n-1,,"[1,2]",d\n' * 2,
        "csv",
    ),
    (b"id;x;p\n" + b'a;0,25;"[0.5]"\n"b;c";1,234;\n7;NA;[1, 2]\n' * 3, "csv"),
    (b'{"x":0.25,"id":7,"p":[0.5, 1e-3]}\n{"x":null,"p":[]}\n{"x":-1,"id":"a"}\n' * 2, "jsonl"),
]


@pytest.mark.parametrize(("data", "format"), SAMPLES)
def test_damaged_text_gets_the_same_values_or_message_either_way(data, format):
    rng = random.Random(0)
    for _ in range(TRIALS):
        text, columns = mutated(data, rng), rng.choice([{}, {"x": NUMBER, "id": ID, "p": NUMBER}])
        assert outcome(text, format, columns, -1) == outcome(text, format, columns, math.inf), text
