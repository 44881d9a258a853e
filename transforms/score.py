"""Scores rollouts under hard limits."""

from functools import partial

import apache_beam as beam
import pyarrow as pa

from rollsift.data import columns
from rollsift.data.ledger import Outcome
from rollsift.rewards.plan import ScorePlan
from rollsift.rewards.reward import models_of, servers_of
from rollsift.rewards.scoring import Scorer
from rollsift.settings.flags import check_choice
from rollsift.settings.stages import DEVICES, ScoreSettings
from rollsift.transforms.engine.accelerator import run_step_on
from rollsift.transforms.engine.cluster import Workers
from rollsift.transforms.engine.rows import Rows, Stage, advance, as_rows, rehearse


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
        plan, workers = self.plan, Workers.of(rows.kept.pipeline)
        if workers.are_remote:
            workers.check_reach(models=models_of(plan.settings), servers=servers_of(plan.settings))
            plan.send_away(workers.have)
        else:
            plan.check_this_machine()
        schema = rehearse(rows, rehearsal)
        device = plan.device if plan.has_model() else "cpu"
        outputs = run_step_on(device, rows.kept, "Score", partial(Scorer, plan))
        return advance(rows.accounts, outputs, schema)
