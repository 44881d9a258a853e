"""Measures prompts and responses without reading them through: text, messages or token ids."""

from collections.abc import Callable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rollsift.data import arrow_types, columns, identity, keys
from rollsift.data.conversion import as_text, to_python
from rollsift.data.messages import words_of

# By its first byte in UTF-8, whether a character may be white space.
MAY_BE_SPACE = np.isin(np.arange(256), [*range(33), *b"\xc2\xe1\xe2\xe3"])


def is_blank(prompts: pa.Array) -> np.ndarray:
    """Marks the prompts that are missing, empty or only white space."""
    if arrow_types.is_list(prompts.type):
        return arrow_types.lengths_of(prompts) == 0
    texts = as_text(prompts)
    blank = arrow_types.bytes_in(texts) == 0
    if len(rows := np.flatnonzero(~blank)):
        firsts = np.frombuffer(texts.buffers()[2], np.uint8)[_starts_of(texts)[rows]]
        unsure = rows[MAY_BE_SPACE[firsts]]
        blank[unsure] = columns.to_mask(pc.utf8_is_space(texts.take(unsure)))
    return blank


def lengths(values: pa.Array) -> np.ndarray:
    """Returns the bytes of each text, or of all a chat's contents, or the number of token ids."""
    if arrow_types.is_token_ids(values.type):
        return arrow_types.lengths_of(values)
    return sum_over_texts(values, arrow_types.bytes_in)


def unit_of(kind: pa.DataType) -> str:
    return "tokens" if arrow_types.is_token_ids(kind) else "bytes"


def fingerprints(values: pa.Array, any_spacing: bool = False) -> np.ndarray:
    """Returns a cheap hash of each value, from its length and a few bytes. Others may share it.

    With `any_spacing` it ignores white space, for which it has to read the whole text.
    """
    if arrow_types.is_token_ids(values.type):
        ids = columns.to_numpy(values.flatten().fill_null(0)).astype(np.int64)
        return keys.mix(arrow_types.sum_lists(ids, values).view(np.uint64))
    probe = (lambda texts: _probe(identity.single_spaced(texts))) if any_spacing else _probe
    return keys.mix(sum_over_texts(values, probe).view(np.uint64))


def sum_over_texts(values: pa.Array, measure: Callable[[pa.Array], np.ndarray]) -> np.ndarray:
    """Returns the measure of each text, or its sum over the contents of each chat."""
    if arrow_types.is_text(values.type):
        return measure(values)
    if arrow_types.is_list(values.type):
        return arrow_types.sum_lists(sum_over_texts(arrow_types.items_of(values), measure), values)
    if arrow_types.is_json(values.type):  # messages, their contents, or parts of those
        said = (v.get("content", v) if isinstance(v, dict) else v for v in to_python(values))
        return measure(pa.array(map(words_of, said), pa.string()))
    total = np.zeros(len(values), np.int64)
    if pa.types.is_struct(values.type):
        for name in {"content", "text"} & set(values.type.names):
            total += sum_over_texts(pc.struct_field(values, name), measure)
    return total


def _probe(texts: pa.Array) -> np.ndarray:
    sizes = arrow_types.bytes_in(texts).astype(np.int64)
    rows = np.flatnonzero(sizes >= 8)
    if len(rows):
        starts, data = _starts_of(texts), texts.buffers()[2]
        # A word starts at every byte.
        words: np.ndarray = np.ndarray(data.size - 7, np.int64, data, strides=(1,))
        sizes[rows] += words[starts[rows] + (sizes[rows] - 8) // 2]
    return sizes


def tails_of(texts: pa.Array, starts: np.ndarray) -> pa.Array:
    """Returns each text from the byte at its start on, or null where that is negative."""
    begins = _starts_of(texts)
    cuts = np.stack([begins + starts.clip(0), begins + arrow_types.bytes_in(texts)], 1)
    buffers = [None, pa.py_buffer(cuts.ravel().astype(begins.dtype)), texts.buffers()[2]]
    with_heads = pa.Array.from_buffers(texts.type, cuts.size - 1, buffers)
    return with_heads.take(pa.array(np.arange(0, cuts.size, 2), mask=starts < 0))


def matches(texts: pa.Array, *patterns: str) -> np.ndarray:
    """Marks the texts in which RE2 finds any of the patterns.

    Several that each open with a literal take less time than one with branches.
    """
    found = np.zeros(len(texts), bool)
    for pattern in patterns:
        if not found.all():
            found |= columns.to_mask(pc.match_substring_regex(texts, pattern))
    return found


def _starts_of(texts: pa.Array) -> np.ndarray:
    """Returns where each text begins in the array's buffer."""
    width: type = np.int64 if pa.types.is_large_string(texts.type) else np.int32
    return np.frombuffer(texts.buffers()[1], width, len(texts) + texts.offset)[texts.offset :]
