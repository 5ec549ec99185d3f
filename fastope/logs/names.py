"""Matching the columns that a request asks for with the columns that a table has."""

import re
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from difflib import get_close_matches

import numpy as np
import pyarrow as pa

from fastope.errors import InputError
from fastope.logs.arrays import take
from fastope.logs.arrow_types import is_nested, is_text
from fastope.logs.batch import MAX_ACTIONS, Kind, Request
from fastope.logs.fields import field_of, split_path

_NAMES_SHOWN = 30
_OPTIONS = {
    "reward": "the reward with --reward (or --cost)",
    "propensity": "the logger's probability with --propensity (a column, or a constant)",
    "target": "the new policy with --target (or --target-uniform, --target-action…)",
    "action": "the logged action with --action",
    "context": "the features with --context",
}


class MissingColumn(InputError):
    column = ""


@dataclass(frozen=True)
class Selection:
    # For each name of the request, the table's column, or the columns that it is spread over.
    sources: Mapping[str, str | tuple[str, ...]]
    # Every column to read, by the table's own name and in the table's order.
    kinds: Mapping[str, Kind]
    # For each name that is a nested field, its dotted path inside the table's column.
    paths: Mapping[str, str] = field(default_factory=dict)
    marks_absent: bool = False  # as in the request

    @property
    def names(self) -> list[str]:
        return list(self.kinds)

    @property
    def ids(self) -> frozenset[str]:
        """The request's names for the columns that a text format gives as they stand."""
        sources = self.sources.items()
        return frozenset(n for n, s in sources if isinstance(s, str) and self.kinds[s] is Kind.ID)

    def without(self, unwanted: frozenset[str]) -> "Selection":
        if unwanted.isdisjoint(self.sources):
            return self
        sources = {n: source for n, source in self.sources.items() if n not in unwanted}
        used = {n for s in sources.values() for n in ([s] if isinstance(s, str) else s)}
        kinds = {n: kind for n, kind in self.kinds.items() if n in used}
        return Selection(sources, kinds, {n: p for n, p in self.paths.items() if n in sources})

    def has_lists(self, is_list: Callable[[str], bool]) -> bool:
        """A nested field may be one."""
        sources = self.sources.values()
        return bool(self.paths) or any(not isinstance(s, str) or is_list(s) for s in sources)

    def assemble(self, column: Callable[[str], pa.Array]) -> dict[str, pa.Array]:
        """The columns of a Batch. `column` takes a table's name, as RecordBatch.column does."""
        columns = {
            name: column(source) if isinstance(source, str) else _stack(source, column)
            for name, source in self.sources.items()
        }
        for name, path in self.paths.items():
            columns[name] = field_of(
                columns[name], str(self.sources[name]), path, self.marks_absent
            )
        return columns


def select_columns(request: Request, names: Sequence[str], where: str) -> Selection:
    """Find the request's columns among `names`, the columns of the table called `where`."""
    if (selection := request.matched.get(key := tuple(names))) is None:
        selection = _selection(request, names, where)
        request.matched.clear()
        request.matched[key] = selection
    return selection


def select_typed(
    request: Request, names: Sequence[str], where: str, is_list: Callable[[str], bool]
) -> Selection:
    """The same, without the columns that only index lists if the others hold none."""
    selection = select_columns(request, names, where)
    lean = selection.without(request.indexes)
    return selection if lean is selection or lean.has_lists(is_list) else lean


def select_in(request: Request, schema: pa.Schema, where: str) -> Selection:
    return select_typed(request, schema.names, where, lambda n: is_nested(schema.field(n).type))


def _selection(request: Request, names: Sequence[str], where: str) -> Selection:
    sources: dict[str, str | tuple[str, ...]] = {}
    kinds: dict[str, Kind] = {}
    paths: dict[str, str] = {}
    for wanted, kind in request.columns.items():
        source = _whole_column(wanted, kind, names, where)
        if source is None and (nested := split_path(wanted, names)):
            sources[wanted], paths[wanted] = nested
            kinds.setdefault(nested[0], Kind.ANY)
        elif source is not None:
            sources[wanted] = source
            kinds |= dict.fromkeys([source] if isinstance(source, str) else source, kind)
        elif wanted not in request.optional:
            raise missing_column(wanted, names, where, _about_defaults(request, names))
    if request.everything:
        parents = {sources[name] for name in paths}
        others = [name for name in names if name not in kinds or name in parents]
        sources |= {name: name for name in others if name not in sources}
        kinds |= dict.fromkeys(others, Kind.ANY)
    _refuse_repeats(kinds, names, where)
    in_order = {name: kinds[name] for name in names if name in kinds}
    return Selection(sources, in_order, paths, request.marks_absent)


def find_column(
    wanted: str, kind: Kind, names: Sequence[str], where: str
) -> str | tuple[str, ...] | None:
    """The column that holds `wanted`, if only as a field, or those that it is spread over."""
    if (source := _whole_column(wanted, kind, names, where)) is not None:
        return source
    nested = split_path(wanted, names)
    return nested and nested[0]


def _whole_column(
    wanted: str, kind: Kind, names: Sequence[str], where: str
) -> str | tuple[str, ...] | None:
    if wanted in names:
        return wanted
    key = plain_name(wanted)
    alike = sorted({name for name in names if plain_name(name) == key})
    if len(alike) > 1:
        raise InputError(
            f"{where} has no column {wanted!r}, and {_listing(alike)} differ only in letter case "
            "or spaces. Name the one that you mean exactly."
        )
    if alike:
        return alike[0]
    return _spread(key, names, where) if kind is Kind.NUMBER else None


def missing_column(wanted: str, names: Sequence[str], where: str, advice: str = "") -> InputError:
    by_plain_name = {plain_name(name)[:200]: name for name in names[:5000]}
    key = plain_name(wanted)
    nearest = get_close_matches(key, by_plain_name, n=1) or [n for n in by_plain_name if key in n]
    hint = f" Did you mean {by_plain_name[nearest[0]][:80]!r}?" if nearest else ""
    present = f"Its columns are {_listing(names)}." if names else "It has no columns."
    error = MissingColumn(f"{where} has no column {wanted!r}.{hint}{advice} {present}")
    error.column = wanted
    return error


def _about_defaults(request: Request, names: Sequence[str]) -> str:
    """The options for every column that is asked for by its default name and is not there."""
    absent = [
        name
        for name in _OPTIONS
        if name in request.columns.keys() - request.optional
        and find_column(name, request.columns[name], names, "The log") is None
    ]
    return "".join(f" Name {_OPTIONS[name]}." for name in absent)


def plain_name(name: str) -> str:
    return name.strip().casefold()


def _spread(key: str, names: Sequence[str], where: str) -> tuple[str, ...] | None:
    """The columns p_0, p_1, ... for the key "p" or "p_*". With a star they may start at p_1."""
    before, star, after = key.partition("*")
    pattern = re.compile(
        f"{re.escape(before)}{'' if star else '[_.]?'}([0-9]{{1,9}}){re.escape(after)}"
    )
    matches = ((pattern.fullmatch(plain_name(name)), name) for name in names)
    found = sorted((int(match[1]), name) for match, name in matches if match)
    if not found or not (star or (found[0][0] == 0 and len(found) > 1)):
        return None
    numbers, columns = zip(*found, strict=True)
    first = min(numbers[0], 1)
    if numbers != tuple(range(first, first + len(numbers))):
        raise InputError(
            f"{where}: the columns that match {key!r} must be numbered from 0 or 1 with no gap or "
            f"repeat. They are {_listing(columns)}."
        )
    if len(columns) > MAX_ACTIONS:
        raise InputError(
            f"{where}: {key!r} matches more than the limit of {MAX_ACTIONS:,} columns."
        )
    return columns


def _refuse_repeats(used: Mapping[str, Kind], names: Sequence[str], where: str) -> None:
    for name, count in Counter(names).items():
        if count > 1 and name in used:
            raise InputError(f"{where} has {count} columns named {name!r}. Rename or drop one.")


def _listing(names: Sequence[str]) -> str:
    shown = ", ".join(repr(name[:80]) for name in names[:_NAMES_SHOWN])
    more = len(names) - _NAMES_SHOWN
    return f"{shown} and {more:,} more" if more > 0 else shown


def _stack(names: Sequence[str], column: Callable[[str], pa.Array]) -> pa.Array:
    """One list for each row, out of one column for each position."""
    arrays = [column(name) for name in names]
    if len({array.type for array in arrays}) > 1 or pa.types.is_dictionary(arrays[0].type):
        arrays = _one_type(names, arrays)
    rows, width = len(arrays[0]), len(arrays)
    order = np.arange(rows * width, dtype=np.uint32).reshape(width, rows).T.ravel()
    return pa.FixedSizeListArray.from_arrays(take(pa.concat_arrays(arrays), order), width)


def _one_type(names: Sequence[str], arrays: Sequence[pa.Array]) -> list[pa.Array]:
    kind = pa.string() if any(is_text(array.type) for array in arrays) else pa.float64()
    try:
        return [array.cast(kind, safe=False) for array in arrays]
    except pa.ArrowException as error:
        raise InputError(f"The columns {_listing(names)} must all hold numbers.") from error
