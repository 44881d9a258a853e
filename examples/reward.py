"""Scores a title for a video clip by the share of the clip's keywords that it names."""

import re

# This pattern backtracks for ever on a long title with a stray mark at its end. One rollout of
# the example has such a title, to show that a hang costs that rollout and nothing else.
ONLY_WORDS = re.compile(r"(\w+ ?)+")


def compute_score(solution_str: str, ground_truth: str) -> dict[str, float]:
    if not ONLY_WORDS.fullmatch(solution_str):
        return {"score": 0.0}
    words, keywords = solution_str.lower().split(), ground_truth.split()
    return {"score": sum(word in words for word in keywords) / len(keywords), "words": len(words)}
