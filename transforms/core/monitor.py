"""Lets the process that launched a local run watch it and stop it. No total comes from here."""

import threading
from collections import defaultdict


class Cancelled(Exception):
    """The run is being stopped."""


class Monitor:
    def __init__(self) -> None:
        self._lock = threading.Lock()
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


MONITOR = Monitor()
