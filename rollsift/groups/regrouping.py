"""Puts rows that have their group ids into their groups again, after a user's code had them."""

import secrets
from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from rollsift.data import columns, keys, positions
from rollsift.data.segments import Groups
from rollsift.data.sorting import order_by
from rollsift.data.statistics import Statistic, Statistics
from rollsift.errors import RunError
from rollsift.groups.grouping import group_hashes
from rollsift.settings.flags import check

_BATCH = columns.WORKING + "batch"
_GAINED = Statistic[int]("groups that users' steps returned, less those that they were given", int)


def kept_whole(batch: pa.RecordBatch) -> pa.RecordBatch:
    """Marks a user's record batch. It holds whole groups, whose ids another batch may use again."""
    return columns.put(batch, _BATCH, np.full(batch.num_rows, secrets.randbits(63) + 1, np.uint64))


def meeting_keys(batch: pa.RecordBatch) -> np.ndarray:
    """The same for the rows that must be in one batch."""
    if _BATCH in batch.schema.names:
        return batch[_BATCH].to_numpy()
    if not columns.is_grouped(batch.schema):
        return batch[columns.POSITION].to_numpy()
    check(not batch[columns.GROUP_ID].null_count, "a row of the PCollection has no group_id")
    return group_hashes(batch)


def in_groups(batch: pa.RecordBatch) -> Iterator[pa.RecordBatch]:
    """Of rows in the order of their keys: each marked batch by itself, and all the others."""
    marks = columns.optional(batch, _BATCH).cast(pa.uint64()).fill_null(0).to_numpy()
    batch = columns.without(batch, _BATCH)
    _, starts, sizes = np.unique(marks[marks > 0], return_index=True, return_counts=True)
    whole, loose = batch.filter(marks > 0), batch.filter(marks == 0)
    yield from (made_adjacent(whole.slice(*part)) for part in zip(starts, sizes, strict=True))
    if loose.num_rows or not len(starts):
        order = order_by(*(loose[name].to_numpy() for name in (columns.POSITION, columns.ITEM)))
        yield positions.with_copies_numbered(made_adjacent(loose.take(order)))


def made_adjacent(batch: pa.RecordBatch) -> pa.RecordBatch:
    """Each group's rows together, in their order, where its first row was."""
    if not columns.is_grouped(batch.schema):
        return batch
    codes = keys.codes_of(keys.key_of(batch[columns.GROUP_ID]))[0]
    return batch if (np.diff(codes) >= 0).all() else batch.take(np.argsort(codes, kind="stable"))


def count_groups(batch: pa.RecordBatch, sign: int) -> Statistics:
    return Statistics().add(
        _GAINED, sign * len(Groups(batch)) if columns.is_grouped(batch.schema) else 0
    )


def check_none_was_split(statistics: Statistics) -> None:
    if statistics[_GAINED] > 0:
        raise RunError(
            "a step before with_kept cut groups into pieces, which would each count as a group. "
            "It must return one batch for each batch that it is given"
        )
