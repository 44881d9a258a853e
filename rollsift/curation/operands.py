"""Gives each field of a SQL expression the type that its use there asks for."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rollsift.curation import measures
from rollsift.curation.uses import Use
from rollsift.data import arrow_types, as_written, columns
from rollsift.data.conversion import EXACT_IN_A_FLOAT, as_text, from_objects, from_python, to_python
from rollsift.data.numeric import as_floats
from rollsift.groups.score_rows import finite

_FLOAT, _NUMBERS = r"^-?\d+[.eE]", [pa.float64(), pa.int64()]
# Each set of types takes a query. Beyond so many fields that mix both, all are integers or none.
_MOST_MIXED = 3
_AS_TEXT = (Use.TEXT, Use.SPELLED)
_AS_WRITTEN = (*_AS_TEXT, Use.TRIED, Use.STORED)
_COMPARED = (Use.NUMBER, Use.VALUE)  # for which 2 and 2.0 are the same


class Operand(NamedTuple):
    """A field's values in each type that some row has, and which of them is each row's."""

    arrays: Sequence[pa.Array]  # each as long as the batch
    own: np.ndarray | None = None
    may_be_floats: pa.Array | None = None  # the values, if a function may have them as numbers


def operand(batch: pa.RecordBatch, name: str, use: Use, flag: str) -> Operand:
    """Returns a field in the types that an expression asks for.

    CSV has no types, and JSON may mix them. The field's use and a row's own value decide, since the
    other rows of a batch differ from one read to the next. Nested values keep the batch's type.
    """
    values, path = measures.require(batch, name, flag), measures.find(batch.schema, name)
    if not path or measures.is_measure(path):
        return Operand([values])
    field, kind = batch.schema.field(path[0]), values.type
    if pa.types.is_nested(kind):
        return Operand([as_text(values) if use == Use.SPELLED else values])
    if pa.types.is_floating(kind):
        return _of_floats(values, columns.optional(batch, columns.WHOLE + ".".join(path)), use)
    if pa.types.is_integer(kind):
        if use in _AS_TEXT:
            return Operand([as_text(values)])  # as in the batches in which some row has text there
        is_exact = kind == pa.int64() and arrow_types.largest(values) <= EXACT_IN_A_FLOAT
        return Operand([values], may_be_floats=values if is_exact else None)
    if arrow_types.is_json(kind):
        return _of_mixed_json(values, use)
    if arrow_types.is_text(kind) and _is_within_json(field.type, path[1:]):
        if use in (Use.NUMBER, Use.SUM):
            return _numbers(values, use)
        return Operand([values], may_be_floats=values if use == Use.ANY else None)
    if arrow_types.is_text(kind) and columns.marked(field, columns.UNTYPED):
        return _of_csv(values, field, use)
    return Operand([values])


def _of_floats(values: pa.Array, whole: pa.Array, use: Use) -> Operand:
    """Takes floats, with the mask of those that were written as integers, if they have one."""
    if values.type == pa.float16():  # which DuckDB lacks. Its digits say 0.95, and not 0.9502
        values = pa.array(columns.to_numpy(values).astype(str).astype(np.float32))
    values = pc.if_else(pc.is_nan(values), None, values)  # DuckDB's NaN is above every number
    if values.type != pa.float64() or use in _COMPARED:
        return Operand([values])
    is_integer = np.full(len(values), False)
    if whole.type == pa.bool_():
        is_integer = columns.to_mask(pc.or_kleene(whole, values.is_null()))
    if use in _AS_TEXT:
        return Operand([_spelled(values, is_integer)])
    return _with_integers(values, is_integer)


def _of_csv(values: pa.Array, field: pa.Field, use: Use) -> Operand:
    seems = (field.metadata or {}).get(columns.SEEMS) if use not in _AS_WRITTEN else None
    if seems == b"boolean":
        floats = as_floats(values)
        return Operand([pa.array(floats != 0, mask=~np.isfinite(floats))])
    if seems or (use == Use.NUMBER and not columns.marked(field, columns.PROSE)):
        return _numbers(values, use)
    numbers = values if use == Use.TRIED and columns.marked(field, columns.SEEMS) else None
    return Operand([pc.if_else(pc.equal(values, ""), None, values)], may_be_floats=numbers)


def _is_within_json(kind: pa.DataType, path: Sequence[str]) -> bool:
    if path and pa.types.is_struct(kind) and kind.get_field_index(path[0]) >= 0:
        return _is_within_json(kind.field(path[0]).type, path[1:])
    return arrow_types.is_json(kind)


def _spelled(floats: pa.Array, is_integer: np.ndarray) -> pa.Array:
    """Returns the text of numbers, with 2 for an integer and 2.0 for a float."""
    text = as_text(floats)
    lacks_point = ~is_integer & columns.to_mask(pc.match_substring_regex(text, r"^-?\d+$"))
    return pc.if_else(lacks_point, pc.binary_join_element_wise(text, ".0", ""), text)


def _of_mixed_json(values: pa.Array, use: Use) -> Operand:
    if use in (Use.NUMBER, Use.SUM):
        return _numbers(values, use)
    if use in (Use.ANY, Use.PARTS, Use.TRIED):
        return _by_own_types(values, use)
    # These meet texts, such as 'n/a', which DuckDB would try to read as a number.
    text = as_text(values)
    if use in _AS_TEXT:
        text = _spelled(text, ~columns.to_mask(pc.match_substring_regex(values.storage, _FLOAT)))
    is_list = columns.to_mask(pc.starts_with(values.storage, "["))
    if use != Use.TEXT or not is_list.any():
        return Operand([text])
    lists = values.take(pa.array(np.arange(len(values)), mask=~is_list))  # for len and its like
    return Operand([text, from_python(to_python(lists), floats=True)], is_list.astype(int))


def _by_own_types(values: pa.Array, use: Use) -> Operand:
    """Parts mixed JSON into its integers, floats, texts, lists and objects."""
    given = to_python(values)
    kinds = list(dict.fromkeys(map(type, given)))
    arrays = []
    for kind in kinds:
        alike: list[Any] = [value if type(value) is kind else None for value in given]
        if kind is not dict:
            arrays.append(from_python(alike, floats=True))
        elif use == Use.PARTS:
            names = list(dict.fromkeys(name for value in alike if value for name in value))
            as_written.check_width(names)
            arrays.append(from_objects(alike, names))
        else:
            arrays.append(values)
    own = np.array([kinds.index(type(value)) for value in given], int)
    are_scalars = not {list, dict}.intersection(kinds)
    return Operand(arrays or [pa.nulls(0)], own, values if are_scalars else None)


def _numbers(values: pa.Array, use: Use) -> Operand:
    """Returns text or JSON as numbers, and null where there is none.

    Long integers stay exact, since they may be ids.
    """
    floats = as_floats(values)
    is_number = np.isfinite(floats)
    found, is_long = Operand([pa.array(floats, mask=~is_number)]), abs(floats) >= EXACT_IN_A_FLOAT
    is_integer = is_number & (is_long if use in _COMPARED else floats == np.floor(floats))
    written = getattr(values, "storage", values)
    is_integer[is_integer] = ~columns.to_mask(
        pc.match_substring_regex(written.filter(is_integer), r"\d[.eE]|\d{39}")
    )
    if use not in _COMPARED:
        found = _with_integers(found.arrays[0], is_integer | ~is_number)
    if not (is_long := is_long & is_integer).any():
        return found
    digits = pc.if_else(is_long, pc.utf8_trim_whitespace(as_text(values)), None)
    own = np.where(is_long, len(found.arrays), 0 if found.own is None else found.own)
    return Operand([*found.arrays, digits.cast(pa.decimal128(38, 0))], own)


def _with_integers(floats: pa.Array, is_integer: np.ndarray) -> Operand:
    """Gives the marked ones of these floats, where they are null or exact, the type of integers."""
    numbers = columns.to_numpy(floats)
    is_exact = (numbers == np.floor(numbers)) & (abs(numbers) <= EXACT_IN_A_FLOAT)
    if not (own := is_integer & (is_exact | np.isnan(numbers))).any():
        return Operand([floats])
    integers = pa.array(np.where(is_exact, numbers, 0).astype(np.int64), mask=~is_exact)
    return Operand([floats, integers], own.astype(int), floats)


def in_like_rows(
    operands: Mapping[str, Operand], count: int
) -> Iterator[tuple[np.ndarray, dict[str, pa.Array]]]:
    """Yields each set of rows that have the same types, with their operands: at least one."""
    owns = {key: each.own for key, each in operands.items() if each.own is not None and count}
    mixed = [
        key
        for key, own in owns.items()
        if [array.type for array in operands[key].arrays] == _NUMBERS and not own.all()
    ]
    if len(mixed) > _MOST_MIXED:
        owns |= dict.fromkeys(mixed, np.min([owns[key] for key in mixed], axis=0))
    sets = np.zeros(count, int)
    for own in owns.values():
        if own.min() < own.max():
            sets = np.unique(sets * (own.max() + 1) + own, return_inverse=True)[1]
    for number in range(1 + sets.max(initial=0)):
        rows, given = np.flatnonzero(sets == number), {}
        for key, each in operands.items():
            values = each.arrays[owns[key][rows[0]] if key in owns else 0]
            given[key] = values if len(rows) == count else values.take(rows)
        yield rows, given


def in_floats(operands: Mapping[str, Operand], rows: np.ndarray) -> dict[str, pa.Array]:
    """Returns those operands of some rows that may be floats as such, with null for other text."""
    given = {key: each.may_be_floats for key, each in operands.items()}
    return {key: finite(values.take(rows)) for key, values in given.items() if values is not None}
