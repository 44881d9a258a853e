"""Decodes lines of JSON that fit a known schema, at twice the speed of Arrow's own reader.

Unlike Arrow's reader, it also tells which keys were absent and which numbers were integers.
"""

import functools
from collections.abc import Iterable
from itertools import chain
from operator import attrgetter
from types import NoneType
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa

from rollsift.data import arrow_types, as_written, columns
from rollsift.data.columns import ABSENT, WHOLE
from rollsift.data.conversion import EXACT_IN_A_FLOAT
from rollsift.readers.jsonl.values import row_of

_SCALARS: dict[pa.DataType, Any] = {
    pa.null(): None,
    pa.bool_(): bool | None,
    pa.int64(): int | None,
    pa.float64(): int | float | None,
    pa.string(): str | None,
}


class _Misfit(ValueError):
    """The schema and its masks cannot hold some value as it was written."""


def decode(pieces: Iterable[list[bytes]], schema: pa.Schema) -> pa.RecordBatch | None:
    """Returns a row for each line, or None unless they all fit. A piece should fit the cache."""
    planned = [field for field in schema if not field.name.startswith(columns.MASKS)]
    chunks: list[list[pa.Array]] = [[] for _ in planned]
    noted: dict[str, list[int]] = {}  # the rows that each mask marks
    count = 0
    try:
        decoder = _decoder(pa.struct(planned))
        for lines in pieces:
            rows = _rows(lines, decoder)
            for index, field in enumerate(planned):
                values = list(map(attrgetter(f"f{index}"), rows))
                for prefix, marked in _to_mask(values, field.type):
                    noted.setdefault(prefix + field.name, []).extend(marked + count)
                chunks[index].append(_array(values, field.type))
            count += len(rows)
    except (ValueError, TypeError, OverflowError):
        return None
    if not count or not planned:
        return None
    arrays = list(map(pa.concat_arrays, chunks))
    masks = {name: pa.array(np.bincount(rows, minlength=count) > 0) for name, rows in noted.items()}
    return as_written.with_masks(pa.record_batch(arrays, pa.schema(planned)), masks)


@functools.lru_cache(64)
def _decoder(row: pa.StructType) -> msgspec.json.Decoder:
    return msgspec.json.Decoder(_struct(row, msgspec.UNSET))


def _struct(kind: pa.StructType, default: Any = msgspec.NODEFAULT) -> type:
    fields = [
        (f"f{index}", _python_type(field.type), msgspec.field(default=default, name=field.name))
        for index, field in enumerate(kind)
    ]
    return msgspec.defstruct("Object", fields, forbid_unknown_fields=True, gc=False)


def _python_type(kind: pa.DataType) -> Any:
    if pa.types.is_list(kind):
        return list[_python_type(kind.value_type)] | None  # type: ignore[misc]
    if pa.types.is_struct(kind) and kind.num_fields:
        return _struct(kind) | None
    if kind not in _SCALARS:
        raise _Misfit
    return _SCALARS[kind]


def _rows(lines: list[bytes], decoder: msgspec.json.Decoder) -> list[Any]:
    rows: list[Any] = []
    left = iter(lines)
    while len(rows) < len(lines):
        try:
            rows.extend(map(decoder.decode, left))
        except msgspec.DecodeError:  # perhaps only at the NaN that Python writes
            rows.append(msgspec.convert(row_of(lines[len(rows)]), decoder.type))
    return rows


def _to_mask(values: list[Any], kind: pa.DataType) -> Iterable[tuple[str, np.ndarray]]:
    """Yields where a key was absent or a float an integer, and makes those values fit the type."""
    seen = set(map(type, values))
    for prefix, odd in ((ABSENT, msgspec.UnsetType), (WHOLE, int)):
        if odd in seen and (prefix == ABSENT or kind == pa.float64()):
            marked = [row for row, value in enumerate(values) if type(value) is odd]
            for row in marked:
                values[row] = None if prefix == ABSENT else _exact_float(values[row])
            yield prefix, np.array(marked)


def _exact_float(number: int) -> float:
    if abs(number) > EXACT_IN_A_FLOAT:
        raise _Misfit
    return float(number)


def _array(values: list[Any], kind: pa.DataType) -> pa.Array:
    if not pa.types.is_nested(kind):
        if kind == pa.float64() and int in set(map(type, values)):
            raise _Misfit
        return pa.array(values, kind)
    present, missing = values, None
    if NoneType in set(map(type, values)):
        present = [value for value in values if value is not None]
        missing = np.array([value is None for value in values])
    if pa.types.is_list(kind):
        items = _array(list(chain.from_iterable(present)), kind.value_type)
        made = arrow_types.make_lists(items, np.fromiter(map(len, present), np.int64))
    else:
        named = (list(map(attrgetter(f"f{index}"), present)) for index in range(kind.num_fields))
        parts = [_array(part, field.type) for part, field in zip(named, kind, strict=True)]
        made = pa.StructArray.from_arrays(parts, fields=list(kind))
    return made if missing is None else made.take(pa.array((~missing).cumsum() - 1, mask=missing))
