"""The built-in rewards. Each is a function of one rollout."""

import functools
import re
from collections.abc import Callable
from typing import Any

from rollsift.rewards import auto, exact_match
from rollsift.rewards.pool.protocol import COLUMN, Caller, Needs, Setup
from rollsift.rewards.reward import Reward

_TESTS = "test|test_list|ground_truth"


def _against_the_gold(grade: Callable[[str, Any], float]) -> Caller:
    needs = Needs(("response", "ground_truth"), required=("ground_truth",))
    return Caller(needs, lambda row: grade(row["response"], row["ground_truth"]))


def _math(setup: Setup) -> Caller:
    from rollsift.rewards.maths import grader

    if not setup.check_only:
        grader.warm_up()
    return _against_the_gold(grader.grade)


def _code(setup: Setup) -> Caller:
    from rollsift.rewards.programs import grader

    test, test_list, entry_point = (COLUMN + n for n in ("test", "test_list", "entry_point"))

    def call(row: dict[str, Any]) -> float:
        return grader.grade(
            row["response"],
            row["ground_truth"],
            prompt=row["prompt"],
            test=row.get(test) or row.get(test_list),
            entry_point=row.get(entry_point),
            code_timeout=setup.settings.code_timeout,
            sandbox=not setup.settings.unsafe_no_sandbox,
        )

    fields = ("response", "ground_truth", "prompt", test, test_list, entry_point)
    return Caller(Needs(fields, required=(_TESTS,)), call)


def _format(setup: Setup) -> Caller:
    pattern = re.compile(setup.settings.format_pattern, re.S)
    return Caller(
        Needs(("response",)), lambda row: bool(pattern.fullmatch(row["response"].strip()))
    )


def _auto(setup: Setup) -> Caller:
    callers = {name: make(setup) for name, make in _MAKERS.items() if name != "auto"}
    chosen = setup.settings.source_reward
    choose = functools.cache(lambda source: auto.built_in_for(source, chosen))

    def call(row: dict[str, Any]) -> dict[str, Any]:
        score = callers[choose(row["data_source"])].call(row)
        signed = auto.scores_minus_one(row["data_source"])
        return {"score": 2 * score - 1 if signed else score, "acc": score == 1}

    fields = {field for caller in callers.values() for field in caller.needs.fields}
    return Caller(Needs(("data_source", *sorted(fields)), required=("data_source", _TESTS)), call)


# One for each of BUILT_IN_REWARDS, which the settings need without importing any reward.
_MAKERS: dict[str, Callable[[Setup], Caller]] = {
    "math": _math,
    "code": _code,
    "exact_match": lambda _: _against_the_gold(exact_match.grade),
    "format": _format,
    "auto": _auto,
}


def make_caller(reward: Reward, setup: Setup) -> Caller:
    return _MAKERS[reward.target](setup)
