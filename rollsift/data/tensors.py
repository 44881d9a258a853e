"""Columns in which each row has an array, such as latents or log-probabilities."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from rollsift.data import arrow_types


def _is_array(value: Any) -> bool:
    """Returns whether this is a NumPy or torch array of numbers, or a list of such in one shape."""
    if isinstance(value, list | tuple):
        is_one = bool(value) and hasattr(value[0], "shape") and _is_array(value[0])
        return is_one and all(getattr(each, "shape", None) == value[0].shape for each in value)
    kind = getattr(value, "dtype", None) if hasattr(value, "ndim") else None
    return kind is not None and getattr(kind, "kind", "f") in "biuf"


def as_numpy(array: Any) -> np.ndarray:
    """Converts a tensor, or a list of them, to NumPy.

    bfloat16, which NumPy and Arrow lack, becomes float32.
    """
    if isinstance(array, list | tuple):
        return np.stack(list(map(as_numpy, array)))
    if not hasattr(array, "detach"):
        return np.asarray(array)
    array = array.detach().cpu()
    return (array.float() if str(array.dtype) == "torch.bfloat16" else array).numpy()


def column_of(arrays: Sequence[Any]) -> pa.Array | None:
    """Makes a column of arrays, or of objects of them, as nested lists. Other values give None."""
    present = [each for each in arrays if each is not None]
    if present and all(
        isinstance(each, Mapping) and each and each.keys() == present[0].keys() for each in arrays
    ):
        inner = {str(key): column_of([each[key] for each in arrays]) for key in present[0]}
        is_whole = all(column is not None for column in inner.values())
        return pa.StructArray.from_arrays(list(inner.values()), list(inner)) if is_whole else None
    if not present or not all(map(_is_array, present)):
        return None
    given = list(map(as_numpy, present))
    if len({array.ndim for array in given}) > 1:
        return None
    values = pa.array(np.concatenate([array.ravel() for array in given]))
    for axis in reversed(range(given[0].ndim)):
        counts = [int(np.prod(array.shape[:axis])) for array in given]
        values = arrow_types.make_lists(values, np.repeat([a.shape[axis] for a in given], counts))
    missing = np.array([array is None for array in arrays])
    return values.take(pa.array(np.cumsum(~missing) - 1, mask=missing)) if missing.any() else values


def is_beyond_json(column: pa.Array) -> bool:
    """Returns whether as JSON a column would lose its type or a NaN, or be too bulky."""
    if pa.types.is_struct(column.type):
        return any(map(is_beyond_json, column.flatten()))
    if not arrow_types.is_list(column.type):
        return False
    items = arrow_types.items_of(column)
    if items.type == pa.float64():
        return bool(np.isnan(items.to_numpy()).any())
    return items.type not in (pa.int64(), pa.bool_())


def is_tensor(kind: pa.DataType) -> bool:
    """Returns whether a type holds numbers in two or more dimensions, or floats in one."""
    if isinstance(kind, pa.BaseExtensionType):
        return arrow_types.is_list(kind.storage_type)
    if not arrow_types.is_list(kind) or not arrow_types.is_number(arrow_types.innermost(kind)):
        return False
    return not arrow_types.is_token_ids(kind)


def stacked(values: pa.Array) -> np.ndarray | None:
    """Returns one array with a row for each value. None unless all are numbers, in one shape."""
    shape, kind = [len(values)], values.type
    if isinstance(kind, pa.FixedShapeTensorType) and len(values) and not values.null_count:
        return values.to_numpy_ndarray()
    values = values.storage if isinstance(kind, pa.BaseExtensionType) else values
    while arrow_types.is_list(values.type) and not values.null_count:
        lengths = arrow_types.lengths_of(values)
        if len(lengths) and (lengths != lengths[0]).any():
            return None
        values = arrow_types.items_of(values)
        shape.append(int(lengths.max(initial=0)))
    if (
        values.null_count
        or not arrow_types.is_number(values.type)
        or pa.types.is_decimal(values.type)
    ):
        return None
    return values.to_numpy(zero_copy_only=False).reshape(shape)
