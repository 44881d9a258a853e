"""Runs reward calls in processes that can be killed. Each process is fed by one thread."""

import threading
import time
from collections import deque
from collections.abc import Callable
from functools import partial

from rollsift.data.reasons import Reason
from rollsift.errors import RunError, UserError
from rollsift.rewards.pool.call_queue import CallQueue
from rollsift.rewards.pool.process import RewardProcess
from rollsift.rewards.pool.protocol import FailedCall
from rollsift.rewards.pool.result_buffer import MOST_SINGLE_CALLS
from rollsift.rewards.pool.slots import Slot
from rollsift.rewards.results import CallResult
from rollsift.rewards.reward import Setup, Takes
from rollsift.run_state import Cancelled

# Portions grow until they take so many seconds, or have so many rows: long enough to hide a round
# trip, and short enough to share the work evenly.
_PORTIONS = {
    Takes.ONE_ROLLOUT: (0.2, MOST_SINGLE_CALLS),
    Takes.WHOLE_GROUPS: (0.5, 256),
    Takes.SIMILAR_LENGTHS: (10.0, 2048),
    Takes.MEDIA: (10.0, 2048),
}
_POLL, _IDLE = 0.2, 1.0  # a thread that wakes takes a core from a reward


class Pool:
    """Reward processes, and the calls that wait for one."""

    def __init__(self, setup: Setup, size: int, name: str, pools: int = 1) -> None:
        """Starts a thread for each process.

        Pools of one name have `size` processes between them on one machine. If it is known that so
        many `pools` will all have work, this one takes only its share, lest the others wait.
        """
        self.setup, self.size = setup, size
        self.closed = False
        self._waiting: deque[CallQueue] = deque()
        self._changed = threading.Condition()
        self._error: BaseException | None = None
        self._feeders = [_Feeder(self, Slot(name, size)) for _ in range(max(1, size // pools))]
        for feeder in self._feeders:
            feeder.start()

    def submit(self, calls: CallQueue) -> None:
        with self._changed:
            if calls:
                self._waiting.append(calls)
            self._changed.notify_all()

    def wait(
        self, calls: CallQueue, check: Callable[[], None] = lambda: None
    ) -> dict[int, CallResult]:
        """Returns a queue's results, once they are all in.

        `check` raises if the wait is to be given up.
        """
        while not calls.done.wait(_POLL):
            check()
            self.check()
        return calls.results

    def check(self) -> None:
        """Raises the error that has stopped the pool, if one has."""
        if self._error:
            raise self._error

    def close(self, error: BaseException | None = None) -> None:
        """Returns when no process is left. With an error, running calls are not waited for."""
        self.stop(error)
        for feeder in self._feeders:
            feeder.join()

    def stop(self, error: BaseException | None) -> None:
        with self._changed:
            self.closed, self._error = True, self._error or error
            self._changed.notify_all()
        if error:
            for feeder in self._feeders:
                feeder.kill()

    def await_work(self) -> bool:
        with self._changed:
            self._changed.wait_for(lambda: self._waiting or self.closed, _IDLE)
            return bool(self._waiting) and not self.closed

    def take(self, portions: list[int]) -> tuple[CallQueue, list[int]] | None:
        with self._changed:
            if not self._waiting:
                return None
            calls = self._waiting[0]
            rows = calls.take(portions[calls.reward])
            if not calls:
                self._waiting.popleft()
            return calls, rows

    def give_back(
        self, calls: CallQueue, rows: list[int], how: Callable[[list[int]], None]
    ) -> None:
        with self._changed:
            if not calls:
                self._waiting.appendleft(calls)
            how(rows)
            self._changed.notify_all()


class _Feeder(threading.Thread):
    """The thread that feeds calls to one reward process, and replaces it if it dies."""

    def __init__(self, pool: Pool, slot: Slot) -> None:
        super().__init__(name="rollsift-reward", daemon=True)
        self._pool, self._slot = pool, slot
        self._process: RewardProcess | None = None
        self._portions = [1] * len(pool.setup.rewards)
        self._fit_in_memory = [1 << 30] * len(pool.setup.rewards)

    def run(self) -> None:
        pool = self._pool
        try:
            while not pool.closed:
                if not pool.await_work():
                    self._slot.stop_waiting()
                    if self._slot.is_wanted():  # by another Beam process
                        self._leave()
                elif not self._slot.take():
                    time.sleep(_POLL)
                elif work := pool.take(self._portions):
                    self._call(*work)
        except BaseException as error:
            pool.stop(error)
        finally:
            self._leave()

    def _call(self, calls: CallQueue, rows: list[int]) -> None:
        while rows:
            process = self._process or self._start_process()
            began = time.monotonic()
            results, failed_call = process.run(calls.reward, calls.values(rows))
            if self._pool.closed:
                return
            if not failed_call:
                self._resize(calls, len(results), time.monotonic() - began)
            elif failed_call.fatal:
                self._end_process()
            calls.record(rows[: len(results)], results)
            rows = rows[len(results) :]
            if not rows:
                return
            if not failed_call:
                return self._pool.give_back(calls, rows, calls.put_back)
            if calls.takes != Takes.ONE_ROLLOUT and len(rows) > 1:
                if failed_call.out_of_memory and calls.takes != Takes.WHOLE_GROUPS:
                    self._portions[calls.reward] = self._fit_in_memory[calls.reward] = (
                        len(rows) // 2
                    )
                by_accident = failed_call.failure.reason != Reason.REWARD_INVALID
                return self._pool.give_back(
                    calls, rows, partial(calls.divide, by_accident=by_accident)
                )
            if _is_to_blame(failed_call, len(results), process):
                calls.record(
                    rows[:1], [CallResult(failure=failed_call.failure, seconds=failed_call.seconds)]
                )
                # More such calls may follow, and one process must not be left with them all.
                if rows := rows[1:]:
                    self._portions[calls.reward] = 1
                    return self._pool.give_back(calls, rows, calls.put_back)

    def _resize(self, calls: CallQueue, rows: int, seconds: float) -> None:
        aim, most = _PORTIONS[calls.takes]
        aim = min(aim, self._pool.setup.settings.timeout / 10)
        fits = min(int(rows * aim / seconds), 4 * max(rows, self._portions[calls.reward]))
        self._portions[calls.reward] = max(1, min(fits, most, self._fit_in_memory[calls.reward]))

    def _start_process(self) -> RewardProcess:
        self._process = process = RewardProcess(self._pool.setup._replace(slot=self._slot.number))
        if self._pool.closed:
            raise Cancelled
        try:
            process.load()
        except UserError as error:  # it passed its check when the run was planned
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
        self._slot.leave()


def _is_to_blame(failed_call: FailedCall, call: int, process: RewardProcess) -> bool:
    """Returns whether a failure is this call's own fault.

    If not, the rollout is tried again as the first call of a new process.
    """
    # Memory may have leaked from earlier calls, and a process may die between two calls.
    return (failed_call.call == call and not failed_call.out_of_memory) or not process.calls
