"""Rows as their file gave them, whatever their neighbours hold.

An Arrow column cannot say that a row lacked it, nor that a 3 among floats was an integer. JSON
could, but such columns are common, and users want numbers in them. So each has a mask, a working
column of booleans, from which a reward, a dataset and JSON output get the row back.
"""

from collections.abc import Sequence
from itertools import chain
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rollsift.data import arrow_types, columns, sizes
from rollsift.data.columns import ABSENT, WHOLE
from rollsift.data.conversion import EXACT_IN_A_FLOAT, from_python, to_python
from rollsift.errors import UserError


def check_width(names: Sequence[str]) -> None:
    if len(names) > sizes.MOST_COLUMNS:
        raise UserError(
            f"the rows have over {sizes.MOST_COLUMNS:,} different columns, such as "
            f"{names[-1][:80]!r}. Move keys that vary from row to row into one object"
        )


def from_rows(rows: Sequence[dict[str, Any]]) -> pa.RecordBatch:
    names = list(dict.fromkeys(chain.from_iterable(rows)))
    check_width(names)
    if not names:
        return pa.RecordBatch.from_struct_array(pa.array(rows, pa.struct([])))
    arrays, masks = {}, {}
    for name in names:
        found = [row.get(name) for row in rows]
        array = arrays[name] = from_python(found, floats=True)
        if array.null_count and any(absent := [name not in row for row in rows]):
            masks[ABSENT + name] = pa.array(absent)
        if arrow_types.innermost(array.type) == pa.float64():
            while found and any(type(value) is list for value in found):
                found = [item for value in found if value for item in value]
            if any(whole := [type(value) is int for value in found]):
                masks[WHOLE + name] = _nested_as(array, pa.array(whole))
    return noting_large_integers(with_masks(pa.record_batch(arrays), masks))


def _nested_as(array: pa.Array, items: pa.Array) -> pa.Array:
    return arrow_types.change_leaves(array, lambda _: items)


def mask_field(name: str, kind: pa.DataType) -> pa.Field:
    return pa.field(name, kind, metadata={columns.OURS: b""})


def with_masks(batch: pa.RecordBatch, masks: dict[str, pa.Array]) -> pa.RecordBatch:
    if not masks:
        return batch
    fields = [*batch.schema, *(mask_field(name, each.type) for name, each in masks.items())]
    return pa.RecordBatch.from_arrays([*batch.columns, *masks.values()], schema=pa.schema(fields))


def noting_large_integers(batch: pa.RecordBatch) -> pa.RecordBatch:
    """Marks the columns with integers that a float would round, which must never become one."""
    for field in batch.schema:
        if arrow_types.innermost(field.type) == pa.int64():
            ((_, numbers),) = arrow_types.leaves(batch[field.name])
            if arrow_types.largest(numbers) > EXACT_IN_A_FLOAT:
                batch = columns.mark(batch, field.name, {columns.EXACT: b""})
    return batch


def shown(batch: pa.RecordBatch) -> pa.RecordBatch:
    """Returns the columns that users see, and their masks."""
    masks = [name for name in batch.schema.names if name.startswith(columns.MASKS)]
    return batch.select(columns.visible(batch.schema) + masks)


def only(batch: pa.RecordBatch, name: str) -> pa.RecordBatch:
    """Returns one column, and its masks."""
    names = (prefix + name for prefix in ("", *columns.MASKS))
    return batch.select([each for each in names if batch.schema.get_field_index(each) >= 0])


def to_rows(batch: pa.RecordBatch) -> list[dict[str, Any]]:
    """Returns the rows as dicts of the columns that users see."""
    names = columns.visible(batch.schema)
    listed = [values_of(batch, name) for name in names]
    rows = [dict(zip(names, row, strict=True)) for row in zip(*listed, strict=True)]
    for name in names:
        for row in np.flatnonzero(absent_from(batch, name)):
            del rows[row][name]
    return rows if names else [{} for _ in range(batch.num_rows)]


def absent_from(batch: pa.RecordBatch, name: str) -> np.ndarray:
    """Returns the rows that came without this column, and have got no value for it since."""
    if batch.schema.get_field_index(ABSENT + name) < 0:
        return np.full(batch.num_rows, batch.schema.get_field_index(name) < 0)
    return columns.to_mask(pc.and_(batch[ABSENT + name].cast("bool"), batch[name].is_null()))


def values_of(batch: pa.RecordBatch, name: str) -> list[Any]:
    values = to_python(batch[name])
    if batch.schema.get_field_index(WHOLE + name) < 0:
        return values
    return list(map(_with_integers, values, batch[WHOLE + name].to_pylist()))


def _with_integers(value: Any, whole: Any) -> Any:
    """Restores the integers that a mask marks among floats.

    A user's step may have changed the value and left the mask.
    """
    if type(value) is list and type(whole) is list and len(value) == len(whole):
        return list(map(_with_integers, value, whole))
    return int(value) if whole is True and type(value) is float and value.is_integer() else value


def exact(batch: pa.RecordBatch, name: str) -> pa.Array:
    """Returns a column in a type that needs no mask for its numbers."""
    if batch.schema.get_field_index(WHOLE + name) < 0:
        return columns.optional(batch, name)
    return from_python(values_of(batch, name))
