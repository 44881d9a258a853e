"""A row's place in the input, as one uint64 that sorts in input order.

A reader knows only its range and the row's number there, so it gives a provisional position.
Once every range has been counted, `Numbering` turns that into the file's rank and the row's
number in the file.
"""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import xxhash

from rollsift.data import columns, keys

_ROW_BITS = 36
_ROW_MASK = np.uint64((1 << _ROW_BITS) - 1)
_PROVISIONAL, _EXTERNAL = 1 << 63, 1 << 62


class RangeCount(NamedTuple):
    """How many records a range of a file held."""

    range: int  # counted over all the files of a source
    file: int
    rows: int


def provisional(range_number: int, rows: np.ndarray) -> np.ndarray:
    return np.uint64(_PROVISIONAL | range_number << _ROW_BITS) + rows.astype(np.uint64)


def file_and_row(positions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    files = positions >> np.uint64(_ROW_BITS)
    return files.astype(np.int64), (positions & _ROW_MASK).astype(np.int64)


class Numbering:
    """Settles provisional positions, given the count of every range of a source."""

    def __init__(self, counts: Iterable[RangeCount]) -> None:
        bases: list[int] = []
        before: dict[int, int] = {}
        self._rows: list[int] = []
        for _, file, rows in sorted(counts):
            bases.append(file << _ROW_BITS | before.get(file, 0))
            before[file] = before.get(file, 0) + rows
            self._rows.append(rows)
        self._bases = np.array(bases, np.uint64)

    def ends_of(self, range_number: int) -> tuple[int, int]:
        """Returns the position before the range's first row, and that of its last."""
        base = int(self._bases[range_number])
        return base, base + self._rows[range_number]

    def settle(self, batch: pa.RecordBatch) -> pa.RecordBatch:
        settled = self.settle_positions(batch[columns.POSITION].to_numpy())
        return columns.replace(batch, columns.POSITION, pa.array(settled))

    def settle_positions(self, positions: np.ndarray) -> np.ndarray:
        """Makes provisional positions final.

        Rows that were taken away from their reader's counts keep the positions they have.
        """
        pending = positions >= np.uint64(_PROVISIONAL)
        if not len(self._bases) or not pending.any():
            return positions
        ranges, rows = file_and_row(positions[pending] - np.uint64(_PROVISIONAL))
        positions = positions.copy()
        positions[pending] = self._bases[ranges] + rows.astype(np.uint64)
        return positions


def placed_as_a_whole(batch: pa.RecordBatch) -> pa.RecordBatch:
    """Places a batch that no reader made, by its content, so that a retry places it the same."""
    start = _EXTERNAL | xxhash.xxh3_64_intdigest(batch.serialize()) >> 3
    return placed(batch, np.uint64(start) + np.arange(batch.num_rows, dtype=np.uint64))


def placed_one_by_one(batch: pa.RecordBatch) -> pa.RecordBatch:
    """Places rows that met in this batch by chance, each by its own content."""
    return placed(batch, np.uint64(_EXTERNAL) | keys.row_hashes(batch) >> np.uint64(3))


def with_copies_numbered(batch: pa.RecordBatch) -> pa.RecordBatch:
    """Gives adjacent equal rows that no reader made an item each, since they have one position."""
    position, item = (batch[name].to_numpy() for name in (columns.POSITION, columns.ITEM))
    is_copy = (position[1:] == position[:-1]) & (item[1:] == item[:-1])
    if not is_copy.any():
        return batch
    rows = np.arange(len(item), dtype=np.int32)
    first = np.maximum.accumulate(np.where(np.append(False, is_copy), 0, rows))
    return columns.replace(batch, columns.ITEM, pa.array(item + rows - first))


def placed(batch: pa.RecordBatch, positions: np.ndarray) -> pa.RecordBatch:
    batch = columns.put(batch, columns.POSITION, positions)
    return columns.put(batch, columns.ITEM, np.zeros(batch.num_rows, np.int32))


def rollout_ids(batch: pa.RecordBatch) -> pa.Array:
    """Returns each row's id, as FILE-ROW-ITEM."""
    file, row = file_and_row(batch[columns.POSITION].to_numpy())
    parts = _digits(pa.array(file)), pa.array(row).cast(pa.string()), _digits(batch[columns.ITEM])
    return pc.binary_join_element_wise(*parts, "-")


def _digits(numbers: pa.Array) -> pa.Array | pa.Scalar:
    """Spells a number only once if every row has it."""
    is_one = len(numbers) and not numbers.null_count and not np.ptp(numbers.to_numpy())
    return (numbers[0] if is_one else numbers).cast(pa.string())


def of_rollout_ids(ids: pa.Array) -> tuple[np.ndarray, np.ndarray]:
    """Returns the positions and the items in these `rollout_ids`."""
    parts = pc.split_pattern(ids, "-").flatten().cast(pa.uint64()).to_numpy()
    return parts[::3] << np.uint64(_ROW_BITS) | parts[1::3], parts[2::3]
