"""What every file format offers."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Iterator
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from rollsift.errors import UserError
from rollsift.transforms.core.columns import empty_batch
from rollsift.transforms.core.fields import Path
from rollsift.transforms.formats.sources import SourceFile

_LONGEST_QUOTE = 10_000
_HOPELESS = 1000  # rows at the head of a file, all malformed


class Block(NamedTuple):
    """Consecutive records of a file."""

    batch: pa.RecordBatch  # the good ones
    malformed: dict[int, str]  # what is wrong with the others, by their index among all

    @property
    def records(self) -> int:
        return self.batch.num_rows + len(self.malformed)

    def good_indexes(self) -> np.ndarray:
        return np.delete(np.arange(self.records), np.fromiter(self.malformed, np.int64))


class Reader(ABC):
    """Made when the run is planned, and sent to the workers with each range."""

    strips_prompts = False

    def __init__(self, file: SourceFile, encoding: str) -> None:
        self.file = file
        self.schema = pa.schema([])

    @abstractmethod
    def ranges(self) -> list[tuple[int, int]]:
        """Parts of the file that can be read independently, and hold each record once."""

    @abstractmethod
    def read(self, start: int, end: int, block_bytes: int) -> Iterator[Block]: ...

    def sample(self, size: int) -> pa.RecordBatch:
        """The first good rows."""
        malformed: list[str] = []
        for block in self.read(0, self.ranges()[-1][1], size):
            if block.batch.num_rows:
                self.schema = block.batch.schema
                return block.batch
            malformed += block.malformed.values()
            if len(malformed) >= _HOPELESS:
                break
        if malformed:
            raise UserError(f"{self.file} has no readable row. Row 1: {malformed[0][:400]}")
        return empty_batch(self.schema)

    def hold_shapes(self, paths: Collection[Path], size: int) -> bool:
        """Makes a row malformed if one of these columns has an unusual shape. True if any has."""
        return False

    def hold_containers(self, lists: Collection[Path], objects: Collection[Path]) -> None:
        """Makes a row malformed if it has anything else where a list or an object belongs."""
        return None


def complaint(cause: str, record: bytes) -> str:
    text = record.rstrip(b"\r\n").decode(errors="backslashreplace")
    return f"{cause}: {text[:_LONGEST_QUOTE]}{'...' if len(text) > _LONGEST_QUOTE else ''}"


def encoding_fault(record: bytes) -> str | None:
    try:
        record.decode()
    except UnicodeDecodeError:
        return "bytes that are not text in this encoding (see --encoding)"
    return None


def distinct_names(names: Iterable[str]) -> list[str]:
    """Unnamed and repeated columns get a name each, so that none is lost."""
    taken: list[str] = []
    for number, name in enumerate(names, 1):
        name = name or f"column_{number}"
        while name in taken:
            name = f"{name}_{number}"
        taken.append(name)
    return taken
