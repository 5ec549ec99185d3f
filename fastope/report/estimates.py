"""Estimates with their standard errors and normal intervals, as JSON."""

import math
from functools import cached_property

import numpy as np

from fastope.kernels import layout
from fastope.options.reporting import ReportOptions
from fastope.report.columns import Absent, Column, numbers, objects, pairs
from fastope.report.warnings import TRAINED
from fastope.stats.diagnostics import (
    MIN_CARRYING_ROWS,
    Diagnostics,
    carrying_rows,
    few_clusters_carry,
)
from fastope.stats.estimate import Estimate
from fastope.stats.means import Means
from fastope.stats.reasons import Reasons, first_reasons, unopposed
from fastope.stats.smoothing import Smoothing
from fastope.summary.terms import TERMS

OPEN_RANGE = "It needs a range with two finite ends."
ESTIMATES_ONLY = "Only the named estimators were computed."
_NO_OVERLAP = "The target plays none of the logged actions."
_RATIOS = ("snips", "sndr")  # to the mean weight, and so undefined without overlap
# Each unsmoothed statistic, and the one whose carrying rows decide if it gets a normal interval.
_UNSMOOTHED = {
    "ips": (layout.IPS, layout.IPS),
    "snips": (layout.SNIPS, layout.SNIPS),
    "dm": (layout.DM, None),
    "dr": (layout.DR, layout.SNIPS),
    "sndr": (None, layout.SNIPS),
    "lift": (layout.LIFT, layout.LIFT),
    "lift_dr": (layout.LIFT_DR, layout.SNIPS),
    "logging": (layout.LOGGER, layout.LOGGER),
}


class Estimates:
    def __init__(self, means: Means, diagnostics: Diagnostics, options: ReportOptions) -> None:
        self._means, self._sums = means, means.sums
        self._diagnostics, self._options = diagnostics, options

    @cached_property
    def smoothing(self) -> Smoothing:
        return Smoothing(self._means)

    @cached_property
    def carrying_rows(self) -> dict[int, np.ndarray]:
        return carrying_rows(self._means)

    def named(self, name: str, absent: Absent) -> Column:
        sums = self._sums
        if name == "ls" and not sums.metric.bounded:
            return absent.everywhere(name, OPEN_RANGE)
        if name in TERMS:
            return objects(self._smoothed(name, absent))
        column = objects(self.unsmoothed(name, absent, f"{name}."))
        if name not in _RATIOS:
            return column
        reasons = first_reasons(sums.size, (~sums.overlaps, _NO_OVERLAP))
        absent.forget(name, reasons)
        return absent.unless(name, reasons, column)

    def unsmoothed(self, name: str, absent: Absent, prefix: str) -> dict[str, Column]:
        """`prefix` starts the paths in `absent`."""
        statistic, carrier = _UNSMOOTHED[name]
        estimate = self._means.sndr() if statistic is None else self._means.estimate(statistic)
        if name in _RATIOS:
            value, stderr = np.where(self._sums.overlaps, estimate[:2], 0.0)
            estimate = estimate._replace(value=value, stderr=stderr)
        result = self._with_stderr(estimate, absent, prefix, "It needs two clusters or more.")
        if carrier is None:
            return result
        if self._sums.settings.estimators:
            result["ci"] = absent.everywhere(f"{prefix}ci", ESTIMATES_ONLY)
            return result
        reasons, half_width = (
            self._why_no_ci(estimate, carrier),
            estimate.half_width(self._options.delta),
        )
        given = unopposed(reasons)
        ends = (
            numbers(estimate.value - half_width, given),
            numbers(estimate.value + half_width, given),
        )
        result["ci"] = absent.unless(f"{prefix}ci", reasons, pairs(*ends))
        return result

    def _smoothed(self, name: str, absent: Absent) -> dict[str, Column]:
        options = self._options
        given = options.parameters.get(name)
        parameter, estimate = self.smoothing.estimate(name, given, options.selection, options.delta)
        why = "Its terms vary too little for the summary to measure."
        if self._sums.clustered and name not in self._sums.settings.fixed:
            why = "Under clusters, its parameter must be given before the log is read."
        result = self._with_stderr(estimate, absent, f"{name}.", why)
        return result | {TERMS[name].parameter: numbers(parameter)}

    def _with_stderr(
        self, estimate: Estimate, absent: Absent, prefix: str, why: str
    ) -> dict[str, Column]:
        stderrs = numbers(estimate.stderr, estimate.known)
        if None in stderrs:
            too_few = (~self._means.has_stderr, "It needs two rows or more.")
            reasons = first_reasons(len(stderrs), too_few, (~estimate.known, why))
            absent.note(f"{prefix}stderr", reasons)
        return {"value": numbers(estimate.value), "stderr": stderrs}

    def _why_no_ci(self, estimate: Estimate, carrier: int) -> Reasons:
        sums, rows, of_target = self._sums, self.carrying_rows[carrier], carrier != layout.LOGGER
        lane = layout.BUCKET_IPS if of_target else layout.BUCKET_LOGGER

        def too_few(at: int) -> str:
            return (
                f"In effect only {math.floor(rows[at] + 1e-6)} rows carry the estimate, and a "
                f"normal interval needs {MIN_CARRYING_ROWS}."
            )

        return first_reasons(
            sums.size,
            (of_target and sums.trained, TRAINED),
            (of_target and ~sums.overlaps, _NO_OVERLAP),
            (
                ~(estimate.known & (estimate.stderr > 0)),
                "There is no spread to build a normal interval on.",
            ),
            (rows < MIN_CARRYING_ROWS * (1 - 1e-9), too_few),
            (few_clusters_carry(self._means, lane), "Too few of the clusters carry the estimate."),
            (
                of_target and 3 * self._unsupported_shift > estimate.stderr,
                "The estimate leaves out actions that the logger never plays.",
            ),
        )

    @cached_property
    def _unsupported_shift(self) -> np.ndarray:
        typical = np.sqrt(self._means.squares_about(layout.LOGGER, 0.0) / self._sums.n)
        return typical * self._diagnostics.unsupported_mass
