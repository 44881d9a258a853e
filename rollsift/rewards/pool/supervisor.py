"""Holds a reward process to its limits, and ends it together with all that it started.

The supervisor runs none of the user's code, so nothing that a reward does can stall it. Its
standard input is a pipe from the pool, which closes when the pool is done, however it ends.
"""

import contextlib
import ctypes
import os
import select
import signal
import sys
import time
from typing import Any

import psutil

from rollsift.data.reasons import Reason
from rollsift.rewards.pool.clock import CALL, IDLE, LOADING, RENEWED, STARTED
from rollsift.rewards.pool.protocol import FailedCall
from rollsift.rewards.results import Failure
from rollsift.rewards.reward import Setup
from rollsift.rewards.stopwatch import TICK, Stopwatch

_SCAN = 0.25  # listing descendants reads every process of the machine, so it is done rarely
_TIME_TO_LOAD = 3600  # a model may have to be downloaded
_MOST_LOAD = 20  # a call that hardly gets a core is ended after so many times its limit
_PR_SET_PDEATHSIG, _PR_SET_CHILD_SUBREAPER = 1, 36


def _prctl(option: int, value: int) -> None:
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(option, value, 0, 0, 0)


def adopt_orphans() -> None:
    """Makes a process that a reward detaches stay a descendant, so that it can be reaped."""
    _prctl(_PR_SET_CHILD_SUBREAPER, 1)


def tie_to_parent() -> None:
    os.setpgid(0, 0)
    _prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
    # Should the machine run out of memory all the same, the kernel picks a reward first.
    with contextlib.suppress(OSError), open("/proc/self/oom_score_adj", "w") as score:
        score.write("1000")


def watch(child: int, stamp: Any, setup: Setup) -> FailedCall | None:
    """Returns once every descendant is gone; None if that was the pool's wish."""
    try:
        return _wait_for_mishap(child, stamp, setup)
    finally:
        _kill_descendants(child)


def _wait_for_mishap(child: int, stamp: Any, setup: Setup) -> FailedCall | None:
    family, scanned = [psutil.Process(child)], time.monotonic()
    stopwatch, timed = None, 0.0
    while not select.select([0], [], [], TICK)[0]:
        status = _reap(child)
        # In this order, a call that has just begun is never given an earlier call's start.
        now, call = time.monotonic(), int(stamp[CALL])
        running = now - (started := _limit_began(stamp))
        if status is not None:
            return FailedCall(call, _failure(Reason.REWARD_CRASH, _describe(status)), running)
        if call == IDLE:
            continue
        limit = max(setup.settings.timeout, _TIME_TO_LOAD if call == LOADING else 0)
        if not stopwatch or timed != started:
            stopwatch = Stopwatch([child], counts_disk=True) if running > TICK else None
            timed = started
        # Threads on many cores use more CPU time than passes.
        elif min(running, stopwatch.read()) > limit and _limit_began(stamp) == started:
            detail = f"no result after {limit:g} s"
            return FailedCall(call, _failure(Reason.REWARD_TIMEOUT, detail), running)
        elif running > _MOST_LOAD * max(limit, 1):
            detail = f"no result after {_MOST_LOAD} times --timeout, on a machine that is too busy"
            return FailedCall(call, _failure(Reason.REWARD_TIMEOUT, detail), running)
        if running > TICK and now - scanned > _SCAN:
            family, scanned = psutil.Process().children(recursive=True), now
        if _resident(family) > setup.memory and _resident(family, shared_once=True) > setup.memory:
            detail = f"used over {setup.memory / 2**20:,.0f} MB of memory (--reward_memory)"
            return FailedCall(
                call, _failure(Reason.REWARD_CRASH, detail), running, out_of_memory=True
            )
    return None


def _limit_began(stamp: Any) -> float:
    return max(stamp[STARTED], stamp[RENEWED])


def _failure(reason: Reason, detail: str) -> Failure:
    return Failure(reason, detail, detail)


def _reap(child: int) -> int | None:
    """Collects whatever has ended; the child's status if it has."""
    while True:
        pid, status = os.waitpid(-1, os.WNOHANG)
        if pid in (0, child):
            return status if pid else None


def _describe(status: int) -> str:
    code = os.waitstatus_to_exitcode(status)
    if code >= 0:
        return f"its process exited with status {code}"
    return f"its process was ended by signal {-code} ({signal.strsignal(-code)})"


def _resident(family: list[psutil.Process], shared_once: bool = False) -> int:
    total = 0
    for process in family:
        with contextlib.suppress(psutil.Error):
            slow = shared_once and len(family) > 1  # forks share their pages
            memory = process.memory_full_info() if slow else process.memory_info()
            total += getattr(memory, "pss", memory.rss)
    return total


def _kill_descendants(child: int) -> None:
    with contextlib.suppress(OSError):
        os.killpg(child, signal.SIGKILL)
    with contextlib.suppress(ChildProcessError):
        while True:
            for process in psutil.Process().children(recursive=True):
                with contextlib.suppress(psutil.Error):
                    process.kill()
            time.sleep(0.001)
            while os.waitpid(-1, os.WNOHANG)[0]:
                pass
