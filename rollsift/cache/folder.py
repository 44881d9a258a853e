"""DIR/cache/: which of its folders an attempt reads and writes, and what a complete run leaves."""

import contextlib
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from rollsift.cache import files, release_0_1
from rollsift.storage.paths import StoragePath

CACHE = "cache"
# The logs of attempts without --overwrite, and of those with it, which must not resume the former.
_UNFINISHED, _REPLACEMENT = "rollsift-unfinished", "rollsift-replacement"
_TABLE = re.compile(r"[a-z]+-[0-9a-f]{32}")


@dataclass(frozen=True)
class Source:
    """What an attempt may take from one output folder."""

    root: StoragePath
    whole: bool = True  # and not only what a replacement of its run has logged
    finished: bool = True

    def _log_folders(self) -> list[StoragePath]:
        return [self.root / CACHE / name for name in (_REPLACEMENT, _UNFINISHED)[: 1 + self.whole]]

    def logs(self, table: str) -> list[StoragePath]:
        each = (files.listed(folder / table, files.LOG) for folder in self._log_folders())
        return files.latest_first(log for logs in each for log in logs)

    def sorted_files(self, table: str) -> list[StoragePath]:
        return files.listed(self.root / CACHE / table, files.SORTED) if self.finished else []

    def tables(self) -> set[str]:
        folders = [*self._log_folders(), *[self.root / CACHE] * self.finished]
        return {table.name for folder in folders for table in files.listed(folder, _TABLE)}

    def has_work(self) -> bool:
        return bool(self.tables() or release_0_1.job_in(self.root, self.whole))


@dataclass(frozen=True)
class Cache:
    """Where a stage saves its work, and where it looks first."""

    own: Source
    others: tuple[Source, ...] = ()
    overwrite: bool = False
    scratch: str | None = None  # a local folder, in place of the system's
    released: tuple[release_0_1.SavedWork, ...] = ()

    @classmethod
    def of(
        cls, output: StoragePath, overwrite: bool = False, reuse: Sequence[StoragePath] = ()
    ) -> "Cache":
        others = {folder.identity: Source(folder) for folder in reuse}
        itself = others.pop(output.identity, None)
        own = itself or Source(output, whole=not overwrite, finished=False)
        return cls(own, tuple(others.values()), overwrite)

    def log_folder(self, table: str) -> StoragePath:
        return self.own.root / CACHE / (_REPLACEMENT if self.overwrite else _UNFINISHED) / table


def merge_into(output: StoragePath, caches: Iterable[Cache]) -> set[str]:
    """Writes the sorted files of a complete run. Returns the paths of all that belong to it."""
    sources = {cache.own.root.identity: cache for cache in caches}.values()
    kept: list[StoragePath] = []
    for table in sorted({table for cache in sources for table in cache.own.tables()}):
        folder = output / CACHE / table
        found = [log for cache in sources for log in cache.own.logs(table)]
        found += [file for cache in sources for file in cache.own.sorted_files(table)]
        if all(file.path == (folder / file.name).path for file in found):
            kept += found
            continue
        for entries in files.merged(files.read_all(found), next(iter(sources)).scratch):
            kept.append(files.write_sorted(folder, entries))
    return {file.path for file in kept}


def remove_sorted_files(output: StoragePath, spared: set[str]) -> None:
    for table in files.listed(output / CACHE, _TABLE):
        for file in files.listed(table, files.SORTED):
            if file.path not in spared:
                file.remove()
        _remove_if_empty(table)


def _unfinished_work(output: StoragePath) -> Iterator[StoragePath]:
    folders = (*Source(output)._log_folders(), output / release_0_1.FOLDER)
    return filter(StoragePath.exists, folders)


def has_unfinished_work(output: StoragePath) -> bool:
    return any(_unfinished_work(output))


def is_being_replaced(output: StoragePath) -> bool:
    """Whether an attempt with --overwrite has saved work there."""
    return Source(output, whole=False, finished=False).has_work()


def remove_unfinished_work(output: StoragePath) -> None:
    for folder in _unfinished_work(output):
        folder.remove()
    _remove_if_empty(output / CACHE)


def _remove_if_empty(folder: StoragePath) -> None:
    if folder.is_local:
        with contextlib.suppress(OSError):
            os.rmdir(folder.path)
