"""A catalogue whose clicks are bilinear in context and item. A fifth of its items are new."""

import numpy as np
from scipy.special import expit, softmax

ITEMS, KNOWN, OFFERED = 100, 80, 5
_random = np.random.default_rng(14)
TRAITS, BRANDS = _random.standard_normal((ITEMS, 3)), _random.choice(["a", "b", "c"], ITEMS)
TASTES, APPEAL = _random.normal(0, 0.4, (2, 3)), _random.normal(0, 0.4, ITEMS) + (BRANDS == "a")
TABLE = {"action": np.arange(ITEMS), "traits": TRAITS, "brand": BRANDS}


def make_log(rows, seed=0, items=KNOWN, signal=1.0):
    """The log, and each candidate's chance of a click."""
    random, each = np.random.default_rng(seed), np.arange(rows)
    context = random.standard_normal((rows, 2))
    offered = random.random((rows, items)).argsort(axis=1)[:, :OFFERED]
    scores = np.einsum("ij,ikj->ik", context @ TASTES, TRAITS[offered]) + APPEAL[offered]
    quality, logger = expit(signal * scores - 1), softmax(TRAITS[offered, 0] / 2, axis=1)
    place = random.multinomial(1, logger).argmax(axis=1)
    log = {"context": context, "offered": offered, "action": offered[each, place]}
    log["propensity"] = logger[each, place]
    return log | {"reward": (random.random(rows) < quality[each, place]) * 1.0}, quality


def with_structs(log):
    """Each candidate brings its own features."""
    items = [  # in the order that older PyArrow sorts the fields into
        {"brand": brand, "id": item, "traits": traits}
        for item, (traits, brand) in enumerate(zip(TRAITS.tolist(), BRANDS.tolist(), strict=True))
    ]
    return log | {"offered": [[items[item] for item in row] for row in log["offered"]]}
