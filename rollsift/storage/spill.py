"""Spills rows: sorts what has gathered by a uint64 key, and cuts it into files of chunks.

The index of the chunks is all that is needed to plan who reads which keys. See key_ranges.py.
A file holds Arrow messages. A reader that maps it touches only the rows that it wants, so there
neighbouring chunks share a message. One that is sent away or compressed holds a single chunk.
"""

import secrets
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from itertools import pairwise
from typing import NamedTuple, Self

import numpy as np
import pyarrow as pa
import xxhash

from rollsift.data import columns, rare_entries, sizes
from rollsift.data.slicing import cuts_by_bytes, row_bytes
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
    ]
)
FILES = 24  # in a full spill, so that the low keys can go while the high ones wait
_LEAST_CHUNK = 1 << 12  # bytes, of which Arrow's header takes a tenth
_LONG_PROMPT = 1000  # bytes
_COPIES = 64  # rows, in a chunk that is compressed
_ZSTD = pa.ipc.IpcWriteOptions(compression="zstd", use_threads=False)


class SpillFile(NamedTuple):
    """Some sorted chunks, end to end."""

    stream: str  # the files of one stream hold the same sort of rows
    chunks: np.ndarray
    content: list[pa.Buffer]

    def store_in(self, folder: StoragePath) -> None:
        with (folder / file_name(self.chunks["file"][0])).create() as file:
            file.writelines(self.content)


class _Message(NamedTuple):
    """Neighbouring chunks, and their rows serialised together."""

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
        self._batches: list[pa.RecordBatch] = []
        self._bytes = 0
        self.index = SpillIndex(folders={stream: folder} if folder else {})

    def add(self, batch: pa.RecordBatch, keys: np.ndarray) -> list[SpillFile]:
        self._batches.append(columns.put(batch, columns.SORT_KEY, keys))
        self._bytes += batch.nbytes
        return self.flush() if self._bytes >= self._most else []

    def flush(self) -> list[SpillFile]:
        if not self._batches:
            return []
        schema = unify({self._noted(batch.schema)[1] for batch in self._batches})
        batches = [rare_entries.conform(batch, schema) for batch in self._batches if batch.num_rows]
        self._batches, self._bytes = [], 0
        given, chunks = [], []
        for file in self._files(batches, self._noted(schema)[0]) if batches else ():
            chunks.append(file.chunks)
            if self._folder:
                file.store_in(self._folder)
            else:
                given.append(file)
        if chunks:
            self.index.chunks.setdefault(self._stream, []).append(np.concatenate(chunks))
        return given

    def _noted(self, schema: pa.Schema) -> tuple[int, bytes]:
        stored = schema.serialize().to_pybytes()
        number = xxhash.xxh3_64_intdigest(stored)
        return number, self.index.schemas.setdefault(self._stream, {}).setdefault(number, stored)

    def _files(self, batches: list[pa.RecordBatch], schema: int) -> Iterator[SpillFile]:
        total = sum(map(pa.ipc.get_record_batch_size, batches))
        least = min(_LEAST_CHUNK, sizes.BUCKET // 8, sizes.SMALL_BUCKET // 8)
        chunk_bytes, full = max(1, least, total // sizes.CHUNKS), sizes.SPILL // FILES
        message_bytes = max(1, full) if self._folder and self._folder.is_local else 1
        held: list[_Message] = []
        filled = 0
        for rows in _sorted(batches):
            for message in _messages(rows, chunk_bytes, message_bytes):
                held.append(message)
                if (filled := filled + int(message.chunks["bytes"].sum())) >= full - chunk_bytes:
                    yield self._file(held, schema)
                    held, filled = [], 0
        if held:
            yield self._file(held, schema)

    def _file(self, messages: list[_Message], schema: int) -> SpillFile:
        start = 0
        for chunks, content in messages:
            chunks["start"], chunks["stored"] = start, len(content)
            start += len(content)
        index = np.concatenate([message.chunks for message in messages], dtype=CHUNK)
        # A retried bundle makes new files, and the index names only those of one try.
        index["file"], index["schema"] = secrets.randbits(64), schema
        return SpillFile(self._stream, index, [message.content for message in messages])


def _sorted(batches: list[pa.RecordBatch]) -> list[pa.RecordBatch]:
    """Returns the rows sorted. It may empty the list."""
    if in_order := end_to_end(batches):
        return in_order
    keys = np.concatenate([batch[columns.SORT_KEY].to_numpy() for batch in batches])
    return [reordered(batches, order_by(keys))]


def _messages(rows: pa.RecordBatch, chunk_bytes: int, message_bytes: int) -> Iterator[_Message]:
    """Serialises sorted rows, with as many chunks in a message as make about `message_bytes`."""
    weights, serialise = row_bytes(rows), pa.RecordBatch.serialize
    if _is_mostly_prompts(rows):
        # Copies of a prompt shrink only within a chunk, so it must hold many.
        many = min(int(weights.mean()) * _COPIES, sizes.BUCKET // 8)
        chunk_bytes, message_bytes, serialise = max(chunk_bytes, many), 1, _compressed
    starts = cuts_by_bytes(weights, chunk_bytes)
    ends = np.append(starts[1:], len(rows))
    keys = rows[columns.SORT_KEY].to_numpy()
    places = rows[columns.POSITION].to_numpy() if columns.POSITION in rows.schema.names else keys
    chunks = np.zeros(len(starts), CHUNK)
    chunks["first"], chunks["last"], chunks["position"] = (
        keys[starts],
        keys[ends - 1],
        places[starts],
    )
    chunks["bytes"], chunks["rows"] = np.add.reduceat(weights, starts), ends - starts
    cuts = cuts_by_bytes(chunks["bytes"], message_bytes).tolist()
    for first, end in pairwise([*cuts, len(chunks)]):
        yield _Message(chunks[first:end], serialise(rows[starts[first] : ends[end - 1]]))


def _is_mostly_prompts(rows: pa.RecordBatch) -> bool:
    """Returns whether these are rollouts or groups that each repeat a long prompt."""
    names = set(rows.schema.names)
    if columns.PROMPT not in names or names.isdisjoint([columns.GROUP_ID, columns.RESPONSE]):
        return False
    size = pa.ipc.get_record_batch_size
    return size(rows.select([columns.PROMPT])) > max(size(rows) // 2, _LONG_PROMPT * len(rows))


def _compressed(chunk: pa.RecordBatch) -> pa.Buffer:
    """Serialises rows compressed, to be read as that of `serialize` is.

    Only a stream's writer can compress.
    """
    stream = pa.BufferOutputStream()
    with pa.ipc.new_stream(stream, chunk.schema, options=_ZSTD) as writer:
        writer.write_batch(chunk)
    _schema, message = pa.ipc.MessageReader.open_stream(stream.getvalue())
    return message.serialize()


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
