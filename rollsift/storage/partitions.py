"""Plans who reads which spilled rows, so that the reads grow no faster than the data.

A spill has a fixed number of chunks. With more buckets than that, each chunk would be read by many.
So neighbouring tasks then share a partition, whose worker reads its chunks once, and spills them
again to its own disk, where they are finer. That step repeats as often as it must.
"""

import tempfile
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import islice, pairwise
from typing import Any, NamedTuple, TypeVar

import numpy as np
import pyarrow as pa

from rollsift.data import columns, sizes
from rollsift.storage.key_ranges import KeyRange, Keys, buckets
from rollsift.storage.paths import StoragePath
from rollsift.storage.spill import Spiller

Key = Callable[[pa.RecordBatch], np.ndarray]
Loads = Iterator[
    tuple[KeyRange, ...]
]  # for each of a task's ranges of keys, a key range of each side
T = TypeVar("T")
_MOST_PARTITIONS = 1024
_WASTE = 3  # times that the rows may be read, before spilling them again costs less


class Task(NamedTuple):
    """What one worker does in one go: `about` says what, and `keys` with which rows."""

    about: Any
    keys: list[Keys]


class Partition(NamedTuple):
    """Tasks whose keys rise, and the rows of each side for them."""

    sides: Sequence[KeyRange]
    tasks: Sequence[Task]
    rekey: bool = False  # the rows were spilled under other keys than they should have been

    @classmethod
    def in_buckets(cls, sides: Sequence[KeyRange], about: Any, rekey: bool = False) -> "Partition":
        return cls(sides, [Task(about, [keys]) for keys in buckets(sides)], rekey)

    @property
    def keys(self) -> list[Keys]:
        return [keys for task in self.tasks for keys in task.keys]


def divide(whole: Partition, last_use: bool) -> list[Partition]:
    """Divides a partition into several, for many workers.

    Rows under wrong keys cannot be divided.
    """
    if not whole.tasks:
        return []
    most = _MOST_PARTITIONS
    if not all(is_cheap(side, whole.keys) for side in whole.sides):
        most = sizes.CHUNKS // 2
    shares = _shares(whole.tasks, 1 if whole.rekey else most)
    keys = [(tasks[0].keys[0][0], tasks[-1].keys[-1][1]) for tasks in shares]
    key_ranges = zip(*(side.split(keys, last_use) for side in whole.sides), strict=True)
    return [Partition(*each, whole.rekey) for each in zip(key_ranges, shares, strict=True)]


def tasks_of(partition: Partition, new_key: Key | None = None) -> Iterator[tuple[Any, Loads]]:
    """Yields each task with its key ranges.

    A key range can be loaded until the next is asked for.
    """
    sides = (_in_turn(side, partition.keys, new_key) for side in partition.sides)
    loads = zip(*sides, strict=True)
    for task in partition.tasks:
        yield task.about, (own := islice(loads, len(task.keys)))
        deque(own, 0)
    deque(loads, 0)


def _in_turn(
    key_range: KeyRange, keys: Sequence[Keys], new_key: Key | None = None
) -> Iterator[KeyRange]:
    if not new_key and is_cheap(key_range, keys):
        yield from key_range.split(keys)
        key_range.release()
        return
    beside = (
        key_range.folder.path
        if key_range.folder and key_range.folder.is_local and key_range.bytes
        else None
    )
    with tempfile.TemporaryDirectory(prefix="rollsift-", dir=beside) as folder:
        finer = _spilled_again(key_range, StoragePath.of(folder), new_key)
        key_range.release()
        for part in divide(Partition([finer], [Task(None, [each]) for each in keys]), True):
            yield from _in_turn(part.sides[0], part.keys)


def _spilled_again(key_range: KeyRange, folder: StoragePath, new_key: Key | None) -> KeyRange:
    spiller = Spiller(key_range.stream, folder, sizes.SPILL)
    for batch in key_range.batches():
        spiller.add(batch, new_key(batch) if new_key else batch[columns.SORT_KEY].to_numpy())
    spiller.flush()
    return replace(KeyRange.of(spiller.index, key_range.stream), schema=key_range.schema)


def is_cheap(key_range: KeyRange, keys: Sequence[Keys]) -> bool:
    return key_range.bytes_to_read(keys) <= _WASTE * max(key_range.bytes, sizes.BUCKET)


def _shares(items: Sequence[T], most: int) -> list[Sequence[T]]:
    count = min(most, len(items))
    ends: Iterable[int] = (len(items) * share // count for share in range(count + 1))
    return [items[start:end] for start, end in pairwise(ends)]
