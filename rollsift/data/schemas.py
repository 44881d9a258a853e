"""One schema for batches that differ. Types only widen, so that no value is lost."""

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from typing import Any

import orjson
import pyarrow as pa
import pyarrow.compute as pc

from rollsift.data import columns, message_parts, sizes
from rollsift.data.arrow_types import is_bytes, is_list, is_number, is_text, make_lists, with_items
from rollsift.data.fields import Path
from rollsift.errors import UserError

# An object with more keys is a table, such as one of log-probabilities by token. A field for each
# key would take room and time in every row, so it becomes JSON text.
_MOST_KEYS = 256
EXACT_IN_A_FLOAT = 2**53


def unify(schemas: Iterable[pa.Schema]) -> pa.Schema:
    unified = []
    for name, seen in _by_name([list(schema) for schema in schemas]).items():
        marks = {key: value for field in seen for key, value in (field.metadata or {}).items()}
        kinds = [field.type for field in seen]
        if name.startswith(columns.ENTRY):
            kinds = _counting_booleans(kinds)
        unified.append(pa.field(name, widest(kinds, marks), metadata=marks or None))
    check_width([field.name for field in unified])
    return pa.schema(unified)


def check_width(names: Sequence[str]) -> None:
    if len(names) > sizes.MOST_COLUMNS:
        raise UserError(
            f"the rows have over {sizes.MOST_COLUMNS:,} different columns, such as "
            f"{names[-1][:80]!r}. Move keys that vary from row to row into one object"
        )


def extend(planned: pa.Schema, found: pa.Schema) -> pa.Schema:
    """Like `unify`, but the planned columns keep their order, whichever of them were found."""
    return unify([planned, unify([planned, found])])


def _by_name(lists: Sequence[Sequence[pa.Field]]) -> dict[str, list[pa.Field]]:
    by_name: dict[str, list[pa.Field]] = {}
    for fields in lists:
        for field in fields:
            by_name.setdefault(field.name, []).append(field)
    # Sorting the columns that only some batches have makes the order the same for any batches.
    everywhere = [name for name, seen in by_name.items() if len(seen) == len(lists)]
    return {name: by_name[name] for name in everywhere + sorted(by_name.keys() - everywhere)}


def _counting_booleans(kinds: list[pa.DataType]) -> list[pa.DataType]:
    """What a reward returns as True here and as 0.5 there is a number."""
    others = [kind for kind in kinds if kind not in (pa.bool_(), pa.null())]
    if others and pa.bool_() in kinds and all(map(is_number, others)):
        return [*others, pa.int64()]
    return kinds


def widest(
    kinds: Sequence[pa.DataType], marks: Collection[bytes] = (), path: Path = ()
) -> pa.DataType:
    """The type that holds values of all these types; text when nothing else does.

    No step on the way may lose what a later one would show, or the result would depend on which
    values met first. So true does not become 1, nor a large integer a float.
    """
    kinds = [kind for kind in kinds if not pa.types.is_null(kind)]
    if not kinds:
        return pa.null()
    if all(kind == kinds[0] for kind in kinds):
        return kinds[0]
    if all(map(is_list, kinds)):
        return pa.list_(widest([kind.value_type for kind in kinds], marks, path))
    if all(map(pa.types.is_struct, kinds)):
        fields = []
        for name, seen in _by_name([list(kind) for kind in kinds]).items():
            inner = [field.type for field in seen if field.type != pa.null()]
            inner = _as_parts(inner) if name == message_parts.CONTENT else inner
            fields.append((name, widest(inner, marks, (*path, name))))
        return pa.struct(fields) if len(fields) <= _MOST_KEYS else pa.string()
    if any(map(is_bytes, kinds)) and not any(map(pa.types.is_nested, kinds)):
        return pa.large_binary()
    if all(map(is_number, kinds)) and not {pa.uint64(), pa.bool_()} & set(kinds):
        if all(map(pa.types.is_integer, kinds)):
            return pa.int64()
        if _large_at(path) not in marks:
            return pa.float64()
    return pa.string()


def _as_parts(kinds: list[pa.DataType]) -> list[pa.DataType]:
    """Content of several forms (text, an object, a list of either) becomes lists of parts."""
    items = [kind.value_type if is_list(kind) else kind for kind in kinds]
    items = [kind for kind in items if kind != pa.null()]
    if len(set(map(is_list, kinds))) < 2 and len(set(map(pa.types.is_struct, items))) < 2:
        return kinds
    return [
        pa.list_(kind if pa.types.is_struct(kind) else message_parts.TEXT_PART) for kind in items
    ]


def _large_at(path: Path) -> bytes:
    return b"rollsift:large_integer:" + ".".join(path).encode()


def noting_large_integers(batch: pa.RecordBatch) -> pa.RecordBatch:
    """Marks where there are integers that a float would round, so that `unify` avoids floats."""
    for index, (field, values) in enumerate(zip(batch.schema, batch.columns, strict=True)):
        marks = {
            _large_at(path): b""
            for path, leaf in leaves(values)
            if leaf.type == pa.int64() and largest(leaf) > EXACT_IN_A_FLOAT
        }
        if marks:
            batch = batch.set_column(
                index, field.with_metadata((field.metadata or {}) | marks), values
            )
    return batch


def leaves(array: pa.Array, path: Path = ()) -> Iterator[tuple[Path, pa.Array]]:
    """The plain values inside an array, and the names that lead to them."""
    if is_list(array.type):
        yield from leaves(array.flatten(), path)
    elif pa.types.is_struct(array.type):
        for name, values in zip(array.type.names, array.flatten(), strict=True):
            yield from leaves(values, (*path, name))
    else:
        yield path, array


def largest(numbers: pa.Array) -> float:
    """In magnitude."""
    return max(abs(end or 0) for end in pc.min_max(numbers).as_py().values())


def coalesce(arrays: Sequence[pa.Array]) -> pa.Array:
    """For each row, the first value that is not null, in a type that holds them all."""
    if len(arrays) == 1:
        return arrays[0]
    noted = (noting_large_integers(pa.record_batch({"values": array})).schema for array in arrays)
    kind = unify(noted).types[0]
    filled = [widen(array, kind) for array in arrays if array.null_count < len(array)]
    if len(filled) > 1 and filled[0].null_count:
        return pc.coalesce(*filled)
    return filled[0] if filled else pa.nulls(len(arrays[0]), kind)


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
        array = array if is_list(array.type) else message_parts.lists_of_one(array)
        items = widen(array.flatten(), kind.value_type)
        return with_items(array, items, kind)
    if pa.types.is_struct(kind):
        array = (
            array if pa.types.is_struct(array.type) else message_parts.text_parts(as_text(array))
        )
        have = dict(zip((field.name for field in array.type), array.flatten(), strict=True))
        inner = [widen(have.get(f.name, pa.nulls(len(array))), f.type) for f in kind]
        return pa.StructArray.from_arrays(inner, fields=list(kind), mask=array.is_null())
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


def storable(values: pa.Array) -> pa.Array:
    """Parquet has no object without fields, so `{}` is written as that text."""
    kind = map_leaves(values.type, lambda t: pa.string() if t == pa.struct([]) else t)
    return widen(values, kind)


def plain_type(kind: pa.DataType) -> pa.DataType:
    """The same values without dictionaries or views, at any depth."""
    return map_leaves(kind, _plain)


def cast(array: pa.Array, kind: pa.DataType) -> pa.Array:
    """To its `plain_type`."""
    if array.type == kind:
        return array
    if is_list(kind):
        return with_items(array, cast(array.flatten(), kind.value_type), kind)
    if pa.types.is_struct(kind):
        inner = list(map(cast, array.flatten(), (field.type for field in kind)))
        return pa.StructArray.from_arrays(inner, fields=list(kind), mask=array.is_null())
    return array.cast(kind)


def _plain(kind: pa.DataType) -> pa.DataType:
    if pa.types.is_dictionary(kind):
        return _plain(kind.value_type)
    if pa.types.is_string_view(kind):
        return pa.string()
    return pa.binary() if pa.types.is_binary_view(kind) else kind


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
    """What a reward returned. Like `pa.array`, but takes any mix of plain values."""
    if set(map(type, values)) - {type(None)} in ({bool, int}, {bool, float}, {bool, int, float}):
        values = [int(value) if isinstance(value, bool) else value for value in values]
    return _from_values(values)


def from_rows(rows: Sequence[dict[str, Any]]) -> pa.RecordBatch:
    """Widens as `unify` does."""
    names = _keys_of(rows)
    check_width(names)
    if not names:
        return pa.RecordBatch.from_struct_array(pa.array(rows, pa.struct([])))
    arrays = [_from_values([row.get(name) for row in rows]) for name in names]
    return noting_large_integers(pa.RecordBatch.from_arrays(arrays, names))


def _keys_of(objects: Sequence[dict[str, Any] | None]) -> list[str]:
    return list(dict.fromkeys(name for value in objects if value for name in value))


def _from_values(values: Sequence[Any]) -> pa.Array:
    seen = set(map(type, values)) - {type(None)}
    if seen == {dict} and len(names := _keys_of(values)) <= _MOST_KEYS:
        return _from_objects(values, names)
    if seen == {list}:
        items = _from_values([item for value in values if value for item in value])
        lengths = pa.array([len(value or ()) for value in values]).to_numpy()
        return make_lists(items, lengths, pa.array([value is None for value in values]))
    most = max(abs(v) for v in values if type(v) is int) if int in seen else 0
    if most < 2**63 and len(seen) <= 1 and dict not in seen:
        return pa.array(values)
    if most <= EXACT_IN_A_FLOAT and seen == {int, float}:
        return pa.array(values, pa.float64())
    return pa.array([_text_of(value) for value in values], pa.string())


def _from_objects(values: Sequence[dict[str, Any] | None], names: list[str]) -> pa.Array:
    if not names:
        return pa.array(values, pa.struct([]))
    arrays = []
    for name in names:
        found = [value.get(name) if value else None for value in values]
        arrays.append(_from_values(_in_one_form(found) if name == message_parts.CONTENT else found))
    missing = pa.array([value is None for value in values])
    return pa.StructArray.from_arrays(arrays, names=names, mask=missing)


def _in_one_form(contents: list[Any]) -> list[Any]:
    """As `widest` and `widen` do it for arrays."""
    lists = [c if c is None or isinstance(c, list) else [c] for c in contents]
    were_lists = {isinstance(c, list) for c in contents if c is not None}
    objects = {isinstance(item, dict) for c in lists for item in c or () if item is not None}
    if len(were_lists) < 2 and len(objects) < 2:
        return contents
    return [c and list(map(_as_part, c)) for c in lists]


def _as_part(item: Any) -> Any:
    return (
        item if item is None or isinstance(item, dict) else {"type": "text", "text": _text_of(item)}
    )


def _text_of(value: Any) -> str | None:
    if value is None or isinstance(value, str):
        return value
    return as_text(pa.array([value]))[0].as_py() if isinstance(value, float) else json_text(value)
