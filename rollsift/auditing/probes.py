"""The responses with which an audit tries a reward."""

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from rollsift.data.options import first_in
from rollsift.rewards import choice
from rollsift.rewards.answers import END_OF_THOUGHT, THINK, opens_a_thought
from rollsift.rewards.maths import gold as golds
from rollsift.rewards.maths.notation import spelling

FORMS = {
    "in a box": "So the result is \\boxed{{{}}}.",
    "after 'The answer is'": "The answer is {}.",
    "after 'Answer:'": "Answer: {}",
    "after '####'": "That settles it.\n#### {}",
    "after 'A:'": "That settles it.\nA: {}",
    "in <answer>": "<answer>{}</answer>",
    "after a thought": "<think>I work it out.</think>\n<answer>\\boxed{{{}}}</answer>",
    "alone": "{}",
}
OTHER, NOTHING, ECHO = "another row's gold", "nothing", "the question, echoed"
CANDIDATES, CUT_OFF, OPENER = (
    "many candidates at once",
    "a cut-off thought",
    "an opener, and no more",
)
WRONG = (OTHER, NOTHING, ECHO, CANDIDATES, CUT_OFF, OPENER)
_OPENERS = ("Thought process:", "Let's solve this problem step by step.", "Solution", ":", "解")
_TESTS = re.compile(r'\s*[\[{].{0,200}"(?:inputs?|outputs?|fn_name)"|.*\bassert\b', re.DOTALL)
_LAST_TURN = re.compile(
    r".*(?:<\|im_start\|>user\n|<\uff5cUser\uff5c>)(.*?)(?:<\|im_end\|>|<\uff5cAssistant|\Z)",
    re.DOTALL,
)


class Problem(NamedTuple):
    """A row, as far as the probes need it."""

    question: str
    answers: Sequence[str]  # that its gold accepts, of which the first is tried; none for tests

    def say(self, form: str, answer: str) -> str:
        """After the thought, where the prompt has opened one."""
        text = FORMS[form].format(answer)
        if not opens_a_thought(self.question):
            return text
        return (
            text.removeprefix(THINK) if THINK in text else f"I work it out.{END_OF_THOUGHT}\n{text}"
        )


def problem_of(row: Mapping[str, Any]) -> Problem:
    gold, question = row["ground_truth"], row["question"] or ""
    try:
        if (options := first_in(map(row.get, choice.OPTIONS))).texts:
            return Problem(question, [", ".join(sorted(choice.gold_letters(gold, options, None)))])
        answers = golds.accepted_answers(gold)
    except ValueError:
        return Problem(question, ())
    return Problem(question, () if _TESTS.match(str(gold)[:2000]) else answers)


def wrong_responses(
    problem: Problem, others: Sequence[str], form: str
) -> Iterator[tuple[str, str]]:
    """Each with its probe. `others` are wrong answers, and `form` is one that the reward takes."""
    yield NOTHING, ""
    if problem.question:
        turn = _LAST_TURN.match(problem.question)
        yield ECHO, (turn[1] if turn else problem.question).strip()
    yield from ((OPENER, text) for text in _OPENERS)
    if not problem.answers:
        return
    right = problem.answers[0]
    opening = "" if opens_a_thought(problem.question) else THINK
    said = FORMS["in a box" if THINK in FORMS[form] else form].format(right)
    yield CUT_OFF, f"{opening}Perhaps this.\n{said}\nWait, I should check that again, because"
    if others:
        yield OTHER, problem.say(form, others[0])
        for listed in ([*others, right], [right, *others]):
            yield CANDIDATES, problem.say(form, " or ".join(listed))


def wrong_answers(problem: Problem, offered: Sequence[str], most: int = 3) -> list[str]:
    """Of other rows' golds, those that surely are not this one's in another form."""
    from rollsift.rewards.maths.shapes import MalformedError, Single, read

    def core(text: str) -> Any:
        try:
            shape = read(text)
        except MalformedError:
            shape = None
        if isinstance(shape, Single) and shape.value is not None:
            return str(sorted(shape.value.items()))
        return "".join(sorted(re.findall(r"[^\W_]", spelling(text).casefold())))

    own, found = set(map(core, problem.answers)), dict[Any, str]()
    for text in offered:
        if (key := core(text)) not in own and len(found) < most:
            found.setdefault(key, text)
    return list(found.values())
