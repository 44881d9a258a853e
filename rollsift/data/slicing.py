"""Cuts and joins batches by their bytes, where a count of rows would say nothing of them."""

from collections.abc import Iterable, Iterator

import numpy as np
import pyarrow as pa

from rollsift.data import arrow_types

_OFFSET = 4  # bytes, of a list or a text
_TEXTS = (pa.string(), pa.large_string(), pa.binary(), pa.large_binary())
_MOST_ROWS = 1 << 16  # after which nothing more is joined


def row_bytes(batch: pa.RecordBatch) -> np.ndarray:
    """Returns about how much memory each row takes, which is 1 at least."""
    return 1 + _bytes_of_all(batch.columns, len(batch))


def _bytes_of_all(arrays: Iterable[pa.Array], rows: int) -> np.ndarray:
    varying, fixed = np.zeros(rows, np.int64), 0
    for values in arrays:
        values = values.storage if isinstance(values, pa.ExtensionArray) else values
        values = arrow_types.map_as_list(values)
        kind = values.type
        if pa.types.is_struct(kind):
            varying += _bytes_of_all(values.flatten(), rows)
        elif arrow_types.is_list(kind) and arrow_types.is_number(kind.value_type):
            varying += _OFFSET + arrow_types.lengths_of(values) * kind.value_type.bit_width // 8
        elif arrow_types.is_list(kind):
            items = _bytes_of_all([flat := arrow_types.items_of(values)], len(flat))
            varying += _OFFSET + arrow_types.sum_lists(items, values)
        elif kind in _TEXTS and values.null_count < rows:
            varying += _OFFSET + arrow_types.bytes_in(values)
        else:
            fixed += values.nbytes // max(1, rows)
    return varying + fixed


def cuts_by_bytes(sizes: np.ndarray, step: int) -> np.ndarray:
    """Returns where stretches of about `step` bytes start. A larger item always starts one."""
    stretch = (sizes.cumsum(dtype=np.int64) - 1) // step
    return np.flatnonzero(np.diff(stretch, prepend=-1))


def joined(batches: Iterable[pa.RecordBatch], most: int) -> Iterator[pa.RecordBatch]:
    """Joins neighbours with the same columns, up to so many bytes. Stages pay by the batch."""
    held: list[pa.RecordBatch] = []
    rows = filled = 0
    for batch in batches:
        size = pa.ipc.get_record_batch_size(batch)
        is_full = filled + size > most or rows >= _MOST_ROWS
        if held and (is_full or not batch.schema.equals(held[0].schema, check_metadata=True)):
            whole, held, rows, filled = _as_one(held), [], 0, 0
            yield whole
        held.append(batch)
        rows, filled = rows + len(batch), filled + size
    if held:
        yield _as_one(held)


def _as_one(batches: list[pa.RecordBatch]) -> pa.RecordBatch:
    return pa.concat_batches(batches) if len(batches) > 1 else batches[0]
