"""Spilled rows by their keys: how they are cut into key ranges of a known size, and loaded."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from rollsift import machine
from rollsift.data import columns, rare_entries, sizes
from rollsift.data.keys import survive_widening
from rollsift.data.slicing import joined
from rollsift.data.sorting import order_by, reordered
from rollsift.storage.paths import StoragePath
from rollsift.storage.spill import (
    CHUNK,
    SpillIndex,
    end_to_end,
    file_name,
    messages_in,
    read_schema,
    unify,
)

Keys = tuple[int, int]  # the least and the greatest; it may be empty
_BUCKETS_FOR_A_CLUSTER, _BUCKETS_FOR_A_CORE = 32, 2  # at least, unless they would be tiny
_LEAST_ROW = 400  # bytes; about what the stages take to work on a row, however narrow it is
_LAST_KEY = 2**64 - 1
_KEY_FIELD = pa.field(columns.SORT_KEY, pa.uint64())
_NO_COLUMNS = pa.schema(
    {
        columns.PROMPT: pa.null(),
        columns.RESPONSE: pa.null(),
        columns.POSITION: pa.uint64(),
        columns.ITEM: pa.int32(),
    }
)


@dataclass(frozen=True, eq=False)
class KeyRange:
    """The rows of one stream whose keys lie in low..high, and the chunks that hold them."""

    stream: str
    schema: pa.Schema  # of the whole stream
    chunks: np.ndarray
    schemas: dict[int, bytes]  # of the chunks
    folder: StoragePath | None
    low: int = 0
    high: int = _LAST_KEY

    @classmethod
    def of(cls, index: SpillIndex, stream: str, if_none: pa.Schema | None = None) -> "KeyRange":
        """Returns the range of a whole stream.

        `if_none` is the schema of one that did not get even an empty batch.
        """
        chunks = np.concatenate([np.zeros(0, CHUNK), *index.chunks.get(stream, ())], dtype=CHUNK)
        schemas = index.schemas.get(stream, {})
        schema = unify(schemas.values()) if schemas else (if_none or _NO_COLUMNS).append(_KEY_FIELD)
        return cls(stream, schema, chunks, schemas, index.folders.get(stream))

    @property
    def bytes(self) -> int:
        return int(self.chunks["bytes"].sum())

    def heaviest(self, joined_with: Sequence["KeyRange"] = ()) -> tuple[int, int]:
        """Returns a row of the key with the most bytes, and about how many, by the index alone."""
        if not len(self.chunks):
            return 0, 0
        _, first, which = np.unique(self.chunks["first"], return_index=True, return_inverse=True)
        totals = np.bincount(which, _weights([self, *joined_with], 0)[: len(which)])
        return int(self.chunks["position"][first[totals.argmax()]]), int(totals.max())

    def keeps_its_keys(self) -> bool:
        """Returns whether the keys still hold, as they may not if a later file widened a column."""
        for stored in self.schemas.values():
            own = [f for f in read_schema(stored) if not f.name.startswith(columns.ENTRY)]
            if not survive_widening(pa.struct(own), pa.struct(self.schema)):
                return False
        return True

    def bytes_to_read(self, keys: Sequence[Keys]) -> int:
        """Returns how many bytes are read if each of these key ranges is loaded by itself."""
        return int((overlaps(self.chunks, keys)[1] * self.chunks["bytes"]).sum())

    def split(self, keys: Sequence[Keys], last_use: bool = False) -> list["KeyRange"]:
        """Splits the range by these keys.

        The keys must rise. After their `last_use`, files go once their ranges are released.
        """
        chunk, owner = pair_up(self.chunks, keys)
        chunks = self.chunks[chunk]
        chunks["readers"] = _count_readers(chunks["file"], owner) if last_use else 0
        each = np.split(chunks, owner.searchsorted(np.arange(1, len(keys))))
        key_ranges = []
        for (low, high), own in zip(keys, each, strict=True):
            schemas = {number: self.schemas[number] for number in np.unique(own["schema"]).tolist()}
            key_ranges.append(replace(self, chunks=own, schemas=schemas, low=low, high=high))
        return key_ranges

    def release(self) -> None:
        """Removes the files of which this was the last reader, in whichever process."""
        last_used = self.chunks[self.chunks["readers"] > 0]
        for file, readers in set(last_used[["file", "readers"]].tolist()):
            assert self.folder
            path = (self.folder / file_name(file)).path
            with open(f"{path}.read", "ab", buffering=0) as tally:
                tally.write(b".")  # appending is atomic
                is_last = tally.tell() == readers
            if is_last:
                os.remove(path)
                os.remove(f"{path}.read")

    def batches(self) -> Iterator[pa.RecordBatch]:
        """Yields the rows in the order in which they were spilled."""
        known = {number: read_schema(stored) for number, stored in self.schemas.items()}
        for chunks in stretches(self.chunks):
            schema = known[int(chunks["schema"][0])]
            same = schema.equals(self.schema, check_metadata=True)
            for part in self._read(chunks, schema):
                yield part if same else rare_entries.conform(part, self.schema)

    def _read(self, chunks: np.ndarray, schema: pa.Schema) -> Iterator[pa.RecordBatch]:
        assert self.folder
        content = (self.folder / file_name(chunks["file"][0])).view(*extent(chunks))
        for rows in messages_in(content, schema, chunks):
            keys = rows[columns.SORT_KEY].to_numpy()
            low = keys.searchsorted(np.uint64(self.low))
            high = keys.searchsorted(np.uint64(self.high), "right")
            if low < high:
                yield rows[low:high]

    def _pieces(self) -> list[pa.RecordBatch]:
        """Returns the `batches`, with the small ones copied, as each keeps a whole file mapped."""
        return list(joined(self.batches(), sizes.BUCKET // 16))

    def load_unsorted(self) -> pa.RecordBatch:
        table = pa.Table.from_batches(self._pieces(), self.schema)
        return columns.without(columns.one_batch(table), columns.SORT_KEY)

    def load_sorted(self, then_by: Sequence[str] = ()) -> pa.RecordBatch:
        """Returns all the rows, sorted by their keys.

        Rows that tie and were spilled together stay in their order.
        """
        batches = self._pieces()
        table = pa.Table.from_batches(end_to_end(batches) or batches, self.schema)
        names = [name for name in (columns.SORT_KEY, *then_by) if name in table.schema.names]
        order = order_by(*(table[name].to_numpy() for name in names))
        table = table.drop_columns(columns.SORT_KEY)
        if (order[:-1] < order[1:]).all():
            return columns.one_batch(table)
        return reordered(table.to_batches(), order)


def stretches(chunks: np.ndarray) -> list[np.ndarray]:
    """Returns the chunks of each file."""
    breaks = np.flatnonzero(chunks["file"][1:] != chunks["file"][:-1]) + 1
    return np.split(chunks, breaks) if len(chunks) else []


def extent(stretch: np.ndarray) -> tuple[int, int]:
    return int(stretch["start"][0]), int(stretch["start"][-1]) + int(stretch["stored"][-1])


def overlaps(chunks: np.ndarray, keys: Sequence[Keys]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Returns the first and the count of the non-empty ranges a chunk reaches, and those."""
    real = np.flatnonzero([low <= high for low, high in keys])
    lows, highs = np.array([keys[at] for at in real.tolist()], np.uint64).reshape(-1, 2).T
    first = highs.searchsorted(chunks["first"])
    return first, lows.searchsorted(chunks["last"], "right") - first, real


def pair_up(chunks: np.ndarray, keys: Sequence[Keys]) -> tuple[np.ndarray, np.ndarray]:
    """Pairs each chunk with each key range that it reaches into, in the key ranges' order."""
    first, count, real = overlaps(chunks, keys)
    chunk = np.repeat(np.arange(len(chunks)), count)
    owner = real[np.arange(len(chunk)) - (count.cumsum() - count - first)[chunk]]
    order = order_by(owner)
    return chunk[order], owner[order]


def _count_readers(file: np.ndarray, owner: np.ndarray) -> np.ndarray:
    is_new = np.ones(len(file), bool)
    is_new[1:] = (file[1:] != file[:-1]) | (owner[1:] != owner[:-1])
    _, which, counts = np.unique(file[is_new], return_inverse=True, return_counts=True)
    return counts[which][is_new.cumsum() - 1]


def cut(sides: Sequence[KeyRange], parts: int, least_row: int = 0) -> list[Keys]:
    """Returns exactly `parts` ranges of keys with about equal bytes.

    Equal keys are never parted.
    """
    lows = [0] * parts
    if any(len(side.chunks) for side in sides):
        first = np.concatenate([side.chunks["first"] for side in sides])
        order = order_by(first)
        weights = _weights(sides, least_row)[order].cumsum()
        at = weights.searchsorted(weights[-1] * np.arange(1, parts) / parts, "right")
        lows = [0, *first[order[at]].tolist()]
    return list(zip(lows, [*(low - 1 for low in lows[1:]), _LAST_KEY], strict=True))


def _weights(sides: Sequence[KeyRange], least_row: int) -> np.ndarray:
    """Returns the memory that each chunk will take.

    In a join, a row of the first side gains another's.
    """
    gain = sum(side.bytes // max(1, int(side.chunks["rows"].sum())) for side in sides[1:])
    weights = []
    for number, side in enumerate(sides):
        rows = side.chunks["rows"].astype(np.int64)
        joined = side.chunks["bytes"] + rows * (0 if number else gain)
        weights.append(np.maximum(joined, least_row * rows))
    return np.concatenate(weights)


def buckets(sides: Sequence[KeyRange]) -> list[Keys]:
    """Cuts the keys into buckets for many workers, each of whose rows fit in memory."""
    stored, needed = (int(_weights(sides, row).sum()) for row in (0, _LEAST_ROW))
    enough = _BUCKETS_FOR_A_CLUSTER
    if any(side.folder and side.folder.is_local for side in sides):
        enough = min(enough, _BUCKETS_FOR_A_CORE * machine.cores())
    to_share = min(enough, -(-stored // sizes.SMALL_BUCKET))
    keys = cut(sides, max(1, to_share, -(-needed // sizes.BUCKET)), _LEAST_ROW)
    return [(low, high) for low, high in keys if low <= high]
