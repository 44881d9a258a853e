"""Runs reward calls in processes that can be killed. Each process is tended by one thread."""

import threading
import time
from collections import deque
from collections.abc import Callable
from socket import socket
from typing import Any

from rollsift.errors import RunError, UserError
from rollsift.transforms.core.monitor import MONITOR, Cancelled
from rollsift.transforms.rewards import machine
from rollsift.transforms.rewards.process import RewardProcess
from rollsift.transforms.rewards.protocol import Setup
from rollsift.transforms.rewards.results import Failure, Result

_CHUNK_SECONDS = 0.05  # long enough to hide a round trip, short enough to share the work evenly
_LARGEST_CHUNK = 2048
_IDLE_SECONDS = 5.0  # then the seat is freed for another Beam process
_POLL = 0.05


class Job:
    """One function over some rows."""

    def __init__(
        self,
        function: int,
        rows: list[int],
        values: Callable[[str, list[int]], list[Any]],
        observe: Callable[[list[int], list[Result]], None],
    ) -> None:
        """`values` gives a field for some rows. `observe` sees results early, and may raise."""
        self.function, self.values, self.observe = function, values, observe
        self.waiting = deque(rows)
        self.results: dict[int, Result] = {}
        self._size = len(rows)
        self.done = threading.Event()
        if not rows:
            self.done.set()

    def record(self, rows: list[int], results: list[Result]) -> None:
        self.observe(rows, results)
        self.results.update(zip(rows, results, strict=True))
        if len(self.results) == self._size:
            self.done.set()


class Pool:
    def __init__(self, setup: Setup, size: int, run: str) -> None:
        """Pools with the same `run` have `size` processes between them on one machine."""
        self.setup, self.size, self._run = setup, size, run
        self._jobs: deque[Job] = deque()
        self._changed = threading.Condition()
        self._closed = False
        self._error: BaseException | None = None
        self._tenders = [_Tender(self) for _ in range(size)]
        for tender in self._tenders:
            tender.start()

    def submit(self, job: Job) -> None:
        self.give_back(job, [])

    def wait(self, job: Job) -> dict[int, Result]:
        while not job.done.wait(_POLL):
            MONITOR.check()
            if self._error:
                raise self._error
        return job.results

    def close(self, error: BaseException | None = None) -> None:
        """Returns when no process is left. With an error, running calls are not waited for."""
        self.stop(error)
        for tender in self._tenders:
            tender.join()

    def stop(self, error: BaseException | None) -> None:
        with self._changed:
            self._closed, self._error = True, self._error or error
            self._changed.notify_all()
        if error:
            for tender in self._tenders:
                tender.kill()

    @property
    def closed(self) -> bool:
        return self._closed

    def give_back(self, job: Job, rows: list[int]) -> None:
        with self._changed:
            job.waiting.extendleft(reversed(rows))
            if job.waiting and job not in self._jobs:
                self._jobs.appendleft(job) if rows else self._jobs.append(job)
            self._changed.notify_all()

    def await_work(self) -> bool:
        with self._changed:
            self._changed.wait_for(lambda: self._jobs or self._closed, _IDLE_SECONDS)
            return bool(self._jobs) and not self._closed

    def take(self, most: list[int]) -> tuple[Job, list[int]] | None:
        """The next rows to call; `most` is the chunk size for each function."""
        with self._changed:
            if not self._jobs:
                return None
            job = self._jobs[0]
            rows = [job.waiting.popleft() for _ in range(min(most[job.function], len(job.waiting)))]
            if not job.waiting:
                self._jobs.popleft()
            return job, rows

    def take_seat(self) -> socket | None:
        return machine.take_seat(self._run, self.size)


class _Tender(threading.Thread):
    def __init__(self, pool: Pool) -> None:
        super().__init__(name="rollsift-reward", daemon=True)
        self._pool = pool
        self._seat: socket | None = None
        self._process: RewardProcess | None = None
        self._fields: list[list[str]] = []
        self._chunk = [1] * len(pool.setup.functions)

    def run(self) -> None:
        pool = self._pool
        try:
            while not pool.closed:
                if not pool.await_work():
                    self._leave()
                    continue
                self._seat = self._seat or pool.take_seat()
                if not self._seat:
                    time.sleep(_POLL)
                elif work := pool.take(self._chunk):
                    self._call(*work)
        except BaseException as error:
            pool.stop(error)
        finally:
            self._leave()

    def _call(self, job: Job, rows: list[int]) -> None:
        while rows:
            process = self._process or self._start_process()
            began = time.monotonic()
            arguments = [job.values(field, rows) for field in self._fields[job.function]]
            results, ending = process.run(job.function, arguments)
            if self._pool.closed:
                return
            if ending:
                self._end_process()
                # Memory may have leaked from earlier calls, so only a first call is blamed for it.
                in_this_call = ending.call == len(results) and not ending.out_of_memory
                if in_this_call or not process.calls:
                    results.append(
                        Result(failure=Failure(ending.reason, ending.detail, ending.detail))
                    )
            else:
                fits = int(len(results) * _CHUNK_SECONDS / (time.monotonic() - began))
                self._chunk[job.function] = max(1, min(fits, 4 * len(results), _LARGEST_CHUNK))
            job.record(rows[: len(results)], results)
            rows = rows[len(results) :]
            if not ending:
                self._pool.give_back(job, rows)
                return

    def _start_process(self) -> RewardProcess:
        self._process = process = RewardProcess(self._pool.setup)
        if self._pool.closed:
            raise Cancelled
        try:
            self._fields = process.load()
        except UserError as error:  # it loaded when the run was planned
            raise RunError(str(error)) from None
        return process

    def kill(self) -> None:
        if process := self._process:
            process.kill()

    def _end_process(self) -> None:
        if self._process:
            self._process.close()
            self._process = None

    def _leave(self) -> None:
        self._end_process()
        if self._seat:
            self._seat.close()
            self._seat = None
