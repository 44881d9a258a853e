"""A finished run, in which any group or row can be looked up."""

import contextlib
import json
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property, lru_cache
from itertools import chain
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.dataset as ds

from rollsift import machine
from rollsift.data import columns, ledger
from rollsift.data.conversion import to_python
from rollsift.data.reasons import Kind
from rollsift.errors import UserError
from rollsift.groups.score_rows import CUT_OFF, MEDIA_VERSION, OUTCOME, PASSED, RESPONSE_DIGEST
from rollsift.output.datasets import open_shards
from rollsift.settings.flags import check
from rollsift.storage.manifest_file import MANIFEST, Manifest
from rollsift.storage.paths import StoragePath
from rollsift.viewer.dropped import Witnesses, fetch_text
from rollsift.viewer.every_rollout import EveryRollout
from rollsift.viewer.groups import Group, GroupTable, ScoreTable
from rollsift.viewer.inputs import InputFiles
from rollsift.viewer.media import MediaFiles
from rollsift.viewer.query import Query
from rollsift.viewer.rows import OF_A_REWARD, Row, each_row

_FILES = ("shards", "reject_files", "score_files", "group_files")
_FIGURES = (columns.ROLLOUT_ID, columns.GROUP_ID, columns.REWARD, columns.ADVANTAGE)
LISTED = (ledger.KIND, ledger.REASON, ledger.DETAIL, ledger.SOURCE_FILE, ledger.SOURCE_ROW)
_VERSIONS = (RESPONSE_DIGEST, MEDIA_VERSION)


class Run:
    """An output folder, open for reading. A temporary one lasts as long as its `owner`."""

    def __init__(self, folder: StoragePath, manifest: Manifest, owner: object) -> None:
        self._owner = owner
        self.folder, self.manifest, self.inputs = folder, manifest, InputFiles(folder, manifest)
        self._stamp = (folder / MANIFEST).stamp(afresh=True)
        files = [[folder / file["path"] for file in manifest.get(part, ())] for part in _FILES]
        for file in (file for part in files for file in part if folder.is_local):
            check(file.exists(), f"{file} is in the run's manifest, and is not there")
        self.data, self.rejects, scores, groups = (open_shards(part, False) for part in files)
        self.media = MediaFiles(manifest, self.inputs, self.data)
        self.every_rollout = EveryRollout(manifest, self.inputs, self.data, self.rejects)
        self.groups = GroupTable(files[-1], groups, self.data, lru_cache(8)(self._with_own_id))
        self.scores = ScoreTable(files[2], scores)
        self.has_groups = bool(manifest["group_files"])
        self.rejects_are_whole = columns.PROMPT in self.rejects.schema.names

    def check_unchanged(self) -> None:
        with contextlib.suppress(FileNotFoundError):
            if (self.folder / MANIFEST).stamp(afresh=True) == self._stamp:
                return
        raise UserError(f"{self.folder} no longer holds this run. Open it again")

    @cached_property
    def _statistics(self) -> dict[str, Any]:
        name = self.manifest.get("statistics")
        if not name or not (self.folder / name).exists():
            return {}
        return json.loads((self.folder / name).read())

    @property
    def trends(self) -> dict[str, Any]:
        """The report's figures by step, if there are any."""
        figures = self._statistics.get("steps", {})
        return figures if "means" in figures else {}

    @property
    def alarms(self) -> list[dict[str, Any]]:
        """The report's alarms. 0.2.0 had only those by step."""
        return self._statistics.get("alarms", {}).get("raised") or self.trends.get("warnings", [])

    def rollouts(self, group: Group) -> list[Row]:
        """Returns a group's kept and dropped rollouts, from the highest reward to the lowest."""
        rows = self._rows(columns.GROUP_ID, group[columns.GROUP_ID], group)

        def rank(row: Row) -> tuple[float, list[int]]:
            reward = row.listed.get(columns.REWARD)
            return np.inf if reward is None else -reward, [int(n) for n in row.id.split("-")]

        return sorted(rows, key=rank)

    def unlisted(self, group: Group, rows: list[Row]) -> str:
        """Returns what to say of a group's rollouts that were only counted."""
        count = group[ledger.SIZE] - len(rows)
        said = f"{count:,} more were dropped, and only counted."
        is_by_choice = self.manifest["config"].get("rejects") == "counts"
        return f"{said}{' --rejects full would have kept them.' * is_by_choice}" * (count > 0)

    def group_of(self, query: Query) -> Group | None:
        """Returns the group of the rollout whose id this is. Only ids are read, and not its row."""
        if not (query.may_be_rollout_id and self.has_groups):
            return None
        for scored in self.scores.having(columns.ROLLOUT_ID, query.text):
            return next(iter(self.groups.with_ids(scored[columns.GROUP_ID].to_pylist())), None)
        is_it = ds.field(columns.ROLLOUT_ID) == query.text
        for part in (self.data, self.rejects):
            if columns.ROLLOUT_ID in part.schema.names:
                ids = part.head(1, [columns.GROUP_ID], is_it)[0].drop_null().to_pylist()
                if found := self.groups.with_ids(ids):
                    return found[0]
        return None

    def rollout(self, query: Query) -> Row | None:
        """Returns the rollout whose id this is."""
        if not query.may_be_rollout_id:
            return None
        return next(iter(self._rows(columns.ROLLOUT_ID, query.text)), None)

    def dropped(self, listed: list[pa.RecordBatch]) -> list[Row]:
        """Returns these rows of rejects/, each with its text from there or from its input file."""
        return self._with_text(list(map(self._listed, listed)))

    def _rows(self, column: str, id: str, group: Group | None = None) -> list[Row]:
        """Returns the kept and the dropped rows that have this id."""

        def find(part: ds.Dataset, condition: ds.Expression) -> list[pa.RecordBatch]:
            return rows_where(part, condition) if column in part.schema.names else []

        has_id = in_rejects = ds.field(column) == id
        scores = self.scores.having(column, id)
        numbers = [row[ledger.SOURCE_ROW][0].as_py() for row in scores]
        if group and len(scores) == group[ledger.SIZE] and None not in numbers:
            in_rejects &= among_source_rows(pa.array(numbers))
        may_have_kept = not group or group[ledger.KEPT]
        in_data = find(self.data, has_id) if may_have_kept else []
        kept = [Row(self._figures(row), row) for row in in_data]
        dropped = list(map(self._listed, find(self.rejects, in_rejects)))
        known = {row.id: row for row in (*kept, *dropped)}
        for scored in scores:
            if not (row := known.get(scored[columns.ROLLOUT_ID][0].as_py())):
                said = {ledger.KIND: Kind.ROLLOUT, ledger.REASON: scored[OUTCOME][0].as_py()}
                dropped.append(row := Row(_values(scored, (*LISTED, *_FIGURES)) | said, None))
            row.listed |= _values(scored, _VERSIONS)
            passed, is_cut_off = _values(scored, (PASSED, CUT_OFF)).values()
            row.passed = passed if self.manifest.get("pass_metric") else None
            row.is_cut_off = bool(is_cut_off)
            if not row.whole:
                row.scores = {
                    n: scored[n] for n in scored.schema.names if n.startswith(OF_A_REWARD)
                }
        return [*kept, *self._with_text(dropped, kept, group)]

    def _with_own_id(self, text: str) -> list[str]:
        """Returns the ids of the groups that have this in a column such as `id`."""
        if not self.has_groups:
            return []
        groups, rollouts = self.every_rollout.with_own_id(Query(text))
        scored = self.scores.of_rollouts(rollouts).values()
        return [*groups.union(row[columns.GROUP_ID] for row in scored)]

    def _figures(self, row: pa.RecordBatch) -> dict[str, Any]:
        return _values(row, _FIGURES) if self.has_groups else {}

    def _listed(self, row: pa.RecordBatch) -> Row:
        return Row(_values(row, (*LISTED, *_FIGURES)), row if self.rejects_are_whole else None)

    def _with_text(
        self, rows: list[Row], kept: Sequence[Row] = (), group: Group | None = None
    ) -> list[Row]:
        if textless := [row for row in rows if not row.whole]:
            witnesses = Witnesses(kept or self._first_kept)
            # A join gives a group the prompt of another file, and --group_by that of any row.
            if group and not (self.inputs.is_joined or self.manifest["config"].get("group_by")):
                witnesses = Witnesses(witnesses.kept, group[columns.PROMPT], group["prompt_id"])
            fetch_text(textless, self.inputs, witnesses)
        return rows

    @cached_property
    def _first_kept(self) -> list[Row]:
        """The first kept row, by which the inputs of a run without versions are checked."""
        if "versions" in self.manifest or not self.has_groups:
            return []
        head = self.data.head(1, batch_readahead=0, fragment_readahead=1).to_batches()
        return [Row(self._figures(row), row) for row in head if row.num_rows]


def among_source_rows(numbers: pa.Array) -> ds.Expression:
    """Returns a filter for these row numbers of rejects/, in a form that skips row groups."""
    (least, most), at = pc.min_max(numbers).as_py().values(), ds.field(ledger.SOURCE_ROW)
    return (at >= least) & (at <= most) & at.isin(numbers)


def rows_where(part: ds.Dataset, condition: ds.Expression) -> list[pa.RecordBatch]:
    """Returns each row that matches.

    Of a row group without one, only the condition's columns are read.
    """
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


def _values(row: pa.RecordBatch, names: tuple[str, ...]) -> dict[str, Any]:
    return {name: to_python(columns.optional(row, name))[0] for name in names}
