"""The time that some processes take, without the time for which they wait for a core."""

import contextlib
import os
import sys
import time
from collections.abc import Sequence

import psutil

TICK = 0.05  # seconds between two readings
_LONGEST_GAP = 0.5  # after a longer one, the reader was itself held up, and saw nothing
_LISTS_CHILDREN = os.path.exists(f"/proc/self/task/{os.getpid()}/children")


class Stopwatch:
    """The CPU time of some processes and their descendants, plus the time in which all sleep.

    Sleep is sampled, so it must be read every `TICK`. Outside Linux it is a plain clock.

    Args:
        roots: the processes' ids.
        counts_disk: whether a wait for a disk is sleep. If not, it may never end.
    """

    def __init__(self, roots: Sequence[int], *, counts_disk: bool) -> None:
        self._roots, self._awake = roots, b"R" if counts_disk else b"RD"
        self._first = self._latest = self._look()[0]
        self._slept, self._read_at = 0.0, time.monotonic()

    def read(self) -> float:
        cpu, is_awake = self._look()
        before, self._read_at = self._read_at, time.monotonic()
        # One look may miss two processes that hand the work to and fro.
        if not is_awake and not self._look()[1]:
            self._slept += min(self._read_at - before, _LONGEST_GAP)
        self._latest = max(self._latest, cpu)  # a child that is just ending is in no figure
        return self._latest - self._first + self._slept

    def _look(self) -> tuple[float, bool]:
        """Returns the CPU time so far, and whether any thread runs or waits for the machine."""
        ticks, is_awake = 0, False
        unseen = list(self._roots) if sys.platform == "linux" else []
        while unseen:
            folder = f"/proc/{(pid := unseen.pop())}"
            with contextlib.suppress(OSError, psutil.Error):  # it has ended
                # Its own, and that of the children that it has waited for.
                ticks += sum(map(int, _words(f"{folder}/stat")[11:15]))
                for thread in os.listdir(f"{folder}/task"):
                    with contextlib.suppress(OSError, IndexError):
                        task = f"{folder}/task/{thread}"
                        is_awake = is_awake or _words(f"{task}/stat")[0] in self._awake
                        unseen += map(int, _words(f"{task}/children")) if _LISTS_CHILDREN else ()
                if not _LISTS_CHILDREN:  # this way reads every process of the machine
                    unseen += (child.pid for child in psutil.Process(pid).children())
        return ticks / os.sysconf("SC_CLK_TCK"), is_awake


def _words(path: str) -> list[bytes]:
    """Returns a /proc file's words after the process's name, which may hold anything."""
    with open(path, "rb") as file:
        return file.read().rpartition(b")")[2].split()
