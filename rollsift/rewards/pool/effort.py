"""Limits on what a built-in grader spends on one response, beyond which the response is wrong.

Unlike --timeout, these interrupt the call and keep the process.
"""

import contextlib
import os
import resource
import signal
import sys
import traceback
from collections.abc import Callable, Iterator
from types import FrameType
from typing import Any

from rollsift.rewards.pool import clock

_SECONDS = 1.5  # of CPU time, so that a busy machine changes no score
_AGAIN = 0.05  # seconds until the next interruption, in case one is caught
_MEMORY = 256 << 20

_is_limited = False


class TooSlow(BaseException):
    """Interrupts a call. It is no `Exception`, which SymPy would catch and go on."""


def limited(
    call: Callable[..., Any], otherwise: Any = 0.0, seconds: float = _SECONDS
) -> Callable[..., Any]:
    """Returns a function that gives `otherwise` once `call` has computed for so long.

    For the main thread of a reward process.
    """
    signal.signal(signal.SIGVTALRM, _interrupt)

    def call_with_limit(*arguments: Any) -> Any:
        global _is_limited
        signal.setitimer(signal.ITIMER_VIRTUAL, seconds, _AGAIN)
        try:
            try:
                _is_limited = True
                return call(*arguments)
            finally:
                _is_limited = False
        except TooSlow:
            return otherwise
        finally:
            signal.setitimer(signal.ITIMER_VIRTUAL, 0)

    return call_with_limit


def _interrupt(_: int, frame: FrameType | None) -> None:
    files = (each.f_code.co_filename for each, _ in traceback.walk_stack(frame))
    # A module that is left half imported would spoil later calls.
    if _is_limited and not any(file.startswith("<frozen importlib") for file in files):
        raise TooSlow


@contextlib.contextmanager
def loading() -> Iterator[None]:
    """Loads a library outside all limits. Whatever goes wrong with that is an ImportError."""
    left = signal.setitimer(signal.ITIMER_VIRTUAL, 0)
    try:
        with clock.stopped():
            yield
    except Exception as error:
        raise ImportError(f"a library of the grader does not work: {error!r}") from error
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, *left)


@contextlib.contextmanager
def attempt() -> Iterator[None]:
    """Suppresses the errors that an answer can cause, but not those of a broken machine."""
    try:
        yield
    except (ImportError, OSError):
        raise
    except Exception:
        pass


@contextlib.contextmanager
def little_memory() -> Iterator[None]:
    """Makes a huge allocation raise MemoryError, before the supervisor would end the process."""
    if sys.platform != "linux" or not _is_limited:
        yield
        return
    before = resource.getrlimit(resource.RLIMIT_AS)
    with open("/proc/self/statm", "rb") as sizes:
        most = int(sizes.read().split()[0]) * os.sysconf("SC_PAGE_SIZE") + _MEMORY
    try:
        if not 0 <= before[0] < most:
            resource.setrlimit(resource.RLIMIT_AS, (most, before[1]))
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_AS, before)
