"""Logs held as text: CSV, TSV, JSON Lines, and Vowpal Wabbit's formats."""

from fastope.errors import InputError, require_choice
from fastope.logs.formats import Format, LogFile

TEXT_FORMATS = ("csv", "tsv", "jsonl", "vw", "dsjson")


def text_format(name: str, predictions: LogFile | None = None) -> Format:
    require_choice("format", name, TEXT_FORMATS)
    if name not in ("csv", "tsv"):
        raise InputError(f"The {name} reader is not written yet.")
    from fastope.logs.text.delimited import Delimited

    return Delimited("\t" if name == "tsv" else ",")
