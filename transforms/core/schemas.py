"""One schema for batches that differ. Types only widen, so that no value is lost."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import orjson
import pyarrow as pa
import pyarrow.compute as pc

from rollsift.transforms.core import columns
from rollsift.transforms.core.kinds import (
    is_bytes,
    is_list,
    is_number,
    is_text,
    lengths_of,
    make_lists,
)

# An object with more keys is a table, such as one of log-probabilities by token. A field for each
# key would take room and time in every row, so it becomes JSON text.
_MOST_KEYS = 256


def unify(schemas: Iterable[pa.Schema]) -> pa.Schema:
    return pa.schema(_unify_fields([list(schema) for schema in schemas]))


def extend(planned: pa.Schema, found: pa.Schema) -> pa.Schema:
    """Like `unify`, but the planned columns keep their order, whichever of them were found."""
    return unify([planned, unify([planned, found])])


def _unify_fields(lists: Sequence[Sequence[pa.Field]]) -> list[pa.Field]:
    by_name: dict[str, list[pa.Field]] = {}
    for fields in lists:
        for field in fields:
            by_name.setdefault(field.name, []).append(field)
    # Sorting the columns that only some batches have makes the order the same for any batches.
    everywhere = [name for name, seen in by_name.items() if len(seen) == len(lists)]
    unified = []
    for name in everywhere + sorted(by_name.keys() - everywhere):
        marks = {key: value for f in by_name[name] for key, value in (f.metadata or {}).items()}
        kind = widest([field.type for field in by_name[name]])
        unified.append(pa.field(name, kind, metadata=marks or None))
    return unified


def widest(kinds: Sequence[pa.DataType]) -> pa.DataType:
    """The type that holds values of all these types; text when nothing else does."""
    kinds = [kind for kind in kinds if not pa.types.is_null(kind)]
    if not kinds:
        return pa.null()
    if all(kind == kinds[0] for kind in kinds):
        return kinds[0]
    if all(map(is_list, kinds)):
        return pa.list_(widest([kind.value_type for kind in kinds]))
    if all(map(pa.types.is_struct, kinds)):
        fields = _unify_fields([list(kind) for kind in kinds])
        return pa.struct(fields) if len(fields) <= _MOST_KEYS else pa.string()
    if any(map(is_bytes, kinds)) and not any(map(pa.types.is_nested, kinds)):
        return pa.large_binary()
    if all(map(is_number, kinds)) and pa.uint64() not in kinds:
        whole = all(pa.types.is_integer(kind) or pa.types.is_boolean(kind) for kind in kinds)
        return pa.int64() if whole else pa.float64()
    return pa.string()


def conform(batch: pa.RecordBatch, schema: pa.Schema) -> pa.RecordBatch:
    """Gives the batch a schema that `unify` made from its own."""
    if batch.schema.equals(schema, check_metadata=True):
        return batch
    arrays = [widen(columns.optional(batch, field.name), field.type) for field in schema]
    return pa.RecordBatch.from_arrays(arrays, schema=schema)


def widen(array: pa.Array, kind: pa.DataType) -> pa.Array:
    if array.type == kind:
        return array
    if array.null_count == len(array):
        return pa.nulls(len(array), kind)
    if is_text(kind) or (is_bytes(kind) and not is_bytes(array.type)):
        return as_text(array).cast(kind)
    if is_list(kind):
        items = widen(array.flatten(), kind.value_type)
        return make_lists(items, lengths_of(array), array.is_null()).cast(kind)
    if pa.types.is_struct(kind):
        have = dict(zip((field.name for field in array.type), array.flatten(), strict=True))
        parts = [widen(have.get(f.name, pa.nulls(len(array))), f.type) for f in kind]
        return pa.StructArray.from_arrays(parts, fields=list(kind), mask=array.is_null())
    return array.cast(kind, safe=False)


def as_text(array: pa.Array) -> pa.Array:
    """Text that does not depend on how far the values were widened before: 7 and 7.0 give "7"."""
    if is_text(array.type):
        return array
    if pa.types.is_floating(array.type):
        array = array.cast(pa.float64())
        whole = pc.and_(pc.equal(pc.floor(array), array), pc.less(pc.abs(array), 2.0**63))
        digits = pc.if_else(whole, array, 0.0).cast(pa.int64(), safe=False).cast(pa.string())
        return pc.if_else(whole, digits, array.cast(pa.string()))
    if isinstance(array, pa.ExtensionArray):
        return as_text(array.storage)
    if pa.types.is_nested(array.type) or is_bytes(array.type):
        return pa.array([v if v is None else json_text(v) for v in to_python(array)], pa.string())
    return array.cast(pa.string())


def to_python(array: pa.Array) -> list[Any]:
    """Times in nanoseconds, which Python's own types cannot hold, become text."""
    return widen(array, map_leaves(array.type, _nanoseconds_as_text)).to_pylist()


def _nanoseconds_as_text(kind: pa.DataType) -> pa.DataType:
    return pa.string() if getattr(kind, "unit", None) == "ns" else kind


def map_leaves(kind: pa.DataType, change: Callable[[pa.DataType], pa.DataType]) -> pa.DataType:
    """The same nesting around changed types, with room for nulls. `{}` counts as a leaf."""
    if pa.types.is_struct(kind) and kind.num_fields:
        return pa.struct([(field.name, map_leaves(field.type, change)) for field in kind])
    if pa.types.is_map(kind):
        return pa.map_(map_leaves(kind.key_type, change), map_leaves(kind.item_type, change))
    if not is_list(kind):
        return change(kind)
    items = map_leaves(kind.value_type, change)
    if pa.types.is_large_list(kind):
        return pa.large_list(items)
    return pa.list_(items, getattr(kind, "list_size", -1))


def json_text(value: Any) -> str:
    return orjson.dumps(_canonical(value), default=repr, option=orjson.OPT_SORT_KEYS).decode()


def _canonical(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _canonical(item) for key, item in value.items() if item is not None}
    if isinstance(value, list):
        return [_canonical(item) for item in value]
    if isinstance(value, float) and value.is_integer() and abs(value) < 2**63:
        return int(value)
    if isinstance(value, int) and abs(value) >= 2**63:
        return orjson.Fragment(str(value))
    return value


def from_python(values: Sequence[Any]) -> pa.Array:
    """Like `pa.array`, but takes any mix of plain values, widening as `widest` does."""
    seen = set(map(type, values)) - {type(None)}
    if seen == {dict} and len(set().union(*filter(None, values))) <= _MOST_KEYS:
        return from_objects(values)
    if seen == {list}:
        items = from_python([item for value in values if value for item in value])
        lengths = pa.array([len(value or ()) for value in values]).to_numpy()
        return make_lists(items, lengths, pa.array([value is None for value in values]))
    fits = int not in seen or all(abs(v) < 2**63 for v in values if type(v) is int)
    if fits and len(seen) <= 1 and dict not in seen:
        return pa.array(values)
    if fits and seen <= {bool, int, float}:
        number: type = float if float in seen else int
        return pa.array([value if value is None else number(value) for value in values])
    return pa.array([_text_of(value) for value in values], pa.string())


def from_objects(values: Sequence[dict[str, Any] | None]) -> pa.Array:
    names = list(dict.fromkeys(name for value in values if value for name in value))
    if not names:
        return pa.array(values, pa.struct([]))
    parts = [from_python([v.get(name) if v else None for v in values]) for name in names]
    missing = pa.array([value is None for value in values])
    return pa.StructArray.from_arrays(parts, names=names, mask=missing)


def _text_of(value: Any) -> str | None:
    if value is None or isinstance(value, str):
        return value
    return as_text(pa.array([value]))[0].as_py() if isinstance(value, float) else json_text(value)
