"""The pipeline. Building it checks everything that can be checked before any work."""

from dataclasses import replace
from functools import partial
from typing import NamedTuple

import apache_beam as beam
import pyarrow as pa

from rollsift.errors import UserError
from rollsift.pipelines.job import RUN, Job
from rollsift.transforms import (
    ComputeAdvantages,
    DropUniformGroups,
    EncodePrompts,
    GenerateRollouts,
    GroupRolloutsByPrompt,
    PromptSettings,
    ReadKoalaPrompts,
    ReadRollouts,
    Rows,
    ScoreRollouts,
    ScoreSettings,
    SelectTopBottomK,
    WriteShards,
)
from rollsift.transforms.core import columns, fields
from rollsift.transforms.core.drawing import own_group_keys
from rollsift.transforms.core.monitor import MONITOR
from rollsift.transforms.core.stand_ins import TEXTS
from rollsift.transforms.core.tokenizer import load_tokenizer
from rollsift.transforms.encode import ArrangePrompts
from rollsift.transforms.export import ExportPrompts, ExportRollouts
from rollsift.transforms.formats.output_folder import OutputFolder
from rollsift.transforms.formats.plan import SourcePlan
from rollsift.transforms.formats.rereading import is_worth_rereading
from rollsift.transforms.formats.saved_work import SavedWork
from rollsift.transforms.formats.sources import SourceFile, entries_of
from rollsift.transforms.formats.storage import Place
from rollsift.transforms.late_text import FetchText, LeaveText
from rollsift.transforms.refill import SampleInRounds
from rollsift.transforms.rewards.spec import Form
from rollsift.transforms.survey import SurveyRollouts


class Built(NamedTuple):
    """What the launcher needs to know about a pipeline."""

    folder: OutputFolder
    saved: SavedWork
    files: list[SourceFile]
    reward_code: dict[str, str]


def build(pipeline: beam.Pipeline, job: Job) -> Built:
    write = WriteShards(job.files.output, job.write, config=job.config())
    work, saved = write.folder.work, SavedWork(write.folder.saved, job.score.max_failure_rate)
    reads = _reads(job, write.folder)
    score = ScoreRollouts(_scoring(job, reads[0]), device=job.select.device)
    score.plan.store = saved
    late = False
    if job.generate.generator:
        rows = _generated(pipeline | reads[0], job, score, saved, work)
    elif job.files.rollouts:
        sides = pipeline | reads[-1]
        if late := _can_leave_text(job, reads[-1].plan, score):
            sides |= LeaveText(job.group)
        if job.files.prompts:
            sides = pipeline | reads[0] | EncodePrompts(job.encode, temp_dir=work), sides
        rows = sides | GroupRolloutsByPrompt(job.group, temp_dir=work) | score
    else:
        rows = pipeline | reads[0] | EncodePrompts(job.encode, temp_dir=work)
    if job.command == RUN:
        rows = (
            rows
            | ComputeAdvantages(job.advantages, temp_dir=work)
            | SurveyRollouts()
            | ExportRollouts(job.export)
            | DropUniformGroups(job.filter, temp_dir=work)
            | ExportPrompts(job.export)
            | SelectTopBottomK(job.select)
        )
    if late:
        rows |= FetchText(reads[-1].plan, job.write.keep_order, work)
    rows | write
    return Built(write.folder, saved, [f for r in reads for f in r.plan.files], score.plan.code())


def _can_leave_text(job: Job, source: SourcePlan, score: ScoreRollouts) -> bool:
    if job.files.prompts or job.export.export or job.score.num_examine:
        return False
    if not is_worth_rereading(source):
        return False
    rewards = score.plan.rewards(columns.empty_batch(source.schema))
    if any(reward.form not in (Form.COLUMN, Form.VECTOR) for reward in rewards):
        return False
    named = [job.filter.filter_metric or "", *(reward.target for reward in rewards)]
    return not fields.find_any(pa.schema(map(source.schema.field, TEXTS)), named)


def _scoring(job: Job, read: ReadKoalaPrompts | ReadRollouts) -> ScoreSettings:
    """A score that is stored with a prompt says nothing about a response that is yet to be made."""
    if job.score.reward or not job.generate.generator:
        return job.score
    if columns.DATA_SOURCE not in read.plan.schema.names:
        raise UserError(
            "--generator needs --reward, as math or FILE.py:FUNCTION, or prompts with a data source"
        )
    return replace(job.score, reward=("auto",))


def _generated(
    prompts: Rows, job: Job, score: ScoreRollouts, saved: SavedWork, work: Place
) -> Rows:
    generate = GenerateRollouts(job.generate, group_size=job.group.group_size, temp_dir=work)
    generate.generator.store = saved
    how = replace(job.encode, tokenizer=job.generate.policy_tokenizer)
    encode = partial(EncodePrompts, as_chat=not job.generate.raw_prompts, temp_dir=work)
    if how.num_prompts or job.filter.target_groups:
        # Prompts that would share a group go first, so that they use up no place.
        prompts = prompts | ArrangePrompts(own_group_keys, None, work)
    if not job.filter.target_groups:
        return prompts | encode(how) | generate | score
    only_order = PromptSettings(dedupe=how.dedupe, shuffle=how.shuffle, seed=how.seed)
    prompts = prompts | encode(how if how.num_prompts else only_order)
    return prompts | SampleInRounds(generate.generator, how, score, job.filter, work)


def _reads(job: Job, output: OutputFolder) -> list[ReadKoalaPrompts | ReadRollouts]:
    named = ((ReadKoalaPrompts, job.files.prompts), (ReadRollouts, job.files.rollouts))
    sources = [(read, source) for read, source in named if source]
    output.check_not_a_source(
        Place.of(entry) for _, source in sources for entry in entries_of(source)
    )
    settings = job.read
    if job.encode.tokenizer and settings.pad_token_id is None:
        settings = replace(settings, pad_token_id=load_tokenizer(job.encode.tokenizer).pad_token_id)
    reads = [read(source, settings, joined=len(sources) > 1) for read, source in sources]
    files = [file for read in reads for file in read.plan.files]
    output.check_not_a_source(file.place for file in files)
    for flag, complaint in reads[0].plan.absent.items():
        if all(flag in read.plan.absent for read in reads):
            raise UserError(complaint)
    MONITOR.expect("reading", sum(file.size for file in files))
    return reads
