"""The problem behind a synthetic log: a finite population of contexts, as tables.

Every table has a row for each context and a column for each action. Contexts are equally likely,
so a policy's true value is a finite sum.
"""

from dataclasses import dataclass

import numpy as np

from fastope.options.simulation import SimulateOptions

COUNTRIES = ("BR", "DE", "FR", "US")


@dataclass(frozen=True)
class World:
    contexts: np.ndarray
    country: np.ndarray
    mean_reward: np.ndarray
    predicted: np.ndarray
    logger: np.ndarray
    targets: dict[str, np.ndarray]


def make_world(options: SimulateOptions) -> World:
    population, actions, features = options.population, options.actions, options.features
    rng = np.random.default_rng(options.world)
    contexts = rng.standard_normal((population, features)).astype(np.float32)
    country = np.arange(population) % len(COUNTRIES)

    def linear_scores() -> np.ndarray:
        return contexts @ rng.standard_normal((features, actions)) / np.sqrt(features)

    quality, habit, error = linear_scores(), linear_scores(), linear_scores()
    logger = _softmax(0.4 * quality + 0.6 * habit)
    logits = quality + _intercept(quality, logger, options.rate)
    mean_reward = _sigmoid(logits)
    # The target is worse in the first country, so that segments have something to show.
    skill = np.where(country == 0, -0.5, 2.0)[:, None]
    target = _softmax(skill * quality + 0.4 * habit + 0.3 * error)
    rival = _softmax(0.6 * habit - 0.4 * quality)
    blend = _blend(target, rival, logger, mean_reward)
    targets = {"target": target, "rival": rival, "blend": blend}
    return World(contexts, country, mean_reward, _sigmoid(logits + 0.3 * error), logger, targets)


def _blend(
    better: np.ndarray, worse: np.ndarray, logger: np.ndarray, mean_reward: np.ndarray
) -> np.ndarray:
    """The mixture of two policies whose value is nearest the logger's."""
    high, low, wanted = (_value(policy, mean_reward) for policy in (better, worse, logger))
    share = np.clip((wanted - low) / (high - low), 0, 1)
    return share * better + (1 - share) * worse


def _intercept(quality: np.ndarray, logger: np.ndarray, rate: float) -> float:
    """The shift of the logits at which the logger earns `rate`."""
    # Importing scipy.optimize would take longer than simulating a million rows.
    odds, low, high = np.exp(-quality), -50.0, 50.0
    for _ in range(55):
        middle = (low + high) / 2
        earned = _value(logger, 1 / (1 + odds * np.exp(-middle)))
        low, high = (middle, high) if earned < rate else (low, middle)
    return middle


def _value(policy: np.ndarray, mean_reward: np.ndarray) -> float:
    return float((policy * mean_reward).sum() / len(policy))


def _softmax(scores: np.ndarray) -> np.ndarray:
    weights = np.exp(scores - scores.max(axis=1, keepdims=True))
    return weights / weights.sum(axis=1, keepdims=True)


def _sigmoid(logits: np.ndarray) -> np.ndarray:
    return 1 / (1 + np.exp(-logits))
