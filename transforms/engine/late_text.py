"""Keeps long texts out of the shuffle when no stage reads them, and fetches those of the kept."""

from collections.abc import Iterator
from functools import partial

import pyarrow as pa

from rollsift.data import columns
from rollsift.data.ledger import Outcome
from rollsift.groups import text_digests
from rollsift.output import shards
from rollsift.readers.rereading import FetchTask, is_worth_rereading, plan_fetches, reread
from rollsift.report import quotes
from rollsift.settings.groups import GroupSettings
from rollsift.storage.partitions import Loads, Partition
from rollsift.storage.spans import Span
from rollsift.transforms.engine.repartition import TempDir, repartition, spill
from rollsift.transforms.engine.rows import Rows, advance, map_batches, noting
from rollsift.transforms.engine.step import MEASURES, each, run_of
from rollsift.transforms.engine.totals import Totals, gather

_STREAM = "without text"


def leave_text(rows: Rows, settings: GroupSettings) -> Rows:
    """Only right after a reader, and only where that gains something."""
    lineage = rows.lineage
    if lineage.met_users_code or len(lineage.settings) > 1:
        return rows
    if not is_worth_rereading(source := lineage.sources[0]):
        return rows
    new = partial(text_digests.Digester, settings)
    rows = map_batches(rows, "Leave text", new(), ["kept"], lambda: each(new())())
    return noting(rows, text_left_in=source)


def fetch_text(rows: Rows, keep_order: bool, temp_dir: TempDir) -> Rows:
    """Right before the writer, which alone can put the groups together again."""
    if not (source := rows.lineage.text_left_in):
        return rows
    ranges, run = source.ranges, run_of(rows.kept.pipeline)

    def plan(totals: Totals) -> list[Partition]:
        run.expect("fetching", sum(part.bytes for part in ranges))
        kept = Span.of(totals.spill_index, _STREAM)
        shown = quotes.positions_shown(totals.statistics)
        return [Partition([kept], list(plan_fetches(ranges, totals.accounts, kept, shown)))]

    def fetch(task: FetchTask, loads: Loads) -> Iterator[Outcome]:
        for kept, found in reread(task, (span for (span,) in loads)):
            yield Outcome(kept, statistics=quotes.record_texts(found, task.shown))
        run.advance("fetching", task.part.bytes)

    survey, tags = partial(_before_scattering, keep_order=keep_order), ("groups", "statistics")
    where = ("Fetch/Spill", temp_dir, _STREAM, shards.input_order)
    spilled = spill(rows.kept, *where, survey, tags, share=3)  # they wait beside a bucket
    awaited = (spilled.spill_index, *rows.accounts.accounts, *rows.accounts.statistics)
    fetched = repartition([spilled], gather(awaited, "Fetch/Wait"), "Fetch", plan, fetch, MEASURES)
    return advance(Rows(rows.kept, rows.accounts.plus(spilled), rows.lineage), fetched, None)


def _before_scattering(batch: pa.RecordBatch, keep_order: bool) -> Outcome:
    """Does the part of the writer's work that needs whole groups."""
    order, outcome = shards.data_order(batch, keep_order), shards.survey_kept(batch)
    rows = columns.without(outcome.kept, columns.PROMPT_DIGEST)
    outcome.kept = columns.put(rows, columns.WRITE_ORDER, order)
    return outcome
