"""The files of a cache table: how they are named, checked, and merged in the order of their keys.

A run writes *logs* as it goes, whose entries are in any order. When it is complete they are merged
into sorted files, whose names say which keys they can hold.
"""

import os
import re
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import xxhash

from rollsift.data import columns, sizes
from rollsift.storage.key_ranges import KeyRange, cut
from rollsift.storage.partitions import Partition, Task, tasks_of
from rollsift.storage.paths import StoragePath
from rollsift.storage.spill import Spiller

KEY, CHECK = KEYS = ("key", "key_check")  # the halves of a digest; the first gives the order
SORTED = re.compile(r"(?P<first>[0-9a-f]{16})-(?P<last>[0-9a-f]{16})-[0-9a-f]{16}\.parquet")
PURE = "-pure"  # in the name of a log whose entries depend on nothing but their keys
LOG = re.compile(rf"\d{{20}}-[0-9a-f]{{32}}({PURE})?-[0-9a-f]{{16}}\.parquet")
_RANK, _STREAM = columns.WORKING + "rank", "cache"
_READS_AT_ONCE = 8


def listed(folder: StoragePath, names: re.Pattern[str]) -> list[StoragePath]:
    return [file for file in folder.children() if names.fullmatch(file.name)]


def write_log(folder: StoragePath, run: str, entries: pa.Table, is_pure: bool) -> None:
    _write(folder, f"{time.time_ns():020}-{run}{PURE * is_pure}", entries)


def write_sorted(folder: StoragePath, entries: pa.RecordBatch) -> StoragePath:
    first, last = key_range(entries)
    return _write(folder, f"{first:016x}-{last:016x}", pa.table(entries))


def key_range(entries: pa.RecordBatch) -> tuple[int, int]:
    return entries[KEY][0].as_py(), entries[KEY][-1].as_py()


def _write(folder: StoragePath, stem: str, entries: pa.Table) -> StoragePath:
    sink = pa.BufferOutputStream()
    packing = {name: "none" if name in KEYS else "zstd" for name in entries.column_names}
    pq.write_table(
        entries,
        sink,
        compression=packing | {"ids.list.element": "zstd"},
        use_dictionary=False,
        write_statistics=False,
    )
    content = sink.getvalue()
    place = folder / f"{stem}-{xxhash.xxh3_64_hexdigest(content)}.parquet"
    with place.create() as file:
        file.write(content)
    return place


def read(file: StoragePath) -> pa.RecordBatch | None:
    """Returns a file's entries.

    None if it is gone, or its content is not what its name ends with.
    """
    try:
        content = file.read()
    except FileNotFoundError:
        return None
    if not file.name.endswith(f"-{xxhash.xxh3_64_hexdigest(content)}.parquet"):
        return None
    return columns.one_batch(pq.ParquetFile(pa.py_buffer(content)).read(use_threads=False))


def read_all(
    files: Sequence[StoragePath], on_damage: Callable[[StoragePath], None] = lambda _: None
) -> Iterator[pa.RecordBatch]:
    with ThreadPoolExecutor(_READS_AT_ONCE) as threads:
        step = 1 if files and files[0].is_local else _READS_AT_ONCE
        for some in (files[start : start + step] for start in range(0, len(files), step)):
            for file, entries in zip(some, threads.map(read, some), strict=True):
                if entries is None:
                    on_damage(file)
                else:
                    yield entries


def latest_first(logs: Iterable[StoragePath]) -> list[StoragePath]:
    return sorted(logs, key=lambda log: log.name, reverse=True)


def merged(batches: Iterable[pa.RecordBatch], scratch: str | None) -> Iterator[pa.RecordBatch]:
    """Yields sorted parts with the first entry of each key.

    They are sorted on disk, in `scratch`.
    """
    with tempfile.TemporaryDirectory(prefix="rollsift-", dir=made(scratch)) as folder:
        spiller = Spiller(_STREAM, StoragePath.of(folder), sizes.SPILL // 6)
        for rank, batch in enumerate(batches):
            ranked = columns.put(batch, _RANK, np.full(batch.num_rows, rank, np.int32))
            spiller.add(ranked, batch[KEY].to_numpy())
        spiller.flush()
        key_range = KeyRange.of(spiller.index, _STREAM)
        ranges = cut([key_range], key_range.bytes // sizes.CACHE_FILE + 1)
        for _, loads in tasks_of(Partition([key_range], [Task(None, [keys]) for keys in ranges])):
            part = next(loads)[0].load_sorted([_RANK])
            if part.num_rows:
                keys = part[KEY].to_numpy()
                yield columns.without(part, _RANK).filter(np.append(True, keys[1:] != keys[:-1]))


def made(scratch: str | None) -> str | None:
    if scratch:
        os.makedirs(scratch, exist_ok=True)
    return scratch
