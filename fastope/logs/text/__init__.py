"""Logs held as text: CSV, TSV, JSON Lines, and Vowpal Wabbit's formats."""

from fastope.errors import InputError, require_choice
from fastope.logs.formats import Format, LogFile

TEXT_FORMATS = ("csv", "tsv", "jsonl", "vw", "dsjson")


def text_format(name: str, predictions: LogFile | None = None) -> Format:
    require_choice("format", name, TEXT_FORMATS)
    if name == "vw":
        from fastope.logs.text.vw.cb_text import VowpalWabbit

        return VowpalWabbit(predictions)
    if name == "dsjson":
        from fastope.logs.text.vw.dsjson import DecisionService

        return DecisionService(predictions)
    if predictions is not None:
        raise InputError(f"A predictions file goes with --format vw or dsjson, not {name}.")
    if name == "jsonl":
        from fastope.logs.text.jsonl import JsonLines

        return JsonLines()
    from fastope.logs.text.delimited import Delimited

    return Delimited("\t" if name == "tsv" else ",")
