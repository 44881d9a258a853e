"""Marks a test set."""

from collections.abc import Iterator
from functools import partial

import apache_beam as beam
import pyarrow as pa

from rollsift.curation import ranks, splits, verdicts
from rollsift.data import columns
from rollsift.data.deferred import NO_TEXT, PROMPT_ONLY, text_named
from rollsift.data.ledger import Outcome
from rollsift.readers.ranges import FileRange, keys_held_out_in
from rollsift.settings.curation import SplitSettings
from rollsift.settings.groups import GroupSettings
from rollsift.storage.key_ranges import KeyRange
from rollsift.storage.partitions import Loads, Partition
from rollsift.transforms.engine.barrier import barrier
from rollsift.transforms.engine.lineage import Lineage
from rollsift.transforms.engine.ranking import find_ranks
from rollsift.transforms.engine.repartition import TempDir, repartition, spill
from rollsift.transforms.engine.rows import Rows, map_batches, with_lineage
from rollsift.transforms.engine.stage import ESTIMATED, Stage
from rollsift.transforms.engine.step import STATISTICS_TAGS, each, run_step
from rollsift.transforms.engine.totals import Totals, gather, spread

_KEYS = "split keys"


class SplitRows(Stage):
    """Adds the column `split`, which is "train" or "test", to prompts or to whole groups.

    It drops nothing. Later exports have files for each side. What an earlier split held out stays
    in the test set, with its copies, even without a `test_size`.

    Args:
        settings: the size of the test set, and the field whose values stay on one side.
        temp_dir: where the rows wait until they have all been counted.

    Example:
        prompts | SplitRows(SplitSettings(test_size=0.05, split_by="url"))
    """

    def __init__(self, settings: SplitSettings, *, temp_dir: TempDir = None) -> None:
        super().__init__()
        self._settings, self._temp_dir = self._checked(settings, SplitSettings), temp_dir

    def reads(self, schema: pa.Schema) -> frozenset[str]:
        is_split = self._settings.test_size or columns.is_ours(schema, columns.SPLIT)
        return PROMPT_ONLY | text_named(schema, self._settings.split_by) if is_split else NO_TEXT

    def expand(self, rows: Rows | beam.PCollection) -> Rows:
        rows = self._take(rows, None, ESTIMATED, self._temp_dir, find_fields=True)
        settings = self._settings
        if not settings.test_size and not any(plan.is_split for plan in rows.lineage.sources):
            return rows
        if not settings.test_size and _is_one_split(rows.lineage):
            return with_lineage(
                map_batches(rows, "Count", splits.count_sides, STATISTICS_TAGS), settings
            )

        def learn(totals: Totals) -> tuple[splits.Components, float]:
            last_draw = totals.statistics[ranks.FOUND].get(splits.DRAW, splits.NO_DRAW)
            return splits.Components.of(totals.statistics), last_draw

        rows = map_batches(rows, "Nodes", partial(splits.with_nodes, settings=settings), ["kept"])
        awaited = [links := self._links(rows)]
        if settings.test_size:
            last = {splits.DRAW: partial(splits.last_of_the_test, settings.test_size)}
            awaited.append(find_ranks(self._draws(rows, links), "Last draw", self._temp_dir, last))
        split, key = partial(splits.split, settings=settings), verdicts.unit_keys
        marked = barrier(rows, "Split", self._temp_dir, awaited, learn, split, STATISTICS_TAGS, key)
        return with_lineage(marked, settings)

    def _links(self, rows: Rows) -> beam.PCollection:
        """Brings together the nodes that have one key, and returns statistics with their links."""

        def plan(totals: Totals) -> list[Partition]:
            listed = KeyRange.of(totals.spill_index, _KEYS)
            return [Partition.in_buckets([listed], None)] if listed.bytes else []

        def link(_: None, loads: Loads) -> Outcome:
            return splits.find_links(next(loads)[0].load_unsorted())

        where = (self._temp_dir, _KEYS, verdicts.by_key)
        list_keys = partial(splits.keys_of_nodes, settings=self._settings)
        spilled = [spill(rows.batches, "Spill keys", *where, list_keys, share=8)]
        # A filter may have dropped a test row and left its copy, so the files are read again.
        parts = [part for plan in rows.lineage.sources for part in plan.ranges if part.layout.side]
        if parts and not _is_one_split(rows.lineage):
            start = rows.pipeline | "Test sets" >> beam.Impulse()
            dealt = spread(start, "Test ranges", lambda _: parts)
            listed = run_step(dealt, "Read test sets", each(_held_out), ["kept"]).kept
            spilled.append(spill(listed, "Spill test keys", *where, share=8))
        ready = gather([step.spill_index for step in spilled], "Wait for keys")
        return repartition(spilled, ready, "Link", plan, link, ["statistics"]).statistics

    def _draws(self, rows: Rows, links: beam.PCollection) -> beam.PCollection:
        """Returns a draw for each prompt or group, once the links are known."""
        seed = self._settings.seed

        def narrow(batch: pa.RecordBatch) -> Outcome:
            names = [splits.NODE, *verdicts.PLACE]
            return Outcome(verdicts.firsts(batch)[0].select(names))

        def draw(batch: pa.RecordBatch, components: splits.Components) -> Outcome:
            return Outcome(pa.record_batch({splits.DRAW: components.draws(batch, seed)}))

        def learn(totals: Totals) -> splits.Components:
            return splits.Components.of(totals.statistics)

        nodes, key = map_batches(rows, "Narrow", narrow, ["kept"]), verdicts.unit_keys
        return barrier(nodes, "Draws", self._temp_dir, [links], learn, draw, ["kept"], key).batches


def _is_one_split(lineage: Lineage) -> bool:
    """Returns whether the rows are one split run's, with no step since that may link its sides."""
    regrouped = getattr(lineage.settings_of(GroupSettings), "group_by", None)
    is_one = [plan.is_one_split for plan in lineage.sources] == [True]
    return is_one and not regrouped and not lineage.met_users_code


def _held_out(part: FileRange) -> Iterator[Outcome]:
    return map(Outcome, keys_held_out_in(part))
