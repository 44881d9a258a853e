"""The `math` reward."""

from collections.abc import Callable
from typing import Any

from rollsift.rewards.pool.protocol import Needs, Setup
from rollsift.rewards.reward import BuiltIn


class Math(BuiltIn):
    """1 if a response's final answer equals the ground truth."""

    needs = Needs(("response", "ground_truth"), required=("ground_truth",))

    def grader(self, setup: Setup) -> Callable[[dict[str, Any]], Any]:
        from rollsift.rewards.maths.grader import grade, warm_up

        if not setup.check_only:
            warm_up()
        return lambda row: grade(row["response"], row["ground_truth"])
