"""Counts the answers of several responses to one question, without a gold."""

from collections import Counter
from collections.abc import Hashable, Sequence
from functools import lru_cache

from rollsift.data.final_words import final_words
from rollsift.rewards.choice import chosen, letters_in
from rollsift.rewards.hedges import is_in_doubt
from rollsift.rewards.maths import exact, forms, shapes
from rollsift.rewards.maths.comparing import Comparison
from rollsift.rewards.maths.finding import answer_in, marked_answer
from rollsift.rewards.maths.grader import is_right
from rollsift.rewards.maths.notation import normalise
from rollsift.rewards.pool import effort

_LEADING = 16  # answers with which each other one is compared, so that the time is linear
_SECONDS, _MOST_SLOW = 0.5, 4  # for one answer; after so many slower ones, keys alone decide
_LONGEST_KEYED = 100  # characters; a key is also made where there is no timeout


def vote_of(response: str, question: str | None) -> str | None:
    """Returns a response's answer as `math` reads it, or its letters as `choice` does."""
    words = final_words(response, question)
    if is_in_doubt(words):
        return None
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

    classes, leading, slow = list[list[str]](), list[list[str]](), 0
    find = effort.limited(_class_of, False, _SECONDS)
    for spellings in sorted(alike.values(), key=votes_for, reverse=True):
        same = len(alike) > 1 and slow < _MOST_SLOW and find(spellings[0], leading)
        if same:
            same += spellings
            continue
        classes.append(spellings)
        if same is False:  # no other answer is compared with it
            slow += 1
        elif len(leading) < _LEADING:
            leading.append(spellings)
    votes = list(map(votes_for, classes))
    return classes[votes.index(max(votes))] if votes.count(max(votes, default=0)) == 1 else []


def _class_of(answer: str, classes: list[list[str]]) -> list[str] | None:
    """Returns the first class whose answer equals this one."""
    if not isinstance(answer_key(answer), frozenset):
        with effort.attempt():  # a value that never ends must show that on its own turn
            for value in forms.values_of(shapes.read(answer)):
                is_right(value.text, "1", Comparison())
    return next((each for each in classes if _are_equal(each[0], answer)), None)


def _are_equal(one: str, other: str) -> bool:
    """Compares answers whose keys differ."""
    if isinstance(answer_key(one), frozenset) and isinstance(answer_key(other), frozenset):
        return False
    return is_right(one, other, Comparison()) or is_right(other, one, Comparison())
