"""Telling a Vowpal Wabbit log's kind of label from its first lines."""

import re
from typing import Any, NamedTuple

import numpy as np

from fastope.logs.text.blocks import TextFile
from fastope.logs.text.json_rows import decoded
from fastope.logs.text.vw.labels import Labels

_TEXT_LINES = 2000
_LABEL_WORD = re.compile(rb"^[ \t]*(ccb|slates|ca)\s", re.MULTILINE)
_DEFAULTS = {
    "cb_adf": {"item_candidates": "candidates"},
    "dsjson": {"item_candidates": "candidates"},
    "ccb": {"slate": "cascade", "actions_by_slot": "actions"},
    "slates": {"slate": "additive", "actions_by_slot": "actions"},
    "ca": {"density": "yes"},
}


class Dialect(NamedTuple):
    label: str  # cb, cb_adf, dsjson, ccb, slates or ca
    is_json: bool
    has_eval_labels: bool = False  # whether each line starts with the target's action

    @property
    def defaults(self) -> dict[str, str]:
        weight = {"weight": "weight"} if self.is_json else {}
        return {"cost": "cost", **weight, **_DEFAULTS.get(self.label, {})}

    @property
    def has_slots(self) -> bool:
        return self.label in ("ccb", "slates")


def detect_dialect(text: TextFile, is_json: bool) -> Dialect:
    data = bytes(text.head().data).lstrip()
    if is_json or data.startswith((b"{", b"[")):
        labels = (json_label(decoded(line.decode(errors="replace"))) for line in data.splitlines())
        return Dialect(next(filter(None, labels), "dsjson" if is_json else "cb"), True)
    head = text.head(lines=_TEXT_LINES)
    data = bytes(head.data).lstrip()
    # A line of ca may lack its label, word and all.
    if (word := _LABEL_WORD.search(data)) and (word[1] == b"ca" or not word.start()):
        return Dialect(word[1].decode(), False)
    return _cb_dialect(Labels(head))


def json_label(line: Any) -> str | None:
    """The kind of example that a line holds. None if it does not show."""
    if not isinstance(line, dict):
        return None
    shared = shared_features(line)
    if "_label_ca" in line or "pdf" in line:
        return "ca"
    if "_outcomes" in line or "_slots" in shared:
        actions = shared.get("_multi")
        first = actions[0] if isinstance(actions, list) and actions else None
        has_slot_id = isinstance(first, dict) and "_slot_id" in first
        return "slates" if has_slot_id or (first is None and "_label_cost" in line) else "ccb"
    if "_label_probability" in line and ("a" in line or "_multi" not in line):
        return "dsjson"
    if "_multi" in line:
        return "cb_adf"
    if "_label" in line or "_label_Probability" in line:
        return "cb"
    return "dsjson" if "_multi" in shared else None


def shared_features(line: dict[str, Any]) -> dict[str, Any]:
    """Decision Service JSON wraps in `c` what `vw --json` has at the top."""
    is_wrapped = isinstance(line.get("c"), dict) and not line.keys() & {"_multi", "_label"}
    return line["c"] if is_wrapped else line


def _cb_dialect(labels: Labels) -> Dialect:
    """cb_adf has shared lines, labels with id 0, or blocks of several lines with one label."""
    logged = np.flatnonzero(labels.is_logged)
    filled = ~labels.blank
    blocks = np.count_nonzero(filled & ~np.append(False, filled[:-1]))
    labelled = np.unique(labels.line[logged]).size
    lines = np.count_nonzero(filled)
    is_adf = (
        labels.shared.any()
        or "0" in labels.piece(logged, 0).unique().to_pylist()
        or (labelled < min(lines, 2 * blocks) and lines >= 1.5 * blocks)
    )
    after_bare = (labels.place[logged] == 1) & labels.is_bare[logged - 1]
    return Dialect("cb_adf" if is_adf else "cb", False, bool(logged.size and after_bare.all()))
