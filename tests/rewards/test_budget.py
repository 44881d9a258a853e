import random

import pytest

from rollsift.errors import RunError
from rollsift.rewards.budget import EarlyBudget
from rollsift.rewards.results import CallResult, Failure

GOOD, BAD = CallResult(1.0), CallResult(failure=Failure("reward_error", "sort", "detail"))


def calls_until_stopped(calls, calls_in_run=None, in_flight=2):
    budget = EarlyBudget(0.25, in_flight)
    for number, call in enumerate(calls, 1):
        try:
            budget.observe("r", [(*call, 1)], calls_in_run)
        except RunError:
            return number
    return None


def test_a_reward_that_always_fails_is_stopped_within_a_few_dozen_calls():
    assert 20 <= calls_until_stopped([(BAD, True)] * 1000) <= 30


@pytest.mark.parametrize("seed", range(5))
def test_a_failure_rate_just_within_the_budget_is_never_stopped(seed):
    rng = random.Random(seed)
    calls = [(BAD if rng.random() < 0.24 else GOOD, True) for _ in range(5000)]
    assert calls_until_stopped(calls) is None


def test_one_large_group_that_fails_says_nothing_about_the_run():
    assert calls_until_stopped([(BAD, True)] + [(BAD, False)] * 500, calls_in_run=10_000) is None


def test_a_run_is_stopped_once_no_later_success_could_save_it():
    assert calls_until_stopped([(BAD, False)] * 500, calls_in_run=400) == 101


def test_quick_errors_do_not_stop_a_run_whose_good_calls_are_still_running():
    assert calls_until_stopped([(BAD, True)] * 25, in_flight=128) is None


def test_a_function_of_set_that_may_never_fail_is_not_called_a_reward():
    with pytest.raises(RunError, match=r"^20 of the first 20 calls failed(?s:.*) in set_x"):
        EarlyBudget(0, 2).observe("set_x", [(BAD, False, 1)] * 20, None)
