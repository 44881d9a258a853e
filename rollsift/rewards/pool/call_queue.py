"""One reward over the rows of one batch, handed out in the portions that the reward takes."""

import threading
from collections import deque
from collections.abc import Callable
from itertools import groupby
from typing import Any

from rollsift.rewards.results import CallResult
from rollsift.rewards.reward import Takes


class CallQueue:
    """The rows that wait for their call, and the results of the others."""

    def __init__(
        self,
        reward: int,
        takes: Takes,
        units: list[list[int]],
        values: Callable[[list[int]], dict[str, list[Any]]],
        observe: Callable[[list[int], list[CallResult], bool], None],
        is_wanted: Callable[[], bool] = lambda: True,
    ) -> None:
        """Queues some units of rows.

        A unit is a group, or else any rows. `observe` sees results early, with whether a failure
        has taken any of their rows from its group, and may raise. Once the calls are no longer
        wanted, the rows that still wait get no result.
        """
        self._is_wanted = is_wanted
        self.reward, self.takes, self.values, self._observe = reward, takes, values, observe
        self.results: dict[int, CallResult] = {}
        self._parted: set[int] = set()
        self.done = threading.Event()
        self._size = sum(map(len, units))
        self._waiting = deque(unit for unit in units if unit)
        self._suspects: deque[list[int]] = deque()  # each is tried in a call of its own
        groups = enumerate(units) if takes == Takes.WHOLE_GROUPS else ()
        self._group_of = {row: number for number, rows in groups for row in rows}
        if not self._size:
            self.done.set()

    def __bool__(self) -> bool:
        """Returns whether any rows are still to be handed out."""
        return bool(self._waiting or self._suspects)

    def take(self, most: int) -> list[int]:
        if self._suspects:
            return self._suspects.popleft()
        if not self._is_wanted():
            self._size -= sum(map(len, self._waiting))
            self._waiting.clear()
            self._note_if_done()
            return []
        rows = self._waiting.popleft()
        if self.takes == Takes.WHOLE_GROUPS:
            while self._waiting and len(rows) + len(self._waiting[0]) <= most:
                rows = rows + self._waiting.popleft()
        elif len(rows) > most:
            self._waiting.appendleft(rows[most:])
            rows = rows[:most]
        return rows

    def put_back(self, rows: list[int]) -> None:
        self._waiting.appendleft(rows)

    def divide(self, rows: list[int], by_accident: bool = True) -> None:
        """Splits the rows of a call that failed: into groups and then rollouts, or in halves.

        It was not `by_accident` if the function returned, as one does that takes single rollouts.
        """
        if self.takes == Takes.WHOLE_GROUPS:
            parts = [list(group) for _, group in groupby(rows, self._group_of.get)]
            if len(parts) == 1:
                parts = [[row] for row in rows]
                self._parted.update(rows if by_accident else ())
        else:
            parts = [rows[: len(rows) // 2], rows[len(rows) // 2 :]]
        self._suspects.extendleft(reversed(parts))

    def record(self, rows: list[int], results: list[CallResult]) -> None:
        self._observe(rows, results, not self._parted.isdisjoint(rows))
        self.results.update(zip(rows, results, strict=True))
        self._note_if_done()

    def _note_if_done(self) -> None:
        if len(self.results) == self._size:
            self.done.set()
