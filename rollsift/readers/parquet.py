"""Parquet, in ranges of row groups."""

import contextlib
import json
from collections.abc import Iterable, Iterator
from functools import partial
from itertools import accumulate, groupby, pairwise
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from rollsift.data import arrow_types, as_written, sizes
from rollsift.data.arrow_types import is_json
from rollsift.data.columns import empty_batch
from rollsift.data.conversion import dumps
from rollsift.data.slicing import cuts_by_bytes, joined, row_bytes
from rollsift.errors import UserError
from rollsift.readers import parquet_integers
from rollsift.readers.parquet_growth import safe_rows
from rollsift.readers.reader import Block, Reader, Records, SourceFile
from rollsift.settings.read import ReadSettings

_AT_ONCE = 512  # rows that are decoded before their size is known
_SMALL_GROUP = 4  # blocks. Even all of such a row group at once would do no harm
_OF_A_SMALL_GROUP = 4096  # rows at once
_COPY_A_ROW = 256  # bytes, which cost little beside the decoding
_GLANCE = 1 << 16  # bytes


class ParquetReader(Reader):
    """Reads Parquet, in ranges of row groups."""

    def __init__(self, file: SourceFile, settings: ReadSettings) -> None:
        super().__init__(file, settings)
        self._cuts = [0, 0]
        if not file.size:
            return
        with self._open() as (raw, parquet):
            stored = parquet.schema_arrow
            for field in stored:
                if 1 + _depth(field.type) > sizes.DEEPEST:
                    raise UserError(
                        f"in {file}, {field.name!r} is nested more than {sizes.DEEPEST} deep"
                    )
            types = map(arrow_types.plain_type, stored.types)
            self.schema = pa.schema(zip(self.distinct_names(stored.names), types, strict=True))
            self._categorical = [i for i, t in enumerate(stored.types) if "dictionary<" in str(t)]
            # The footer's sizes are of encoded data, in which a repeated prompt takes no room.
            first = next(self._blocks(raw, parquet, range(parquet.num_row_groups), _GLANCE), None)
            row_size = 1 + first.batch.nbytes // first.records if first else 1
            groups = map(parquet.metadata.row_group, range(parquet.num_row_groups))
            weights = [max(g.total_byte_size, g.num_rows * row_size) for g in groups]
            self._cuts = _even_cuts(weights) if weights else self._cuts
            self.expansion = sum(weights) / file.size

    def ranges(self) -> list[tuple[int, int]]:
        return list(pairwise(self._cuts))

    def sample(self, size: int, records: int = 1) -> pa.RecordBatch:
        stored, found = len(self.schema), super().sample(size, records)
        self.schema = pa.schema(list(self.schema)[:stored])  # without the footer's masks
        return found

    def records(self, start: int, end: int) -> int:
        """Returns how many records a range has, without reading them."""
        with self._open() as (_, parquet):
            return _rows_in(parquet, start, end)

    def read(self, start: int, end: int, block_bytes: int) -> Iterator[Block]:
        return map(_checked, self._read_unchecked(start, end, block_bytes))

    def can_reread(self) -> bool:
        return True

    def reread(self, start: int, end: int) -> Iterator[Records]:
        for block in self._read_unchecked(start, end, sizes.BLOCK):
            yield Records(block.records, partial(_checked_at, block))

    def _read_unchecked(self, start: int, end: int, block_bytes: int) -> Iterator[Block]:
        if start >= end:
            return
        with self._open() as (raw, parquet):
            masks = parquet_integers.read_footer(parquet)
            before = _rows_in(parquet, 0, start) if masks else 0
            for block in self._blocks(raw, parquet, range(start, end), block_bytes):
                if masks:
                    some = masks.slice(before, len(block.batch))
                    named = dict(zip(some.schema.names, some.columns, strict=True))
                    block = block._replace(batch=as_written.with_masks(block.batch, named))
                    before += block.records
                yield block

    def _blocks(
        self, raw: Any, parquet: pq.ParquetFile, groups: range, block_bytes: int
    ) -> Iterator[Block]:
        def is_beyond_limit(index: int) -> bool:
            return _stored_row(parquet.metadata.row_group(index)) > sizes.LONGEST_LINE

        def pieces(indexes: Iterable[int]) -> Iterator[pa.RecordBatch]:
            # Across several row groups, Arrow fails on large or encoded nested columns.
            for index in indexes:
                with self._naming_faults(f", in row group {index}"):
                    yield from self._pieces(raw, parquet, index, block_bytes)

        for beyond, indexes in groupby(groups, is_beyond_limit):
            if beyond:
                rows = sum(parquet.metadata.row_group(index).num_rows for index in indexes)
                fault = f"its row group has rows of over {sizes.LONGEST_LINE // sizes.MB} MB"
                yield Block(empty_batch(self.schema), dict.fromkeys(range(rows), fault))
                continue
            for batch in joined(pieces(indexes), block_bytes):
                yield Block(self._as_planned(batch), {})

    def _pieces(
        self, raw: Any, parquet: pq.ParquetFile, index: int, most: int
    ) -> Iterator[pa.RecordBatch]:
        """Yields a row group a few rows at a time, since only decoding shows their size."""
        group, safe = parquet.metadata.row_group(index), 0
        stored, is_large = _stored_row(group), group.total_byte_size > _SMALL_GROUP * sizes.BLOCK
        for decoded in parquet.iter_batches(1, [index], use_threads=False):
            rows = decoded if decoded.schema.equals(self.schema) else self._as_planned(decoded)
            size = pa.ipc.get_record_batch_size(rows)  # `nbytes` takes thirty times as long
            yield from [rows] if size <= most else _in_pieces(rows, most // 2)
            fit = most // 2 // max(1, stored, size // len(rows))
            safe = safe or safe_rows(raw, parquet.metadata, index)
            # Arrow copies the whole dictionary of a categorical column into each batch.
            copied = decoded.select(self._categorical).get_total_buffer_size()
            worthwhile = max(_AT_ONCE if is_large else _OF_A_SMALL_GROUP, copied // _COPY_A_ROW)
            parquet.reader.set_batch_size(max(1, min(fit, safe, worthwhile)))

    def _as_planned(self, batch: pa.RecordBatch) -> pa.RecordBatch:
        arrays = list(map(arrow_types.cast, batch.columns, self.schema.types))
        return pa.RecordBatch.from_arrays(arrays, schema=self.schema)

    @contextlib.contextmanager
    def _open(self) -> Iterator[tuple[Any, pq.ParquetFile]]:
        location = self.file.location
        opened = pa.OSFile(location.path) if location.is_local else self.file.open()
        with opened as raw, self._naming_faults():
            parquet = pq.ParquetFile(
                raw, buffer_size=sizes.MB, pre_buffer=False, page_checksum_verification=True
            )
            yield raw, parquet

    @contextlib.contextmanager
    def _naming_faults(self, where: str = "") -> Iterator[None]:
        try:
            yield
        except (pa.ArrowInvalid, pa.ArrowNotImplementedError, OSError) as error:
            if getattr(error, "errno", None):
                raise
            raise UserError(f"{self.file} cannot be read as Parquet{where}: {error}") from None


def _in_pieces(rows: pa.RecordBatch, size: int) -> Iterator[pa.RecordBatch]:
    """Yields copies, as a slice would still hold the others' nested values, and their faults."""
    for start, end in pairwise([*cuts_by_bytes(row_bytes(rows), max(1, size)), len(rows)]):
        yield pa.concat_batches([rows[start:end]])


def _rows_in(parquet: pq.ParquetFile, start: int, end: int) -> int:
    return sum(parquet.metadata.row_group(index).num_rows for index in range(start, end))


def _even_cuts(weights: list[int]) -> list[int]:
    """Cuts row groups into ranges of about equal weight.

    Ranges are dealt out in turn, so each file's short last one could fall to the same worker.
    """
    *before, total = accumulate(weights, initial=0)
    parts = -(-total // sizes.RANGE)
    middles = (start + weight // 2 for start, weight in zip(before, weights, strict=True))
    shares = [middle * parts // max(1, total) for middle in middles]
    return [*np.unique(shares, return_index=True)[1].tolist(), len(weights)]


def _stored_row(group: pq.RowGroupMetaData) -> int:
    return group.total_byte_size // max(1, group.num_rows)


def _checked(block: Block) -> Block:
    """Makes malformed records of the rows that have a broken value."""
    if not (faults := _faults(block.batch)):
        return block
    good = block.good_indexes()
    malformed = block.malformed | {int(good[row]): fault for row, fault in faults.items()}
    return Block(block.batch.take(np.delete(np.arange(len(good)), list(faults))), malformed)


def _checked_at(block: Block, indexes: np.ndarray) -> Block:
    return _checked(block.take(indexes))


def _faults(batch: pa.RecordBatch, start: int = 0) -> dict[int, str]:
    """Returns the fault of each row with a value that Arrow reads and its functions fail on."""
    try:
        batch.validate(full=True)
        for _, leaf in arrow_types.leaves(batch.to_struct_array()):
            for text in leaf.storage.drop_null().to_pylist() if is_json(leaf.type) else ():
                dumps(json.loads(text)).encode()
    except (ValueError, RecursionError) as error:
        if batch.num_rows <= 1:
            return {start: f"a value that its type does not allow ({error})"}
        # A slice would still hold the other half's nested values.
        low, high = map(batch.take, np.array_split(np.arange(batch.num_rows), 2))
        return _faults(low, start) | _faults(high, start + low.num_rows)
    return {}


def _depth(kind: pa.DataType) -> int:
    inner = (_depth(kind.field(index).type) for index in range(kind.num_fields))
    return 1 + max(inner, default=0) if pa.types.is_nested(kind) else 0
