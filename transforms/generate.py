"""Generates rollouts."""

from functools import partial

import apache_beam as beam

from rollsift.cache.checkpoint import Checkpoint
from rollsift.cache.folder import Cache
from rollsift.curation import sampling
from rollsift.curation.prompts import check_tokenizer
from rollsift.data.ledger import Outcome
from rollsift.data.reasons import Kind
from rollsift.generation.generation import ACTIVITY, Generation
from rollsift.generation.generator import Generator
from rollsift.generation.system_prompt import with_system_prompt
from rollsift.settings.curation import MixSettings
from rollsift.settings.flags import check
from rollsift.settings.groups import GroupSettings
from rollsift.settings.prompts import GenerateSettings, PromptSettings, SampleSettings
from rollsift.storage.key_ranges import KeyRange, cut
from rollsift.storage.partitions import Loads, Partition, Task
from rollsift.transforms.encode import EncodePrompts, arrange
from rollsift.transforms.engine.accelerator import run_step_on
from rollsift.transforms.engine.barrier import barrier
from rollsift.transforms.engine.repartition import TempDir, repartition, spill
from rollsift.transforms.engine.response_bounds import bound_responses
from rollsift.transforms.engine.rows import Rows, advance, infer_schema, map_batches, with_lineage
from rollsift.transforms.engine.stage import Stage
from rollsift.transforms.engine.step import FILTER_AND_ACCOUNT_TAGS, STATISTICS_TAGS, run_of
from rollsift.transforms.engine.totals import Totals, gather
from rollsift.transforms.mix import MixRows
from rollsift.transforms.sample import take_sample

_STREAM = "prompts"
_TASK = 1 << 18  # bytes of prompts; generating for them takes minutes


class GenerateRollouts(Stage):
    """Makes a group of rollouts for each prompt, ready for `ScoreRollouts`.

    Of prompts that would share a group, the first is taken.

    Args:
        settings: the model or the server, and how it samples.
        group_size: if given, a group in which a generation failed is rejected whole.
        temp_dir: where the prompts wait.
        prompts: which prompts to take. Unlike an earlier `EncodePrompts`, this encodes them as the
            generator will, and no repeated prompt uses up one of `num_prompts`.
        checkpoint: where the rollouts are saved, so that a later run need not make them again.
        mix: the shares in which the prompts are taken, once those that cannot be used have gone.
        sample: generate only for so many of the prompts that would be taken.

    Example:
        prompts | GenerateRollouts(GenerateSettings(generator="http://localhost:8000"))
    """

    def __init__(
        self,
        settings: GenerateSettings,
        *,
        group_size: int | None = None,
        temp_dir: TempDir = None,
        prompts: PromptSettings | None = None,
        checkpoint: Checkpoint | None = None,
        sample: SampleSettings | None = None,
        mix: MixSettings | None = None,
    ) -> None:
        super().__init__()
        self.generator = Generator(self._checked(settings, GenerateSettings), group_size)
        self._chooses = prompts is not None
        self.prompts = self.generator.encoding(self._checked(prompts, PromptSettings))
        check_tokenizer(self.prompts)
        self.temp_dir, self._group_size = temp_dir, group_size
        self._checkpoint = checkpoint and self._checked(checkpoint, Checkpoint)
        self.sample = self._checked(sample, SampleSettings)
        self._mix = self._checked(mix, MixSettings)

    def expand(self, rows: Rows | beam.PCollection) -> Rows:
        check(
            self.generator.settings.early_stop is None,
            "early_stop needs the scores: give this to SampleWithEarlyStop or SampleInRounds",
        )
        rows = self.arranged(rows, in_rounds=False)
        rows = take_sample(rows, self.sample, self.temp_dir)
        made = self.generate(rows, self.dealt(rows), "Generate")
        return bound_responses(made, "Bounds", self.temp_dir)

    def dealt(self, rows: Rows) -> beam.PCollection:
        """Returns `arranged` prompts as tasks for the workers, in the order of the draw."""
        run = run_of(rows.pipeline)

        def plan(totals: Totals) -> list[Partition]:
            sides = [KeyRange.of(totals.spill_index, _STREAM)]
            tasks = [Task(None, [keys]) for keys in cut(sides, sides[0].bytes // _TASK + 1)]
            run.expect(ACTIVITY, len(tasks))
            return [Partition(sides, tasks)]

        def load(_: None, loads: Loads) -> Outcome:
            return Outcome(next(loads)[0].load_sorted())

        spilled = spill(rows.batches, "Spill", self.temp_dir, _STREAM, sampling.draw_order)
        totals = gather([spilled.spill_index], "Wait")
        return repartition([spilled], totals, "Prompts", plan, load, ["kept"]).kept

    def arranged(self, rows: Rows | beam.PCollection, in_rounds: bool) -> Rows:
        """Returns the prompts in the order of the draw, no two of which would share a group."""
        rows, how = self._take(rows, Kind.PROMPT), self.prompts
        earlier = rows.lineage.settings_of(PromptSettings)
        system_prompt = self.generator.settings.system_prompt
        check(
            not (earlier and earlier.tokenizer)
            or not (self.generator.template_variables or system_prompt),
            "an earlier EncodePrompts knows nothing of a system_prompt or chat_template_kwargs. "
            "Give its settings to GenerateRollouts(prompts=...) instead",
        )
        distinct = partial(
            arrange,
            label="Distinct",
            temp_dir=self.temp_dir,
            key=sampling.own_group_keys,
            by_gold=True,
            best_by=how.best_by,
        )
        if in_rounds and not how.num_prompts:  # they are encoded only when they are drawn
            how = PromptSettings(
                dedupe=how.dedupe, shuffle=how.shuffle, seed=how.seed, best_by=how.best_by
            )
        as_chat = not self.generator.settings.raw_prompts
        encode = EncodePrompts(how, as_chat=as_chat, temp_dir=self.temp_dir)
        if system_prompt and self._chooses and how.tokenizer:
            instruct = partial(with_system_prompt, text=system_prompt)
            rows = map_batches(rows, "System prompt", instruct, STATISTICS_TAGS)
        if not self._chooses:
            rows = distinct(rows)
        elif in_rounds or how.num_prompts:  # a repeat must use up no place in the count
            rows = with_lineage(distinct(rows) | encode, self.prompts)
        else:
            rows = distinct(rows | encode)
        if self._mix.mix:
            rows |= MixRows(self._mix, temp_dir=self.temp_dir)
        if sampling.may_have_copies(rows.lineage.exact_schema):
            rows = _numbering_copies(rows, self.temp_dir)
        return with_lineage(
            rows, GroupSettings(group_size=self._group_size), self.generator.settings
        )

    def cache_for(self, prompts: Rows) -> Cache | None:
        return prompts.lineage.cache_of(self._checkpoint, prompts.pipeline, self.temp_dir)

    def generate(self, prompts: Rows, tasks: beam.PCollection, label: str) -> Rows:
        """Generates the rollouts of these tasks.

        A task is some of the prompts, or records to pass on.
        """
        generator, run, cache = self.generator, run_of(tasks.pipeline), self.cache_for(prompts)
        schema = infer_schema(
            prompts, lambda no_rows: next(Generation(generator, run).add(no_rows))
        )
        device, models = self.needs()
        step = partial(Generation, generator, run, cache)
        outputs = run_step_on(
            device, tasks, label, step, FILTER_AND_ACCOUNT_TAGS, models, one_process=True
        )
        return advance(self.as_rollouts(prompts, cache), outputs, schema)

    def needs(self) -> tuple[str, list[str]]:
        """Returns the device of the step that generates, and the models that it loads."""
        how = self.generator.settings
        return ("cpu", []) if how.is_server else (how.device, [str(how.generator)])

    def as_rollouts(self, prompts: Rows, cache: Cache | None) -> Rows:
        """Returns the prompts with the lineage that their rollouts will have."""
        caches = (*prompts.lineage.caches, *filter(None, [cache]))
        return with_lineage(prompts, kind=Kind.ROLLOUT, caches=caches)


def _numbering_copies(prompts: Rows, temp_dir: TempDir) -> Rows:
    """Numbers the prompts that share a text.

    A rollout follows from its prompt's content, and two ids with one text want two groups.
    """
    return barrier(
        prompts,
        "Copies",
        temp_dir,
        (),
        lambda _: None,
        lambda batch, _: sampling.number_copies(batch),
        ["kept"],
        sampling.text_hashes,
        rekey=True,
    )
