"""The rollsift command."""

import atexit
import contextlib
import ctypes
import gc
import io
import os
import platform
import signal
import sys
import threading
import time
import traceback
from collections.abc import Iterator, Sequence
from typing import NoReturn, TextIO

from rollsift.data.sizes import MB
from rollsift.errors import RunError, UserError
from rollsift.output.summary import printable, summarise
from rollsift.pipelines.cli.arguments import parse_job
from rollsift.redaction import redact

_INTERRUPTED = 130
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3


def command() -> NoReturn:
    """The entry point of the process."""
    _tune_memory()
    status = _run(sys.argv[1:], _divert_stderr())
    atexit._run_exitfuncs()  # by which Beam stops a job server that it started
    # Unloading Beam and torch takes a second, and a cancelled worker thread could hold it up.
    os._exit(status)


def _tune_memory() -> None:
    gc.set_threshold(10_000, 20, 20)  # by default it searches a bucket's results over and over
    # glibc would give each block's memory back, and the kernel clear it again for the next.
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_M_MMAP_THRESHOLD, 32 * MB)
        mallopt(_M_TRIM_THRESHOLD, 128 * MB)


def main(argv: Sequence[str]) -> int:
    """Runs the command within this process, and returns its exit status."""
    with _divert_stderr() as stderr:
        try:
            with contextlib.redirect_stderr(stderr if _debugging() else io.StringIO()):
                return _run(argv, stderr)
        finally:
            os.dup2(stderr.fileno(), 2)


def _debugging() -> bool:
    return bool(os.environ.get("ROLLSIFT_DEBUG"))


def _divert_stderr() -> TextIO:
    """Beam, its worker processes and gRPC each print every error. Returns the real stream."""
    stderr = os.fdopen(os.dup(2), "w", buffering=1, errors="backslashreplace")
    if not _debugging():
        with open(os.devnull, "wb") as nowhere:
            os.dup2(nowhere.fileno(), 2)
    return stderr


def _run(argv: Sequence[str], stderr: TextIO) -> int:
    def say(message: str) -> None:
        print(f"rollsift: {printable(redact(message))}", file=stderr)

    began = time.monotonic()
    try:
        job = parse_job(argv)
        with _terminate_as_interrupt():
            with _without_collecting():
                from rollsift.pipelines.launch import launch  # Beam takes a second to import

            manifest = launch(job, stderr)
        if manifest is None:
            return 0
        with contextlib.suppress(BrokenPipeError):
            summary = summarise(manifest, redact(job.files.output), time.monotonic() - began)
            encoding = sys.stdout.encoding
            print(summary.encode(encoding, "backslashreplace").decode(encoding), flush=True)
    except KeyboardInterrupt:
        say("interrupted; the same command goes on from here")
        return _INTERRUPTED
    except Exception as error:
        if isinstance(error.__cause__, KeyboardInterrupt):  # and the job goes on elsewhere
            say(str(error))
            return _INTERRUPTED
        if _debugging():
            traceback.print_exc(file=stderr)
        if isinstance(error, UserError | RunError | OSError):
            say(f"error: {error}")
        else:
            last_line = str(error).strip().rpartition("\n")[2]
            say(f"error: {type(error).__name__}: {last_line} (ROLLSIFT_DEBUG=1 shows more)")
        return 2 if isinstance(error, UserError) else 1
    for warning in manifest["warnings"]:
        say(f"warning: {warning}")
    return 0


@contextlib.contextmanager
def _without_collecting() -> Iterator[None]:
    """Imports make many objects and no garbage."""
    gc.disable()
    try:
        yield
    finally:
        gc.enable()


@contextlib.contextmanager
def _terminate_as_interrupt() -> Iterator[None]:
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    before = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, before)
