"""Logs held as text: CSV, TSV, JSON Lines, and Vowpal Wabbit's formats."""

from collections.abc import Mapping

from fastope.errors import InputError, require_choice
from fastope.logs.formats import Format, LogFile

TEXT_FORMATS = ("csv", "tsv", "jsonl", "vw", "dsjson")


def text_format(name: str, predictions: LogFile | None, log_defaults: Mapping[str, str]) -> Format:
    """Each is imported on first use, since a Parquet log needs none of Arrow's text functions."""
    require_choice("format", name, TEXT_FORMATS)
    if name in ("vw", "dsjson"):
        from fastope.logs.text.vw import VowpalWabbit

        return VowpalWabbit(name == "dsjson", predictions, log_defaults)
    if predictions is not None:
        raise InputError(f"A predictions file goes with --format vw or dsjson, not {name}.")
    if name == "jsonl":
        from fastope.logs.text.jsonl import JsonLines

        return JsonLines()
    from fastope.logs.text.delimited import Delimited

    return Delimited("\t" if name == "tsv" else ",")
