"""Gives each field of a SQL expression the type that its use there asks for."""

from collections.abc import Sequence
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rollsift.curation import measures, sql
from rollsift.curation.row_types import (
    Operand,
    as_alone,
    by_own_types,
    either,
    lazily,
    with_integers,
)
from rollsift.curation.subscripts import all_begin, extract, with_own_type
from rollsift.curation.uses import Reference, Use
from rollsift.data import arrow_types, columns, schemas
from rollsift.data.conversion import EXACT_IN_A_FLOAT, as_text
from rollsift.data.numeric import as_floats
from rollsift.groups.score_rows import finite

_FLOAT = r"^-?\d+[.eE]"
_AS_TEXT = (Use.TEXT, Use.SPELLED)
_AS_WRITTEN = (*_AS_TEXT, Use.TRIED, Use.STORED)
_COMPARED = (Use.NUMBER, Use.QUOTED, Use.VALUE)  # for which 2 and 2.0 are the same


def operand(batch: pa.RecordBatch, reference: Reference, flag: str) -> Operand:
    """Returns a field, or the part that its subscripts name, in the types that its use asks for.

    CSV has no types, and JSON may mix them. The field's use and a row's own value decide, since the
    other rows of a batch differ from one read to the next. Objects keep the batch's type.
    """
    name, keys, use, goes_into_text = reference
    values, path = measures.require(batch, name, flag), measures.find(batch.schema, name)
    if not path or measures.is_measure(path):
        return Operand([_part(values, reference, flag)])
    field = batch.schema.field(path[0])
    whole = columns.optional(batch, columns.WHOLE + ".".join(path))
    is_csv = arrow_types.is_text(values.type) and columns.marked(field, columns.UNTYPED)
    in_json = _is_within_json(field.type, path[1:])
    if keys:
        values = _part(_cells(values) if is_csv else values, reference, flag)
        whole = _part(whole, reference, flag)
        if use == Use.TEXT and all_begin(values, "{") and values.null_count < len(values):
            return Operand([values.storage])  # for ->>, which parses them itself
        in_json |= arrow_types.is_json(values.type)
        values = with_own_type(values)
    if goes_into_text and (spelled := _objects_as_json(values, use)) is not None:
        return Operand([spelled])
    found = (
        _of_csv(values, field, use) if is_csv and not keys else _typed(values, whole, in_json, use)
    )
    may_be_numbers = found.fallback or pa.types.is_floating(found.arrays[0].type)
    if use == Use.TRUTH and may_be_numbers and not pa.types.is_nested(values.type):
        return found._replace(fallback=lazily(_as_integers, values))  # which booleans mix with
    return found._replace(fallback=None) if use == Use.STORED else found


def _objects_as_json(values: pa.Array, use: Use) -> pa.Array | None:
    """Spells objects, or a list's, as they are beside objects with other keys. None for others."""
    kind = values.type
    if pa.types.is_struct(kind):
        return as_text(values)
    # || and concat join two lists into a list.
    if use != Use.TEXT and arrow_types.is_list(kind) and pa.types.is_struct(kind.value_type):
        return schemas.widen(values, pa.list_(arrow_types.JSON))
    return None


def _part(values: pa.Array, reference: Reference, flag: str) -> pa.Array:
    import duckdb

    try:
        return extract(values, reference.keys)
    except duckdb.Error as error:
        said = str(error).partition("\n")[0]
        kind = arrow_types.describe(values.type)
        raise sql.refusal(flag, f"{said}; {reference.name} is {kind}") from None


def _typed(values: pa.Array, whole: pa.Array, in_json: bool, use: Use) -> Operand:
    """Types values for a use. `whole` marks their integers, which a float column hides."""
    if pa.types.is_nested(kind := values.type):
        return Operand([as_text(values)]) if use == Use.SPELLED else as_alone(values, whole)
    if pa.types.is_floating(kind):
        return _of_floats(values, whole, use)
    if pa.types.is_integer(kind):
        if use in _AS_TEXT:
            return Operand([as_text(values)])  # as in the batches in which some row has text there
        if use == Use.QUOTED:
            return _numbers(as_text(values), use)  # or DuckDB would round the '1.6' beside them
        is_exact = kind == pa.int64() and arrow_types.largest(values) <= EXACT_IN_A_FLOAT
        return Operand([values], fallback=lazily(finite, values) if is_exact else None)
    if arrow_types.is_json(kind):
        return _of_mixed_json(values, use)
    if arrow_types.is_text(kind) and in_json:
        if use in (Use.NUMBER, Use.SUM):
            return _numbers(values, use)
        may_be_numbers = use in (Use.ANY, Use.TRUTH)
        return Operand([values], fallback=lazily(finite, values) if may_be_numbers else None)
    return Operand([values])


def _is_within_json(kind: pa.DataType, path: Sequence[str]) -> bool:
    if path and pa.types.is_struct(kind) and kind.get_field_index(path[0]) >= 0:
        return _is_within_json(kind.field(path[0]).type, path[1:])
    return arrow_types.is_json(kind)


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
    return with_integers(values, is_integer)


def _spelled(floats: pa.Array, is_integer: np.ndarray) -> pa.Array:
    """Returns the text of numbers, with 2 for an integer and 2.0 for a float."""
    text = as_text(floats)
    lacks_point = ~is_integer & columns.to_mask(pc.match_substring_regex(text, r"^-?\d+$"))
    return pc.if_else(lacks_point, pc.binary_join_element_wise(text, ".0", ""), text)


def _of_csv(values: pa.Array, field: pa.Field, use: Use) -> Operand:
    seems = (field.metadata or {}).get(columns.SEEMS) if use not in _AS_WRITTEN else None
    if seems == b"boolean":
        floats = as_floats(values)
        return Operand([pa.array(floats != 0, mask=~np.isfinite(floats))])
    if seems or (use == Use.NUMBER and not columns.marked(field, columns.PROSE)):
        return _numbers(values, use)
    may_be_numbers = use == Use.TRIED and columns.marked(field, columns.SEEMS)
    return Operand([_cells(values)], fallback=lazily(finite, values) if may_be_numbers else None)


def _cells(values: pa.Array) -> pa.Array:
    """Makes nulls of a CSV's empty cells."""
    return pc.if_else(pc.equal(values, ""), None, values)


def _of_mixed_json(values: pa.Array, use: Use) -> Operand:
    if use in (Use.NUMBER, Use.SUM):
        return _numbers(values, use)
    if use in (Use.ANY, Use.TRUTH, Use.TRIED, Use.STORED):
        return by_own_types(values)
    # These meet texts, such as 'n/a', which DuckDB would try to read as a number.
    text, begins = as_text(values), partial(pc.match_substring_regex, values.storage)
    if use in _AS_TEXT:
        text = _spelled(text, ~columns.to_mask(begins(_FLOAT)))
    if use == Use.QUOTED:
        return either(columns.to_mask(begins(r"^[-\dNI]")), _numbers(values, use), Operand([text]))
    if use == Use.TEXT and (is_list := columns.to_mask(begins(r"^\["))).any():
        return either(is_list, by_own_types(values), Operand([text]))  # for len and its like
    return Operand([text])


def _as_integers(values: pa.Array) -> pa.Array:
    """Returns the numbers, as integers if they all are."""
    floats = finite(values)
    try:
        return floats.cast(pa.int64())
    except pa.ArrowInvalid:
        return floats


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
        found = with_integers(found.arrays[0], is_integer | ~is_number)
    if not (is_long := is_long & is_integer).any():
        return found
    digits = pc.if_else(is_long, pc.utf8_trim_whitespace(as_text(values)), None)
    return either(is_long, Operand([digits.cast(pa.decimal128(38, 0))]), found)
