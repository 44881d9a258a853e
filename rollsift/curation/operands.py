"""Gives each field of a SQL expression the type that its use there asks for."""

from collections.abc import Iterator, Mapping, Sequence
from enum import Enum
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rollsift.curation import measures, sql
from rollsift.curation.sql import Node
from rollsift.data import arrow_types, as_written, columns
from rollsift.data.conversion import EXACT_IN_A_FLOAT, as_text, from_objects, from_python, to_python
from rollsift.data.numeric import as_floats

_EQUALITIES = ("EQUAL", "NOTEQUAL", "IN", "NOT_IN", "DISTINCT_FROM", "NOT_DISTINCT_FROM")
_JOIN_TEXTS = ("||", "concat", "concat_ws")
_CHOICES = ("OPERATOR_COALESCE", "CASE_EXPR")  # whose value is one of their operands
_CHOOSE = ("nullif", "if", "greatest", "least")  # and the functions of that kind


class Use(Enum):
    """How a condition uses a field."""

    TEXT = "as text"  # code = '007', code like '0%'
    NUMBER = "beside a number"  # score > 3
    VALUE = "as it is"  # a = b, a is null, day > '2025'
    STORED = "as it is stored"  # coalesce(a, b), where that is the whole value
    SUM = "in a sum"  # a > b, a + b > 1
    PARTS = "by its parts"  # a[1], a['key']
    ANY = "whatever it is"  # to_json(a), nullif(a, b)


_AS_WRITTEN = (Use.TEXT, Use.STORED)


def use_of(field: Node, parent: Node, operands: Sequence[Node]) -> Use:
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
        return Use.SUM if sql.takes_numbers(name) or (name in _CHOOSE and has_number) else Use.ANY
    if operation.startswith("ARRAY_"):
        return Use.PARTS
    if operation == "OPERATOR_CAST":
        if parent["try_cast"] or parent["type_expr"]["type_name"] == "VARCHAR":
            return Use.TEXT
        return Use.VALUE
    if "STRING" in literals:
        return Use.TEXT if operation in _EQUALITIES else Use.VALUE
    if has_number and parent["type"].startswith("COMPARE_"):
        return Use.NUMBER
    if operation in _CHOICES and not has_number:
        return Use.ANY
    return Use.VALUE if operation in _EQUALITIES or operation.endswith("_NULL") else Use.SUM


def _literals(nodes: Sequence[Node]) -> set[str]:
    """Returns the kinds of the constants among these nodes, other than NULL."""
    kinds = {node["literal"]["kind"] for node in nodes if node["class"] == "CONSTANT"}
    return kinds - {"NULL_LITERAL"}


class Operand(NamedTuple):
    """A field's values in each type that some row has, and which of them is each row's."""

    arrays: Sequence[pa.Array]  # each as long as the batch
    own: np.ndarray | None = None


def operand(batch: pa.RecordBatch, name: str, use: Use, flag: str) -> Operand:
    """Returns a field in the types that an expression asks for.

    CSV has no types, and JSON may mix them. The field's use and a row's own value decide, and never
    the other rows of the batch, which differ with the workers and from one read to the next.
    """
    values, path = measures.require(batch, name, flag), measures.find(batch.schema, name)
    if not path or measures.is_measure(path) or pa.types.is_nested(values.type):
        return Operand([values])
    field, is_float = batch.schema.field(path[0]), pa.types.is_floating(values.type)
    if is_float:
        if values.type == pa.float16():  # which DuckDB lacks. Its digits say 0.95, and not 0.9502
            values = pa.array(columns.to_numpy(values).astype(str).astype(np.float32))
        values = pc.if_else(pc.is_nan(values), None, values)  # DuckDB's NaN is above every number
    if use == Use.TEXT and (pa.types.is_integer(values.type) or values.type == pa.float64()):
        return Operand([as_text(values)])  # as in the batches in which some row has text there
    if _is_within_json(field.type, path[1:]):
        if use in (Use.ANY, Use.PARTS):
            return _by_own_types(values, use)
        return _numbers(values) if use in (Use.NUMBER, Use.SUM) else Operand([as_text(values)])
    if values.type == pa.float64():
        mask = columns.optional(batch, columns.WHOLE + path[0])
        is_marked = len(path) == 1 and columns.to_mask(mask.cast(pa.bool_()))
        return _with_integers(values, is_marked)
    if not (arrow_types.is_text(values.type) and columns.marked(field, columns.UNTYPED)):
        return Operand([values])
    seems = (field.metadata or {}).get(columns.SEEMS) if use not in _AS_WRITTEN else None
    if seems == b"boolean":
        floats = as_floats(values)
        return Operand([pa.array(floats != 0, mask=~np.isfinite(floats))])
    if seems or (use == Use.NUMBER and not columns.marked(field, columns.PROSE)):
        return _numbers(values)
    return Operand([pc.if_else(pc.equal(values, ""), None, values)])


def _is_within_json(kind: pa.DataType, path: Sequence[str]) -> bool:
    if path and pa.types.is_struct(kind) and kind.get_field_index(path[0]) >= 0:
        return _is_within_json(kind.field(path[0]).type, path[1:])
    return arrow_types.is_json(kind)


def _by_own_types(values: pa.Array, use: Use) -> Operand:
    """Parts mixed JSON into its integers, floats, texts, lists and objects."""
    if not arrow_types.is_json(values.type):
        return _with_integers(values, False) if values.type == pa.float64() else Operand([values])
    given = to_python(values)
    kinds = list(dict.fromkeys(map(type, given)))
    arrays = []
    for kind in kinds:
        alike: list[Any] = [value if type(value) is kind else None for value in given]
        if kind is dict and use == Use.PARTS:
            names = dict.fromkeys(name for value in alike if value for name in value)
            as_written.check_width(list(names))
            arrays.append(from_objects(alike, list(names)))
        else:
            arrays.append(from_python(alike, floats=True))
    return Operand(arrays or [pa.nulls(0)], np.array([kinds.index(type(v)) for v in given], int))


def _numbers(values: pa.Array) -> Operand:
    """Returns the values as numbers, and null where there is none.

    Whole ones stay exact, since they may be ids. Only JSON can say that a whole one is a float.
    """
    floats = as_floats(values)
    is_number, may_be_whole = np.isfinite(floats), np.full(len(floats), values.type != pa.float64())
    if arrow_types.is_json(values.type):
        may_be_whole = ~columns.to_mask(pc.match_substring_regex(values.storage, r"^-?\d+[.eE]"))
    found = _with_integers(pa.array(floats, mask=~is_number), may_be_whole)
    if not (is_long := is_number & may_be_whole & (abs(floats) >= EXACT_IN_A_FLOAT)).any():
        return found
    digits = pc.utf8_trim_whitespace(as_text(values))
    is_long &= columns.to_mask(pc.match_substring_regex(digits, r"^-?\d{1,38}$"))
    exact = pc.if_else(is_long, digits, None).cast(pa.decimal128(38, 0))
    own = np.where(is_long, len(found.arrays), 0 if found.own is None else found.own)
    return Operand([*found.arrays, exact], own)


def _with_integers(floats: pa.Array, may_be_whole: np.ndarray | bool) -> Operand:
    """Takes the whole ones of these floats for integers, and the nulls, as among integers."""
    numbers = columns.to_numpy(floats)
    is_whole = may_be_whole & (numbers == np.floor(numbers)) & (abs(numbers) < EXACT_IN_A_FLOAT)
    if not (own := is_whole | np.isnan(numbers)).any():
        return Operand([floats])
    integers = pa.array(np.where(is_whole, numbers, 0).astype(np.int64), mask=~is_whole)
    return Operand([floats, integers], own.astype(int))


def in_like_rows(
    operands: Mapping[str, Operand], count: int
) -> Iterator[tuple[np.ndarray, dict[str, pa.Array]]]:
    """Yields each set of rows that have the same types, with their operands: at least one."""
    sets = np.zeros(count, int)
    for each in operands.values():
        if each.own is not None:
            sets = np.unique(sets * len(each.arrays) + each.own, return_inverse=True)[1]
    for number in range(1 + sets.max(initial=0)):
        rows, given = np.flatnonzero(sets == number), {}
        for key, (arrays, own) in operands.items():
            values = arrays[own[rows[0]] if own is not None and count else 0]
            given[key] = values if len(rows) == count else values.take(rows)
        yield rows, given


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
    is_sum = any(end.get("function_name") in ("+", "-", "*", "/") for end in ends)
    return [] if is_sum or _literals(ends) - {"STRING"} else ends
