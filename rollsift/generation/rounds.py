"""DAPO's dynamic sampling: how many fresh prompts a round takes, and what came of each."""

import math
import threading
from collections import Counter
from dataclasses import replace
from typing import NamedTuple

import pyarrow as pa

from rollsift.data.ledger import Outcome
from rollsift.data.segments import Groups
from rollsift.data.statistics import Statistic, Statistics
from rollsift.groups.filtering import (
    BOUND_NEEDS_PASSES,
    PLAINLY_ABSENT,
    WITHOUT_METRIC,
    check_metric_was_seen,
    filter_groups,
)
from rollsift.groups.pass_scores import PassRule
from rollsift.groups.passing import mark_passes, require_passes
from rollsift.settings.groups import FilterSettings

_LARGEST_ROUND = 10  # times the target, so that a model that solves nothing has a bounded cost


class Round(NamedTuple):
    """What one round drew, and what came of it."""

    number: int
    prompts: int
    rollouts: int
    kept: int  # groups that passed the filters, also beyond the target


ROUNDS = Statistic[set[Round]]("rounds", set)
_DRAWN = Statistic[set[tuple[int, int, int]]]("a round's number, prompts and last place", set)
_PASSED = Statistic[dict[int, int]]("groups that passed in each round", dict)
_SIZES = Statistic[dict[int, Counter[int]]]("sizes of the scored groups of each round", dict)


def next_size(rounds: list[Round], target: int, is_last: bool) -> int:
    lacking = target - sum(done.kept for done in rounds)
    if not rounds or lacking <= 0:
        return max(0, lacking)
    share = (target - lacking + 0.5) / (sum(done.prompts for done in rounds) + 0.5)
    # A shortfall only costs another round, unless there is none.
    margin = (2.0 if is_last else 0.5) * math.sqrt(lacking * (1 - share))
    return min(math.ceil((lacking + margin) / share), _LARGEST_ROUND * target)


def prompts_needed(target: int, tried: int, passed: float, max_rounds: int) -> int:
    """Returns about how many the rounds would draw, if a trial of so many prompts went so."""
    most = target * (1 + _LARGEST_ROUND * (max_rounds - 1))
    return min(math.ceil(target * (tried + 0.5) / (passed + 0.5)), most)


def note_draw(number: int, prompts: int, last: int) -> Outcome:
    return Outcome(statistics=Statistics().add(_DRAWN, {(number, prompts, last)}))


def count_passing(
    batch: pa.RecordBatch, settings: FilterSettings, rule: PassRule, number: int
) -> Outcome:
    """Counts the groups that pass the filters.

    It drops nothing: a std over the run, the exports and the report need every group.
    """
    marked = mark_passes(batch, replace(rule, metric=settings.filter_metric))
    if settings.bounds_pass_rate:  # or every round would be paid for
        require_passes(marked.statistics, BOUND_NEEDS_PASSES, is_whole_run=False)
    filtered = filter_groups(marked.kept, replace(settings, target_groups=None))
    passed = {number: len(Groups(filtered.kept))}
    sizes = {number: Counter(Groups(batch).arrived().tolist())}
    return Outcome(batch, statistics=filtered.statistics.add(_PASSED, passed).add(_SIZES, sizes))


def failed_in(counted: Outcome) -> int:
    """Returns how many groups did not pass `count_passing`, unless its metric may be mistyped."""
    if counted.statistics[WITHOUT_METRIC]:
        return 0
    return len(Groups(counted.kept)) - sum(counted.statistics[_PASSED].values())


class Lookahead:
    """The prompts that follow a round, of which each is ordered once it is sure to be needed.

    The target cannot be reached before so many prompts, and one more for each that has failed. So
    the next round will draw these, and a server need not idle until it does.
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._next: pa.RecordBatch | None = None
        self._spare = 0

    def close(self) -> None:
        self._next = None

    def begin(self, following: pa.RecordBatch | None, spare: int) -> None:
        """Sets the prompts that follow a round.

        `spare` is how many of the round's own prompts may fail before another is needed.
        """
        self._next, self._spare = following, spare

    def needed_after(self, failed: int) -> pa.RecordBatch | None:
        with self._lock:
            count, self._spare = max(0, failed - self._spare), max(0, self._spare - failed)
            if not count or not self._next:
                return None
            needed, self._next = self._next[:count], self._next[count:]
            return needed


def check_metric(statistics: Statistics) -> None:
    """Raises once the metric is plainly absent, since every round would be paid for in vain."""
    if statistics[WITHOUT_METRIC] >= PLAINLY_ABSENT:
        check_metric_was_seen(statistics)


def rounds_so_far(statistics: Statistics, group_size: int) -> list[Round]:
    def spared(number: int) -> int:
        """Counts the rollouts that the round did without, by stopping early."""
        return sum(
            (group_size - size) * n for size, n in statistics[_SIZES].get(number, {}).items()
        )

    return [
        Round(
            number,
            prompts,
            prompts * group_size - spared(number),
            statistics[_PASSED].get(number, 0),
        )
        for number, prompts, _ in sorted(statistics[_DRAWN])
    ]


def first_untried(statistics: Statistics) -> int:
    """Returns the place of the first untried prompt, in the order of the draw."""
    return max((last for _, _, last in statistics[_DRAWN]), default=-1) + 1
