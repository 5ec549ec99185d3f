"""The page's charts, as SVG to place inline. Any number in a report may be None."""

import hashlib
import io
import math
import re
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from datetime import UTC
from functools import wraps
from typing import Any

import numpy as np
from markupsafe import Markup
from matplotlib import dates, style, ticker
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from fastope.stats.results import CurvePoint, PacBayes, WeightBin

BLUE, ORANGE, GREY, RED = "#1f5fa8", "#c8601a", "#6b7280", "#b3261e"
_STYLE = {
    # Text stays text, which the browser draws in any script; "$" starts no formula.
    "svg.fonttype": "none",
    "text.parse_math": False,
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": GREY,
    "axes.formatter.useoffset": False,
    "legend.frameon": False,
}
_LABEL_LENGTH = 28
_SMALLEST_OCTAVE = -8


@dataclass(frozen=True)
class IntervalRow:
    """One line of an interval chart."""

    label: str
    value: float | None
    ci: Sequence[float | None] | None
    interval: Sequence[float | None] | None
    color: str = BLUE


def _chart(draw: Callable[..., Figure | None]) -> Callable[..., Markup]:
    """Draw in this module's style, whatever the user's, and give SVG or nothing.

    The first argument names the chart, to keep its ids apart from those of others on the page.
    """

    @wraps(draw)
    def render(name: str, *data: Any) -> Markup:
        salt = hashlib.sha256(ascii((name, draw.__name__, data)).encode()).hexdigest()
        with style.context(["default", _STYLE, {"svg.hashsalt": salt}]), warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Glyph .* missing|.* does not support")
            figure = draw(*data)
            return Markup("" if figure is None else _inline(figure))

    return render


def _inline(figure: Figure) -> str:
    stream = io.StringIO()
    figure.savefig(
        stream, format="svg", metadata=dict.fromkeys(["Creator", "Date", "Format", "Type"])
    )
    size, body = re.findall(r'<svg [^>]*viewBox="([^"]*)"[^>]*>(.*)', stream.getvalue(), re.S)[0]
    # Inline, matplotlib's style sheet would apply to the whole document, and its ids would clash.
    body = re.sub(r'<style.*?</style>|(?<=<g) id="[^"]*"', "", body, flags=re.S)
    return f'<svg viewBox="{size}" role="img">{body}'


def _axes(width: float, height: float, left: float, top: float = 0.35) -> tuple[Figure, Axes]:
    """Margins in inches. Automatic layout would double the time to draw."""
    figure = Figure(figsize=(width, height))
    box = (left / width, 0.5 / height, 1 - (left + 0.25) / width, 1 - (0.5 + top) / height)
    return figure, figure.add_axes(box)


def _legend(axes: Axes) -> None:
    spacing: Any = {"handlelength": 1.4, "columnspacing": 1, "handletextpad": 0.4}
    axes.legend(loc="lower center", bbox_to_anchor=(0.5, 1), borderaxespad=0, ncols=3, **spacing)


def _short(text: str) -> str:
    text = "".join(letter if letter.isprintable() else " " for letter in text)
    if len(text) <= _LABEL_LENGTH:
        return text
    # Long names tend to differ at their ends.
    return f"{text[: _LABEL_LENGTH // 2]}…{text[1 - _LABEL_LENGTH // 2 :]}"


@_chart
def intervals(rows: Sequence[IntervalRow], reference: float | None, label: str) -> Figure | None:
    """Estimates with their approximate (thick) and guaranteed (thin) intervals."""
    if all(row.value is None for row in rows):
        return None
    labels = [_short(row.label) for row in rows]
    left = 0.3 + 0.075 * max(map(len, labels))
    figure, axes = _axes(6.2, 0.75 + 0.27 * len(rows), left, top=0.1)
    low, high = _window(rows, reference)
    for place, row in enumerate(rows):
        _draw_row(axes, place, row, low, high)
    if reference is not None:
        axes.axvline(reference, color=GREY, linewidth=0.8, linestyle="--", zorder=0)
    axes.set(xlim=(low, high), ylim=(len(rows) - 0.4, -0.6), xlabel=label)
    axes.set_yticks(range(len(rows)), labels)
    axes.tick_params(axis="y", length=0, pad=8)
    axes.locator_params(axis="x", nbins=5)
    axes.spines["left"].set_visible(False)
    return figure


def _window(rows: Sequence[IntervalRow], reference: float | None) -> tuple[float, float]:
    """Room for all estimates and approximate intervals, and for guaranteed ends not far off."""
    core = [reference, *(x for row in rows for x in [row.value, *(row.ci or [])])]
    points = [x for x in core if x is not None]
    ends = [x for row in rows for x in row.interval or [] if x is not None]
    low, high = min(points), max(points)
    reach = 4 * (high - low) if any(row.ci for row in rows) and high > low else math.inf
    low, high = max(min([low, *ends]), low - reach), min(max([high, *ends]), high + reach)
    margin = 0.04 * (high - low)
    if margin <= 1e-14 * abs(high):
        margin = 0.1 * abs(high) or 1.0
    beyond = [any(x < low for x in ends), any(x > high for x in ends)]
    return low - margin * (not beyond[0]), high + margin * (not beyond[1])


def _draw_row(axes: Axes, place: int, row: IntervalRow, low: float, high: float) -> None:
    if row.interval:
        start = -math.inf if row.interval[0] is None else row.interval[0]
        end = math.inf if row.interval[1] is None else row.interval[1]
        for x, marker in [
            (max(start, low), "<" if start < low else "|"),
            (min(end, high), ">" if end > high else "|"),
        ]:
            axes.plot(x, place, marker=marker, color=row.color, markersize=6, clip_on=False)
        axes.plot([max(start, low), min(end, high)], [place] * 2, color=row.color, linewidth=1)
    if row.ci:
        thick: Any = {"linewidth": 7, "alpha": 0.35, "solid_capstyle": "butt"}
        axes.plot(_floats(row.ci), [place] * 2, color=row.color, **thick)
    if row.value is not None:
        axes.plot(row.value, place, marker="o", color=row.color, markersize=4.5)


@_chart
def over_time(rows: Sequence[IntervalRow], guardrail: Sequence[float], label: str) -> Figure | None:
    """Each row's label is the start of its period."""
    if all(row.value is None for row in rows):
        return None
    figure, axes = _axes(6.2, 2.6, 0.9, top=0.3)
    times = np.array([row.label.removesuffix("Z") for row in rows], "M8[s]")
    # Guaranteed intervals of single periods are often so wide that they would flatten the trend.
    is_normal = any(row.ci for row in rows)
    rows = [replace(row, interval=None) for row in rows] if is_normal else rows
    values = _floats([row.value for row in rows])
    low, high = _floats([row.ci or row.interval or (None, None) for row in rows]).repeat(2, 0).T
    step = np.diff(times).min() if len(rows) > 1 else np.timedelta64(1, "D").astype("m8[s]")
    edges = np.column_stack([times - step / 2, times + step / 2]).ravel()
    if not np.isnan(low).all():
        kind = "normal interval" if is_normal else "guaranteed interval"
        axes.fill_between(edges, low, high, color=BLUE, alpha=0.2, linewidth=0, label=kind)
    axes.plot(times, values, color=BLUE, marker="o" * (len(rows) < 100), markersize=3.5)
    for row, time in zip(rows, times, strict=True):
        if row.color == RED:
            axes.plot([time], _floats([row.value]), "o", color=RED, label="loses now")
    if guardrail:
        axes.plot(edges, np.repeat(guardrail, 2), color=ORANGE, linewidth=1.2, label="guardrail")
    axes.axhline(0, color=GREY, linewidth=0.8, linestyle="--")
    limits = [IntervalRow("", limit, None, None) for limit in guardrail]
    axes.set(ylim=_window([*rows, *limits], 0.0), xlim=edges[[0, -1]], ylabel=_short(label))
    ticks = dates.AutoDateLocator(UTC, minticks=2, maxticks=8)
    axes.xaxis.set(major_locator=ticks, major_formatter=dates.ConciseDateFormatter(ticks, UTC))
    axes.locator_params(axis="y", nbins=5)
    if axes.get_legend_handles_labels()[0]:
        _legend(axes)
    return figure


def _floats(values: Sequence[Any]) -> np.ndarray:
    return np.array(values, dtype=float)


def _along(curve: Sequence[object], *keys: str) -> list[np.ndarray]:
    return [_floats([getattr(point, key) for point in curve]) for key in keys]


@_chart
def alpha_curve(
    curve: Sequence[CurvePoint], chosen: float | None, logger: float | None
) -> Figure | None:
    alpha, value, stderr = _along(curve, "alpha", "value", "stderr")
    if np.isnan(value).all():
        return None
    figure, axes = _axes(4.1, 2.8, 0.75)
    axes.plot(alpha, value, color=BLUE, label="estimate")
    axes.fill_between(alpha, value - stderr, value + stderr, color=BLUE, alpha=0.2, linewidth=0)
    if logger is not None:
        axes.axhline(logger, color=GREY, linewidth=0.8, linestyle="--", label="logger")
    _finish_alpha_axes(axes, chosen)
    return figure


@_chart
def bound_terms(curve: Sequence[CurvePoint], bound: PacBayes | None) -> Figure | None:
    """The two parts of the PAC-Bayes radius that trade off in α."""
    alpha, bias, variance = _along(curve, "alpha", "bias", "variance")
    if bound is None or not (variance > 0).any():
        return None
    figure, axes = _axes(4.1, 2.8, 0.75)
    # Under 1e-12, the bias is rounding error.
    axes.plot(alpha, np.where(bias > 1e-12, bias, np.nan), color=ORANGE, label="bias B")
    axes.plot(alpha, bound.lam * variance / 2, color=BLUE, label="variance λS/2")
    axes.set_yscale("log", nonpositive="mask")
    low, high = axes.get_ylim()
    axes.set_ylim(10.0 ** math.floor(math.log10(low)), max(high, 1))
    axes.yaxis.set_major_formatter(ticker.StrMethodFormatter("{x:g}"))
    axes.yaxis.set_minor_locator(ticker.NullLocator())
    _finish_alpha_axes(axes, bound.alpha)
    return figure


def _finish_alpha_axes(axes: Axes, chosen: float | None) -> None:
    if chosen is not None:
        dotted: Any = {"linewidth": 1.2, "linestyle": ":", "clip_on": False}
        axes.axvline(chosen, color="black", label=f"α = {chosen:g}", **dotted)
    axes.set(xlim=(0, 1.01), xlabel="α (1 is no smoothing)")
    _legend(axes)


@_chart
def weight_shares(octaves: Sequence[WeightBin]) -> Figure | None:
    """The share of rows and of all weight in each octave of the importance weight."""
    high, rows, weight = np.nan_to_num(_along(octaves, "high", "rows", "weight"))
    if not rows.sum():
        return None
    high, rows, weight = high[rows > 0], rows[rows > 0], weight[rows > 0]
    exponent = np.log2(np.maximum(high, 2.0**_SMALLEST_OCTAVE)).round().astype(int)
    first, last = min([*exponent[high > 0], 0]), max(exponent.max(), 1)
    step = math.ceil((last - first + 1) / 5)
    zero = first - step - 1
    centres, member = np.unique(np.where(high > 0, exponent - 0.5, zero), return_inverse=True)

    figure, axes = _axes(4.1, 2.8, 0.75)
    for offset, amounts, color, label in [
        (-0.2, rows, GREY, "rows"),
        (0.2, weight, BLUE, "weight"),
    ]:
        shares = np.bincount(member, amounts) / (amounts.sum() or 1)
        axes.bar(centres + offset, shares, 0.4, color=color, label=f"share of {label}")
    ticks = {zero: "0"} if (high == 0).any() else {}
    ticks |= {e: _power_of_two(e) for e in range(first, last + 1) if e % step == 0}
    axes.set_xticks(list(ticks), list(ticks.values()))
    axes.set_xlabel("importance weight, target / logger")
    axes.yaxis.set_major_formatter(ticker.PercentFormatter(1, decimals=0))
    axes.locator_params(axis="y", nbins=5, steps=[1, 2, 5, 10])
    _legend(axes)
    return figure


def _power_of_two(exponent: int) -> str:
    if exponent < 0:
        return f"{'≤' * (exponent == _SMALLEST_OCTAVE)}1/{2**-exponent}"
    return f"{2**exponent:,}" if exponent < 17 else f"{2.0**exponent:.0e}"
