"""Drops groups."""

from functools import partial

import apache_beam as beam
import pyarrow as pa

from rollsift.data.deferred import text_named
from rollsift.data.reasons import Kind
from rollsift.groups.filtering import BOUND_NEEDS_PASSES, PASSED, drop_over_target, filter_groups
from rollsift.settings.flags import check
from rollsift.settings.groups import FilterSettings
from rollsift.transforms.engine.barrier import barrier
from rollsift.transforms.engine.passes import requiring_passes, with_passes
from rollsift.transforms.engine.repartition import TempDir
from rollsift.transforms.engine.rows import Rows, map_batches, with_lineage
from rollsift.transforms.engine.stage import ESTIMATED, Stage
from rollsift.transforms.engine.step import FILTER_TAGS


class DropUniformGroups(Stage):
    """Drops groups without variance, with a mean or a pass rate out of bounds, or over the target.

    Args:
        settings: the metric, its bounds, and the target.
        temp_dir: where the rows wait, with a target, until it is known which groups came first.

    Example:
        rows | DropUniformGroups(FilterSettings(min_pass_rate=0.1, max_pass_rate=0.9))
    """

    def __init__(self, settings: FilterSettings | None = None, *, temp_dir: TempDir = None) -> None:
        super().__init__()
        self._settings, self._temp_dir = self._checked(settings, FilterSettings), temp_dir

    def reads(self, schema: pa.Schema) -> frozenset[str]:
        return text_named(schema, self._settings.filter_metric)

    def expand(self, rows: Rows | beam.PCollection) -> Rows:
        settings = self._settings
        rows = with_lineage(self._take(rows, Kind.ROLLOUT, ESTIMATED, self._temp_dir), settings)
        check(
            not rows.lineage.stopping or rows.lineage.stopping.filters == settings,
            "these groups were stopped early by other FilterSettings. Give both stages the same",
        )
        rows = with_passes(rows, self._temp_dir, settings)
        if settings.bounds_pass_rate:
            rows = requiring_passes(rows, BOUND_NEEDS_PASSES)
        rows = map_batches(rows, "Filter", partial(filter_groups, settings=settings), FILTER_TAGS)
        filtered = rows.accounts.statistics[-1:]
        if not settings.target_groups:
            return rows
        return barrier(
            rows,
            "Target",
            self._temp_dir,
            filtered,
            lambda totals: totals.statistics[PASSED],
            drop_over_target,
            FILTER_TAGS,
        )
