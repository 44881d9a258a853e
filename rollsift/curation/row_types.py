"""Parts a batch's rows by their own types, since a query takes one type for each field."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rollsift.data import arrow_types, columns
from rollsift.data.conversion import EXACT_IN_A_FLOAT, from_python, to_python
from rollsift.groups.score_rows import finite

_NUMBERS = [pa.float64(), pa.int64()]
# Each set of types takes a query. Beyond so many fields that mix both, all are integers or none.
_MOST_MIXED = 3


class Operand(NamedTuple):
    """A field's values in each type that some row has, and which of them is each row's."""

    arrays: Sequence[pa.Array]  # each as long as the batch
    own: np.ndarray | None = None
    fallback: Callable[[np.ndarray], pa.Array] | None = None  # for rows whose types DuckDB refuses


def lazily(
    convert: Callable[[pa.Array], pa.Array], values: pa.Array
) -> Callable[[np.ndarray], pa.Array]:
    return lambda rows: convert(values.take(rows))


def either(is_first: np.ndarray, first: Operand, second: Operand) -> Operand:
    """Returns the first operand in the marked rows, and the second in the others."""
    firsts, seconds = (0 if each.own is None else each.own for each in (first, second))
    own = np.where(is_first, len(second.arrays) + firsts, seconds)
    return Operand([*second.arrays, *first.arrays], own)


def with_integers(floats: pa.Array, is_integer: np.ndarray) -> Operand:
    """Gives the marked ones of these floats, where they are null or exact, the type of integers."""
    numbers = columns.to_numpy(floats)
    is_exact = (numbers == np.floor(numbers)) & (abs(numbers) <= EXACT_IN_A_FLOAT)
    if not (own := is_integer & (is_exact | np.isnan(numbers))).any():
        return Operand([floats])
    integers = pa.array(np.where(is_exact, numbers, 0).astype(np.int64), mask=~is_exact)
    return Operand([floats, integers], own.astype(int), lazily(finite, floats))


def as_alone(values: pa.Array, whole: pa.Array) -> Operand:
    """Gives lists the types that they would have in a batch of their own.

    Lists of objects, such as chats, stay as they are.
    """
    inner = arrow_types.innermost(values.type)
    if arrow_types.is_json(inner):
        has_objects = _count(values, lambda items: pc.starts_with(items.storage, "{")) > 0
        if not has_objects.any():
            return by_own_types(values)
        if (is_plain := ~has_objects & (_count(values, pa.Array.is_valid) > 0)).any():
            plain = values.take(pa.array(np.arange(len(values)), mask=~is_plain))
            return either(is_plain, by_own_types(plain), Operand([values]))
    if inner != pa.float64() or arrow_types.innermost(whole.type) != pa.bool_():
        return Operand([values])
    is_integer = _count(values, pa.Array.is_valid) == _count(whole, lambda marks: marks)
    integers = arrow_types.change_leaves(values, lambda items: items.cast(pa.int64(), safe=False))
    return Operand([values, integers], is_integer.astype(int), values.take)


def _count(values: pa.Array, test: Callable[[pa.Array], pa.Array]) -> np.ndarray:
    """Returns how many of each row's items pass the test, at any depth of lists."""
    if not arrow_types.is_list(values.type):
        return columns.to_mask(test(values))
    return arrow_types.sum_lists(_count(arrow_types.items_of(values), test), values)


def by_own_types(values: pa.Array) -> Operand:
    """Parts mixed values by the type that each would have alone. Objects stay JSON."""
    given = to_python(values)
    kinds = list(map(_kind_of, given))
    # Floats come last, or `in_like_rows` would take them to hold the integers too.
    order = sorted(dict.fromkeys(kinds), key=lambda kind: kind is float)
    numbers = {kind: number for number, kind in enumerate(order)}
    if numbers.keys() - {type(None)} == {int, float}:
        floats = from_python(given, floats=True)
        if floats.type == pa.float64():
            return with_integers(floats, np.array([kind is not float for kind in kinds]))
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
    return Operand(arrays or [pa.nulls(0)], own, lazily(finite, values) if are_scalars else None)


def _kind_of(value: Any) -> object:
    """Returns a value's type, which for a list is the set of its items' types."""
    if type(value) is not list:
        return type(value)
    kinds = frozenset(map(type, value))
    return (frozenset(map(_kind_of, value)) if list in kinds else kinds) - {type(None)}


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
