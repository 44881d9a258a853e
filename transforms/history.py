"""Gives prompts what training has shown of them."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import apache_beam as beam
import pyarrow as pa

from rollsift.curation import bounds, ranks, verdicts
from rollsift.curation.bounds import Bound
from rollsift.curation.prompts import check_tokenizer
from rollsift.curation.tokenizer import load_tokenizer
from rollsift.data import columns, fields
from rollsift.data.deferred import PROMPT_ONLY
from rollsift.data.ledger import Outcome
from rollsift.data.numeric import as_floats
from rollsift.data.reasons import Kind
from rollsift.data.statistics import Statistics
from rollsift.history import matching, reading
from rollsift.history.matching import FIELDS, HistoryMatcher
from rollsift.readers.external_batches import kind_of
from rollsift.readers.plan import SourcePlan
from rollsift.readers.ranges import WARNINGS
from rollsift.settings.prompts import PromptSettings
from rollsift.settings.read import ReadSettings, Source, each_source
from rollsift.transforms.engine.barrier import barrier
from rollsift.transforms.engine.cluster import Workers
from rollsift.transforms.engine.comparing import match_rows
from rollsift.transforms.engine.ranking import find_ranks
from rollsift.transforms.engine.repartition import TempDir, temp_folder
from rollsift.transforms.engine.rows import Records, Rows, map_batches, with_lineage
from rollsift.transforms.engine.stage import ESTIMATED, Stage
from rollsift.transforms.engine.step import FILTER_TAGS, STATISTICS_TAGS, each, run_of, run_step
from rollsift.transforms.engine.totals import spread


class AddHistory(Stage):
    """Adds `past_pass_rate`, `past_rollouts` and `past_step`, from each prompt's latest visit.

    They are null for a prompt that the history lacks. It takes prompts, rollouts or groups.

    Args:
        history: a trainer's dumps, an earlier run, or a frame; or a list of these, the latest last.
        settings: the history's prompt, id and gold columns, and any bounds on the three fields.
            By default the columns are those that the rows were read with.
        prompts: the policy's tokenizer and any truncation, to join through its chat template.
        temp_dir: where the rows wait, and the copy of a source in memory is kept.

    Example:
        prompts | AddHistory("dumps/", ReadSettings(max={"past_pass_rate": 0.9}))
    """

    def __init__(
        self,
        history: Source | Sequence[Source] | None,
        settings: ReadSettings | None = None,
        *,
        prompts: PromptSettings | None = None,
        temp_dir: TempDir = None,
    ) -> None:
        super().__init__()
        self._sources, self._temp_dir = each_source(history), temp_dir
        self._settings = settings and self._checked(settings, ReadSettings)
        self._prompts = self._checked(prompts, PromptSettings)
        self.plans: list[SourcePlan] = []  # once it has been applied

    def reads(self, schema: pa.Schema) -> frozenset[str]:
        return PROMPT_ONLY if self._sources else frozenset()

    def expand(self, rows: Rows | beam.PCollection) -> Rows:
        rows = self._take(rows, None, ESTIMATED, self._temp_dir, find_fields=True)
        if not self._sources:
            return rows
        settings = self._settings or rows.lineage.settings_of(ReadSettings) or ReadSettings()
        sources = reading.plan_history(self._sources, settings, temp_folder(self._temp_dir))
        self.plans = [source.plan for source in sources]
        files, run = [f for plan in self.plans for f in plan.files], run_of(rows.pipeline)
        Workers.of(rows.pipeline).check_reach([("--history", file.location) for file in files])
        run.expect("reading", run.expected.get("reading", 0) + sum(file.size for file in files))
        policy, kind = self._policy(), rows.lineage.kind
        warnings = Statistics().add(WARNINGS, {w for plan in self.plans for w in plan.warnings})
        opening = Outcome(columns.empty_batch(reading.VISITS), statistics=warnings)
        tasks = [*reading.ranges_of(sources), opening]

        def read(task: reading.HistoryRange | Outcome) -> Iterator[Outcome]:
            if isinstance(task, Outcome):
                yield task
            else:
                yield from reading.read_visits(task, policy.tokenizer if policy else None)
                run.advance("reading", task.part.bytes)

        dealt = spread(rows.pipeline | beam.Impulse(), "Ranges", lambda _: tasks)
        visits = run_step(dealt, "Read", each(read), STATISTICS_TAGS)
        matcher = HistoryMatcher(policy)
        rows = match_rows(
            rows, "Match", self._temp_dir, matcher, visits, lambda batch: kind or kind_of(batch)
        )
        return self._bounded(with_lineage(rows, consulted=(*rows.lineage.consulted, *files)), kind)

    def _policy(self) -> PromptSettings | None:
        check_tokenizer(self._prompts)
        name = self._prompts.tokenizer
        return self._prompts if name and load_tokenizer(name).chat_template else None

    def _bounded(self, rows: Rows, kind: Kind | None) -> Rows:
        settings = self._settings or ReadSettings()
        given = [
            Bound.of(flag, name, limit, (fields.normalise(name),))
            for flag, limits in (("--min", settings.min), ("--max", settings.max))
            for name, limit in limits.items()
            if fields.normalise(name) in FIELDS
        ]
        if not given:
            return rows

        def apply(batch: pa.RecordBatch, found: dict[str, float]) -> Outcome:
            limits = bounds.resolved(given, found)
            return matching.apply_bounds(batch, limits, kind or kind_of(batch))

        if not (wanted := bounds.percentiles(given)):
            return map_batches(rows, "Bounds", lambda batch: apply(batch, {}), FILTER_TAGS)

        def measure(batch: pa.RecordBatch) -> Outcome:
            numbers = {b.flag: as_floats(batch[b.path[0]]) for b in given if b.flag in wanted}
            return Outcome(pa.record_batch(numbers))

        work = self._temp_dir
        numbers = run_step(rows.batches, "Measure", each(measure), ["kept"]).kept
        found = find_ranks(numbers, "Percentiles", work, wanted)
        rows = Rows(rows.batches, rows.accounts.plus(Records(statistics=(found,))), rows.lineage)
        return barrier(
            rows,
            "Bounds",
            work,
            [found],
            lambda totals: totals.statistics[ranks.FOUND],
            apply,
            FILTER_TAGS,
            verdicts.unit_keys,
        )


def without_history_bounds(settings: ReadSettings) -> ReadSettings:
    """Returns the settings for a reader, which comes before the three fields are there."""
    least, most = (
        {name: limit for name, limit in limits.items() if fields.normalise(name) not in FIELDS}
        for limits in (settings.min, settings.max)
    )
    return replace(settings, min=least, max=most)
