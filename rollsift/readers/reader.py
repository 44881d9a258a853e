"""A file to read rows from, and what every file format offers."""

import contextlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import IO, ClassVar, NamedTuple

import numpy as np
import pyarrow as pa

from rollsift.curation.bounds import Bound
from rollsift.data import fields, schemas, sizes
from rollsift.data.columns import empty_batch
from rollsift.data.fields import Path
from rollsift.data.reasons import Kind
from rollsift.errors import RunError, UserError
from rollsift.settings.read import ReadSettings
from rollsift.storage.paths import StoragePath

_LONGEST_QUOTE = 10_000
_PACKED = 4  # a guess
_HOPELESS = 1000  # rows at the head of a file, all malformed


@dataclass(frozen=True)
class SourceFile:
    """A file to read rows from."""

    location: StoragePath
    size: int
    format: str  # its extension
    compression: str | None
    mark: str = field(default="", kw_only=True)  # of its version when it was listed, if it has one
    is_incidental: bool = field(default=False, kw_only=True)  # a folder or a glob brought it in
    unread: tuple[str, ...] = field(default=(), kw_only=True)  # what its folder has beside the rows

    def __str__(self) -> str:
        return str(self.location)

    def version(self) -> str | None:
        """Returns a mark that changes with the file's content, or None if its store cannot tell."""
        return f"{self.size} {self.mark}".replace('"', "") if self.mark else None

    @contextlib.contextmanager
    def open(self) -> Iterator[IO[bytes]]:
        try:
            with self.location.open() as file:
                yield file
        except ValueError as error:
            if "support range requests" not in str(error):  # as fsspec has it
                raise
            raise UserError(f"the server cannot send parts of {self}. Download it first") from None

    @contextlib.contextmanager
    def unchanged(self) -> Iterator[None]:
        """Raises if the file changes around a read, since offsets and schemas then do not hold."""
        try:
            yield
        except Exception:
            self.check_unchanged()  # which would be the cause of whatever went wrong
            raise
        self.check_unchanged()

    def check_unchanged(self) -> None:
        try:
            size, mark = self.location.stamp(afresh=True)
        except FileNotFoundError:
            raise RunError(f"{self} is gone, or out of reach, since the run began") from None
        # A store may quote an ETag in one sort of answer, and not in another.
        if size != self.size or (self.mark and self.mark.strip('"') != mark.strip('"')):
            raise self.changed() from None

    def changed(self) -> RunError:
        return RunError(f"{self} changed while it was being read. Run again once it is whole")


class Outside(NamedTuple):
    """Sound records that the bounds reject, of which only the scores were read."""

    indexes: np.ndarray  # among all of their block
    scores: pa.RecordBatch


class Block(NamedTuple):
    """Consecutive records of a file."""

    batch: pa.RecordBatch  # the good ones
    malformed: dict[int, str]  # what is wrong with the others, by their index among all
    warnings: Collection[str] = ()
    outside: Outside | None = None  # only after `Reader.screen`

    @property
    def records(self) -> int:
        outside = len(self.outside.indexes) if self.outside else 0
        return self.batch.num_rows + len(self.malformed) + outside

    def take(self, indexes: np.ndarray) -> "Block":
        """Returns the records at these rising indexes."""
        good = self.good_indexes()
        bad = np.flatnonzero(~np.isin(indexes, good)).tolist() if self.malformed else []
        rows = good.searchsorted(np.delete(indexes, bad))
        return Block(self.batch.take(rows), {at: self.malformed[indexes[at]] for at in bad})

    def good_indexes(self) -> np.ndarray:
        good = np.ones(self.records, bool)
        good[list(self.malformed)] = False
        if self.outside:
            good[self.outside.indexes] = False
        return np.flatnonzero(good)


class Records(NamedTuple):
    """Consecutive records of a file, which need not have been decoded."""

    size: int
    take: Callable[[np.ndarray], Block]  # those at these rising indexes


class Reader(ABC):
    """One file of one format. Each format is a subclass, and a row in `registry.READERS`.

    It is made when the run is planned, and sent to the workers with each range. Only `read` must
    be written; a format that can be read in parts also gives its `ranges`. Columns must have
    the types that `arrow_types.plain_type` gives. A broken file raises a UserError that names it.
    """

    kinds: ClassVar[Collection[Kind]] = tuple(Kind)  # what such a file may hold
    in_folders: ClassVar[bool] = True  # such files in a folder are sure to be meant as its rows
    unpacks: ClassVar[bool] = False  # .gz or .zst may follow the extension
    strips_prompts: ClassVar[bool] = False
    has_comments: ClassVar[bool] = False  # a prompt that starts with # may be one
    is_joined = False  # to files of the other kind; set before the first read

    def __init__(self, file: SourceFile, settings: ReadSettings) -> None:
        self.file = file
        self.schema = pa.schema([])
        self.expansion: float = _PACKED if file.compression else 1  # its rows' size, over its own
        self.warnings: list[str] = []  # about how the whole file is read

    def ranges(self) -> list[tuple[int, int]]:
        """Returns parts of the file that can be read independently, and hold each record once."""
        return [(0, self.file.size)]

    @abstractmethod
    def read(self, start: int, end: int, block_bytes: int) -> Iterator[Block]:
        """Yields the records of one range, in order, about `block_bytes` of them at a time."""

    def can_reread(self) -> bool:
        """Returns whether reading a range a second time costs less than carrying its text."""
        return False

    def reread(self, start: int, end: int) -> Iterator[Records]:
        """Yields the records of one range, for a caller that wants only some of them."""
        return (Records(block.records, block.take) for block in self.read(start, end, sizes.BLOCK))

    def distinct_names(self, names: Iterable[str]) -> list[str]:
        """Gives unnamed and repeated columns a name each, so that none is lost."""
        taken: list[str] = []
        for number, given in enumerate(names, 1):
            name = given or f"column_{number}"
            while name in taken:
                name = f"{name}_{number}"
            if given and name != given:
                self.warnings.append(f"a further column {given!r} was named {name!r}")
            taken.append(name)
        return taken

    def sample(self, size: int, records: int = 1) -> pa.RecordBatch:
        """Returns the first good rows: a block, or as many blocks as hold that many records."""
        good: list[pa.RecordBatch] = []
        malformed: list[str] = []
        for block in self.read(0, self.ranges()[-1][1], size):
            good += [block.batch] if block.batch.num_rows else []
            malformed += block.malformed.values()
            records -= block.records
            if records <= 0 and (good or len(malformed) >= _HOPELESS):
                break
        if good:
            schema = schemas.extend(good[0].schema, schemas.unify(b.schema for b in good))
            found = fields.noting_keys(
                pa.concat_batches([schemas.conform(b, schema) for b in good])
            )
            self.schema = found.schema
            return found
        if malformed:
            raise UserError(f"{self.file} has no readable row. Row 1: {malformed[0][:400]}")
        return empty_batch(self.schema)

    def hold_shapes(self, paths: Collection[Path], size: int) -> int:
        """Makes a row malformed if one of these columns has an unusual shape.

        Returns the number of records to sample again, if the last sample does not show the shapes.
        """
        return 0

    def hold_text(self, paths: Collection[Path]) -> None:
        """Leaves these columns as they are written, even if they look like numbers."""
        return None

    def hold_containers(self, lists: Collection[Path], objects: Collection[Path]) -> None:
        """Makes a row malformed if it has anything else where a list or an object belongs."""
        return None

    def screen(self, bounds: Sequence[Bound], surveyed: Sequence[Path], prompt: Path) -> None:
        """Allows a file of prompts to give rows as `Block.outside`, where that saves work."""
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
