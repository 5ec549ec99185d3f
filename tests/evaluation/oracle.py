"""Plain NumPy versions of the formulas, and small logs to try them on."""

import numpy as np
import pytest
from scipy.optimize import brentq
from scipy.special import logsumexp

from fastope.stats.bounds.betting import SHARES_PRIOR, UNITS_PRIOR

PARAMETERS = ("alpha", "beta", "tau", "gamma", "lam")


def scalar_log(rows=2000, seed=0, rewards="continuous", smallest=0.02):
    """Propensities are log-uniform down to `smallest`."""
    rng = np.random.default_rng(seed)
    p = smallest ** rng.random(rows)
    r = rng.random(rows)
    if rewards != "continuous":
        r = np.where(rng.random(rows) < 0.3, 1.0 if rewards == "binary" else r, 0.0)
    t = np.minimum(p * rng.exponential(size=rows), 1) * (rng.random(rows) < 0.95)
    q = rng.random(rows)
    return {"reward": r, "propensity": p, "target": t, "q": q, "m": q / 2 + rng.random(rows) / 2}


def full_log(rows=2000, seed=0, actions=4, sharpness=1.0):
    rng = np.random.default_rng(seed)
    means = rng.random((rows, actions))
    logger = softmax(sharpness * rng.normal(size=(rows, actions)))
    action = (logger.cumsum(1) < rng.random((rows, 1))).sum(1).clip(max=actions - 1)
    reward = np.clip(means[np.arange(rows), action] + rng.normal(0, 0.2, rows), 0, 1)
    target = softmax(2 * means)
    return {"reward": reward, "action": action, "propensity": logger, "target": target, "q": means}


def softmax(scores):
    exps = np.exp(scores - scores.max(1, keepdims=True))
    return exps / exps.sum(1, keepdims=True)


def logged(log, column):
    return log[column][np.arange(len(log["action"])), log["action"]]


def sliced(log, rows):
    return {name: values[rows] for name, values in log.items()}


def row_terms(name, x, p, t, r, q=None, m=None, worst=0.0, unit=1.0):
    """`x` is the estimator's parameter."""
    w, u = t / p, (r - worst) / unit
    positive = np.where(w > 0, w, 1.0)
    plain = {
        "smoothed": lambda: t * u / p**x,
        "power": lambda: w**x * u,
        "clipped": lambda: np.minimum(w, x) * u,
        "ix": lambda: t * u / (p + x),
        "ls": lambda: np.log1p(x * w * u) / x,
        "harmonic": lambda: w / (1 - x + x * positive) * u,
    }
    if name in plain:
        return worst + unit * plain[name]()
    if name == "ips":
        return w * r
    weights = {
        "dm": lambda: 0.0,
        "dr": lambda: w,
        "smoothed_dr": lambda: t / p**x,
        "switch_dr": lambda: w * (w <= x),
        "shrunk_dr": lambda: x * w / (w**2 + x),
        "harmonic_dr": lambda: w / (1 - x + x * positive),
    }
    return m + weights[name]() * (r - q)


def estimate(name, x, p, t, r, q=None, m=None, s=None, cluster=None, **scale):
    """Value and standard error, with sampling weights `s`, by the delta method."""
    s = np.ones(len(p)) if s is None else s
    w = t / p

    def ratio(values, weights):
        value = (weights * values).sum() / weights.sum()
        return value, weights * (values - value) / weights.sum()

    if name == "snips":
        value, influence = ratio(r, s * w)
    elif name == "sndr":
        value, influence = (a + b for a, b in zip(ratio(m, s), ratio(r - q, s * w), strict=True))
    elif name == "lift_dr":
        value, influence = ratio(row_terms("dr", x, p, t, r, q, m) - r, s)
    else:
        value, influence = ratio(row_terms(name, x, p, t, r, q, m, **scale), s)
    if cluster is not None:
        influence = np.bincount(np.unique(cluster, return_inverse=True)[1], influence)
    units = len(influence)
    return value, np.sqrt((influence**2).sum() * units / (units - 1))


def parameter(result):
    return next((result[key] for key in PARAMETERS if key in result), None)


def pac_bayes_terms(log, alpha):
    p, t, r = logged(log, "propensity"), logged(log, "target"), log["reward"]
    supported = log["propensity"] >= 1e-100
    p_all, t_all = np.where(supported, log["propensity"], 1), log["target"] * supported
    return {
        "estimate": np.mean(t * r / p**alpha),
        "bias": 1 - (t_all * p_all ** (1 - alpha)).sum(1).mean(),
        "variance": (t_all * p_all ** (1 - 2 * alpha)).sum(1).mean()
        + np.mean(t * r**2 / p ** (2 * alpha)),
    }


def betting_bound(x, delta, floor=0.0, bounded=True):
    """The lower bound on the mean of terms above `floor`, from every row and every bet."""
    if floor:
        bets, prior = 0.95 * 2.0 ** (-np.arange(60) / 2) / -floor, np.arange(4.0, 64) ** -1.5
    else:
        bets = 2.0 ** (np.arange(-280, 280) / 2)
        prior = np.exp(SHARES_PRIOR if bounded else UNITS_PRIOR)
    growth = np.log1p(bets[:, None] * x).sum(1)

    def gap(mean):
        logs = growth - x.size * np.log1p(bets * mean)
        return logsumexp(logs, b=prior / prior.sum()) + np.log(delta)

    return brentq(gap, floor, x.mean(), xtol=1e-300) if gap(floor) > 0 else floor


def assert_same(one, other, rel=1e-10, path="report"):
    """Two reports agree in every key, word and number."""
    if isinstance(one, dict):
        assert one.keys() == other.keys(), path
        for key in one:
            assert_same(one[key], other[key], rel, f"{path}.{key}")
    elif isinstance(one, list):
        assert len(one) == len(other), path
        for place, pair in enumerate(zip(one, other, strict=True)):
            assert_same(*pair, rel, f"{path}[{place}]")
    elif isinstance(one, float):
        assert one == pytest.approx(other, rel=rel, abs=1e-13), path
    else:
        assert one == other, path
