"""Time and peak memory of a whole command."""

import contextlib
import os
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import psutil

_MOST_MEMORY = 0.8  # of the machine's; a command is ended there, before the kernel ends another
_POLL, _SCAN = 0.05, 0.5


class Usage(NamedTuple):
    seconds: float
    peak_bytes: int  # resident, summed over all its processes
    finished: bool = True


def rollsift(*arguments: object) -> list[str]:
    return [sys.executable, "-m", "rollsift", *map(str, arguments)]


@contextlib.contextmanager
def scratch() -> Iterator[Path]:
    with tempfile.TemporaryDirectory(prefix="rollsift-benchmark-") as folder:
        yield Path(folder)


def measure(command: list[str]) -> Usage:
    os.sync()  # no command should pay for the last one's writes
    with tempfile.TemporaryFile() as log:
        began, peak, scanned = time.perf_counter(), 0, 0.0
        process = psutil.Popen(command, stdout=log, stderr=log)
        while process.poll() is None:
            with contextlib.suppress(psutil.Error):
                if time.perf_counter() - scanned > _SCAN:
                    scanned = time.perf_counter()
                    family = [process, *process.children(recursive=True)]
                peak = max(peak, sum(member.memory_info().rss for member in family))
            if peak > _MOST_MEMORY * psutil.virtual_memory().total:
                process.kill()
                process.wait()
                return Usage(time.perf_counter() - began, peak, finished=False)
            time.sleep(_POLL)
        seconds = time.perf_counter() - began
        if process.returncode:
            log.seek(0)
            raise SystemExit(f"{' '.join(command)} failed:\n{log.read().decode()[-2000:]}")
    return Usage(seconds, peak)
