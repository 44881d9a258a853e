"""Keys that are equal exactly when values are, and hashes that are the same in every process."""

from collections.abc import Iterator, Sequence
from itertools import chain
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import xxhash

from rollsift.data import arrow_types, columns
from rollsift.data.conversion import as_text, text_of, to_python
from rollsift.data.sorting import order_by

_KEY = pa.large_binary()
_LONG = 1000  # bytes
DIGEST = pa.binary(16)  # stands for a key, and is no longer than it takes to tell keys apart

# No UTF-8 text holds these bytes, so no text can be mistaken for structure.
_EMPTY, _OPEN, _NEXT, _CLOSE, _NAME, _NULL = (bytes([byte]) for byte in range(0xFA, 0x100))


def key_of(array: pa.Array) -> pa.Array:
    """Returns a key for each value, and null for a null.

    Widening a column seldom changes its keys; see `survive_widening`.
    """
    if arrow_types.is_json(array.type):
        return pa.array([v if v is None else _key_of(v) for v in to_python(array)], _KEY)
    array = arrow_types.map_as_list(array)
    if arrow_types.is_list(array.type):
        items = key_of(arrow_types.items_of(array))
        return key_of_lists(items, arrow_types.lengths_of(array), array.is_null())
    if pa.types.is_struct(array.type):
        parts = zip((field.name for field in array.type), array.flatten(), strict=True)
        opened = extend(pa.repeat(pa.scalar(_OPEN, _KEY), len(array)), sorted(parts))
        return pc.if_else(array.is_null(), None, _concatenate(opened, _CLOSE))
    if array.type == DIGEST and not array.null_count:
        return ids_of(array).cast(_KEY)
    if arrow_types.is_bytes(array.type):
        return pa.array([v if v is None else v.hex() for v in array.to_pylist()], _KEY)
    return as_text(array).cast(_KEY)


def key_of_lists(items: pa.Array, lengths: np.ndarray, missing: pa.Array) -> pa.Array:
    """Returns the keys of lists of these lengths, given the keys of their items."""
    items = items.fill_null(_NULL)
    items = pc.if_else(pc.equal(items, b""), pa.scalar(_EMPTY, _KEY), items)  # [""] is not []
    lists = arrow_types.make_lists(items, lengths, missing)
    return _concatenate(_OPEN, pc.binary_join(lists, pa.scalar(_NEXT, _KEY)), _CLOSE)


def _key_of(value: Any) -> bytes:
    """Returns the key that a value of JSON would have in a type of its own."""
    if isinstance(value, list):
        return _OPEN + _NEXT.join(_key_of(item) or _EMPTY for item in value) + _CLOSE
    if isinstance(value, dict):
        names = sorted(name for name, item in value.items() if item is not None)
        return _OPEN + b"".join(named(name) + _key_of(value[name]) for name in names) + _CLOSE
    return _NULL if (text := text_of(value)) is None else text.encode()


def named(name: str) -> bytes:
    return _NAME + name.encode() + _NAME


def survive_widening(narrow: pa.DataType, wide: pa.DataType) -> bool:
    """Returns whether values keep their keys in the wider type.

    Text that becomes bytes does not, nor bytes in JSON.
    """
    if narrow in (wide, pa.null()):
        return True
    if arrow_types.is_json(wide):
        tests = (arrow_types.is_bytes, pa.types.is_map)
        return not any(arrow_types.holds(narrow, test) for test in tests)
    if arrow_types.is_list(wide):
        return arrow_types.is_list(narrow) and survive_widening(narrow.value_type, wide.value_type)
    if pa.types.is_struct(wide):
        return pa.types.is_struct(narrow) and all(
            survive_widening(field.type, wide.field(field.name).type)
            for field in narrow
            if not field.name.startswith(columns.MASKS)
        )
    return arrow_types.is_bytes(narrow) == arrow_types.is_bytes(wide)


def extend(key: pa.Array, parts: Sequence[tuple[str, pa.Array]]) -> pa.Array:
    """Adds named values to a key. A null adds nothing, just as a column that is not there."""
    pieces = [
        _concatenate(named(name), key_of(array)).fill_null(b"")
        for name, array in parts
        if array.null_count < len(array)
    ]
    return _concatenate(key, *pieces) if pieces else key


def composite(rows: int, parts: Sequence[tuple[str, pa.Array]]) -> pa.Array:
    return extend(pa.repeat(pa.scalar(b"", _KEY), rows), parts)


def _concatenate(*parts: pa.Array | bytes) -> pa.Array:
    typed = [pa.scalar(part, _KEY) if isinstance(part, bytes) else part for part in (*parts, b"")]
    return pc.binary_join_element_wise(*typed)


def hashes_of(keys: pa.Array) -> np.ndarray:
    if keys.type == DIGEST:
        return words_of(keys)[:, 0].copy()
    return np.fromiter(map(xxhash.xxh3_64_intdigest, _each(keys)), np.uint64, len(keys))


def row_hashes(batch: pa.RecordBatch) -> np.ndarray:
    """Returns a hash of each row's values, whatever the order of the columns."""
    names = sorted(name for name in batch.schema.names if not name.startswith(columns.MASKS))
    return hashes_of(composite(batch.num_rows, [(name, batch[name]) for name in names]))


def _each(keys: pa.Array) -> Iterator[bytes | memoryview]:
    """Yields each key's bytes, a few at a time, so that they stay in the cache."""
    keys = keys.cast(_KEY).fill_null(_NULL)
    if keys.total_values_length > _LONG * len(keys):  # then a view costs less than a copy
        ends = np.frombuffer(keys.buffers()[1], np.int64)[keys.offset :][: len(keys) + 1].tolist()
        return map(memoryview(keys.buffers()[2]).__getitem__, map(slice, ends, ends[1:]))
    pieces = (keys[start : start + 1024] for start in range(0, len(keys), 1024))
    return chain.from_iterable(piece.to_numpy(zero_copy_only=False) for piece in pieces)


def digests_of(keys: pa.Array) -> pa.Array:
    if keys.type == DIGEST:
        return keys
    joined = b"".join(map(xxhash.xxh3_128_digest, _each(keys)))
    return pa.Array.from_buffers(DIGEST, len(keys), [None, pa.py_buffer(joined)])


def words_of(digests: pa.Array) -> np.ndarray:
    """Returns each digest as a row of two uint64 values."""
    return np.frombuffer(_bytes_of(digests), np.uint64).reshape(-1, 2)


def from_words(words: np.ndarray) -> pa.Array:
    """Returns the digests of which these are the `words_of`."""
    content = pa.py_buffer(np.ascontiguousarray(words).reshape(-1))
    return pa.Array.from_buffers(DIGEST, len(words), [None, content])


def ids_of(keys: pa.Array) -> pa.Array:
    digits = _bytes_of(digests_of(keys)).hex().encode()
    ends = np.arange(len(keys) + 1, dtype=np.int32) * (2 * DIGEST.byte_width)
    return pa.StringArray.from_buffers(len(keys), pa.py_buffer(ends), pa.py_buffer(digits))


def _bytes_of(digests: pa.Array) -> memoryview:
    width = DIGEST.byte_width
    return memoryview(digests.buffers()[1] or b"")[width * digests.offset :][: width * len(digests)]


def codes_of(keys: pa.Array) -> tuple[np.ndarray, pa.Array]:
    """Returns a number for each key, and the distinct keys that these numbers point to."""
    encoded = pc.dictionary_encode(keys.fill_null(_NULL) if keys.null_count else keys)
    return encoded.indices.to_numpy(), encoded.dictionary


def earlier_equals(hashes: np.ndarray, then_by: np.ndarray | None = None) -> np.ndarray:
    """Returns, for each hash, how many equal ones come before it."""
    order, places = order_by(hashes, *[] if then_by is None else [then_by]), np.arange(len(hashes))
    is_copy = np.append(False, hashes[order][1:] == hashes[order][:-1])[: len(hashes)]
    counts = np.empty(len(hashes), np.uint64)
    counts[order] = places - np.maximum.accumulate(np.where(is_copy, 0, places))
    return counts


def mix(values: np.ndarray) -> np.ndarray:
    """Scatters uint64 values one to one (the finaliser of SplitMix64)."""
    values = (values ^ (values >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    values = (values ^ (values >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return values ^ (values >> np.uint64(31))


def of_floats(values: np.ndarray) -> np.ndarray:
    """Returns keys that sort as the values do."""
    bits = (values + 0.0).view(np.uint64)  # -0.0 is 0.0
    return np.where(values < 0, ~bits, bits | np.uint64(1 << 63))


def of_seed(seed: int) -> np.ndarray:
    """Returns one scattered uint64, in an array, whose sums wrap around without a warning."""
    return mix(np.array([seed % 2**64], np.uint64))
