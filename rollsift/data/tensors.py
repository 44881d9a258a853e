"""Columns in which each row has an array, such as latents or log-probabilities."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from rollsift.data import arrow_types


def is_array(value: Any) -> bool:
    """NumPy's or torch's, of numbers."""
    kind = getattr(value, "dtype", None) if getattr(value, "ndim", 0) else None
    return kind is not None and getattr(kind, "kind", "f") in "biuf"


def as_numpy(array: Any) -> np.ndarray:
    """NumPy and Arrow lack bfloat16, whose every value a float32 holds."""
    if not hasattr(array, "detach"):
        return np.asarray(array)
    array = array.detach().cpu()
    return (array.float() if str(array.dtype) == "torch.bfloat16" else array).numpy()


def as_column(arrays: Sequence[Any]) -> pa.Array:
    """Lists within lists, of the arrays' own type. They have one rank, and any may be None."""
    given = [as_numpy(array) for array in arrays if array is not None]
    values = pa.array(np.concatenate([array.ravel() for array in given]))
    for axis in reversed(range(given[0].ndim)):
        counts = [int(np.prod(array.shape[:axis])) for array in given]
        values = arrow_types.make_lists(values, np.repeat([a.shape[axis] for a in given], counts))
    missing = np.array([array is None for array in arrays])
    return values.take(pa.array(np.cumsum(~missing) - 1, mask=missing)) if missing.any() else values


def is_tensor(kind: pa.DataType) -> bool:
    """Numbers in two or more dimensions, or floats in one."""
    if isinstance(kind, pa.BaseExtensionType):
        return arrow_types.is_list(kind.storage_type)
    if not arrow_types.is_list(kind) or not arrow_types.is_number(arrow_types.innermost(kind)):
        return False
    return not arrow_types.is_token_ids(kind)


def stacked(values: pa.Array) -> np.ndarray | None:
    """One array with a row for each value. None unless all are numbers, in one shape."""
    shape, kind = [len(values)], values.type
    if isinstance(kind, pa.FixedShapeTensorType) and len(values) and not values.null_count:
        return values.to_numpy_ndarray()
    values = values.storage if isinstance(kind, pa.BaseExtensionType) else values
    while arrow_types.is_list(values.type) and not values.null_count:
        lengths = arrow_types.lengths_of(values)
        if len(lengths) and (lengths != lengths[0]).any():
            return None
        values = values.flatten()
        shape.append(int(lengths.max(initial=0)))
    if (
        values.null_count
        or not arrow_types.is_number(values.type)
        or pa.types.is_decimal(values.type)
    ):
        return None
    return values.to_numpy(zero_copy_only=False).reshape(shape)
