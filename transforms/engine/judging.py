"""Runs a judge of rows against each other. Only its few numbers for each are sorted and moved."""

from collections.abc import Callable, Iterator
from typing import Protocol

import pyarrow as pa

from rollsift.curation import verdicts
from rollsift.data import columns
from rollsift.data.accounts import Accounts
from rollsift.data.ledger import Outcome
from rollsift.data.reasons import Kind
from rollsift.data.statistics import Statistics
from rollsift.storage.partitions import Loads, Partition
from rollsift.storage.spans import Span
from rollsift.transforms.engine.repartition import TempDir, repartition, spill
from rollsift.transforms.engine.rows import Rows, advance, rehearse
from rollsift.transforms.engine.step import MEASURES, SIFTS, each, run_step
from rollsift.transforms.engine.totals import Totals, gather

_ROWS, _DESCRIBED, _VERDICTS = "rows", "described", "verdicts"
_DESCRIBED_AT_ONCE = 8192  # rows, each of which may become dozens


class Judge(Protocol):
    """See curation/verdicts.py."""

    def describe(self, batch: pa.RecordBatch) -> pa.RecordBatch:
        """The units as `verdicts.described` gives them, with the key under which they meet."""

    def decide(self, described: pa.RecordBatch) -> Outcome:
        """Given all that have some keys, keeps a verdict for each unit that is to go."""

    def apply(
        self,
        batch: pa.RecordBatch,
        found: pa.RecordBatch,
        kind: Kind,
        accounts: Accounts,
        statistics: Statistics,
    ) -> Outcome:
        """Given all the verdicts on these rows, and the statistics of `decide`."""


def judged(
    rows: Rows,
    label: str,
    temp_dir: TempDir,
    judge: Judge,
    kind_of: Callable[[pa.RecordBatch], Kind],
) -> Rows:
    def describe(batch: pa.RecordBatch) -> Iterator[Outcome]:
        step = batch.num_rows if columns.is_grouped(batch.schema) else _DESCRIBED_AT_ONCE
        for start in range(0, batch.num_rows, max(1, step)):
            yield Outcome(judge.describe(batch[start : start + step]))

    def plan_meetings(totals: Totals) -> list[Partition]:
        described = Span.of(totals.spill_index, _DESCRIBED)
        return [Partition.in_buckets([described], None)] if described.bytes else []

    def decide(_: None, loads: Loads) -> Outcome:
        return judge.decide(next(loads)[0].load_unsorted())

    def plan(totals: Totals) -> list[Partition]:
        index = totals.spill_index
        sides = [Span.of(index, _ROWS), Span.of(index, _VERDICTS, verdicts.NONE)]
        return [Partition.in_buckets(sides, (totals.accounts, totals.statistics))] if index else []

    def apply(about: tuple[Accounts, Statistics], loads: Loads) -> Outcome:
        waiting, found = next(loads)
        batch = waiting.load_sorted()
        return judge.apply(batch, found.load_unsorted(), kind_of(batch), *about)

    def unchanged(no_rows: pa.RecordBatch) -> Outcome:
        judge.describe(no_rows)  # which refuses a missing column
        return Outcome(no_rows)

    schema = rehearse(rows, unchanged)
    waiting = spill(rows.kept, f"{label}/Spill", temp_dir, _ROWS, verdicts.unit_keys, share=2)
    described = run_step(rows.kept, f"{label}/Describe", each(describe), ["kept"]).kept
    met = spill(described, f"{label}/Spill keys", temp_dir, _DESCRIBED, verdicts.by_key)
    ready = gather([met.spill_index], f"{label}/Wait for keys")
    decided = repartition([met], ready, f"{label}/Decide", plan_meetings, decide, MEASURES)
    found = spill(decided.kept, f"{label}/Spill verdicts", temp_dir, _VERDICTS, verdicts.by_unit)
    awaited = (waiting.spill_index, found.spill_index, decided.statistics, *rows.accounts.accounts)
    totals = gather(awaited, f"{label}/Wait")
    return advance(rows, repartition([waiting, found], totals, label, plan, apply, SIFTS), schema)
