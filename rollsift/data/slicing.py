"""Cuts a batch by its bytes, where a count of rows would say nothing of them."""

from collections.abc import Iterator

import pyarrow as pa


def in_parts(batch: pa.RecordBatch, most: int) -> Iterator[tuple[pa.RecordBatch, int]]:
    """Yields slices and their bytes: at most so many, or one row, however unequal the rows are."""
    # `nbytes` takes thirty times as long.
    if (size := pa.ipc.get_record_batch_size(batch)) <= most or len(batch) <= 1:
        yield batch, size
        return
    for half in (batch[: len(batch) // 2], batch[len(batch) // 2 :]):
        yield from in_parts(half, most)
