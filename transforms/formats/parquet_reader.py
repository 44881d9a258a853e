"""Parquet, in ranges of row groups."""

import contextlib
from collections.abc import Callable, Iterator
from itertools import pairwise

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from rollsift.errors import UserError
from rollsift.transforms.core import schemas, sizes
from rollsift.transforms.formats.reader import Block, Reader, distinct_names
from rollsift.transforms.formats.sources import SourceFile

_FIRST_ROWS = 32
_MOST_ROWS = 1 << 16


class ParquetReader(Reader):
    def __init__(self, file: SourceFile, encoding: str) -> None:
        super().__init__(file, encoding)
        self._cuts = [0, 0]
        self._row_bytes = 1
        if not file.size:
            return
        with self._open() as parquet:
            stored = parquet.schema_arrow
            types = [schemas.map_leaves(kind, _plain) for kind in stored.types]
            self.schema = pa.schema(zip(distinct_names(stored.names), types, strict=True))
            # The footer's sizes are of encoded data, in which a repeated prompt takes no room.
            for first in _batches(parquet, range(parquet.num_row_groups), lambda _: _FIRST_ROWS):
                self._row_bytes += self._as_planned(first).nbytes // max(1, first.num_rows)
                break
            filled = 0
            for index in range(parquet.num_row_groups):
                if filled >= sizes.RANGE:
                    self._cuts.append(index)
                    filled = 0
                group = parquet.metadata.row_group(index)
                filled += max(group.total_byte_size, group.num_rows * self._row_bytes)
                self._cuts[-1] = index + 1

    def ranges(self) -> list[tuple[int, int]]:
        return list(pairwise(self._cuts))

    def read(self, start: int, end: int, block_bytes: int) -> Iterator[Block]:
        if start == end:
            return

        def rows(group: pq.RowGroupMetaData) -> int:
            row_bytes = max(self._row_bytes, group.total_byte_size // max(1, group.num_rows))
            return min(_MOST_ROWS, max(1, block_bytes // row_bytes))

        with self._open() as parquet:
            for batch in map(self._as_planned, _batches(parquet, range(start, end), rows)):
                if faults := _faults(batch):
                    batch = batch.take(np.delete(np.arange(batch.num_rows), list(faults)))
                yield Block(batch, faults)

    def _as_planned(self, batch: pa.RecordBatch) -> pa.RecordBatch:
        arrays = [
            array.cast(kind) for array, kind in zip(batch.columns, self.schema.types, strict=True)
        ]
        return pa.RecordBatch.from_arrays(arrays, schema=self.schema)

    @contextlib.contextmanager
    def _open(self) -> Iterator[pq.ParquetFile]:
        place = self.file.place
        with pa.OSFile(place.path) if place.is_local else place.open() as raw:
            try:
                yield pq.ParquetFile(raw, buffer_size=sizes.MB, pre_buffer=False)
            except (pa.ArrowInvalid, pa.ArrowNotImplementedError, OSError) as error:
                if getattr(error, "errno", None):
                    raise
                raise UserError(f"{self.file} cannot be read as Parquet: {error}") from None


def _batches(
    parquet: pq.ParquetFile, groups: range, rows: Callable[[pq.RowGroupMetaData], int]
) -> Iterator[pa.RecordBatch]:
    """One row group at a time: across several, Arrow fails on large or encoded nested columns."""
    for index in groups:
        group = parquet.metadata.row_group(index)
        yield from parquet.iter_batches(rows(group), [index], use_threads=False)


def _faults(batch: pa.RecordBatch, start: int = 0) -> dict[int, str]:
    """Arrow's reader lets through values that its functions fail on, such as broken UTF-8."""
    try:
        batch.validate(full=True)
    except pa.ArrowInvalid as error:
        if batch.num_rows <= 1:
            return {start: f"a value that its type does not allow ({error})"}
        # A slice would still hold the other half's nested values.
        low, high = map(batch.take, np.array_split(np.arange(batch.num_rows), 2))
        return _faults(low, start) | _faults(high, start + low.num_rows)
    return {}


def _plain(kind: pa.DataType) -> pa.DataType:
    """The same values without dictionaries or views."""
    if pa.types.is_dictionary(kind):
        return _plain(kind.value_type)
    if pa.types.is_string_view(kind):
        return pa.string()
    return pa.binary() if pa.types.is_binary_view(kind) else kind
