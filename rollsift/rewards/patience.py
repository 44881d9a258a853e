"""Tells for how long a user's function is worth calling in the order of the input.

That spares the shuffle the text, which gains only if the calls are quick. Slow or failing calls are
better made after the grouping: there they come in a random order, which shows early whether the
run will fail, and each later stage can check the first scores before the rest are paid for.
"""

import threading
from collections.abc import Sequence

from rollsift.rewards.budget import is_over_budget
from rollsift.rewards.results import CallResult

_QUICK, _TO_WARM_UP = 0.002, 3.0  # seconds: for a call on average, and beyond that for all
_LONGEST = 1.0  # seconds that one call counts for, so that a rare hang ends nothing


class Patience:
    """Watches the calls of one bundle."""

    def __init__(self, max_failure_rate: float) -> None:
        self._rate, self._lock = max_failure_rate, threading.Lock()
        self._calls = self._failed = 0
        self._seconds = 0.0

    def observe(self, results: Sequence[CallResult]) -> None:
        with self._lock:
            self._calls += len(results)
            self._failed += sum(bool(result.failure) for result in results)
            self._seconds += sum(min(result.seconds, _LONGEST) for result in results)

    def is_failing(self) -> bool:
        return is_over_budget(self._failed, self._calls, self._rate)

    def lasts(self) -> bool:
        return not self.is_failing() and self._seconds <= _TO_WARM_UP + _QUICK * self._calls
