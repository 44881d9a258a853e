"""A worker process of a local run: Beam's own, which also tells the launcher how it is doing."""

import contextlib
import os
import pickle
import shlex
import signal
import sys
import threading
from pathlib import Path
from typing import NoReturn

from rollsift.pipelines import own_process
from rollsift.pipelines.quiet import quiet_beam
from rollsift.run_state import RunState

_POLL = 0.2
_REPORT = ".report"
# The launcher's own path, so that both import the same rollsift and the same libraries.
_START = f"import sys; sys.path[:] = sys.argv[3:]; from {__name__} import main; main()"


def command_for(run: RunState, folder: str) -> str:
    """Returns the shell command that starts a worker process, which reports into the folder."""
    path = [os.path.abspath(entry) for entry in sys.path]
    return shlex.join(["exec", sys.executable, "-P", "-c", _START, run.id, folder, *path])


def is_worker(command: list[str]) -> bool:
    return _START in command


def main() -> NoReturn:
    run, launcher = RunState(sys.argv[1]), os.getppid()
    # Ctrl-C is the launcher's to answer, which it does with SIGTERM.
    signal.signal(signal.SIGINT, lambda *_: None)
    # Beam would send its warnings about a cluster's folders to the caller's log.
    del os.environ["LOGGING_API_SERVICE_DESCRIPTOR"]
    own_process.tune()
    has_finished = threading.Event()
    with quiet_beam():  # to the very end, since Beam logs the work that closing cuts short
        with contextlib.suppress(KeyboardInterrupt):
            _serve(run, launcher, has_finished)
        with contextlib.suppress(OSError):  # saving the last scores, perhaps to a full disk
            run.close()
        own_process.leave(0 if has_finished.is_set() else 1)


def _serve(run: RunState, launcher: int, has_finished: threading.Event) -> None:
    own_process.import_lightly()
    from apache_beam.runners.worker import sdk_worker_main

    def work() -> None:
        sdk_worker_main.main(None)
        has_finished.set()

    signal.signal(signal.SIGTERM, signal.default_int_handler)
    (worker := threading.Thread(target=work, daemon=True)).start()
    while worker.is_alive() and os.getppid() == launcher:
        _write_report(run, Path(sys.argv[2], f"{os.getpid()}{_REPORT}"))
        worker.join(_POLL)


def _write_report(run: RunState, report: Path) -> None:
    """Writes the worker's progress and failure for the launcher.

    A failure that cannot be sent still arrives through Beam, when its stage has ended.
    """
    with contextlib.suppress(Exception):
        state = pickle.dumps((dict(run.done), dict(run.expected), run.activity, run.failure))
        pickle.loads(state)
        (draft := report.with_suffix(".draft")).write_bytes(state)
        draft.replace(report)


class Reports:
    """Carries the workers' progress and first failure into the launcher's own state."""

    def __init__(self, run: RunState, folder: str) -> None:
        self._run, self._folder = run, Path(folder)
        self._seen: dict[Path, dict[str, float]] = {}

    def read(self) -> None:
        with contextlib.suppress(OSError):  # Beam removes the folder when the run ends
            for report in self._folder.glob(f"*{_REPORT}"):
                self._take(report)

    def _take(self, report: Path) -> None:
        done, expected, latest, failure = pickle.loads(report.read_bytes())
        before, self._seen[report] = self._seen.get(report, {}), done
        for activity, total in expected.items():
            self._run.expect(activity, max(total, self._run.expected.get(activity, 0)))
        for activity in sorted(done, key=lambda name: name == latest):
            if more := done[activity] - before.get(activity, 0):
                self._run.advance(activity, more)
        if failure:
            self._run.fail(failure)
