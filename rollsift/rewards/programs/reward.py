"""The `code` reward."""

import functools
from collections.abc import Callable
from typing import Any

from rollsift.rewards.pool.protocol import COLUMN, Needs, Setup
from rollsift.rewards.results import NOTES
from rollsift.rewards.reward import BuiltIn, Resources
from rollsift.settings.flags import check
from rollsift.settings.score import ScoreSettings

_TEST, _TEST_LIST, _ENTRY_POINT = (COLUMN + name for name in ("test", "test_list", "entry_point"))


class Code(BuiltIn):
    """The share of its tests that a response's program passes."""

    needs = Needs(
        ("response", "ground_truth", "prompt", _TEST, _TEST_LIST, _ENTRY_POINT),
        required=("test|test_list|ground_truth",),
    )
    uses = ("code_timeout", "unsafe_no_sandbox")

    def grader(self, setup: Setup) -> Callable[[dict[str, Any]], Any]:
        from rollsift.rewards.programs.grader import OutOfTime, grade

        def score(row: dict[str, Any]) -> Any:
            try:
                return grade(
                    row["response"],
                    row["ground_truth"],
                    prompt=row["prompt"],
                    test=row.get(_TEST) or row.get(_TEST_LIST),
                    entry_point=row.get(_ENTRY_POINT),
                    code_timeout=setup.settings.code_timeout,
                    sandbox=not setup.settings.unsafe_no_sandbox,
                )
            except OutOfTime:
                return {"score": 0.0, NOTES: ["ran out of time (--code_timeout), and scored 0"]}

        return score

    def resources(self, settings: ScoreSettings) -> Resources:
        # Above the sandbox's own limit, at which a greedy program is wrong and no failed reward.
        return Resources(least_memory=3072 << 20)

    def check_settings(self, settings: ScoreSettings) -> None:
        check(
            settings.timeout > settings.code_timeout,
            f"--timeout ({settings.timeout:g}) must be above --code_timeout "
            f"({settings.code_timeout:g}), or a slow program would not count as wrong",
        )

    def check_machine(self, settings: ScoreSettings) -> None:
        if not settings.unsafe_no_sandbox:
            _check_sandbox()


@functools.cache
def _check_sandbox() -> None:
    from rollsift.rewards.programs.grader import check_sandbox

    check_sandbox()
