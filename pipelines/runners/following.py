"""Starts a pipeline and follows it to its end, here or on a cluster."""

import contextlib
import threading
import time
from collections.abc import Callable
from typing import TextIO

import apache_beam as beam
import psutil

from rollsift.errors import RunError
from rollsift.pipelines.progress import Progress
from rollsift.pipelines.runners.failures import explain, says_ended
from rollsift.pipelines.runners.options import is_local
from rollsift.pipelines.runners.submission import Submission
from rollsift.pipelines.runners.worker_process import Reports, command_for, is_worker
from rollsift.redaction import printable, redact
from rollsift.run_state import RunState
from rollsift.storage.paths import StoragePath
from rollsift.transforms.engine.cluster import FLINK
from rollsift.transforms.engine.step import run_of
from rollsift.transforms.engine.workarounds import skip_idle_workers, watch_workers

_POLL = 0.2
_TIME_TO_STOP = 5.0


class LeftRunning(RunError):
    """The launcher has stopped watching a job that goes on, so nothing may be cleaned up."""

    def __init__(self, job: Submission, cause: BaseException) -> None:
        interrupted = isinstance(cause, KeyboardInterrupt)
        why = "interrupted" if interrupted else f"lost sight of the job ({explain(cause)})"
        super().__init__(
            f"{why}, but {job} {'goes' if job.id else 'may go'} on, and writes the manifest when "
            "it is done. To stop it, cancel it there"
        )


def follow(
    pipeline: beam.Pipeline, work: StoragePath, meanwhile: Callable[[], None], stderr: TextIO
) -> None:
    """Runs a pipeline to its end, and raises its first failure.

    `meanwhile` is called a few times a second.
    """
    if submission := Submission.planned(pipeline.options):
        _on_a_cluster(pipeline, submission, work, meanwhile, stderr)
    else:
        _here(pipeline, meanwhile, stderr)


def _on_a_cluster(
    pipeline: beam.Pipeline,
    job: Submission,
    work: StoragePath,
    meanwhile: Callable[[], None],
    stderr: TextIO,
) -> None:
    """Watches a job that does not need this process, and leaves it alone until it has ended."""
    job.note_in(work)
    run = run_of(pipeline)
    try:
        result = pipeline.run()
    except KeyboardInterrupt as error:
        raise LeftRunning(job, error) from error
    try:
        ended = _in_background(result.wait_until_finish, run)
        while not job.id and not ended.is_set():
            job = job.identified(result)
            time.sleep(0 if job.id else 2 * _POLL)
        if job.id:
            job.note_in(work)
            print(f"rollsift: submitted {printable(redact(str(job)))}", file=stderr)
        with Progress(run, stderr) as progress:
            while not ended.wait(_POLL):
                progress.show()
                meanwhile()
    except (KeyboardInterrupt, OSError) as error:
        raise LeftRunning(job, error) from error
    if run.failure:
        # Flink's job server reports a broken connection to the cluster as a failed job.
        in_doubt = job.kind == FLINK or not says_ended(run.failure)
        if job.id and in_doubt and job.is_running() is not False:
            raise LeftRunning(job, run.failure) from run.failure
        run.failure.add_note(job.first_failure() or "")
        raise run.failure


def _here(pipeline: beam.Pipeline, meanwhile: Callable[[], None], stderr: TextIO) -> None:
    """Runs a pipeline that ends with this process.

    The pipeline gets a thread, so that this one can answer Ctrl-C and the first failure.
    """
    run = run_of(pipeline)
    watch_workers(pipeline, run, command_for(run, pipeline.local_tempdir))
    reports = Reports(run, pipeline.local_tempdir)
    skip_idle_workers(pipeline)
    # The local runner does all its work in `run`. The others only submit the job there.
    submitted = None if is_local(pipeline.options) else pipeline.run()
    ended = _in_background(lambda: (submitted or pipeline.run()).wait_until_finish(), run)
    try:
        with Progress(run, stderr) as progress:
            while not ended.wait(_POLL) and not run.failure:
                reports.read()
                progress.show()
                meanwhile()
        if run.failure:
            raise run.failure
    except BaseException:
        with contextlib.suppress(OSError):  # saving the last scores, perhaps to a full disk
            run.close()
        if submitted and not ended.is_set():
            with contextlib.suppress(Exception):  # its job server may be gone already
                submitted.cancel()
        had_processes = _end_workers(run)
        run.wait_until_idle(_TIME_TO_STOP)
        if not had_processes:  # for which the runner may wait for ever
            ended.wait(_TIME_TO_STOP)
        raise


def _in_background(wait: Callable[[], object], run: RunState) -> threading.Event:
    """Calls `wait` in a thread, and returns an event that is set when it has ended."""
    ended = threading.Event()

    def work() -> None:
        try:
            wait()
        except BaseException as error:
            run.fail(error)
        finally:
            ended.set()

    threading.Thread(target=work, name="rollsift-pipeline", daemon=True).start()
    return ended


def _end_workers(run: RunState) -> bool:
    """Ends Beam's worker processes, if it has any. Their reward processes end by themselves."""
    workers: list[psutil.Process] = []
    theirs: list[psutil.Process] = []
    for process in psutil.Process().children(recursive=True):
        with contextlib.suppress(psutil.Error):
            if run.id in process.environ().get("PIPELINE_OPTIONS", ""):
                (workers if is_worker(process.cmdline()) else theirs).append(process)
    for end in (psutil.Process.terminate, psutil.Process.kill):  # first they may save their scores
        for worker in workers:
            with contextlib.suppress(psutil.Error):
                end(worker)
        psutil.wait_procs(workers, _TIME_TO_STOP)
    psutil.wait_procs(theirs, _TIME_TO_STOP)
    return bool(workers)
