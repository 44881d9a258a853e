"""Keeps long texts out of the shuffle when no stage reads them, and fetches those of the kept."""

from collections.abc import Iterator
from functools import partial

import pyarrow as pa

from rollsift.transforms.core import columns
from rollsift.transforms.core.ledger import Outcome
from rollsift.transforms.core.monitor import MONITOR
from rollsift.transforms.core.settings import GroupSettings
from rollsift.transforms.core.stand_ins import leave_text
from rollsift.transforms.core.tally import Tally
from rollsift.transforms.formats import shards
from rollsift.transforms.formats.parking import Parked
from rollsift.transforms.formats.plan import SourcePlan
from rollsift.transforms.formats.rereading import Errand, plan_errands, reread
from rollsift.transforms.formats.storage import Place
from rollsift.transforms.reporting import samples
from rollsift.transforms.rows import Accounts, Rows, Stage, advance, apply
from rollsift.transforms.shuffle import gather, park, spread
from rollsift.transforms.step import each, run_step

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

    def __init__(self, source: SourcePlan, keep_order: bool, folder: Place) -> None:
        super().__init__()
        self._ranges, self._keep_order, self._folder = source.ranges, keep_order, folder
        self._versions = [file.place.version() for file in source.files]

    def expand(self, rows: Rows) -> Rows:
        ranges, versions = self._ranges, self._versions

        def plan(tally: Tally) -> Iterator[Errand]:
            MONITOR.expect("fetching", sum(part.bytes for part in ranges))
            kept = Parked(tally, _LANE)
            return plan_errands(ranges, versions, tally, kept, samples.positions_shown(tally))

        survey = partial(_before_scattering, keep_order=self._keep_order)
        parked, groups = park(rows.kept, "Park", self._folder, _LANE, shards.input_order, survey)
        accounts = rows.accounts.plus(Accounts(groups=(groups,), tallies=(parked,)))
        errands = spread(gather(accounts.tallies, "Wait"), "Ranges", plan)
        return advance(accounts, run_step(errands, "Fetch", each(_fetch)), None)


def _before_scattering(batch: pa.RecordBatch, keep_order: bool) -> Outcome:
    """Does the part of the writer's work that needs whole groups."""
    order, outcome = shards.data_order(batch, keep_order), shards.survey_kept(batch)
    rows = columns.without(outcome.kept, columns.PROMPT_DIGEST)
    outcome.kept = columns.put(rows, columns.WRITE_ORDER, order)
    return outcome


def _fetch(errand: Errand) -> Iterator[Outcome]:
    for kept, found in reread(errand):
        yield Outcome(kept, tally=samples.record_texts(found, errand.shown))
