"""Selects within groups."""

import apache_beam as beam

from rollsift.data.reasons import Kind
from rollsift.groups.selection import Selector, Usage
from rollsift.settings.groups import SelectSettings
from rollsift.transforms.engine.accelerator import run_step_on
from rollsift.transforms.engine.repartition import TempDir
from rollsift.transforms.engine.rows import Rows, advance, infer_schema, with_lineage
from rollsift.transforms.engine.stage import ESTIMATED, Stage
from rollsift.transforms.engine.step import run_of


class SelectTopBottomK(Stage):
    """Keeps each group's highest and lowest advantages, chosen on a GPU where that gains.

    Args:
        settings: how many to keep at each end, and the device.
        temp_dir: where the rows of a plain PCollection are put into their groups.

    Example:
        rows | SelectTopBottomK(SelectSettings(k=1))
    """

    def __init__(self, settings: SelectSettings | None = None, *, temp_dir: TempDir = None) -> None:
        super().__init__()
        self._settings, self._temp_dir = self._checked(settings, SelectSettings), temp_dir

    def expand(self, rows: Rows | beam.PCollection) -> Rows:
        settings = self._settings
        rows = with_lineage(self._take(rows, Kind.ROLLOUT, ESTIMATED, self._temp_dir), settings)
        run = run_of(rows.pipeline)

        def selector() -> Selector:
            return Selector(settings, run.once(Usage, Usage))

        schema = infer_schema(rows, lambda no_rows: next(selector().add(no_rows)))
        device = settings.device if settings.ends else "cpu"
        tags = ("kept", "rejected", "statistics")
        return advance(rows, run_step_on(device, rows.batches, "Select", selector, tags), schema)
