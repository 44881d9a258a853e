"""Computes advantages."""

from functools import partial

import apache_beam as beam
import pyarrow as pa

from rollsift.data.deferred import NO_TEXT, TEXT
from rollsift.data.ledger import Outcome
from rollsift.data.reasons import Kind
from rollsift.groups.advantages import (
    RUN_MOMENTS,
    RunMoments,
    add_advantages,
    measure,
    needs_whole_run,
)
from rollsift.report.section import sections
from rollsift.report.surveys import survey_scored
from rollsift.rewards.figures import record_total
from rollsift.settings.groups import AdvantageSettings
from rollsift.settings.score import ScoreSettings
from rollsift.transforms.engine.barrier import barrier
from rollsift.transforms.engine.passes import with_passes
from rollsift.transforms.engine.repartition import TempDir
from rollsift.transforms.engine.rows import Rows, map_batches, noting, without_statistics
from rollsift.transforms.engine.stage import SCORED, Stage
from rollsift.transforms.engine.step import MEASURES


class ComputeAdvantages(Stage):
    """Adds `advantage` to scored groups, and gathers the report's figures about their rewards.

    Args:
        settings: the estimator.
        temp_dir: where the rows wait, if a std over the whole run is needed.

    Example:
        scored | ComputeAdvantages(AdvantageSettings(estimator="verl"))
    """

    def __init__(
        self, settings: AdvantageSettings | None = None, *, temp_dir: TempDir = None
    ) -> None:
        super().__init__()
        self._settings, self._temp_dir = self._checked(settings, AdvantageSettings), temp_dir

    def reads(self, schema: pa.Schema) -> frozenset[str]:
        return TEXT if any(section.reads_text for section in sections().values()) else NO_TEXT

    def expand(self, rows: Rows | beam.PCollection) -> Rows:
        settings, rows = self._settings, self._take(rows, Kind.ROLLOUT, SCORED, self._temp_dir)

        may_differ = rows.lineage.met_users_code or not rows.lineage.settings_of(ScoreSettings)

        def estimate(batch: pa.RecordBatch, moments: RunMoments | None = None) -> Outcome:
            estimated = add_advantages(batch, settings, moments).kept
            statistics = survey_scored(estimated)
            if may_differ:
                record_total(statistics, estimated, replaces_scoring=True)
            return Outcome(estimated, statistics=statistics)

        # The report is of the latest advantages, and counts no rollout twice.
        rows = with_passes(without_statistics(rows, rows.lineage.surveyed), self._temp_dir)
        if needs_whole_run(settings):
            rows = map_batches(rows, "Measure", partial(measure, settings=settings), MEASURES)
            rows = barrier(
                rows,
                "Estimate",
                self._temp_dir,
                rows.accounts.statistics[-1:],
                lambda totals: totals.statistics[RUN_MOMENTS],
                estimate,
                MEASURES,
            )
        else:
            rows = map_batches(rows, "Estimate", estimate, MEASURES)
        return noting(rows, settings, surveyed=rows.accounts.statistics[-1])
