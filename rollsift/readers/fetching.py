"""Reads chosen records of a range again, and gives deferred columns their values from them."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from rollsift.data import columns, deferred, group_facts, ledger, schemas, sizes
from rollsift.data.ledger import Outcome
from rollsift.data.positions import Numbering, placed
from rollsift.data.sketches import SKETCH
from rollsift.data.slicing import joined
from rollsift.readers.ranges import FileRange
from rollsift.readers.reader import Records
from rollsift.readers.shaping import shape
from rollsift.storage.key_ranges import KeyRange, buckets
from rollsift.storage.partitions import Loads, Task

Digest = Callable[[pa.RecordBatch], pa.RecordBatch]  # adds the digest of each row's prompt


class Rereader:
    """Goes through a range once more, and decodes only the records that are asked for.

    `before` is the position before the range's first record.
    """

    def __init__(self, part: FileRange, before: int) -> None:
        self._part, self._before = part, before
        self._layout = replace(part.layout, bounds=(), surveyed=())
        self._blocks = part.reader.reread(part.start, part.end)
        self._block: Records | None = None
        self.count = 0  # of the records that it has left behind

    @property
    def is_at_the_end(self) -> bool:
        """Whether the last position that was asked for lies beyond the range."""
        return self._block is None

    def rollouts(self, positions: np.ndarray) -> Iterator[pa.RecordBatch]:
        """Yields, in order, the rollouts of the records that the range has at these positions."""
        for piece in self.shaped(positions):
            yield schemas.conform(piece.kept, schemas.extend(self._part.schema, piece.kept.schema))

    def shaped(self, positions: np.ndarray) -> Iterator[Outcome]:
        """Yields the rows of the records at these positions, with those that the reader rejects.

        The positions must rise, also from one call to the next. Records with lists of responses
        come in pieces, which together may not fit in memory.
        """
        for records in joined(self._records(positions), sizes.BLOCK // 2):
            yield from shape(records, self._layout) if records.num_rows else ()

    def _records(self, positions: np.ndarray) -> Iterator[pa.RecordBatch]:
        while len(positions) and (block := self._block or next(self._blocks, None)):
            self._block, last = block, self._before + block.size
            due, positions = np.split(positions, [positions.searchsorted(np.uint64(last), "right")])
            if len(due):
                found = block.take((due - np.uint64(self._before + 1)).astype(np.int64))
                yield placed(found.batch, due[found.good_indexes()])
            if len(positions):
                self._block, self._before, self.count = None, last, self.count + block.size


class FetchTask(NamedTuple):
    """A range to read again, for the kept rows and the groups that wait for its text."""

    part: FileRange
    before: int  # the position before its first record


def plan_fetches(
    ranges: list[FileRange], numbering: Numbering, waiting: list[KeyRange]
) -> Iterator[Task]:
    """Yields a task for each range. What is `waiting` has been spilled by its position."""
    cuts = np.array([low for low, _ in buckets(waiting)], np.uint64)
    for part in ranges:
        before, last = numbering.ends_of(part.number)
        inner = cuts[(cuts > before + 1) & (cuts <= last)].tolist()
        keys = [(low, end - 1) for low, end in pairwise([before + 1, *inner, last + 1])]
        yield Task(FetchTask(part, before), keys)


def fetch(task: FetchTask, loads: Loads, digest: Digest) -> Iterator[Outcome]:
    """Yields the kept rows and the groups with their text.

    Raises if a row is gone, or is not what was scored.
    """
    try:
        yield from _fetched(task, loads, digest)
    except Exception:
        task.part.reader.file.check_unchanged()  # which would be the cause of whatever went wrong
        raise


def _fetched(task: FetchTask, loads: Loads, digest: Digest) -> Iterator[Outcome]:
    rereader, file = Rereader(task.part, task.before), task.part.reader.file
    for kept, listed in loads:
        rows = _Waiting(kept, columns.POSITION, columns.ITEM, task.before)
        groups = _Waiting(listed, ledger.FACTS_POSITION, ledger.FACTS_ITEM, task.before)
        # The writer needs the columns even if no row is kept.
        yield Outcome(_with_text(rows.batch[:0], rows.batch[:0]))
        if not deferred.deferred_in(rows.batch.schema):
            yield Outcome(rows.batch, groups=[groups.batch])
            continue
        if columns.PROMPT not in deferred.deferred_in(rows.batch.schema):
            yield Outcome(groups=[groups.take_all()])
        wanted = np.unique(np.concatenate([rows.positions(), groups.positions()]))
        for found in rereader.rollouts(wanted):
            if columns.PROMPT in deferred.deferred_in(rows.batch.schema):
                found = digest(found)
            due, theirs = rows.take_due(found)
            described, firsts = groups.take_due(columns.without(found, columns.RESPONSE))
            if not (_are_same(due, theirs) and _have_same_prompts(described, firsts)):
                raise file.changed()
            prompts = group_facts.prompts_as_text(columns.optional(firsts, columns.PROMPT))
            filled = [columns.replace(described, columns.PROMPT, prompts)] if len(described) else []
            yield Outcome(_with_text(due, theirs), groups=filled)
        if len(rows.batch) or len(groups.batch):
            raise file.changed()


class _Waiting:
    """Rows in the order of the input, which leave as their text is read."""

    def __init__(self, key_range: KeyRange, position: str, item: str, before: int) -> None:
        self.batch, self._position, self._before = key_range.load_sorted([item]), position, before
        self._places = self._places_of(self.batch, position, item)

    def positions(self) -> np.ndarray:
        return self.batch[self._position].to_numpy()

    def take_all(self) -> pa.RecordBatch:
        batch, self.batch, self._places = self.batch, self.batch[:0], self._places[:0]
        return batch

    def take_due(self, found: pa.RecordBatch) -> tuple[pa.RecordBatch, pa.RecordBatch]:
        """Returns the rows up to the last that was `found`, and for each the nearest found one."""
        there = self._places_of(found, columns.POSITION, columns.ITEM)
        count = int(self._places.searchsorted(there.max(initial=-1), "right"))
        due, self.batch = self.batch[:count], self.batch[count:]
        places, self._places = self._places[:count], self._places[count:]
        return due, found if np.array_equal(places, there) else found.take(
            there.searchsorted(places)
        )

    def _places_of(self, batch: pa.RecordBatch, position: str, item: str) -> np.ndarray:
        record = batch[position].to_numpy() - np.uint64(self._before)
        return record.astype(np.int64) << 31 | batch[item].to_numpy()


def _are_same(rows: pa.RecordBatch, found: pa.RecordBatch) -> bool:
    names = deferred.deferred_in(rows.schema)
    if columns.PROMPT in names and not _have_same_prompts(rows, found):
        return False
    return columns.RESPONSE not in names or np.array_equal(
        deferred.response_hashes(rows), deferred.response_hashes(found)
    )


def _have_same_prompts(rows: pa.RecordBatch, found: pa.RecordBatch) -> bool:
    return not len(rows) or rows[columns.PROMPT_DIGEST].equals(found[columns.PROMPT_DIGEST])


def _with_text(rows: pa.RecordBatch, found: pa.RecordBatch) -> pa.RecordBatch:
    for name in deferred.deferred_in(rows.schema):
        # The type may be wider than was planned, if the first read met values that needed it.
        rows = deferred.present(rows, name, schemas.widen(found[name], rows[name].type))
    return columns.without(
        rows, columns.PROMPT_DIGEST, columns.RESPONSE_BYTES, columns.RESPONSE_HASH, SKETCH
    )
