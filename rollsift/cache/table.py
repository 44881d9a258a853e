"""The entries of one fingerprint, as one process of a run finds them and adds to them."""

import threading
import time
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property, partial
from typing import NamedTuple, TypeAlias

import numpy as np
import pyarrow as pa

from rollsift.cache import files
from rollsift.cache.folder import Cache, Source
from rollsift.cache.lookup import Lookup
from rollsift.data import columns, sizes
from rollsift.data.statistics import Statistic, Statistics
from rollsift.run_state import RunState
from rollsift.storage.paths import StoragePath

DAMAGED = Statistic[set[str]]("damaged cache files", set)
# Seconds between saves. A long run saves less often, or it would leave a great many files.
LEAST_WAIT, _LONGEST_WAIT, _SHARE_AT_RISK = 5.0, 60.0, 0.01
_LEAST_ENTRY = 128  # bytes, as Python objects
_Unsaved: TypeAlias = pa.RecordBatch | tuple[np.ndarray, Sequence[Sequence[object]]]


class Found(NamedTuple):
    """The rows whose keys have an entry, and those entries."""

    rows: np.ndarray
    entries: pa.RecordBatch
    is_reused: np.ndarray  # the others are from a lost try of this very run


class _Origin(NamedTuple):
    """A place where entries are looked for, and what it means to find one there."""

    lookup: Lookup
    is_copied: bool = False  # into this run's cache, which then stands on its own
    is_reused: bool = True
    by_place: bool = False


class CacheTable:
    """A table of entries, which looks among what had been saved when it was first asked.

    `by_place` are the entries that release 0.1.0 saved, under keys made of their rows' places.
    Its user sets `is_pure` if the entries depend on nothing but their keys, and so never go stale.
    """

    def __init__(
        self,
        cache: Cache,
        name: str,
        schema: pa.Schema,
        run: str,
        by_place: Iterable[pa.RecordBatch] | None = None,
    ) -> None:
        self._cache, self._name, self._run, self._by_place = cache, name, run, by_place
        self._schema = pa.schema([*((key, pa.uint64()) for key in files.KEYS), *schema])
        self._finding, self._adding, self._saving = (threading.Lock() for _ in range(3))
        self.is_pure = False
        self._damaged: set[str] = set()
        self._unsaved: list[_Unsaved] = []
        self._bytes, self._began, self._is_closed = 0, time.monotonic(), False
        self._timer: threading.Timer | None = None
        self._error: Exception | None = None

    @classmethod
    def shared(
        cls,
        run: RunState,
        cache: Cache,
        name: str,
        schema: pa.Schema,
        by_place: Iterable[pa.RecordBatch] | None = None,
    ) -> "CacheTable":
        start = partial(cls, cache, name, schema, run.id, by_place)
        return run.share((str(cache.own.root), name), start)

    def find(self, keys: np.ndarray, places: np.ndarray | None = None) -> Found:
        """Returns the entries of these keys.

        Each row of `keys` has the two halves of a key, and so has each of `places`.
        """
        lacking, is_reused = np.ones(len(keys), bool), np.zeros(len(keys), bool)
        rows, found = [np.zeros(0, np.int64)], [columns.empty_batch(self._schema)]
        with self._finding:
            for origin in self._origins:
                wanted, asked = np.flatnonzero(lacking), places if origin.by_place else keys
                for at, entries in origin.lookup.find(asked[wanted]) if asked is not None else ():
                    rows.append(hits := wanted[at])
                    found.append(self._keyed(keys[hits], entries.columns[len(files.KEYS) :]))
                    lacking[hits], is_reused[hits] = False, origin.is_reused
                    if origin.is_copied:
                        self._hold(found[-1], found[-1].nbytes)
        every = np.concatenate(rows)
        return Found(every, pa.concat_batches(found), is_reused[every])

    def add(self, keys: np.ndarray, rows: Sequence[Sequence[object]], size: int = 0) -> None:
        """Adds an entry for each key.

        Each row has the schema's values, which all take about `size` bytes beyond the numbers. They
        stay Python's until they are saved, since Arrow takes megabytes for each new thread.
        """
        self._hold((keys, rows), size + _LEAST_ENTRY * len(rows))

    def statistics(self) -> Statistics:
        return Statistics().add(DAMAGED, self._damaged.copy())

    def save(self) -> None:
        with self._saving:
            with self._adding:
                unsaved, self._unsaved, self._bytes = self._unsaved, [], 0
                if self._timer:
                    self._timer.cancel()
            if unsaved:
                batches = [each for each in unsaved if isinstance(each, pa.RecordBatch)]
                if added := [each for each in reversed(unsaved) if isinstance(each, tuple)]:
                    values = zip(*(row for _, rows in added for row in rows), strict=True)
                    arrays = map(pa.array, values, self._schema.types[len(files.KEYS) :])
                    keys = np.concatenate([keys for keys, _ in added])
                    batches.insert(0, self._keyed(keys, list(arrays)))  # a key's first entry counts
                entries = pa.Table.from_batches(batches).combine_chunks()
                folder = self._cache.log_folder(self._name)
                files.write_log(folder, self._run, entries, self.is_pure)
        if self._error:
            raise self._error

    def close(self) -> None:
        self._is_closed = True
        try:
            self.save()
        finally:
            with self._finding:
                for origin in vars(self).get("_origins", ()):
                    origin.lookup.close()
                self._origins = []

    def _keyed(self, keys: np.ndarray, values: list[pa.Array]) -> pa.RecordBatch:
        return pa.RecordBatch.from_arrays([*map(pa.array, keys.T), *values], schema=self._schema)

    def _hold(self, entries: _Unsaved, size: int) -> None:
        with self._adding:
            if self._is_closed or not size:
                return
            if not self._unsaved:
                wait = min(_SHARE_AT_RISK * (time.monotonic() - self._began), _LONGEST_WAIT)
                self._timer = threading.Timer(max(LEAST_WAIT, wait), self._save_in_time)
                self._timer.daemon = True
                self._timer.start()
            self._unsaved.append(entries)
            self._bytes += size
        if self._error or self._bytes >= sizes.CACHE_FILE:
            self.save()

    def _save_in_time(self) -> None:
        try:
            self.save()
        except Exception as error:  # for the next caller, who can fail the run
            self._error = error

    @cached_property
    def _origins(self) -> list[_Origin]:
        return list(self._open())

    def _open(self) -> Iterator[_Origin]:
        cache = self._cache
        cache.discard_stopped_runs()
        if self._by_place is not None:
            yield _Origin(self._lookup(self._by_place, []), is_copied=True, by_place=True)
        for source in (cache.own, *cache.others):
            logs = source.logs(self._name)
            if retried := [log for log in logs if self._run in log.name]:
                yield _Origin(self._lookup(self._read(retried), []), is_reused=False)
            yield from self._earlier(source, [log for log in logs if self._run not in log.name])

    def _earlier(self, source: Source, logs: list[StoragePath]) -> Iterator[_Origin]:
        if (sorted_files := source.sorted_files(self._name)) or logs:
            yield _Origin(self._lookup(self._read(logs), sorted_files), source != self._cache.own)

    def _read(self, logs: list[StoragePath]) -> Iterator[pa.RecordBatch]:
        return files.read_all(logs, self._note_damage)

    def _lookup(self, unsorted: Iterable[pa.RecordBatch], more: list[StoragePath]) -> Lookup:
        return Lookup(unsorted, more, self._cache.scratch, self._note_damage)

    def _note_damage(self, file: StoragePath) -> None:
        self._damaged.add(str(file))
