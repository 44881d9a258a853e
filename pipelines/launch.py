"""Builds a job and runs it in its folder, and leaves nothing behind however it ends."""

import contextlib
import json
import os
import shutil
import tempfile
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any, TextIO

import apache_beam as beam
import xxhash
from apache_beam.options.pipeline_options import PipelineOptions

from rollsift.cache.checkpoint import Checkpoint, cache_of, check_nothing_is_stale
from rollsift.cache.folder import Source, is_being_replaced, stopped_run
from rollsift.errors import RunError, UserError
from rollsift.machine import choose_device
from rollsift.output.folder import OutputFolder
from rollsift.pipelines import graph
from rollsift.pipelines.job import PROMPTS, Job
from rollsift.pipelines.lease import Lease
from rollsift.pipelines.runners.failures import explain
from rollsift.pipelines.runners.following import LeftRunning, follow
from rollsift.pipelines.runners.local import configure_workers
from rollsift.pipelines.runners.options import (
    beam_options,
    is_dry_run,
    is_local,
    prepare_for_cluster,
    saved_as,
)
from rollsift.redaction import printable, redact
from rollsift.rewards.plan import reach_of
from rollsift.settings.flags import check
from rollsift.storage.manifest_file import Manifest, read_manifest
from rollsift.storage.paths import StoragePath
from rollsift.transforms import WriteShards
from rollsift.transforms.engine.cluster import Workers
from rollsift.transforms.engine.step import run_of
from rollsift.transforms.engine.workarounds import leaving_nothing

_CHANGE_NO_RESULT = {
    "output",
    "resume",
    "overwrite",
    "temp_dir",
    "num_processes",
    "http_concurrency",
}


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
    finished = _finished_run(job)
    settings = replace(job.write, overwrite=True) if finished else job.write
    write = WriteShards(job.files.output, settings, config=job.config(), temp_dir=temp_dir)
    folder, checkpoint = write.folder, _checkpoint(job, write.folder)
    is_new, lease = not folder.root.exists(), Lease(folder)
    try:
        graph.build(pipeline, job, write, checkpoint)
        if finished:
            _check_unchanged(finished["versions"], write)
            if not is_dry_run(options):
                lease.take()
                folder.finish()  # it may have been killed before its clean-up
            print("rollsift: this run had finished, and is not made again", file=stderr)
            return finished
        if is_local(options):
            configure_workers(pipeline, job)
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
        cache = cache_of(checkpoint, run_of(pipeline).id)
        if note := _about_saved_work(job, cache.own):
            print(f"rollsift: {note}", file=stderr)
        cache.discard_stopped_runs()
        return _run(pipeline, folder, lease, stderr)
    except LeftRunning:
        lease.release()
        raise
    except BaseException as raised:
        folder.clean_up(also_root=is_new)
        if (failure := explain(raised)) is raised:
            raise
        raise failure from raised


def _checkpoint(job: Job, folder: OutputFolder) -> Checkpoint:
    """Returns where the job saves its work, and which earlier work it takes.

    Raises if a stopped run's work may be stale, and the flags do not say what to do with it.
    """
    resume, overwrite, reuse = job.files.resume, job.write.overwrite, job.files.reuse
    names_itself = folder.root.identity in (StoragePath.of(each).identity for each in reuse)
    if not (resume or overwrite or names_itself):
        Lease(folder).check_no_other()  # a live run has not stopped
        if job.saves_work:
            check_nothing_is_stale(stopped_run(folder.root), "--resume", "--overwrite")
    return Checkpoint(job.files.output, resume=resume, overwrite=overwrite, reuse=reuse)


def _about_saved_work(job: Job, own: Source) -> str | None:
    if not job.saves_work:
        is_there = Source(own.root).has_work()
        return "this removes the rollouts and scores that are saved in the output" * is_there
    if stopped_run(own.root).has_work():
        if own.only_run:
            return "starting afresh: --overwrite without --resume discards a stopped run's work"
        return "resuming, with the saved results that still match"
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


def _finished_run(job: Job) -> Manifest | None:
    """Returns the manifest that --resume finds in the output. Raises if its flags are others."""
    folder = OutputFolder(job.files.output)
    if not job.files.resume or job.write.overwrite or not (manifest := read_manifest(folder.root)):
        return None
    Lease(folder).check_no_other()
    check(
        not is_being_replaced(folder.root),
        f"{folder.root} holds a finished run, and the work of a stopped one that was to replace "
        "it. Give --overwrite --resume to go on with that, or --overwrite to start afresh",
    )
    config, then = json.loads(json.dumps(job.config())), manifest["config"]
    for name in sorted(config.keys() - _CHANGE_NO_RESULT):
        check(
            name not in then or then[name] == config[name],
            _another_job(folder, f"with another --{name}"),
        )
    check(config.keys() == then.keys(), _another_job(folder, "of another command or release"))
    return manifest


def _check_unchanged(then: dict[str, Any], write: WriteShards) -> None:
    """Raises unless a finished run had the files and the rewards that this job has."""
    now, folder = write.versions, write.folder
    for path in sorted({*then["files"], *now["files"]}):
        is_same = (version := now["files"].get(path)) and version == then["files"].get(path)
        check(is_same, _another_job(folder, f"from before {path} may have changed"))
    check(then["rewards"] == now["rewards"], _another_job(folder, "from before a reward changed"))


def _another_job(folder: OutputFolder, how: str) -> str:
    return (
        f"{folder.root} holds a finished run {how}. Give --overwrite to replace it, or choose "
        f"another --output. With either, --reuse {folder.root} takes the work that still matches"
    )


@contextlib.contextmanager
def scratch(
    output: OutputFolder, temp_dir: str | None, on_cluster: bool
) -> Iterator[StoragePath | None]:
    """Makes the local folder in which a run's rows wait. None stands for the output itself.

    It lies in `temp_dir`, or for a remote output in the system's.
    """
    if on_cluster or (output.root.is_local and not temp_dir):
        yield None
        return
    parent = StoragePath.of(temp_dir or tempfile.gettempdir())
    if not parent.is_local:
        raise UserError(f"--temp_dir is a folder on this machine, and not {parent}")
    try:
        os.makedirs(parent.path, exist_ok=True)
        folder = tempfile.mkdtemp(prefix=_prefix(output), dir=parent.path)
    except OSError as error:
        raise UserError(f"--temp_dir {parent} cannot be written: {error.strerror}") from None
    try:
        yield StoragePath.of(folder)
    finally:
        shutil.rmtree(folder, ignore_errors=True)


def remove_leftovers(output: OutputFolder, own: StoragePath | None) -> None:
    """Removes the local folders of killed runs on this output.

    Only the holder of its lease may call this.
    """
    if not own:
        return
    for folder in Path(own.path).parent.glob(f"{_prefix(output)}*"):
        if folder.name != own.name:
            shutil.rmtree(folder, ignore_errors=True)


def _prefix(output: OutputFolder) -> str:
    return f"rollsift-{xxhash.xxh3_64_hexdigest(os.fsencode(str(output.root)))}-"
