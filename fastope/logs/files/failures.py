"""A failure to read, as a message that shows no secret."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager

import pyarrow as pa

from fastope.errors import InputError

# A store's own words follow its error code, and may repeat the keys that it was sent.
_SERVER_ERROR = re.compile(
    r"(.*?(?:AWS Error (?!NETWORK).*? operation|cloud::Status\(\w+|Azure Error: \[\w*\])).*", re.S
)


@contextmanager
def reading(name: str, secrets: tuple[str, ...] = ()) -> Iterator[None]:
    try:
        yield
    except (OSError, pa.ArrowException, UnicodeError) as error:
        raise InputError(f"Cannot read {name}: {_reason(error, secrets)}") from None


@contextmanager
def reading_table(name: str) -> Iterator[None]:
    """The libraries of lakehouse tables raise errors of many classes, which share no base."""
    try:
        yield
    except (InputError, MemoryError):
        raise
    except Exception as error:
        reason = " ".join(str(error).split())[:400] or type(error).__name__
        raise InputError(f"Cannot read {name}: {reason.rstrip('.')}.") from error


def _reason(error: Exception, secrets: tuple[str, ...]) -> str:
    if number := getattr(error, "errno", None):
        return f"{os.strerror(number)}."
    reason, from_server = _SERVER_ERROR.subn(r"\1", str(error).strip().rstrip("."))
    for secret in secrets:
        reason = reason.replace(secret, "***")
    reason = "".join(c if c.isprintable() else " " for c in reason[:600])
    hint = " The file may be truncated, corrupt or in another format."
    return f"{reason}.{'' if from_server or 'AWS Error' in reason else hint}"
