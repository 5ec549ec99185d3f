"""Examples that are read one by one: slots, slates, continuous actions, and `vw --json`.

The functions that parse one raise ValueError with the cause, and `parsed` adds the place.
"""

import json
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from fastope.errors import InputError
from fastope.logs.batch import MAX_ACTIONS
from fastope.logs.text.vw.dialects import Dialect, json_label, shared_features
from fastope.logs.text.vw.hashing import Features, hashed_candidates, hashed_contexts

Makers = dict[str, Callable[[], pa.Array]]


class Record(NamedTuple):
    """One example. With slots the fields are lists by slot, but for the cost of a slate."""

    action: Any = None  # None without a label
    cost: Any = None
    propensity: Any = None
    actions: Any = None  # how many were on offer
    shared: Any = None  # its features, as text or as a JSON object
    candidates: Sequence[Any] = ()  # each action's features


class Slot(NamedTuple):
    action: int | None = None
    propensity: float | None = None
    cost: float | None = None
    offered: Sequence[int] = ()  # the actions that it may show, if not all


def record_columns(
    records: Sequence[Record], dialect: Dialect, features: Callable[[Any], Features]
) -> Makers:
    def column(values: Callable[[Record], Any], kind: pa.DataType, by_slot: bool) -> Any:
        return lambda: pa.array(map(values, records), pa.list_(kind) if by_slot else kind)

    by_slot, real, whole = dialect.has_slots, pa.float64(), pa.int64()
    makers = {
        "cost": column(lambda r: r.cost, real, dialect.label == "ccb"),
        "propensity": column(lambda r: r.propensity, real, by_slot),
        "action": column(lambda r: r.action, real if dialect.label == "ca" else whole, by_slot),
    }
    if by_slot or dialect.label == "cb_adf":
        makers["actions"] = column(lambda r: r.actions, whole, by_slot)
        makers["uniform"] = column(lambda r: _inverse(r.actions), real, by_slot)
    makers["context"] = lambda: hashed_contexts((features(r.shared) for r in records), len(records))
    if dialect.label == "cb_adf":
        makers["candidates"] = lambda: hashed_candidates(
            np.array([len(r.candidates) for r in records], np.int64),
            (features(action) for r in records for action in r.candidates),
        )
    return makers


def parse_ca_line(line: str) -> Record:
    words, features = _label_words(line)
    if words in ([], ["ca"]):
        return Record()
    if words[0] != "ca" or len(words) != 2 or words[1].count(":") != 2:
        raise ValueError("a label must be ca action:cost:density")
    action, cost, density = map(float, words[1].split(":"))
    return Record(action, cost, density, shared=features)


def parse_slot_lines(lines: Sequence[str], label: str) -> Record:
    """A ccb or slates example."""
    shared, cost, slot_ids = None, None, []
    slots: list[Slot] = []
    for place, line in enumerate(lines):
        words, features = _label_words(line)
        match label, words:
            case ("ccb", ["ccb", "shared"]) | ("slates", ["slates", "shared"]) if not place:
                shared = features
            case "slates", ["slates", "shared", value] if not place:
                shared, cost = features, float(value)
            case "ccb", ["ccb", "action"] if not slots:
                slot_ids.append(0)
            case "slates", ["slates", "action", slot_id] if not slots:
                slot_ids.append(int(slot_id))
            case _, [word, "slot", *rest] if word == label:
                slots.append(_text_slot(rest, label))
            case _:
                raise ValueError(
                    f"{' '.join(words)[:80]!r} is not the label of a {label} shared, action or "
                    "slot line, in that order. Is a blank line missing?"
                )
    if label == "ccb":
        return _ccb(slots, len(slot_ids), shared)
    return _slate(slots, _sizes(slot_ids, slots), cost, shared)


def parse_json(text: str, dialect: Dialect) -> Record:
    line = json.loads(text, parse_int=float, strict=False)
    if (label := json_label(line)) not in (dialect.label, None):
        raise ValueError(f"it is one of {label}")
    shared = shared_features(line)
    candidates = shared.get("_multi") or []
    if label == "ca" and "_label_ca" in line:
        action, cost, density = (line["_label_ca"][k] for k in ("action", "cost", "pdf_value"))
        return Record(float(action), float(cost), float(density), shared=shared)
    if label in ("cb", "cb_adf"):
        return _json_cb(line, candidates)
    if label not in ("ccb", "slates"):
        return Record()
    described = shared.get("_slots") or []
    outcomes = line.get("_outcomes") or described
    if described and len(described) != len(outcomes):
        raise ValueError(f"it has {len(described)} slots and {len(outcomes)} outcomes")
    slots = list(map(_json_slot, outcomes, described or [{}] * len(outcomes)))
    ranked = [len(_listed(outcome.get("_a"))) for outcome in outcomes]
    if label == "ccb":
        return _ccb(slots, len(candidates) or ranked[0], shared)
    slot_ids = [_whole(action["_slot_id"]) for action in candidates]
    sizes = _sizes(slot_ids, slots) if slot_ids else ranked
    return _slate(slots, sizes, _number(line.get("_label_cost")), shared)


def _ccb(slots: Sequence[Slot], actions: int, shared: Any) -> Record:
    """An action that one slot shows is not on offer to the next."""
    _check_sizes(len(slots), actions)
    shown: set[int] = set()
    counts = []
    for slot in slots:
        offered = set(slot.offered) or range(actions)
        counts.append(len(set(offered) - shown) if slot.offered else actions - len(shown))
        if slot.action is not None:
            if slot.action in shown or slot.action not in offered or slot.action >= actions:
                raise ValueError(f"action {slot.action} was not on offer in slot {len(counts)}")
            shown.add(slot.action)
    if not shown:
        return Record()
    chosen, propensities, costs, _ = map(list, zip(*slots, strict=True))
    return Record(chosen, costs, propensities, counts, shared)


def _slate(slots: Sequence[Slot], sizes: list[int], cost: float | None, shared: Any) -> Record:
    """Each slot has actions of its own, which count from 0."""
    _check_sizes(len(slots), sum(sizes))
    if all(slot.action is None for slot in slots):
        return Record()
    for number, (slot, size) in enumerate(zip(slots, sizes, strict=True), 1):
        if slot.action is not None and not 0 <= slot.action < size:
            raise ValueError(f"action {slot.action} was not on offer in slot {number}")
    return Record([s.action for s in slots], cost, [s.propensity for s in slots], sizes, shared)


def _sizes(slot_ids: list[int], slots: Sequence[Slot]) -> list[int]:
    counts = Counter(slot_ids)
    return [counts[slot] for slot in range(len(slots))]


def _check_sizes(slots: int, actions: int) -> None:
    if not slots:
        raise ValueError("it has no slot")
    if max(slots, actions) > MAX_ACTIONS:
        raise ValueError(f"it has more than the limit of {MAX_ACTIONS:,} actions")


def _text_slot(words: list[str], label: str) -> Slot:
    """The first outcome is the logged one. ccb may add a list of the actions on offer."""
    outcome = words.pop(0).partition(",")[0].split(":") if words and ":" in words[0] else []
    if label == "slates" and not words and len(outcome) in (0, 2):
        return Slot(int(outcome[0]), float(outcome[1])) if outcome else Slot()
    if label == "ccb" and len(words) <= 1 and len(outcome) in (0, 3):
        slot = Slot(int(outcome[0]), float(outcome[2]), float(outcome[1])) if outcome else Slot()
        return slot._replace(offered=[int(k) for word in words for k in word.split(",")])
    form = "action:cost:probability" if label == "ccb" else "action:probability"
    raise ValueError(f"a slot's label must be {form}")


def _json_slot(outcome: dict[str, Any], described: dict[str, Any]) -> Slot:
    offered = list(map(_whole, described.get("_inc") or ()))
    actions, chances = _listed(outcome.get("_a")), _listed(outcome.get("_p"))
    if not actions:
        return Slot(offered=offered)
    propensity = float(chances[0]) if chances else None
    return Slot(_whole(actions[0]), propensity, _number(outcome.get("_label_cost")), offered)


def _json_cb(line: dict[str, Any], candidates: list[Any]) -> Record:
    """A label stands in the logged action's own object, or at the top with its index."""
    found = [(place, _cb_label(action)) for place, action in enumerate(candidates)]
    labels = [(place, *label[1:]) for place, label in found if label]
    if top := _cb_label(line):
        has_index = candidates and "_labelIndex" in line
        labels.append((_whole(line["_labelIndex"]) if has_index else _whole(top[0]) - 1, *top[1:]))
    if len(labels) > 1:
        raise ValueError("it has two labels")
    if labels and not 0 <= labels[0][0] < (len(candidates) or 2**53):
        raise ValueError("its label names no action of its own")
    action, cost, propensity = labels[0] if labels else (None, None, None)
    return Record(action, cost, propensity, len(candidates) or None, line, candidates)


def _cb_label(fields: dict[str, Any]) -> tuple[Any, float | None, float] | None:
    label = fields.get("_label")
    if isinstance(label, str):
        outcomes = [word.split(":") for word in label.split() if word != "shared"]
        if any(len(outcome) != 3 for outcome in outcomes) or len(outcomes) > 1:
            raise ValueError("a _label must be action:cost:probability")
        return (outcomes[0][0], float(outcomes[0][1]), float(outcomes[0][2])) if outcomes else None
    if label is None:
        label = {key[7:]: value for key, value in fields.items() if key.startswith("_label_")}
    label = {key.lower(): value for key, value in label.items()}
    if not label:
        return None
    return label.get("action"), _number(label.get("cost")), float(label["probability"])


def _label_words(line: str) -> tuple[list[str], str]:
    """The words before the first bar, but for a tag, and the features."""
    head, bar, features = line.partition("|")
    words = head.split()
    if words and words[-1].startswith("'"):
        words.pop()
    elif bar and len(words) > 2 and not head[-1].isspace() and words[-1][0].isalpha():
        words.pop()  # a word that touches the bar is a tag too
    return words, bar + features


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [] if value is None else [value]


def _number(value: Any) -> float | None:
    return None if value is None else float(value)


def _whole(value: Any) -> int:
    if not float(value).is_integer():
        raise ValueError(f"{value!r} is no whole number")
    return int(float(value))


def _inverse(counts: Any) -> Any:
    return list(map(_inverse, counts)) if isinstance(counts, list) else counts and 1 / counts


def parsed(parse: Callable[[], Record], where: Callable[[], str], label: str) -> Record:
    try:
        return parse()
    except KeyError as error:
        cause = f"it lacks the key {error}"
    except (AttributeError, IndexError, TypeError, RecursionError, OverflowError):
        cause = "a value has the wrong type"
    except ValueError as error:
        cause = str(error)[:300].rstrip(".")
    cause += "" if cause.endswith("?") else "."
    raise InputError(
        f"{where()}: this is not an example of {label}, as the log's first is: {cause}"
    )
