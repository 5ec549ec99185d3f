"""What all policies share: how scores become probabilities and draws, and what is saved."""

import hashlib
import json
import random
from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from copy import copy
from dataclasses import replace
from functools import cached_property, partial
from numbers import Integral
from operator import iadd
from typing import Any, ClassVar, Self

import numpy as np

from fastope.errors import InputError, whole_number
from fastope.events.arrays import matrix_lists
from fastope.events.faults import Faults
from fastope.events.ids import Index, value_codes
from fastope.execution.fold import fold
from fastope.features.catalogue import load_catalogue
from fastope.features.columns import FeatureColumn, renamed
from fastope.features.encoding import Encoding, runs
from fastope.features.inputs import Candidates, CandidateSource, InputColumns, Inputs
from fastope.features.request import RowReader, read_candidates
from fastope.folds.draws import checked_seed
from fastope.kernels.softmax import draw_entry, mix_in_uniform, softmax_lists
from fastope.logs.batch import Request, Split
from fastope.logs.sources import open_log
from fastope.options.checks import names, number, one_name
from fastope.policies.archive import Arrays, Saved, save_policy
from fastope.policies.fingerprint import TrainingHistory
from fastope.storage import FilePath

MAX_POLICY_ACTIONS = 10_000  # that a row is offered when it lists no candidates
_VALUES_AT_ONCE = 2**19
_ROW_TYPES = (list, tuple, np.ndarray)
# The system's own randomness: forked workers, and programs that seed `random`, do not share draws.
_FRESH = random.SystemRandom()

ActionId = int | str


class Policy(ABC):
    """Scores each candidate of a row, and plays the softmax of the scores or, in a share `explore`
    of rows, any candidate with equal probability.

    A family gives `scores`, `model` and `from_model`.
    """

    family: ClassVar[str]
    takes_any_columns = False  # as one does that was made from a bare matrix

    def __init__(
        self,
        encoding: Encoding,
        *,
        actions: Sequence[ActionId] | None = None,
        source: CandidateSource | None = None,
        explore: float = 0.0,
        history: TrainingHistory | None = None,
    ) -> None:
        """`actions` is None where a catalogue or the rows bring the items."""
        self.encoding, self.source = encoding, source or CandidateSource()
        self.fixed_actions = None if actions is None else action_ids(actions)
        self.explore = number("explore", explore, 0, 1)
        self.history = history or TrainingHistory()

    @abstractmethod
    def scores(self, inputs: Inputs) -> np.ndarray:
        """A new float64 for each entry of `inputs.candidates`; −∞ if only exploring may play it."""

    @abstractmethod
    def model(self) -> Saved:
        """The family's own parameters: JSON and arrays, by name."""

    @classmethod
    @abstractmethod
    def from_model(cls, header: dict[str, Any], arrays: Arrays, **common: Any) -> Self:
        """Undoes `model`. `common` holds the arguments of `Policy`. Damage raises ValueError."""

    def act(
        self,
        context: Any = None,
        candidates: Any = None,
        *,
        k: int | None = None,
        seed: int | None = None,
    ) -> tuple[Any, Any]:
        """Choose for one request. Threads may call it at once.

        Parameters
        ----------
        context
            A dict by column name, or all the context's values in order.
        candidates
            The ids on offer, or dicts of an id and its features. By default, all the actions.
        k
            Draw a list of up to this many distinct candidates.
        seed
            Repeats a draw, for tests. By default each call draws afresh.

        Returns
        -------
        The action and its propensity. With `k`, a list of each, in which a propensity is
        conditional on the slots above it.

        Examples
        --------
        >>> policy = fastope.SoftmaxPolicy([[90, 0], [0, 90], [0, 0]], actions=["a", "b", "c"])
        >>> policy.act([0.1, 2.0], candidates=["b", "c"])
        ('b', 1.0)
        """
        if candidates is None:
            ids: Sequence[Any] = self.offered_by_default
            scores = self._request_scores(context, None)
        else:
            ids, offered = read_candidates(self.source, candidates)
            scores = self._request_scores(context, offered)
        uniform = (_FRESH if seed is None else random.Random(checked_seed(seed))).random
        offsets, actions, propensities = np.array((0, len(ids))), [], []
        for _ in range(1 if k is None else min(whole_number("k", k, 1, 2**31), len(ids))):
            chances = self.list_probabilities(scores, offsets)
            place = draw_entry(chances, uniform())
            actions.append(ids[place])
            propensities.append(chances.item(place))
            scores[place] = np.nan
        return (actions[0], propensities[0]) if k is None else (actions, propensities)

    def probabilities(self, contexts: Any, *, context: Any = None) -> np.ndarray:
        """(rows, actions) when every action is on offer, for a matrix of contexts or for any log
        that has their columns. For rows with candidates, use `fastope.predict`.
        """
        columns = self.input_columns(context, None)
        log = open_log(self.as_table(contexts, columns))
        pieces = fold(partial(self._split_probabilities, columns), log, iadd)
        return np.concatenate(pieces or [np.empty((0, len(self.actions)))])

    def with_items(self, items: Any, *, filesystem: Any = None) -> Self:
        """A copy with the items of this file or frame added, in place of any with their ids."""
        if (own := self.source.catalogue) is None:
            raise InputError("This policy was learned without items, so it cannot take any.")
        more = load_catalogue(
            items, self.source.id_name, columns=own.columns, filesystem=filesystem
        )
        return self.changed(source=replace(self.source, catalogue=own.updated(more)))

    def save(self, path: FilePath) -> None:
        """Write a file that `fastope.load_policy` reads."""
        save_policy(self, path)

    @cached_property
    def actions(self) -> tuple[ActionId, ...]:
        catalogue = self.source.catalogue
        return self.fixed_actions or tuple(catalogue.ids.to_pylist() if catalogue else ())

    @property
    def feature_names(self) -> list[str]:
        return self.encoding.feature_names()

    @cached_property
    def digest(self) -> str:
        """Equal for policies that choose alike."""
        described, arrays = self._digested()
        if self.explore:
            described = [*described, self.explore]
        arrays += self.encoding.tables or ()
        if catalogue := self.source.catalogue:
            arrays += (catalogue.codes, *catalogue.values)
        content = hashlib.sha256(json.dumps(described).encode())
        for array in arrays:
            content.update(array.tobytes())
        return content.hexdigest()[:32]

    def changed(self, **attributes: Any) -> Self:
        other = copy(self)
        for name in list(vars(other)):
            if isinstance(getattr(type(self), name, None), cached_property):
                delattr(other, name)
        vars(other).update(attributes)
        return other

    @cached_property
    def offered_by_default(self) -> tuple[ActionId, ...]:
        if self.source.fields or len(self.source.catalogue or ()) > MAX_POLICY_ACTIONS:
            raise InputError(
                "Name the candidates on offer with --candidates. A policy needs them where they "
                f"bring their own features, or where there are over {MAX_POLICY_ACTIONS:,} items."
            )
        return self.actions

    @cached_property
    def action_codes(self) -> np.ndarray:
        return value_codes(self.offered_by_default)

    @cached_property
    def action_index(self) -> Index:
        return Index(self.action_codes)

    def rows_for(self, inputs: Inputs, values: int) -> int:
        """How many rows like these take about so many values to score."""
        offered = inputs.candidates
        entries = len(offered.codes) / max(inputs.rows, 1) if offered else len(self.actions)
        return max(1, int(values / self._row_values(entries)))

    def with_candidates(self, inputs: Inputs) -> Inputs:
        """Rows that list no candidates get all the actions."""
        if inputs.candidates is not None:
            return inputs
        return inputs._replace(candidates=self.source.every(self.action_codes, inputs.rows))

    def input_columns(self, context: Any, candidates: str | None) -> InputColumns:
        """How to read a table with these columns. `context` is None for the policy's own."""
        if candidates is None:
            _ = self.offered_by_default
        own = self.encoding.columns
        return InputColumns(
            own if context is None else self._context_columns(names("context", context)),
            replace(self.source, column=one_name("candidates", candidates)),
        )

    def as_table(self, contexts: Any, inputs: InputColumns) -> Any:
        """A matrix as a table of the context's columns. Anything else stays as it is."""
        columns = inputs.context
        if isinstance(contexts, list) and contexts and isinstance(contexts[0], _ROW_TYPES):
            if len(columns) == 1:
                return {columns[0].name: contexts}
            contexts = np.array(contexts, object)
        if not isinstance(contexts, np.ndarray) or contexts.dtype.names:
            return contexts
        ends = np.cumsum([0, *(column.width for column in columns)])
        if contexts.shape[1:] != (ends[-1],):
            raise InputError(f"contexts must be (rows, {ends[-1]}), not {contexts.shape}.")
        return {
            column.name: contexts[:, start:stop] if column.holds == "list" else contexts[:, start]
            for column, start, stop in zip(columns, ends, ends[1:], strict=False)
        }

    def offsets(self, inputs: Inputs) -> np.ndarray:
        """Where each row's entries start in `batch_scores`, and where the last ends."""
        if inputs.candidates is not None:
            return inputs.candidates.offsets
        return np.arange(0, inputs.rows * len(self.actions) + 1, len(self.actions))

    def batch_scores(self, inputs: Inputs) -> np.ndarray:
        """Of each row's candidates or, if it lists none, of all the actions."""
        pieces = map(inputs.take, runs(inputs.rows, self.rows_for(inputs, _VALUES_AT_ONCE)))
        return np.concatenate([np.empty(0), *map(self.scores, map(self.with_candidates, pieces))])

    def list_probabilities(self, scores: np.ndarray, offsets: np.ndarray) -> np.ndarray:
        """For lists of scores, in which NaN marks a candidate that is no longer on offer."""
        chances = np.empty(scores.size)
        self._choose(scores, offsets, chances)
        mix_in_uniform(scores, offsets, self.explore, chances)
        return chances

    def batch_probabilities(self, inputs: Inputs) -> np.ndarray:
        """Laid out as `batch_scores`."""
        return self.list_probabilities(self.batch_scores(inputs), self.offsets(inputs))

    def probabilities_at(self, inputs: Inputs, places: np.ndarray) -> np.ndarray:
        """Of one action in each row that lists no candidates; 0 for a place outside them."""
        return matrix_lists(self.batch_probabilities(inputs).reshape(inputs.rows, -1)).at(places)

    def _choose(self, scores: np.ndarray, offsets: np.ndarray, out: np.ndarray) -> None:
        """The probabilities before exploring."""
        softmax_lists(scores, offsets, out)

    def _request_scores(self, context: Any, offered: Candidates | None) -> np.ndarray:
        inputs = Inputs(1, self._row_reader.contexts([context]), offered)
        return self.scores(self.with_candidates(inputs))

    def _row_values(self, candidates: float) -> float:
        """About how many numbers it takes to score a row with so many."""
        item_width = sum(column.width for column in self.source.item_columns)
        return self.encoding.compact_width + candidates * (4 + item_width)

    @cached_property
    def _row_reader(self) -> RowReader:
        return RowReader(self.encoding.columns)

    def _context_columns(self, given: Sequence[str]) -> tuple[FeatureColumn, ...]:
        return renamed(self.encoding.columns, given)

    def _digested(self) -> tuple[list[Any], tuple[np.ndarray, ...]]:
        header, arrays = self.model()
        return [self.family, header, self.fixed_actions], tuple(arrays.values())

    def _split_probabilities(self, columns: InputColumns, split: Split) -> list[np.ndarray]:
        return [
            self.batch_probabilities(columns.read(Faults(batch))).reshape(batch.rows, -1)
            for batch in split.batches(Request(columns.kinds()))
            if batch.rows
        ]


def action_ids(given: Iterable[Any]) -> tuple[ActionId, ...]:
    listed = list(given) if isinstance(given, Iterable) and not isinstance(given, str) else []
    if listed and all(isinstance(each, Integral) and abs(int(each)) < 2**63 for each in listed):
        actions: tuple[ActionId, ...] = tuple(map(int, listed))
    elif listed and all(isinstance(each, str) for each in listed):
        actions = tuple(map(str, listed))
    else:
        raise InputError(f"actions takes a list of integers or of strings, not {given!r:.60}.")
    if len(np.unique(value_codes(actions))) < len(actions):
        raise InputError("actions names an action twice.")
    return actions
