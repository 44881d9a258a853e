"""Gathers the figures of the report."""

from rollsift.report.surveys import survey_scored
from rollsift.transforms.engine.rows import Rows, Stage, apply


class SurveyRollouts(Stage):
    """Sees every scored rollout with its advantage, and changes none."""

    def expand(self, rows: Rows) -> Rows:
        return apply(rows, "Survey", survey_scored)
