"""Tells from a SQL expression's tree how it uses each field."""

import re
from collections.abc import Iterator, Sequence
from enum import Enum
from typing import NamedTuple

from rollsift.curation import sql
from rollsift.curation.sql import Node

_EQUALITIES = ("EQUAL", "NOTEQUAL", "IN", "NOT_IN", "DISTINCT_FROM", "NOT_DISTINCT_FROM")
_JOIN_TEXTS = ("||", "concat", "concat_ws")
_MAKE_TEXT = (*_JOIN_TEXTS, "format", "printf", "array_to_string")  # of any value
_CHOICES = ("OPERATOR_COALESCE", "CASE_EXPR")  # whose value is one of their operands
_CHOOSE = ("nullif", "if", "greatest", "least")  # and the functions of that kind
_SUBSCRIPTS = ("ARRAY_EXTRACT", "STRUCT_EXTRACT")
_NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?")
Keys = tuple[str | int, ...]  # of subscripts, such as [-1]['role']


class Use(Enum):
    """How an expression uses a field."""

    TEXT = "as text"  # code = '007', code like '0%'
    SPELLED = "spelled out"  # tags::varchar
    TRIED = "if it fits"  # try_cast(a as int), format('{}', a)
    NUMBER = "beside a number"  # score > 3
    QUOTED = "beside a quoted number"  # score > '3'
    TRUTH = "beside a boolean"  # coalesce(a, false)
    VALUE = "as it is"  # a = b, a is null, day > '2025'
    STORED = "as it is stored"  # coalesce(a, b), where that is the whole value
    SUM = "in a sum"  # a > b, a + b > 1
    ANY = "whatever it is"  # to_json(a), nullif(a, b)


class Reference(NamedTuple):
    """A field in an expression, the constant subscripts that follow it, and the use of the two."""

    name: str
    keys: Keys
    use: Use
    goes_into_text: bool


def references(parent: Node) -> Iterator[tuple[Node, Reference]]:
    """Yields each field beneath a node, as the node that includes its subscripts."""
    operands = list(sql.children(parent))
    makes_text = parent.get("function_name", "").lower() in _MAKE_TEXT
    for node in operands:
        field, keys = without_subscripts(node)
        if field["class"] == "COLUMN_REF":
            name = ".".join(field["column_names"])
            yield node, Reference(name, keys, _use_of(node, parent, operands), makes_text)
        else:
            yield from references(node)


def without_subscripts(node: Node) -> tuple[Node, Keys]:
    """Returns what a node's constant subscripts apply to, and their keys."""
    keys: Keys = ()
    while node["type"] in _SUBSCRIPTS and (key := _key(node["children"][1])) is not None:
        node, keys = node["children"][0], (key, *keys)
    return node, keys


def _key(node: Node) -> str | int | None:
    kind = _literals([node])
    if kind == {"INTEGER"} and _NUMBER.fullmatch(node["literal"]["text"]):
        return int(node["literal"]["text"])
    return node["literal"]["text"] if kind == {"STRING"} else None


def _use_of(field: Node, parent: Node, operands: Sequence[Node]) -> Use:
    """Returns how an expression uses a field.

    `operands` are the parent's, of which the field is one.
    """
    operation = parent["type"].removeprefix("COMPARE_")
    literals = _literals(operands)
    has_number = bool(literals - {"STRING", "BOOLEAN"})
    if operation == "FUNCTION":
        name = parent["function_name"].lower()
        if name in _JOIN_TEXTS or (field is operands[0] and sql.takes_text(name)):
            return Use.TEXT
        if name == "format":
            return Use.TRIED
        return Use.SUM if sql.takes_numbers(name) or (name in _CHOOSE and has_number) else Use.ANY
    if operation.startswith("ARRAY_"):
        return Use.ANY
    if operation == "OPERATOR_CAST":
        if parent["type_expr"]["type_name"] == "VARCHAR":
            return Use.SPELLED
        return Use.TRIED if parent["try_cast"] else Use.VALUE
    if "STRING" in literals:
        if operation in _EQUALITIES:
            return Use.TEXT
        texts = (key for key in map(_key, operands) if isinstance(key, str))
        is_quoted = parent["type"].startswith("COMPARE_") and all(map(_NUMBER.fullmatch, texts))
        return Use.QUOTED if is_quoted else Use.VALUE
    if has_number and parent["type"].startswith("COMPARE_"):
        return Use.NUMBER
    if operation in _CHOICES and not has_number:
        return Use.TRUTH if literals else Use.ANY
    return Use.VALUE if operation in _EQUALITIES or operation.endswith("_NULL") else Use.SUM


def _literals(nodes: Sequence[Node]) -> set[str]:
    """Returns the kinds of the constants among these nodes, other than NULL."""
    kinds = {node["literal"]["kind"] for node in nodes if node["class"] == "CONSTANT"}
    return kinds - {"NULL_LITERAL"}


def passed_on(node: Node) -> list[Node]:
    """Returns the values among which an expression only chooses, unless a number is among them."""
    ends, left = [], [node]
    while left:
        if (each := left.pop())["type"] not in _CHOICES:
            ends.append(each)
        elif "case_checks" in each:
            left += [*(check["then_expr"] for check in each["case_checks"]), each["else_expr"]]
        else:
            left += each["children"]
    is_sum = any(end.get("function_name") in ("+", "-", "*", "/") for end in ends)
    return [] if is_sum or _literals(ends) - {"STRING"} else ends
