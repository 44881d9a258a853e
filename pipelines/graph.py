"""The pipeline, of the public transforms. Building it checks all that can be checked early."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial

import apache_beam as beam

from rollsift import transforms as t
from rollsift.curation.tokenizer import load_tokenizer
from rollsift.output.exports.export import export_named
from rollsift.output.folder import OutputFolder
from rollsift.pipelines.job import PROMPTS, Job
from rollsift.readers.frames import StagedFile
from rollsift.storage.paths import StoragePath
from rollsift.transforms.engine.repartition import TempDir
from rollsift.transforms.engine.stage import Stage


def build(pipeline: beam.Pipeline, job: Job, write: t.WriteShards, saved: t.Checkpoint) -> None:
    work = write.temp_dir
    sample = t.TakeSample(job.sample, temp_dir=work)
    read = {name: pipeline | reader for name, reader in _readers(job, write.folder).items()}
    if job.command == PROMPTS:
        read["prompts"] | t.EncodePrompts(job.encode, temp_dir=work) | sample | write
        return

    group = partial(t.GroupRolloutsByPrompt, job.group, temp_dir=work)
    score = t.ScoreRollouts(job.score, device=job.select.device, checkpoint=saved, temp_dir=work)
    later: list[Stage] = [
        t.ComputeAdvantages(job.advantages, temp_dir=work),
        *_exports(job, work, after_filter=False),
        t.DropUniformGroups(job.filter, temp_dir=work),
        *_exports(job, work, after_filter=True),
        t.SelectTopBottomK(job.select),
        write,
    ]
    if job.generate.generator and job.filter.target_groups:
        rows = read["prompts"] | t.SampleInRounds(_generate(job, work, saved), score, job.filter)
    elif job.generate.generator:
        rows = read["prompts"] | _generate(job, work, saved) | score
    elif "prompts" in read:
        prompts = read["prompts"] | t.EncodePrompts(job.encode, temp_dir=work)
        rows = (prompts, read["rollouts"]) | group() | sample | score
    else:
        needs_text = any(stage.reads_text(read["rollouts"].schema) for stage in (score, *later))
        rows = read["rollouts"] | group(defer_text=not needs_text) | sample | score
    for stage in later:
        rows |= stage


def _generate(job: Job, work: TempDir, saved: t.Checkpoint) -> t.GenerateRollouts:
    size = job.group.group_size
    return t.GenerateRollouts(
        job.generate,
        group_size=size,
        prompts=job.encode,
        checkpoint=saved,
        sample=job.sample,
        temp_dir=work,
    )


def _readers(job: Job, output: OutputFolder) -> Mapping[str, Stage]:
    sources, settings = job.files.sources(), job.read
    output.check_not_a_source(StoragePath.of(url) for _, url in job.files.source_urls())
    if job.encode.tokenizer and settings.pad_token_id is None:
        settings = replace(settings, pad_token_id=load_tokenizer(job.encode.tokenizer).pad_token_id)
    kinds = {"prompts": t.ReadKoalaPrompts, "rollouts": t.ReadRollouts}
    readers = {
        name: kinds[name](source, settings, joined=len(sources) > 1, temp_dir=output.work)
        for name, source in sources.items()
    }
    files = (file for reader in readers.values() for file in reader.plan.files)
    output.check_not_a_source(file.location for file in files if not isinstance(file, StagedFile))
    return readers


def _exports(job: Job, work: TempDir, after_filter: bool) -> list[Stage]:
    names = [name for name in job.export.export if export_named(name).after_filter == after_filter]
    return [t.ExportRollouts(job.export.only(names), temp_dir=work)] if names else []
