"""One schema for batches that differ. Types only widen, so that no value is lost or changed."""

from collections.abc import Iterable, Mapping, Sequence

import numpy as np
import pyarrow as pa

from rollsift.data import arrow_types, as_written, columns, fields, sizes
from rollsift.data.arrow_types import (
    JSON,
    holds,
    innermost,
    is_bytes,
    is_json,
    is_list,
    is_number,
    is_text,
)
from rollsift.data.columns import ABSENT, WHOLE
from rollsift.data.conversion import as_text, to_json


def unify(schemas: Iterable[pa.Schema]) -> pa.Schema:
    lists = [list(schema) for schema in schemas]
    by_name = _by_name(lists)
    unified, masks, theirs = [], [], []
    for name, seen in by_name.items():
        if name.startswith(columns.MASKS):
            continue
        unified.append(field := _widest_field(name, seen))
        if name.startswith(columns.WORKING) or columns.marked(field, columns.OURS):
            continue
        theirs.append(name)
        if len(seen) < len(lists) or ABSENT + name in by_name:
            masks.append(as_written.mask_field(ABSENT + name, pa.bool_()))
        if innermost(field.type) == pa.float64() and (
            WHOLE + name in by_name or any(pa.types.is_integer(innermost(f.type)) for f in seen)
        ):
            masks.append(as_written.mask_field(WHOLE + name, _booleans_like(field.type)))
    as_written.check_width(theirs)
    return pa.schema(unified + masks)


def extend(planned: pa.Schema, found: pa.Schema) -> pa.Schema:
    """Unifies two schemas, and keeps the planned columns' order, whichever of them were found."""
    return unify([planned, unify([planned, found])])


def _by_name(lists: Sequence[Sequence[pa.Field]]) -> dict[str, list[pa.Field]]:
    by_name: dict[str, list[pa.Field]] = {}
    for each in lists:
        for field in each:
            by_name.setdefault(field.name, []).append(field)
    # Sorting the columns that only some batches have makes the order the same for any batches.
    everywhere = [name for name, seen in by_name.items() if len(seen) == len(lists)]
    return {name: by_name[name] for name in everywhere + sorted(by_name.keys() - everywhere)}


def _widest_field(name: str, seen: list[pa.Field]) -> pa.Field:
    marks = {key: value for field in seen for key, value in (field.metadata or {}).items()}
    kinds = [field.type for field in seen]
    if name.startswith(columns.ENTRY):
        kinds = _counting_booleans(kinds)
    kind = widest(kinds, columns.EXACT not in marks, columns.ANY_KEYS in marks)
    if holds(kind, is_json):
        marks |= fields.key_marks(each for each in kinds if each != kind)
    return pa.field(name, kind, metadata=marks or None)


def _counting_booleans(kinds: list[pa.DataType]) -> list[pa.DataType]:
    """Takes booleans for integers where the other types are numbers, as a reward's may be."""
    others = [kind for kind in kinds if kind not in (pa.bool_(), pa.null())]
    if others and pa.bool_() in kinds and all(map(is_number, others)):
        return [*others, pa.int64()]
    return kinds


def _booleans_like(kind: pa.DataType) -> pa.DataType:
    return pa.list_(_booleans_like(kind.value_type)) if is_list(kind) else pa.bool_()


def widest(
    kinds: Sequence[pa.DataType], floats: bool = True, any_keys: bool = False
) -> pa.DataType:
    """Returns the type that holds values of all these types; JSON when nothing else does.

    With `floats`, integers among floats become floats, except inside objects. With `any_keys`,
    the outermost objects get the keys of all the others.
    """
    kinds = [kind for kind in kinds if not pa.types.is_null(kind)]
    if not kinds:
        return pa.null()
    if all(kind == kinds[0] for kind in kinds):
        return kinds[0]
    if all(map(is_list, kinds)):
        return pa.list_(widest([kind.value_type for kind in kinds], floats))
    if all(map(pa.types.is_struct, kinds)):
        by_name = _by_name([list(kind) for kind in kinds])
        alike = all(kind.num_fields == len(by_name) for kind in kinds)
        any_keys |= any(holds(kind, is_bytes) for kind in kinds)  # JSON has no bytes
        if not alike and (not any_keys or len(by_name) > sizes.MOST_KEYS):
            return JSON
        return pa.struct({n: widest([f.type for f in seen], False) for n, seen in by_name.items()})
    if any(map(is_bytes, kinds)):
        return pa.large_binary()
    if all(is_text(kind) or pa.types.is_temporal(kind) for kind in kinds):
        return pa.string()
    if all(map(is_number, kinds)) and not {pa.uint64(), pa.bool_()} & set(kinds):
        if all(map(pa.types.is_integer, kinds)):
            return pa.int64()
        if floats or not any(map(pa.types.is_integer, kinds)):
            return pa.float64()
    return JSON


def coalesce(arrays: Sequence[pa.Array]) -> pa.Array:
    """Returns, for each row, the first value that is not null, in a type that holds them all."""
    filled = [array for array in arrays if array.null_count < len(array)]
    if not filled or not filled[0].null_count:
        return (filled or arrays)[0]
    kind, rows = widest([array.type for array in filled], floats=False), len(filled[0])
    first = np.argmax([columns.to_numpy(array.is_valid()) for array in filled], axis=0)
    return pa.concat_arrays([widen(a, kind) for a in filled]).take(first * rows + np.arange(rows))


def conform(batch: pa.RecordBatch, schema: pa.Schema) -> pa.RecordBatch:
    """Gives the batch a schema that `unify` made from its own."""
    if batch.schema.equals(schema, check_metadata=True):
        return batch
    have = dict(zip(batch.schema.names, batch.columns, strict=True))
    arrays = [_conformed(batch, have, field) for field in schema]
    return pa.RecordBatch.from_arrays(arrays, schema=schema)


def _conformed(batch: pa.RecordBatch, have: Mapping[str, pa.Array], field: pa.Field) -> pa.Array:
    name, kind = field.name, field.type
    if name in have:
        keeps_mask = innermost(kind) == pa.float64()
        return widen(have[name] if keeps_mask else as_written.exact(batch, name), kind)
    if name.startswith(ABSENT):
        return pa.repeat(name.removeprefix(ABSENT) not in have, batch.num_rows)
    numbers = have.get(name.removeprefix(WHOLE))
    if numbers is not None and pa.types.is_integer(innermost(numbers.type)):
        return widen(arrow_types.change_leaves(numbers, pa.Array.is_valid), kind)
    return pa.nulls(batch.num_rows, kind)


def widen(array: pa.Array, kind: pa.DataType) -> pa.Array:
    if array.type == kind:
        return array
    if array.null_count == len(array):
        return pa.nulls(len(array), kind)
    if is_json(kind):
        return to_json(array)
    if is_text(kind) or (is_bytes(kind) and not is_bytes(array.type)):
        return as_text(array).cast(kind)
    if is_list(kind):
        return arrow_types.with_items(
            array, widen(arrow_types.items_of(array), kind.value_type), kind
        )
    if pa.types.is_struct(kind):
        have = dict(zip((field.name for field in array.type), array.flatten(), strict=True))
        inner = [widen(have.get(f.name, pa.nulls(len(array))), f.type) for f in kind]
        return pa.StructArray.from_arrays(inner, fields=list(kind), mask=array.is_null())
    return array.cast(kind, safe=False)


def storable(values: pa.Array) -> pa.Array:
    """Makes JSON of `{}`, since Parquet has no object without fields."""
    kind = arrow_types.map_leaves(values.type, lambda t: JSON if t == pa.struct([]) else t)
    return widen(values, kind)


def as_published(values: pa.Array) -> pa.Array:
    """Makes a whole value or list item JSON if any of it is, so that one parse reads it."""
    values = storable(values)
    if not holds(values.type, is_json) or holds(values.type, is_bytes):
        return values
    return widen(values, pa.list_(JSON) if is_list(values.type) else JSON)
