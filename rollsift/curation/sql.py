"""DuckDB without access to files or the network, and its syntax trees."""

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from functools import cache
from typing import Any

import pyarrow as pa

from rollsift.data import arrow_types, columns
from rollsift.errors import UserError

_SHUT_IN = {
    **dict.fromkeys(("autoinstall_known_extensions", "autoload_known_extensions"), False),
    **dict.fromkeys(("enable_external_access", "python_enable_replacements"), False),
    "threads": 1,
}
_ANYWHERE_ALIKE = "SET GLOBAL TimeZone = 'UTC'; SET GLOBAL Calendar = 'gregorian'"
_BY_THE_CLOCK = re.compile(
    r"now|today|ago|transaction_timestamp|pg_\w+_time|(get_)?current_(local)?(date|time|timestamp)"
    r"|localtime(stamp)?"
)
_HOLDS_JSON = re.compile(r"\bJSON([\[,)]|$)")  # in the name of a type
_DEEPEST = 200  # levels of an expression, well within Python's limit on recursion
Node = dict[str, Any]  # of DuckDB's syntax tree


def parse(clause: str, label: str) -> Node:
    """Returns the tree of a SELECT with this clause, or an empty one if there is more than that."""
    (text,) = _ask("SELECT json_serialize_sql(?::VARCHAR)", f"SELECT 1 {clause}")
    too_deep = refusal(label, f"it is nested more than {_DEEPEST} deep")
    try:
        tree = json.loads(text)
    except RecursionError:
        raise too_deep from None
    if tree["error"]:
        raise refusal(label, tree["error_message"])
    node, *more = (statement["node"] for statement in tree["statements"])
    if max(map(_depth, children(node)), default=0) > _DEEPEST:
        raise too_deep
    return {} if more or "where_clause" not in node else node


def to_text(bare: Node, expression: Node) -> str:
    whole = {"statements": [{"node": bare | {"where_clause": expression}}], "error": False}
    (sql,) = _ask("SELECT json_deserialize_sql(?::JSON)", json.dumps(whole))
    return sql.removeprefix("SELECT 1 WHERE ")


def replace(node: Node, other: Node) -> None:
    """Makes a node another expression, in place."""
    alias = node["alias"]
    node.clear()
    node.update(other, alias=alias)


def quoted(text: str, mark: str = '"') -> str:
    return mark + text.replace(mark, mark * 2) + mark


def subscripts(keys: Sequence[str | int]) -> str:
    return "".join("[" + (quoted(k, "'") if isinstance(k, str) else str(k)) + "]" for k in keys)


def select(query: str, given: Mapping[str, pa.Array], keeps_json: bool = False) -> pa.RecordBatch:
    """Returns the result of what follows SELECT, where the table `rows` has these columns.

    DuckDB gives JSON as text. With `keeps_json`, a last column that holds some comes as JSON.
    """
    with database().cursor() as cursor:
        cursor.register("rows", pa.table(given))
        result = cursor.sql(f"SELECT {query}")
        *others, kind = map(str, result.types)
        if not (keeps_json and _HOLDS_JSON.search(kind)):
            return columns.one_batch(result.to_arrow_table())
        if not kind.startswith("JSON"):  # Arrow would not show which of an object's texts are JSON
            *kept, last = (f"#{n + 1}" for n in range(len(result.types)))
            result = result.select(", ".join([*kept, f"to_json({last})"]))
        found = columns.one_batch(result.to_arrow_table())
        values = arrow_types.change_leaves(found[len(others)], as_json)
        return found.set_column(len(others), "json", values)


def as_json(texts: pa.Array) -> pa.Array:
    """Gives the JSON type back to JSON that DuckDB gave as text."""
    return pa.ExtensionArray.from_storage(arrow_types.JSON, texts.cast(pa.string()))


def refusal(label: str, cause: str) -> UserError:
    return UserError(f"{label} cannot be used: {cause}")


def children(node: Node) -> Iterator[Node]:
    inner = list(node.values())[::-1]
    while inner:
        if isinstance(each := inner.pop(), dict) and "class" in each:
            yield each
        elif isinstance(each, dict | list):
            inner += list(each.values() if isinstance(each, dict) else each)[::-1]


def walk(node: Node) -> Iterator[Node]:
    yield node
    for child in children(node):
        yield from walk(child)


def _depth(node: Node) -> int:
    depth, level = 0, [node]
    while level:
        depth, level = depth + 1, [child for each in level for child in children(each)]
    return depth


def reads_the_clock(node: Node) -> bool:
    """Returns whether a node depends on the time.

    SQL's `current_date` and its like have no brackets, and so are parsed as columns.
    """
    if node["class"] == "COLUMN_REF":
        name = ".".join(node["column_names"]).lower()
        return name.startswith(("current_", "local")) and bool(_BY_THE_CLOCK.fullmatch(name))
    name = node.get("function_name", "").lower()
    return bool(_BY_THE_CLOCK.fullmatch(name)) or (name == "age" and len([*children(node)]) == 1)


def takes_text(function: str) -> bool:
    """Returns whether its first argument can be text, and cannot be a number."""
    kinds = _first_arguments(function)
    return "VARCHAR" in kinds and not kinds & {"DOUBLE", "ANY"}


def takes_numbers(function: str) -> bool:
    return "DOUBLE" in _first_arguments(function)


@cache
def _first_arguments(function: str) -> set[str]:
    query = "SELECT parameter_types[1] FROM duckdb_functions() WHERE function_name = lower(?)"
    return set(_ask(query, function))


def _ask(query: str, argument: str) -> list[Any]:
    with database().cursor() as cursor:
        return [value for (value,) in cursor.execute(query, [argument]).fetchall()]


@cache
def database() -> Any:
    """Returns the process's database, on which each use opens and closes a cursor.

    A connection that a thread kept would be closed as that ends, which aborts a Python that is
    ending too.
    """
    import duckdb  # which most runs do without

    connection = duckdb.connect(config=dict(_SHUT_IN))
    connection.execute(f"{_ANYWHERE_ALIKE}; SET lock_configuration = true")
    return connection
