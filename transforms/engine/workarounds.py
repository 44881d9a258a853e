"""Where Beam 2.77 to 2.79 lose data, waste time or change the process, and the way round each."""

import contextlib
import functools
import importlib
import random
import shutil
import sys
import threading
import weakref
from collections.abc import Iterator, Mapping
from itertools import chain, repeat
from types import SimpleNamespace
from typing import Any

import apache_beam as beam
import psutil
from apache_beam.options.pipeline_options import DebugOptions, DirectOptions, PipelineOptions
from apache_beam.portability import python_urns
from apache_beam.runners.portability.fn_api_runner import fn_runner, worker_handlers
from apache_beam.runners.portability.job_server import StopOnExitJobServer
from apache_beam.runners.worker import opcounters, sdk_worker
from apache_beam.typehints.decorators import IOTypeHints
from apache_beam.utils.interactive_utils import alter_label_if_ipython, is_in_ipython

from rollsift.errors import RunError
from rollsift.run_state import Cancelled, RunState

# DirectRunner first tries to download Prism. This is the same engine without that.
LOCAL_RUNNER = "FnApiRunner"
_JOB_NAME = "beam:option:job_name:v1"
# Each run with worker processes, and the command that starts each. None stands for a thread.
_WATCHED: weakref.WeakKeyDictionary[RunState, Iterator[str | None]] = weakref.WeakKeyDictionary()

# With threads, the local runner flushes each output once a second without locking out the thread
# that writes to it, and loses what is written meanwhile. A batch job needs no such flush.
worker_handlers.DATA_BUFFER_TIME_LIMIT_MS = 0

# A worker logs each failure, and also prints it, past any logging setting.
sdk_worker.print = lambda *_, **__: None

# Its counters sample elements with the global generator, which would shift a seeded script.
opcounters.random = random.Random()

# Beam searches every method of a DoFn for state and timers, a dozen times for each step. In the
# one that wraps a plain function, only that function can ask for any.
beam.transforms.core.CallableWrapperDoFn.__dir__ = lambda _: ["process"]


def _is_in_ipython() -> bool:
    """Returns whether IPython is running, without importing it as Beam would."""
    return "IPython" in sys.modules and is_in_ipython()


def _label_by_cell(transform: beam.PTransform, value: Any) -> None:
    """Lets Beam number labels by their notebook cell, but only in a user's own pipeline."""
    first = value
    while isinstance(first, tuple) and first:
        first = first[0]
    is_ours = isinstance(getattr(getattr(first, "pipeline", first), "options", None), CachedOptions)
    if not is_ours and _is_in_ipython() and _can_be_interactive():
        alter_label_if_ipython(transform, value)


@functools.cache
def _can_be_interactive() -> bool:
    """Returns whether Beam's support for notebooks can be imported. Beside pandas 3 it cannot."""
    with contextlib.suppress(Exception):
        return bool(
            importlib.import_module("apache_beam.runners.interactive.interactive_environment")
        )
    return False


beam.pipeline.alter_label_if_ipython = _label_by_cell
beam.pipeline.is_in_ipython = _is_in_ipython


class CachedOptions(PipelineOptions):
    """Pipeline options that remember their views.

    Beam asks for a view several times for each step, and would parse all the flags each time.
    """

    def view_as(self, cls: type) -> Any:
        views = self.__dict__.setdefault("_views", {})
        if cls not in views or views[cls]._all_options is not self._all_options:
            views[cls] = super().view_as(cls)
        return views[cls]


class UnexaminedDoFn(beam.DoFn):
    """Spares Beam the study of its methods, which is most of the time that a small graph takes."""

    def __dir__(self) -> list[str]:
        """Lists only `process`, since Beam searches every method for state and timers."""
        return ["process"]

    def default_type_hints(self) -> IOTypeHints:
        return IOTypeHints.empty()

    def infer_output_type(self, input_type: Any) -> Any:
        return beam.typehints.Any


class UnhintedTransform(beam.PTransform):
    """A transform that hides its annotations, lest Beam warn that `Rows` is no PCollection."""

    def default_type_hints(self) -> IOTypeHints:
        return IOTypeHints.empty()


@contextlib.contextmanager
def leaving_nothing(pipeline: beam.Pipeline) -> Iterator[None]:
    """Ends with the job server that the runner starts, and with the pipeline's temporary folder.

    Beam would keep the server until Python exits, and take over SIGINT, which only the main thread
    may. In a notebook it never removes the folder.
    """
    with contextlib.ExitStack() as stopping:
        stopping.callback(shutil.rmtree, pipeline.local_tempdir, ignore_errors=True)
        if usual := getattr(pipeline.runner, "default_job_server", None):

            def own(options: PipelineOptions) -> Any:
                options.view_as(DebugOptions).add_experiment("disable_prism_server_singleton")
                server = usual(options)
                if isinstance(server, StopOnExitJobServer):
                    server = server._job_server
                    stopping.callback(_stop, server)
                return server

            pipeline.runner.default_job_server = own
        yield


def _stop(server: Any) -> None:
    """Stops the job server and waits for its process, which Beam may kill and not wait for."""
    if started := server._server:
        processes = []
        for child in psutil.Process().children():
            with contextlib.suppress(psutil.Error):
                processes += [child] * (child.cmdline()[1:] == started._cmd[1:])
        server.stop()
        psutil.wait_procs(processes, 5)


def skip_idle_workers(pipeline: beam.Pipeline) -> None:
    """Has the local runner skip the workers that were dealt nothing.

    The local runner sets up every stage on every worker, though most stages have one element.
    """
    if usual := getattr(pipeline.runner, "_get_bundle_manager", None):

        def manager_for(context: Any) -> Any:
            manager = usual(context)
            if isinstance(manager, fn_runner.ParallelBundleManager):
                manager.__class__ = _BusyWorkersOnly
            return manager

        pipeline.runner._get_bundle_manager = manager_for


class _BusyWorkersOnly(fn_runner.ParallelBundleManager):
    """Gives a bundle to each worker that was dealt something, and to one if none was."""

    def process_bundle(self, inputs: Mapping[str, Any], *others: Any, **named: Any) -> Any:
        workers = self.bundle_context_manager.num_workers
        dealt = {name: buffer.partition(workers) for name, buffer in inputs.items()}
        busy = [n for n in range(workers) if any(any(hands[n]) for hands in dealt.values())] or [0]
        self._num_workers = len(busy)
        inputs = {
            name: SimpleNamespace(partition=lambda _, hands=hands: [hands[n] for n in busy])
            for name, hands in dealt.items()
        }
        return super().process_bundle(inputs, *others, **named)


def watch_workers(pipeline: beam.Pipeline, run: RunState, command: str) -> None:
    """Has the local runner start its worker processes by `command`, and watches them.

    The local runner cannot stop its worker processes, and may wait for ever on a dead one. This
    puts the run's id into their PIPELINE_OPTIONS variable, by which they can be found, and fails
    the run when one of them dies. The first of several workers is a thread of this process, which
    would otherwise hold its imports in memory and only wait.
    """
    if about := getattr(pipeline.runner, "_provision_info", None):
        about.provision_info.pipeline_options[_JOB_NAME] = run.id
        direct = pipeline.options.view_as(DirectOptions)
        if direct.direct_running_mode == "multi_processing":
            _WATCHED[run] = chain([None] * (direct.direct_num_workers > 1), repeat(command))


@worker_handlers.WorkerHandler.register_environment(python_urns.SUBPROCESS_SDK, bytes)
def _next_worker(usual: bytes, state: Any, about: Any, server: Any) -> Any:
    name = dict(about.provision_info.pipeline_options).get(_JOB_NAME)
    if not (run := next((run for run in list(_WATCHED) if run.id == name), None)):
        return worker_handlers.SubprocessSdkWorkerHandler(usual, state, about, server)
    if not (command := next(_WATCHED[run])):
        return worker_handlers.EmbeddedGrpcWorkerHandler(b"{}", state, about, server)
    return _WatchedProcess(run, command.encode(), state, about, server)


class _WatchedProcess(worker_handlers.SubprocessSdkWorkerHandler):
    """A worker process whose death fails its run."""

    def __init__(self, run: RunState, command: bytes, *others: Any) -> None:
        super().__init__(command, *others)
        self._run, self._command = run, command

    def start_worker(self) -> None:
        self.worker_thread = threading.Thread(name="run_worker", target=self._run_to_its_end)
        self.worker_thread.start()

    def _run_to_its_end(self) -> None:
        from apache_beam.runners.portability.local_job_service import SubprocessSdkWorker

        about = self.control_address, self.provision_info, self.worker_id
        try:
            self._run.check()  # one that started now would outlive the run
            SubprocessSdkWorker(self._command, *about).run()
        except Cancelled:
            pass
        except RuntimeError as error:
            self._run.fail(worker_died(str(error).rpartition(" ")[2]))


def worker_died(status: str = "") -> RunError:
    """Returns the error for a worker process that ended with this status.

    A shell gives 137 for a program that was killed.
    """
    how = "died" if not status else f"ended with status {status}"
    return RunError(
        f"one of Beam's worker processes {'was killed' if status in ('137', '-9') else how}, "
        "perhaps for lack of memory. With --resume the same command goes on from here, and takes "
        "less memory with fewer --direct_num_workers"
    )
