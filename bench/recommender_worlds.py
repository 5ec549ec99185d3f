"""Two simulated shops, in which every offered item's chance of a click is known.

Each has 500 items, of which a row offers 8. The log never offers 100 of them, and the test rows
offer all alike.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
from scipy.optimize import brentq
from scipy.special import expit, softmax

ITEMS, LOGGED_ITEMS, OFFERED = 500, 400, 8
USER_FEATURES, ITEM_FEATURES = 6, 5
CLICK_RATE = 0.08

# From users (rows, 1, features) and items (rows, offered, features) to log odds (rows, offered).
Appeal = Callable[[np.ndarray, np.ndarray], np.ndarray]


@dataclass(frozen=True)
class Rows:
    users: np.ndarray  # (rows, features)
    offered: np.ndarray  # ids, (rows, offered)
    logger: np.ndarray  # the logger's probability of each
    clicks: np.ndarray  # the chance of a click on each

    def table(self) -> pa.Table:
        return pa.table({"user": _lists(self.users), "offered": _lists(self.offered)})

    def value(self, probabilities: np.ndarray) -> float:
        return float((probabilities * self.clicks).sum(axis=1).mean())

    def share_of_gain(self, probabilities: np.ndarray) -> float:
        """0 for the logger, and 1 for always playing the best item on offer."""
        logger = self.value(self.logger)
        return (self.value(probabilities) - logger) / (self.clicks.max(axis=1).mean() - logger)


@dataclass(frozen=True)
class World:
    items: np.ndarray  # (items, features)
    logged: Rows
    place: np.ndarray  # of the logged item among those offered
    reward: np.ndarray
    test: Rows

    @property
    def action(self) -> np.ndarray:
        return self.logged.offered[np.arange(len(self.place)), self.place]

    @property
    def propensity(self) -> np.ndarray:
        return self.logged.logger[np.arange(len(self.place)), self.place]

    def log(self) -> pa.Table:
        table = self.logged.table()
        for name in ("action", "propensity", "reward"):
            table = table.append_column(name, [getattr(self, name)])
        return table

    def catalogue(self, items: int = ITEMS) -> pa.Table:
        return pa.table({"action": np.arange(items), "features": _lists(self.items[:items])})


def bilinear(random: np.random.Generator) -> Appeal:
    taste = random.normal(0, 0.15, (USER_FEATURES, ITEM_FEATURES))
    quality = random.normal(0, 0.2, ITEM_FEATURES)
    return lambda users, items: ((users @ taste + quality) * items).sum(axis=2)


def non_linear(random: np.random.Generator) -> Appeal:
    def appeal(users: np.ndarray, items: np.ndarray) -> np.ndarray:
        u, v = np.moveaxis(users, 2, 0), np.moveaxis(items, 2, 0)
        return (
            1.0 * ((u[0] > 0.5) & (v[0] > 0))
            + 0.9 * (np.abs(u[1] - v[1]) < 0.5)
            - 0.8 * ((v[2] > 0.6) & (u[2] < 0))
            + 0.4 * np.sign(u[3] * u[4]) * np.tanh(2 * v[3])
            + 0.7 * ((np.abs(u[5]) > 1) & (np.abs(v[4]) < 0.7))
            - 0.2 * v[0] ** 2
        )

    return appeal


def noise(random: np.random.Generator) -> Appeal:
    return lambda users, items: np.zeros(items.shape[:2])


SHAPES = {"bilinear": bilinear, "non-linear": non_linear, "noise": noise}


def world(
    name: str, rows: int = 200_000, seed: int = 0, test_rows: int = 20_000, new_items: bool = True
) -> World:
    random = np.random.default_rng(seed)
    items = random.standard_normal((ITEMS, ITEM_FEATURES))
    appeal, habit = SHAPES[name](random), bilinear(random)
    # What an item's features do not tell of it.
    own = random.normal(0, 0.2, ITEMS) * (name != "noise")

    def draw(count: int, among: int) -> tuple[np.ndarray, ...]:
        users = random.standard_normal((count, USER_FEATURES))
        offered = _distinct(random, count, among)
        pair = users[:, None], items[offered]
        odds = appeal(*pair) + own[offered]
        return users, offered, softmax(0.3 * odds + 0.7 * habit(*pair), axis=1), odds

    logged, test = draw(rows, LOGGED_ITEMS), draw(test_rows, ITEMS if new_items else LOGGED_ITEMS)
    shift = brentq(lambda s: (test[2] * expit(test[3] + s)).sum(axis=1).mean() - CLICK_RATE, -9, 9)
    log, fresh = (Rows(*each[:3], expit(each[3] + shift)) for each in (logged, test))
    place = (log.logger.cumsum(axis=1)[:, :-1] < random.random((rows, 1))).sum(axis=1)
    reward = random.random(rows) < log.clicks[np.arange(rows), place]
    return World(items, log, place, reward.astype(float), fresh)


def _distinct(random: np.random.Generator, rows: int, among: int) -> np.ndarray:
    offered, again = np.empty((rows, OFFERED), np.int64), np.arange(rows)
    while again.size:
        offered[again] = random.integers(among, size=(again.size, OFFERED))
        again = again[(np.diff(np.sort(offered[again], axis=1)) == 0).any(axis=1)]
    return offered


def _lists(matrix: np.ndarray) -> pa.Array:
    return pa.FixedSizeListArray.from_arrays(matrix.ravel(), matrix.shape[1])
