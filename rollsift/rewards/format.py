"""The `format` reward."""

import re
from collections.abc import Callable
from typing import Any

from rollsift.rewards.pool.protocol import Needs, Setup
from rollsift.rewards.reward import BuiltIn


class Format(BuiltIn):
    """1 if a whole response matches --format_pattern."""

    needs = Needs(("response",))
    uses = ("format_pattern",)

    def grader(self, setup: Setup) -> Callable[[dict[str, Any]], Any]:
        pattern = re.compile(setup.settings.format_pattern, re.S)
        return lambda row: bool(pattern.fullmatch(row["response"].strip()))
