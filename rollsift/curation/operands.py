"""Gives each field of a SQL expression the type that its use there asks for."""

from collections.abc import Sequence
from enum import Enum

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rollsift.curation import measures, sql
from rollsift.curation.sql import Node
from rollsift.data import arrow_types, columns
from rollsift.data.conversion import EXACT_IN_A_FLOAT, as_text
from rollsift.data.numeric import as_floats

_EQUALITIES = ("EQUAL", "NOTEQUAL", "IN", "NOT_IN", "DISTINCT_FROM", "NOT_DISTINCT_FROM")
_JOIN_TEXTS = ("||", "concat", "concat_ws")
_CHOICES = ("OPERATOR_COALESCE", "CASE_EXPR")  # whose value is one of their operands


class Use(Enum):
    """How a condition uses a field."""

    TEXT = "as text"  # code = '007', code like '0%'
    NUMBER = "beside a number"  # score > 3
    VALUE = "as it is"  # a = b, a is null, day > '2025'
    STORED = "as it is stored"  # coalesce(a, b), where that is the whole value
    OTHER = "in a sum"  # a > b, a + b > 1


_AS_WRITTEN = (Use.TEXT, Use.STORED)


def use_of(field: Node, parent: Node, operands: Sequence[Node]) -> Use:
    """Returns how an expression uses a field.

    `operands` are the parent's, of which the field is one.
    """
    operation = parent["type"].removeprefix("COMPARE_")
    literals = {node["literal"]["kind"] for node in operands if node["class"] == "CONSTANT"}
    if operation == "FUNCTION":
        name = parent["function_name"]
        is_text = name.lower() in _JOIN_TEXTS or (field is operands[0] and sql.takes_text(name))
        return Use.TEXT if is_text else Use.OTHER
    if operation == "OPERATOR_CAST":
        if parent["try_cast"] or parent["type_expr"]["type_name"] == "VARCHAR":
            return Use.TEXT
        return Use.VALUE
    if "STRING" in literals:
        return Use.TEXT if operation in _EQUALITIES else Use.VALUE
    if literals - {"NULL", "BOOLEAN"} and parent["type"].startswith("COMPARE_"):
        return Use.NUMBER
    return Use.VALUE if operation in _EQUALITIES or operation.endswith("_NULL") else Use.OTHER


def operand(batch: pa.RecordBatch, name: str, use: Use, flag: str) -> pa.Array:
    """Returns a field in the type that the condition asks for.

    CSV has no types, and JSON may mix them. The field's use decides, and never the values of one
    batch, which depend on the number of workers.
    """
    values, path = measures.require(batch, name, flag), measures.find(batch.schema, name)
    if not path or measures.is_measure(path) or pa.types.is_nested(values.type):
        return values
    field = batch.schema.field(path[0])
    if _is_within_json(field.type, path[1:]):
        return _numbers(values) if use in (Use.NUMBER, Use.OTHER) else as_text(values)
    if pa.types.is_floating(values.type):
        if values.type == pa.float16():  # which DuckDB lacks. Its digits say 0.95, and not 0.9502
            values = pa.array(columns.to_numpy(values).astype(str).astype(np.float32))
        return pc.if_else(pc.is_nan(values), None, values)  # DuckDB's NaN is above every number
    if pa.types.is_integer(values.type) and use == Use.TEXT:
        return as_text(values)  # as in the batches in which some row has text there
    if not (arrow_types.is_text(values.type) and columns.marked(field, columns.UNTYPED)):
        return values
    seems = (field.metadata or {}).get(columns.SEEMS) if use not in _AS_WRITTEN else None
    if seems == b"boolean":
        return _numbers(values).cast(pa.bool_())
    if seems or (use == Use.NUMBER and not columns.marked(field, columns.PROSE)):
        return _numbers(values)
    return pc.if_else(pc.equal(values, ""), None, values)


def _is_within_json(kind: pa.DataType, path: Sequence[str]) -> bool:
    if path and pa.types.is_struct(kind) and kind.get_field_index(path[0]) >= 0:
        return _is_within_json(kind.field(path[0]).type, path[1:])
    return arrow_types.is_json(kind)


def _numbers(values: pa.Array) -> pa.Array:
    """Returns the values as numbers, and null where there is none.

    Whole ones stay exact, since they may be ids.
    """
    floats = as_floats(values)
    is_number = np.isfinite(floats)
    numbers, found = pa.array(floats, mask=~is_number), floats[is_number]
    if (found != found.round()).any():
        return numbers
    if not (abs(found) >= EXACT_IN_A_FLOAT).any():
        return numbers.cast(pa.int64())
    digits = pc.if_else(is_number, pc.utf8_trim_whitespace(as_text(values)), None)
    is_exact = pc.all(pc.match_substring_regex(digits, r"^-?\d{1,38}$")).as_py()
    return digits.cast(pa.decimal128(38, 0)) if is_exact else numbers


def passed_on(node: Node) -> list[Node]:
    """Returns the fields among which an expression only chooses, unless a number is among them."""
    ends, left = [], [node]
    while left:
        if (each := left.pop())["type"] not in _CHOICES:
            ends.append(each)
        elif "case_checks" in each:
            left += [*(check["then_expr"] for check in each["case_checks"]), each["else_expr"]]
        else:
            left += each["children"]
    literals = {end["literal"]["kind"] for end in ends if end["class"] == "CONSTANT"}
    is_sum = any(end.get("function_name") in ("+", "-", "*", "/") for end in ends)
    return [] if is_sum or literals - {"STRING", "NULL"} else ends
