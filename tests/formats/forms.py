"""One small log with whole distributions, and the ways in which it can be held."""

import numpy as np
import pyarrow as pa
import pytest

import fastope

ROWS, ACTIONS = 400, 4


def _draw():
    rng = np.random.default_rng(0)
    # Sixteenths are exact in float32, in decimals and in text.
    logger, target = ((1 + rng.multinomial(12, [0.25] * ACTIONS, ROWS)) / 16 for _ in range(2))
    action = (rng.random((ROWS, 1)) > logger.cumsum(1)).sum(1)
    return logger, target, action, (rng.random(ROWS) < 0.2 + 0.15 * action).astype(float)


LOGGER, TARGET, ACTION, REWARD = _draw()
P, T = LOGGER[np.arange(ROWS), ACTION], TARGET[np.arange(ROWS), ACTION]
IPS = np.mean(REWARD * T / P)


def scalar(**changes):
    return pa.table({"action": ACTION, "reward": REWARD, "propensity": P, "target": T, **changes})


def full(**changes):
    return scalar(**{"propensity": LOGGER.tolist(), "target": TARGET.tolist(), **changes})


def ips(report):
    (target,) = report.to_dict()["targets"].values()
    return target["estimates"]["ips"]["value"]


def assert_clean(source, tolerance=1e-12, **options):
    report = fastope.evaluate(source, **options)
    assert report.to_dict()["rows"] == ROWS
    assert ips(report) == pytest.approx(IPS, rel=tolerance)
