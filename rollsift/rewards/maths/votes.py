"""Counts the answers of several responses to one question, without a gold."""

import contextlib
from collections import Counter
from collections.abc import Hashable, Sequence
from functools import lru_cache

from rollsift.data.final_words import final_words
from rollsift.rewards.choice import chosen, letters_in
from rollsift.rewards.maths import exact
from rollsift.rewards.maths.comparing import Comparison
from rollsift.rewards.maths.finding import answer_in, marked_answer
from rollsift.rewards.maths.grader import is_right
from rollsift.rewards.maths.notation import normalise

_LEADING = 16  # answers with which each other one is compared, so that the time is linear
_LONGEST_KEYED = 100  # characters; a key is also made where there is no timeout


def vote_of(response: str, question: str | None) -> str | None:
    """Returns a response's answer as `math` reads it, or its letters as `choice` does."""
    words = final_words(response, question)
    answer = answer_in(words, response, question)
    if answer and "=" not in answer and (letters := letters_in(answer)):
        return ", ".join(sorted(letters))
    # Where no gold says otherwise, any unmarked remark would pass for an answer in words.
    if answer and (any(map(str.isdigit, answer)) or marked_answer(words)):
        return answer
    return ", ".join(sorted(chosen(words, []))) or None


@lru_cache(1 << 14)
def answer_key(answer: str) -> Hashable:
    """Returns its exact value where that is quickly had, and else its spelling."""
    if len(answer) > _LONGEST_KEYED:
        return answer
    text = normalise(answer)
    value = None if "^" in text or "!" in text else exact.evaluate(text)
    return text.replace(" ", "") if value is None else frozenset(value.items())


def commonest(answers: Sequence[str | None]) -> list[str]:
    """Returns the winner's spellings, with the most frequent first. There are none in a tie."""
    counts, alike = Counter(filter(None, answers)), dict[Hashable, list[str]]()
    for answer in sorted(counts, key=lambda text: (-counts[text], len(text), text)):
        alike.setdefault(answer_key(answer), []).append(answer)

    def votes_for(spellings: list[str]) -> int:
        return sum(counts[answer] for answer in spellings)

    classes = list[list[str]]()
    for spellings in sorted(alike.values(), key=votes_for, reverse=True):
        leading = classes[:_LEADING]
        if same := next((each for each in leading if _are_equal(each[0], spellings[0])), None):
            same += spellings
        else:
            classes.append(spellings)
    votes = list(map(votes_for, classes))
    return classes[votes.index(max(votes))] if votes.count(max(votes, default=0)) == 1 else []


def _are_equal(one: str, other: str) -> bool:
    """Compares answers whose keys differ."""
    if isinstance(answer_key(one), frozenset) and isinstance(answer_key(other), frozenset):
        return False
    with contextlib.suppress(Exception):  # one answer on which SymPy raises must not cost the vote
        return is_right(one, other, Comparison()) or is_right(other, one, Comparison())
    return False
