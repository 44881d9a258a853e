"""Judges prompts against each other by a few numbers each, while the rows themselves wait.

A *unit* is what gets one verdict: a row, or once rollouts are grouped, a whole group.
"""

from collections.abc import Callable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rollsift.curation.sampling import choice_ranks
from rollsift.data import columns, keys
from rollsift.data.ledger import Outcome, Sieve
from rollsift.data.reasons import Kind
from rollsift.data.segments import Groups
from rollsift.data.sorting import order_by
from rollsift.groups.grouping import group_hashes

KEY, UNIT, RANK, OTHER_RANK, OTHER, SIMILARITY = (
    "key",
    "unit",
    "rank",
    "its rank",
    "its",
    "similarity",
)
PLACE = (columns.POSITION, columns.ITEM)
NONE = pa.schema({UNIT: pa.uint64(), columns.ITEM: pa.int32()})


def unit_keys(batch: pa.RecordBatch) -> np.ndarray:
    """Returns each row's unit key, in whose order the rows are already."""
    if columns.is_grouped(batch.schema):
        return group_hashes(batch)
    return batch[columns.POSITION].to_numpy()


def firsts(batch: pa.RecordBatch) -> tuple[pa.RecordBatch, np.ndarray]:
    """Returns the first row of each unit, and for each row its unit."""
    if not columns.is_grouped(batch.schema):
        return batch, np.arange(batch.num_rows)
    groups = Groups(batch)
    return batch.take(groups.starts), groups.of_row


def described(units: pa.RecordBatch, best_by: str | None) -> pa.RecordBatch:
    """Returns what tells the units apart, and which comes first."""
    ranks = choice_ranks(units, best_by) if best_by else np.zeros(units.num_rows, np.uint64)
    return pa.record_batch({UNIT: unit_keys(units), RANK: ranks, **{n: units[n] for n in PLACE}})


def by_key(described: pa.RecordBatch) -> np.ndarray:
    return described[KEY].to_numpy()


def by_unit(verdicts: pa.RecordBatch) -> np.ndarray:
    return verdicts[UNIT].to_numpy()


def in_turn(described: pa.RecordBatch) -> tuple[pa.RecordBatch, np.ndarray]:
    """Returns the units sorted by key and rank, and for each how many of its key precede it."""
    order = order_by(*(described[name].to_numpy() for name in (KEY, RANK, *PLACE)))
    described = described.take(order)
    return described, keys.earlier_equals(by_key(described)).astype(np.int64)


def verdicts_on(units: pa.RecordBatch, verdicts: pa.RecordBatch) -> np.ndarray:
    """Returns, for each unit, the row of its first verdict, or -1."""

    def identity(unit: np.ndarray, of: pa.RecordBatch) -> pa.Array:
        return pa.array(keys.mix(unit) + of[columns.ITEM].to_numpy().astype(np.uint64))

    found = pc.index_in(identity(unit_keys(units), units), identity(by_unit(verdicts), verdicts))
    return found.fill_null(-1).to_numpy()


def rejecting(
    batch: pa.RecordBatch,
    kind: Kind,
    reason: str,
    details: Callable[[pa.RecordBatch], pa.Array],
) -> Outcome:
    """Rejects whole units.

    `details` says of the first row of each unit why it goes, and is null if it stays.
    """
    units, unit_of = firsts(batch)
    said = details(units).cast(pa.string()).take(unit_of)
    sieve = Sieve(batch, kind)
    sieve.reject(columns.to_numpy(said.is_valid()), reason, said)
    return sieve.outcome(Groups(batch) if columns.is_grouped(batch.schema) else None)
