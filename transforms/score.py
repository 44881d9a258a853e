"""Scores rollouts under hard limits."""

from functools import partial

import apache_beam as beam
import pyarrow as pa

from rollsift.transforms.core import columns
from rollsift.transforms.core.ledger import Outcome
from rollsift.transforms.core.options import check_choice
from rollsift.transforms.core.settings import DEVICES, ScoreSettings
from rollsift.transforms.rewards.score_plan import ScorePlan
from rollsift.transforms.rewards.scorer import Scorer
from rollsift.transforms.rows import Rows, Stage, apply, as_rows


class ScoreRollouts(Stage):
    """Adds `reward` and a `reward_NAME` for each reward, and rejects the rollouts that failed.

    `device` is where reward models run.
    """

    def __init__(self, settings: ScoreSettings | None = None, *, device: str = "auto") -> None:
        super().__init__()
        check_choice("device", device, DEVICES)
        self.plan = ScorePlan(settings or ScoreSettings(), device)

    def expand(self, rows: Rows | beam.PCollection) -> Rows:
        def rehearsal(no_rows: pa.RecordBatch) -> Outcome:
            return next(Scorer(self.plan).add(no_rows))

        rows = as_rows(rows, [columns.GROUP_ID])
        return apply(rows, "Score", rehearsal, partial(Scorer, self.plan))
