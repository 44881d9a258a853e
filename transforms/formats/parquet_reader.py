"""Parquet, in ranges of row groups."""

import contextlib
from collections.abc import Iterator
from itertools import pairwise

import pyarrow as pa
import pyarrow.parquet as pq

from rollsift.errors import UserError
from rollsift.transforms.core import sizes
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
            self.schema = pa.schema(
                zip(distinct_names(stored.names), map(_plain, stored.types), strict=True)
            )
            # The footer's sizes are of encoded data, in which a repeated prompt takes no room.
            for first in parquet.iter_batches(_FIRST_ROWS, use_threads=False):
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
        with self._open() as parquet:
            # One row group at a time: across several, Arrow fails on nested columns over 2 GB.
            for index in range(start, end):
                group = parquet.metadata.row_group(index)
                row_bytes = max(self._row_bytes, group.total_byte_size // max(1, group.num_rows))
                rows = min(_MOST_ROWS, max(1, block_bytes // row_bytes))
                for batch in parquet.iter_batches(rows, [index], use_threads=False):
                    yield Block(self._as_planned(batch), {})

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


def _plain(kind: pa.DataType) -> pa.DataType:
    """The same values without dictionaries or views, and with room for nulls."""
    if pa.types.is_dictionary(kind):
        return _plain(kind.value_type)
    if pa.types.is_struct(kind):
        return pa.struct([(field.name, _plain(field.type)) for field in kind])
    if pa.types.is_list(kind):
        return pa.list_(_plain(kind.value_type))
    if pa.types.is_large_list(kind):
        return pa.large_list(_plain(kind.value_type))
    return {pa.string_view(): pa.string(), pa.binary_view(): pa.binary()}.get(kind, kind)
