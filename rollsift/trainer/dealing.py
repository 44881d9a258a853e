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

from rollsift.errors import UserError
from rollsift.transforms.core import kinds, schemas


class Units:
    """Rows, in runs that are never parted: a prompt alone, or a group's rollouts."""

    def __init__(self, rows: pa.RecordBatch, sizes: np.ndarray) -> None:
        self.rows, self.sizes = rows, sizes
        self._edges = np.append(0, np.cumsum(sizes))

    def __len__(self) -> int:
        return len(self.sizes)

    def rows_of(self, start: int, end: int) -> pa.RecordBatch:
        return self.rows.slice(self._edges[start], self._edges[end] - self._edges[start])

    def part(self, start: int, end: int) -> "Units":
        return Units(self.rows_of(start, end), self.sizes[start:end])

    def take(self, chosen: np.ndarray) -> "Units":
        unit, place = kinds.places_of(self.sizes[chosen])
        return Units(self.rows.take(self._edges[chosen][unit] + place), self.sizes[chosen])


class Seat(NamedTuple):
    rank: int
    ranks: int
    worker: int
    workers: int


def concatenate(batches: Sequence[pa.RecordBatch]) -> pa.RecordBatch:
    """A column of JSON Lines may appear, or change its type, in any block."""
    if len(batches) == 1:
        return batches[0]
    schema = batches[0].schema
    if any(batch.schema != schema for batch in batches):
        schema = schemas.unify(batch.schema for batch in batches)
    return pa.concat_batches([schemas.conform(batch, schema) for batch in batches])


def _joined(parts: Sequence[Units]) -> Units:
    return Units(concatenate([p.rows for p in parts]), np.concatenate([p.sizes for p in parts]))


def shuffled(stream: Iterable[Units], buffer: int, rng: np.random.Generator) -> Iterator[Units]:
    """Mixes twice the buffer at a time, and holds the buffer back for the next round."""
    held: list[Units] = []
    count = 0
    for units in stream:
        held.append(units)
        count += len(units)
        if count >= 2 * buffer:
            pool, order = _joined(held), rng.permutation(count)
            held, count = [pool.take(order[:buffer])], buffer
            yield pool.take(order[buffer:])
    if count:
        yield _joined(held).take(rng.permutation(count))


def deal(stream: Iterable[Units], size: int, seat: Seat, name: str) -> Iterator[pa.RecordBatch]:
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
