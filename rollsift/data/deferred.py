"""Deferred columns: text that stays in its file until the rows that need it are known.

A deferred column keeps its name, its type and its place in a batch, and holds nulls, except in
rows that a reward has yet to see. The row has digests in its stead, against which the text is
checked when it is fetched.
"""

from collections.abc import Collection

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rollsift.data import arrow_types, columns, fields, keys
from rollsift.data.sketches import SKETCH, sketches_of

TEXT = frozenset((columns.PROMPT, columns.RESPONSE))  # the columns that can be deferred
PROMPT_ONLY, NO_TEXT = frozenset([columns.PROMPT]), frozenset[str]()
_DEFERRED = b"rollsift:deferred"
_KEEPS_TEXT = columns.WORKING + "keeps_text"


def defer(batch: pa.RecordBatch, names: Collection[str], quoted_share: float = 0) -> pa.RecordBatch:
    """Empties these columns. If the prompt is one, the batch must have its digest."""
    if columns.RESPONSE in names:
        batch = columns.put(batch, columns.RESPONSE_BYTES, response_bytes(batch))
        batch = columns.put(batch, columns.RESPONSE_HASH, response_hashes(batch))
        batch = columns.put(batch, SKETCH, sketches_of(batch, None, quoted_share))
    keeps = _keeps_text(batch)
    for name in sorted(set(names).intersection(batch.schema.names)):
        left = pa.nulls(batch.num_rows, batch[name].type)
        if keeps.any():
            left = batch[name].take(pa.array(np.arange(len(keeps)), mask=~keeps))
        batch = columns.mark(columns.replace(batch, name, left), name, {_DEFERRED: b""})
    return columns.without(batch, _KEEPS_TEXT)


def keeping_text(batch: pa.RecordBatch, rows: np.ndarray) -> pa.RecordBatch:
    """Marks rows whose text `defer` is to leave, beside those that are marked already."""
    return columns.put(batch, _KEEPS_TEXT, rows | _keeps_text(batch)) if rows.any() else batch


def _keeps_text(batch: pa.RecordBatch) -> np.ndarray:
    return columns.to_mask(columns.optional(batch, _KEEPS_TEXT).cast(pa.bool_()))


def without_text(batch: pa.RecordBatch) -> pa.RecordBatch:
    """Empties the deferred columns of the rows that were `keeping_text`."""
    for name in deferred_in(batch.schema):
        if batch[name].null_count < batch.num_rows:
            batch = columns.replace(batch, name, pa.nulls(batch.num_rows, batch[name].type))
    return batch


def deferred_in(schema: pa.Schema) -> list[str]:
    return [field.name for field in schema if columns.marked(field, _DEFERRED)]


def present(batch: pa.RecordBatch, name: str, values: pa.Array) -> pa.RecordBatch:
    """Gives a deferred column its values."""
    field = batch.schema.field(name)
    marks = {key: value for key, value in (field.metadata or {}).items() if key != _DEFERRED}
    field = pa.field(name, values.type, metadata=marks or None)
    return batch.set_column(batch.schema.get_field_index(name), field, values)


def text_named(schema: pa.Schema, *names: str | None) -> frozenset[str]:
    """Returns the columns of `TEXT` that these names reach, in any spelling or by a dotted path."""
    if any(fields.normalise(name) == columns.ROLLOUT_ID for name in names if name):
        return TEXT  # while that is deferred, so are the ids
    paths = (fields.find(schema, name) for name in names if name)
    return TEXT.intersection(path[0] for path in paths if path)


def response_bytes(batch: pa.RecordBatch) -> pa.Array:
    """Returns each response's size: of its text as UTF-8, or of its file. Null for any other."""
    if columns.RESPONSE in deferred_in(batch.schema):
        return batch[columns.RESPONSE_BYTES]
    content = _content_of(batch)
    if arrow_types.is_text(content.type) or arrow_types.is_bytes(content.type):
        return pc.binary_length(content).cast(pa.int64())
    return pa.nulls(batch.num_rows, pa.int64())


def response_hashes(batch: pa.RecordBatch) -> np.ndarray:
    """Returns 64 bits for each response, which owe nothing to the format of its file."""
    if columns.RESPONSE in deferred_in(batch.schema):
        return batch[columns.RESPONSE_HASH].to_numpy()
    content = _content_of(batch)
    if arrow_types.is_token_ids(content.type):  # whose key would spell out every number
        ids = pc.cast(content.flatten().fill_null(-1), pa.int64(), safe=False).to_numpy()
        ends = np.append(0, arrow_types.lengths_of(content).cumsum()) * ids.itemsize
        buffers = [None, pa.py_buffer(ends), pa.py_buffer(ids)]
        content = pa.Array.from_buffers(pa.large_binary(), len(content), buffers)
    is_bytes = arrow_types.is_bytes(content.type)
    return keys.hashes_of(content.cast(pa.large_binary()) if is_bytes else keys.key_of(content))


def _content_of(batch: pa.RecordBatch) -> pa.Array:
    responses = columns.optional(batch, columns.RESPONSE)
    is_file = pa.types.is_struct(responses.type) and "bytes" in responses.type.names
    return pc.struct_field(responses, "bytes") if is_file else responses
