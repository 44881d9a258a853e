"""Reads a run's inputs again, for the text of the rows that it dropped."""

import dataclasses
import os
from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from rollsift.data import columns, positions, sizes
from rollsift.data.reasons import Kind, Reason
from rollsift.errors import UserError
from rollsift.readers.parquet import ParquetReader
from rollsift.readers.plan import SourcePlan
from rollsift.readers.reader import SourceFile
from rollsift.readers.shaping import shape
from rollsift.readers.sources import list_files
from rollsift.readers.txt import TxtReader
from rollsift.settings.flags import check
from rollsift.settings.read import ReadSettings
from rollsift.storage.manifest_file import MANIFEST, Manifest
from rollsift.storage.paths import StoragePath

_BOUNDS = ("min", "max", "min_clarity", "min_aesthetic")


class InputFiles:
    """The files that a manifest names. One that is gone or has changed is a `UserError`."""

    def __init__(self, folder: StoragePath, manifest: Manifest) -> None:
        self._finished = os.path.getmtime((folder / MANIFEST).path) if folder.is_local else np.inf
        self.sizes = {(Kind(f["kind"]), f["path"]): f["bytes"] for f in manifest["inputs"]}
        self._versions = manifest.get("versions", {}).get("files", {})  # since 0.3.0
        self._is_joined = len({kind for kind, _ in self.sizes}) > 1
        names = {field.name for field in dataclasses.fields(ReadSettings)} - set(_BOUNDS)
        given = {k: v for k, v in manifest["config"].items() if k in names and v is not None}
        self._settings = ReadSettings(**given)
        lost = (manifest.get("prompts") or {}).get("rejected", ())
        self._counts_comments = Reason.COMMENT_OR_HASHTAG in lost
        self._records: dict[tuple[str, int], int] = {}  # of each range that was read through

    def file(self, kind: Kind, path: str) -> SourceFile:
        check((kind, path) in self.sizes, "it was read from no file")
        try:
            files = list_files([path], kind)
        except UserError:
            raise UserError(f"{path} is no longer there") from None
        is_newer = os.path.isfile(path) and os.path.getmtime(path) > self._finished
        is_same = [file.size for file in files] == [self.sizes[kind, path]] and not is_newer
        if is_same and (version := self._versions.get(path)):
            is_same = files[0].version() == version
        check(is_same, f"{path} has changed")
        return files[0]

    def read(
        self, kind: Kind, path: str, rows: np.ndarray | None = None
    ) -> Iterator[pa.RecordBatch]:
        """Some records of a file, or all. A row's position is its record's number."""
        before, files = 0, [self.file(kind, path)]
        for part in SourcePlan(files, kind, self._settings, self._is_joined).ranges:
            if isinstance(part.reader, TxtReader):
                part.reader.counts_comments = self._counts_comments
            if isinstance(part.reader, ParquetReader):
                self._records[path, part.start] = part.reader.records(part.start, part.end)
            first, count = before, self._records.get((path, part.start))
            if rows is not None and count and not ((rows > first) & (rows <= first + count)).any():
                before += count
                continue
            for block in part.reader.read(part.start, part.end, sizes.BLOCK):
                if rows is not None and before >= rows.max():
                    return
                numbers = (before + 1 + block.good_indexes()).astype(np.uint64)
                before += block.records
                placed = positions.placed(block.batch, numbers)
                placed = placed if rows is None else placed.filter(np.isin(numbers, rows))
                for outcome in shape(placed, part.layout) if placed.num_rows else ():
                    outcome.settle_rejects(whole=True)
                    yield from filter(_has_text, (outcome.kept, *outcome.rejected))
            self._records[path, part.start] = before - first


def _has_text(batch: pa.RecordBatch) -> bool:
    return bool(batch and {columns.PROMPT, columns.RESPONSE} & set(batch.schema.names))
