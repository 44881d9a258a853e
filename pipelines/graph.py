"""The pipeline. Building it checks everything that can be checked before any work."""

from dataclasses import replace
from typing import NamedTuple

import apache_beam as beam

from rollsift.errors import UserError
from rollsift.pipelines.job import Job
from rollsift.transforms import (
    ComputeAdvantages,
    DropUniformGroups,
    GroupRolloutsByPrompt,
    ReadKoalaPrompts,
    ReadRollouts,
    ScoreRollouts,
    SelectTopBottomK,
    WriteShards,
)
from rollsift.transforms.core.monitor import MONITOR
from rollsift.transforms.export import ExportPrompts, ExportRollouts
from rollsift.transforms.formats.output_folder import OutputFolder
from rollsift.transforms.formats.saved_work import SavedWork
from rollsift.transforms.formats.sources import SourceFile, entries_of
from rollsift.transforms.formats.storage import Place
from rollsift.transforms.rewards.tokenizer import load_tokenizer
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
    score = ScoreRollouts(job.score, device=job.select.device)
    score.plan.store = saved
    sides = tuple(pipeline | read for read in reads)
    rows = sides if len(sides) > 1 else sides[0]
    if job.files.rollouts:
        rows = (
            rows
            | GroupRolloutsByPrompt(job.group, temp_dir=work)
            | score
            | ComputeAdvantages(job.advantages, temp_dir=work)
            | SurveyRollouts()
            | ExportRollouts(job.export)
            | DropUniformGroups(job.filter, temp_dir=work)
            | ExportPrompts(job.export)
            | SelectTopBottomK(job.select)
        )
    rows | write
    return Built(write.folder, saved, [f for r in reads for f in r.plan.files], score.plan.code())


def _reads(job: Job, output: OutputFolder) -> list[ReadKoalaPrompts | ReadRollouts]:
    named = ((ReadKoalaPrompts, job.files.prompts), (ReadRollouts, job.files.rollouts))
    sources = [(read, source) for read, source in named if source]
    output.check_not_a_source(
        Place.of(entry) for _, source in sources for entry in entries_of(source)
    )
    settings = job.read
    if job.score.tokenizer and settings.pad_token_id is None:
        settings = replace(settings, pad_token_id=load_tokenizer(job.score.tokenizer).pad_token_id)
    reads = [read(source, settings, joined=len(sources) > 1) for read, source in sources]
    files = [file for read in reads for file in read.plan.files]
    output.check_not_a_source(file.place for file in files)
    for flag, complaint in reads[0].plan.absent.items():
        if all(flag in read.plan.absent for read in reads):
            raise UserError(complaint)
    MONITOR.expect("reading", sum(file.size for file in files))
    return reads
