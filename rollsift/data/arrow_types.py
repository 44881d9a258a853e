"""Questions about Arrow types, and access to the parts of lists."""

from collections.abc import Callable, Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rollsift.data.columns import to_numpy

Path = tuple[str, ...]  # a column's name, then the names that lead into its nested value
JSON = pa.json_()  # the type of values that differ from row to row in their type or their keys


def is_json(kind: pa.DataType) -> bool:
    return isinstance(kind, pa.JsonType)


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
    return is_list(kind) and (pa.types.is_struct(kind.value_type) or is_json(kind.value_type))


def holds(kind: pa.DataType, test: Callable[[pa.DataType], bool]) -> bool:
    """Returns whether this type, or any inside it, passes the test."""
    return test(kind) or any(holds(kind.field(i).type, test) for i in range(kind.num_fields))


def innermost(kind: pa.DataType) -> pa.DataType:
    """Returns the type of the items inside any number of lists."""
    return innermost(kind.value_type) if is_list(kind) else kind


def describe(kind: pa.DataType) -> str:
    if is_text(kind):
        return "text"
    if is_token_ids(kind):
        return "token ids"
    if is_messages(kind):
        return "messages"
    if is_list(kind):
        return f"lists of {describe(kind.value_type)}"
    if is_json(kind):
        return "mixed values"
    return "objects" if pa.types.is_struct(kind) else str(kind)


def lengths_of(lists: pa.Array) -> np.ndarray:
    """Returns the length of each list, 0 for a missing one."""
    return to_numpy(pc.list_value_length(lists).fill_null(0)).astype(np.int64)


def items_of(lists: pa.Array) -> pa.Array:
    """Returns the lists' items. Arrow alone fails on objects with JSON, if every list is null."""
    return (lists if lists.null_count < len(lists) else lists[:0]).flatten()


def map_as_list(array: pa.Array) -> pa.Array:
    """Returns a map as a list of its entries, and any other array as it is."""
    if not pa.types.is_map(array.type):
        return array
    return array.cast(pa.list_(pa.struct([array.type.key_field, array.type.item_field])))


def starts_of(lengths: np.ndarray) -> np.ndarray:
    return np.cumsum(lengths) - lengths


def places_of(lengths: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Returns, for each item of lists of these lengths, which list it is in, and where in it."""
    owner = np.repeat(np.arange(len(lengths)), lengths)
    return owner, np.arange(len(owner)) - starts_of(lengths)[owner]


def make_lists(items: pa.Array, lengths: np.ndarray, missing: pa.Array | None = None) -> pa.Array:
    offsets = pa.array(np.append(0, np.cumsum(lengths)), pa.int32())
    return pa.ListArray.from_arrays(offsets, items, mask=missing)


def with_items(lists: pa.Array, items: pa.Array, kind: pa.DataType) -> pa.Array:
    """Returns the same lists around other items.

    Arrow's cast breaks items that have a null-typed field.
    """
    lengths, missing = lengths_of(lists), lists.is_null()
    if pa.types.is_large_list(kind):
        offsets = np.append(0, np.cumsum(lengths))
        return pa.LargeListArray.from_arrays(offsets, items, kind, mask=missing)
    made = make_lists(items, lengths, missing)
    return made if made.type == kind else made.cast(kind)


def map_leaves(kind: pa.DataType, change: Callable[[pa.DataType], pa.DataType]) -> pa.DataType:
    """Returns the same nesting around changed types, with room for nulls. `{}` counts as a leaf."""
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


def change_leaves(array: pa.Array, change: Callable[[pa.Array], pa.Array]) -> pa.Array:
    """Returns the same lists and objects around changed values."""
    if is_list(array.type):
        items = change_leaves(items_of(array), change)
        same = items.type == array.type.value_type
        return with_items(array, items, array.type if same else pa.list_(items.type))
    if pa.types.is_struct(array.type) and array.type.num_fields:
        inner = [change_leaves(values, change) for values in array.flatten()]
        return pa.StructArray.from_arrays(inner, array.type.names, mask=array.is_null())
    return change(array)


def leaves(array: pa.Array, path: Path = ()) -> Iterator[tuple[Path, pa.Array]]:
    """Yields the plain values inside an array, and the names that lead to them."""
    if is_list(array.type):
        yield from leaves(items_of(array), path)
    elif pa.types.is_struct(array.type):
        for name, values in zip(array.type.names, array.flatten(), strict=True):
            yield from leaves(values, (*path, name))
    else:
        yield path, array


def largest(numbers: pa.Array) -> float:
    """Returns the largest magnitude among the numbers."""
    return max(abs(end or 0) for end in pc.min_max(numbers).as_py().values())


def plain_type(kind: pa.DataType) -> pa.DataType:
    """Returns the same values without dictionaries or views, at any depth."""
    return map_leaves(kind, _plain)


def _plain(kind: pa.DataType) -> pa.DataType:
    if pa.types.is_dictionary(kind):
        return _plain(kind.value_type)
    if pa.types.is_string_view(kind):
        return pa.string()
    if is_json(kind):
        return JSON
    return pa.binary() if pa.types.is_binary_view(kind) else kind


def cast(array: pa.Array, kind: pa.DataType) -> pa.Array:
    """Casts an array to its `plain_type`."""
    if array.type == kind:
        return array
    if is_list(kind):
        return with_items(array, cast(items_of(array), kind.value_type), kind)
    if pa.types.is_struct(kind):
        inner = list(map(cast, array.flatten(), (field.type for field in kind)))
        return pa.StructArray.from_arrays(inner, fields=list(kind), mask=array.is_null())
    return (array.storage if is_json(array.type) else array).cast(kind)


def sum_lists(items: np.ndarray, lists: pa.Array) -> np.ndarray:
    """Returns each list's total, given a number for each of the lists' items."""
    return np.diff(np.append(0, items.cumsum())[lengths_of(lists).cumsum()], prepend=0)


def bytes_in(texts: pa.Array) -> np.ndarray:
    """Returns the length of each text, and 0 for a null."""
    sizes = pc.binary_length(texts)
    return (sizes.fill_null(0) if sizes.null_count else sizes).to_numpy()
