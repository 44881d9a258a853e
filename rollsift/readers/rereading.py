"""Reads a source a second time, for the text of the rollouts that were kept."""

from collections import deque
from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rollsift.data import columns, schemas, sizes
from rollsift.data.accounts import Accounts
from rollsift.data.positions import placed
from rollsift.data.reasons import Kind
from rollsift.groups.text_digests import TEXTS, can_be_digested, response_bytes
from rollsift.readers.parquet import ParquetReader
from rollsift.readers.plan import SourcePlan
from rollsift.readers.ranges import FileRange
from rollsift.readers.shaping import shape
from rollsift.storage.partitions import Task
from rollsift.storage.spans import Span, buckets

_LEAST_TEXT = 200  # bytes a row, beyond those of all its other columns


class FetchTask(NamedTuple):
    """A range to read again, for the kept rows that wait for its text."""

    part: FileRange
    before: int  # the position before its first row
    lows: list[int]  # the first position of each span of those rows
    shown: np.ndarray  # the positions of other rows whose text is wanted


def is_worth_rereading(source: SourcePlan) -> bool:
    """Decoding Parquet again costs less than spilling long texts. Parsing text again does not."""
    return (
        all(file.format == ".parquet" for file in source.files)
        and not source.percentiles
        and not any(part.layout.stored_lists for part in source.ranges)
        and can_be_digested(source.schema)
        and source.surplus_of_text >= _LEAST_TEXT
    )


def plan_fetches(
    ranges: list[FileRange], accounts: Accounts, kept: Span, shown: np.ndarray
) -> Iterator[Task]:
    """`kept` is spilled by position."""
    numbering = accounts.numbering(Kind.ROLLOUT)
    cuts = np.array([low for low, _ in buckets([kept])], np.uint64)
    for part in ranges:
        before, last = numbering.ends_of(part.number)
        inner = cuts[(cuts > before + 1) & (cuts <= last)].tolist()
        keys = [(low, end - 1) for low, end in pairwise([before + 1, *inner, last + 1])]
        within = shown[(shown > before) & (shown <= last)]
        yield Task(FetchTask(part, before, [low for low, _ in keys], within), keys)


def reread(
    task: FetchTask, spans: Iterator[Span]
) -> Iterator[tuple[pa.RecordBatch, pa.RecordBatch]]:
    """Piece by piece: kept rows with their text, and all the rollouts that were read for them."""
    with task.part.reader.file.unchanged():
        yield from _pieces(task, spans)


def _pieces(
    task: FetchTask, spans: Iterator[Span]
) -> Iterator[tuple[pa.RecordBatch, pa.RecordBatch]]:
    part, last, lows = task.part, task.before, deque(task.lows[1:])
    rows = next(spans).load_sorted([columns.ITEM])
    # These may be wider than was planned, if the first read met values that needed it.
    schema = pa.schema(map(rows.schema.field, (columns.POSITION, columns.ITEM, *TEXTS)))
    yield rows[:0], columns.empty_batch(schema)  # the writer needs the columns in any case
    assert isinstance(part.reader, ParquetReader)
    blocks = part.reader.read_unchecked(part.start, part.end, sizes.BLOCK)
    while len(rows) or lows or (task.shown > last).any():
        if (block := next(blocks, None)) is None:
            raise part.reader.file.changed()
        at = np.uint64(last + 1) + block.good_indexes().astype(np.uint64)
        last += block.records
        while lows and lows[0] <= last:
            lows.popleft()
            rows = pa.concat_batches([rows, next(spans).load_sorted([columns.ITEM])])
        count = int(rows[columns.POSITION].to_numpy().searchsorted(np.uint64(last), "right"))
        due, rows = rows[:count], rows[count:]
        wanted = np.isin(at, np.append(due[columns.POSITION].to_numpy(), task.shown))
        if count or wanted.any():
            records = placed(block.batch.filter(wanted), at[wanted])
            yield from _fill(due, records, schema, task)


def _fill(
    rows: pa.RecordBatch, records: pa.RecordBatch, schema: pa.Schema, task: FetchTask
) -> Iterator[tuple[pa.RecordBatch, pa.RecordBatch]]:
    """Records with lists of responses come in pieces, which together may not fit in memory."""

    def places(batch: pa.RecordBatch) -> np.ndarray:
        row = batch[columns.POSITION].to_numpy() - np.uint64(task.before)
        return row.astype(np.int64) << 31 | batch[columns.ITEM].to_numpy()

    for piece in shape(records, task.part.layout):
        found = schemas.conform(piece.kept, schema)
        there, wanted = places(found), places(rows)
        count = int(wanted.searchsorted(there.max(initial=0), "right"))
        filled, rows, texts = rows[:count], rows[count:], found
        if not np.array_equal(wanted[:count], there):
            texts = found.take(pc.index_in(wanted[:count], pa.array(there)))
        if not response_bytes(texts).equals(filled[columns.RESPONSE_BYTES]):
            raise task.part.reader.file.changed()
        for name in TEXTS:
            filled = columns.replace(filled, name, texts[name])
        yield filled, found
    if len(rows):
        raise task.part.reader.file.changed()
