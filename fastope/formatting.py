"""Numbers and names as plain text."""

from collections.abc import Sequence
from decimal import ROUND_CEILING, ROUND_FLOOR, ROUND_HALF_EVEN, Context, Decimal

MISSING = "–"
DECIMAL_PATTERN = r"[-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?"


def amount(
    value: float | None, digits: int = 3, *, signed: bool = False, rounding: str = ROUND_HALF_EVEN
) -> str:
    """To so many significant digits, but never rounding a whole number of ordinary size."""
    if value is None:
        return MISSING
    exact = Decimal(repr(float(value)))
    ordinary = -6 <= exact.adjusted() < 12
    kept = Context(max(digits, exact.adjusted() + 1) if ordinary else digits, rounding).plus(exact)
    sign = "+" if signed and value else ""
    return f"{kept.normalize():{sign},f}" if ordinary else f"{kept.normalize():{sign}e}"


def digits_for(ends: Sequence[float | None] | None, least: int = 3) -> int:
    """Enough digits to show an interval's width."""
    if not ends or ends[0] is None or ends[1] is None or not ends[0] < ends[1]:
        return least
    size, width = Decimal(max(abs(ends[0]), abs(ends[1]))), Decimal(ends[1] - ends[0])
    return min(max(size.adjusted() - width.adjusted() + 2, least), 15)


def interval(ends: Sequence[float | None] | None, *, signed: bool = False) -> str:
    """Rounded outwards, so that what is printed still holds. A null end is an open one."""
    if ends is None:
        return MISSING
    digits = digits_for(ends)
    low, high = (
        open_end if end is None else amount(end, digits, signed=signed, rounding=rounding)
        for end, open_end, rounding in zip(
            ends, ("-∞", "∞"), (ROUND_FLOOR, ROUND_CEILING), strict=True
        )
    )
    return f"[{low}, {high}]"


def printable(text: str) -> str:
    """With control characters escaped, so that a user's text is no command to a terminal."""
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)


def counted(number: float, noun: str) -> str:
    return f"{number:,.0f} {noun}{'s' * (number != 1)}"


def percent(share: float | None, digits: int = 3) -> str:
    return MISSING if share is None else f"{amount(100 * share, digits)}%"


def confidence(delta: float) -> str:
    return f"{(100 * (1 - Decimal(repr(delta)))).normalize():f}%"
