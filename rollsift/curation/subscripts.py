"""Reads a[1]['key'] alike from typed values and from JSON.

Out of JSON, DuckDB's own subscripts count from 0 and leave the quotes on text.
"""

import json
from collections.abc import Iterator, Mapping
from functools import cache

import pyarrow as pa
import pyarrow.compute as pc

from rollsift.curation import sql
from rollsift.curation.sql import Node
from rollsift.curation.uses import Keys, without_subscripts
from rollsift.data import arrow_types
from rollsift.data.conversion import retyped


def extract(values: pa.Array, keys: Keys) -> pa.Array:
    """Returns the part that the keys name, which is JSON if it comes out of JSON.

    In JSON or in a list, a part that no row has is null, since another batch may have it.
    """
    may_vary = arrow_types.holds(values.type, arrow_types.is_json)
    may_vary |= arrow_types.innermost(values.type) == pa.null()
    for key in keys:
        kind = values.type
        if kind == pa.null():
            break
        if arrow_types.is_json(kind):
            found = sql.select(f"nullif({_in_json(key)}::VARCHAR, 'null') FROM rows", {"j": values})
            values = sql.as_json(found[0])
        elif arrow_types.is_list(kind) and isinstance(key, int):
            lengths, may_vary = arrow_types.lengths_of(values), True
            places = arrow_types.starts_of(lengths) + (key - 1 if key > 0 else lengths + key)
            is_beyond = (lengths < abs(key)) | (key == 0)
            values = arrow_types.items_of(values).take(pa.array(places, mask=is_beyond))
        elif (name := _field_name(kind, key)) is not None:
            values = values.flatten()[kind.names.index(name)]
        elif may_vary and not (
            pa.types.is_map(kind) or (arrow_types.is_text(kind) and isinstance(key, int))
        ):
            values = pa.nulls(len(values))
        else:
            values = sql.select(f"field{sql.subscripts([key])} FROM rows", {"field": values})[0]
    return values


def _field_name(kind: pa.DataType, key: str | int) -> str | None:
    """Returns the name of a struct's field, which a key may give in any case."""
    if not (pa.types.is_struct(kind) and isinstance(key, str)):
        return None
    alike = (name for name in kind.names if name.lower() == key.lower())
    return key if key in kind.names else next(alike, None)


def _in_json(key: str | int) -> str:
    """Returns SQL for one subscript of the JSON `j`, in which text has characters for items."""
    item = f"json_extract(j, {_path((key,))})"
    if isinstance(key, int):
        return f"if(starts_with(j, '\"'), to_json((j ->> '$')[{key}]), {item if key else 'NULL'})"
    text = sql.quoted(key.lower(), "'")
    alike = f"list_filter(json_keys(j), lambda k: lower(k) = {text})[1]"
    return f"coalesce({item}, json_extract(j, '/' || {alike}))"


def _path(keys: Keys) -> str:
    """Returns the keys as a JSON path, in SQL."""
    steps = (
        f".{json.dumps(key, ensure_ascii=False)}"
        if isinstance(key, str)
        else f"[{key - 1 if key > 0 else f'#{key}' if key else '#'}]"
        for key in keys
    )
    return sql.quoted("$" + "".join(steps), "'")


def with_own_type(part: pa.Array) -> pa.Array:
    """Infers a type anew for a part of some JSON. Text, the usual case, stays out of Python."""
    if all_begin(part, '"') and part.null_count < len(part):
        return sql.select("j ->> '$' FROM rows", {"j": part})[0]
    return retyped(part)


def all_begin(values: pa.Array, mark: str) -> bool:
    """Returns whether the values are JSON, and all but the nulls begin with this mark."""
    return arrow_types.is_json(values.type) and not pc.starts_with(values.storage, mark).false_count


def unquoting(expression: str, given: Mapping[str, pa.Array]) -> str:
    """Rewrites an expression so that a lambda's `m.role` is text, even where its messages are JSON.

    A key whose values are not all text stays JSON.
    """
    chats = [
        chat
        for chat in given.values()
        if arrow_types.is_messages(chat.type) and arrow_types.holds(chat.type, arrow_types.is_json)
    ]
    texts = frozenset(
        keys
        for keys in (_keys_in(expression) if chats else ())
        if all(all_begin(extract(arrow_types.items_of(chat), keys), '"') for chat in chats)
    )
    return _unquoted(expression, texts) if texts else expression


@cache
def _keys_in(expression: str) -> set[Keys]:
    return {keys for _, _, keys in _reads(sql.parse(f"WHERE {expression}", expression))}


@cache
def _unquoted(expression: str, texts: frozenset[Keys]) -> str:
    tree = sql.parse(f"WHERE {expression}", expression)
    for node, item, keys in reversed(list(_reads(tree))):  # the innermost first
        if keys in texts:
            call = f"json_extract_string({sql.to_text(tree, item | {'alias': ''})}, {_path(keys)})"
            sql.replace(node, sql.parse(f"WHERE {call}", expression)["where_clause"])
    return sql.to_text(tree, tree["where_clause"])


def _reads(parent: Node) -> Iterator[tuple[Node, Node, Keys]]:
    """Yields each node that reads from a list's item, with that item and the keys."""
    for node in sql.children(parent):
        item, keys = without_subscripts(node)
        if item["class"] == "COLUMN_REF":  # a lambda's parameter, since fields have no keys left
            name, *inner = item["column_names"]
            item, keys = item | {"column_names": [name]}, (*inner, *keys)
        elif keys and isinstance(keys[0], int):
            item, keys = node, keys[1:]
            for _ in keys:
                item = item["children"][0]
        elif item["type"] != "ARRAY_EXTRACT":
            keys = ()
        if keys:
            yield node, item, keys
        yield from _reads(item if keys else node)
