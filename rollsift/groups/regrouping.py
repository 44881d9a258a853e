"""Puts rows that have their group ids into their groups again, after a user's code had them."""

import secrets
from collections.abc import Iterable, Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rollsift.data import columns, keys, positions
from rollsift.data.segments import Groups
from rollsift.data.sorting import order_by
from rollsift.errors import UserError
from rollsift.groups.grouping import group_hashes
from rollsift.settings.flags import check

_BATCH = columns.WORKING + "batch"
_SHARES = 16  # of the group ids, so that a cluster's workers share the search for a cut group


def kept_whole(batch: pa.RecordBatch) -> pa.RecordBatch:
    """Marks a user's record batch. It must hold whole groups, and so is joined to no other."""
    return columns.put(batch, _BATCH, np.full(batch.num_rows, secrets.randbits(63) + 1, np.uint64))


def regrouping_keys(batch: pa.RecordBatch) -> np.ndarray:
    """Returns a key that is the same for the rows that must be in one batch."""
    if _BATCH in batch.schema.names:
        return batch[_BATCH].to_numpy()
    if not columns.is_grouped(batch.schema):
        return batch[columns.POSITION].to_numpy()
    _check_ids(batch)
    return group_hashes(batch)


def _check_ids(batch: pa.RecordBatch) -> None:
    lacking = batch[columns.GROUP_ID].is_null(nan_is_null=True)
    check(not lacking.true_count, "a row of the PCollection has no group_id")


def in_groups(batch: pa.RecordBatch) -> Iterator[pa.RecordBatch]:
    """Yields each marked batch by itself, and then all the other rows, in whole groups.

    The rows come in the order of their keys.
    """
    marks = columns.optional(batch, _BATCH).cast(pa.uint64()).fill_null(0).to_numpy()
    batch = columns.without(batch, _BATCH)
    _, starts, sizes = np.unique(marks[marks > 0], return_index=True, return_counts=True)
    whole, loose = batch.filter(marks > 0), batch.filter(marks == 0)
    yield from (made_adjacent(whole.slice(*part)) for part in zip(starts, sizes, strict=True))
    if loose.num_rows or not len(starts):
        order = order_by(*(loose[name].to_numpy() for name in (columns.POSITION, columns.ITEM)))
        yield positions.with_copies_numbered(made_adjacent(loose.take(order)))


def made_adjacent(batch: pa.RecordBatch) -> pa.RecordBatch:
    """Brings each group's rows together, in their order, where its first row was."""
    if not columns.is_grouped(batch.schema):
        return batch
    _check_ids(batch)
    codes = keys.codes_of(keys.key_of(batch[columns.GROUP_ID]))[0]
    return batch if (np.diff(codes) >= 0).all() else batch.take(np.argsort(codes, kind="stable"))


def ids_in_shares(batch: pa.RecordBatch) -> Iterator[tuple[int, pa.RecordBatch]]:
    """Yields the ids of a batch's groups. An id is in the same share whichever batch has it."""
    if columns.is_grouped(batch.schema):
        ids = keys.key_of(batch[columns.GROUP_ID].take(Groups(batch).starts))
        shares = keys.hashes_of(ids) % _SHARES
        for share in np.unique(shares).tolist():
            yield share, pa.record_batch({columns.GROUP_ID: ids.filter(shares == share)})


def check_each_is_whole(share: Iterable[pa.RecordBatch]) -> None:
    """Raises for an id that is in two batches, since nothing says if that is one group or two."""
    counted = pc.value_counts(pa.chunked_array(batch[columns.GROUP_ID] for batch in share))
    for key in counted.field("values").filter(pc.greater(counted.field("counts"), 1)):
        raise UserError(
            f"the group_id {key.as_py().decode(errors='replace')!r} is in more than one batch, "
            "and a record batch must hold whole groups. If its rows are one group, give them as "
            "tables or dicts, which may cut a group anywhere; a step before with_kept must return "
            "one batch for each batch. If they are different groups, give each an id of its own"
        )
