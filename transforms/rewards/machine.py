"""What this machine has to give to reward processes."""

import contextlib
import errno
import os
import socket
import sys
from pathlib import Path

import psutil


def cores() -> int:
    found = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    with contextlib.suppress(OSError, ValueError):  # no container, or one without a limit
        quota, period = map(int, Path("/sys/fs/cgroup/cpu.max").read_text().split())
        return max(1, min(found or 1, -(-quota // period)))
    return found or 1


def memory() -> int:
    total = psutil.virtual_memory().total
    with contextlib.suppress(OSError, ValueError):
        return min(total, int(Path("/sys/fs/cgroup/memory.max").read_text()))
    return total


def take_seat(run: str, seats: int) -> socket.socket | None:
    """One of the run's seats on this machine, held until it is closed or its holder dies.

    A seat is a name in Linux's abstract socket space, which needs no file and takes no
    connections. Other systems have none, so there each Beam process has all the seats.
    """
    seat = socket.socket(socket.AF_UNIX)
    if sys.platform != "linux":
        return seat
    for number in range(seats):
        try:
            seat.bind(f"\0rollsift-{run}-{number}")
        except OSError as error:
            if error.errno != errno.EADDRINUSE:
                raise
        else:
            return seat
    seat.close()
    return None
