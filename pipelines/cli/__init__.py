"""The rollsift command: a thin caller of the Python interface, in a process of its own."""

import contextlib
import os
import signal
import sys
import time
import traceback
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, NoReturn, TextIO

from rollsift.errors import RunError, UserError
from rollsift.pipelines import own_process
from rollsift.pipelines.api import execute
from rollsift.pipelines.audit import audit_of
from rollsift.pipelines.cli import looking
from rollsift.pipelines.cli.arguments import COMPARE, SHOW, VIEW, parse_job, parse_looking
from rollsift.pipelines.job import AUDIT, Job
from rollsift.pipelines.quiet import is_debugging, quiet_beam
from rollsift.redaction import printable, redact

if TYPE_CHECKING:
    from rollsift.pipelines.result import Result

_INTERRUPTED = 130


def command() -> NoReturn:
    """Runs the command as a process of its own, and exits.

    It alone changes what belongs to the process.
    """
    own_process.tune()
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    own_process.leave(main(sys.argv[1:], _divert_stderr(), _import_for))


def _import_for(job: Job) -> None:
    # For a URL among its own flags, Beam may need the connectors that would be left out.
    if not any("://" in flag for flag in job.beam_flags):
        with quiet_beam():
            own_process.import_lightly()


def _divert_stderr() -> TextIO:
    """Silences standard error, and returns the real stream.

    Beam's worker processes and gRPC would each print every error.
    """
    stderr = os.fdopen(os.dup(2), "w", buffering=1, errors="backslashreplace")
    if not is_debugging():
        with open(os.devnull, "wb") as nowhere:
            os.dup2(nowhere.fileno(), 2)
    return stderr


def _print(text: str) -> None:
    with contextlib.suppress(BrokenPipeError):
        encoding = sys.stdout.encoding or "utf-8"  # A StringIO has none.
        print(text.encode(encoding, "backslashreplace").decode(encoding), flush=True)


def main(
    argv: Sequence[str],
    stderr: TextIO | None = None,
    prepare: Callable[[Job], None] = lambda _: None,
) -> int:
    """Runs a command line within this process, and returns its exit status."""
    stderr, began = stderr or sys.stderr, time.monotonic()

    def say(message: str) -> None:
        print(f"rollsift: {printable(redact(message))}", file=stderr)

    def run(job: Job) -> "Result":
        prepare(job)
        if manifest := (result := execute(job, stderr)).manifest:
            from rollsift.output.summary import summarise  # with Arrow, which --help does without

            _print(summarise(manifest, redact(job.files.output), time.monotonic() - began))
            for warning in manifest["warnings"]:
                say(f"warning: {warning}")
        return result

    def run_quietly(job: Job) -> "Result":
        prepare(job)
        from rollsift.output.run_warnings import ONE_ROLLOUT_EACH

        for warning in (result := execute(job, stderr)).manifest.get("warnings", ()):
            if warning != ONE_ROLLOUT_EACH:  # a comparison has no use for advantages
                say(f"warning: {warning}")
        return result

    try:
        if SHOW in argv[:1]:
            _print(looking.show(*parse_looking(argv)))
        elif VIEW in argv[:1]:
            looking.view(*parse_looking(argv), run, _print)
        elif COMPARE in argv[:1]:
            looking.compare(*parse_looking(argv), run_quietly, _print)
        elif (job := parse_job(argv)).command == AUDIT:
            _print(repr(found := audit_of(job)))
            return 0 if found.passed else 1
        else:
            run(job)
    except KeyboardInterrupt:
        say("interrupted; with --resume, the same command goes on from here")
        return _INTERRUPTED
    except Exception as error:
        if isinstance(error.__cause__, KeyboardInterrupt):  # and the job goes on elsewhere
            say(str(error))
            return _INTERRUPTED
        if is_debugging():
            stderr.write(printable(traceback.format_exc()))
        if isinstance(error, UserError | RunError | OSError):
            say(f"error: {error}")
        else:
            last_line = str(error).strip().rpartition("\n")[2]
            say(f"error: {type(error).__name__}: {last_line} (ROLLSIFT_DEBUG=1 shows more)")
        return 2 if isinstance(error, UserError) else 1
    return 0
