"""A policy of the default family, learned from a simulated log, and its softmax as a query."""

from functools import cache, reduce
from operator import add
from pathlib import Path
from typing import Any

import fastope
from bench.engines import Engine, Expression
from bench.logs import Log

LOG = Log(columns=("action",), features=8)
_TRAINING = Log(columns=("action",), features=8, seed=10**6)
_CLIP = 4.0

loaded = cache(fastope.load_policy)


def learn(path: Path) -> Path:
    """Not sharpened, so that a peer's exp cannot overflow, and it need not seek the top score."""
    if not path.exists():
        log = _TRAINING.make(path.parent, 20_000)
        fastope.learn(log, context=LOG.context, sharpen=False, explore=0).policy.save(path)
    return path


def with_odds(engine: Engine, frame: Any, path: Path) -> tuple[Any, list[Expression]]:
    """The frame with exp(score) for each action, and those columns."""
    policy, column = loaded(path), engine.column
    standardised = {
        f"z_{each.name}": ((column(each.name) - centre) * (1 / scale)).clip(-_CLIP, _CLIP)
        for each, table in zip(policy.encoding.columns, policy.encoding.tables, strict=True)
        for centre, scale in table.T.tolist()
    }
    features = list(map(column, standardised))
    length = (total([z * z for z in features]) + 1.0).sqrt()
    frame = engine.define(engine.define(frame, standardised), {"unit": engine.number(1) / length})
    odds = {
        f"odds{k}": ((_dot(features, weights) + intercept) * column("unit")).exp()
        for k, (*weights, intercept) in enumerate(policy.mean.tolist())
    }
    return engine.define(frame, odds), list(map(column, odds))


def total(terms: list[Expression]) -> Expression:
    return reduce(add, terms)


def _dot(features: list[Expression], weights: list[float]) -> Expression:
    return total([z * weight for z, weight in zip(features, weights, strict=True)])
