"""Runs a job, watches it, and leaves nothing behind however it ends."""

import contextlib
import re
import threading
from typing import Any, TextIO

import apache_beam as beam
import psutil

from rollsift.errors import RunError, UserError
from rollsift.pipelines import graph
from rollsift.pipelines.beam_options import beam_options, is_local
from rollsift.pipelines.job import PROMPTS, Job
from rollsift.pipelines.progress import Progress
from rollsift.transforms.core.monitor import MONITOR
from rollsift.transforms.core.options import check
from rollsift.transforms.formats.output_folder import OutputFolder, read_manifest
from rollsift.transforms.rewards import pools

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
    folder = graph.build(pipeline, job)
    _run(pipeline, folder, Progress(stderr), local=is_local(options))
    manifest = read_manifest(folder.root)
    if manifest is None:
        raise RunError(f"the pipeline ended, but {folder.root} has no manifest")
    return manifest


def _run(pipeline: beam.Pipeline, folder: OutputFolder, progress: Progress, local: bool) -> None:
    """The pipeline gets a thread, so that this one can answer Ctrl-C and the first failure."""
    ended = threading.Event()

    def work() -> None:
        try:
            pipeline.run().wait_until_finish()
        except BaseException as error:
            MONITOR.fail(error)
        finally:
            ended.set()

    others = set(psutil.Process().children())
    existed = folder.root.exists()
    folder.clean_up()
    threading.Thread(target=work, name="rollsift-pipeline", daemon=True).start()
    try:
        with progress:
            while not ended.wait(_POLL) and not MONITOR.failure:
                progress.show()
        if MONITOR.failure:
            raise _explain(MONITOR.failure)
    except BaseException:
        MONITOR.stopping.set()
        pools.stop_all()
        _end_children(others)
        MONITOR.wait_until_idle(_TIME_TO_STOP)
        ended.wait(_TIME_TO_STOP if local else 0)
        if local or ended.is_set():  # a cluster's job may go on, and still need its files
            folder.clean_up(also_root=not existed)
        if ended.is_set():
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
