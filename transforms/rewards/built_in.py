"""The built-in rewards. Each is a function of one rollout."""

import functools
import re
from collections.abc import Callable
from typing import Any

from rollsift.transforms.core.settings import ScoreSettings
from rollsift.transforms.rewards import data_sources, exact_match
from rollsift.transforms.rewards.protocol import Caller, Needs, Setup
from rollsift.transforms.rewards.spec import Reward


def _math(setup: Setup) -> Caller:
    from rollsift.transforms.rewards.maths import grader

    if not setup.check_only:
        grader.warm_up()
    needs = Needs(("response", "ground_truth"), required=("ground_truth",))
    return Caller(needs, lambda row: grader.grade(row["response"], row["ground_truth"]))


def _code(setup: Setup) -> Caller:
    from rollsift.transforms.rewards.programs import grader

    def call(row: dict[str, Any]) -> float:
        return grader.grade(
            row["response"],
            row["ground_truth"],
            prompt=row["prompt"],
            test=row.get("column test") or row.get("column test_list"),
            entry_point=row.get("column entry_point"),
            code_timeout=setup.settings.code_timeout,
            sandbox=not setup.settings.unsafe_no_sandbox,
        )

    columns = ("column test", "column test_list", "column entry_point")
    fields = ("response", "ground_truth", "prompt", *columns)
    return Caller(Needs(fields, required=("test|test_list|ground_truth",)), call)


def _exact_match(setup: Setup) -> Caller:
    needs = Needs(("response", "ground_truth"), required=("ground_truth",))
    return Caller(needs, lambda row: exact_match.grade(row["response"], row["ground_truth"]))


def _format(setup: Setup) -> Caller:
    pattern = re.compile(setup.settings.format_pattern, re.S)
    return Caller(
        Needs(("response",)), lambda row: bool(pattern.fullmatch(row["response"].strip()))
    )


def _auto(setup: Setup) -> Caller:
    callers = {name: make(setup) for name, make in _MAKERS.items() if name != "auto"}
    choose = functools.cache(lambda source: chosen_for(source, setup.settings))

    def call(row: dict[str, Any]) -> dict[str, Any]:
        score = callers[choose(row["data_source"])].call(row)
        signed = data_sources.scores_minus_one(row["data_source"])
        return {"score": 2 * score - 1 if signed else score, "acc": score == 1}

    fields = {field for caller in callers.values() for field in caller.needs.fields}
    required = ("data_source", "test|test_list|ground_truth")
    return Caller(Needs(("data_source", *sorted(fields)), required=required), call)


def chosen_for(source: object, settings: ScoreSettings) -> str:
    name = data_sources.built_in_for(source, settings.source_reward)
    if name is None:
        raise ValueError(data_sources.unknown(source))
    return name


_MAKERS: dict[str, Callable[[Setup], Caller]] = {
    "math": _math,
    "code": _code,
    "exact_match": _exact_match,
    "format": _format,
    "auto": _auto,
}


def make_caller(reward: Reward, setup: Setup) -> Caller:
    return _MAKERS[reward.target](setup)
