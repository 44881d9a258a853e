"""Selects within groups."""

from functools import partial

import apache_beam as beam

from rollsift.data import columns
from rollsift.groups.selection import select_rollouts
from rollsift.settings.stages import SelectSettings
from rollsift.transforms.engine.accelerator import run_step_on
from rollsift.transforms.engine.rows import Rows, Stage, advance, as_rows, rehearse
from rollsift.transforms.engine.step import each


class SelectTopBottomK(Stage):
    """Keeps each group's highest and lowest advantages, chosen on a GPU where there is one."""

    def __init__(self, settings: SelectSettings | None = None) -> None:
        super().__init__()
        self._settings = settings or SelectSettings()

    def expand(self, rows: Rows | beam.PCollection) -> Rows:
        rows = as_rows(rows, [columns.GROUP_ID, columns.REWARD, columns.ADVANTAGE])
        select = partial(select_rollouts, settings=self._settings)
        schema = rehearse(rows, select)
        device = self._settings.device if self._settings.ends else "cpu"
        return advance(
            rows.accounts, run_step_on(device, rows.kept, "Select", each(select)), schema
        )
