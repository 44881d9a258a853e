"""The clock of the running call, which its supervisor reads."""

import contextlib
import time
from collections.abc import Iterator
from typing import Any

# The stamp is shared memory: which call of the chunk is running, since when, and when its
# time limit last began anew.
CALL, STARTED, RENEWED = 0, 1, 2
IDLE, LOADING = -1, -2

_stamp: Any = None  # only a reward process has one


def attach(stamp: Any) -> None:
    global _stamp
    _stamp = stamp


def renew() -> None:
    """Gives the running call its --timeout again, for a step that has a limit of its own."""
    if _stamp is not None:
        _stamp[RENEWED] = time.monotonic()


@contextlib.contextmanager
def stopped() -> Iterator[None]:
    """Stops the clock, so that loading what only some calls need is outside --timeout."""
    if _stamp is None or (call := _stamp[CALL]) < 0:
        yield
        return
    _stamp[CALL], began = LOADING, time.monotonic()
    try:
        yield
    finally:
        if _stamp[CALL] == LOADING:  # or else this thread has outlived its call
            _stamp[STARTED] += time.monotonic() - began
            _stamp[CALL] = call
