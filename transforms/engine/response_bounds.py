"""Applies the bounds on responses that a file of prompts had to leave for its rollouts."""

from collections.abc import Sequence
from functools import partial

import pyarrow as pa

from rollsift.curation import bounds, measures, ranks
from rollsift.curation.bounds import Bound, apply_bounds
from rollsift.data import columns
from rollsift.data.ledger import Outcome, Sieve
from rollsift.data.numeric import as_floats
from rollsift.data.segments import Groups
from rollsift.groups.grouping import group_hashes
from rollsift.transforms.engine.barrier import barrier
from rollsift.transforms.engine.lineage import Lineage
from rollsift.transforms.engine.ranking import find_ranks
from rollsift.transforms.engine.repartition import TempDir
from rollsift.transforms.engine.rows import Records, Rows, map_batches
from rollsift.transforms.engine.step import FILTER_TAGS, each, run_step


def left_for_responses(lineage: Lineage) -> list[Bound]:
    return [bound for source in lineage.sources for bound in source.response_bounds]


def within_bounds(batch: pa.RecordBatch, bounds: Sequence[Bound]) -> Outcome:
    statistics = apply_bounds(sieve := Sieve(batch), bounds)
    outcome = sieve.outcome(Groups(batch))
    outcome.statistics.merge(statistics)
    return outcome


def bound_responses(rows: Rows, label: str, temp_dir: TempDir) -> Rows:
    """Applies the bounds on responses to rollouts in their groups."""
    if not (left := left_for_responses(rows.lineage)):
        return rows
    rows.require(frozenset([columns.RESPONSE]))

    def apply(batch: pa.RecordBatch, found: dict[str, float]) -> Outcome:
        return within_bounds(batch, bounds.resolved(left, found))

    def measure(batch: pa.RecordBatch) -> Outcome:
        found = {
            b.flag: as_floats(measures.follow(batch, b.path))
            for b in left
            if b.percentile is not None
        }
        return Outcome(pa.record_batch(found))

    if not (wanted := bounds.percentiles(left)):
        return map_batches(rows, label, partial(apply, found={}), FILTER_TAGS)
    numbers = run_step(rows.batches, f"{label}/Measure", each(measure), ["kept"]).kept
    found = find_ranks(numbers, f"{label}/Percentiles", temp_dir, wanted)
    rows = Rows(rows.batches, rows.accounts.plus(Records(statistics=(found,))), rows.lineage)
    return barrier(
        rows,
        label,
        temp_dir,
        [found],
        lambda t: t.statistics[ranks.FOUND],
        apply,
        FILTER_TAGS,
        group_hashes,
    )
