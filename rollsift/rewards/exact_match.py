"""The `exact_match` reward, for short answers in words."""

import contextlib
import json
import re
import reprlib
import unicodedata
from collections.abc import Callable, Mapping
from typing import Any

from rollsift.data.final_words import final_words
from rollsift.rewards.answers import MARKER, graded, search_starts
from rollsift.rewards.hedges import has_alternatives
from rollsift.rewards.reward import BuiltIn, Needs, Setup

_MARKED = re.compile(
    r"(?i:<answer>((?:(?!<answer>).)*?)</answer>)"
    r"|\\boxed\{((?:[^{}]|\{[^{}]*+\})*+)\}"
    # "This answer is from memory" only remarks on one.
    rf"|(?!answer(?<!(?i:the )answer)(?<!(?i:final )answer)(?<!(?i:correct )answer)s? [^:])"
    rf"(?:{MARKER}):?[\s*]*+"
    r"(?!\\boxed|\$\\boxed|<answer>)([^\n]*+)",
    re.S,
)
_HEADING = re.compile(r"(?:# |\*\*)(?:Final )?Answer\**+\n\s*+([^\n]++)\s*+\Z")
_DENIAL = re.compile(r"not (?:[A-Z\d]\w*+ ?)++(?:\.\s*+|,? ?(?:because|since) [a-z ,']*+\.?)?")
# A sign or a point that belongs to a number stays: -5 is not 5, and 1.5 is not 15.
_PUNCTUATION = re.compile(
    r"(?!(?<!\w)-\d|\.\d|(?<=\d)[:/]\d)[-.,;:/!?'\"`*_()\[\]{}$\u3002\u2018-\u201f]"
)
_ARTICLES = {"a", "an", "the"}


class ExactMatch(BuiltIn):
    """Scores 1 if the answer is the ground truth, but for case, punctuation and an article."""

    is_quick = True
    needs = Needs(("response", "ground_truth", "question"), required=("ground_truth",))

    def grader(self, setup: Setup) -> Callable[[dict[str, Any]], Any]:
        return lambda row: grade(row["response"], row["ground_truth"], row["question"])


def grade(solution_str: str, ground_truth: Any, question: str | None = None) -> dict[str, Any]:
    """Returns the score and the answer."""
    golds = {_normalise(gold) for gold in _accepted(ground_truth)} - {""}
    if not golds:
        raise ValueError(f"the gold answer is missing or empty: {reprlib.repr(ground_truth)}")
    words = final_words(solution_str, question)
    answer = _answer_in(words)
    return graded(_normalise(answer) in golds and not has_alternatives(words), answer.strip())


def _answer_in(words: str) -> str:
    """Returns the last marked answer, which outlasts the denial of another, or else all words."""
    for start in search_starts(words):
        denials: list[str] = []
        for answer in map("".join, reversed(_MARKED.findall(words, start))):
            if not _DENIAL.fullmatch(answer):
                return next((d for d in denials if _normalise(answer) in _normalise(d)), answer)
            denials.append(answer)
    below = _HEADING.search(words[-400:])
    return denials[0] if denials else below[1] if below else words


def _accepted(gold: Any) -> list[str]:
    # CSV, or a column of mixed types, holds a list as text.
    if isinstance(gold, str) and gold.startswith(('["', '{"')):
        with contextlib.suppress(ValueError):
            gold = json.loads(gold)
    if isinstance(gold, Mapping):
        return _accepted(next((gold[k] for k in ("target", "answer", "text") if k in gold), None))
    if isinstance(gold, list):
        return [text for item in gold for text in _accepted(item)]
    if isinstance(gold, float):
        return [] if gold != gold else [str(int(gold) if gold.is_integer() else gold)]
    return [] if gold is None else [str(gold)]


def _normalise(text: str) -> str:
    text = unicodedata.normalize("NFKC", text).casefold()
    text = text.replace("\\text{", "{").replace("\\boxed{", "{")
    words = _PUNCTUATION.sub(lambda mark: " " * (mark[0] in "-/"), text).split()
    # Only a leading article goes: "A" may be a choice, and "vitamin A" is not "vitamin".
    return " ".join(words[1:] if len(words) > 1 and words[0] in _ARTICLES else words)
