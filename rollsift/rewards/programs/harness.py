"""The first process in a sandbox. It starts the judge or the host, and ends with the worker.

This module and those it imports use only the standard library: rollsift is not in the sandbox.
"""

import json
import os
import signal
import sys
from typing import Any

from . import limits, wire


def main() -> None:
    line = sys.stdin.buffer.readline()
    if not line.endswith(b"\n"):
        return
    job = json.loads(line)
    sandboxed = job["sandboxed"]
    # Imported while the files are still readable, which they may not be to `nobody`.
    if job["role"] == "judge":
        from . import judge, remote
    else:
        from . import host
    sys.path[-1:] = job["site_packages"]

    scratch = None
    if sandboxed:
        limits.drop_privileges(job["become_nobody"])
        # Otherwise every program would fail at its first import, and look wrong.
        for directory in filter(os.path.isdir, sys.path):
            os.listdir(directory)
    else:
        scratch = __import__("tempfile").mkdtemp(prefix="rollsift-code-")
        os.chdir(scratch)

    child = os.fork()
    if child:
        _watch_worker(child, job["channel"], scratch)

    os.setpgid(0, 0)
    channel = wire.Channel(*job["channel"])
    report = os.dup(1)
    if job["role"] == "judge":
        limits.confine(sandboxed)
        _silence(0, 1, 2)
        _say(report, "ready")
        _say(report, judge.verdict(remote.Program(channel), job))
        os._exit(0)
    _silence(0, 1, 2)
    _say(report, "ready")
    os.close(report)
    host.serve(channel, sandboxed)


def _watch_worker(child: int, channel: list[int], scratch: str | None) -> None:
    """Waits for the worker to close standard input, as even a killed one does, and ends all.

    In the sandbox this is process 1: the program cannot signal it, and when it exits the kernel
    kills the rest. bubblewrap's --die-with-parent can strand a sandbox that is still starting.
    """
    try:
        signal.signal(signal.SIGINT, signal.SIG_DFL)
        for fd in channel:
            os.close(fd)
        _silence(1, 2)
        os.read(0, 1)
        if scratch:
            _clean_up(child, scratch)
    finally:
        os._exit(0)


def _clean_up(child: int, scratch: str) -> None:
    import contextlib
    import shutil

    for kill in (os.kill, os.killpg):
        with contextlib.suppress(OSError):
            kill(child, signal.SIGKILL)
    os.waitpid(child, 0)
    shutil.rmtree(scratch, ignore_errors=True)


def _silence(*fds: int) -> None:
    null = os.open(os.devnull, os.O_RDWR)
    for fd in fds:
        os.dup2(null, fd)
    os.close(null)


def _say(fd: int, message: Any) -> None:
    os.write(fd, json.dumps(message).encode() + b"\n")
