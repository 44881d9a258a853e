"""Computes advantages."""

from functools import partial

import apache_beam as beam
import pyarrow as pa

from rollsift.data.ledger import Outcome
from rollsift.data.reasons import Kind
from rollsift.groups.advantages import (
    RUN_MOMENTS,
    RunMoments,
    add_advantages,
    measure,
    needs_whole_run,
)
from rollsift.settings.flags import check
from rollsift.settings.groups import AdvantageSettings
from rollsift.transforms.engine.barrier import barrier
from rollsift.transforms.engine.passes import with_passes
from rollsift.transforms.engine.repartition import TempDir
from rollsift.transforms.engine.rows import Rows, map_batches, with_lineage
from rollsift.transforms.engine.stage import SCORED, Stage
from rollsift.transforms.engine.step import STATISTICS_TAGS


class ComputeAdvantages(Stage):
    """Adds `advantage` to scored groups.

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

    def expand(self, rows: Rows | beam.PCollection) -> Rows:
        settings, rows = self._settings, self._take(rows, Kind.ROLLOUT, SCORED, self._temp_dir)

        def estimate(batch: pa.RecordBatch, moments: RunMoments | None = None) -> Outcome:
            return add_advantages(batch, settings, moments)

        rows = with_passes(rows, self._temp_dir)
        if needs_whole_run(settings):
            check(
                not rows.lineage.stopping,
                "--global_std and --estimator gdpo need the std of the whole run, which "
                "--early_stop would bias",
            )
            rows = map_batches(
                rows, "Measure", partial(measure, settings=settings), STATISTICS_TAGS
            )
            rows = barrier(
                rows,
                "Estimate",
                self._temp_dir,
                rows.accounts.statistics[-1:],
                lambda totals: totals.statistics[RUN_MOMENTS],
                estimate,
                ["kept"],
            )
        else:
            rows = map_batches(rows, "Estimate", estimate, ["kept"])
        return with_lineage(rows, settings)
