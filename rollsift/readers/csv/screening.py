"""Applies the bounds before the rows are copied out of their text, so that most never are."""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from rollsift.curation.bounds import Bound
from rollsift.data.fields import Path
from rollsift.data.numeric import as_floats
from rollsift.readers.csv.cleaning import longest_header_cell
from rollsift.readers.csv.cutting import Cells
from rollsift.readers.reader import Block, Outside

# By its first byte in UTF-8, whether a character may be white space.
_MAY_BE_SPACE = np.isin(np.arange(256), [*range(ord(" ") + 1), 0xC2, 0xE1, 0xE2, 0xE3])
_MOST_JOINED = 4  # blocks, whose rejected rows take room too


class Screen(NamedTuple):
    """Finds rows of prompts of which all there is to say is that a score is out of bounds.

    Any other row is read whole and judged as usual, so what this lets through costs only time.
    """

    bounds: Sequence[Bound]
    scores: dict[str, int]  # the columns, by name
    prompt: int
    longest_header_cell: int

    @classmethod
    def of(
        cls,
        schema: pa.Schema,
        header: Sequence[str],
        bounds: Sequence[Bound],
        surveyed: Sequence[Path],
        prompt: str,
    ) -> "Screen | None":
        paths = {*(bound.path for bound in bounds), *surveyed}
        scores = {name: at for at, name in enumerate(schema.names) if (name,) in paths}
        if not bounds or len(scores) < len(paths) or prompt in scores:
            return None
        return cls(bounds, scores, schema.names.index(prompt), longest_header_cell(header))

    def outside(self, cells: Cells) -> Outside | None:
        scores = {name: as_floats(cells.text(column)) for name, column in self.scores.items()}
        out = np.any([bound.excludes(scores[bound.path[0]]) for bound in self.bounds], axis=0)
        # A bad score, an empty prompt and a repeated header are each told as what they are.
        sound = np.all([np.isfinite(scores[bound.path[0]]) for bound in self.bounds], axis=0)
        rows = np.flatnonzero(sound & out)
        first, length = cells.openings(self.prompt, rows)
        rows = rows[~_MAY_BE_SPACE[first] & (length > self.longest_header_cell)]
        if not (sound & ~out).any():
            rows = rows[1:]  # some row has to show what columns the file has
        if not len(rows):
            return None
        return Outside(rows, pa.record_batch({name: each[rows] for name, each in scores.items()}))


def refilled(blocks: Iterable[Block], size: int) -> Iterator[Block]:
    """Joins what the screen left of several blocks, since later stages pay by the batch."""
    held: list[Block] = []
    for block in blocks:
        if held and not block.outside:
            yield _joined(held)
            held = []
        held.append(block)
        is_full = len(held) == _MOST_JOINED or sum(each.batch.nbytes for each in held) >= size
        if is_full or not block.outside:
            yield _joined(held)
            held = []
    if held:
        yield _joined(held)


def _joined(blocks: Sequence[Block]) -> Block:
    """A block that went through the screen has no malformed row."""
    if len(blocks) == 1:
        return blocks[0]
    indexes, scores, before = [], [], 0
    for block in blocks:
        assert block.outside
        indexes.append(before + block.outside.indexes)
        scores.append(block.outside.scores)
        before += block.records
    return Block(
        pa.concat_batches([block.batch for block in blocks]),
        {},
        {warning for block in blocks for warning in block.warnings},
        Outside(np.concatenate(indexes), pa.concat_batches(scores)),
    )
