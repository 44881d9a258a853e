"""Drops prompts that are in a benchmark, like an earlier one, or over a quota."""

import uuid
from collections.abc import Callable
from functools import partial

import apache_beam as beam
import pyarrow as pa

from rollsift.curation import measures
from rollsift.curation.contamination import FLAG, Benchmarks, drop_contaminated
from rollsift.curation.near_duplicates import NearDuplicates
from rollsift.curation.quotas import Quota
from rollsift.data.deferred import NO_TEXT, PROMPT_ONLY
from rollsift.data.ledger import Outcome
from rollsift.data.reasons import Kind
from rollsift.readers import benchmarks
from rollsift.readers.external_batches import kind_of
from rollsift.settings.curation import CurateSettings
from rollsift.settings.read import ReadSettings
from rollsift.transforms.engine.cluster import Workers
from rollsift.transforms.engine.comparing import Comparer, compare_rows, number_equal_rows
from rollsift.transforms.engine.repartition import TempDir
from rollsift.transforms.engine.rows import Rows, map_batches, with_lineage
from rollsift.transforms.engine.stage import ESTIMATED, Stage
from rollsift.transforms.engine.step import FILTER_TAGS, run_of


class CuratePrompts(Stage):
    """Drops prompts that hold a benchmark's item, then near-duplicates, then those over a quota.

    Given groups of rollouts, it judges each by its first, and keeps or drops it whole.

    Args:
        settings: the benchmarks, the similarity, the quotas, and which rows come first.
        temp_dir: where the rows wait while they are compared.

    Example:
        prompts | CuratePrompts(CurateSettings(near_dedupe=0.8, max_per={"url": 1}))
    """

    def __init__(self, settings: CurateSettings, *, temp_dir: TempDir = None) -> None:
        super().__init__()
        self._settings, self._temp_dir = self._checked(settings, CurateSettings), temp_dir

    def reads(self, schema: pa.Schema) -> frozenset[str]:
        settings = self._settings
        named = measures.text_behind(schema, settings.best_by, *settings.max_per)
        return PROMPT_ONLY | named if settings.drops_rows else NO_TEXT

    def expand(self, rows: Rows | beam.PCollection) -> Rows:
        rows = self._take(rows, None, ESTIMATED, self._temp_dir, find_fields=True)
        settings, kind = self._settings, rows.lineage.kind
        comparers: dict[str, Comparer] = {}
        if settings.near_dedupe:
            comparers["Near-duplicates"] = NearDuplicates(settings.near_dedupe, settings.best_by)
        for field, most in settings.max_per.items():
            comparers[f"Quota {len(comparers)}"] = Quota(field, most, settings.best_by)

        def kind_in(batch: pa.RecordBatch) -> Kind:
            return kind or kind_of(batch)

        if settings.exclude:
            rows = self._excluded(rows, kind_in)
        if comparers and rows.lineage.met_users_code:
            rows = number_equal_rows(rows, self._temp_dir)
        for label, comparer in comparers.items():
            rows = compare_rows(rows, label, self._temp_dir, comparer, kind_in)
        return with_lineage(rows, settings) if comparers or settings.exclude else rows

    def _excluded(self, rows: Rows, kind_in: Callable[[pa.RecordBatch], Kind]) -> Rows:
        """Drops the rows that hold a benchmark's item.

        Each process reads the files itself, since a cluster takes only a small graph.
        """
        field = getattr(rows.lineage.settings_of(ReadSettings), "prompt_field", None)
        plans = benchmarks.plan_benchmarks(self._settings.exclude, field)
        pipeline, key = rows.pipeline, uuid.uuid4().hex
        Workers.of(pipeline).check_reach([(FLAG, at) for plan in plans for at in plan.locations()])
        run, load = run_of(pipeline), partial(benchmarks.read_benchmarks, plans)
        run.once(key, load)  # a bad row shows before any work

        def exclude(batch: pa.RecordBatch) -> Outcome:
            found: Benchmarks = run.once(key, load)
            return drop_contaminated(batch, found, kind_in(batch))

        return map_batches(rows, "Exclude", exclude, FILTER_TAGS)
