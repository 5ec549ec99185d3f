"""Bandit logs for the learning benchmarks, each with the means to tell a policy's true value."""

import gzip
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
from scipy.special import expit, softmax

import fastope

FASHION_MNIST = Path("/usr/share/datasets/fashion-mnist")  # Debian's dataset-fashion-mnist
ETAS = np.linspace(0, 1, 10)


@dataclass(frozen=True)
class Task:
    log: dict[str, Any]
    test: Any  # fresh contexts
    rewards: np.ndarray  # each action's mean reward in them
    logger_value: float
    options: dict[str, Any] = field(default_factory=dict)
    actions: tuple[Any, ...] = ()  # of the columns of `rewards`, unless 0, 1, …

    def value(self, policy: Any) -> float:
        columns = (
            [self.actions.index(a) for a in policy.actions] if self.actions else policy.actions
        )
        return _value(policy.probabilities(self.test), self.rewards[:, columns])


def fashion(eta: float, folder: Path = FASHION_MNIST) -> Task:
    """The experiment of Aouali et al. (2023), on the images of Xiao, Rasul and Vollgraf (2017)."""
    images, labels, test, answers, classifier = _fashion_data(folder)
    logger, rewards = fastope.SoftmaxPolicy(eta * classifier), np.eye(10)[answers]
    prior = fastope.GaussianPolicy(eta * classifier, 1.0)
    logged = _value(logger.probabilities(test), rewards)
    return Task(fastope.bandit_log(images, labels, logger), test, rewards, logged, {"prior": prior})


def digits(eta: float, seed: int = 0) -> Task:
    """scikit-learn's digits (Alpaydin and Kaynak): 97 fit a logger, 1,300 are logged, 400 test."""
    from sklearn.datasets import load_digits

    images, labels = load_digits(return_X_y=True)
    order = np.random.default_rng(seed).permutation(len(labels))
    known, logged, tested = np.split(order, [97, 1397])
    logger = fastope.SoftmaxPolicy(eta * _classifier(_unit(images[known]), labels[known], 100))
    log = fastope.bandit_log(images[logged], labels[logged], logger, seed=seed)
    rewards = np.eye(10)[labels[tested]]
    return Task(log, images[tested], rewards, _value(logger.probabilities(images[tested]), rewards))


def shop(rows: int = 50_000, seed: int = 0) -> Task:
    """A scalar log of offers: columns of any scale, a flag, categories, and actions with names."""
    random, total = np.random.default_rng(seed), rows + 20_000
    country, device = random.integers(12, size=total), random.integers(3, size=total)
    age, spent = random.integers(18, 80, total), random.lognormal(5, 1.5, total)
    member = random.random(total) < 0.2
    numbers = [(age - 45) / 18, (np.log(spent) - 5) / 1.5, 2 * member]
    hidden = np.column_stack([*numbers, np.eye(12)[country], np.eye(3)[device]])
    offers = ("bundle", "coupon", "delivery", "gift", "none", "points")
    quality, habit = (hidden @ random.normal(0, 0.45, (18, 6)) for _ in range(2))
    columns = {
        "age": age,
        "spent": spent,
        "member": member,
        "country": np.array([f"country {i}" for i in range(12)])[country],
        "device": np.array(["phone", "tablet", "desktop"])[device],
    }
    task = _logged(columns, expit(quality - 2.5), 0.3 * quality + habit, rows, random)
    task.log["action"] = np.array(offers)[task.log["action"]]
    options = {"context": list(columns)}
    return Task(task.log, task.test, task.rewards, task.logger_value, options, offers)


# Rows, actions, and the mean rewards as a function of linear scores and of the first feature.
_SHAPES: dict[str, tuple[int, int, Callable[[np.ndarray, np.ndarray], np.ndarray]]] = {
    "rare clicks": (100_000, 10, lambda s, x: expit(0.6 * s - 4)),
    "continuous": (10_000, 10, lambda s, x: 0.5 + 0.05 * np.tanh(s)),
    "50 actions": (50_000, 50, lambda s, x: expit(s - 2.5)),
    "non-linear": (20_000, 5, lambda s, x: expit(np.sin(1.5 * s) + 0.5 * s * (x + 1))),
    "good logger": (5_000, 10, lambda s, x: expit(0.7 * s - 2)),
}
SYNTHETIC = tuple(_SHAPES)


def synthetic(name: str, seed: int = 0) -> Task:
    rows, actions, shape = _SHAPES[name]
    random = np.random.default_rng(seed)
    contexts = random.standard_normal((rows + 10_000, 12))
    quality, habit = (contexts @ random.normal(0, 12**-0.5, (12, actions)) for _ in range(2))
    quality += random.normal(0, 0.5, actions)
    logits = 3 * quality + 0.3 * habit if name == "good logger" else 0.5 * quality + habit
    rewards, noise = shape(quality, contexts[:, :1]), 0.1 * (name == "continuous")
    return _logged({"context": contexts}, rewards, logits, rows, random, noise)


def _logged(
    columns: dict[str, np.ndarray],
    rewards: np.ndarray,
    logits: np.ndarray,
    rows: int,
    random: np.random.Generator,
    noise: float = 0.0,
) -> Task:
    """The first rows are logged, and the others test. Rewards are 0 or 1 unless they have noise."""
    logger, each = softmax(logits, axis=1), np.arange(rows)
    action = (logger[:rows].cumsum(axis=1)[:, :-1] <= random.random((rows, 1))).sum(axis=1)
    mean = rewards[each, action]
    reward = mean + random.uniform(-2, 2, rows) * noise if noise else random.random(rows) < mean
    log = {name: values[:rows] for name, values in columns.items()}
    log |= {"action": action, "propensity": logger[each, action], "reward": reward}
    test = {name: values[rows:] for name, values in columns.items()}
    return Task(log, test, rewards[rows:], _value(logger[rows:], rewards[rows:]))


@cache
def _fashion_data(folder: Path) -> tuple[np.ndarray, ...]:
    def read(name: str, offset: int) -> np.ndarray:
        data = gzip.decompress((folder / f"{name}-ubyte.gz").read_bytes())
        return np.frombuffer(data, np.uint8, offset=offset)

    images, test = (read(f"{part}-images-idx3", 16).reshape(-1, 784) for part in ("train", "t10k"))
    labels, answers = (read(f"{part}-labels-idx1", 8).astype(int) for part in ("train", "t10k"))
    known, logged = np.split(np.random.default_rng(0).permutation(len(labels)), [len(labels) // 20])
    classifier = _classifier(_unit(images[known]), labels[known], 10)
    return _unit(images[logged]), labels[logged], _unit(test), answers, classifier


def _classifier(features: np.ndarray, labels: np.ndarray, epochs: int) -> np.ndarray:
    """Softmax without an intercept, by Adam: rate 0.1, weight decay 1e-6, batches of 128."""
    random, step = np.random.default_rng(0), 0
    weights, first, second = np.zeros((3, 10, features.shape[1]))
    for _ in range(epochs):
        for rows in np.split(random.permutation(len(labels)), range(128, len(labels), 128)):
            errors = softmax(features[rows] @ weights.T, axis=1) - np.eye(10)[labels[rows]]
            gradient, step = errors.T @ features[rows] / len(rows) + 1e-6 * weights, step + 1
            first, second = 0.9 * first + 0.1 * gradient, 0.999 * second + 0.001 * gradient**2
            weights -= 0.1 * first / (1 - 0.9**step) / (np.sqrt(second / (1 - 0.999**step)) + 1e-8)
    return weights


def _unit(images: np.ndarray) -> np.ndarray:
    features = images.astype(np.float32)
    return features / np.linalg.norm(features, axis=1, keepdims=True)


def _value(probabilities: np.ndarray, rewards: np.ndarray) -> float:
    return float((probabilities * rewards).sum(axis=1).mean())
