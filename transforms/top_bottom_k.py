"""Selects within groups."""

from functools import partial

import apache_beam as beam

from rollsift.transforms.core import columns
from rollsift.transforms.core.selection import select_rollouts
from rollsift.transforms.core.settings import SelectSettings
from rollsift.transforms.rows import Rows, Stage, apply, as_rows


class SelectTopBottomK(Stage):
    """Keeps each group's highest and lowest advantages, chosen on a GPU where there is one."""

    def __init__(self, settings: SelectSettings | None = None) -> None:
        super().__init__()
        self._settings = settings or SelectSettings()

    def expand(self, rows: Rows | beam.PCollection) -> Rows:
        rows = as_rows(rows, [columns.GROUP_ID, columns.REWARD, columns.ADVANTAGE])
        return apply(rows, "Select", partial(select_rollouts, settings=self._settings))
