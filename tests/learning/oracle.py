"""The policies and bounds in plain NumPy, and a small problem whose truth is a finite sum."""

import numpy as np
from scipy.optimize import minimize_scalar
from scipy.special import log_ndtr, logsumexp, softmax

ACTIONS, FEATURES = 4, 3
_random = np.random.default_rng(2023)
POPULATION = _random.standard_normal((400, FEATURES))
HABIT = _random.standard_normal((ACTIONS, FEATURES))
QUALITY = 1 / (1 + np.exp(-POPULATION @ (HABIT / 2 + _random.standard_normal(HABIT.shape)).T))
NOISE = np.full_like(QUALITY, 0.5)


def unit(contexts):
    return contexts / np.linalg.norm(contexts, axis=1, keepdims=True)


LOGGER = softmax(unit(POPULATION) @ HABIT.T, axis=1)


def make_log(rows, seed=0, *, full=False, quality=QUALITY, population=400):
    random, each = np.random.default_rng(seed), np.arange(rows)
    who = random.integers(population, size=rows)
    action = random.multinomial(1, LOGGER[who]).argmax(axis=1)
    return {
        "context": POPULATION[who],
        "action": action,
        "propensity": LOGGER[who] if full else LOGGER[who][each, action],
        "reward": (random.random(rows) < quality[who, action]).astype(float),
        "user": who,
    }


def true_value(policy=None, quality=QUALITY, population=400):
    chances = LOGGER if policy is None else policy.probabilities(POPULATION)
    columns = slice(None) if policy is None else list(policy.actions)
    return (chances * quality[:, columns]).sum(axis=1)[:population].mean()


def chances(scores, sigma, gumbel=False):
    """One row's probabilities, in logarithms on a grid far wider and finer than the product's."""
    distinct, places, counts = np.unique(scores, return_inverse=True, return_counts=True)
    if gumbel:
        step, spacing = max(0.15, sigma / 14), min(0.3, 0.2 / sigma)
        x = distinct[-1] + np.arange(-6 - 10 * sigma - sigma**2, 45 + 10 * sigma, step)
        normal = np.arange(-20, 20, spacing)
        mass = np.log(spacing / np.sqrt(2 * np.pi)) - normal**2 / 2
        y = np.maximum((x - distinct[:, None])[..., None] - sigma * normal, -9)
        log_cdf, log_pdf = (logsumexp(mass - np.exp(-y) - more, axis=-1) for more in (0, y))
    else:
        step = 0.03
        x = (distinct[-1] - distinct[:, None]) / sigma + np.arange(-30, 12, step)
        log_cdf, log_pdf = log_ndtr(x), -(x**2) / 2 - np.log(2 * np.pi) / 2
    return step * np.exp(log_pdf - log_cdf + counts @ log_cdf).sum(axis=1)[places]


def kl(policy, prior):
    ratio = (policy.sigma / prior.sigma) ** 2
    distance = ((policy.mean - prior.mean) ** 2).sum() / prior.sigma**2
    return (distance + policy.mean.size * (ratio - 1 - np.log(ratio))) / 2


def bound(name, log, target, kl, alpha, lam, delta=0.05, alphas=101, lams=64):
    """The objective and the certificate."""
    n, logger, r = len(target), log["propensity"], log["reward"]
    p, t = (each[np.arange(n), log["action"]] for each in (logger, target))
    tau, k = n**-0.25, (kl + np.log(2 * np.sqrt(n) / delta)) / n
    clipped = np.mean(t * r / np.maximum(p, tau))
    contexts = np.sqrt((kl + np.log(4 * np.sqrt(n) / delta)) / (2 * n))
    bias = 0.0
    if name == "smoothed":
        powers = [np.where(logger > 0, logger + (logger == 0), 1) ** e for e in (1 - alpha, -alpha)]
        kept = target * powers[0] * (logger > 0)
        bias = 1 - kept.sum() / n
        variance = (kept * powers[1]).sum() / n + np.mean(t * r**2 / p ** (2 * alpha))
        radius = (
            contexts + (kl + np.log(4 * alphas * lams / delta)) / (n * lam) + lam * variance / 2
        )
        value = np.mean(t * r / p**alpha) - radius
    elif name == "ls":
        u = np.mean(t * np.log1p(lam * r / p)) / lam - (kl + np.log(lams / delta)) / (lam * n)
        value = np.expm1(lam * u) / lam
    elif name == "catoni":
        value = -minimize_scalar(
            lambda x: -np.expm1(tau * x * clipped - k) / (tau * np.expm1(x)), bounds=(1e-6, 30)
        ).fun
    elif name == "bernstein":
        u, variance = lam / tau, (target * logger / np.maximum(logger, tau) ** 2).sum() / n
        value = clipped - contexts - (kl + np.log(2 * lams / delta)) / (lam * n)
        value -= lam * (np.expm1(u) - u) / u**2 * variance
    else:
        value = clipped - np.sqrt(2 * (1 / tau - clipped) * k / tau) - 2 * k / tau
    return value - bias, value
