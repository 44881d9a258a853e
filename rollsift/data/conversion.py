"""Values between Arrow, Python, JSON and text.

`to_python` and `from_python` are the one way out and in. Each value comes back as it went in,
because values that no Arrow type holds together get the JSON type.
"""

import base64
import json
from collections.abc import Sequence
from itertools import islice
from typing import Any

import numpy as np
import orjson
import pyarrow as pa
import pyarrow.compute as pc

from rollsift.data import arrow_types, columns, sizes
from rollsift.data.arrow_types import JSON, holds, is_bytes, is_json, is_list, is_text, make_lists

EXACT_IN_A_FLOAT = 2**53
_NO_TEXT = "\udfff"  # half of a surrogate pair
_MOST_EMPTY_CELLS = 1 << 22  # that a few wide objects may add to the rows that have none


def to_python(array: pa.Array) -> list[Any]:
    """Returns the values as Python objects.

    Times in nanoseconds, which Python's own types cannot hold, become text.
    """
    kind = array.type
    if is_text(kind):
        return columns.to_numpy(array).tolist()  # several times as fast as Arrow's way
    if not holds(kind, lambda inner: is_json(inner) or _is_nanoseconds(inner) or _is_flat(inner)):
        return array.to_pylist()
    if _is_flat(kind):
        present = array.drop_null()
        shaped = iter(present.to_numpy_ndarray().tolist() if len(present) else ())
        return [next(shaped) if valid else None for valid in array.is_valid().to_pylist()]
    if is_json(kind):
        return json.loads(f"[{','.join(to_python(array.storage.fill_null('null')))}]")
    if is_list(kind):
        items = iter(to_python(arrow_types.items_of(array)))
        made: list[Any] = [list(islice(items, n)) for n in arrow_types.lengths_of(array).tolist()]
    elif pa.types.is_struct(kind):
        names, rows = kind.names, zip(*map(to_python, array.flatten()), strict=True)
        made = [dict(zip(names, row, strict=True)) for row in rows]
    else:
        return array.cast(arrow_types.map_leaves(kind, _nanoseconds_as_text)).to_pylist()
    for row in np.flatnonzero(columns.to_numpy(array.is_null())):
        made[row] = None
    return made


def _is_flat(kind: pa.DataType) -> bool:
    """Returns whether this is a tensor whose shape is only in its type."""
    return isinstance(kind, pa.FixedShapeTensorType)


def _is_nanoseconds(kind: pa.DataType) -> bool:
    return getattr(kind, "unit", None) == "ns"


def _nanoseconds_as_text(kind: pa.DataType) -> pa.DataType:
    return pa.string() if _is_nanoseconds(kind) else kind


def from_python(values: Sequence[Any], floats: bool = False) -> pa.Array:
    """Makes an array of any mix of plain values, which `pa.array` may refuse.

    With `floats`, integers among floats become floats, except inside objects.
    """
    seen = set(map(type, values)) - {type(None)}
    if seen == {list}:
        items = from_python([item for value in values if value for item in value], floats)
        lengths = np.fromiter((len(value or ()) for value in values), np.int64, len(values))
        return make_lists(items, lengths, _missing(values))
    if seen == {dict}:
        names = _fields_of(values)
        return as_json(values) if names is None else from_objects(values, names)
    most = max(abs(v) for v in values if type(v) is int) if int in seen else 0
    if most < 2**63 and len(seen) <= 1:
        return pa.array(values)
    if floats and most <= EXACT_IN_A_FLOAT and seen == {int, float}:
        return pa.array(values, pa.float64())
    if bytes in seen:
        return pa.array([v if type(v) is bytes else text_of(v) for v in values], pa.large_binary())
    return as_json(values)


def from_objects(values: Sequence[dict[str, Any] | None], names: Sequence[str]) -> pa.Array:
    """Makes a struct array with a field for each name, which is null where an object lacks it."""
    if not names:
        return pa.array(values, pa.struct([]))
    arrays = [from_python([v.get(name) if v else None for v in values]) for name in names]
    return pa.StructArray.from_arrays(arrays, names=names, mask=_missing(values))


def _missing(values: Sequence[Any]) -> pa.Array:
    return pa.array([value is None for value in values], pa.bool_())


def _fields_of(values: Sequence[dict[str, Any] | None]) -> list[str] | None:
    """Returns the objects' keys, or None unless all have the same, and few enough for fields."""
    objects = [value for value in values if value is not None]
    names = objects[0].keys()
    if any(value.keys() != names for value in objects):
        if not any(bytes in map(type, value.values()) for value in objects):
            return None
        names = {name: None for value in objects for name in value}.keys()  # JSON has no bytes
    width = _width(objects[0])
    sparse = width * (len(values) - len(objects)) > max(_MOST_EMPTY_CELLS, 32 * len(values))
    too_wide = len(names) > sizes.MOST_KEYS or width > sizes.MOST_COLUMNS
    return None if sparse or too_wide else list(names)


def _width(value: Any) -> int:
    return sum(map(_width, value.values())) if isinstance(value, dict) else 1


def retyped(array: pa.Array) -> pa.Array:
    """Infers a type anew for a part of some JSON, which may be more regular than the whole was."""
    return from_python(to_python(array)) if holds(array.type, is_json) else array


def to_json(array: pa.Array) -> pa.Array:
    if is_json(array.type):
        return array
    return as_json(to_python(arrow_types.change_leaves(array, _with_a_form_in_json)))


def _with_a_form_in_json(array: pa.Array) -> pa.Array:
    is_foreign = pa.types.is_temporal(array.type) or pa.types.is_decimal(array.type)
    return as_text(array) if is_foreign else array


def as_json(values: Sequence[Any]) -> pa.Array:
    # One call for all, because starting the encoder takes longer than most values do.
    spaced: list[Any] = [_NO_TEXT] * (2 * len(values))
    spaced[::2] = values
    texts = f"{dumps(spaced)[1:-1]},".split(f',"{_NO_TEXT}",')[:-1]
    if len(texts) != len(values):
        texts = list(map(dumps, values))
    missing = np.array([value is None for value in values], bool)
    return pa.ExtensionArray.from_storage(JSON, pa.array(texts, pa.string(), mask=missing))


def foreign_text(value: Any) -> str:
    """Returns text for a value that JSON has no form for."""
    return base64.b64encode(value).decode() if isinstance(value, bytes) else str(value)


# Unlike orjson, the standard library keeps infinities and integers of any size.
dumps = json.JSONEncoder(ensure_ascii=False, separators=(",", ":"), default=foreign_text).encode


def as_text(array: pa.Array) -> pa.Array:
    """Returns text that does not depend on how far the values were widened: 7 and 7.0 give "7"."""
    if is_text(array.type):
        return array
    if pa.types.is_floating(array.type):
        array = array.cast(pa.float64())
        whole = pc.and_(pc.equal(pc.floor(array), array), pc.less(pc.abs(array), 2.0**63))
        digits = pc.if_else(whole, array, 0.0).cast(pa.int64(), safe=False).cast(pa.string())
        return pc.if_else(whole, digits, array.cast(pa.string()))
    if is_json(array.type) or pa.types.is_nested(array.type) or is_bytes(array.type):
        return pa.array(map(text_of, to_python(array)), pa.string())
    if isinstance(array, pa.ExtensionArray):
        return as_text(array.storage)
    return array.cast(pa.string())


def text_of(value: Any) -> str | None:
    """Returns one value as `as_text` spells it."""
    if value is None or isinstance(value, str):
        return value
    if not isinstance(value, float):
        return orjson.dumps(_canonical(value), default=repr, option=orjson.OPT_SORT_KEYS).decode()
    if 1e-4 <= abs(value) < 1e9 or not value:  # where Python and Arrow spell a float alike
        return repr(value + 0.0).removesuffix(".0")
    return as_text(pa.array([value]))[0].as_py()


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
