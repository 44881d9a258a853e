"""How strong a reward's claim is to say whether a rollout passed."""

import re
from enum import IntEnum


class Claim(IntEnum):
    """The strongest claim among a run's rewards decides a pass."""

    NONE = 0  # a reward model, a penalty, or a reward of negative weight
    FORM = 1  # it judges how a response looks, and so decides only if it is the only reward
    UNKNOWN = 2
    NAMED = 3  # its name says that it judges correctness
    GRADER = 4  # a built-in that grades an answer against its gold


_CORRECTNESS = re.compile(r"acc|accuracy|correct|correctness|pass|passed|success|solved|resolved")
_FORM = re.compile(r".*format.*|len|length|overlong|penalty|repetition|style|tags?|xml.*")


def claim_of_name(name: str) -> Claim:
    """Returns the claim of a column or a function, by the words of its name."""
    words = [word.lower() for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", name)]
    if any(map(_FORM.fullmatch, words)):
        return Claim.FORM
    return Claim.NAMED if any(map(_CORRECTNESS.fullmatch, words)) else Claim.UNKNOWN
