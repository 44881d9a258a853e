"""Generates and scores in rounds, until enough groups pass the filters."""

import uuid
from collections.abc import Iterator
from functools import partial

import apache_beam as beam
import numpy as np
import pyarrow as pa

from rollsift.cache.folder import Cache
from rollsift.curation import sampling
from rollsift.curation.bounds import percentiles
from rollsift.data import schemas
from rollsift.data.ledger import Outcome
from rollsift.data.statistics import Statistics
from rollsift.errors import UserError
from rollsift.generation import rounds
from rollsift.generation.generation import ACTIVITY
from rollsift.generation.generator import Generator
from rollsift.generation.stopping import StoppingRule
from rollsift.groups.filtering import BOUND_NEEDS_PASSES
from rollsift.groups.grouping import group_hashes
from rollsift.groups.pass_scores import PassRule
from rollsift.run_state import RunState
from rollsift.settings.curation import WhereSettings
from rollsift.settings.flags import check
from rollsift.settings.groups import FilterSettings
from rollsift.settings.prompts import PromptSettings
from rollsift.storage.key_ranges import KeyRange, Keys, buckets
from rollsift.storage.partitions import Loads, Partition, Task
from rollsift.transforms.early_stop import SampleWithEarlyStop
from rollsift.transforms.engine.cluster import are_threads
from rollsift.transforms.engine.passes import check_claims, static_rule
from rollsift.transforms.engine.repartition import repartition, spill, temp_folder
from rollsift.transforms.engine.response_bounds import bound_responses, left_for_responses
from rollsift.transforms.engine.rows import Rows, advance, infer_schema, map_batches, with_lineage
from rollsift.transforms.engine.stage import Stage
from rollsift.transforms.engine.step import READER_TAGS, run_of
from rollsift.transforms.engine.totals import Totals, gather, spread
from rollsift.transforms.filter_rows import FilterRows
from rollsift.transforms.generate import GenerateRollouts
from rollsift.transforms.sample import take_sample
from rollsift.transforms.score import ScoreRollouts

_PROMPTS, _SCORED = "prompts", "scored"
_TASK = 128  # prompts


class SampleInRounds(Stage):
    """DAPO's dynamic sampling: generates for fresh prompts until enough groups pass the filters.

    It returns every scored group of every round. `DropUniformGroups`, with the same settings, later
    keeps exactly the target. If `generate` has a sample, that is taken from the first round's
    prompts, and there is no other round.

    Args:
        generate: makes each round's rollouts. Its settings have `max_rounds` and `early_stop`.
        score: scores them.
        settings: which groups pass, and `target_groups`.
        keep: filters each round's rollouts before they are scored.

    Example:
        passing = FilterSettings(target_groups=512)
        scored = prompts | SampleInRounds(generate, score, passing)
        scored | ComputeAdvantages() | DropUniformGroups(passing)
    """

    def __init__(
        self,
        generate: GenerateRollouts,
        score: ScoreRollouts,
        settings: FilterSettings,
        *,
        keep: FilterRows | None = None,
    ) -> None:
        super().__init__()
        self._generate = self._checked(generate, GenerateRollouts, default=False)
        self._score = self._checked(score, ScoreRollouts, default=False)
        self._settings = self._checked(settings, FilterSettings)
        self._keep = (
            FilterRows(WhereSettings()) if keep is None else self._checked(keep, FilterRows)
        )
        check(self._settings.target_groups, "SampleInRounds needs FilterSettings(target_groups=N)")
        self._waves = None
        if generate.generator.settings.early_stop is not None:
            self._waves = SampleWithEarlyStop(generate, score, settings, keep=keep)

    def expand(self, prompts: Rows | beam.PCollection) -> Rows:
        """Builds all the possible rounds as one graph, so that a cluster needs no launcher.

        A round that is not needed has no tasks.
        """
        generate, passing = self._generate, self._settings
        folder = temp_folder(generate.temp_dir)
        prompts = with_lineage(generate.arranged(prompts, in_rounds=True), passing, in_rounds=True)
        for flag in percentiles(left_for_responses(prompts.lineage)):
            raise UserError(
                f"{flag} needs all the rollouts at once, and --target_groups has rounds"
            )
        pipeline, target = prompts.pipeline, passing.target_groups or 0
        draws = _Draws(generate.generator, generate.prompts, passing, run_of(pipeline))
        if generate.sample.sample:
            sample = take_sample(prompts, generate.sample, folder, among=target)
            sample = map_batches(sample, "Encode", draws.encode, READER_TAGS)
            return self._scored(sample, generate.dealt(sample), "Sample")[0]
        # Elsewhere, another process may be dealt the prompts that this one has ordered. A local
        # model's batches would depend on the timing.
        if generate.generator.settings.is_server and are_threads(pipeline):
            draws.look_ahead(generate.cache_for(prompts), self._waves and self._waves.rule)
        infer_schema(prompts, draws.encode)
        waiting = spill(
            prompts.batches, "Spill", folder, _PROMPTS, sampling.draw_order, for_the_planner=True
        )
        state, spilled = gather([waiting.spill_index], "Wait"), []
        for number in range(1, generate.generator.settings.max_rounds + 1):
            name = f"Round {number}"
            tasks = spread(state, f"{name}/Draw", partial(draws.tasks, number=number))
            scored, generated = self._scored(prompts, tasks, name)
            if passing.bounds_pass_rate and not passing.filter_metric:
                check_claims(scored.lineage, BOUND_NEEDS_PASSES)
            count = partial(draws.count, rule=static_rule(scored.lineage), number=number)
            done = spill(
                scored.batches,
                f"{name}/Spill",
                folder,
                _SCORED,
                group_hashes,
                count,
                ["statistics"],
            )
            spilled.append(done)
            awaited = (state, generated, done.statistics, done.spill_index)
            state = gather(awaited, f"{name}/Wait")
            prompts = Rows(prompts.batches, scored.accounts, prompts.lineage)
        tags = ("kept", "rejected", "statistics")
        ended = repartition(spilled, state, "Collect", draws.endings, _end, tags)
        return advance(scored, ended, scored.lineage.exact_schema)

    def _scored(
        self, prompts: Rows, tasks: beam.PCollection, name: str
    ) -> tuple[Rows, beam.PCollection]:
        """Returns a round's scored groups, and the statistics of the step that generated them."""
        if self._waves:
            scored = self._waves.scored(prompts, tasks, f"{name}/Generate")
            return scored, scored.accounts.statistics[-1]
        made = self._generate.generate(prompts, tasks, f"{name}/Generate")
        within = bound_responses(made, f"{name}/Bounds", temp_folder(self._generate.temp_dir))
        scored = within | f"{name}/Filter" >> self._keep | f"{name}/Score" >> self._score
        return scored, made.accounts.statistics[-1]


class _Draws:
    """Draws each round's prompts, and plans what follows the last round."""

    def __init__(
        self, generator: Generator, encode: PromptSettings, passing: FilterSettings, run: RunState
    ) -> None:
        self._generator, self._generate, self._encode = generator, generator.settings, encode
        self._passing, self._target, self._run = passing, passing.target_groups or 0, run
        self._id, self._looks_ahead = uuid.uuid4().hex, False
        self._cache: Cache | None = None
        self._stopping: StoppingRule | None = None
        self.encode = partial(generator.encoded, how=encode)

    def look_ahead(self, cache: Cache | None, stopping: StoppingRule | None) -> None:
        self._looks_ahead, self._cache, self._stopping = True, cache, stopping

    def tasks(self, state: Totals, number: int) -> list[pa.RecordBatch | Outcome]:
        rounds.check_metric(state.statistics)
        done = rounds.rounds_so_far(state.statistics, self._generate.num_generations)
        wanted = rounds.next_size(done, self._target, number == self._generate.max_rounds)
        draw = sampling.Draw(wanted, self._encode.max_resample_rounds)
        drawn, records = self._take(state, draw, rounds.first_untried(state.statistics))
        if not draw.tried and number > 1:
            return []
        if self._looks_ahead:
            lacking, following = self._target - sum(each.kept for each in done), None
            if number < self._generate.max_rounds and not draw.room:
                more = sampling.Draw(lacking, self._encode.max_resample_rounds)
                following, _ = self._take(state, more, draw.last + 1)
            self._lookahead().begin(following, spare=draw.valid - lacking)
        parts = np.array_split(np.arange(drawn.num_rows), drawn.num_rows // _TASK + 1)
        self._run.expect(ACTIVITY, round(self._run.done[ACTIVITY]) + len(parts))
        records.settle_rejects(self._run.demands.whole_rejects)
        return [
            *map(drawn.take, parts),
            rounds.note_draw(number, draw.valid, draw.last).after(records),
        ]

    def count(self, batch: pa.RecordBatch, rule: PassRule, number: int) -> Outcome:
        counted = rounds.count_passing(batch, self._passing, rule, number)
        if self._looks_ahead and (
            more := self._lookahead().needed_after(rounds.failed_in(counted))
        ):
            stopping = self._stopping
            wanted = [range(stopping.first_wave(more.schema))] * len(more) if stopping else None
            self._generator.sampler(self._run, self._cache).order(more, wanted, ahead=True)
        return counted

    def _lookahead(self) -> rounds.Lookahead:
        return self._run.share(self._id, rounds.Lookahead)

    def _take(
        self, state: Totals, draw: sampling.Draw, first: int
    ) -> tuple[pa.RecordBatch, Outcome]:
        """Returns the valid prompts from this place in the order on, and the others' records."""
        valid, records = [], Outcome()
        waiting, untried = _from(state, first)
        for keys in untried if draw.room else ():
            for outcome in draw.take(waiting.split([keys])[0].load_sorted(), self.encode):
                valid.append(outcome.kept)
                records = Outcome().after(outcome).after(records)
            if not draw.room:
                break
        # Even with no prompts, one batch has to carry the columns to the output.
        valid = valid or [self.encode(waiting.split([(1, 0)])[0].load_sorted()).kept]
        schema = schemas.unify(batch.schema for batch in valid)  # of their prompt_messages
        return pa.concat_batches([schemas.conform(batch, schema) for batch in valid]), records

    def endings(self, state: Totals) -> Iterator[Partition]:
        done = rounds.rounds_so_far(state.statistics, self._generate.num_generations)
        scored = KeyRange.of(state.spill_index, _SCORED)
        yield Partition.in_buckets([scored], Statistics().add(rounds.ROUNDS, set(done)))
        waiting, untried = _from(state, rounds.first_untried(state.statistics))
        yield Partition([waiting], [Task(None, [keys]) for keys in untried])


def _from(state: Totals, first: int) -> tuple[KeyRange, list[Keys]]:
    waiting = KeyRange.of(state.spill_index, _PROMPTS)
    return waiting, [(max(first, low), high) for low, high in buckets([waiting]) if high >= first]


def _end(statistics: Statistics | None, loads: Loads) -> Outcome:
    """Passes scored groups on, with the figures of the rounds, and counts the unused prompts."""
    (key_range,) = next(loads)
    if statistics is None:
        return Outcome(rejected=sampling.not_needed(key_range.load_unsorted()).rejected)
    return Outcome(key_range.load_sorted(), statistics=statistics)
