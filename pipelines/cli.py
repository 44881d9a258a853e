"""The rollsift command."""

import contextlib
import logging
import os
import signal
import sys
import threading
import time
import traceback
import warnings
from collections.abc import Iterator, Sequence

from rollsift.errors import RunError, UserError
from rollsift.pipelines.arguments import parse_job
from rollsift.pipelines.summary import printable, summarise
from rollsift.transforms.core.redaction import redact

_INTERRUPTED = 130


def main(argv: Sequence[str] | None = None) -> int:
    """Runs the command, and returns its exit status."""
    began = time.monotonic()
    debug = bool(os.environ.get("ROLLSIFT_DEBUG"))
    try:
        job = parse_job(sys.argv[1:] if argv is None else argv)
        with _terminate_as_interrupt(), contextlib.nullcontext() if debug else _without_noise():
            from rollsift.pipelines.launch import launch  # Beam takes over a second to import

            manifest = launch(job)
    except KeyboardInterrupt:
        _say("interrupted; no output was written")
        return _INTERRUPTED
    except (UserError, RunError, OSError) as error:
        if debug:
            traceback.print_exc()
        _say(f"error: {error}")
        return 2 if isinstance(error, UserError) else 1
    with contextlib.suppress(BrokenPipeError):
        print(summarise(manifest, redact(job.files.output), time.monotonic() - began), flush=True)
    for warning in manifest["warnings"]:
        _say(f"warning: {warning}")
    return 0


def _say(message: str) -> None:
    print(f"rollsift: {printable(redact(message))}", file=sys.stderr, flush=True)


@contextlib.contextmanager
def _without_noise() -> Iterator[None]:
    """Beam logs each error several times over, with tracebacks; rollsift says it once."""
    os.environ.setdefault("GRPC_VERBOSITY", "NONE")
    before = logging.root.manager.disable
    logging.disable(logging.CRITICAL)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            yield
    finally:
        logging.disable(before)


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
