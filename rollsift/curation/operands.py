"""Gives each field of a SQL expression the type that its use there asks for."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rollsift.curation import measures, sql
from rollsift.curation.uses import Reference, Use
from rollsift.data import arrow_types, columns
from rollsift.data.conversion import EXACT_IN_A_FLOAT, as_json, as_text, from_python, to_python
from rollsift.data.numeric import as_floats
from rollsift.groups.score_rows import finite

_FLOAT, _NUMBERS = r"^-?\d+[.eE]", [pa.float64(), pa.int64()]
# Each set of types takes a query. Beyond so many fields that mix both, all are integers or none.
_MOST_MIXED = 3
_AS_TEXT = (Use.TEXT, Use.SPELLED)
_AS_WRITTEN = (*_AS_TEXT, Use.TRIED, Use.STORED)
_COMPARED = (Use.NUMBER, Use.QUOTED, Use.VALUE)  # for which 2 and 2.0 are the same


class Operand(NamedTuple):
    """A field's values in each type that some row has, and which of them is each row's."""

    arrays: Sequence[pa.Array]  # each as long as the batch
    own: np.ndarray | None = None
    fallback: Callable[[np.ndarray], pa.Array] | None = None  # for rows whose types DuckDB refuses


def _lazily(
    convert: Callable[[pa.Array], pa.Array], values: pa.Array
) -> Callable[[np.ndarray], pa.Array]:
    return lambda rows: convert(values.take(rows))


def operand(batch: pa.RecordBatch, reference: Reference, flag: str) -> Operand:
    """Returns a field in the types that an expression asks for.

    CSV has no types, and JSON may mix them. The field's use and a row's own value decide, since the
    other rows of a batch differ from one read to the next. Objects keep the batch's type.
    """
    name, keys, use = reference
    values, path = measures.require(batch, name, flag), measures.find(batch.schema, name)
    if not path or measures.is_measure(path):
        return Operand([_subscripted(values, reference, flag) if keys else values])
    field = batch.schema.field(path[0])
    whole = columns.optional(batch, columns.WHOLE + ".".join(path))
    if keys:
        values = _cells(values) if columns.marked(field, columns.UNTYPED) else values
        values, whole = (_subscripted(each, reference, flag) for each in (values, whole))
        found = _of_a_part(values, whole, use)
    else:
        found = _of_a_field(values, whole, field, path[1:], use)
    may_be_numbers = found.fallback or pa.types.is_floating(found.arrays[0].type)
    if use == Use.TRUTH and may_be_numbers and not pa.types.is_nested(values.type):
        return found._replace(fallback=_lazily(_as_integers, values))  # which booleans mix with
    return found._replace(fallback=None) if use == Use.STORED else found


def _of_a_field(
    values: pa.Array, whole: pa.Array, field: pa.Field, inner: Sequence[str], use: Use
) -> Operand:
    """Takes a column, or what lies at the path `inner` in it, with the mask of its integers."""
    if pa.types.is_nested(kind := values.type):
        return Operand([as_text(values)]) if use == Use.SPELLED else _as_alone(values, whole)
    if pa.types.is_floating(kind):
        return _of_floats(values, whole, use)
    if pa.types.is_integer(kind):
        if use in _AS_TEXT:
            return Operand([as_text(values)])  # as in the batches in which some row has text there
        if use == Use.QUOTED:
            return _numbers(as_text(values), use)  # or DuckDB would round the '1.6' beside them
        is_exact = kind == pa.int64() and arrow_types.largest(values) <= EXACT_IN_A_FLOAT
        return Operand([values], fallback=_lazily(finite, values) if is_exact else None)
    if arrow_types.is_json(kind):
        return _of_mixed_json(values, use)
    if arrow_types.is_text(kind) and _is_within_json(field.type, inner):
        if use in (Use.NUMBER, Use.SUM):
            return _numbers(values, use)
        may_be_numbers = use in (Use.ANY, Use.TRUTH)
        return Operand([values], fallback=_lazily(finite, values) if may_be_numbers else None)
    if arrow_types.is_text(kind) and columns.marked(field, columns.UNTYPED):
        return _of_csv(values, field, use)
    return Operand([values])


def _subscripted(values: pa.Array, reference: Reference, flag: str) -> pa.Array:
    """Returns a[1]['key']. Out of JSON, DuckDB would give JSON, and count from 0."""
    import duckdb

    kind = values.type
    if kind == pa.null():
        return values
    if arrow_types.holds(kind, arrow_types.is_json) or arrow_types.innermost(kind) == pa.null():
        found = to_python(values)
        for key in reference.keys:
            found = [_item(value, key) for value in found]
        is_spelled = reference.use in _AS_TEXT and dict in map(type, found)
        return as_json(found) if is_spelled else from_python(found)
    name = sql.quoted(reference.name)
    try:
        query = f"{name}{sql.subscripts(reference.keys)} FROM rows"
        return sql.select(query, {reference.name: values})[0]
    except duckdb.Error as error:
        said = str(error).partition("\n")[0]
        raise sql.refusal(
            flag, f"{said}; {reference.name} is {arrow_types.describe(kind)}"
        ) from None


def _item(value: Any, key: str | int) -> Any:
    """Subscripts as SQL does: from 1, and with keys in any case."""
    if isinstance(value, dict) and isinstance(key, str):
        if key in value:
            return value[key]
        return next((item for name, item in value.items() if name.lower() == key.lower()), None)
    if isinstance(value, list | str) and isinstance(key, int):
        if 0 < abs(key) <= len(value):
            return value[key - (key > 0)]
        return "" if isinstance(value, str) else None
    return None


def _of_a_part(values: pa.Array, whole: pa.Array, use: Use) -> Operand:
    """Takes what a subscript gave, which DuckDB gets as it is unless it mixes types."""
    if not arrow_types.is_json(values.type):
        return _as_alone(values, whole)
    if use in (*_AS_TEXT, Use.QUOTED):
        return _by_own_types(values)._replace(fallback=_lazily(as_text, values))
    return _of_mixed_json(values, use)


def _as_alone(values: pa.Array, whole: pa.Array) -> Operand:
    """Gives lists and their items the types that they would have in a batch of their own.

    Lists of objects, such as chats, stay as they are.
    """
    inner = arrow_types.innermost(values.type)
    if arrow_types.is_json(inner):
        ((_, items),) = arrow_types.leaves(values)
        if not pc.starts_with(items.storage, "{").true_count:
            return _by_own_types(values)
    if inner != pa.float64() or arrow_types.innermost(whole.type) != pa.bool_():
        return Operand([values])
    is_integer = _count(values, pa.Array.is_valid) == _count(whole, lambda marks: marks)
    if values.type == inner:
        return _with_integers(values, is_integer)
    integers = arrow_types.change_leaves(values, lambda items: items.cast(pa.int64(), safe=False))
    return Operand([values, integers], is_integer.astype(int), values.take)


def _count(values: pa.Array, test: Callable[[pa.Array], pa.Array]) -> np.ndarray:
    """Returns how many of each row's items pass the test, at any depth of lists."""
    if not arrow_types.is_list(values.type):
        return columns.to_mask(test(values))
    return arrow_types.sum_lists(_count(arrow_types.items_of(values), test), values)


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
    may_be_numbers = use == Use.TRIED and columns.marked(field, columns.SEEMS)
    return Operand([_cells(values)], fallback=_lazily(finite, values) if may_be_numbers else None)


def _cells(values: pa.Array) -> pa.Array:
    """Makes nulls of a CSV's empty cells."""
    is_text = arrow_types.is_text(values.type)
    return pc.if_else(pc.equal(values, ""), None, values) if is_text else values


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
    if use in (Use.ANY, Use.TRUTH, Use.TRIED, Use.STORED):
        return _by_own_types(values)
    # These meet texts, such as 'n/a', which DuckDB would try to read as a number.
    text, begins = as_text(values), partial(pc.match_substring_regex, values.storage)
    if use in _AS_TEXT:
        text = _spelled(text, ~columns.to_mask(begins(_FLOAT)))
    if use == Use.QUOTED:
        return _either(columns.to_mask(begins(r"^[-\dNI]")), _numbers(values, use), Operand([text]))
    if use == Use.TEXT and (is_list := columns.to_mask(begins(r"^\["))).any():
        return _either(is_list, _by_own_types(values), Operand([text]))  # for len and its like
    return Operand([text])


def _either(is_first: np.ndarray, first: Operand, second: Operand) -> Operand:
    """Returns the first operand in the marked rows, and the second in the others."""
    firsts, seconds = (0 if each.own is None else each.own for each in (first, second))
    own = np.where(is_first, len(second.arrays) + firsts, seconds)
    return Operand([*second.arrays, *first.arrays], own)


def _by_own_types(values: pa.Array) -> Operand:
    """Parts mixed values by the type that each would have alone. Objects stay JSON."""
    given = to_python(values)
    kinds = list(map(_kind_of, given))
    # Floats come last, or `in_like_rows` would take them to hold the integers too.
    order = sorted(dict.fromkeys(kinds), key=lambda kind: kind is float)
    numbers = {kind: number for number, kind in enumerate(order)}
    if numbers.keys() - {type(None)} == {int, float}:
        floats = from_python(given, floats=True)
        if floats.type == pa.float64():
            return _with_integers(floats, np.array([kind is not float for kind in kinds]))
    own = np.array([numbers[kind] for kind in kinds], int)
    arrays = [
        values
        if kind is dict
        else from_python(
            [v if k == kind else None for v, k in zip(given, kinds, strict=True)], True
        )
        for kind in numbers
    ]
    are_scalars = not {list, dict}.intersection(map(type, given))
    return Operand(arrays or [pa.nulls(0)], own, _lazily(finite, values) if are_scalars else None)


def _kind_of(value: Any) -> object:
    """Returns a value's type, which for a list is the set of its items' types."""
    if type(value) is not list:
        return type(value)
    kinds = frozenset(map(type, value))
    return (frozenset(map(_kind_of, value)) if list in kinds else kinds) - {type(None)}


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
        found = _with_integers(found.arrays[0], is_integer | ~is_number)
    if not (is_long := is_long & is_integer).any():
        return found
    digits = pc.if_else(is_long, pc.utf8_trim_whitespace(as_text(values)), None)
    return _either(is_long, Operand([digits.cast(pa.decimal128(38, 0))]), found)


def _with_integers(floats: pa.Array, is_integer: np.ndarray) -> Operand:
    """Gives the marked ones of these floats, where they are null or exact, the type of integers."""
    numbers = columns.to_numpy(floats)
    is_exact = (numbers == np.floor(numbers)) & (abs(numbers) <= EXACT_IN_A_FLOAT)
    if not (own := is_integer & (is_exact | np.isnan(numbers))).any():
        return Operand([floats])
    integers = pa.array(np.where(is_exact, numbers, 0).astype(np.int64), mask=~is_exact)
    return Operand([floats, integers], own.astype(int), _lazily(finite, floats))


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


def fallbacks(
    operands: Mapping[str, Operand], rows: np.ndarray, given: Mapping[str, pa.Array]
) -> dict[str, pa.Array]:
    """Returns the fallbacks for some rows, where they differ from the operands that were given."""
    found = {key: each.fallback(rows) for key, each in operands.items() if each.fallback}
    return {key: values for key, values in found.items() if not values.equals(given[key])}
