"""Lengths of time, and the numbered periods into which they cut the calendar, in UTC."""

import re
from typing import Any, NamedTuple

import numpy as np

from fastope.errors import InputError

USUAL_PERIOD = "1d"
_SECONDS = {"min": 60, "h": 3600, "d": 86_400, "w": 7 * 86_400}
_FIRST_MONDAY = 4 * 86_400  # of 1970


class PeriodLength(NamedTuple):
    """Period 0 is the first that starts in 1970. Weeks start on Monday."""

    multiple: int
    unit: str

    @classmethod
    def parse(cls, text: Any) -> "PeriodLength":
        if not (parts := re.fullmatch(r"([1-9][0-9]{0,3})(min|h|d|w|mo)", str(text))):
            raise InputError(
                f"every takes a length of time such as 15min, 1h, 1d, 1w or 1mo, not {text!r:.60}."
            )
        return cls(int(parts[1]), parts[2])

    def numbers(self, seconds: np.ndarray) -> np.ndarray:
        """The period of each time, which is in whole seconds since 1970. It overwrites them."""
        if self.unit == "mo":
            # The calendar is slow, so each day goes through it once.
            days = np.floor_divide(seconds, 86_400, seconds)
            span = np.arange(days.min(), days.max() + 1)
            months = span.view("M8[D]").astype("M8[M]").view(np.int64)
            days -= span[0]
            return (months // self.multiple)[days]
        seconds -= self._origin
        seconds //= self.multiple * _SECONDS[self.unit]
        return seconds

    def start(self, number: int) -> str:
        """In ISO 8601: a date, unless periods are shorter than days."""
        if self.unit == "mo":
            return str(np.datetime64(number * self.multiple, "M").astype("M8[D]"))
        time = np.datetime64(self._origin + number * self.multiple * _SECONDS[self.unit], "s")
        return str(time.astype("M8[D]")) if self.unit in ("d", "w") else f"{time}Z"

    @property
    def _origin(self) -> int:
        return _FIRST_MONDAY if self.unit == "w" else 0


def period_length(option: str, value: Any) -> str:
    value = USUAL_PERIOD if value is None else value
    PeriodLength.parse(value)
    return str(value)
