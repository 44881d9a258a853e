"""Scores rollouts under hard limits."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import apache_beam as beam
import pyarrow as pa

from rollsift.cache.checkpoint import Checkpoint
from rollsift.cache.folder import Cache
from rollsift.curation.tokenizer import with_variables
from rollsift.data import columns
from rollsift.data.deferred import TEXT
from rollsift.data.reasons import Kind
from rollsift.generation.kwargs import template_variables
from rollsift.rewards.models.reward import Model
from rollsift.rewards.plan import ScorePlan, reach_of
from rollsift.rewards.scoring import Scorer
from rollsift.settings.flags import check, check_choice
from rollsift.settings.groups import DEVICES
from rollsift.settings.prompts import GenerateSettings
from rollsift.settings.score import ScoreSettings
from rollsift.transforms.engine.accelerator import run_step_on
from rollsift.transforms.engine.cluster import Workers
from rollsift.transforms.engine.repartition import TempDir
from rollsift.transforms.engine.rows import Rows, advance, infer_schema, with_lineage
from rollsift.transforms.engine.stage import GROUPED, Stage
from rollsift.transforms.engine.step import FILTER_TAGS, STATISTICS_TAGS, run_of


class Scoring(NamedTuple):
    """A step of `Scorer`, and what it needs."""

    plan: ScorePlan
    step: Callable[[], Scorer]
    cache: Cache | None
    device: str
    models: list[str]


class ScoreRollouts(Stage):
    """Adds `reward` and a `reward_NAME` for each reward, and rejects the rollouts that failed.

    It takes groups. The rewards are loaded once when it is built, to check them.

    Args:
        settings: the rewards, and the limits under which they run.
        device: where reward models run: "auto", "cpu" or "cuda".
        checkpoint: where the scores are saved, so that a later run need not call again.
        temp_dir: where the rows of a plain PCollection are put into their groups, and where saved
            scores are unpacked.

    Example:
        groups | ScoreRollouts(ScoreSettings(reward=lambda prompt, response: len(response) < 200))
    """

    def __init__(
        self,
        settings: ScoreSettings | None = None,
        *,
        device: str = "auto",
        checkpoint: Checkpoint | None = None,
        temp_dir: TempDir = None,
    ) -> None:
        super().__init__()
        check_choice("device", device, DEVICES)
        self._settings, self._temp_dir = self._checked(settings, ScoreSettings), temp_dir
        self._checkpoint = checkpoint and self._checked(checkpoint, Checkpoint)
        self._plan = ScorePlan(self._settings, device)
        self._graded_with: tuple[Cache | None] | None = None  # the cache, after `grade_first`

    def reads(self, schema: pa.Schema) -> frozenset[str]:
        return (
            TEXT
            if self._settings.num_examine
            else self._plan.reads(schema, bool(self._graded_with))
        )

    def grade_first(self, rows: Rows) -> Rows:
        """Calls the rewards where the text lies, so that it need not cross the shuffle.

        It is for rollouts that will be grouped and then given to this stage, with none dropped on
        the way. They come back as they are if that would not spare the shuffle their text.
        """
        (source,) = rows.lineage.sources
        schema, size = rows.schema, source.unpacked_size
        if not (schema and source.deferrable() and self._plan.can_grade_first(schema, size)):
            return rows
        scoring = self._scoring(graded := with_lineage(rows, self._settings), carries=True)
        if scoring.cache and scoring.cache.released:  # whose scores go by the rows' final places
            return rows
        self._graded_with = (scoring.cache,)
        return _called(graded, scoring, carries=True)

    def expand(self, rows: Rows | beam.PCollection) -> Rows:
        rows, scoring = self.planned(self._take(rows, Kind.ROLLOUT, GROUPED, self._temp_dir))
        return _called(rows, scoring, carries=False)

    def planned(self, rows: Rows) -> tuple[Rows, Scoring]:
        """Returns the rows with the lineage that they have once scored, and how to score them."""
        rows = with_lineage(rows, self._settings)
        is_new = rows.lineage.settings_of(GenerateSettings) and not rows.lineage.met_users_code
        if is_new and not self._plan.settings.reward:
            self._grade_by_data_source(rows.lineage.exact_schema)
        scoring = self._scoring(rows, carries=False)
        caches = (*rows.lineage.caches, *filter(None, [scoring.cache]))
        rewards = (*rows.lineage.rewards, *self._plan.fingerprints())
        lineage = rows.lineage.rescored()
        lineage = lineage.after(claims=self._plan.claims(), caches=caches, rewards=rewards)
        return Rows(rows.batches, rows.accounts, lineage), scoring

    def _scoring(self, rows: Rows, carries: bool) -> Scoring:
        plan, run, workers = self._plan, run_of(rows.pipeline), Workers.of(rows.pipeline)
        if made_by := rows.lineage.settings_of(GenerateSettings):
            # A prompt that is templated for a reward is the text that the policy saw.
            tokenizer = with_variables(self._settings.tokenizer, template_variables(made_by))
            plan.settings = replace(plan.settings, tokenizer=tokenizer)
        if workers.are_remote:
            workers.check_reach((), *reach_of(self._settings))
            plan.send_away(workers.have)
        else:
            plan.check_this_machine()
        (cache,) = self._graded_with or [
            rows.lineage.cache_of(self._checkpoint, rows.pipeline, self._temp_dir, plan.code())
        ]
        device = plan.device if plan.has_model() else "cpu"
        named = (spec for _, spec in self._settings.specs() if isinstance(spec, str))
        models = [Model.parse(spec)[0] for spec in named if spec.startswith(Model.prefix())]
        may_give_up = carries and plan.has_function()
        step = partial(Scorer, plan, run, cache, carries, may_give_up=may_give_up)
        return Scoring(plan, step, cache, device, models)

    def _grade_by_data_source(self, schema: pa.Schema | None) -> None:
        """Lets each prompt's data source choose its reward.

        A score that is stored with a prompt says nothing about a response that is new.
        """
        check(
            not schema or columns.DATA_SOURCE in schema.names,
            "--generator needs --reward, as math or FILE.py:FUNCTION, "
            "or prompts with a data source",
        )
        self._plan = ScorePlan(replace(self._settings, reward="auto"), self._plan.device)


def _called(rows: Rows, scoring: Scoring, carries: bool) -> Rows:
    """Returns the rows after the step."""
    schema = infer_schema(rows, lambda no_rows: next(scoring.step().add(no_rows)))
    label, tags = ("Grade", STATISTICS_TAGS) if carries else ("Score", FILTER_TAGS)
    outputs = run_step_on(scoring.device, rows.batches, label, scoring.step, tags, scoring.models)
    return advance(rows, outputs, schema)
