"""Runs a job, watches it, and leaves nothing behind however it ends."""

import contextlib
import json
import threading
import time
from collections.abc import Callable
from typing import Any, TextIO

import apache_beam as beam
import psutil
from apache_beam.options.pipeline_options import PipelineOptions

from rollsift.errors import RunError, UserError
from rollsift.machine import choose_device
from rollsift.output.folder import OutputFolder
from rollsift.pipelines import graph
from rollsift.pipelines.job import PROMPTS, Job
from rollsift.pipelines.lease import Lease
from rollsift.pipelines.progress import Progress
from rollsift.pipelines.resuming import describe, resume_or_begin
from rollsift.pipelines.runners.failures import explain, says_ended
from rollsift.pipelines.runners.options import (
    beam_options,
    is_dry_run,
    is_local,
    prepare_for_cluster,
    saved_as,
)
from rollsift.pipelines.runners.submission import Submission
from rollsift.readers.sources import entries_of
from rollsift.redaction import redact
from rollsift.rewards.budget import is_over_budget
from rollsift.rewards.pool import shared
from rollsift.rewards.reward import models_of, servers_of
from rollsift.run_state import MONITOR
from rollsift.storage.manifest_file import read_manifest
from rollsift.storage.paths import StoragePath
from rollsift.storage.saved_work import SavedWork
from rollsift.transforms.engine.cluster import FLINK, Workers

_POLL = 0.2
_TIME_TO_STOP = 5.0


class LeftRunning(RunError):
    """The launcher stops watching a job that goes on, so nothing may be cleaned up."""

    def __init__(self, job: Submission, cause: BaseException) -> None:
        interrupted = isinstance(cause, KeyboardInterrupt)
        why = "interrupted" if interrupted else f"lost sight of the job ({explain(cause)})"
        super().__init__(
            f"{why}, but {job} {'goes' if job.id else 'may go'} on, and writes the manifest when "
            "it is done. To stop it, cancel it there"
        )


def launch(job: Job, stderr: TextIO) -> dict[str, Any] | None:
    """Returns the manifest, or None if Beam's flags ask for the job to be built and not run."""
    options = _checked_options(job)
    MONITOR.reset()
    try:
        pipeline = beam.Pipeline(options=options)
    except (ValueError, ImportError) as error:
        raise UserError(f"Beam refuses its flags: {error}") from None
    if is_dry_run(options):
        graph.build(pipeline, job)
        pipeline.run()
        print("rollsift: the job can be built; a dry run submits nothing", file=stderr)
        return None
    if manifest := _finish_cleaning_up(job):
        return manifest
    built = graph.build(pipeline, job)
    folder, saved = built.folder, built.saved
    existed, lease = folder.root.exists(), Lease(folder)
    lease.take()
    try:
        for dead in folder.work_of_others():
            dead.remove()
        if resume_or_begin(saved, describe(job, built.files, built.reward_code)):
            print("rollsift: resuming, with the results that were saved", file=stderr)
        if path := saved_as(options):
            pipeline.run().wait_until_finish()
            folder.clean_up()
            print(f"rollsift: wrote the job to {redact(path)}, and did not run it", file=stderr)
            return None
        if submission := Submission.planned(options):
            _submit(pipeline, submission, folder.work, lease, stderr)
        else:
            _run(pipeline, Progress(stderr), lease, is_local(options))
    except LeftRunning:
        raise
    except BaseException as raised:
        failure = explain(raised)
        if not saved.saved_files():
            saved.discard()
        elif is_over_budget(failure):
            saved.give_up()
        folder.clean_up(also_root=not existed)
        if failure is raised:
            raise
        raise failure from raised
    folder.clean_up()
    manifest = read_manifest(folder.root)
    if manifest is None:
        raise RunError(f"the pipeline ended, but {folder.root} has no manifest")
    return manifest


def _checked_options(job: Job) -> PipelineOptions:
    options = beam_options(job.beam_flags, job.config())
    job.check_sources()
    files = [
        *(("--prompts", entry) for entry in entries_of(job.files.prompts or [])),
        *(("--rollouts", entry) for entry in entries_of(job.files.rollouts or [])),
        ("--output", job.files.output),
    ]
    prepare_for_cluster(options, job.beam_flags, [url for _, url in files])
    workers = Workers.of(options)
    models, servers = models_of(job.score), servers_of(job.score)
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


def _finish_cleaning_up(job: Job) -> dict[str, Any] | None:
    """The manifest, if this very job was killed between writing that and removing its work."""
    folder = OutputFolder(job.files.output)
    if job.write.overwrite or not (folder.work_of_others() or folder.saved.exists()):
        return None
    Lease(folder).check_no_other()
    manifest = read_manifest(folder.root)
    if not manifest or manifest["config"] != json.loads(json.dumps(job.config())):
        return None
    if (SavedWork(folder.saved).job() or {}).get("overwrite"):  # that is another job's work
        return None
    folder.finish()
    return manifest


def _submit(
    pipeline: beam.Pipeline, job: Submission, work: StoragePath, lease: Lease, stderr: TextIO
) -> None:
    """Watches a job that does not need this process, and leaves it alone until it has ended."""
    job.note_in(work)
    try:
        result = pipeline.run()
    except KeyboardInterrupt as error:
        raise LeftRunning(job, error) from error
    try:
        ended = _in_background(result.wait_until_finish)
        while not job.id and not ended.is_set():
            job = job.identified(result)
            time.sleep(0 if job.id else 2 * _POLL)
        if job.id:
            job.note_in(work)
            print(f"rollsift: submitted {redact(str(job))}", file=stderr)
        progress = Progress(stderr)
        with progress:
            while not ended.wait(_POLL):
                progress.show()
                lease.renew()
    except (KeyboardInterrupt, OSError) as error:
        raise LeftRunning(job, error) from error
    if MONITOR.failure:
        # Flink's job server reports a broken connection to the cluster as a failed job.
        in_doubt = job.kind == FLINK or not says_ended(MONITOR.failure)
        if job.id and in_doubt and job.is_running() is not False:
            raise LeftRunning(job, MONITOR.failure) from MONITOR.failure
        MONITOR.failure.add_note(job.first_failure() or "")
        raise MONITOR.failure


def _in_background(wait: Callable[[], object]) -> threading.Event:
    """The event is set when `wait` has ended. A failure goes to the monitor."""
    ended = threading.Event()

    def work() -> None:
        try:
            wait()
        except BaseException as error:
            MONITOR.fail(error)
        finally:
            ended.set()

    threading.Thread(target=work, name="rollsift-pipeline", daemon=True).start()
    return ended


def _run(pipeline: beam.Pipeline, progress: Progress, lease: Lease, local: bool) -> None:
    """The pipeline gets a thread, so that this one can answer Ctrl-C and the first failure."""
    others = set(psutil.Process().children())
    # The local runner does all its work in `run`. The others submit the job there, and start a
    # job server, which they can do only from the main thread.
    submitted = None if local else pipeline.run()
    ended = _in_background(lambda: (submitted or pipeline.run()).wait_until_finish())
    try:
        with progress:
            while not ended.wait(_POLL) and not MONITOR.failure:
                progress.show()
                lease.renew()
        if MONITOR.failure:
            raise MONITOR.failure
    except BaseException:
        MONITOR.stopping.set()
        if submitted and not ended.is_set():
            with contextlib.suppress(Exception):  # its job server may be gone already
                submitted.cancel()
        with contextlib.suppress(OSError):  # saving the last scores, perhaps to a full disk
            shared.stop_all()
        _end_children(others)
        MONITOR.wait_until_idle(_TIME_TO_STOP)
        if ended.wait(_TIME_TO_STOP):
            MONITOR.stopping.clear()
        raise


def _end_children(spared: set[psutil.Process]) -> None:
    """Ends Beam's worker processes. Their reward processes notice, and end by themselves."""
    for child in set(psutil.Process().children()) - spared:
        with contextlib.suppress(psutil.Error):
            theirs = child.children(recursive=True)
            workers = [p for p in (child, *theirs) if "sdk_worker_main" in " ".join(p.cmdline())]
            for worker in workers:
                worker.kill()
            psutil.wait_procs([p for p in theirs if p not in workers], _TIME_TO_STOP)
