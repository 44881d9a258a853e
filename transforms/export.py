"""Chooses the rows of the exports, for the writer."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import apache_beam as beam
import pyarrow as pa

from rollsift.curation.tokenizer import load_tokenizer
from rollsift.data.deferred import PROMPT_ONLY, TEXT
from rollsift.data.ledger import Outcome
from rollsift.data.reasons import Kind
from rollsift.errors import UserError
from rollsift.generation.kwargs import template_variables
from rollsift.output.exports.accounts import export_batch, export_in_parts
from rollsift.output.exports.export import Context, export_named
from rollsift.rewards.parsing import parse_reward
from rollsift.rewards.reward import CalledReward
from rollsift.settings.curation import SplitSettings
from rollsift.settings.estimators import ESTIMATORS
from rollsift.settings.flags import check
from rollsift.settings.groups import AdvantageSettings
from rollsift.settings.output import ExportSettings
from rollsift.settings.prompts import GenerateSettings, PromptSettings
from rollsift.settings.score import ScoreSettings
from rollsift.transforms.engine.passes import requiring_passes, with_passes
from rollsift.transforms.engine.repartition import TempDir
from rollsift.transforms.engine.rows import Records, Rows, infer_schema
from rollsift.transforms.engine.stage import ESTIMATED, Stage
from rollsift.transforms.engine.step import STATISTICS_TAGS, each, run_of, run_step
from rollsift.transforms.split import SplitRows


class _Export(Stage):
    """The base of the transforms that choose an export's rows."""

    kind: Kind

    def __init__(self, settings: ExportSettings, *, temp_dir: TempDir = None) -> None:
        self._settings, self._temp_dir = self._checked(settings, ExportSettings), temp_dir
        super().__init__(f"{self._name}({', '.join(self._settings.export)})")
        for name in self._settings.export if self.kind == Kind.PROMPT else ():
            check(
                export_named(name).of_prompts, f"--export {name} needs rollouts: see rollsift run"
            )

    def reads(self, schema: pa.Schema) -> frozenset[str]:
        of_prompts = (export_named(name).of_prompts for name in self._settings.export)
        return frozenset().union(*(PROMPT_ONLY if each else TEXT for each in of_prompts))

    def expand(self, rows: Rows | beam.PCollection) -> Rows:
        of_prompts, names = self.kind == Kind.PROMPT, self._settings.export
        rows = self._take(rows, self.kind, () if of_prompts else ESTIMATED, self._temp_dir)
        if names and not rows.lineage.settings_of(SplitSettings):  # the input may have a test set
            rows |= SplitRows(SplitSettings(), temp_dir=self._temp_dir)
        if not of_prompts:
            rows = self._with_passes(rows)
        lineage, records = rows.lineage, rows.accounts
        for name in (name for name in names if not export_named(name).of_prompts):
            lineage.require_whole_groups(f"--export {name}")
        for twice in set(names) & set(lineage.exports):
            raise UserError(f"these rows have been exported as {twice} already")
        score = lineage.settings_of(ScoreSettings)
        advantages = lineage.settings_of(AdvantageSettings)
        context = Context(
            self._settings,
            tokenizer=getattr(
                lineage.settings_of(PromptSettings if of_prompts else ScoreSettings),
                "tokenizer",
                None,
            ),
            is_raw=self._settings.raw_prompts
            or (bool(names) and _continues_text(lineage.settings_of(GenerateSettings))),
            by_advantage=bool(advantages and ESTIMATORS[advantages.estimator].decoupled),
            graders=_graders(score) if score and names else (),
            source_reward=dict(score.source_reward) if score else {},
            of_prompts=of_prompts,
            template_variables=template_variables(lineage.settings_of(GenerateSettings)),
        )
        run, marked = (
            run_of(rows.pipeline),
            not of_prompts and lineage.marking and lineage.marking.id,
        )

        def choose(batch: pa.RecordBatch, name: str) -> Iterator[Outcome]:
            # The filter may come later in the graph, and has given its bounds when this runs.
            rates = run.demands.passes[marked].pass_rates if marked else None
            return export_in_parts(batch, name, replace(context, pass_rates=rates))

        for name in names:
            infer_schema(rows, partial(export_batch, name=name, context=context))
            chosen = run_step(rows.batches, name, each(partial(choose, name=name)), STATISTICS_TAGS)
            records = records.plus(chosen).plus(Records(exports=({name: chosen.kept},)))
        lineage = lineage.after(self._settings, exports=(*lineage.exports, *names))
        if lineage.settings_of(SplitSettings):
            lineage = lineage.after(split_exports=(*lineage.split_exports, *names))
        return Rows(rows.batches, records, lineage)

    def _with_passes(self, rows: Rows) -> Rows:
        rows = with_passes(rows, self._temp_dir)
        for name in self._settings.export:
            flag = export_named(name).threshold
            if flag and getattr(self._settings, flag) is None:
                needs = f"--export {name} needs --{flag} X, the least reward of a good rollout"
                return requiring_passes(rows, needs)
        return rows


class ExportRollouts(_Export):
    """Has `WriteShards` also write the groups that reach this point, in a trainer's form.

    It changes no row. The command puts `verl` and `flow_grpo` after `DropUniformGroups`, and the
    others before it, so that they see every scored rollout. That filter's bounds on the pass rate
    hold for an export wherever it stands.

    Args:
        settings: the formats, and their thresholds.
        temp_dir: where the rows of a plain PCollection are put into their groups.

    Example:
        scored | ExportRollouts(ExportSettings(export=["sft", "dpo"])) | ... | WriteShards("out")
    """

    kind = Kind.ROLLOUT


class ExportPrompts(_Export):
    """Has `WriteShards` also write the prompts that reach this point, as `verl` or `flow_grpo`.

    Args:
        settings: the formats.

    Example:
        prompts | ExportPrompts(ExportSettings(export="flow_grpo")) | WriteShards("out")
    """

    kind = Kind.PROMPT

    def __init__(self, settings: ExportSettings) -> None:
        super().__init__(settings)


def _continues_text(how: GenerateSettings | None) -> bool:
    """Tells whether a generator took text as it is, as a model without a chat template does."""
    if not how or not how.generator or how.raw_prompts or how.is_server:
        return bool(how and how.raw_prompts)
    return not load_tokenizer(how.tokenizer or how.generator).chat_template


def _graders(settings: ScoreSettings) -> tuple[str, ...]:
    rewards = (parse_reward(s) if isinstance(s, str) else None for _, s in settings.specs())
    return tuple(r.target if r else "" for r in rewards if not r or isinstance(r, CalledReward))
