"""Each smoothed estimator's row term, and the sums that it needs."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from fastope.events.options import number
from fastope.kernels import layout

HUNDREDTHS = np.arange(101) / 100
_POWERS_OF_TWO = 2.0 ** np.arange(80, -1, -1)
_THRESHOLDS = (2.0**-20, 2.0**99, "[]")


class Term(NamedTuple):
    """A row's term is g · factor(key, parameter), plus m with a reward model.

    The family of channels decides the key and g: see `layout`.
    """

    family: int
    parameter: str
    factor: Callable[[np.ndarray, Any], np.ndarray]
    limits: tuple[float, float, str]
    # A rule of the number of rows, or the values to choose among, the least smoothing first.
    default: Callable[[float], float] | np.ndarray

    @property
    def uses_model(self) -> bool:
        return self.family in (layout.MODEL_PROPENSITY, layout.MODEL_WEIGHT, layout.MODEL_STEPS)

    def checked(self, option: str, value: Any) -> float:
        return number(option, value, *self.limits)


def _inverse_root(n: float) -> float:
    return 1 / math.sqrt(n)


def _nearest_power(n: float) -> float:
    return 2.0 ** round(math.log2(n) / 2)


def _smoothed(p: np.ndarray, alpha: Any) -> np.ndarray:
    return np.exp(-alpha * np.log(p))


def _power(w: np.ndarray, beta: Any) -> np.ndarray:
    return np.exp(beta * np.log(w))


def _ix(p: np.ndarray, gamma: Any) -> np.ndarray:
    return 1 / (p + gamma)


def _ls(gain: np.ndarray, lam: Any) -> np.ndarray:
    return np.log1p(lam * gain) / lam


def _harmonic(w: np.ndarray, lam: Any) -> np.ndarray:
    return w / (1 - lam + lam * w)


def _switch(w: np.ndarray, tau: Any) -> np.ndarray:
    return np.where(w <= tau, w, 0.0)


def _shrunk(w: np.ndarray, lam: Any) -> np.ndarray:
    return lam * w / (w * w + lam)


_UNIT = (0.0, 1.0, "[]")
_POSITIVE = (1e-100, 1e100, "[]")
TERMS = {
    "smoothed": Term(layout.PROPENSITY, "alpha", _smoothed, _UNIT, HUNDREDTHS[::-1]),
    "power": Term(layout.WEIGHT, "beta", _power, (0.0, 1.0, "(]"), HUNDREDTHS[:0:-1]),
    "clipped": Term(layout.STEPS, "tau", np.minimum, _THRESHOLDS, _nearest_power),
    "ix": Term(layout.PROPENSITY, "gamma", _ix, (0.0, 1e100, "[]"), _inverse_root),
    "ls": Term(layout.GAIN, "lam", _ls, _POSITIVE, _inverse_root),
    "harmonic": Term(layout.WEIGHT, "lam", _harmonic, _UNIT, _inverse_root),
    "smoothed_dr": Term(layout.MODEL_PROPENSITY, "alpha", _smoothed, _UNIT, HUNDREDTHS[::-1]),
    "switch_dr": Term(layout.MODEL_STEPS, "tau", _switch, _THRESHOLDS, _POWERS_OF_TWO),
    "shrunk_dr": Term(layout.MODEL_WEIGHT, "lam", _shrunk, _POSITIVE, _POWERS_OF_TWO),
    "harmonic_dr": Term(layout.MODEL_WEIGHT, "lam", _harmonic, _UNIT, HUNDREDTHS),
}

PLAIN_ESTIMATORS = ("ips", "snips", *(name for name in TERMS if not TERMS[name].uses_model))
MODEL_ESTIMATORS = ("dm", "dr", "sndr", *(name for name in TERMS if TERMS[name].uses_model))
ESTIMATORS = PLAIN_ESTIMATORS + MODEL_ESTIMATORS
