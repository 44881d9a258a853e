"""DIR/cache/: which of its folders an attempt reads and writes, and what a complete run leaves."""

import contextlib
import os
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from rollsift.cache import files, release_0_1
from rollsift.storage.manifest_file import MANIFEST
from rollsift.storage.paths import StoragePath

CACHE = "cache"
# The logs of a first run, and those of a run that replaces a finished one.
_UNFINISHED, _REPLACEMENT = "rollsift-unfinished", "rollsift-replacement"
_TABLE = re.compile(r"[a-z]+-[0-9a-f]{32}")


@dataclass(frozen=True)
class Source:
    """What an attempt may take from one output folder."""

    root: StoragePath
    whole: bool = True  # and not only what a replacement of its run has logged
    finished: bool = True
    only_run: str = ""  # the id of a run that starts afresh, and takes no other's logs

    def _log_folders(self) -> list[StoragePath]:
        return [self.root / CACHE / name for name in (_REPLACEMENT, _UNFINISHED)[: 1 + self.whole]]

    def logs(self, table: str) -> list[StoragePath]:
        each = (files.listed(folder / table, files.LOG) for folder in self._log_folders())
        return files.latest_first(log for logs in each for log in logs if self.only_run in log.name)

    def sorted_files(self, table: str) -> list[StoragePath]:
        return files.listed(self.root / CACHE / table, files.SORTED) if self.finished else []

    def tables(self) -> set[str]:
        folders = [*self._log_folders(), *[self.root / CACHE] * self.finished]
        return {table.name for folder in folders for table in files.listed(folder, _TABLE)}

    def has_work(self) -> bool:
        return bool(self.tables() or release_0_1.job_in(self.root, self.whole))

    def may_be_stale(self) -> bool:
        """Returns whether a stopped run left work that depends on more than its keys."""
        logs = (log for table in self.tables() for log in self.logs(table))
        return any(files.PURE not in log.name for log in logs) or release_0_1.has_work(
            self.root, self.whole
        )


def stopped_run(output: StoragePath) -> Source:
    """Returns what the latest run there has saved, if it did not finish."""
    is_replacement = (output / MANIFEST).exists() or is_being_replaced(output)
    return Source(output, whole=not is_replacement, finished=False)


@dataclass(frozen=True)
class Cache:
    """Where a stage saves its work, and where it looks first."""

    own: Source
    others: tuple[Source, ...] = ()
    is_replacement: bool = False
    scratch: str | None = None  # a local folder, in place of the system's
    released: tuple[release_0_1.SavedWork, ...] = ()

    @classmethod
    def of(
        cls, output: StoragePath, reuse: Sequence[StoragePath] = (), afresh: str = ""
    ) -> "Cache":
        """Returns an output's cache.

        It goes on from a stopped run, unless `afresh` is the id of the run that uses it.
        """
        others = {folder.identity: Source(folder) for folder in reuse}
        stopped = replace(stopped_run(output), only_run=afresh)
        own = others.pop(output.identity, stopped)
        return cls(own, tuple(others.values()), is_replacement=not stopped.whole)

    def log_folder(self, table: str) -> StoragePath:
        return (
            self.own.root / CACHE / (_REPLACEMENT if self.is_replacement else _UNFINISHED) / table
        )

    def discard_stopped_runs(self) -> None:
        """Removes their work if this run starts afresh, so that resuming it takes none of that."""
        if not self.own.only_run:
            return
        every = Source(self.own.root, finished=False)
        logs = (log for table in every.tables() for log in every.logs(table))
        others = [log for log in logs if self.own.only_run not in log.name]
        for old in (*others, self.own.root / release_0_1.FOLDER):
            with contextlib.suppress(FileNotFoundError):  # another worker may be first
                old.remove()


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


def is_being_replaced(output: StoragePath) -> bool:
    """Returns whether a run that was to replace the one there has saved work."""
    return Source(output, whole=False, finished=False).has_work()


def remove_unfinished_work(output: StoragePath) -> None:
    folders = (*Source(output)._log_folders(), output / release_0_1.FOLDER)
    for folder in filter(StoragePath.exists, folders):
        folder.remove()
    _remove_if_empty(output / CACHE)


def _remove_if_empty(folder: StoragePath) -> None:
    if folder.is_local:
        with contextlib.suppress(OSError):
            os.rmdir(folder.path)
