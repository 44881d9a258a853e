"""Runs a job, watches it, and leaves nothing behind however it ends."""

import contextlib
import json
import re
import threading
from typing import Any, TextIO

import apache_beam as beam
import psutil

from rollsift.errors import RunError, UserError
from rollsift.pipelines import graph
from rollsift.pipelines.beam_options import beam_options, is_local
from rollsift.pipelines.job import PROMPTS, Job
from rollsift.pipelines.lease import Lease
from rollsift.pipelines.progress import Progress
from rollsift.pipelines.resuming import describe, resume_or_begin
from rollsift.transforms.core.monitor import MONITOR
from rollsift.transforms.core.options import check
from rollsift.transforms.formats.output_folder import OutputFolder, read_manifest
from rollsift.transforms.formats.saved_work import SavedWork
from rollsift.transforms.rewards import pools
from rollsift.transforms.rewards.budget import OVER_BUDGET

_POLL = 0.1
_TIME_TO_STOP = 5.0
# A worker in another process reports an exception as the text of its traceback.
_REPORTED = re.compile(r".*rollsift\.errors\.(UserError|RunError): (.*?) \[while running", re.S)


def launch(job: Job, stderr: TextIO) -> dict[str, Any]:
    """Returns the manifest."""
    options = beam_options(job.beam_flags, job.config())
    source = "prompts" if job.command == PROMPTS else "rollouts"
    for name in (source, "output"):
        check(getattr(job.files, name), f"rollsift {job.command} needs --{name}")
    if job.select.device == "cuda" and is_local(options):
        from rollsift.transforms.core.kernel import choose_device

        choose_device(job.select.device)
    MONITOR.reset()
    try:
        pipeline = beam.Pipeline(options=options)
    except (ValueError, ImportError) as error:
        raise UserError(f"Beam refuses its flags: {error}") from None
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
            print("rollsift: resuming, with the scores that were saved", file=stderr)
        _run(pipeline, Progress(stderr), lease, is_local(options))
    except BaseException as error:
        if not saved.saved_files():
            saved.discard()
        elif isinstance(error, RunError) and OVER_BUDGET in str(error):
            saved.give_up()
        folder.clean_up(also_root=not existed)
        raise
    folder.clean_up()
    manifest = read_manifest(folder.root)
    if manifest is None:
        raise RunError(f"the pipeline ended, but {folder.root} has no manifest")
    return manifest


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


def _run(pipeline: beam.Pipeline, progress: Progress, lease: Lease, local: bool) -> None:
    """The pipeline gets a thread, so that this one can answer Ctrl-C and the first failure."""
    ended = threading.Event()
    others = set(psutil.Process().children())
    # The local runner does all its work in `run`. The others submit the job there, and start a
    # job server, which they can do only from the main thread.
    submitted = None if local else pipeline.run()

    def work() -> None:
        try:
            (submitted or pipeline.run()).wait_until_finish()
        except BaseException as error:
            MONITOR.fail(error)
        finally:
            ended.set()

    threading.Thread(target=work, name="rollsift-pipeline", daemon=True).start()
    try:
        with progress:
            while not ended.wait(_POLL) and not MONITOR.failure:
                progress.show()
                lease.renew()
        if MONITOR.failure:
            raise _explain(MONITOR.failure)
    except BaseException:
        MONITOR.stopping.set()
        if submitted and not ended.is_set():
            with contextlib.suppress(Exception):  # its job server may be gone already
                submitted.cancel()
        with contextlib.suppress(OSError):  # saving the last scores, perhaps to a full disk
            pools.stop_all()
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


def _explain(error: BaseException) -> BaseException:
    if reported := _REPORTED.match(str(error)):
        kind, message = reported.groups()
        return (UserError if kind == "UserError" else RunError)(message)
    return error
