"""The `code` reward."""

import functools
from collections.abc import Callable, Mapping
from typing import Any

from rollsift.data.final_words import reasoning_end
from rollsift.rewards.programs.limits import MEMORY_BYTES
from rollsift.rewards.programs.runners import Runner
from rollsift.rewards.results import NOTES
from rollsift.rewards.reward import COLUMN, BuiltIn, Needs, Resources, Setup
from rollsift.settings.flags import check
from rollsift.settings.score import ScoreSettings

_COLUMNS = (
    *("test", "test_list", "tests", "entry_point", "extra_info.entry_point"),
    *("public_test_cases", "private_test_cases", "metadata", "starter_code"),  # LiveCodeBench's
)
TEST_COLUMNS = tuple(COLUMN + name for name in _COLUMNS)
# The program and its judge each get this share of --reward_memory at most. So a greedy program
# meets the sandbox's limit first, and is wrong, and no failed reward.
_SHARE_OF_MEMORY = 4 / 9
# A --prompt_template around the code to be completed would hide its imports and its helpers.
_UNTEMPLATED = tuple(f"{COLUMN}{at}untemplated_prompt" for at in ("", "extra_info."))


class Code(BuiltIn):
    """Scores the share of its tests that a response's program passes."""

    needs = Needs(
        (
            "response",
            "ground_truth",
            "prompt",
            "question",
            "data_source",
            *TEST_COLUMNS,
            *_UNTEMPLATED,
        ),
        required=("test|test_list|tests|public_test_cases|ground_truth",),
    )
    is_pure = False  # a program may import the installed libraries
    uses = ("unsafe_no_sandbox",)
    options = ("all_or_nothing",)

    def grader(self, setup: Setup) -> Callable[[dict[str, Any]], Any]:
        from rollsift.rewards.programs.grader import OutOfTime, grade

        all_or_nothing = self.switch("all_or_nothing")

        def score(row: dict[str, Any]) -> Any:
            test, entry_point = tests_of(row)
            said = row["response"][reasoning_end(row["response"], row["question"]) :]
            try:
                share = grade(
                    said,
                    row["ground_truth"],
                    prompt=[*map(row.get, _UNTEMPLATED), row["prompt"]],
                    test=test,
                    entry_point=entry_point,
                    data_source=row["data_source"],
                    memory=min(MEMORY_BYTES, int(setup.memory * _SHARE_OF_MEMORY)),
                    code_timeout=setup.settings.code_timeout,
                    sandbox=not setup.settings.unsafe_no_sandbox,
                )
            except OutOfTime:
                return {"score": 0.0, NOTES: ["ran out of time (--code_timeout), and scored 0"]}
            return float(share == 1) if all_or_nothing else share

        return score

    def fingerprint(self, settings: ScoreSettings, code: Mapping[str, str]) -> Any:
        limits = (settings.code_timeout, settings.reward_memory)
        return [super().fingerprint(settings, code), *(float(each or 0) for each in limits)]

    def resources(self, settings: ScoreSettings) -> Resources:
        return Resources(least_memory=int(MEMORY_BYTES / _SHARE_OF_MEMORY))

    def check_settings(self, settings: ScoreSettings) -> None:
        seconds = settings.code_timeout or Runner().seconds
        check(
            settings.timeout > seconds,
            f"--timeout ({settings.timeout:g}) must be above --code_timeout "
            f"({seconds:g}), or a slow program would not count as wrong",
        )

    def check_machine(self, settings: ScoreSettings) -> None:
        if not settings.unsafe_no_sandbox:
            _check_sandbox()


def tests_of(row: dict[str, Any]) -> tuple[Any, Any]:
    """Returns a row's tests, and the name of the function that they call, where it has one."""
    from rollsift.rewards.programs import live_code_bench

    own = {name: row.get(COLUMN + name) for name in _COLUMNS}
    own["entry_point"] = own["entry_point"] or own["extra_info.entry_point"]
    if test := own["test"] or own["test_list"]:
        return test, own["entry_point"]
    if not row["ground_truth"]:
        stored = (own["public_test_cases"], own["private_test_cases"])
        test = own["tests"] or [case for each in stored for case in live_code_bench.cases_in(each)]
    return test, own["entry_point"] or live_code_bench.function_in(
        own["metadata"], own["starter_code"]
    )


@functools.cache
def _check_sandbox() -> None:
    from rollsift.rewards.programs.grader import check_sandbox

    check_sandbox()
