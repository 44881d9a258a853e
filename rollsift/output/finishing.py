"""Ends a run: makes its manifest and its report of what was written, and commits them."""

import time
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from rollsift import machine
from rollsift.cache.folder import Cache
from rollsift.data.accounts import Accounts
from rollsift.data.reasons import Kind
from rollsift.data.statistics import Statistics
from rollsift.generation.stopping import describe_stopping
from rollsift.output import scores
from rollsift.output.folder import GROUPS, REPORT, STATISTICS, OutputFolder
from rollsift.output.manifest import build_manifest, check_all_was_read
from rollsift.output.shards import files_written
from rollsift.readers.ranges import FileRange
from rollsift.report.finished_run import FinishedRun
from rollsift.report.page import figures_as_json, render
from rollsift.report.tables import Tables
from rollsift.report.texts import InFiles, SetAside, Texts
from rollsift.rewards.figures import describe_each
from rollsift.storage.manifest_file import Manifest


@dataclass(frozen=True)
class Finisher:
    """Holds what the last step needs, and is known when the pipeline is built."""

    folder: OutputFolder
    config: Mapping[str, Any]
    versions: Mapping[str, Any]
    starts: Mapping[tuple[Kind, int], tuple[str, int]]  # of the ranges that share a file
    caches: Sequence[Cache]
    deferred_in: Sequence[FileRange]  # the source in which responses may have stayed
    scratch: str | None  # a local folder
    began: float

    def finish(self, accounts: Accounts, statistics: Statistics) -> Manifest:
        """Returns the manifest, once it is committed. A cluster may repeat this from any point."""
        check_all_was_read(accounts)
        folder, groups = self.folder, [file["path"] for file in files_written(accounts, GROUPS)]
        drafts = scores.settle_scores(folder, statistics) if groups else {}
        names = {path: draft.name for path, draft in drafts.items()}
        written = Counter({path: draft.rows for path, draft in drafts.items()})
        accounts = Accounts(written=written).merge(accounts)
        files = [folder.find(*each) for each in names.items()], list(map(folder.find, groups))
        writable = list(filter(folder.may_write, (REPORT, STATISTICS)))
        stopping = describe_stopping(statistics)
        machine.release_memory_beyond(0)  # DuckDB has an allocator of its own
        with Tables(*files, describe_each(statistics), self.scratch, stopping) as tables:
            run = FinishedRun(accounts, statistics, tables, self._texts(accounts, statistics))
            run.manifest = build_manifest(run, self.config, writable, time.time() - self.began)
            run.manifest["versions"] = {**self.versions, "ranges": self._rows_in_ranges(accounts)}
            pages = {REPORT: render(run), STATISTICS: figures_as_json(run)}
        folder.commit(list(accounts.written), run.manifest, pages, self.caches, names)
        return run.manifest

    def _rows_in_ranges(self, accounts: Accounts) -> dict[str, dict[str, int]]:
        """Returns each range's records by its file and start, so that the viewer need not count."""
        found: dict[str, dict[str, int]] = {}
        for kind, count in sorted(accounts.ranges):
            if (kind, count.range) in self.starts:
                path, start = self.starts[kind, count.range]
                found.setdefault(path, {})[str(start)] = count.rows
        return found

    def _texts(self, accounts: Accounts, statistics: Statistics) -> Texts:
        files = scores.texts_set_aside(self.folder, statistics)
        if files or not self.deferred_in:
            return SetAside(files)
        return InFiles(self.deferred_in, accounts.numbering(Kind.ROLLOUT))
