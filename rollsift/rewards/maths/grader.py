"""Grades a response against a gold answer."""

import re
from typing import Any

from rollsift.data.final_words import final_words
from rollsift.rewards.answers import graded
from rollsift.rewards.choice import letters_in
from rollsift.rewards.hedges import is_in_doubt
from rollsift.rewards.maths import forms, gold, shapes
from rollsift.rewards.maths.comparing import Comparison
from rollsift.rewards.maths.finding import answer_in, restates
from rollsift.rewards.maths.notation import spelling
from rollsift.rewards.pool import effort

_INTEGER = re.compile(r"0|-?[1-9][0-9]*+")
_CHOICES = re.compile(r"\$?(?:\\text(?:bf)?\{)?\(?((?=[A-J])A?B?C?D?E?F?G?H?I?J?)\)?\}?\$?")
_LONGEST_ECHO = 2000


def grade(response: str, ground_truth: object, prompt: str | None = None, **options: Any) -> float:
    """Returns 1.0 if the response's final answer is the gold, and else 0.0."""
    return grade_with_answer(response, ground_truth, prompt, **options)["score"]


def grade_with_answer(
    response: str,
    ground_truth: object,
    prompt: str | None = None,
    *,
    tolerance: float | None = None,
    strict: bool = False,
) -> dict[str, Any]:
    """Returns the score and the answer. Raises ValueError if the gold is empty or missing."""
    words = final_words(response, prompt)
    answer = answer_in(words, response, prompt, strict)
    if is_in_doubt(words):
        gold.accepted_answers(ground_truth)  # a missing gold fails whatever the response
        return graded(False, answer)
    # Integers written in the one usual way are equal just when their text is.
    if _is_plain_integer(ground_truth) and _is_plain_integer(answer) and not tolerance:
        return graded(answer == ground_truth, answer)
    golds = gold.accepted_answers(ground_truth)
    whole = [ground_truth] if isinstance(ground_truth, str) else []
    for text in dict.fromkeys([*golds, *whole]):
        if restates(words, response, prompt, text):
            return graded(True, answer or text)
    comparison = Comparison(prompt or "", tolerance)
    return graded(
        bool(answer and any(is_right(answer, text, comparison, strict) for text in golds)), answer
    )


def is_right(answer: str, expected: str, comparison: Comparison, strict: bool = False) -> bool:
    """Returns whether an answer is the expected one, and False if it cannot be worked out."""
    with effort.attempt():
        return _is_right(answer, expected, comparison, strict)
    return False


def _is_right(answer: str, expected: str, comparison: Comparison, strict: bool) -> bool:
    letters = _CHOICES.fullmatch(expected)
    if letters and letters_in(answer) == set(letters[1]):
        return True
    try:
        given, wanted = shapes.read(answer), gold.read(expected)
    except shapes.MalformedError:  # then only its own spelling is right
        return len(answer) <= 2 * len(expected) + 100 and spelling(answer) == spelling(expected)
    if given == wanted:
        return True
    if _is_from_the_question(answer, given, expected, comparison.question):
        return False
    return comparison.same(wanted, given) and (not strict or forms.is_evaluated(given, wanted))


def _is_from_the_question(answer: str, given: shapes.Shape, expected: str, question: str) -> bool:
    """Returns whether an answer only repeats a part of the question.

    What was to be worked out is equal to the gold, and is no answer. A number may be both.
    """
    is_an_equation = isinstance(given, shapes.Single) and "=" in given.text
    if (
        not question
        or (forms.is_plain(given) and not is_an_equation)
        or len(answer) > _LONGEST_ECHO
    ):
        return False
    return spelling(answer) in spelling(question) and spelling(answer) not in spelling(expected)


def _is_plain_integer(text: object) -> bool:
    return isinstance(text, str) and _INTEGER.fullmatch(text) is not None
