"""Reads a source a second time, for the text of the rollouts that were kept."""

from collections import deque
from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rollsift.errors import RunError
from rollsift.transforms.core import columns, schemas, sizes
from rollsift.transforms.core.monitor import MONITOR
from rollsift.transforms.core.positions import placed
from rollsift.transforms.core.reasons import Kind
from rollsift.transforms.core.stand_ins import TEXTS, can_stand_in
from rollsift.transforms.core.tally import Tally
from rollsift.transforms.formats.parking import Parked, Span, bucket_keys
from rollsift.transforms.formats.plan import FileRange, SourcePlan
from rollsift.transforms.formats.shaping import shape

_LEAST_TEXT = 200  # bytes a row, beyond those of all its other columns


class Errand(NamedTuple):
    part: FileRange
    version: str  # of its file, before the first read
    before: int  # the position before its first row
    spans: list[Span]  # the kept rows that came from it
    shown: np.ndarray  # the positions of other rows whose text is wanted


def is_worth_rereading(source: SourcePlan) -> bool:
    """Decoding Parquet again costs less than parking long texts. Parsing text again does not."""
    return (
        all(file.format == ".parquet" for file in source.files)
        and can_stand_in(source.schema)
        and source.surplus_of_text >= _LEAST_TEXT
    )


def plan_errands(
    ranges: list[FileRange], versions: list[str], tally: Tally, kept: Parked, shown: np.ndarray
) -> Iterator[Errand]:
    """`kept` is parked by position."""
    numbering = tally.numbering(Kind.ROLLOUT)
    cuts = np.array([low for low, _ in bucket_keys([kept])], np.uint64)
    for part in ranges:
        before, last = numbering.ends_of(part.number)
        inner = cuts[(cuts > before + 1) & (cuts <= last)].tolist()
        spans = [kept.span(low, end - 1) for low, end in pairwise([before + 1, *inner, last + 1])]
        within = shown[(shown > before) & (shown <= last)]
        yield Errand(part, versions[part.rank], before, spans, within)


def reread(errand: Errand) -> Iterator[tuple[pa.RecordBatch, pa.RecordBatch]]:
    """For each block, its kept rows with their text, and all the rollouts that were read again."""
    part, last, spans = errand.part, errand.before, deque(errand.spans)
    rows = spans.popleft().load_sorted()
    nothing = columns.empty_batch(_found_schema(part))
    yield _filled(rows[:0], nothing, errand), nothing  # the writer needs the columns in any case
    blocks = part.reader.read(part.start, part.end, sizes.BLOCK)
    while len(rows) or spans or (errand.shown > last).any():
        if (block := next(blocks, None)) is None:
            raise _changed(part)
        places = (last + 1 + block.good_indexes()).astype(np.uint64)
        last += block.records
        while spans and spans[0].low <= last:
            rows = pa.concat_batches([rows, spans.popleft().load_sorted()])
        positions = rows[columns.POSITION].to_numpy()
        count = int(positions.searchsorted(np.uint64(last), "right"))
        wanted = np.isin(places, np.append(positions[:count], errand.shown))
        if count or wanted.any():
            found = _shaped(placed(block.batch.filter(wanted), places[wanted]), part)
            yield _filled(rows[:count], found, errand), found
        rows = rows[count:]
    if part.reader.file.place.version() != errand.version:
        raise _changed(part)
    MONITOR.advance("fetching", part.bytes)


def _found_schema(part: FileRange) -> pa.Schema:
    return pa.schema(map(part.schema.field, (columns.POSITION, columns.ITEM, *TEXTS)))


def _shaped(records: pa.RecordBatch, part: FileRange) -> pa.RecordBatch:
    schema = _found_schema(part)
    made = (schemas.conform(each.kept, schema) for each in shape(records, part.layout, part.reader))
    return columns.one_batch(pa.Table.from_batches(made, schema))


def _filled(rows: pa.RecordBatch, found: pa.RecordBatch, errand: Errand) -> pa.RecordBatch:
    def places(batch: pa.RecordBatch) -> np.ndarray:
        row = batch[columns.POSITION].to_numpy() - np.uint64(errand.before)
        return row.astype(np.int64) << 31 | batch[columns.ITEM].to_numpy()

    if not np.array_equal(places(rows), places(found)):
        found = found.take(pc.index_in(places(rows), pa.array(places(found))))
    if not pc.binary_length(found[columns.RESPONSE]).equals(rows[columns.RESPONSE_BYTES]):
        raise _changed(errand.part)
    for name in TEXTS:
        rows = columns.replace(rows, name, found[name])
    return columns.without(rows, columns.RESPONSE_BYTES)


def _changed(part: FileRange) -> RunError:
    return RunError(
        f"{part.reader.file} changed while it was being read. Run again once it is whole"
    )
