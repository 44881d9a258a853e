"""Gives a condition its fields in the types that it asks for.

CSV has no types, and JSON may mix them. The way in which the condition uses such a field decides,
and never the values of one batch, which depend on the number of workers.
"""

from collections.abc import Callable, Sequence
from enum import Enum
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rollsift.curation import measures
from rollsift.data import arrow_types, columns
from rollsift.data.conversion import EXACT_IN_A_FLOAT, as_text
from rollsift.data.numeric import as_floats

Node = dict[str, Any]  # of DuckDB's syntax tree
_EQUALITIES = ("EQUAL", "NOTEQUAL", "IN", "NOT_IN", "DISTINCT_FROM", "NOT_DISTINCT_FROM")


class Use(Enum):
    """How a condition uses a field."""

    TEXT = "as text"  # code = '007', code like '0%'
    NUMBER = "beside a number"  # score > 3
    VALUE = "as it is"  # a = b, a is null, day > '2025'
    OTHER = "in a sum"  # a > b, a + b > 1


def use_of(
    field: Node, parent: Node, operands: Sequence[Node], takes_text: Callable[[str], bool]
) -> Use:
    """`operands` are the parent's, of which the field is one."""
    operation = parent["type"].removeprefix("COMPARE_")
    literals = {node["literal"]["kind"] for node in operands if node["class"] == "CONSTANT"}
    if operation == "FUNCTION":
        return (
            Use.TEXT if field is operands[0] and takes_text(parent["function_name"]) else Use.OTHER
        )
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
    values, path = measures.require(batch, name, flag), measures.find(batch.schema, name)
    if not path or measures.is_measure(path) or pa.types.is_nested(values.type):
        return values
    field = batch.schema.field(path[0])
    if _is_within_json(field.type, path[1:]):
        return as_text(values) if use in (Use.TEXT, Use.VALUE) else _numbers(values)
    if pa.types.is_floating(values.type):
        if values.type == pa.float16():  # which DuckDB lacks. Its digits say 0.95, and not 0.9502
            values = pa.array(columns.to_numpy(values).astype(str).astype(np.float32))
        return pc.if_else(pc.is_nan(values), None, values)  # DuckDB's NaN is above every number
    if pa.types.is_integer(values.type) and use == Use.TEXT:
        return as_text(values)  # as in the batches in which some row has text there
    if not (arrow_types.is_text(values.type) and columns.marked(field, columns.UNTYPED)):
        return values
    seems = (field.metadata or {}).get(columns.SEEMS) if use != Use.TEXT else None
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
    """Null where there is none. Whole ones stay exact, since they may be ids."""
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
