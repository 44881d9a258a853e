"""What one run keeps in one process: its progress, its first failure, and its live resources."""

import contextlib
import os
import threading
import uuid
import weakref
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Mapping
from typing import Any, NamedTuple, Protocol, TypeVar

from rollsift.errors import RunError, UserError


class Resource(Protocol):
    """What a run's workers share within a process, such as reward processes or a model."""

    def close(self) -> None: ...


R = TypeVar("R", bound=Resource)


class PassDemand(NamedTuple):
    """What later stages ask of the step that marks passes."""

    metric: str | None = None  # --filter_metric
    is_settled: bool = False  # the filter has said what `metric` is
    needed_for: str | None = None  # what cannot do without a pass rate
    pass_rates: tuple[float, float] | None = None  # the filter's bounds, which hold for the exports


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
        self.keeps_rejected_rows = False  # the writer says so, after the other stages are built
        self.quoted_share = 0.0  # likewise: of the groups, whose text the report may quote
        self.pass_demands: dict[str, PassDemand] = {}  # likewise, for each step that marks passes
        self.required: dict[str, frozenset[str]] = {}  # and the columns that a step may not defer
        self.worker_processes = 1  # of a local run, which are chosen once it is built
        self._stopping, self._busy = False, 0
        self._lock, self._starting = threading.Condition(), threading.RLock()
        self._resources: dict[Hashable, Any] = {}
        _LIVE[self.id] = self

    def require(self, step: str, names: frozenset[str]) -> None:
        """Tells a step that defers columns that a later stage reads these."""
        self.required[step] = names.union(self.required.get(step, ()))

    def expect(self, activity: str, total: int) -> None:
        self.expected[activity] = total

    def advance(self, activity: str, amount: float) -> None:
        with self._lock:
            self.done[activity] += amount
            self.activity = activity

    def share(self, key: Hashable, start: Callable[[], R]) -> R:
        """Returns the resource of this key, which the first to ask for it starts."""
        with self._starting:
            self.check()
            if key not in self._resources:
                self._resources[key] = start()
            return self._resources[key]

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
        with contextlib.ExitStack() as closing:
            while self._resources:
                closing.callback(self._resources.popitem()[1].close)

    def wait_until_idle(self, seconds: float) -> None:
        with self._lock:
            self._lock.wait_for(lambda: not self._busy, seconds)

    def __reduce__(self) -> tuple[Callable[..., "RunState"], tuple[Any, ...]]:
        told = self.keeps_rejected_rows, self.quoted_share, self.pass_demands, self.required
        return _find, (self.id, *told, self.worker_processes, storage_options())


_LIVE: weakref.WeakValueDictionary[str, RunState] = weakref.WeakValueDictionary()
_FINDING = threading.Lock()
# A cluster's worker drops its steps between stages, and would load the model again for each round.
_LATEST_FROM_ELSEWHERE: list[RunState] = []


def _find(
    id: str,
    keeps_rejected_rows: bool,
    quoted_share: float,
    pass_demands: dict[str, PassDemand],
    required: dict[str, frozenset[str]],
    worker_processes: int,
    options: Mapping[str, Any],
) -> RunState:
    with _FINDING:
        if not (state := _LIVE.get(id)):
            _LATEST_FROM_ELSEWHERE[:] = [state := RunState(id)]
            adopt_storage_options(options)
        state.keeps_rejected_rows |= keeps_rejected_rows
        state.quoted_share = max(state.quoted_share, quoted_share)
        state.worker_processes = max(state.worker_processes, worker_processes)
        for step, names in list(required.items()):
            state.require(step, names)
        for step, demand in pass_demands.items():
            known = state.pass_demands.get(step, demand)
            settled = known if known.is_settled else demand  # an early copy knows less
            needed_for = known.needed_for or demand.needed_for
            state.pass_demands[step] = settled._replace(needed_for=needed_for)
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
