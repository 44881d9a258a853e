"""Time and peak memory of a whole command."""

import compileall
import contextlib
import functools
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import psutil

from benchmarks.peers import OUT_OF_MEMORY

_MOST_MEMORY = 0.8  # of the machine's; a command is ended there, before the kernel ends another
_POLL, _SCAN = 0.05, 0.5


class Usage(NamedTuple):
    """What one run of a command took."""

    seconds: float
    cpu_seconds: float  # with those of the processes that it waited for
    peak_bytes: int  # resident, summed over all its processes
    finished: bool = True


def rollsift(*arguments: object) -> list[str]:
    return [sys.executable, "-m", "rollsift", *map(str, arguments)]


@contextlib.contextmanager
def scratch() -> Iterator[Path]:
    with tempfile.TemporaryDirectory(prefix="rollsift-benchmark-") as folder:
        yield Path(folder)


def seconds_of(command: list[str]) -> float:
    """Does not watch the memory, which would take time from a command that uses every core."""
    with _running(command) as process:
        began = time.perf_counter()
        process.wait()
        return time.perf_counter() - began


def measure(command: list[str]) -> Usage:
    most = _MOST_MEMORY * psutil.virtual_memory().total
    with _running(command) as process:
        before = _cpu_of_children()
        began, peak, scanned = time.perf_counter(), 0, 0.0
        while process.poll() is None and peak <= most:
            with contextlib.suppress(psutil.Error):
                if time.perf_counter() - scanned > _SCAN:
                    scanned, head = time.perf_counter(), psutil.Process(process.pid)
                    family = [head, *head.children(recursive=True)]
                peak = max(peak, sum(member.memory_info().rss for member in family))
            time.sleep(_POLL)
        seconds = time.perf_counter() - began
        return Usage(
            seconds,
            _cpu_of_children() - before,
            peak,
            finished=peak <= most and process.returncode != OUT_OF_MEMORY,
        )


def _cpu_of_children() -> float:
    times = os.times()
    return times.children_user + times.children_system


@functools.cache
def _compile() -> None:
    """Gives the checkout the bytecode that pip would, even under PYTHONDONTWRITEBYTECODE."""
    for folder in ("rollsift", "pipelines", "transforms"):
        compileall.compile_dir(Path(__file__).parents[1] / folder, quiet=1)


@contextlib.contextmanager
def _running(command: list[str]) -> Iterator[subprocess.Popen[bytes]]:
    _compile()
    os.sync()  # no command should pay for the last one's writes
    with (
        tempfile.TemporaryFile() as log,
        subprocess.Popen(command, stdout=log, stderr=log) as process,
    ):
        try:
            yield process
            if process.returncode not in (None, 0, OUT_OF_MEMORY):
                log.seek(0)
                raise SystemExit(f"{' '.join(command)} failed:\n{log.read().decode()[-2000:]}")
        finally:
            process.kill()
