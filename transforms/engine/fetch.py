"""Keeps the text that no stage reads out of the shuffle, and fetches it for the rows that stay."""

import uuid
from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
import pyarrow as pa

from rollsift.data import columns, deferred, ledger
from rollsift.data.ledger import Outcome
from rollsift.data.reasons import Kind
from rollsift.groups.digests import Digester
from rollsift.output import shards
from rollsift.readers import fetching
from rollsift.run_state import RunState
from rollsift.settings.groups import GroupSettings
from rollsift.settings.prompts import GenerateSettings
from rollsift.storage.key_ranges import KeyRange
from rollsift.storage.partitions import Loads, Partition
from rollsift.transforms.engine.lineage import Deferral
from rollsift.transforms.engine.repartition import TempDir, repartition, spill
from rollsift.transforms.engine.rows import Rows, advance, with_lineage
from rollsift.transforms.engine.step import run_of
from rollsift.transforms.engine.totals import Totals, gather

Narrow = Callable[[pa.RecordBatch], pa.RecordBatch]
_KEPT, _GROUPS = "kept rows without text", "groups without text"


def deferring(rows: Rows, offered: frozenset[str]) -> tuple[Rows, Narrow]:
    """Returns the rollouts, and what empties the columns of `offered` that no later stage reads.

    The stages say what they read while the pipeline is built, so that is known before any row is.
    """
    lineage, run, id = rows.lineage, run_of(rows.pipeline), uuid.uuid4().hex
    rows.require(deferred.TEXT)  # if they have been grouped before
    if lineage.deferral or lineage.met_users_code or lineage.settings_of(GenerateSettings):
        return rows, lambda batch: batch
    offered &= (source := lineage.sources[-1]).deferrable()

    def narrow(batch: pa.RecordBatch) -> pa.RecordBatch:
        if deferred.deferred_in(batch.schema):
            return batch
        return deferred.defer(batch, _unread(run, id, offered), run.demands.quoted_share)

    return with_lineage(rows, deferral=Deferral(id, source, offered)), narrow


def _unread(run: RunState, step: str, offered: frozenset[str]) -> frozenset[str]:
    return offered.difference(run.demands.text.get(step, ()))


def digester_of(rows: Rows, settings: GroupSettings) -> Narrow:
    """Returns what adds the digests of a row's prompt and group, by the run's shared `Digester`."""
    run = run_of(rows.pipeline)

    def with_digests(batch: pa.RecordBatch) -> pa.RecordBatch:
        key = (Digester, *settings.group_by)
        return run.once(key, partial(Digester, settings)).with_digests(batch)

    return with_digests


def fetch_text(rows: Rows, keep_order: bool, temp_dir: TempDir) -> Rows:
    """Makes the deferred columns present. The rows come back in the order of the input.

    It must come right before the writer, which alone can put the groups together again.
    """
    deferral, run = rows.lineage.deferral, run_of(rows.pipeline)
    if not deferral or not _unread(run, deferral.id, deferral.offered):
        return rows
    ranges = deferral.source.ranges
    digest = digester_of(rows, rows.lineage.settings_of(GroupSettings) or GroupSettings())

    def plan(totals: Totals) -> list[Partition]:
        run.expect("fetching", sum(part.bytes for part in ranges))
        index, numbering = totals.spill_index, totals.accounts.numbering(Kind.ROLLOUT)
        waiting = [KeyRange.of(index, _KEPT), KeyRange.of(index, _GROUPS, ledger.GROUPS)]
        return [Partition(waiting, list(fetching.plan_fetches(ranges, numbering, waiting)))]

    def fetch(task: fetching.FetchTask, loads: Loads) -> Iterator[Outcome]:
        yield from fetching.fetch(task, loads, digest)
        run.advance("fetching", task.part.bytes)

    survey, tags = partial(_before_scattering, keep_order=keep_order), ("groups", "statistics")
    kept = ("Fetch/Spill", temp_dir, _KEPT, shards.input_order)
    spilled = [spill(rows.batches, *kept, survey, tags, share=3)]  # they wait beside a bucket
    records = rows.accounts.plus(spilled[0])
    for number, groups in enumerate(records.groups):
        where = (f"Fetch/Spill groups {number}", temp_dir, _GROUPS, _origin_of_groups)
        spilled.append(spill(groups, *where, share=6))
    indexes = (step.spill_index for step in spilled)
    ready = gather((*indexes, *records.accounts), "Fetch/Wait")
    fetched = repartition(spilled, ready, "Fetch", plan, fetch, ("kept", "groups"))
    return advance(Rows(rows.batches, records._replace(groups=()), rows.lineage), fetched, None)


def _before_scattering(batch: pa.RecordBatch, keep_order: bool) -> Outcome:
    """Does the part of the writer's work that needs whole groups."""
    order, outcome = shards.data_order(batch, keep_order), shards.survey_kept(batch)
    outcome.kept = columns.put(outcome.kept, columns.WRITE_ORDER, order)
    return outcome


def _origin_of_groups(groups: pa.RecordBatch) -> np.ndarray:
    return groups[ledger.FACTS_POSITION].to_numpy()
