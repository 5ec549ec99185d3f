"""Dates and times as keys: one instant is one key, in whatever unit, zone or text it is stored."""

import re
from datetime import UTC, datetime, timedelta
from functools import lru_cache

_ISO_8601 = re.compile(
    r"(\d{4}-\d\d-\d\d(?:[T ]\d\d:\d\d(?::\d\d)?)?)(?:[.,](\d{1,9}))? ?(Z|UTC|[+-]\d\d(?::?\d\d)?)?"
)
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


@lru_cache(maxsize=2**14)
def nanoseconds(text: str) -> int | None:
    """Since 1970, or None if `text` is no ISO 8601 date or time.

    A time without a zone is taken as UTC, as Parquet's INT96 is, and a date as its midnight.
    """
    found = _ISO_8601.fullmatch(text)
    if not found:
        return None
    moment, fraction, zone = found.groups()
    if (fraction and len(moment) < 19) or (zone and len(moment) == 10):
        return None
    try:
        instant = datetime.fromisoformat(moment + (zone or "").replace("UTC", "Z"))
    except ValueError:
        return None
    since = (instant if instant.tzinfo else instant.replace(tzinfo=UTC)) - _EPOCH
    return since // timedelta(seconds=1) * 10**9 + int((fraction or "").ljust(9, "0"))
