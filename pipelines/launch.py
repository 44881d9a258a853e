"""Builds a job and runs it in its folder, and leaves nothing behind however it ends."""

import contextlib
import json
from dataclasses import replace
from typing import TextIO

import apache_beam as beam
from apache_beam.options.pipeline_options import PipelineOptions

from rollsift.cache.checkpoint import Checkpoint, cache_of
from rollsift.cache.folder import Source, has_unfinished_work, is_being_replaced
from rollsift.errors import RunError, UserError
from rollsift.machine import choose_device
from rollsift.output.folder import OutputFolder
from rollsift.pipelines import graph
from rollsift.pipelines.job import PROMPTS, Job
from rollsift.pipelines.lease import Lease
from rollsift.pipelines.runners.failures import explain
from rollsift.pipelines.runners.following import LeftRunning, follow
from rollsift.pipelines.runners.local import staff
from rollsift.pipelines.runners.options import (
    beam_options,
    is_dry_run,
    is_local,
    prepare_for_cluster,
    saved_as,
)
from rollsift.pipelines.scratch import remove_leftovers, scratch
from rollsift.redaction import printable, redact
from rollsift.rewards.plan import reach_of
from rollsift.settings.read import is_paths
from rollsift.storage.manifest_file import Manifest, read_manifest
from rollsift.storage.paths import StoragePath
from rollsift.transforms import WriteShards
from rollsift.transforms.engine.cluster import Workers
from rollsift.transforms.engine.step import run_of
from rollsift.transforms.engine.workarounds import leaving_nothing


def launch(job: Job, stderr: TextIO) -> Manifest | None:
    """Returns the manifest, or None if Beam's flags ask for the job to be built and not run."""
    options = _checked_options(job)
    try:
        pipeline = beam.Pipeline(options=options)
    except (ValueError, ImportError) as error:
        raise UserError(f"Beam refuses its flags: {error}") from None
    output, on_cluster = OutputFolder(job.files.output), Workers.of(options).have_a_shuffle
    with (
        scratch(output, job.files.temp_dir, on_cluster) as temp_dir,
        leaving_nothing(pipeline),
        contextlib.closing(run_of(pipeline)),
    ):
        return _build_and_run(pipeline, job, temp_dir, stderr)


def _build_and_run(
    pipeline: beam.Pipeline, job: Job, temp_dir: StoragePath | None, stderr: TextIO
) -> Manifest | None:
    options = pipeline.options
    if not is_dry_run(options) and (manifest := _finish_cleaning_up(job)):
        print("rollsift: this run had finished, and is not made again", file=stderr)
        return manifest
    write = WriteShards(job.files.output, job.write, config=job.config(), temp_dir=temp_dir)
    folder = write.folder
    checkpoint = Checkpoint(job.files.output, overwrite=job.write.overwrite, reuse=job.files.reuse)
    is_new, lease = not folder.root.exists(), Lease(folder)
    try:
        graph.build(pipeline, job, write, checkpoint)
        if is_local(options):
            staff(pipeline, job)
        if is_dry_run(options):
            pipeline.run()
            folder.withdraw(also_root=is_new)
            print("rollsift: the job can be built; a dry run submits nothing", file=stderr)
            return None
        lease.take()
    except BaseException:
        folder.withdraw(also_root=is_new)
        raise
    try:
        for dead in folder.work_of_others():
            dead.remove()
        remove_leftovers(folder, temp_dir)
        if note := _about_saved_work(job, checkpoint):
            print(f"rollsift: {note}", file=stderr)
        return _run(pipeline, folder, lease, stderr)
    except LeftRunning:
        lease.release()
        raise
    except BaseException as raised:
        folder.clean_up(also_root=is_new)
        if (failure := explain(raised)) is raised:
            raise
        raise failure from raised


def _about_saved_work(job: Job, checkpoint: Checkpoint) -> str | None:
    own = cache_of(checkpoint).own
    if job.command == PROMPTS:
        is_there = Source(own.root).has_work()
        return "this removes the rollouts and scores that are saved in the output" * is_there
    if replace(own, finished=False).has_work():
        return "resuming, with the saved results that still match, as --reuse would take them"
    if not own.finished and Source(own.root).has_work():
        return (
            "--overwrite pays again for the rollouts and scores that are saved in the output, and "
            f"removes them at the end. --reuse {printable(str(own.root))} takes those that match"
        )
    return None


def _run(
    pipeline: beam.Pipeline, folder: OutputFolder, lease: Lease, stderr: TextIO
) -> Manifest | None:
    if path := saved_as(pipeline.options):
        pipeline.run().wait_until_finish()
        folder.clean_up()
        print(f"rollsift: wrote the job to {redact(path)}, and did not run it", file=stderr)
        return None
    follow(pipeline, folder.work, lease.renew, stderr)
    folder.clean_up()
    if not (manifest := read_manifest(folder.root)):
        raise RunError(f"the pipeline ended, but {folder.root} has no manifest")
    return manifest


def _checked_options(job: Job) -> PipelineOptions:
    options = beam_options(job.beam_flags, job.config(), job.beam_values)
    job.check_sources()
    files = [*job.source_urls(), ("--output", job.files.output)]
    files += [("--reuse", folder) for folder in job.files.reuse]
    prepare_for_cluster(options, job.beam_flags, [url for _, url in files], job.beam_values)
    workers, (models, servers) = Workers.of(options), reach_of(job.score)
    if job.command == PROMPTS and job.encode.tokenizer:
        models.append(("--tokenizer", job.encode.tokenizer))
    if job.generate.generator:
        (servers if job.generate.is_server else models).append(
            ("--generator", job.generate.generator)
        )
    workers.check_reach(files, models, servers)
    if job.select.device == "cuda" and not workers.are_remote:
        choose_device(job.select.device)
    return options


def _finish_cleaning_up(job: Job) -> Manifest | None:
    """The manifest, if this very job was killed between writing that and removing its work."""
    folder = OutputFolder(job.files.output)
    if job.write.overwrite or not (folder.work_of_others() or has_unfinished_work(folder.root)):
        return None
    Lease(folder).check_no_other()
    manifest = read_manifest(folder.root)
    if not manifest or manifest["config"] != json.loads(json.dumps(job.config())):
        return None
    # A manifest has only the names of frames and functions, and no secrets. All may differ by now.
    if "***" in json.dumps(job.config()):
        return None
    by_name = all(map(is_paths, job.files.sources().values()))
    if not by_name or not all(isinstance(spec, str) for _, spec in job.score.specs()):
        return None
    if is_being_replaced(folder.root):  # that is another job's work
        return None
    folder.finish()
    return manifest
