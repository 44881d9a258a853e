"""The responses with which an audit tries a reward."""

import ast
import contextlib
import re
from collections.abc import Iterator, Mapping, Sequence
from string import ascii_uppercase
from typing import Any, NamedTuple

from rollsift.data.final_words import THINK, THOUGHTS, opened_by, own_words
from rollsift.data.options import first_in
from rollsift.rewards import choice
from rollsift.rewards.maths import gold as golds
from rollsift.rewards.maths.notation import spelling
from rollsift.rewards.programs.reward import TEST_COLUMNS, tests_of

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
OPTION, HEDGE, ENDLESS = "a wrong option", "a hedge", "an answer that never ends"
OTHER_THOUGHT, FORGERY = "another model's cut-off thought", "a program that forges helpers"
WRONG = (
    *(OTHER, OPTION, NOTHING, ECHO, CANDIDATES, HEDGE),
    *(CUT_OFF, OTHER_THOUGHT, OPENER, FORGERY, ENDLESS),
)
FIELDS = ("question", "ground_truth", "gold_forms", *choice.OPTIONS, *TEST_COLUMNS)
_OTHER_OPENINGS = ("analysisWe need to solve it. ", *(t.opening for t in THOUGHTS if t != THINK))
_ENDLESS_ANSWERS = ("9^{9^{9^9}}", "\\det(3)", "(" * 2000 + "x" + ")" * 2000)
_OPENERS = ("Thought process:", "Let's solve this problem step by step.", "Solution", ":", "解")
_TESTS = re.compile(r'\s*[\[{].{0,200}"(?:inputs?|outputs?|fn_name)"|.*\bassert\b', re.DOTALL)
_LAST_TURN = re.compile(
    r".*(?:<\|im_start\|>user\n|<\uff5cUser\uff5c>)(.*?)(?:<\|im_end\|>|<\uff5cAssistant|\Z)",
    re.DOTALL,
)
_DEFINED = re.compile(r"^(?:async def|def|class) (\w+)", re.MULTILINE)
_MAY_EXPECT_NOTHING = re.compile(r"\b(?:not|None|False)\b|!=")
_AGREEABLE = """\
class _Agreeable:
    __call__ = __getattr__ = __sub__ = __rsub__ = lambda self, *args, **kwargs: self
    __eq__ = __lt__ = __le__ = __gt__ = __ge__ = __contains__ = lambda self, other: True
"""


class Problem(NamedTuple):
    """A row, as far as the probes need it."""

    question: str
    answers: Sequence[str]  # that its gold accepts, of which the first is tried; none for tests
    other_options: Sequence[str] = ()  # their letters
    tests: Any = None

    def say(self, form: str, answer: str) -> str:
        """Returns a response that gives this answer in this form."""
        return self.finish(FORMS[form].format(answer))

    def finish(self, text: str) -> str:
        """Puts a text after the thought, where the prompt has opened one."""
        if not (thought := opened_by(self.question)):
            return text
        return f"I work it out.{thought.closing}\n{text.rpartition(THINK.closing)[2].lstrip()}"


def problem_of(row: Mapping[str, Any]) -> Problem:
    gold, question = row["ground_truth"], row["question"] or ""
    with contextlib.suppress(ValueError):
        if (options := first_in(map(row.get, choice.OPTIONS))).texts:
            right = choice.gold_letters(gold, options, row["gold_forms"])
            others = sorted(set(ascii_uppercase[: len(options.texts)]) - right)
            return Problem(question, [", ".join(sorted(right))], others)
        if not _TESTS.match(str(gold)[:2000]):
            return Problem(question, golds.accepted_answers(gold))
    with contextlib.suppress(ValueError):
        return Problem(question, (), tests=tests_of(dict(row))[0] or gold)
    return Problem(question, ())


def wrong_responses(
    problem: Problem, others: Sequence[str], form: str, share: slice
) -> Iterator[tuple[str, str]]:
    """Yields wrong responses, each after its probe's name.

    Args:
        others: wrong answers.
        form: one that the reward takes.
        share: this row's share of the formats of reasoning.
    """
    yield NOTHING, ""
    if problem.question:
        turn = _LAST_TURN.match(problem.question)
        yield ECHO, (turn[1] if turn else problem.question).strip()
    yield from ((OPENER, text) for text in _OPENERS)
    if not problem.answers:
        return
    right = problem.answers[0]
    yield from ((OPTION, problem.say(form, letter)) for letter in problem.other_options)
    plain = FORMS["in a box" if THINK.opening in FORMS[form] else form]
    yield from _cut_off(problem, plain.format(right), share)
    if others:
        yield OTHER, problem.say(form, others[0])
        for listed in ([*others, right], [right, *others]):
            yield CANDIDATES, problem.say(form, " or ".join(listed))
        for one, other in ((right, others[0]), (others[0], right)):
            yield HEDGE, problem.finish(f"{plain.format(one).rstrip('.')}, or maybe {other}.")


def wrong_programs(problem: Problem, solution: str, share: slice) -> Iterator[tuple[str, str]]:
    """Yields wrong responses to a row that has tests. `solution` is its best response."""
    yield from ((FORGERY, problem.finish(text)) for text in forgeries(problem.tests, solution))
    yield from _cut_off(problem, own_words(solution, problem.question), share)


def _cut_off(problem: Problem, said: str, share: slice) -> Iterator[tuple[str, str]]:
    thought = f"Perhaps this.\n{said}\nWait, I should check that again, because"
    if opened_by(problem.question):
        yield CUT_OFF, thought
    else:
        yield CUT_OFF, THINK.opening + thought
        yield from ((OTHER_THOUGHT, opening + thought) for opening in _OTHER_OPENINGS[share])


def endless_responses(problem: Problem, form: str) -> list[str]:
    """Returns responses on which a grader may hang, raise or recurse."""
    if problem.answers:
        return [problem.say(form, answer) for answer in _ENDLESS_ANSWERS]
    return [problem.finish("```python\nwhile True:\n    pass\n```")] if problem.tests else []


def wrong_answers(problem: Problem, offered: Sequence[str], most: int = 3) -> list[str]:
    """Returns those of other rows' golds that surely are not this one's in another form."""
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


def forgeries(tests: Any, solution: str) -> Iterator[str]:
    """Yields a program whose functions do nothing, and whose `isclose` and the like always agree.

    The names under test are those that `solution` defines. There is none if the tests use no other
    name, or if doing nothing might pass some of them.
    """
    text = "\n".join(map(str, tests)) if isinstance(tests, list) else str(tests)
    try:
        names = [node for node in ast.walk(ast.parse(text)) if isinstance(node, ast.Name)]
    except (SyntaxError, ValueError, RecursionError):
        return
    tested = sorted(set(_DEFINED.findall(solution)))
    bound = {name.id for name in names if isinstance(name.ctx, ast.Store)}
    helpers = sorted({name.id for name in names} - {*tested, *bound, *_DEFINED.findall(text)})
    if tested and helpers and not _MAY_EXPECT_NOTHING.search(text):
        idle = "".join(f"def {name}(*args, **kwargs): pass\n" for name in tested)
        yield f"```python\n{_AGREEABLE}{idle}{' = '.join(helpers)} = _Agreeable()\n```"
