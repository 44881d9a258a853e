"""A finished run, in which any group or row can be looked up."""

import contextlib
import json
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property
from itertools import chain, groupby
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.dataset as ds

from rollsift import machine
from rollsift.data import columns, fields, ledger
from rollsift.data.conversion import to_python
from rollsift.data.reasons import Kind
from rollsift.errors import UserError
from rollsift.media.files import Media, may_open
from rollsift.media.responses import kinds_in, media_of
from rollsift.output.datasets import open_shards
from rollsift.rewards.media_options import root_of
from rollsift.settings.flags import check
from rollsift.storage.manifest_file import MANIFEST, Manifest
from rollsift.storage.paths import StoragePath
from rollsift.viewer.groups import Group, GroupTable
from rollsift.viewer.inputs import InputFiles
from rollsift.viewer.query import Query
from rollsift.viewer.rows import Row

_FILES = ("shards", "reject_files", "group_files")
_FIGURES = (columns.ROLLOUT_ID, columns.GROUP_ID, columns.REWARD, columns.ADVANTAGE)
LISTED = (ledger.KIND, ledger.REASON, ledger.DETAIL, ledger.SOURCE_FILE, ledger.SOURCE_ROW)
_FULL = "--rejects full would have kept it"


class Run:
    """An output folder, open for reading. A temporary one lasts as long as its `owner`."""

    def __init__(self, folder: StoragePath, manifest: Manifest, owner: object) -> None:
        self._owner = owner
        self.folder, self.manifest, self.inputs = folder, manifest, InputFiles(folder, manifest)
        self._stamp = (folder / MANIFEST).stamp(afresh=True)
        files = [[folder / file["path"] for file in manifest[part]] for part in _FILES]
        for file in (file for part in files for file in part if folder.is_local):
            check(file.exists(), f"{file} is in the run's manifest, and is not there")
        self.data, self.rejects, groups = (open_shards(part, False) for part in files)
        self.groups = GroupTable(files[-1], groups, self.data)
        self.has_groups = bool(manifest["group_files"])
        self.rejects_are_whole = columns.PROMPT in self.rejects.schema.names

    def check_unchanged(self) -> None:
        with contextlib.suppress(FileNotFoundError):
            if (self.folder / MANIFEST).stamp(afresh=True) == self._stamp:
                return
        raise UserError(f"{self.folder} no longer holds this run. Open it again")

    @cached_property
    def trends(self) -> dict[str, Any]:
        """The report's figures by step, if there are any."""
        name = self.manifest.get("statistics")
        if not name or not (self.folder / name).exists():
            return {}
        figures = json.loads((self.folder / name).read()).get("steps", {})
        return figures if "means" in figures else {}

    def rollouts(self, group: Group) -> list[Row]:
        """A group's kept and dropped rollouts, from the highest reward to the lowest."""
        rows = self._rows(ds.field(columns.GROUP_ID) == group[columns.GROUP_ID], columns.GROUP_ID)

        def rank(row: Row) -> tuple[float, list[int]]:
            reward = row.listed.get(columns.REWARD)
            return np.inf if reward is None else -reward, [int(n) for n in row.id.split("-")]

        return sorted(rows, key=rank)

    def unlisted(self, group: Group, rows: list[Row]) -> str:
        """What to say of a group's rollouts that were only counted."""
        count = group[ledger.SIZE] - len(rows)
        said = f"{count:,} more were dropped, and only counted."
        is_by_choice = self.manifest["config"].get("rejects") == "counts"
        return f"{said}{' --rejects full would have kept them.' * is_by_choice}" * (count > 0)

    def group_of(self, query: Query) -> Group | None:
        """The group of the rollout whose id this is. Only ids are read, and not its row."""
        if not (query.may_be_rollout_id and self.has_groups):
            return None
        is_it = ds.field(columns.ROLLOUT_ID) == query.text
        for part in (self.data, self.rejects):
            if columns.ROLLOUT_ID in part.schema.names:
                ids = part.head(1, [columns.GROUP_ID], is_it)[0].drop_null().to_pylist()
                if found := self.groups.with_ids(ids):
                    return found[0]
        return None

    def rollout(self, query: Query) -> Row | None:
        """The rollout whose id this is."""
        if not query.may_be_rollout_id:
            return None
        found = self._rows(ds.field(columns.ROLLOUT_ID) == query.text, columns.ROLLOUT_ID)
        return next(iter(found), None)

    def media(self, row: Row) -> Media | None:
        """A row's picture or clip, if the run took it for one and read from its host."""
        if not row.whole or columns.RESPONSE not in row.whole.schema.names:
            return None
        if self._is_of_media is False or not kinds_in(row.whole[columns.RESPONSE], True):
            return None
        root = root_of(self.manifest["config"].get("reward_kwargs") or {})
        media = media_of(row.whole, [0])[0]._replace(root=root)
        sources = [root, *(path for _, path in self.inputs.sizes)]
        return media if media.content or may_open(media, sources) else None

    @cached_property
    def _is_of_media(self) -> bool | None:
        """Whether the responses are pictures or clips. None if no kept row can tell."""
        taken = self.manifest["fields"]["rollouts"].get("response", ())
        if columns.RESPONSE not in self.data.schema.names:
            return None
        head = self.data.head(200, [columns.RESPONSE], batch_readahead=0, fragment_readahead=1)
        are_paths = any(fields.normalise(name) in fields.SAMPLES for name in taken)
        return bool(kinds_in(head[0].combine_chunks(), are_paths)) if len(head) else None

    def _rows(self, condition: ds.Expression, column: str) -> list[Row]:
        kept, dropped = (
            rows_where(part, condition) if column in part.schema.names else []
            for part in (self.data, self.rejects)
        )
        return [*(Row(self._figures(row), row) for row in kept), *self.dropped(dropped)]

    def _figures(self, row: pa.RecordBatch) -> dict[str, Any]:
        return _values(row, _FIGURES) if self.has_groups else {}

    def dropped(self, listed: list[pa.RecordBatch]) -> list[Row]:
        """These rows of rejects/, each with its text from there or from its input file."""
        rows = [Row(_values(row, (*LISTED, *_FIGURES)), row) for row in listed]
        if self.rejects_are_whole:
            return rows

        def file_of(row: Row) -> tuple[Kind, str]:
            return Kind(row.listed[ledger.KIND]), row.listed[ledger.SOURCE_FILE] or ""

        for file, same in groupby(sorted(rows, key=file_of), file_of):
            wanted, why = list(same), "its row cannot be read"
            numbers = np.array([row.listed[ledger.SOURCE_ROW] or 0 for row in wanted], np.uint64)
            try:
                read = chain.from_iterable(map(each_row, self.inputs.read(*file, numbers)))
                found = {position_and_item(row): row for row in read}
            except (UserError, OSError) as error:
                found, why = {}, f"{error}. {_FULL}"
            for row, number in zip(wanted, numbers.tolist(), strict=True):
                row.whole = found.get((number, int(row.id.rpartition("-")[2] or 0)))
                row.lacking = "" if row.whole else f"Its text is not shown: {why}."
        return rows


def rows_where(part: ds.Dataset, condition: ds.Expression) -> list[pa.RecordBatch]:
    """Each row that matches. Of a row group without one, only the condition's columns are read."""
    pieces = [
        piece
        for file in part.get_fragments()
        for piece in (file.split_by_row_group(condition) if hasattr(file, "row_groups") else [file])
    ]

    def read(piece: ds.Fragment) -> list[pa.RecordBatch]:
        if not piece.count_rows(condition, use_threads=False):
            return []
        return list(piece.to_batches(filter=condition, batch_size=4096, use_threads=False))

    with ThreadPoolExecutor(min(4, machine.cores())) as pool:
        batches = chain.from_iterable(pool.map(read, pieces))
        return [row for batch in batches for row in each_row(batch)]


def each_row(batch: pa.RecordBatch) -> Iterator[pa.RecordBatch]:
    return (batch[row : row + 1] for row in range(batch.num_rows))


def _values(row: pa.RecordBatch, names: tuple[str, ...]) -> dict[str, Any]:
    return {name: to_python(columns.optional(row, name))[0] for name in names}


def position_and_item(row: pa.RecordBatch) -> tuple[int, int]:
    return row[columns.POSITION][0].as_py(), row[columns.ITEM][0].as_py() or 0
