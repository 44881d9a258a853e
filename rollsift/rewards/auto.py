"""Which built-in reward `auto` chooses for a data source."""

import re
from collections.abc import Mapping
from fnmatch import fnmatchcase

# A pattern may begin at any word of the name, so aime* also matches math-ai/aime25.
_FAMILIES = {
    "code": (
        *("apps", "codecontests*", "code_contests*", "codeforces*", "taco", "taco[-_]*"),
        *("humaneval*", "mbpp*"),
    ),
    "exact_match": ("searchr1*",),
    "math": (
        *("gsm8k*", "math*", "numina*", "geometry3k*", "aime*", "amc", "amc[0-9_-]*"),
        *("minerva*", "olympiad*", "deepscaler*"),
    ),
}


def built_in_for(source: object, chosen: Mapping[str, str]) -> str:
    """`chosen` holds the user's own patterns, which come first and match the whole name."""
    for pattern, name in chosen.items() if source is not None else ():
        if pattern == source or fnmatchcase(str(source), pattern):
            return name
    text = str(source).lower()
    endings = [text[word.start() :] for word in re.finditer(r"[a-z0-9]+", text)]
    for name, patterns in _FAMILIES.items():
        if any(fnmatchcase(ending, pattern) for ending in endings for pattern in patterns):
            return name
    known = "; ".join(f"{', '.join(patterns)} ({name})" for name, patterns in _FAMILIES.items())
    raise ValueError(
        f"no built-in reward is known for the data source {source!r}. Choose one for all rows with "
        f"--reward, or for this source with --source_reward SOURCE=BUILT_IN. Known: {known}"
    )


def scores_minus_one(source: object) -> bool:
    """verl gives a wrong answer -1 for these sources, and 0 for the others."""
    return str(source).startswith(("math_dapo", "aime"))
