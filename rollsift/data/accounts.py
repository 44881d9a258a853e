"""The counts that show that no row was lost: what was read, rejected and written."""

from collections import Counter
from dataclasses import dataclass, field
from typing import NamedTuple, Self

import numpy as np
import pyarrow as pa

from rollsift.data.positions import Numbering, RangeCount, file_and_row
from rollsift.data.reasons import Kind
from rollsift.redaction import printable


class InputFile(NamedTuple):
    """A file of a source."""

    kind: Kind
    rank: int  # among the files of its kind
    path: str
    bytes: int


@dataclass
class Accounts:
    """The counts of some of a run's batches. They travel as data, so a retry counts once."""

    inputs: set[InputFile] = field(default_factory=set)
    ranges_planned: Counter[Kind] = field(default_factory=Counter)
    ranges: set[tuple[Kind, RangeCount]] = field(default_factory=set)  # those that were read
    read: Counter[Kind] = field(default_factory=Counter)
    rejected: Counter[tuple[str, str]] = field(default_factory=Counter)  # by kind and reason
    prompts_joined: int = 0
    group_sizes: Counter[int] = field(default_factory=Counter)
    groups_kept: int = 0
    written: Counter[str] = field(default_factory=Counter)  # rows, by the file's path

    def merge(self, other: "Accounts") -> Self:
        for name, theirs in vars(other).items():
            if isinstance(theirs, int):
                setattr(self, name, getattr(self, name) + theirs)
            else:
                getattr(self, name).update(theirs)
        return self

    def __bool__(self) -> bool:
        return any(vars(self).values())

    def kind_written(self) -> Kind:
        """Returns the kind of row in data/."""
        return Kind.ROLLOUT if Kind.ROLLOUT in self.read else Kind.PROMPT

    def numbering(self, kind: Kind) -> Numbering:
        return Numbering(count for of, count in self.ranges if of == kind)

    def paths(self, kind: Kind) -> list[str]:
        """Returns the paths of the input files, by their rank."""
        return [file.path for file in sorted(self.inputs) if file.kind == kind]

    def locate(self, kind: Kind, position: int) -> str | None:
        """Returns the row and the file of a position, in words. None if it is not from a file."""
        return self.locate_all(kind, np.array([position], np.uint64))[0].as_py()

    def locate_all(self, kind: Kind, positions: np.ndarray) -> pa.Array:
        ranks, rows = file_and_row(self.numbering(kind).settle_positions(positions))
        paths = self.paths(kind)
        each = zip(ranks.tolist(), rows.tolist(), strict=True)
        said = [
            f"row {row:,} of {paths[rank]}" if rank < len(paths) else None for rank, row in each
        ]
        return pa.array([text and printable(text) for text in said], pa.string())
