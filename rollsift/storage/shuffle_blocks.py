"""Spill files on their way through a cluster's own shuffle, to the workers of their partitions."""

import os
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from rollsift.data import sizes
from rollsift.storage.key_ranges import Keys, extent, pair_up, stretches
from rollsift.storage.partitions import Partition
from rollsift.storage.paths import StoragePath
from rollsift.storage.spill import SpillFile, file_name

Routes = dict[
    str, tuple[list[Keys], list[int]]
]  # for each stream, its partitions' keys and numbers


class ShuffleBlock(NamedTuple):
    """Some bytes of a spill file."""

    file: int
    start: int
    content: bytes


class Piece(NamedTuple):
    """A block that has yet to be shared out, with the index of its whole file."""

    stream: str
    chunks: np.ndarray
    block: ShuffleBlock


def routes_to(partitions: Sequence[Partition]) -> Routes:
    routes: Routes = {}
    for number, partition in enumerate(partitions):
        for side in partition.sides:
            keys, numbers = routes.setdefault(side.stream, ([], []))
            keys.append((side.low, side.high))
            numbers.append(number)
    return routes


def pieces_of(file: SpillFile) -> Iterator[tuple[str, Piece]]:
    """Yields the file in elements that a runner can sort, each keyed by its name."""
    content, name = file.content.to_pybytes(), int(file.chunks["file"][0])
    for start in range(0, len(content), sizes.SHUFFLE_BLOCK):
        block = ShuffleBlock(name, start, content[start : start + sizes.SHUFFLE_BLOCK])
        yield file_name(name), Piece(file.stream, file.chunks, block)


def blocks_of(keyed: tuple[str, Piece], routes: Routes) -> Iterator[tuple[int, ShuffleBlock]]:
    """Yields for each partition what the piece has of the chunks that reach into its keys."""
    stream, chunks, (name, start, content) = keyed[1]
    keys, numbers = routes.get(stream, ([], []))
    chunk, owner = pair_up(chunks, keys)
    for each in np.unique(owner).tolist():
        begin, end = (max(0, at - start) for at in extent(chunks[chunk[owner == each]]))
        if some := content[begin:end]:
            yield numbers[each], ShuffleBlock(name, start + begin, some)


class ReceiveBuffer:
    """Puts a partition's files together on this worker's disk, in whatever order they come."""

    def __init__(self) -> None:
        self._folder = tempfile.TemporaryDirectory(prefix="rollsift-")
        self._partition: Partition | None = None
        self._lacking = 0

    def add(self, arrival: ShuffleBlock | Partition) -> Partition | None:
        """Takes in an arrival, and returns the partition once it and all its bytes are here."""
        if isinstance(arrival, ShuffleBlock):
            path = os.path.join(self._folder.name, file_name(arrival.file))
            with open(path, "r+b" if os.path.exists(path) else "wb") as file:
                file.seek(arrival.start)  # other partitions' chunks leave a hole
                self._lacking -= file.write(arrival.content)
        else:
            here = StoragePath.of(self._folder.name)
            sent = (s for side in arrival.sides if not side.folder for s in stretches(side.chunks))
            self._lacking += sum(end - begin for begin, end in map(extent, sent))
            sides = [replace(side, folder=side.folder or here) for side in arrival.sides]
            self._partition = arrival._replace(sides=sides)
        return None if self._lacking else self._partition

    def close(self) -> None:
        self._folder.cleanup()
