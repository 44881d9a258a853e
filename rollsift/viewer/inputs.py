"""Finds a run's input files again, tells whether they have changed, and reads rows of them."""

import dataclasses
import os
from collections.abc import Iterable, Iterator
from functools import cached_property, lru_cache
from typing import Any

import numpy as np
import pyarrow as pa

from rollsift.data import columns, deferred, positions
from rollsift.data.ledger import Outcome
from rollsift.data.reasons import Kind, Reason
from rollsift.errors import UserError
from rollsift.readers.fetching import Rereader
from rollsift.readers.parquet import ParquetReader
from rollsift.readers.plan import SourcePlan
from rollsift.readers.ranges import FileRange, read_range
from rollsift.readers.reader import SourceFile
from rollsift.readers.samples.folder import FolderReader
from rollsift.readers.sources import SampleFiles, list_files
from rollsift.readers.txt import TxtReader
from rollsift.settings.flags import check
from rollsift.settings.read import Formula, FunctionCall, ReadSettings, is_function
from rollsift.settings.sources import NamedSource
from rollsift.storage.manifest_file import MANIFEST, Manifest
from rollsift.storage.paths import StoragePath

_BOUNDS = ("min", "max", "min_clarity", "min_aesthetic")


class InputFile:
    """A file of the run, as it is now. A row's position is its record's number, from 1.

    `is_same` says that nothing shows a change, and `is_versioned` that any change would show.
    """

    def __init__(self, plan: SourcePlan, is_same: bool, is_versioned: bool) -> None:
        self._ranges, self.is_same, self.is_versioned = plan.ranges, is_same, is_versioned
        self.counts: dict[int, int] = {}  # of the records in each range, by its start

    def read(self, numbers: np.ndarray) -> Iterator[pa.RecordBatch]:
        """Yields the rows of these records. It passes over a range that is known to have none."""
        wanted, before = np.unique(numbers).astype(np.uint64), 0
        for part in self._ranges:
            if not len(wanted := wanted[wanted > before]):
                return
            rereader, count = Rereader(part, before), self._count(part)
            due = wanted if count is None else wanted[wanted <= before + count]
            yield from _with_text(rereader.shaped(due))
            if count is None:
                if not rereader.is_at_the_end:  # so the last of them was in this range
                    return
                count = self.counts[part.start] = rereader.count
            before += count

    def scan(self) -> Iterator[pa.RecordBatch]:
        """Yields all the rows."""
        before = 0
        for part in self._ranges:
            for outcome in read_range(part, whole_rejects=True):
                for batch in _with_text([outcome]):
                    rows = positions.file_and_row(batch[columns.POSITION].to_numpy())[1] + before
                    yield columns.replace(batch, columns.POSITION, pa.array(rows, pa.uint64()))
                before += sum(count.rows for _, count in outcome.accounts.ranges)

    def _count(self, part: FileRange) -> int | None:
        if isinstance(part.reader, ParquetReader) and part.start not in self.counts:
            self.counts[part.start] = part.reader.records(part.start, part.end)
        is_samples = isinstance(part.reader, FolderReader)
        return part.end - part.start if is_samples else self.counts.get(part.start)


class SampleFolder(InputFile):
    """Pictures or clips with their sidecars. A row is a file, whatever became of the others."""

    def __init__(self, plan: SourcePlan, is_same: bool, is_versioned: bool) -> None:
        super().__init__(plan, is_same, is_versioned)
        (files,) = plan.files
        assert isinstance(files, SampleFiles)
        self._fs, self._listing = files.location.fs, files.listing()

    @cached_property
    def numbers(self) -> dict[int, int]:
        """Each sample's number today, by the digest of its path."""
        paths = pa.array(str(StoragePath(self._fs, path)) for path in self._listing.samples)
        digests = deferred.response_hashes(pa.record_batch({columns.RESPONSE: paths}))
        return {digest: number for number, digest in enumerate(digests.tolist(), 1)}

    def sidecars(self, number: int) -> list[StoragePath]:
        paths = self._listing.sidecars_of(self._listing.samples[number - 1])
        return [StoragePath(self._fs, path) for path in paths]


class InputFiles:
    """The files that a manifest names."""

    def __init__(self, folder: StoragePath, manifest: Manifest) -> None:
        self.sizes = {(Kind(f["kind"]), f["path"]): f["bytes"] for f in manifest["inputs"]}
        self._versions = manifest.get("versions", {})  # since 0.3.0
        self._time = self._versions.get("media", {}).get("time")
        self._finished = _modified(folder / MANIFEST) or np.inf
        self.is_joined = len({kind for kind, _ in self.sizes}) > 1
        self._config = manifest["config"]
        lost = (manifest.get("prompts") or {}).get("rejected", ())
        self._counts_comments = Reason.COMMENT_OR_HASHTAG in lost
        self._planned = lru_cache(64)(self._plan)

    def open(self, kind: Kind, path: str) -> InputFile:
        """Returns the file. Raises if it is gone, or can no longer be read as the run read it."""
        check((kind, path) in self.sizes, "it was read from no file")
        try:
            file, *others = list_files([path], kind)
        except UserError:
            raise UserError(f"{path} is no longer there") from None
        check(not others, f"{path} has changed")
        try:
            # What is known of a file holds only as long as its version does.
            return (self._planned if file.version() else self._plan)(kind, path, file)
        except UserError:
            check(self._is_same(kind, path, file), f"{path} has changed")
            raise

    def is_newer(self, place: StoragePath) -> bool:
        """Tells whether a file was written after the run, as far as its store says."""
        if self._time and place.is_local and os.stat(place.path).st_ctime > self._time:
            return True  # or it was given another file's name
        return _modified(place) > (self._time or self._finished)

    def _is_same(self, kind: Kind, path: str, file: SourceFile) -> bool:
        is_samples, is_as_large = isinstance(file, SampleFiles), file.size == self.sizes[kind, path]
        if not (version := self._versions.get("files", {}).get(path)):
            return is_as_large and (is_samples or not self.is_newer(file.location))
        # A folder's mark stands for its samples' names. Each sample has a version of its own.
        return version.endswith(file.mark) if is_samples else version == file.version()

    def _settings_of(self, kind: Kind, path: str) -> ReadSettings:
        """Returns how the run read a file, but for what drops rows, and the functions of --set."""
        names = {field.name for field in dataclasses.fields(ReadSettings)} - set(_BOUNDS)

        def without_calls(config: dict[str, Any]) -> dict[str, Any]:
            given = {key: v for key, v in config.items() if key in names and v is not None}
            return given | {"set": [(n, _uncalled(each)) for n, each in given.get("set", ())]}

        shared, files = (
            ReadSettings(**without_calls(self._config)),
            self._versions.get("sources", {}),
        )
        for own in self._config.get("sources") or ():
            if f"{kind}s" in own and path in files.get(own["name"], ()):
                return NamedSource(own["name"], f"{kind}s", path, without_calls(own)).settings(
                    shared
                )
        return shared

    def _plan(self, kind: Kind, path: str, file: SourceFile) -> InputFile:
        plan = SourcePlan([file], kind, self._settings_of(kind, path), self.is_joined)
        for part in plan.ranges:
            if isinstance(part.reader, TxtReader):
                part.reader.counts_comments = self._counts_comments
        is_versioned = bool(self._versions.get("files", {}).get(path))
        kind_of_file = SampleFolder if isinstance(file, SampleFiles) else InputFile
        opened = kind_of_file(plan, self._is_same(kind, path, file), is_versioned)
        noted = {int(at): n for at, n in self._versions.get("ranges", {}).get(path, {}).items()}
        if opened.is_same and noted.keys() == {part.start for part in plan.ranges}:
            opened.counts |= noted
        return opened


def _uncalled(formula: str) -> Formula:
    """Puts a stand-in in the place of a function of --set, so that it is never called.

    A manifest has a function from Python as its name in angle brackets.
    """
    is_call = is_function(formula) or formula.startswith("<")
    return FunctionCall("", formula, ()) if is_call else formula


def _modified(place: StoragePath) -> float:
    """Returns when a file was last written, or 0 if its store does not say."""
    if place.is_local:
        return os.path.getmtime(place.path)
    place.fs.invalidate_cache(place.path)
    try:
        return place.fs.modified(place.path).timestamp()
    except NotImplementedError:
        return 0.0


def _with_text(outcomes: Iterable[Outcome]) -> Iterator[pa.RecordBatch]:
    """Yields the rows that have a prompt or a response, also those that the reader rejects."""
    for outcome in outcomes:
        outcome.settle_rejects(whole=True)
        for batch in (outcome.kept, *outcome.rejected):
            if batch and deferred.TEXT.intersection(batch.schema.names):
                yield batch
