"""The pools of this process, which all its Beam workers share."""

import shutil
import threading
from collections.abc import Callable

from rollsift.rewards.budget import EarlyBudget
from rollsift.rewards.journal import Journal, Store
from rollsift.rewards.pool.dispatch import Pool
from rollsift.rewards.reward import Reward
from rollsift.run_state import Cancelled


class Pools:
    """One run's: a pool for each reward, which may be the same for several."""

    def __init__(
        self, of: dict[Reward, Pool], max_failure_rate: float, store: Store | None
    ) -> None:
        self.of = of
        self.budget = EarlyBudget(max_failure_rate, sum(pool.size for pool in set(of.values())))
        self.journal = Journal(store, self._stop) if store else None
        self.users = 0

    def _stop(self, error: BaseException) -> None:
        for pool in self.of.values():
            pool.stop(error)

    def close(self, abandon: bool) -> None:
        for pool in set(self.of.values()):
            pool.close(Cancelled() if abandon else None)
            if pool.setup.shipped:
                shutil.rmtree(pool.setup.shipped.folder, ignore_errors=True)
        if self.journal:
            self.journal.close()


_RUNNING: dict[str, Pools] = {}
_LOCK = threading.Lock()


def join(run: str, start: Callable[[], Pools]) -> Pools:
    with _LOCK:
        if run not in _RUNNING:
            _RUNNING[run] = start()
        _RUNNING[run].users += 1
        return _RUNNING[run]


def leave(run: str, abandon: bool) -> None:
    with _LOCK:
        pools = _RUNNING[run]
        pools.users -= 1
        if pools.users:
            return
        del _RUNNING[run]
    pools.close(abandon)


def stop_all() -> None:
    with _LOCK:
        running = list(_RUNNING.values())
    for pools in running:
        pools.close(abandon=True)
