"""Shuffles a stream of prompts or groups, and deals it out in batches.

Nobody knows how many rows of a file pass the bounds until it is read, so ranks that read different
files would make different numbers of batches, and wait for each other for ever. Instead every
reader follows the same stream and keeps its own share, which needs no communication.
"""

from collections.abc import Iterable, Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from rollsift.data import arrow_types, columns, schemas
from rollsift.data.segments import Groups
from rollsift.errors import UserError


class Units:
    """Rows, in runs that are never parted: a prompt alone, or a group's rollouts."""

    def __init__(self, rows: pa.Table, sizes: np.ndarray) -> None:
        self.rows, self.sizes = rows, sizes
        self._edges = np.append(0, np.cumsum(sizes))

    def __len__(self) -> int:
        return len(self.sizes)

    def rows_of(self, start: int, end: int) -> pa.Table:
        return self.rows.slice(self._edges[start], self._edges[end] - self._edges[start])

    def part(self, start: int, end: int) -> "Units":
        return Units(self.rows_of(start, end), self.sizes[start:end])

    def take(self, chosen: np.ndarray) -> "Units":
        unit, place = arrow_types.places_of(self.sizes[chosen])
        return Units(self.rows.take(self._edges[chosen][unit] + place), self.sizes[chosen])


class Seat(NamedTuple):
    """One loader worker's place among the ranks and their workers."""

    rank: int
    ranks: int
    worker: int
    workers: int


def _joined(parts: Sequence[Units]) -> Units:
    """Copies nothing, unless a column of JSON Lines has appeared or changed its type."""
    tables = [part.rows for part in parts]
    if any(table.schema != tables[0].schema for table in tables):
        schema = schemas.unify(table.schema for table in tables)
        batches = (schemas.conform(b, schema) for table in tables for b in table.to_batches())
        tables = [pa.Table.from_batches(batches, schema)]
    return Units(pa.concat_tables(tables), np.concatenate([part.sizes for part in parts]))


def in_groups(batches: Iterable[pa.RecordBatch]) -> Iterator[Units]:
    """Whole groups, from batches in which each group's rows are adjacent."""
    last = None  # the next batch may continue it
    for batch in batches:
        ids = batch[columns.GROUP_ID]
        sizes = Groups(columns.put(batch.select([]), columns.GROUP_ID, ids)).sizes
        units = Units(pa.table(batch), sizes)
        if last and last.rows[columns.GROUP_ID][0].as_py() == ids[0].as_py():
            units = Units(_joined([last, units]).rows, np.append(last.sizes + sizes[0], sizes[1:]))
        elif last:
            yield last
        last = units.part(len(units) - 1, len(units))
        yield units.part(0, len(units) - 1)
    if last:
        yield last


def shuffled(stream: Iterable[Units], buffer: int, rng: np.random.Generator) -> Iterator[Units]:
    """Fills the buffer, and empties it in a random order."""
    held: list[Units] = []
    count = 0
    for units in stream:
        held.append(units)
        count += len(units)
        if ready := count // buffer * buffer:
            pool, starts = _joined(held), range(0, ready, buffer)
            held, count = [pool.part(ready, count)], count - ready
            yield pool.take(np.concatenate([at + rng.permutation(buffer) for at in starts]))
    if count:
        yield _joined(held).take(rng.permutation(count))


def deal(stream: Iterable[Units], size: int, seat: Seat, name: str) -> Iterator[pa.Table]:
    """This seat's batches. In a step each rank takes one, and its workers take steps in turn."""
    step = 0
    for pool, cuts in _steps(stream, size, seat.ranks, name):
        for start, end in list(pairwise(cuts))[seat.rank :: seat.ranks]:
            if step % seat.workers == seat.worker:
                yield pool.rows_of(start, end)
            step += 1


def _steps(
    stream: Iterable[Units], size: int, ranks: int, name: str
) -> Iterator[tuple[Units, Sequence[int]]]:
    """Units, and the cuts that make whole steps of them, in which no batch is empty."""
    held: list[Units] = []
    count, step = 0, size * ranks
    for units in stream:
        held.append(units)
        count += len(units)
        # One for each rank stays behind, in case the stream ends here.
        if (ready := (count - ranks) // step * step) > 0:
            pool = _joined(held)
            held, count = [pool.part(ready, count)], count - ready
            yield pool, range(0, ready + 1, size)
    if count < ranks:
        raise UserError(
            f"there are {ranks} ranks and only {count} {name}{'s' * (count != 1)}, so a rank would "
            "have nothing to train on. Give more data, or endless=True to repeat it"
        )
    batches = ranks * min(-(-count // step), count // ranks)
    yield _joined(held), [-(-count * number // batches) for number in range(batches + 1)]
