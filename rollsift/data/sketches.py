"""64-bit MinHash sketches of responses, by which the report finds near-copies without their text.

A sketch costs far more than a hash, so only a sample of a large run's groups gets them.
"""

import numpy as np
import pyarrow as pa

from rollsift.data import arrow_types, columns, keys
from rollsift.data.slicing import cuts_by_bytes

SKETCH = columns.WORKING + "response_sketch"  # of a response that is deferred
HASHES, BITS = 16, 4  # two texts agree in about the share of the hashes that their shingles do
_SHINGLE, _SHORTEST = 12, 32  # bytes
_OF_THE_QUOTABLE, _LEAST_SHARE = 1 / 8, 1 / 128
_AT_ONCE = 1 << 18  # bytes, so that the work stays in the cache
_FACTORS = keys.mix(np.arange(1, HASHES + 1, dtype=np.uint64)).astype(np.uint32) | np.uint32(1)
_GROUP_KEYS = (columns.GROUP_DIGEST, columns.PROMPT_ID, columns.PROMPT, columns.POSITION)


def sketches_of(batch: pa.RecordBatch, rows: np.ndarray | None, quoted_share: float) -> pa.Array:
    """Returns the sketch of some rows or all. It is null for a short text, or outside the sample.

    Args:
        quoted_share: `sizes.QUOTABLE` over the size of the input, or 0 if there is no report.
    """
    if SKETCH in batch.schema.names:
        return batch[SKETCH] if rows is None else batch[SKETCH].take(rows)
    rows = np.arange(batch.num_rows) if rows is None else rows
    texts = columns.optional(batch, columns.RESPONSE)
    if not (len(rows) and quoted_share and arrow_types.is_text(texts.type)):
        return pa.nulls(len(rows), pa.uint64())
    lengths = arrow_types.bytes_in(texts)[rows]
    is_taken = lengths >= _SHORTEST
    if (share := max(quoted_share * _OF_THE_QUOTABLE, _LEAST_SHARE)) < 1:
        is_taken &= keys.mix(_group_hashes(batch)[rows]) < np.uint64(share * 2**64)
    taken, found = np.flatnonzero(is_taken), np.zeros(len(rows), np.uint64)
    cuts = cuts_by_bytes(lengths[taken], _AT_ONCE)[1:]
    for some in filter(len, np.split(taken, cuts)):
        found[some] = _sketch(texts.take(rows[some]), lengths[some])
    return pa.array(found, mask=~is_taken)


def _group_hashes(batch: pa.RecordBatch) -> np.ndarray:
    """Returns a number that a group's rows share, also before they are grouped."""
    if columns.FIRST_POSITION in batch.schema.names:
        return batch[columns.FIRST_POSITION].to_numpy()
    values = next(batch[name] for name in _GROUP_KEYS if name in batch.schema.names)
    return keys.hashes_of(values if values.type == keys.DIGEST else keys.key_of(values))


def _sketch(texts: pa.Array, lengths: np.ndarray) -> np.ndarray:
    """Sketches texts that lie side by side from the start of their buffer, as `take` gives them."""
    ends = lengths.cumsum(dtype=np.int64)
    data, starts = np.frombuffer(texts.buffers()[2], np.uint8, ends[-1]), ends - lengths
    # A shingle begins at a space, or at one in eight other bytes, so an edit moves no other.
    begins = data & 7 == 0
    begins[ends[:, None] - np.arange(1, _SHINGLE)] = False
    begins[starts] = True
    at = np.flatnonzero(begins)
    words = np.ndarray(len(data) - 7, "<u8", data.data, strides=(1,))
    mixed = words[at] * np.uint64(0x9E3779B97F4A7C15)
    mixed = (mixed ^ mixed >> np.uint64(29) ^ words[at + _SHINGLE - 8]) * np.uint64(
        0xBF58476D1CE4E5B9
    )
    shingles, firsts = (mixed >> np.uint64(32)).astype(np.uint32), at.searchsorted(starts)
    least = np.array([np.minimum.reduceat(shingles * factor, firsts) for factor in _FACTORS])
    bits = keys.mix(least.astype(np.uint64)) >> np.uint64(64 - BITS)
    return (bits << (np.arange(HASHES, dtype=np.uint64) * np.uint64(BITS))[:, None]).sum(axis=0)
