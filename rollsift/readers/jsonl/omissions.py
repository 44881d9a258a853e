"""What Arrow's JSON reader does not tell: which keys were absent, and which numbers were integers.

Both are read off the lines themselves, without parsing them again. Where that cannot be sure, the
block is left to the slower parser.
"""

import io
import re
from collections import Counter
from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rollsift.data import arrow_types, as_written
from rollsift.data.columns import ABSENT, WHOLE

_SPELLED_ONE_WAY = re.compile(r"[A-Za-z0-9_ .@-]+")  # no JSON writer escapes these
# Inside a text a quote has a backslash before it, so these find only keys. Up to the next quote
# or brace there is nothing but the key's value.
_PRESENT = r'"{}"\s*:'
_HAS_INTEGER = _PRESENT + r'([^"}}]*[,\[])?\s*-?\d+\s*[,\]}}]'
_COLON = ord(":")
_STEP = 1 << 18  # bytes that stay in a core's cache, with their mask


def line_ends(data: bytes) -> np.ndarray:
    # BytesIO finds them in a quarter of NumPy's time, if the lines are long.
    return np.fromiter(map(len, io.BytesIO(data)), np.int64).cumsum() - 1


def lines_of(data: bytes | pa.Buffer, ends: np.ndarray) -> pa.Array:
    """Returns the lines that end at `ends`, each with its line feed, without copying them."""
    offsets = pa.py_buffer(np.append(0, ends + 1).astype(np.int64))
    return pa.Array.from_buffers(pa.large_binary(), len(ends), [None, offsets, pa.py_buffer(data)])


def with_masks(
    batch: pa.RecordBatch, data: bytes | pa.Buffer, ends: np.ndarray
) -> pa.RecordBatch | None:
    """Adds masks for absent keys and for integers, or returns None if it cannot tell them.

    `batch` is what Arrow made of the lines of `data`, which end at `ends`.
    """
    lines = lines_of(data, ends)
    rows = batch.to_struct_array()
    objects = list(_objects(rows))
    uses = Counter(name for each in objects for name in each.type.names)

    def matching(pattern: str, name: str) -> pa.Array | None:
        if not _SPELLED_ONE_WAY.fullmatch(name):
            return None
        return pc.match_substring_regex(lines, pattern.format(re.escape(name)))

    masks = {}
    for path, leaf in arrow_types.leaves(rows):
        if leaf.type == pa.float64() and pc.any(pc.equal(pc.floor(leaf), leaf)).as_py():
            whole = matching(_HAS_INTEGER, path[-1])
            if whole is None or whole.true_count:
                if whole is None or batch[path[0]].type != leaf.type or uses[path[0]] > 1:
                    return None
                masks[WHOLE + path[0]] = whole
    if any(part.null_count > each.null_count for each in objects for part in each.flatten()):
        lacking = sum(_keys_in(each) for each in objects) - _keys_written(data, rows)
        for name in batch.schema.names if lacking else ():
            present = matching(_PRESENT, name) if batch[name].null_count else None
            if present is not None and present.false_count:
                masks[ABSENT + name] = pc.invert(present)
                lacking -= present.false_count
        if lacking:
            return None
    return as_written.with_masks(batch, masks)


def _objects(array: pa.Array) -> Iterator[pa.StructArray]:
    if arrow_types.is_list(array.type):
        yield from _objects(array.flatten())
    elif pa.types.is_struct(array.type):
        yield array
        for inner in array.flatten():
            yield from _objects(inner)


def _keys_in(objects: pa.StructArray) -> int:
    """Returns how many colons the keys would take, if every object had them all."""
    return (len(objects) - objects.null_count) * sum(1 + n.count(":") for n in objects.type.names)


def _keys_written(data: bytes | pa.Buffer, rows: pa.StructArray) -> int:
    """Counts the colons that are not in a text."""
    texts = (leaf for _, leaf in arrow_types.leaves(rows) if leaf.type == pa.string())
    return _colons(data) - sum(_colons(text.buffers()[2] or b"") for text in texts)


def _colons(data: bytes | pa.Buffer) -> int:
    codes = np.frombuffer(data, np.uint8)
    pieces = (codes[at : at + _STEP] for at in range(0, len(codes), _STEP))
    return sum(int(np.count_nonzero(piece == _COLON)) for piece in pieces)
