"""Each smoothed estimator's row term."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar, Literal

import numpy as np

from fastope.options.checks import number

HUNDREDTHS = np.arange(101) / 100
_POWERS_OF_TWO = 2.0 ** np.arange(80, -1, -1)


@dataclass(frozen=True)
class _Parameter:
    parameter: str
    limits: tuple[float, float, str]
    # A rule of the number of rows, or the values to choose among, the least smoothing first.
    default: Callable[[float], float] | np.ndarray

    def checked(self, option: str, value: Any) -> float:
        return number(option, value, *self.limits)


@dataclass(frozen=True)
class SmoothTerm(_Parameter):
    """g · factor(key, parameter), for a factor that is smooth in its key.

    By "propensity" g is t u, by "weight" it is u, and by "gain", whose key is w u, it is 1. With a
    reward model its error takes the place of u, and its mean under the target is added.
    """

    key: Literal["propensity", "weight", "gain"]
    factor: Callable[[np.ndarray, Any], np.ndarray]
    uses_model: bool = False


@dataclass(frozen=True)
class ThresholdTerm(_Parameter):
    """As a term by "weight", with w itself up to the threshold τ, and beyond(τ) above it."""

    key: ClassVar = "threshold"
    beyond: Callable[[Any], Any]
    uses_model: bool = False

    def factor(self, w: np.ndarray, tau: Any) -> np.ndarray:
        return np.where(w <= tau, w, self.beyond(tau))


Term = SmoothTerm | ThresholdTerm


def _inverse_root(n: float) -> float:
    return 1 / math.sqrt(n)


def _nearest_power(n: float) -> float:
    return 2.0 ** round(math.log2(n) / 2)


def _power(key: np.ndarray, exponent: Any) -> np.ndarray:
    logs = exponent * np.log(key)
    return np.exp(logs, out=logs)


def _smoothed(p: np.ndarray, alpha: Any) -> np.ndarray:
    return _power(p, -alpha)


def _ix(p: np.ndarray, gamma: Any) -> np.ndarray:
    return 1 / (p + gamma)


def _ls(gain: np.ndarray, lam: Any) -> np.ndarray:
    return np.log1p(lam * gain) / lam


def _harmonic(w: np.ndarray, lam: Any) -> np.ndarray:
    return w / (1 - lam + lam * w)


def _shrunk(w: np.ndarray, lam: Any) -> np.ndarray:
    return lam * w / (w * w + lam)


_UNIT, _POSITIVE, _THRESHOLDS = (0.0, 1.0, "[]"), (1e-100, 1e100, "[]"), (2.0**-20, 2.0**99, "[]")
TERMS: dict[str, Term] = {
    "smoothed": SmoothTerm("alpha", _UNIT, HUNDREDTHS[::-1], "propensity", _smoothed),
    "power": SmoothTerm("beta", (0.0, 1.0, "(]"), HUNDREDTHS[:0:-1], "weight", _power),
    "clipped": ThresholdTerm("tau", _THRESHOLDS, _nearest_power, lambda tau: tau),
    "ix": SmoothTerm("gamma", (0.0, 1e100, "[]"), _inverse_root, "propensity", _ix),
    "ls": SmoothTerm("lam", _POSITIVE, _inverse_root, "gain", _ls),
    "harmonic": SmoothTerm("lam", _UNIT, _inverse_root, "weight", _harmonic),
    "smoothed_dr": SmoothTerm("alpha", _UNIT, HUNDREDTHS[::-1], "propensity", _smoothed, True),
    "switch_dr": ThresholdTerm("tau", _THRESHOLDS, _POWERS_OF_TWO, np.zeros_like, True),
    "shrunk_dr": SmoothTerm("lam", _POSITIVE, _POWERS_OF_TWO, "weight", _shrunk, True),
    "harmonic_dr": SmoothTerm("lam", _UNIT, HUNDREDTHS, "weight", _harmonic, True),
}
