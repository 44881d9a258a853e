"""Generates and scores in waves, and stops each group once the filters' verdict is settled."""

from dataclasses import replace
from functools import partial

import apache_beam as beam

from rollsift.curation.bounds import percentiles, resolved
from rollsift.curation.conditions import apply_conditions
from rollsift.data.reasons import Kind
from rollsift.errors import UserError
from rollsift.generation.stopping import StoppingRule
from rollsift.generation.waves import WavePlan, Waves
from rollsift.groups.filtering import BOUND_NEEDS_PASSES
from rollsift.settings.curation import WhereSettings
from rollsift.settings.flags import check
from rollsift.settings.groups import FilterSettings
from rollsift.transforms.engine.accelerator import run_step_on
from rollsift.transforms.engine.passes import check_claims, needs_whole_run, static_rule
from rollsift.transforms.engine.response_bounds import left_for_responses, within_bounds
from rollsift.transforms.engine.rows import Rows, advance, infer_schema, with_lineage
from rollsift.transforms.engine.stage import Stage
from rollsift.transforms.engine.step import FILTER_AND_ACCOUNT_TAGS, run_of
from rollsift.transforms.filter_rows import FilterRows
from rollsift.transforms.generate import GenerateRollouts
from rollsift.transforms.sample import take_sample
from rollsift.transforms.score import ScoreRollouts


class SampleWithEarlyStop(Stage):
    """Generates and scores a few rollouts at a time, until the verdict on each group is settled.

    It returns every scored group, with the column `stopped_early`. `DropUniformGroups`, with the
    same settings, later gives the verdicts.

    Args:
        generate: makes the rollouts. Its settings have `early_stop`.
        score: scores them, each by itself.
        settings: which groups pass.
        keep: filters the rollouts before they are scored.
        complete: gives all its rollouts to a group that will be kept, as an export of responses
            needs, and a mix or an order by a group's figures.

    Example:
        passing = FilterSettings(min_pass_rate=0.25, max_pass_rate=0.75)
        generate = GenerateRollouts(GenerateSettings(generator=address, early_stop=0.1))
        scored = prompts | SampleWithEarlyStop(generate, score, passing)
        scored | ComputeAdvantages() | DropUniformGroups(passing)
    """

    def __init__(
        self,
        generate: GenerateRollouts,
        score: ScoreRollouts,
        settings: FilterSettings | None = None,
        *,
        keep: FilterRows | None = None,
        complete: bool = False,
    ) -> None:
        super().__init__()
        self._generate = self._checked(generate, GenerateRollouts, default=False)
        self._score = self._checked(score, ScoreRollouts, default=False)
        self._keep = (
            FilterRows(WhereSettings()) if keep is None else self._checked(keep, FilterRows)
        )
        filters, how = self._checked(settings, FilterSettings), generate.generator.settings
        if how.early_stop is None:
            raise UserError("SampleWithEarlyStop needs GenerateSettings(early_stop=RISK)")
        completes = bool(complete or filters.target_groups or generate.generator.group_size)
        self.rule = StoppingRule(filters, how.num_generations, how.early_stop, completes)
        self.rule.check_can_stop()

    def expand(self, prompts: Rows | beam.PCollection) -> Rows:
        generate = self._generate
        prompts = with_lineage(generate.arranged(prompts, in_rounds=False), self.rule.filters)
        prompts = take_sample(prompts, generate.sample, generate.temp_dir)
        return self.scored(prompts, generate.dealt(prompts), "Generate")

    def scored(self, prompts: Rows, tasks: beam.PCollection, label: str) -> Rows:
        """Returns the scored groups. A task is some of the prompts, or records to pass on."""
        generate, filters, run = self._generate, self.rule.filters, run_of(tasks.pipeline)
        for flag in percentiles(bounds := left_for_responses(prompts.lineage)):
            raise UserError(f"{flag} needs all the rollouts at once, and --early_stop has waves")
        sieves = [partial(within_bounds, bounds=resolved(bounds, {}))] if bounds else []
        rows = generate.as_rollouts(prompts, cache := generate.cache_for(prompts))
        if conditions := self._keep.conditions:
            sieves.append(partial(apply_conditions, conditions=conditions, kind=Kind.ROLLOUT))
            rows = with_lineage(rows, self._keep.settings)
        rows, scoring = self._score.planned(rows)
        check(
            not scoring.plan.takes_groups(),
            "--early_stop scores a few rollouts at a time, and a reward takes whole groups, as "
            "majority and a function of a batch do. Give a function of one rollout",
        )
        if filters.bounds_pass_rate and not filters.filter_metric:
            check_claims(rows.lineage, BOUND_NEEDS_PASSES)
            check(
                not needs_whole_run(rows.lineage, filters),
                "--early_stop must know at once which of several rewards decides a pass. "
                "--filter_metric names it",
            )
        passes = replace(static_rule(rows.lineage), metric=filters.filter_metric)
        plan = WavePlan(self.rule, passes, sieves, scoring.step)
        step = partial(Waves, generate.generator, run, cache, plan)
        schema = infer_schema(prompts, lambda no_rows: next(step().add(no_rows)))
        device, models = generate.needs()
        outputs = run_step_on(
            "cuda" if scoring.device == "cuda" else device,
            tasks,
            label,
            step,
            FILTER_AND_ACCOUNT_TAGS,
            [*models, *scoring.models],
            one_process=True,
        )
        return with_lineage(advance(rows, outputs, schema), stopping=self.rule)
