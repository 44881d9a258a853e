"""Applies the bounds before the rows are copied out of their text, so that most never are."""

import string
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from rollsift.curation.bounds import Bound
from rollsift.data.fields import Path
from rollsift.data.numeric import as_floats
from rollsift.data.texts import MAY_BE_SPACE, is_blank
from rollsift.readers.csv.cutting import Cells
from rollsift.readers.reader import Block, Outside

# By its first byte, whether a cell may be blank. An empty one shows the mark that ends it.
_MAY_BE_BLANK = MAY_BE_SPACE | np.isin(np.arange(256), list(string.punctuation.encode()))
_MOST_JOINED = 4  # blocks, whose rejected rows take room too


class Screen(NamedTuple):
    """Finds rows of prompts of which all there is to say is that a score is out of bounds.

    Any other row is read whole and judged as usual, so what this lets through costs only time.
    """

    bounds: Sequence[Bound]
    scores: dict[str, int]  # the columns, by name
    prompt: int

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
        if np.isfinite(as_floats(pa.array(header, pa.string()))).any():
            return None  # where the header comes again, it could pass for a row with scores
        return cls(bounds, scores, schema.names.index(prompt))

    def outside(self, cells: Cells) -> Outside | None:
        scores = {name: as_floats(cells.text(column)) for name, column in self.scores.items()}
        out = np.any([bound.excludes(scores[bound.path[0]]) for bound in self.bounds], axis=0)
        # A bad score, an empty prompt and a repeated header are each told as what they are.
        sound = np.all([np.isfinite(scores[bound.path[0]]) for bound in self.bounds], axis=0)
        rows = np.flatnonzero(sound & out)
        unsure = np.flatnonzero(_MAY_BE_BLANK[cells.first_bytes(self.prompt, rows)])
        if len(unsure):
            rows = np.delete(rows, unsure[is_blank(cells.text(self.prompt, rows[unsure]))])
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
    """Joins blocks that went through the screen, and so have no malformed row."""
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
