"""Computes advantages."""

from functools import partial

import apache_beam as beam

from rollsift.data import columns
from rollsift.groups.advantages import add_advantages, measure, needs_whole_run
from rollsift.settings.stages import AdvantageSettings
from rollsift.transforms.engine.barrier import second_pass
from rollsift.transforms.engine.rows import Rows, Stage, apply, as_rows
from rollsift.transforms.engine.shuffle import TempDir, temp_folder


class ComputeAdvantages(Stage):
    """Adds `advantage`. With a std over the whole run, the rows wait for it in `temp_dir`."""

    def __init__(
        self, settings: AdvantageSettings | None = None, *, temp_dir: TempDir = None
    ) -> None:
        super().__init__()
        self._settings = settings or AdvantageSettings()
        self._temp_dir = temp_dir

    def expand(self, rows: Rows | beam.PCollection) -> Rows:
        settings = self._settings
        rows = as_rows(rows, [columns.GROUP_ID, columns.REWARD])
        if not needs_whole_run(settings):
            return apply(rows, "Estimate", partial(add_advantages, settings=settings))
        return second_pass(
            apply(rows, "Measure", partial(measure, settings=settings)),
            temp_folder(self._temp_dir),
            lambda tally: tally.moments,
            lambda batch, moments: add_advantages(batch, settings, moments),
        )
