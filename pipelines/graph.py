"""The pipeline, of the public transforms. Building it checks all that can be checked early."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial

import apache_beam as beam

from rollsift import transforms as t
from rollsift.curation.conditions import Condition
from rollsift.curation.mixing import Mixer
from rollsift.curation.ordering import Orderer
from rollsift.curation.tokenizer import load_tokenizer
from rollsift.curation.units import GROUP_FIGURES
from rollsift.data.fields import normalise
from rollsift.output.exports.export import export_named
from rollsift.output.folder import OutputFolder
from rollsift.pipelines.job import PROMPTS, Job
from rollsift.readers.frames import StagedFile
from rollsift.settings.read import each_source
from rollsift.storage.paths import StoragePath
from rollsift.transforms.engine.repartition import TempDir
from rollsift.transforms.engine.rows import with_lineage
from rollsift.transforms.engine.stage import Stage
from rollsift.transforms.history import without_history_bounds


def build(pipeline: beam.Pipeline, job: Job, write: t.WriteShards, saved: t.Checkpoint) -> None:
    job, work = _left_to_the_mix(job), write.temp_dir
    read = {name: pipeline | reader for name, reader in _readers(job, write.folder, saved).items()}
    if each_source(job.files.history):
        side = "prompts" if "prompts" in read else "rollouts"
        read[side] |= t.AddHistory(job.files.history, job.read, prompts=job.encode, temp_dir=work)
    where = _Conditions(job, work)
    sample, split = t.TakeSample(job.sample, temp_dir=work), t.SplitRows(job.split, temp_dir=work)
    order = t.OrderRows(job.order, temp_dir=work)
    if job.command == PROMPTS:
        prompts, encode = _curated(job, read["prompts"] | where.all(), work)
        exports = t.ExportPrompts(job.export)
        prompts = (
            prompts | t.EncodePrompts(encode, temp_dir=work) | t.MixRows(job.mix, temp_dir=work)
        )
        prompts | sample | split | order | exports | write
        return

    group = partial(t.GroupRolloutsByPrompt, job.group, temp_dir=work)
    score = t.ScoreRollouts(job.score, device=job.select.device, checkpoint=saved, temp_dir=work)
    # With a generator, --num_prompts counts the prompts that it is given.
    mix = replace(job.mix, num_prompts=None) if job.generate.generator else job.mix
    later: list[Stage] = [
        t.ComputeAdvantages(job.advantages, temp_dir=work),
        split,
        *_exports(job, work, after_filter=False),
        t.DropUniformGroups(job.filter, temp_dir=work),
        t.MixRows(mix, temp_dir=work),
        order,
        *_exports(job, work, after_filter=True),
        t.SelectTopBottomK(job.select),
        write,
    ]
    if "prompts" not in read:
        # A quota counts rows, and the rest judge a group's prompt.
        quotas = t.CurateSettings(max_per=job.curate.max_per, best_by=job.curate.best_by)
        rows = read["rollouts"] | where.all() | "Quotas" >> t.CuratePrompts(quotas, temp_dir=work)
        alike = t.CuratePrompts(replace(job.curate, max_per={}), temp_dir=work)
        if not (job.group.group_size or job.curate.drops_rows or job.sample.sample):
            rows = score.grade_first(rows)
        rows = rows | group() | alike | sample | score
    else:
        prompts, encode = _curated(job, where.that_fit(read["prompts"], "prompts"), work)
        if not job.generate.generator:
            prompts |= t.EncodePrompts(encode, temp_dir=work)
            rows = (prompts, where.that_fit(read["rollouts"], "rollouts")) | group()
            rows = rows | where.all() | sample | score
        elif job.filter.target_groups:
            generate = _generate(job, encode, work, saved)
            rows = prompts | t.SampleInRounds(generate, score, job.filter, keep=where.all())
        elif job.generate.early_stop is not None:
            generate, whole = _generate(job, encode, work, saved), _needs_whole_groups(job)
            rows = prompts | t.SampleWithEarlyStop(
                generate, score, job.filter, keep=where.all(), complete=whole
            )
        else:
            rows = prompts | _generate(job, encode, work, saved) | where.all() | score
    rows = with_lineage(rows, job.filter)  # whose metric decides a pass
    for stage in later:
        rows |= stage


class _Conditions:
    """Those of --where that have not been applied. Each goes to the first rows with its columns."""

    def __init__(self, job: Job, work: TempDir) -> None:
        self._left, self._work = list(job.where.where), work

    def that_fit(self, rows: t.Rows, label: str) -> t.Rows:
        fitting = [text for text in self._left if Condition(text).fits(rows.schema)]
        self._left = [text for text in self._left if text not in fitting]
        return rows | f"Filter {label}" >> self._keeping(fitting)

    def all(self) -> t.FilterRows:
        return self._keeping(self._left)

    def _keeping(self, conditions: list[str]) -> t.FilterRows:
        return t.FilterRows(t.WhereSettings(where=conditions), temp_dir=self._work)


def _left_to_the_mix(job: Job) -> Job:
    """Takes from the earlier stages the sizes, and a --best_by of groups, that --mix applies."""
    if not job.mix.mix:
        return job
    of_groups = job.command != PROMPTS and normalise(job.mix.best_by or "") in GROUP_FIGURES
    best_by = None if of_groups else job.mix.best_by
    is_plain = job.generate.generator and not _mixes_prompts(job)
    return replace(
        job,
        curate=replace(job.curate, best_by=best_by),
        encode=replace(
            job.encode, best_by=best_by, num_prompts=job.mix.num_prompts if is_plain else None
        ),
        filter=replace(job.filter, target_groups=None),
    )


def _mixes_prompts(job: Job) -> bool:
    """Returns whether --mix chooses a generator's prompts, which it cannot by a group's figure."""
    field = job.mix.mix and job.mix.num_prompts and Mixer(job.mix).field
    return bool(field) and normalise(str(field)) not in GROUP_FIGURES


def _needs_whole_groups(job: Job) -> bool:
    """Returns whether a later stage reads the kept groups' responses or figures."""
    names = [*Orderer(job.order).names, *(Mixer(job.mix).names if job.mix.mix else ())]
    has_responses = any(not export_named(name).of_prompts for name in job.export.export)
    return has_responses or any(normalise(name) in GROUP_FIGURES for name in names)


def _curated(job: Job, prompts: t.Rows, work: TempDir) -> tuple[t.Rows, t.PromptSettings]:
    """Returns the curated prompts, and the settings that remain to be applied.

    A plain duplicate goes first, so that it uses up no quota.
    """
    encode, curate = job.encode, t.CuratePrompts(job.curate, temp_dir=work)
    if encode.dedupe and job.curate.drops_rows:
        early = t.PromptSettings(dedupe=True, best_by=encode.best_by)
        prompts |= "Dedupe" >> t.EncodePrompts(early, temp_dir=work)
        encode = replace(encode, dedupe=False)
    return prompts | curate, encode


def _generate(
    job: Job, encode: t.PromptSettings, work: TempDir, saved: t.Checkpoint
) -> t.GenerateRollouts:
    size = job.group.group_size
    return t.GenerateRollouts(
        job.generate,
        group_size=size,
        prompts=encode,
        checkpoint=saved,
        sample=job.sample,
        mix=replace(job.mix, best_by=encode.best_by) if _mixes_prompts(job) else None,
        temp_dir=work,
    )


def _readers(job: Job, output: OutputFolder, saved: t.Checkpoint) -> Mapping[str, Stage]:
    sources, settings = job.files.given(), job.read
    output.check_not_a_source(StoragePath.of(url) for _, url in job.source_urls())
    if job.encode.tokenizer and settings.pad_token_id is None:
        settings = replace(settings, pad_token_id=load_tokenizer(job.encode.tokenizer).pad_token_id)
    if each_source(job.files.history):
        settings = without_history_bounds(settings)
    kinds = {"prompts": t.ReadKoalaPrompts, "rollouts": t.ReadRollouts}
    readers = {
        name: kinds[name](
            source,
            settings,
            joined=len(sources) > 1,
            temp_dir=output.work,
            limits=job.score,
            checkpoint=saved,
        )
        for name, source in sources.items()
    }
    files = (file for reader in readers.values() for file in reader.plan.files)
    output.check_not_a_source(file.location for file in files if not isinstance(file, StagedFile))
    return readers


def _exports(job: Job, work: TempDir, after_filter: bool) -> list[Stage]:
    names = [name for name in job.export.export if export_named(name).after_filter == after_filter]
    return [t.ExportRollouts(job.export.only(names), temp_dir=work)] if names else []
