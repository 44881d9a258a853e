"""Keeps long texts out of the shuffle when no stage reads them, and fetches those of the kept."""

from collections.abc import Iterator
from functools import partial

import pyarrow as pa

from rollsift.data import columns
from rollsift.data.ledger import Outcome
from rollsift.data.tally import Tally
from rollsift.groups.text_digests import leave_text
from rollsift.output import shards
from rollsift.readers.plan import SourcePlan
from rollsift.readers.rereading import FetchTask, plan_fetches, reread
from rollsift.report import samples
from rollsift.run_state import MONITOR
from rollsift.settings.stages import GroupSettings
from rollsift.storage.paths import StoragePath
from rollsift.storage.spill import Spilled
from rollsift.transforms.engine.rows import Accounts, Rows, Stage, advance, apply
from rollsift.transforms.engine.shuffle import gather, park, spread
from rollsift.transforms.engine.step import each, run_step

_LANE = "without text"


class LeaveText(Stage):
    """Goes right after the reader."""

    def __init__(self, settings: GroupSettings) -> None:
        super().__init__()
        self._settings = settings

    def expand(self, rows: Rows) -> Rows:
        return apply(rows, "Leave", partial(leave_text, settings=self._settings))


class FetchText(Stage):
    """Goes right before the writer, which alone can put the groups together again."""

    def __init__(self, source: SourcePlan, keep_order: bool, folder: StoragePath) -> None:
        super().__init__()
        self._ranges, self._keep_order, self._folder = source.ranges, keep_order, folder
        self._versions = [file.place.version() for file in source.files]

    def expand(self, rows: Rows) -> Rows:
        ranges, versions = self._ranges, self._versions

        def plan(tally: Tally) -> Iterator[FetchTask]:
            MONITOR.expect("fetching", sum(part.bytes for part in ranges))
            kept = Spilled(tally, _LANE)
            return plan_fetches(ranges, versions, tally, kept, samples.positions_shown(tally))

        survey = partial(_before_scattering, keep_order=self._keep_order)
        parked, groups = park(rows.kept, "Park", self._folder, _LANE, shards.input_order, survey)
        accounts = rows.accounts.plus(Accounts(groups=(groups,), tallies=(parked,)))
        tasks = spread(gather(accounts.tallies, "Wait"), "Ranges", plan)
        return advance(accounts, run_step(tasks, "Fetch", each(_fetch)), None)


def _before_scattering(batch: pa.RecordBatch, keep_order: bool) -> Outcome:
    """Does the part of the writer's work that needs whole groups."""
    order, outcome = shards.data_order(batch, keep_order), shards.survey_kept(batch)
    rows = columns.without(outcome.kept, columns.PROMPT_DIGEST)
    outcome.kept = columns.put(rows, columns.WRITE_ORDER, order)
    return outcome


def _fetch(task: FetchTask) -> Iterator[Outcome]:
    for kept, found in reread(task):
        yield Outcome(kept, tally=samples.record_texts(found, task.shown))
