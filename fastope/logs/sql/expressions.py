"""Checking a user's SQL, and finding the columns that it uses.

DuckDB parses the text, and prints the checked tree as the SQL that runs. So no text of the user's
is ever pasted into a query.
"""

import json
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cache
from typing import Any

from fastope.errors import InputError
from fastope.logs.duck import connection, first_line

MAX_CHARACTERS = 100_000
_MAX_NODES = 200_000  # with the derived columns that an expression uses written out

Node = dict[str, Any]

_OTHER_ROWS = "depends on other rows"
_UNSTABLE = "depends on chance, the clock or the session"
_REFUSED_SYNTAX = {
    "WINDOW": f"a window function {_OTHER_ROWS}",
    "SUBQUERY": f"a subquery {_OTHER_ROWS}",
    "STAR": "* and COLUMNS stand for no one column",
    "POSITIONAL_REFERENCE": "a column goes by its name, not its place",
    "PARAMETER": "a parameter has no value",
}
# SQL calls these without brackets, so they parse as columns.
_CLOCKS = {"current_date", "current_time", "current_timestamp", "localtime", "localtimestamp"}
# DuckDB's catalogue does not mark these, or not in every version.
_UNMARKED = re.compile(r"current_\w+|getvariable|version|json_\w*serialize_\w+")
_EQUALITIES = {"COMPARE_EQUAL", "COMPARE_NOTEQUAL", "COMPARE_IN", "COMPARE_NOT_IN"}
_NUMBER_OR_TRUTH = re.compile(r"(?i)-?(0|[1-9]\d*)(\.\d+)?|true|false")
_DATE = re.compile(r"\d{4}-\d\d?-\d\d?(?P<time>[ T]\d.*)?")


@dataclass(frozen=True)
class Expression:
    label: str  # for messages: the option and its text
    sql: str  # over the table `log`
    columns: frozenset[str]  # the log's, by their dotted names
    # The columns, derived or not, whose values matter to it beyond being null.
    values: frozenset[str]


class Parser:
    """Parses a job's expressions in order. Each may use the columns derived before it."""

    def __init__(self) -> None:
        # The name in SQL of each of the log's columns. SQL would take `t` and `T` for one.
        self.identifiers: dict[str, str] = {}
        # What the SQL shows of the types of columns, for a source that has none.
        self.compared_with_words: set[str] = set()
        self.compared_with_dates: set[str] = set()
        self._derived: dict[str, Node] = {}

    def parse(self, text: str, name: str | None = None) -> Expression:
        """The column `name`, or the condition if that is None."""
        shown = " ".join(text.split())
        shown = shown if len(shown) <= 80 else shown[:79] + "…"
        label = f'where "{shown}"' if name is None else f'derive {name}="{shown}"'
        try:
            tree = _parsed(text)
            _check(tree)
            tree = self._resolved(tree, frozenset())
            columns = self._note_columns(tree)
            sql = _printed(tree)
        except RecursionError:
            raise InputError(f"{label}: it is nested too deeply.") from None
        except InputError as error:
            raise InputError(f"{label}: {error}.") from None
        if name is not None:
            self._derived[name] = tree
        return Expression(label, sql, columns, frozenset(_values(tree)))

    def _resolved(self, node: Any, variables: frozenset[str]) -> Any:
        """With derived columns written out, and the others marked as the log's."""
        if isinstance(node, list):
            return [self._resolved(each, variables) for each in node]
        if not isinstance(node, dict):
            return node
        # With a constant on its right, an arrow takes a field of JSON.
        if node.get("class") == "LAMBDA" and node["expr"]["class"] != "CONSTANT":
            variables |= {path[0].lower() for path in _paths(node["lhs"])}
        if node.get("class") != "COLUMN_REF" or node["column_names"][0].lower() in variables:
            return {key: self._resolved(value, variables) for key, value in node.items()}
        name = ".".join(node["column_names"])
        if name in self._derived:
            return self._derived[name] | {"alias": node["alias"], "derived": name}
        if name not in self.identifiers:
            taken, identifier = {each.lower() for each in self.identifiers.values()}, name
            while identifier.lower() in taken:
                identifier += "_"
            self.identifiers[name] = identifier
        return node | {"column_names": ["log", self.identifiers[name]], "log_column": name}

    def _note_columns(self, tree: Node) -> frozenset[str]:
        columns = set()
        for count, node in enumerate(_nodes(tree)):
            if count > _MAX_NODES:
                raise InputError("it is too long, with the derived columns that it uses")
            if "log_column" in node:
                columns.add(node["log_column"])
            is_like = "~~" in node.get("function_name", "")
            is_equality = node["type"] in _EQUALITIES
            if not (is_like or node["type"].startswith("COMPARE_")):
                continue
            operands = list(_children(node))
            compared = {each["log_column"] for each in operands if "log_column" in each}
            for text in filter(None, map(_string, operands)):
                date = None if is_like else _DATE.fullmatch(text)
                if date and (date["time"] or not is_equality):
                    self.compared_with_dates |= compared
                elif is_like or (is_equality and not _NUMBER_OR_TRUTH.fullmatch(text)):
                    self.compared_with_words |= compared
        return frozenset(columns)


def _parsed(text: str) -> Node:
    if len(text) > MAX_CHARACTERS:
        raise InputError(f"it is longer than the limit of {MAX_CHARACTERS:,} characters")
    if "\0" in text or re.search("[\ud800-\udfff]", text):
        raise InputError("it holds bytes that are not text")
    parsed = _syntax(f"SELECT {text}")
    if parsed["error"]:
        raise InputError(first_line(parsed["error_message"]))
    first, *others = (statement["node"] for statement in parsed["statements"])
    bare = _syntax("SELECT 1")["statements"][0]["node"]
    is_bare = all(first.get(key) == bare[key] for key in bare if key != "select_list")
    if others or not is_bare or len(first["select_list"]) > 1 or first["select_list"][0]["alias"]:
        raise InputError("it must be one SQL expression, and nothing more")
    return first["select_list"][0]


def _syntax(query: str) -> Node:
    def without_places(node: Node) -> Node:
        return {key: value for key, value in node.items() if not key.startswith("query_location")}

    return json.loads(_call("json_serialize_sql", query), object_hook=without_places)


def _printed(tree: Node) -> str:
    def without_marks(node: Node) -> Node:
        return {key: value for key, value in node.items() if key not in ("log_column", "derived")}

    query = _syntax("SELECT 1")
    query["statements"][0]["node"]["select_list"] = [
        json.loads(json.dumps(tree), object_hook=without_marks)
    ]
    return _call("json_deserialize_sql", json.dumps(query)).removeprefix("SELECT ")


def _call(function: str, argument: str) -> str:
    return connection().execute(f"SELECT {function}(?::VARCHAR)", [argument]).fetchall()[0][0]


def _check(tree: Node) -> None:
    """Refuse whatever could give one row two values, in two runs or in two batches."""
    for node in _nodes(tree):
        if node["class"] in _REFUSED_SYNTAX:
            raise InputError(_REFUSED_SYNTAX[node["class"]])
        if (name := ".".join(node.get("column_names", ())).lower()) in _CLOCKS:
            raise InputError(f"{name} {_UNSTABLE}. Write the date out, as in '2025-03-01'")
        if name := node.get("function_name", "").lower():
            is_age_today = name == "age" and len(list(_children(node))) == 1
            if objection := _UNSTABLE if is_age_today else _objection(name):
                raise InputError(f"{name}() {objection}")


@cache
def _objection(function: str) -> str | None:
    kinds, is_stable, macros = _catalogue().get(function, ([], True, []))
    if "aggregate" in kinds or function in ("unnest", "unlist"):
        return "does not give one value for each row, from that row alone"
    if _UNMARKED.fullmatch(function) or not (is_stable or function == "error"):
        return _UNSTABLE
    for macro in macros:
        try:
            _check(_parsed(macro))
        except (InputError, RecursionError):
            return f"{_OTHER_ROWS}, the clock or the session"
    return None


@cache
def _catalogue() -> Mapping[str, tuple[list[str], bool, list[str]]]:
    """Overloads that depend on the time zone count as stable, since that is fixed."""
    query = """
        SELECT lower(function_name), list(function_type),
            coalesce(bool_or(stability = 'CONSISTENT'), true), list(macro_definition)
        FROM duckdb_functions() WHERE function_type IN ('scalar', 'aggregate', 'macro') GROUP BY 1
    """
    rows = connection().execute(query).fetchall()
    return {name: (kinds, stable, [*filter(None, macros)]) for name, kinds, stable, macros in rows}


def _children(parent: Node | list[Any]) -> Iterator[Node]:
    for value in parent.values() if isinstance(parent, dict) else parent:
        if isinstance(value, dict) and "class" in value:
            yield value
        elif isinstance(value, dict | list):
            yield from _children(value)


def _nodes(tree: Node) -> Iterator[Node]:
    yield tree
    for child in _children(tree):
        yield from _nodes(child)


def _values(tree: Node) -> Iterator[str]:
    yield from (tree[mark] for mark in ("log_column", "derived") if mark in tree)
    for child in _children(tree):
        is_name = "log_column" in child or "derived" in child
        if not (is_name and tree["type"] in ("OPERATOR_IS_NULL", "OPERATOR_IS_NOT_NULL")):
            yield from _values(child)


def _paths(tree: Node) -> list[list[str]]:
    return [node["column_names"] for node in _nodes(tree) if "column_names" in node]


def _string(node: Node) -> str | None:
    """The text of a quoted constant. DuckDB 1 calls it a value, and DuckDB 2 a literal."""
    if node["class"] != "CONSTANT":
        return None
    if "literal" in node:
        return node["literal"]["text"] if node["literal"]["kind"] == "STRING" else None
    return node["value"]["value"] if node["value"]["type"]["id"] == "VARCHAR" else None
