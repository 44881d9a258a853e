"""A run's reward processes within one Beam process, which all its workers there share."""

import shutil
import threading
from collections.abc import Callable

from rollsift.rewards.budget import EarlyBudget
from rollsift.rewards.pool.dispatch import Pool
from rollsift.rewards.reward import CalledReward
from rollsift.run_state import Cancelled


class Session:
    """A pool for each reward, which may be the same for several, with a budget."""

    def __init__(self, pools: dict[CalledReward, Pool], max_failure_rate: float) -> None:
        self.pools = pools
        self.budget = EarlyBudget(max_failure_rate, sum(p.size for p in set(pools.values())))

    def close(self, abandon: bool) -> None:
        for pool in set(self.pools.values()):
            pool.close(Cancelled() if abandon else None)
            if pool.setup.shipped:
                shutil.rmtree(pool.setup.shipped.folder, ignore_errors=True)


class SharedSession:
    """Starts a session for the first who joins, and ends it when the last has left."""

    def __init__(self, start: Callable[[], Session]) -> None:
        self._start, self._lock = start, threading.Lock()
        self._session: Session | None = None
        self._users = 0

    def join(self) -> Session:
        with self._lock:
            self._session = self._session or self._start()
            self._users += 1
            return self._session

    def leave(self, abandon: bool) -> None:
        with self._lock:
            self._users -= 1
            if self._users or not (session := self._session):
                return
            self._session = None
        session.close(abandon)

    def close(self) -> None:
        """Ends the running calls too, whoever waits for them."""
        with self._lock:
            session = self._session
        if session:
            session.close(abandon=True)
