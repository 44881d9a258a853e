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
OF_FUNCTIONS = Tally(
    Statistic("calls for --set", Counter),
    Statistic("failed calls for --set", Counter),
    Statistic("first failure of each sort for --set", dict),
)
LEAST_FAILURES = 20
_EVIDENCE = math.log(1e9)  # the odds against stopping a run that would have passed, at each look


def check_budget(statistics: Statistics) -> None:
    """Raises at the end of the run if too many calls failed."""
    for tally in (OF_FUNCTIONS, OF_REWARDS):
        _check(statistics, tally)


def _check(statistics: Statistics, tally: Tally) -> None:
    calls, failed = statistics[tally.calls].total(), statistics[tally.failures].total()
    if not failed:
        return
    rate = min(statistics[BUDGET])
    by_reward: Counter[str] = Counter()
    for (reward, _, _), count in statistics[tally.failures].items():
        by_reward[reward] += count
    # A reward that never works takes every rollout with it, however many others do work.
    broken = rate < 1 and any(
        by_reward[name] == statistics[tally.calls][name] for name in by_reward
    )
    spared = statistics[SPARED] * len(statistics[CALLS]) * (tally is OF_REWARDS)
    if broken or (failed > rate * (calls + spared) and failed >= LEAST_FAILURES):
        raise _over_budget(f"{failed:,} of {calls:,}", rate, *commonest_failure(statistics, tally))


def commonest_failure(
    statistics: Statistics, tally: Tally = OF_REWARDS
) -> tuple[str, Failure, int]:
    """Returns the commonest failure's reward, its first occurrence, and its count."""
    key, count = min(statistics[tally.failures].items(), key=lambda item: (-item[1], item[0]))
    return key[0], statistics[tally.first][key].items[0][-1], count


def _over_budget(share: str, rate: float, reward: str, failure: Failure, count: int) -> RunError:
    advice = (
        " If the calls are only slow, raise --timeout."
        if failure.reason == Reason.REWARD_TIMEOUT
        else ""
    )
    return RunError(
        f"{share} reward calls failed, and --max_failure_rate is {rate:g}.{advice}\n"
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
        self, reward: str, calls: Iterable[tuple[CallResult, bool]], calls_in_run: int | None
    ) -> None:
        """Counts calls, and raises once too many plainly fail.

        Each call comes with whether it is its group's sample.
        """
        with self._lock:
            for result, is_sample in calls:
                self._calls += 1
                self._samples += is_sample
                if result.failure:
                    self._failed_samples += is_sample
                    self._failures[reward, result.failure.sort] += 1
                    self._examples.setdefault((reward, result.failure.sort), result.failure)
            failed = self._failures.total()
            if failed < LEAST_FAILURES or failed <= self._rate * (self._calls + self._in_flight):
                return
            if (calls_in_run and failed > self._rate * calls_in_run) or self._is_plain():
                key, count = self._failures.most_common(1)[0]
                share = f"{failed:,} of the first {self._calls:,}"
                raise _over_budget(share, self._rate, key[0], self._examples[key], count)

    def _is_plain(self) -> bool:
        """Returns whether by Chernoff's bound so many failures rule out the budget's rate."""
        seen, rate = self._failed_samples / self._samples, self._rate
        if seen <= rate or rate == 0:
            return rate == 0
        surprise = seen * math.log(seen / rate) + (1 - seen) * math.log((1 - seen) / (1 - rate))
        return self._samples * surprise > _EVIDENCE
