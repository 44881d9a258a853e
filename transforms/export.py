"""Chooses the rows of the exports."""

from rollsift.transforms.core.export_settings import ExportSettings
from rollsift.transforms.rows import Rows, Stage


class _Export(Stage):
    def __init__(self, settings: ExportSettings) -> None:
        super().__init__()
        self._settings = settings

    def expand(self, rows: Rows) -> Rows:
        return rows


class ExportRollouts(_Export):
    """Sees every scored rollout."""


class ExportPrompts(_Export):
    """Sees the groups that passed the filter."""
