"""Logs of ranked lists, and their row terms from the formulas."""

import numpy as np

SLATES = "whole", "cascade", "independent", "additive", "position"
EXAMINATION = [1.0, 0.6, 0.4, 0.25]


def list_log(slate, rows=600, seed=0, low=0.0, high=1.0):
    """Lists of one to four slots. Each slot has its own two items."""
    rng = np.random.default_rng(seed)
    lengths = rng.integers(1, 5, rows)
    log = {name: [] for name in ("reward", "action", "propensity", "target", "ranking", "q", "m")}
    for length in lengths:
        p, t, second = *rng.uniform(0.25, 0.75, (2, length)), rng.random(length)
        second = second < p
        items = 2 * np.arange(length) + second
        reward = low + (high - low) * (rng.random(length) < 0.2 + 0.4 * second)
        other = (
            rng.permutation(items) if slate == "position" else items ^ (rng.random(length) < 0.5)
        )
        log["reward"].append(float(reward.mean()) if slate == "additive" else reward.tolist())
        log["action"].append(items.tolist())
        log["propensity"].append(np.where(second, p, 1 - p).tolist())
        log["target"].append(np.where(second, t, 1 - t).tolist())
        log["ranking"].append(other.tolist())
        log["q"].append(rng.uniform(low, high, length).tolist())
        log["m"].append(rng.uniform(low, high, length).tolist())
    return log | {"day": np.arange(rows) % 3, "user": np.arange(rows) // 2}


def options_of(slate):
    if slate == "position":
        return {"slate": slate, "examination": EXAMINATION, "target_action": "ranking"}
    return {"slate": slate}


def list_term(slate, row, weigh=lambda t, p: t / p, column="target"):
    p, r = np.array(row["propensity"]), np.array(row["reward"])
    t = (
        np.array(row["target"])
        if column == "target"
        else np.equal(row[column], row["action"]) * 1.0
    )
    if slate == "whole":
        return weigh(t.prod(), p.prod()) * r.sum()
    if slate == "cascade":
        return (weigh(t.cumprod(), p.cumprod()) * r).sum()
    if slate == "independent":
        return (weigh(t, p) * r).sum()
    if slate == "additive":
        return (weigh(t, p).sum() - len(p) + 1) * r
    moved = [EXAMINATION[row["ranking"].index(item)] for item in row["action"]]
    return (weigh(np.array(moved), np.array(EXAMINATION[: len(r)])) * r).sum()


def rows_of(log):
    return [dict(zip(log, values, strict=True)) for values in zip(*log.values(), strict=True)]


def list_terms(slate, log, **how):
    return np.array([list_term(slate, row, **how) for row in rows_of(log)])


def by_slot(log):
    """A row for each slot, shuffled."""
    rows = [
        {name: value[slot] if isinstance(value, list) else value for name, value in row.items()}
        | {"impression": f"i{number}", "position": slot + 1}
        for number, row in enumerate(rows_of(log))
        for slot in range(len(row["action"]))
    ]
    np.random.default_rng(0).shuffle(rows)
    return {name: [row[name] for row in rows] for name in rows[0]}
