"""Any bytes give a result or an InputError, and what is too large is refused."""

import os
import random
from contextlib import suppress

import pytest

from fastope import InputError
from tests.text.reading import UNWEIGHTED, in_blocks, report, table
from tests.text.test_vw_slots import CA, CCB, CCB_PREDICTIONS, SLATES

MAX_ACTIONS, MAX_LINE_BYTES, MAX_KEYS, MAX_COLUMNS = 100_000, 2**24, 10_000, 200_000
TRIALS = int(os.environ.get("FASTOPE_FUZZ_TRIALS", 30))
DECISION = b'{"_label_cost":-1,"_label_probability":0.5,"_labelIndex":1,"a":[2,1],"p":[0.5,0.5],'
ADF = b"shared |u a:2\n0:-1:0.5 |a x\n|a y\n\n|a x\n0:0:0.5 'tag|a y\n\n"
PREDICTIONS = b"1:0.5,0:0.5\n\n0:1,1:0\n\n"
SAMPLES = {
    "csv": (b'cost,action,p\n1,a,"[0.5, 0.5]"\n0.5,"b\n""c",[1]\n,"[\'x\', \'y\']",\n', "csv"),
    "semicolons": (b'"cost"; "action"; p_0;p_1\r\n0,5; "a";1;0\r\ntrue; 007;0,5;0,5\r\n', "csv"),
    "jsonl": (
        b'{"cost":1,"action":"a\\n","p":[0.5,0.5]}\n{"c":{"a":[]},"action":["x"]}\n',
        "jsonl",
    ),
    "cb": (b"2 1:1:0.5 | a b:2\n1 2:0:0.25 1:1 |n c\n", "vw"),
    "adf": (ADF, "vw"),
    "dsjson": (DECISION + b'"c":{"x":[1]},"pdrop":0.5}\n[1]\n' + DECISION + b'"c":{}}\n', "dsjson"),
    "R": (b'"cost" "action" "p"\n"1" 1 "a b" 0.5\n"2" 0 "c" 1\n', "csv"),
    "objects": (b'{"cost":1,"p":1,"action":[{"id":1,"x":[1]},{"id":"a"}]}\n' * 2, "jsonl"),
    "ccb": (CCB["text"].encode(), "vw"),
    "ccb dsjson": (CCB["dsjson"].encode(), "vw"),
    "slates": (SLATES["text"].encode(), "vw"),
    "slates dsjson": (SLATES["dsjson"].encode(), "dsjson"),
    "ca": (CA["text"].encode(), "vw"),
    "ca json": (CA["json"].encode(), "vw"),
    "vw json": (b'{"u":1,"_multi":[{"f":1},{"_label":"0:-1:0.5"}]}\n' * 2, "vw"),
}
PIECES = [
    *(bytes([byte]) for byte in b"\n\r\t\0\xff\xc3 ,;:|\"'\\[]{}()-.0e"),
    *(b"NaN", b"null", b"1e999", b"9" * 30, b"\\ud800", b"\xef\xbb\xbf", b"shared", b"\n\n"),
]


def mutated(data, rng):
    for _ in range(rng.choice([1, 1, 2, 3, 8])):
        at, start = rng.randint(0, len(data)), rng.randint(0, len(data))
        piece = rng.choice([b"", rng.randbytes(1), data[start : start + 9], *rng.sample(PIECES, 4)])
        data = data[:at] + piece + data[at + rng.choice([0, 0, 0, 1, 1, 3, 12, 999]) :]
    return data


def check(data, format, predictions, converting):
    with suppress(InputError):
        if converting:
            table(data, format, predictions).validate(full=True)
        else:
            options = {"propensity": "p"} if format in ("csv", "jsonl") else {}
            options |= {"cost": "cost", "target_uniform": 2, "range": (-9, 9), "by": "action"}
            found = report(data, format, predictions, on_invalid="skip", **options)
            assert found["rows"] <= len(data.splitlines())


@pytest.mark.parametrize("sample", SAMPLES)
def test_damaged_logs(sample):
    data, format = SAMPLES[sample]
    rng = random.Random(sample)
    for trial in range(TRIALS):
        with in_blocks(rng.choice([7, 999])):
            check(mutated(data, rng), format, None, trial % 2)


@pytest.mark.parametrize(
    ("log", "predictions"),
    [
        (ADF, PREDICTIONS),
        (ADF, b"1:-0.5,0:0\n\n0:0,1:1e3\n\n"),
        (ADF, b"1\n\n0\n\n"),
        (ADF, b"0.5 0.5 \n0.1 0.9 \n"),
        (CCB["text"], CCB_PREDICTIONS.encode()),
        (CA["text"], b"1,0.5\n2,0.5\n"),
        (CA["json"], b"0-1:0.5,1-3:0.25\n\n0-4:0.25\n\n"),
    ],
    ids=range(7),
)
def test_damaged_predictions(log, predictions):
    rng = random.Random(0)
    for _ in range(TRIALS):
        check(log, "vw", mutated(predictions, rng), converting=True)


LONG_LIST = "[" + "0," * MAX_ACTIONS + "1]"
TOO_LARGE = {
    "first line": (lambda: "x" * (MAX_LINE_BYTES + 9), "csv", "16 MiB"),
    "row": (lambda: "cost,p\n" + "1,1\n" * 99 + "x" * (MAX_LINE_BYTES + 9), "csv", "16 MiB"),
    "json line": (
        lambda: '{"cost":1,"p":1}\n' * 99 + " " * (MAX_LINE_BYTES + 9),
        "jsonl",
        "16 MiB",
    ),
    "example": (lambda: "shared |\n" + f"|{'a' * 999}\n" * 17000, "vw", "16 MiB"),
    "columns": (lambda: "cost" + "," * MAX_COLUMNS, "csv", "200,000 columns"),
    "keys": (
        lambda: "{" + ",".join(f'"{k}":1' for k in range(MAX_KEYS + 1)) + "}",
        "jsonl",
        "keys",
    ),
    "csv list": (lambda: f'cost,p\n1,"{LONG_LIST}"\n', "csv", "100,000 entries"),
    "json list": (
        lambda: f'{{"cost": 1, "action": 0, "p": {LONG_LIST}}}',
        "jsonl",
        "100,000 entries",
    ),
    "labels": (lambda: "1 " * (MAX_ACTIONS + 3) + "|", "vw", "100,000 actions"),
    "blank lines": (lambda: "\n" * 10**5 + "cost\n1\n", "csv", "no header"),
    "candidates": (lambda: "0:1:1 |\n" + "|\n" * MAX_ACTIONS, "vw", "100,000 actions"),
}


@pytest.mark.parametrize("case", TOO_LARGE)
def test_limits(case):
    make, format, message = TOO_LARGE[case]
    with pytest.raises(InputError, match=message):
        report(make(), format, cost="cost", **UNWEIGHTED)


def test_a_line_longer_than_a_block_is_read():
    line = f'{{"c": "{"x" * 5_000_000}", "reward": 1, "p": 1}}\n'
    assert report(line * 2, "jsonl", **UNWEIGHTED)["rows"] == 2
