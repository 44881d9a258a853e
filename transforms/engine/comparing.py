"""Compares rows with each other. Only a few numbers for each row are sorted and moved."""

from collections.abc import Callable, Iterator
from typing import Protocol, runtime_checkable

import apache_beam as beam
import pyarrow as pa

from rollsift.curation import verdicts
from rollsift.data import columns, positions
from rollsift.data.accounts import Accounts
from rollsift.data.ledger import Outcome
from rollsift.data.reasons import Kind
from rollsift.data.statistics import Statistics
from rollsift.readers.external_batches import kind_of as kind_in
from rollsift.settings.flags import check
from rollsift.storage.key_ranges import KeyRange, cut
from rollsift.storage.partitions import Loads, Partition, Task
from rollsift.transforms.engine.barrier import barrier
from rollsift.transforms.engine.repartition import TempDir, repartition, spill
from rollsift.transforms.engine.rows import Rows, advance, infer_schema
from rollsift.transforms.engine.step import FILTER_TAGS, STATISTICS_TAGS, Outputs, each, run_step
from rollsift.transforms.engine.totals import Totals, gather

_ROWS, _DESCRIBED, _OTHERS, _VERDICTS = "rows", "described", "others", "verdicts"
_DESCRIBED_AT_ONCE = 8192  # rows
_KEYED_AT_ONCE = 1 << 19  # bytes, whose arrays stay in the processor's cache


class _Describer(Protocol):
    """Describes units, and applies the verdicts on them. See curation/verdicts.py."""

    def describe(self, batch: pa.RecordBatch) -> pa.RecordBatch:
        """Returns `verdicts.described` of the units, with the key under which they meet."""

    def apply(
        self,
        batch: pa.RecordBatch,
        found: pa.RecordBatch,
        kind: Kind,
        accounts: Accounts,
        statistics: Statistics,
    ) -> Outcome:
        """Applies all the verdicts on these rows, given the statistics of `decide`."""


class Comparer(_Describer, Protocol):
    """Decides among the units that share a key."""

    def decide(self, described: pa.RecordBatch) -> Outcome:
        """Keeps a verdict for each unit that is to go, given all the units that have some keys."""


class Sorter(_Describer, Protocol):
    """Decides among all the units at once, so they need no key."""

    def decide_all(self, described: KeyRange) -> Iterator[Outcome]:
        """Keeps the verdicts. The described units may be more than fit in memory."""


class Matcher(_Describer, Protocol):
    """Decides between the units and the rows of another side that share a key."""

    def match(self, described: pa.RecordBatch, others: pa.RecordBatch) -> Iterator[Outcome]:
        """Keeps the verdicts, given all the units and the other rows that have some keys."""


@runtime_checkable
class SurveyingComparer(Comparer, Protocol):
    """A comparer that can give its described units their keys only after a survey of them all."""

    def sample(self, described: pa.RecordBatch) -> pa.RecordBatch:
        """Returns what the survey needs of these units, with the key under which that meets."""

    def survey(self, samples: pa.RecordBatch) -> Statistics:
        """Returns what it learns from all the samples that have some keys."""

    def keyed(self, described: pa.RecordBatch, surveyed: Statistics) -> pa.RecordBatch:
        """Returns the units with the key under which they meet."""


def compare_rows(
    rows: Rows,
    label: str,
    temp_dir: TempDir,
    comparer: Comparer,
    kind_of: Callable[[pa.RecordBatch], Kind],
) -> Rows:
    def unchanged(no_rows: pa.RecordBatch) -> Outcome:
        comparer.describe(no_rows)  # which refuses a missing column
        return Outcome(no_rows)

    schema, described = infer_schema(rows, unchanged), _described(rows, label, comparer)
    if isinstance(comparer, SurveyingComparer):
        described = _keyed_after_survey(described, f"{label}/Survey", temp_dir, comparer)
    decided = _by_key(described, f"{label}/Decide", temp_dir, comparer.decide)
    return advance(rows, _applied(rows, label, temp_dir, comparer, decided, kind_of), schema)


def match_rows(
    rows: Rows,
    label: str,
    temp_dir: TempDir,
    matcher: Matcher,
    others: Outputs,
    kind_of: Callable[[pa.RecordBatch], Kind],
) -> Rows:
    """Gives the rows what they find among `others`, whose statistics the matcher also sees."""

    def on_nothing(no_rows: pa.RecordBatch) -> Outcome:
        none = columns.empty_batch(verdicts.NONE)
        return matcher.apply(no_rows, none, kind_of(no_rows), Accounts(), Statistics())

    def plan(totals: Totals) -> list[Partition]:
        both = [KeyRange.of(totals.spill_index, stream) for stream in sides]
        return [Partition.in_buckets(both, None)] if all(side.bytes for side in both) else []

    def match(_: None, loads: Loads) -> Iterator[Outcome]:
        return matcher.match(*(side.load_unsorted() for side in next(loads)))

    rows = number_equal_rows(rows, temp_dir) if rows.lineage.met_users_code else rows
    sides = [_DESCRIBED, _OTHERS]
    spilled = [
        spill(batches, f"{label}/Spill {stream}", temp_dir, stream, verdicts.by_key, share=4)
        for stream, batches in zip(
            sides, (_described(rows, label, matcher), others.kept), strict=True
        )
    ]
    ready = gather((step.spill_index for step in spilled), f"{label}/Wait for keys")
    decided = repartition(spilled, ready, f"{label}/Decide", plan, match, STATISTICS_TAGS)
    both = (others.statistics, decided.statistics) | f"{label}/Figures" >> beam.Flatten()
    decided = decided._replace(statistics=both)
    counted = Rows(rows.batches, rows.accounts.plus(decided), rows.lineage)
    applied = _applied(rows, label, temp_dir, matcher, decided, kind_of)
    return advance(counted, applied, infer_schema(rows, on_nothing))


def sort_rows(rows: Rows, label: str, temp_dir: TempDir, sorter: Sorter) -> Rows:
    """Judges prompts or whole groups in one task, which sorts their descriptions on its disk."""
    kind = rows.lineage.kind

    def kind_of(batch: pa.RecordBatch) -> Kind:
        found = Kind.ROLLOUT if columns.is_grouped(batch.schema) else Kind.PROMPT
        check(
            found == (kind or kind_in(batch)) or (not batch.num_rows and not kind),
            f"{label}Rows takes whole groups of rollouts. Put it after GroupRolloutsByPrompt",
        )
        return found

    def on_nothing(no_rows: pa.RecordBatch) -> Outcome:
        sorter.describe(no_rows)
        none = columns.empty_batch(verdicts.NONE)
        return sorter.apply(no_rows, none, kind_of(no_rows), Accounts(), Statistics())

    def plan(totals: Totals) -> list[Partition]:
        every = [KeyRange.of(totals.spill_index, _DESCRIBED)]
        return [Partition(every, [Task(None, cut(every, 1))])] if totals.spill_index else []

    def decide(_: None, loads: Loads) -> Iterator[Outcome]:
        return sorter.decide_all(next(loads)[0])

    rows = number_equal_rows(rows, temp_dir) if rows.lineage.met_users_code else rows
    schema, described = infer_schema(rows, on_nothing), _described(rows, label, sorter)
    spilled = spill(
        described, f"{label}/Spill keys", temp_dir, _DESCRIBED, verdicts.by_unit, share=8
    )
    ready = gather([spilled.spill_index], f"{label}/Wait for keys")
    decided = repartition([spilled], ready, f"{label}/Sort", plan, decide, STATISTICS_TAGS)
    counted = Rows(rows.batches, rows.accounts.plus(decided), rows.lineage)
    return advance(counted, _applied(rows, label, temp_dir, sorter, decided, kind_of), schema)


def number_equal_rows(rows: Rows, temp_dir: TempDir) -> Rows:
    """Numbers equal rows of a user's own, which have one place and would share a verdict."""

    def number(batch: pa.RecordBatch, _: None) -> Outcome:
        return Outcome(positions.with_copies_numbered(batch))

    return barrier(
        rows, "Copies", temp_dir, (), lambda _: None, number, ["kept"], verdicts.unit_keys
    )


def _described(rows: Rows, label: str, describer: _Describer) -> beam.PCollection:
    def describe(batch: pa.RecordBatch) -> Iterator[Outcome]:
        step = max(1, batch.num_rows) if columns.is_grouped(batch.schema) else _DESCRIBED_AT_ONCE
        for start in range(0, max(1, batch.num_rows), step):
            yield Outcome(describer.describe(batch[start : start + step]))

    return run_step(rows.batches, f"{label}/Describe", each(describe), ["kept"]).kept


def _applied(
    rows: Rows,
    label: str,
    temp_dir: TempDir,
    describer: _Describer,
    decided: Outputs,
    kind_of: Callable[[pa.RecordBatch], Kind],
) -> Outputs:
    """Lets the rows wait in their order, and brings each the verdicts on it."""

    def plan(totals: Totals) -> list[Partition]:
        index = totals.spill_index
        sides = [KeyRange.of(index, _ROWS), KeyRange.of(index, _VERDICTS, verdicts.NONE)]
        return [Partition.in_buckets(sides, (totals.accounts, totals.statistics))] if index else []

    def apply(about: tuple[Accounts, Statistics], loads: Loads) -> Outcome:
        waiting, found = next(loads)
        batch = waiting.load_sorted()
        return describer.apply(batch, found.load_unsorted(), kind_of(batch), *about)

    waiting = spill(rows.batches, f"{label}/Spill", temp_dir, _ROWS, verdicts.unit_keys, share=2)
    found = spill(decided.kept, f"{label}/Spill verdicts", temp_dir, _VERDICTS, verdicts.by_unit)
    awaited = (waiting.spill_index, found.spill_index, decided.statistics, *rows.accounts.accounts)
    return repartition(
        [waiting, found], gather(awaited, f"{label}/Wait"), label, plan, apply, FILTER_TAGS
    )


def _keyed_after_survey(
    described: beam.PCollection, label: str, temp_dir: TempDir, comparer: SurveyingComparer
) -> beam.PCollection:
    def survey(samples: pa.RecordBatch) -> Outcome:
        return Outcome(statistics=comparer.survey(samples))

    def plan(totals: Totals) -> list[Partition]:
        units = KeyRange.of(totals.spill_index, _DESCRIBED)
        return [Partition.in_buckets([units], totals.statistics)] if units.bytes else []

    def keyed(surveyed: Statistics, loads: Loads) -> Iterator[Outcome]:
        units = next(loads)[0].load_unsorted()
        step = max(1, units.num_rows * _KEYED_AT_ONCE // max(1, units.nbytes))
        for start in range(0, units.num_rows, step):
            yield Outcome(comparer.keyed(units[start : start + step], surveyed))

    waiting = spill(described, f"{label}/Spill", temp_dir, _DESCRIBED, verdicts.by_unit, share=4)
    sample = each(lambda units: Outcome(comparer.sample(units)))
    samples = run_step(described, f"{label}/Sample", sample, ["kept"]).kept
    surveyed = _by_key(samples, f"{label}/Count", temp_dir, survey).statistics
    totals = gather([waiting.spill_index, surveyed], f"{label}/Wait")
    return repartition([waiting], totals, f"{label}/Key", plan, keyed, ["kept"]).kept


def _by_key(
    batches: beam.PCollection,
    label: str,
    temp_dir: TempDir,
    function: Callable[[pa.RecordBatch], Outcome],
) -> Outputs:
    """Calls the function with batches, each of which holds all the rows of its keys."""

    def plan(totals: Totals) -> list[Partition]:
        met = KeyRange.of(totals.spill_index, _DESCRIBED)
        return [Partition.in_buckets([met], None)] if met.bytes else []

    def process_partition(_: None, loads: Loads) -> Outcome:
        return function(next(loads)[0].load_unsorted())

    spilled = spill(batches, f"{label}/Spill", temp_dir, _DESCRIBED, verdicts.by_key)
    ready = gather([spilled.spill_index], f"{label}/Wait")
    return repartition([spilled], ready, label, plan, process_partition, STATISTICS_TAGS)
