"""How often does a learned policy mislead, in worlds that are built to make it?

python -m bench.learning_safety [--logs N]
"""

import numpy as np
from scipy.special import expit, softmax

import fastope
from bench.harness import Table, parser

ACTIONS = 4


def logged(random, contexts, logger, rates) -> dict[str, np.ndarray]:
    rows, action = np.arange(len(contexts)), random.multinomial(1, logger).argmax(axis=1)
    log = {"context": contexts, "action": action, "propensity": logger[rows, action]}
    return log | {"reward": random.random(len(rows)) < rates[rows, action]}


def noise(random, contexts) -> dict[str, np.ndarray]:
    even = np.full((len(contexts), ACTIONS), 1 / ACTIONS)
    return logged(random, contexts, even, 2 * even)


def picked(log, rows):
    return {name: values[rows] for name, values in log.items()}


def redelivered(random, contexts, **options) -> bool:
    rows = np.arange(len(contexts))
    log = picked(noise(random, contexts), random.permutation(np.r_[rows, rows[: len(rows) // 5]]))
    return fastope.learn(log, **options).certified_better


def seen_rows(random) -> bool:
    log = noise(random, random.integers(300, size=6000))
    policy = fastope.learn(log, categorical="context").policy
    part = picked(log, random.permutation(6000)[:4000])
    return fastope.evaluate(part, target=policy).targets["policy"].verdict == "better"


def successor(random) -> bool:
    contexts, tastes = random.standard_normal((24_000, 3)), random.standard_normal((2, 3, ACTIONS))
    old, new = expit(contexts @ tastes)
    even = np.full((4000, ACTIONS), 1 / ACTIONS)
    policy = fastope.learn(logged(random, contexts[:4000], even, old)).policy
    log = logged(random, contexts, policy.probabilities(contexts), new)
    log["target"] = log["action"] == new.argmax(axis=1)
    return fastope.evaluate(log).targets["target"].lift.value < 0


def good_logger(random) -> bool:
    scores = random.standard_normal((5000, ACTIONS))  # which the context does not show
    log = logged(random, random.random((5000, 3)), softmax(1.5 * scores, axis=1), expit(scores))
    return not fastope.learn(log).looks_worse


WORLDS = {
    "Noise, 20% of rows twice, distinct contexts: certified better": lambda random: redelivered(
        random, random.standard_normal((3000, 400))
    ),
    "Noise, 20% of rows twice, 1,000 contexts: certified better": lambda random: redelivered(
        random, random.integers(1000, size=10_000), categorical="context"
    ),
    "Noise, a shuffled part of the training rows: better": seen_rows,
    "On the default policy's log, a better successor looks worse": successor,
    "A policy a quarter worse than its logger would be saved": good_logger,
}


def main() -> None:
    arguments = parser(__doc__)
    arguments.add_argument("--logs", type=int, default=100)
    logs, table = arguments.parse_args().logs, Table("World and fault", "Logs", "Misled")
    for name, misleads in WORLDS.items():
        table.row(name, logs, sum(misleads(np.random.default_rng(seed)) for seed in range(logs)))


if __name__ == "__main__":
    main()
