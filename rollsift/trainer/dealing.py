"""Shuffles a stream of prompts or groups, and deals it out in batches.

Nobody knows how many rows of a file pass the bounds until it is read, so ranks that read different
files would make different numbers of batches, and wait for each other for ever. Instead every
reader follows the same stream and keeps its own share, which needs no communication.
"""

from collections.abc import Iterable, Iterator, Sequence
from itertools import count as count_from
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from rollsift.data import arrow_types, columns, schemas
from rollsift.data.segments import Groups
from rollsift.errors import UserError
from rollsift.settings.flags import check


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


class WorkerInfo(NamedTuple):
    """One loader worker's place among the ranks and their workers."""

    rank: int
    ranks: int
    worker: int
    workers: int


def _joined(parts: Sequence[Units]) -> Units:
    """Joins units without a copy, unless a JSON Lines column has appeared or changed its type."""
    tables = [part.rows for part in parts]
    if any(table.schema != tables[0].schema for table in tables):
        schema = schemas.unify(table.schema for table in tables)
        batches = (schemas.conform(b, schema) for table in tables for b in table.to_batches())
        tables = [pa.Table.from_batches(batches, schema)]
    return Units(pa.concat_tables(tables), np.concatenate([part.sizes for part in parts]))


def in_groups(batches: Iterable[pa.RecordBatch]) -> Iterator[Units]:
    """Yields whole groups, from batches in which each group's rows are adjacent."""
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


def shuffled(
    stream: Iterable[Units], buffer: int, seed: Sequence[int], before: int
) -> Iterator[Units]:
    """Fills the buffer, and empties it in a random order.

    Each filling has its own generator, so a stream can start with `before` units behind it.
    """
    rngs = (np.random.default_rng([*seed, n]) for n in count_from(1 + before // buffer))
    held: list[Units] = []
    count = 0
    for units in stream:
        held.append(units)
        count += len(units)
        if ready := count // buffer * buffer:
            pool, starts = _joined(held), range(0, ready, buffer)
            held, count = [pool.part(ready, count)], count - ready
            yield pool.take(np.concatenate([at + next(rngs).permutation(buffer) for at in starts]))
    if count:
        yield _joined(held).take(next(rngs).permutation(count))


def units_per_step(size: int, ranks: int, repeats: int) -> int:
    """Returns how many different units the ranks share in a step."""
    check(
        size * ranks % repeats == 0,
        f"repeats={repeats} must divide batch_size times world_size, {size} x {ranks}, so that a "
        "step holds all the copies of a prompt",
    )
    return size * ranks // repeats


class Dealer:
    """Deals one worker's batches. In a step each rank takes one, and its workers take turns.

    Its next batch is `steps` steps after the unit numbered `start`. A stream that begins at
    that unit has the same steps, also at its end.
    """

    def __init__(
        self, size: int, repeats: int, worker_info: WorkerInfo, name: str, steps: int
    ) -> None:
        self._repeats, self._worker_info, self._name = repeats, worker_info, name
        self._per_step = units_per_step(size, worker_info.ranks, repeats)
        self.start, self.steps = 0, steps

    def deal(self, stream: Iterable[Units]) -> Iterator[pa.Table]:
        for pool, cuts in self._steps(stream):
            while self.steps < len(cuts) - 1:
                start, end = cuts[self.steps : self.steps + 2]
                self.steps += self._worker_info.workers
                yield self._share(pool, start, end)
            self.start += cuts[-1]
            self.steps -= len(cuts) - 1

    def _share(self, pool: Units, start: int, end: int) -> pa.Table:
        """Returns this rank's part of a step, whose units are laid out `repeats` times over."""
        count, (rank, ranks, *_) = end - start, self._worker_info
        first, last = (-(-count * self._repeats * n // ranks) for n in (rank, rank + 1))
        if self._repeats == 1:
            return pool.rows_of(start + first, start + last)
        return pool.part(start, end).take(np.arange(first, last) % count).rows

    def _steps(self, stream: Iterable[Units]) -> Iterator[tuple[Units, Sequence[int]]]:
        """Yields units, and the cuts that make steps of them, in which no batch is empty."""
        held: list[Units] = []
        count, step, ranks = 0, self._per_step, self._worker_info.ranks
        least = -(-ranks // self._repeats)
        for units in stream:
            held.append(units)
            count += len(units)
            # Enough for every rank stays behind, in case the stream ends here.
            if (ready := (count - least) // step * step) > 0:
                pool = _joined(held)
                held, count = [pool.part(ready, count)], count - ready
                yield pool, range(0, ready + 1, step)
        if count < least:
            raise UserError(
                f"there are {ranks} ranks and only {count} {self._name}{'s' * (count != 1)}, so a "
                "rank would have nothing to train on. Give more data, or endless=True to repeat it"
            )
        steps = min(-(-count // step), count // least)
        yield _joined(held), [-(-count * number // steps) for number in range(steps + 1)]
