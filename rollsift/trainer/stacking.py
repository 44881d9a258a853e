"""A batch of rollouts as columns, with the numbers in tensors."""

from typing import Any

import numpy as np
import pyarrow as pa
import torch

from rollsift.data import columns, keys, tensors
from rollsift.data.conversion import to_python

GROUP = "group"


def as_columns(batch: pa.RecordBatch) -> dict[str, Any]:
    """`group` numbers the groups from 0, as `RolloutCollator` does."""
    group, _ = keys.codes_of(batch[columns.GROUP_ID])
    batch = columns.put(batch, GROUP, group.astype(np.int64))
    return {name: _stacked(batch[name]) for name in columns.visible(batch.schema)}


def _stacked(values: pa.Array) -> Any:
    """Arrays of several shapes stay a list of tensors, and what is no number a list of values."""
    if (whole := tensors.stacked(values)) is not None:
        return torch.from_numpy(whole.copy())
    if pa.types.is_struct(values.type) and not values.null_count:
        return dict(zip(values.type.names, map(_stacked, values.flatten()), strict=True))
    each = [tensors.stacked(values[row : row + 1]) for row in range(len(values))]
    if all(array is None or array.ndim < 2 for array in each):
        return to_python(values)
    return [
        to_python(values[row : row + 1])[0] if array is None else torch.from_numpy(array[0].copy())
        for row, array in enumerate(each)
    ]
