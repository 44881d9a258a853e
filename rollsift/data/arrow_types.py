"""Questions about Arrow types, and access to the parts of lists."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rollsift.data.columns import to_numpy


def is_text(kind: pa.DataType) -> bool:
    return pa.types.is_string(kind) or pa.types.is_large_string(kind)


def is_bytes(kind: pa.DataType) -> bool:
    tests = (pa.types.is_binary, pa.types.is_large_binary, pa.types.is_fixed_size_binary)
    return any(test(kind) for test in tests)


def is_number(kind: pa.DataType) -> bool:
    tests = (pa.types.is_boolean, pa.types.is_integer, pa.types.is_floating, pa.types.is_decimal)
    return any(test(kind) for test in tests)


def is_list(kind: pa.DataType) -> bool:
    tests = (pa.types.is_list, pa.types.is_large_list, pa.types.is_fixed_size_list)
    return any(test(kind) for test in tests)


def is_token_ids(kind: pa.DataType) -> bool:
    return is_list(kind) and pa.types.is_integer(kind.value_type)


def is_messages(kind: pa.DataType) -> bool:
    return is_list(kind) and pa.types.is_struct(kind.value_type)


def describe(kind: pa.DataType) -> str:
    if is_text(kind):
        return "text"
    if is_token_ids(kind):
        return "token ids"
    if is_messages(kind):
        return "messages"
    if is_list(kind):
        return f"lists of {describe(kind.value_type)}"
    return "objects" if pa.types.is_struct(kind) else str(kind)


def lengths_of(lists: pa.Array) -> np.ndarray:
    """The length of each list, 0 for a missing one."""
    return to_numpy(pc.list_value_length(lists).fill_null(0)).astype(np.int64)


def starts_of(lengths: np.ndarray) -> np.ndarray:
    return np.cumsum(lengths) - lengths


def places_of(lengths: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each item of lists of these lengths: which list it is in, and where in it."""
    owner = np.repeat(np.arange(len(lengths)), lengths)
    return owner, np.arange(len(owner)) - starts_of(lengths)[owner]


def make_lists(items: pa.Array, lengths: np.ndarray, missing: pa.Array | None = None) -> pa.Array:
    offsets = pa.array(np.append(0, np.cumsum(lengths)), pa.int32())
    return pa.ListArray.from_arrays(offsets, items, mask=missing)


def with_items(lists: pa.Array, items: pa.Array, kind: pa.DataType) -> pa.Array:
    """The same lists around other items. Arrow's cast breaks items that have a null-typed field."""
    lengths, missing = lengths_of(lists), lists.is_null()
    if pa.types.is_large_list(kind):
        offsets = np.append(0, np.cumsum(lengths))
        return pa.LargeListArray.from_arrays(offsets, items, kind, mask=missing)
    made = make_lists(items, lengths, missing)
    return made if made.type == kind else made.cast(kind)
