"""What one run keeps in one process: its progress, its first failure, and its live resources."""

import contextlib
import os
import threading
import uuid
import weakref
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Mapping
from typing import Any, Protocol, TypeVar

from rollsift.demands import Demands
from rollsift.errors import RunError, UserError


class Resource(Protocol):
    """What a run's workers share within a process, such as reward processes or a model."""

    def close(self) -> None: ...


R = TypeVar("R", bound=Resource)
T = TypeVar("T")


class Cancelled(Exception):
    """The run is being stopped."""


class RunState:
    """Lets the launcher watch a run and stop it. No total comes from here.

    A copy that is unpickled in the same process is the same object, so a run's worker threads all
    reach it, and no other run's do.
    """

    def __init__(self, id: str | None = None) -> None:
        self.id = id or uuid.uuid4().hex
        self.done: defaultdict[str, float] = defaultdict(float)
        self.expected: dict[str, int] = {}
        self.activity = ""
        self.failure: BaseException | None = None
        self.demands = Demands()
        self._stopping, self._busy = False, 0
        self._lock, self._starting = threading.Condition(), threading.RLock()
        self._made: dict[Hashable, Any] = {}
        self._closing = contextlib.ExitStack()
        _LIVE[self.id] = self

    def expect(self, activity: str, total: int) -> None:
        self.expected[activity] = total

    def advance(self, activity: str, amount: float) -> None:
        with self._lock:
            self.done[activity] += amount
            self.activity = activity

    def once(self, key: Hashable, make: Callable[[], T]) -> T:
        """Returns the value of this key, which the first to ask for it makes."""
        with self._starting:
            self.check()
            return self._made[key] if key in self._made else self._made.setdefault(key, make())

    def share(self, key: Hashable, start: Callable[[], R]) -> R:
        """Starts a resource `once`, and closes it with the run."""
        return self.once(key, lambda: self._closing.enter_context(contextlib.closing(start())))

    def fail(self, error: BaseException) -> None:
        """Notes the run's first failure.

        The local runner reports an error only when its other workers have finished.
        """
        with self._lock:
            self.failure = self.failure or error

    def check(self) -> None:
        if self._stopping:
            raise Cancelled

    @contextlib.contextmanager
    def working(self) -> Iterator[None]:
        """Surrounds a piece of the pipeline's work, and gives an error that leaves it its code."""
        with self._lock:
            self.check()
            self._busy += 1
        try:
            yield
        except Exception as error:
            self.fail(error)
            for kind in (UserError, RunError):
                if isinstance(error, kind):
                    raise kind(f"[rollsift:{kind.code}] {error}") from None
            raise
        finally:
            with self._lock:
                self._busy -= 1
                self._lock.notify_all()

    def close(self) -> None:
        """Stops the work that is left, and ends the resources."""
        self._stopping = True
        self._made.clear()
        self._closing.close()

    def wait_until_idle(self, seconds: float) -> None:
        with self._lock:
            self._lock.wait_for(lambda: not self._busy, seconds)

    def __reduce__(self) -> tuple[Callable[..., "RunState"], tuple[Any, ...]]:
        return _find, (self.id, self.demands, storage_options())


_LIVE: weakref.WeakValueDictionary[str, RunState] = weakref.WeakValueDictionary()
_FINDING = threading.Lock()
# A cluster's worker drops its steps between stages, and would load the model again for each round.
_LATEST_FROM_ELSEWHERE: list[RunState] = []


def _find(id: str, demands: Demands, options: Mapping[str, Any]) -> RunState:
    with _FINDING:
        if not (state := _LIVE.get(id)):
            _LATEST_FROM_ELSEWHERE[:] = [state := RunState(id)]
            adopt_storage_options(options)
        state.demands.merge(demands)
        return state


def storage_options() -> dict[str, Any]:
    """Returns fsspec's configuration, which another process needs to open the URL of a picture."""
    import fsspec.config  # which is slow to import

    return dict(fsspec.config.conf)


def adopt_storage_options(options: Mapping[str, Any]) -> None:
    if options:
        import fsspec.config

        fsspec.config.conf.update(options)


def when_dropped(owner: object, clean_up: Callable[[], None]) -> weakref.finalize:
    """Cleans up after an object in this process, and not in a fork, such as a loader's worker."""
    pid = os.getpid()
    return weakref.finalize(owner, lambda: clean_up() if os.getpid() == pid else None)
