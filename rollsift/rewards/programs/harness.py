"""The first process in a sandbox: a fork server for judges or for hosts.

It never reads a program or a test, so each fork starts from the same memory. After each it kills
every other process, and it serves again only if the sandbox is as it was.

This module and those it imports use only the standard library: rollsift is not in the sandbox.
"""

import contextlib
import gc
import json
import os
import shutil
import signal
import socket
import sys
import tempfile
from typing import Any

from . import limits, wire

RUN, RUN_WITH_PYTEST, STOP, IDLE = b"r", b"p", b"s", b"i"


def main() -> None:
    settings = json.loads(sys.argv[2])
    sandboxed, is_judge = settings["sandboxed"], settings["role"] == "judge"
    # Imported while the files are still readable, which they may not be to `nobody`.
    if is_judge:
        from . import judge, pytest_suites, remote
    else:
        from . import host
    sys.path[-1:] = settings["site_packages"]
    if sandboxed:
        limits.drop_privileges(settings["become_nobody"])
        # Otherwise every program would fail at its first import, and look wrong.
        for directory in filter(os.path.isdir, sys.path):
            os.listdir(directory)

    *pipes, report = _fork_on_request(sandboxed, is_judge, is_judge and pytest_suites.warm_up)
    os.setpgid(0, 0)
    signal.signal(signal.SIGINT, signal.default_int_handler)
    channel = wire.Channel(*pipes)
    if is_judge:
        with open(report, "rb", closefd=False) as file:
            job = json.loads(file.readline())
        limits.confine(sandboxed, job["memory"])
        _silence(0, 1, 2)
        _say(report, "ready")
        _say(report, judge.verdict(remote.Program(channel, job), job, lambda: _say(report, "next")))
        os._exit(0)
    _silence(0, 1, 2)
    _say(report, "ready")
    os.close(report)
    host.serve(channel, sandboxed)


def _fork_on_request(sandboxed: bool, is_judge: bool, warm_up: Any) -> list[int]:
    """Returns only in a fork, with the descriptors that came with its request.

    Standard input is the worker's socket, which closes even if the worker is killed. In the sandbox
    this is process 1: no program can signal it, and when it exits the kernel kills the rest.
    bubblewrap's --die-with-parent can strand a sandbox that is still starting.
    """
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    worker = socket.socket(fileno=0)
    pristine = sandboxed and _traces(is_judge)
    while True:
        request, fds, *_ = socket.recv_fds(worker, 1, 3)
        if not request:
            os._exit(0)
        if request == RUN_WITH_PYTEST:
            warm_up()
        scratch = None if sandboxed else tempfile.mkdtemp(prefix="rollsift-code-")
        gc.freeze()  # or a fork's collector would touch, and so copy, every page
        child = os.fork()
        if not child:
            worker.detach()
            os.chdir(scratch or ".")
            return fds
        try:
            for fd in fds:
                os.close(fd)
            worker.recv(1)
        finally:
            _end(child, scratch)
        if sandboxed and _traces(is_judge) != pristine:
            os._exit(0)
        worker.send(IDLE)


def _end(child: int, scratch: str | None) -> None:
    """Kills a fork and all that it started, and waits until they are gone."""
    # Process 1 of the sandbox also reaches those that have left the fork's group.
    for target in (-1,) if not scratch and os.getpid() == 1 else (child, -child):
        with contextlib.suppress(OSError):
            os.kill(target, signal.SIGKILL)
    with contextlib.suppress(ChildProcessError):
        while True:
            os.wait()
    if scratch:
        shutil.rmtree(scratch, ignore_errors=True)


def _traces(is_judge: bool) -> tuple[Any, ...]:
    """Describes /tmp, the only place in which a dead process can have left something."""
    folder = os.stat(".")
    # A judge writes pytest's file there, and removes it.
    times = () if is_judge else (folder.st_ctime_ns, folder.st_atime_ns)
    names = os.listdir(".") if is_judge else ()
    return (folder.st_mode, folder.st_size, names, os.statvfs("."), *times)


def _silence(*fds: int) -> None:
    null = os.open(os.devnull, os.O_RDWR)
    for fd in fds:
        os.dup2(null, fd)
    os.close(null)


def _say(fd: int, message: Any) -> None:
    os.write(fd, json.dumps(message).encode() + b"\n")
