"""Fails a run in which too many reward calls fail, as early as that is plain."""

import math
import threading
from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple

from rollsift.data.reasons import Reason
from rollsift.data.statistics import Earliest, Statistic, Statistics
from rollsift.errors import RunError
from rollsift.rewards.results import CallResult, Failure

FailureKey = tuple[str, str, str]  # the reward, the reason, and the sort of failure
CALLS = Statistic[Counter[str]]("reward calls", Counter)
FAILURES = Statistic[Counter[FailureKey]]("failed reward calls", Counter)
FIRST_FAILURES = Statistic[dict[FailureKey, Earliest]]("first failure of each sort", dict)
BUDGET = Statistic[set[float]]("failure budget", set)
# Failing groups never stop early, so the others count as if they had gone on.
SPARED = Statistic("rollouts that groups without a failure did not need", int)


class Tally(NamedTuple):
    """The statistics by which some calls are held to the budget."""

    calls: Statistic[Counter[str]]
    failures: Statistic[Counter[FailureKey]]
    first: Statistic[dict[FailureKey, Earliest]]


OF_REWARDS = Tally(CALLS, FAILURES, FIRST_FAILURES)
# Of rows, since how many share a call depends on the batches.
OF_FUNCTIONS = Tally(
    Statistic("rows for --set", Counter),
    Statistic("failed rows for --set", Counter),
    Statistic("first failure of each sort for --set", dict),
)
LEAST_FAILURES = 20
_EVIDENCE = math.log(1e9)  # the odds against stopping a run that would have passed, at each look


def is_over_budget(failed: int, calls: int, rate: float) -> bool:
    return failed >= LEAST_FAILURES and failed > rate * calls


def _is_plain(share: float, samples: int, rate: float) -> bool:
    """Returns whether by Chernoff's bound so many failing samples rule out the budget's rate."""
    if share <= rate or rate == 0:
        return share > rate
    surprise = share * math.log(share / rate)
    surprise += (1 - share) * math.log((1 - share) / (1 - rate)) if share < 1 else 0
    return samples * surprise > _EVIDENCE


def check_budget(statistics: Statistics) -> None:
    """Raises at the end of the run if too many calls failed."""
    rate = min(statistics[BUDGET], default=1)
    for name, failed, rows in _failing(statistics, OF_FUNCTIONS):
        if is_over_budget(failed, rows, rate) or (failed == rows and rate < 1):
            raise _of_a_function(statistics, name, f"{failed:,} of {rows:,}")
    calls, failed = statistics[CALLS].total(), statistics[FAILURES].total()
    # A reward that never works takes every rollout with it, however many others do work.
    is_broken = rate < 1 and any(own == of for _, own, of in _failing(statistics, OF_REWARDS))
    spared = statistics[SPARED] * len(statistics[CALLS])
    if is_broken or is_over_budget(failed, calls + spared, rate):
        said = f"{failed:,} of {calls:,} reward calls failed"
        raise _over_budget(said, rate, *commonest_failure(statistics))


def check_sample(statistics: Statistics, function: str, samples: int) -> bool:
    """Raises if so many random samples show that a function of --set will fail the run.

    Returns whether more of them still could.
    """
    for name, failed, rows in _failing(statistics, OF_FUNCTIONS):
        if name == function:
            rate = min(statistics[BUDGET])
            if failed >= LEAST_FAILURES and _is_plain(failed / rows, samples, rate):
                raise _of_a_function(statistics, name, f"{failed:,} of {rows:,} random")
            return failed > rate * rows
    return False


def _failing(statistics: Statistics, tally: Tally) -> list[tuple[str, int, int]]:
    """Returns the name of each that has failed, how often, and of how many times."""
    failed: Counter[str] = Counter()
    for (name, _, _), count in statistics[tally.failures].items():
        failed[name] += count
    return [(name, failed[name], statistics[tally.calls][name]) for name in sorted(failed)]


def _of_a_function(statistics: Statistics, name: str, share: str) -> RunError:
    commonest = commonest_failure(statistics, OF_FUNCTIONS, name)
    return _over_budget(f"--set failed on {share} rows", min(statistics[BUDGET]), *commonest)


def commonest_failure(
    statistics: Statistics, tally: Tally = OF_REWARDS, only: str | None = None
) -> tuple[str, Failure, int]:
    """Returns the commonest failure's reward, its first occurrence, and its count."""
    counts = (each for each in statistics[tally.failures].items() if only in (None, each[0][0]))
    key, count = min(counts, key=lambda item: (-item[1], item[0]))
    return key[0], statistics[tally.first][key].items[0][-1], count


def _over_budget(said: str, rate: float, reward: str, failure: Failure, count: int) -> RunError:
    advice = (
        " If the calls are only slow, raise --timeout."
        if failure.reason == Reason.REWARD_TIMEOUT
        else ""
    )
    return RunError(
        f"{said}, and --max_failure_rate is {rate:g}.{advice}\n"
        f"The commonest failure ({count:,}) is {failure.reason} in {reward}: {failure.detail}\n"
        f"{failure.trace}".rstrip()
    )


class EarlyBudget:
    """Watches the calls of one process.

    Failures cluster in groups, so each group gives only one sample: its first call, which is a
    random one. Groups come in the order of a hash, so the samples stand for the whole run.
    """

    def __init__(self, rate: float, in_flight: int) -> None:
        self._rate = rate
        # Errors return sooner than results do, so calls still running count as good ones.
        self._samples, self._in_flight = in_flight, in_flight
        self._failed_samples = self._calls = 0
        self._failures: Counter[tuple[str, str]] = Counter()
        self._examples: dict[tuple[str, str], Failure] = {}
        self._lock = threading.Lock()

    def observe_known(self, scores: int, samples: int) -> None:
        """Counts scores that were saved, or needed no call, as calls that went well."""
        with self._lock:
            self._calls += scores
            self._samples += samples

    def observe(
        self, reward: str, calls: Iterable[tuple[CallResult, bool, int]], calls_in_run: int | None
    ) -> None:
        """Counts calls, and raises once too many plainly fail.

        Each call comes with whether it is its group's sample, and how many rollouts share it.
        """
        with self._lock:
            for result, is_sample, count in calls:
                self._calls += count
                self._samples += is_sample
                if result.failure:
                    self._failed_samples += is_sample
                    self._failures[reward, result.failure.sort] += count
                    self._examples.setdefault((reward, result.failure.sort), result.failure)
            failed = self._failures.total()
            if not is_over_budget(failed, self._calls + self._in_flight, self._rate):
                return
            is_sure = not self._rate or (calls_in_run and failed > self._rate * calls_in_run)
            share = self._failed_samples / self._samples
            if is_sure or _is_plain(share, self._samples, self._rate):
                key, count = self._failures.most_common(1)[0]
                # They may be the calls of a function of --set, which is no reward.
                said = f"{failed:,} of the first {self._calls:,} calls failed"
                raise _over_budget(said, self._rate, key[0], self._examples[key], count)
