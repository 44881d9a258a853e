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
from rollsift.data.slicing import in_parts
from rollsift.data.sorting import order_by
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
        chunk_bytes = max(1, least, total // sizes.CHUNKS)
        rows = -(-sum(map(len, batches)) * chunk_bytes // total)
        full = sizes.SPILL // FILES
        is_mapped = bool(self._folder and self._folder.is_local)
        chunks: list[tuple[int, ...]] = []
        content: list[pa.Buffer] = []
        start = held = 0

        def file() -> SpillFile:
            index = np.array(chunks, CHUNK)
            # A retried bundle makes new files, and the index names only those of one try.
            index["file"], index["schema"] = secrets.randbits(64), schema
            return SpillFile(self._stream, index, content)

        for part in _sorted(batches, rows * max(1, full // 2 // chunk_bytes)):
            if compresses := _is_mostly_prompts(part):
                # Copies of a prompt shrink only within a chunk, so it must hold many.
                limits = max(rows, _COPIES), max(2 * chunk_bytes, sizes.BUCKET // 8), 0
            else:
                limits = rows, 2 * chunk_bytes, full if is_mapped else 0
            for message, entries in _messages(part, *limits):
                if chunks and held >= full:
                    yield file()
                    chunks, content, start, held = [], [], 0, 0
                stored = _compressed(message) if compresses else message.serialize()
                content.append(stored)
                chunks += [(0, 0, *each[:3], start, len(stored), *each[3:], 0) for each in entries]
                start, held = start + len(stored), held + sum(each[3] for each in entries)
        yield file()


def _sorted(batches: list[pa.RecordBatch], step: int) -> Iterator[pa.RecordBatch]:
    """Yields the rows sorted, about `step` at a time to stay in the cache. Empties the list."""
    if in_order := end_to_end(batches):
        for batch in in_order:
            cuts = _cuts(batch[columns.SORT_KEY].to_numpy(), step)
            yield from (batch[start:end] for start, end in cuts)
        return
    rows = _joined(batches)
    order = order_by(keys := rows[columns.SORT_KEY].to_numpy())
    yield from (rows.take(order[start:end]) for start, end in _cuts(keys[order], step))


def _joined(batches: list[pa.RecordBatch]) -> pa.RecordBatch:
    """Empties the list into one batch, and holds only one column twice at a time."""
    if len(batches) == 1:
        return batches.pop()
    schema, pieces = batches[0].schema, list(zip(*(each.columns for each in batches), strict=True))
    batches.clear()
    arrays = [pa.concat_arrays(pieces.pop(0)) for _ in schema]
    return pa.RecordBatch.from_arrays(arrays, schema=schema)


def _cuts(keys: np.ndarray, step: int) -> Iterable[tuple[int, int]]:
    """Returns stretches of about `step` rows, which part no equal keys."""
    ends = keys.searchsorted(keys[step - 1 :: step], "right").tolist()
    return pairwise(sorted({0, *ends, len(keys)}))


def _messages(
    rows: pa.RecordBatch, step: int, largest_chunk: int, largest: int
) -> Iterator[tuple[pa.RecordBatch, list[tuple[int, ...]]]]:
    """Yields slices of up to `largest` bytes or of one chunk, each with what the index notes."""
    keys = rows[columns.SORT_KEY].to_numpy()
    has_places = columns.POSITION in rows.schema.names
    places = rows[columns.POSITION].to_numpy() if has_places else keys
    entries: list[tuple[int, ...]] = []
    begin = at = held = 0
    while at < len(rows):
        # The index knows only a chunk's ends, so large rows must not hide among many small ones.
        for chunk, size in in_parts(rows[at : at + step], largest_chunk):
            if entries and held + size > largest:
                yield rows[begin:at], entries
                entries, begin, held = [], at, 0
            entries.append((keys[at], keys[at + len(chunk) - 1], places[at], size, len(chunk)))
            at, held = at + len(chunk), held + size
    yield rows[begin:], entries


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
