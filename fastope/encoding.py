"""Printing to a stream whose encoding lacks some characters, as a redirect on Windows does."""

import codecs
import io
import unicodedata
from typing import Any

_HANDLER = "fastope.spell_out"
_SIGNS = {"∞": "inf", "−": "-", "–": "-", "±": "+/-", "×": "x", "≥": ">=", "≤": "<=", "…": "..."}


def spell_out_on(*streams: Any) -> None:
    """What these streams cannot encode is then written in ASCII: δ as delta, and 語 as \\u8a9e."""
    for stream in streams:
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors=_HANDLER)


def spelled_out(text: str, stream: Any) -> str:
    """The same for one text, where the stream is not ours to change."""
    encoding = getattr(stream, "encoding", None)
    return text.encode(encoding, _HANDLER).decode(encoding) if encoding else text


def _spell_out(error: Any) -> tuple[str, int]:
    character = error.object[error.start]
    script, _, letter = unicodedata.name(character, "").partition(" SMALL LETTER ")
    greek = letter.lower().replace("lamda", "lambda") if script == "GREEK" else None
    return _SIGNS.get(character) or greek or ascii(character)[1:-1], error.start + 1


codecs.register_error(_HANDLER, _spell_out)
