"""The `format` reward."""

import re
from collections.abc import Callable
from typing import Any

from rollsift.data.final_words import opened_by
from rollsift.rewards.reward import BuiltIn, Needs, Setup


class Format(BuiltIn):
    """Scores 1 if a whole response matches --format_pattern."""

    is_quick = True
    needs = Needs(("response", "question"))
    judges_answers = False
    uses = ("format_pattern",)

    def grader(self, setup: Setup) -> Callable[[dict[str, Any]], Any]:
        pattern = re.compile(setup.settings.format_pattern, re.S)

        def score(row: dict[str, Any]) -> bool:
            said = row["response"].strip()
            thought = opened_by(row["question"])
            whole = [said, thought.opening + said] if thought else [said]
            return any(map(pattern.fullmatch, whole))

        return score
