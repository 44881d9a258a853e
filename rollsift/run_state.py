"""Lets the process that launched a local run watch it and stop it. No total comes from here."""

import contextlib
import threading
from collections import defaultdict
from collections.abc import Iterator


class Cancelled(Exception):
    """The run is being stopped."""


class Monitor:
    def __init__(self) -> None:
        self._lock = threading.Condition()
        self._busy = 0
        self.stopping = threading.Event()
        self.reset()

    def reset(self) -> None:
        self.done: defaultdict[str, float] = defaultdict(float)
        self.expected: dict[str, int] = {}
        self.activity = ""
        self.failure: BaseException | None = None
        self.stopping.clear()

    def expect(self, activity: str, total: int) -> None:
        self.expected[activity] = total

    def advance(self, activity: str, amount: float) -> None:
        with self._lock:
            self.done[activity] += amount
            self.activity = activity

    def fail(self, error: BaseException) -> None:
        """The local runner reports an error only when its other workers have finished."""
        with self._lock:
            self.failure = self.failure or error

    def check(self) -> None:
        if self.stopping.is_set():
            raise Cancelled

    @contextlib.contextmanager
    def watching(self) -> Iterator[None]:
        """Surrounds a piece of the pipeline's work."""
        with self._lock:
            self.check()
            self._busy += 1
        try:
            yield
        except Exception as error:
            self.fail(error)
            raise
        finally:
            with self._lock:
                self._busy -= 1
                self._lock.notify_all()

    def wait_until_idle(self, seconds: float) -> None:
        with self._lock:
            self._lock.wait_for(lambda: not self._busy, seconds)

    def __reduce__(self) -> str:
        """A pickled function must find this process's monitor, and not a copy."""
        return "MONITOR"


MONITOR = Monitor()
