"""Selects within groups."""

from functools import partial

import apache_beam as beam

from rollsift.transforms.accelerator import run_step_on
from rollsift.transforms.core import columns
from rollsift.transforms.core.selection import select_rollouts
from rollsift.transforms.core.settings import SelectSettings
from rollsift.transforms.rows import Rows, Stage, advance, as_rows, rehearse
from rollsift.transforms.step import each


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
