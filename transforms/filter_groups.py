"""Drops groups."""

from functools import partial

import apache_beam as beam

from rollsift.data import columns
from rollsift.groups.filtering import drop_over_target, filter_groups, last_within_target
from rollsift.settings.stages import FilterSettings
from rollsift.transforms.engine.barrier import second_pass
from rollsift.transforms.engine.rows import Rows, Stage, apply, as_rows
from rollsift.transforms.engine.shuffle import TempDir, temp_folder


class DropUniformGroups(Stage):
    """Drops groups without variance, outside the pass-rate bounds, or beyond the target.

    With a target, the rows wait in `temp_dir` until it is known which groups came first.
    """

    def __init__(self, settings: FilterSettings | None = None, *, temp_dir: TempDir = None) -> None:
        super().__init__()
        self._settings = settings or FilterSettings()
        self._temp_dir = temp_dir

    def expand(self, rows: Rows | beam.PCollection) -> Rows:
        rows = as_rows(rows, [columns.GROUP_ID, columns.REWARD, columns.ADVANTAGE])
        rows = apply(rows, "Filter", partial(filter_groups, settings=self._settings))
        if not self._settings.target_groups:
            return rows
        return second_pass(rows, temp_folder(self._temp_dir), last_within_target, drop_over_target)
