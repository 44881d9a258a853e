"""Finds keys among sorted entries, in memory that does not grow with their number."""

import mmap
import tempfile
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from rollsift.cache import files
from rollsift.cache.files import CHECK, KEY
from rollsift.storage.paths import StoragePath


@dataclass
class _Part:
    """Some sorted entries: their first and last keys, and where they lie."""

    first: int
    last: int
    file: StoragePath | None = None  # until it has been read
    start: int = 0  # in the unpacked file
    size: int = 0


class Lookup:
    """Sorted parts, of which the earlier ones win. For one thread at a time.

    A file is read when it can first hold a wanted key, and never again: it is unpacked to the local
    disk, where a search maps only the pages that it touches.
    """

    def __init__(
        self,
        unsorted: Iterable[pa.RecordBatch],
        sorted_files: Iterable[StoragePath],
        scratch: str | None,
        on_damage: Callable[[StoragePath], None],
    ) -> None:
        self._on_damage = on_damage
        # It has no name, so not even a kill leaves it behind.
        self._unpacked = tempfile.TemporaryFile(dir=files.made(scratch))  # noqa: SIM115
        self._parts = [
            self._unpack(entries, _Part(*files.key_range(entries)))
            for entries in files.merged(unsorted, scratch)
        ]
        for file in sorted_files:
            first, last = (int(key, 16) for key in file.name.split("-")[:2])
            self._parts.append(_Part(first, last, file))

    def close(self) -> None:
        self._unpacked.close()

    def find(self, keys: np.ndarray) -> Iterator[tuple[np.ndarray, pa.RecordBatch]]:
        """Yields some rows of `keys`, and their entries. No row comes twice."""
        order = np.argsort(keys[:, 0])
        wanted, checks = keys[order, 0], keys[order, 1]
        lacking = np.ones(len(keys), bool)
        for part in self._parts:
            low = wanted.searchsorted(np.uint64(part.first))
            high = wanted.searchsorted(np.uint64(part.last), "right")
            rows = low + np.flatnonzero(lacking[low:high])
            if not len(rows) or (entries := self._mapped(part)) is None:
                continue
            held = entries[KEY].to_numpy()
            at = held.searchsorted(wanted[rows])
            hit = (held[at] == wanted[rows]) & (entries[CHECK].to_numpy()[at] == checks[rows])
            if hit.any():
                lacking[rows[hit]] = False
                yield order[rows[hit]], entries.take(at[hit])

    def _mapped(self, part: _Part) -> pa.RecordBatch | None:
        if part.file:
            for entries in files.read_all([part.file], self._on_damage):
                self._unpack(entries, part)
            part.file = None
        if not part.size:
            return None
        how = {"offset": part.start, "access": mmap.ACCESS_READ}
        content = mmap.mmap(self._unpacked.fileno(), part.size, **how)
        return pa.ipc.open_stream(pa.py_buffer(content)).read_next_batch()

    def _unpack(self, entries: pa.RecordBatch, part: _Part) -> _Part:
        file = self._unpacked
        part.start = file.seek(-file.tell() % mmap.ALLOCATIONGRANULARITY, 1)
        file.writelines([entries.schema.serialize(), entries.serialize()])
        file.flush()
        part.size = file.tell() - part.start
        return part
