"""The pipeline. Building it checks everything that can be checked before any work."""

from dataclasses import replace
from functools import partial

import apache_beam as beam

from rollsift.curation.sampling import own_group_keys
from rollsift.generation.generator import Generator
from rollsift.pipelines.job import PROMPTS, Job
from rollsift.pipelines.parts import Parts
from rollsift.transforms import (
    ComputeAdvantages,
    DropUniformGroups,
    EncodePrompts,
    GroupRolloutsByPrompt,
    PromptSettings,
    Rows,
    SelectTopBottomK,
)
from rollsift.transforms.encode import ArrangePrompts
from rollsift.transforms.engine.late_text import FetchText, LeaveText
from rollsift.transforms.export import ExportPrompts, ExportRollouts
from rollsift.transforms.generate import GenerateGroups
from rollsift.transforms.refill import SampleInRounds
from rollsift.transforms.survey import SurveyRollouts


def build(pipeline: beam.Pipeline, job: Job) -> Parts:
    parts = Parts(job)
    work = parts.folder.work
    if job.command == PROMPTS:
        pipeline | parts.read_prompts | EncodePrompts(job.encode, temp_dir=work) | parts.write
        return parts
    if job.generate.generator:
        scored = _generate_and_score(pipeline | parts.read_prompts, job, parts)
    else:
        rows = pipeline | parts.read_rollouts
        if parts.text_left_in:
            rows |= LeaveText(job.group)
        if parts.read_prompts:
            rows = pipeline | parts.read_prompts | EncodePrompts(job.encode, temp_dir=work), rows
        scored = rows | GroupRolloutsByPrompt(job.group, temp_dir=work) | parts.score
    exports = parts.export_context()
    kept = (
        scored
        | ComputeAdvantages(job.advantages, temp_dir=work)
        | SurveyRollouts()
        | ExportRollouts(exports, parts.folder)
        | DropUniformGroups(job.filter, temp_dir=work)
        | ExportPrompts(exports, parts.folder)
        | SelectTopBottomK(job.select)
    )
    if parts.text_left_in:
        kept |= FetchText(parts.text_left_in, job.write.keep_order, work)
    kept | parts.write
    return parts


def _generate_and_score(prompts: Rows, job: Job, parts: Parts) -> Rows:
    work, generator = parts.folder.work, Generator(job.generate, job.group.group_size, parts.saved)
    how = replace(job.encode, tokenizer=job.generate.policy_tokenizer)
    encode = partial(EncodePrompts, as_chat=not job.generate.raw_prompts, temp_dir=work)
    # Where prompts are counted, those that would share a group go first, and use up no place.
    distinct = ArrangePrompts(work, own_group_keys)
    if job.filter.target_groups:
        only_order = PromptSettings(dedupe=how.dedupe, shuffle=how.shuffle, seed=how.seed)
        prompts = prompts | distinct | encode(how if how.num_prompts else only_order)
        return prompts | SampleInRounds(generator, how, parts.score, job.filter, work)
    if how.num_prompts:
        prompts = prompts | distinct | encode(how)
    else:
        prompts = prompts | encode(how) | distinct
    return prompts | GenerateGroups(generator, work) | parts.score
