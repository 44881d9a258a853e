"""Time and peak memory of a whole command."""

import contextlib
import subprocess
import tempfile
import time
from typing import NamedTuple

import psutil


class Usage(NamedTuple):
    seconds: float
    peak_bytes: int  # resident, summed over all its processes


def measure(command: list[str]) -> Usage:
    with tempfile.TemporaryFile() as log:
        began, peak = time.perf_counter(), 0
        process = psutil.Popen(command, stdout=log, stderr=log)
        while process.poll() is None:
            with contextlib.suppress(psutil.Error):
                family = [process, *process.children(recursive=True)]
                peak = max(peak, sum(member.memory_info().rss for member in family))
            with contextlib.suppress(psutil.TimeoutExpired, subprocess.TimeoutExpired):
                process.wait(0.05)
        seconds = time.perf_counter() - began
        if process.returncode:
            log.seek(0)
            raise SystemExit(f"{' '.join(command)} failed:\n{log.read().decode()[-2000:]}")
    return Usage(seconds, peak)
