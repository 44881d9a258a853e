"""The pipeline. Building it checks everything that can be checked before any work."""

from dataclasses import replace
from functools import partial
from typing import NamedTuple

import apache_beam as beam

from rollsift.errors import UserError
from rollsift.pipelines.job import RUN, Job
from rollsift.transforms import (
    ComputeAdvantages,
    DropUniformGroups,
    EncodePrompts,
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
from rollsift.transforms.core import columns
from rollsift.transforms.core.drawing import own_group_keys
from rollsift.transforms.core.monitor import MONITOR
from rollsift.transforms.core.tokenizer import load_tokenizer
from rollsift.transforms.encode import ArrangePrompts
from rollsift.transforms.export import ExportPrompts, ExportRollouts
from rollsift.transforms.formats.output_folder import OutputFolder
from rollsift.transforms.formats.saved_work import SavedWork
from rollsift.transforms.formats.sources import SourceFile, entries_of
from rollsift.transforms.formats.storage import Place
from rollsift.transforms.generate import GenerateGroups
from rollsift.transforms.generation.generator import Generator
from rollsift.transforms.refill import SampleInRounds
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
    if job.generate.generator:
        rows = _generated(pipeline | reads[0], job, score, saved, work)
    elif job.files.rollouts:
        sides = pipeline | reads[-1]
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
    rows | write
    return Built(write.folder, saved, [f for r in reads for f in r.plan.files], score.plan.code())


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
    generator = Generator(job.generate, job.group.group_size, saved)
    how = replace(job.encode, tokenizer=job.generate.policy_tokenizer)
    encode = partial(EncodePrompts, as_chat=not job.generate.raw_prompts, temp_dir=work)
    # Where prompts are counted, those that would share a group go first, and use up no place.
    distinct = ArrangePrompts(work, own_group_keys)
    if job.filter.target_groups:
        only_order = PromptSettings(dedupe=how.dedupe, shuffle=how.shuffle, seed=how.seed)
        prompts = prompts | distinct | encode(how if how.num_prompts else only_order)
        return prompts | SampleInRounds(generator, how, score, job.filter, work)
    if how.num_prompts:
        prompts = prompts | distinct | encode(how)
    else:
        prompts = prompts | encode(how) | distinct
    return prompts | GenerateGroups(generator, work) | score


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
