"""Telling a file's format, by its suffix or else by its first bytes."""

from fastope.errors import InputError
from fastope.logs.files.failures import reading
from fastope.logs.files.file import CODECS, LogFile
from fastope.storage import starts_archive

TEXT_FORMATS = ("csv", "tsv", "jsonl", "vw", "dsjson")
FORMATS = ("parquet", "arrow", *TEXT_FORMATS)
_SUFFIXES = {name: name for name in FORMATS} | {
    **dict.fromkeys(("parq", "pq"), "parquet"),
    **dict.fromkeys(("arrows", "feather", "ipc"), "arrow"),
    **dict.fromkeys(("json", "ndjson"), "jsonl"),
    "tab": "tsv",
    "ldf": "vw",
}


def format_by_suffix(name: str) -> str | None:
    stem, _, suffix = name.lower().rpartition(".")
    return _SUFFIXES.get(stem.rpartition(".")[2] if suffix in CODECS else suffix)


def saved_among_logs(name: str) -> InputError:
    return InputError(
        f"{name} is a summary or policy that fastope saved, and lies among the files of a log. "
        "Move it, start its name with an underscore, or pass a pattern that leaves it out."
    )


def format_by_content(file: LogFile) -> str:
    with reading(file.name, file.secrets):
        start = file.start()
    if starts_archive(start):
        raise saved_among_logs(file.name)
    if start.startswith(b"PAR1"):
        return "parquet"
    if start.startswith((b"ARROW1", b"\xff\xff\xff\xff")):
        return "arrow"
    if start.removeprefix(b"\xef\xbb\xbf").lstrip().startswith(b"{"):
        return "jsonl"
    if b"\0" not in start or start.startswith((b"\xff\xfe", b"\xfe\xff")):
        return "csv"
    raise InputError(
        f"Cannot tell the format of {file.name}. fastope reads {', '.join(FORMATS)}, and text "
        f"compressed as .{', .'.join(CODECS)}. Pass --format, or a pattern that leaves it out."
    )
