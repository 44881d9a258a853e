"""Spills rows: sorts what has gathered by a uint64 key, and cuts it into files of chunks.

The index of the chunks is all that is needed to plan who reads which keys. See key_ranges.py.
A file is an Arrow stream. A reader that maps it touches only the rows that it wants, so there
neighbouring chunks share a message. One that is sent away or compressed holds a single chunk.
"""

import secrets
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from itertools import pairwise
from typing import NamedTuple, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import xxhash

from rollsift.data import columns, rare_entries, sizes
from rollsift.data.slicing import cuts_by_bytes, joined, row_bytes
from rollsift.data.sorting import order_by, reordered
from rollsift.storage.paths import StoragePath

CHUNK = np.dtype(
    [
        *((name, "u8") for name in ("file", "schema")),  # a random number, and a hash
        *((name, "u8") for name in ("first", "last")),  # keys
        ("position", "u8"),  # of its first row, for messages
        *((name, "u4") for name in ("start", "stored")),  # of its message, in the file
        *((name, "u4") for name in ("bytes", "rows")),  # once it is loaded
        ("readers", "u2"),  # after how many its file is removed; 0 for never
        ("is_compressed", "?"),
    ]
)
FILES = 24  # in a full spill, so that the low keys can go while the high ones wait
_LEAST_CHUNK = 1 << 12  # bytes, of which Arrow's header takes a tenth
_WIDE, _LONG_PROMPT = 400, 1000  # bytes of a row
_COPIES = 64  # rows, in a chunk that is compressed
_LZ4_REACH = 1 << 15  # bytes of a prompt whose next copy LZ4 still finds. zstd is far slower


class SpillFile(NamedTuple):
    """Some sorted chunks, for a cluster to send on."""

    stream: str  # the files of one stream hold the same sort of rows
    chunks: np.ndarray
    content: pa.Buffer


def file_name(number: int) -> str:
    return f"{number:016x}.arrow"


@dataclass
class SpillIndex:
    """What was spilled to each stream. The schemas include those of empty batches."""

    chunks: dict[str, list[np.ndarray]] = field(default_factory=dict)
    schemas: dict[str, dict[int, bytes]] = field(default_factory=dict)
    folders: dict[str, StoragePath] = field(default_factory=dict)  # unless the runner has the files

    def merge(self, other: "SpillIndex") -> Self:
        for stream, chunks in other.chunks.items():
            self.chunks.setdefault(stream, []).extend(chunks)
        for stream, schemas in other.schemas.items():
            self.schemas.setdefault(stream, {}).update(schemas)
        self.folders |= other.folders
        return self

    def __bool__(self) -> bool:
        return bool(self.schemas)


class Spiller:
    """Gathers batches, and spills them whenever there are enough.

    It stores the files in `folder`. Without one, it gives them to its caller.
    """

    def __init__(self, stream: str, folder: StoragePath | None, gathered: int) -> None:
        self._stream, self._folder, self._most = stream, folder, gathered
        self._is_mapped = bool(folder and folder.is_local)
        self._batches: list[pa.RecordBatch] = []
        self._bytes = 0
        self.index = SpillIndex(folders={stream: folder} if folder else {})

    def add(self, batch: pa.RecordBatch, keys: np.ndarray) -> list[SpillFile]:
        self._batches.append(columns.put(batch, columns.SORT_KEY, keys))
        self._bytes += pa.ipc.get_record_batch_size(self._batches[-1]) if batch.num_rows else 0
        return self.flush() if self._bytes >= self._most else []

    def flush(self) -> list[SpillFile]:
        if not self._batches:
            return []
        schema = unify({self._noted(batch.schema)[1] for batch in self._batches})
        batches = [rare_entries.conform(batch, schema) for batch in self._batches if batch.num_rows]
        total, self._batches, self._bytes = self._bytes, [], 0
        given, chunks, number = [], [], self._noted(schema)[0]
        if not batches:
            return []
        codec = _codec_for(batches, total)
        for rows, own in self._files(batches, total, bool(codec)):
            own["schema"] = number
            given += self._write(rows, own, codec)
            chunks.append(own)
        self.index.chunks.setdefault(self._stream, []).append(np.concatenate(chunks))
        return given

    def _noted(self, schema: pa.Schema) -> tuple[int, bytes]:
        stored = schema.serialize().to_pybytes()
        number = xxhash.xxh3_64_intdigest(stored)
        return number, self.index.schemas.setdefault(self._stream, {}).setdefault(number, stored)

    def _files(
        self, batches: list[pa.RecordBatch], total: int, compresses: bool
    ) -> Iterator[tuple[pa.RecordBatch, np.ndarray]]:
        """Yields the sorted rows of each file, and their chunks. It may empty the list."""
        least = min(_LEAST_CHUNK, sizes.BUCKET // 8, sizes.SMALL_BUCKET // 8)
        chunk_bytes = max(1, least, total // sizes.CHUNKS)
        file_bytes = max(1, sizes.SPILL // FILES)
        if in_order := end_to_end(batches):
            parts = joined(in_order, file_bytes)
            if self._is_mapped and not compresses:
                # Rows in order have few readers, so a large file can still go early.
                file_bytes = max(file_bytes, sizes.BUCKET)
        else:
            parts = _sorted(batches, total, 4 * file_bytes)
        for rows in parts:
            chunks = _chunks_of(rows, chunk_bytes, compresses)
            yield from _cut(rows, chunks, cuts_by_bytes(chunks["bytes"], file_bytes))

    def _write(
        self, rows: pa.RecordBatch, chunks: np.ndarray, codec: str | None
    ) -> list[SpillFile]:
        """Writes one file, and notes in its chunks where they lie."""
        # A retried bundle makes new files, and the index names only those of one try.
        chunks["file"] = number = secrets.randbits(64)
        chunks["is_compressed"] = bool(codec)
        options = pa.ipc.IpcWriteOptions(compression=codec, use_threads=False)
        starts = np.arange(1 if self._is_mapped and not codec else len(chunks))
        buffer = pa.BufferOutputStream()
        opened = (self._folder / file_name(number)).sink() if self._folder else buffer
        with opened as sink, pa.ipc.new_stream(sink, rows.schema, options=options) as writer:
            # This sends the schema ahead. An empty slice would bring all its parent's offsets.
            writer.write_batch(columns.empty_batch(rows.schema))
            for message, own in _cut(rows, chunks, starts):
                own["start"] = start = sink.tell()
                writer.write_batch(message)
                own["stored"] = sink.tell() - start
        return [] if self._folder else [SpillFile(self._stream, chunks, buffer.getvalue())]


def _sorted(batches: list[pa.RecordBatch], total: int, step: int) -> Iterator[pa.RecordBatch]:
    """Empties the list of so many bytes, and yields its rows sorted."""
    order = order_by(np.concatenate([batch[columns.SORT_KEY].to_numpy() for batch in batches]))
    if total < _WIDE * len(order):
        yield reordered(batches, order)
        return
    # Text is most of such rows, so all of it at once would be one more copy of them.
    rows = pa.concat_batches(batches)
    batches.clear()
    yield from map(rows.take, np.array_split(order, min(len(order), -(-total // step))))


def _chunks_of(rows: pa.RecordBatch, chunk_bytes: int, compresses: bool) -> np.ndarray:
    """Cuts sorted rows into chunks.

    The index knows only a chunk's first row, so a large row must not hide among small ones.
    """
    weights, keys = row_bytes(rows), rows[columns.SORT_KEY].to_numpy()
    if compresses:  # a prompt's copies shrink only within a chunk
        many = max(chunk_bytes, min(int(weights.mean()) * _COPIES, sizes.BUCKET // 8))
        starts = np.unique(keys.searchsorted(keys[cuts_by_bytes(weights, many)]))
    else:
        starts = cuts_by_bytes(weights, chunk_bytes)
    places = rows[columns.POSITION].to_numpy() if columns.POSITION in rows.schema.names else keys
    ends, chunks = np.append(starts[1:], len(rows)), np.zeros(len(starts), CHUNK)
    chunks["first"], chunks["last"] = keys[starts], keys[ends - 1]
    chunks["bytes"], chunks["rows"] = np.add.reduceat(weights, starts), ends - starts
    chunks["position"] = places[starts]
    return chunks


def _cut(
    rows: pa.RecordBatch, chunks: np.ndarray, starts: np.ndarray
) -> Iterator[tuple[pa.RecordBatch, np.ndarray]]:
    """Yields the rows and the chunks from each of these chunks up to the next."""
    at = 0
    for own in np.split(chunks, starts[1:]):
        yield rows[at : (at := at + int(own["rows"].sum()))], own


def _codec_for(batches: list[pa.RecordBatch], total: int) -> str | None:
    """Returns a codec if these are rollouts or groups that mostly repeat a long prompt."""
    names, rows = set(batches[0].schema.names), sum(map(len, batches))
    if columns.PROMPT not in names or names.isdisjoint([columns.GROUP_ID, columns.RESPONSE]):
        return None
    prompts = sum(pa.ipc.get_record_batch_size(b.select([columns.PROMPT])) for b in batches)
    if columns.RESPONSE_BYTES in names:  # deferred responses are a part of the input too
        total += sum(pc.sum(b[columns.RESPONSE_BYTES], min_count=0).as_py() for b in batches)
    if prompts <= max(total // 2, _LONG_PROMPT * rows):
        return None
    return "lz4" if prompts < _LZ4_REACH * rows else "zstd"


def messages_in(
    content: pa.Buffer, schema: pa.Schema, chunks: np.ndarray
) -> Iterator[pa.RecordBatch]:
    """Yields the rows of a file's neighbouring chunks, given the bytes in which they lie."""
    if chunks["is_compressed"][0]:
        # A single message would be unpacked by a thread for each column.
        stream = b"".join([schema.serialize(), content])
        yield from pa.ipc.open_stream(stream, options=pa.ipc.IpcReadOptions(use_threads=False))
        return
    for start in dict.fromkeys((chunks["start"] - chunks["start"][0]).tolist()):
        yield pa.ipc.read_record_batch(content[start:], schema)


def end_to_end(batches: list[pa.RecordBatch]) -> list[pa.RecordBatch] | None:
    """Returns the batches in sorted order, or None if a stable sort would have to move a row."""
    keys = [batch[columns.SORT_KEY].to_numpy() for batch in batches]
    order = sorted(range(len(batches)), key=lambda at: keys[at][0])
    meet = all((keys[one][-1], one) < (keys[other][0], other) for one, other in pairwise(order))
    rises = meet and all((each[:-1] <= each[1:]).all() for each in keys)
    return [batches[at] for at in order] if rises else None


def read_schema(stored: bytes) -> pa.Schema:
    return pa.ipc.read_schema(pa.py_buffer(stored))


def unify(stored: Iterable[bytes]) -> pa.Schema:
    return rare_entries.unify([read_schema(schema) for schema in sorted(stored)])
