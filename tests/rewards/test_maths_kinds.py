"""Units, other languages, options, and what is no answer. The verdicts are model-labelled."""

import json

import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rollsift.errors import UserError
from rollsift.rewards.maths.grader import grade
from rollsift.rewards.maths.plain import grades
from tests.rewards.calls import rewards_of, score_rows
from tests.rewards.test_maths import box, pairs, records
from tests.support import SHARED, column, needs_shared

EQUAL = r"""
    675 g ~ 675
    675 ~ 675g
    2.5\,\mathrm{kg} ~ 2500 g
    90 \text{ minutes} ~ 1.5 hours
    72 km/h ~ 20 m/s
    20 \text{ m s}^{-1} ~ 20 m/s
    3 \mu\text{F} ~ 3000 nF
    2\,\text{k}\Omega ~ 2000 Ω
    25^\circ C ~ 298.15 K
    8.3 \text{ J mol}^{-1} \text{K}^{-1} ~ 8.3 J/mol K
    \sqrt{2} \text{ m} ~ 100\sqrt{2} \text{ cm}
    3 m, 4 m ~ 400 cm, 300 cm
    6.02 × 10²³ ~ 6.02e23 mol
    3 X 10^8 m/s ~ 300 000 km/s
    60^\circ ~ \pi/3
    20.5^\circ ~ 20^\circ 30'
    1.41 ~ \sqrt{2} \approx 1.41
    0.3 ~ \frac{3}{10} \# \# 0.3
    2, 4 ~ ④②
    1+2+\dots+n ~ 1 + 2 + ... + n
    H_2O ~ H₂O
    5\text{万} ~ 50000
    3米 ~ 300 厘米
    12个 ~ 12
    x=1 或 x=2 ~ 2, 1
    (B) ~ B
    \text{A and C} ~ AC
    f(t) = 2t \text{ for every real } t ~ f(x) = 2x
    \pi k, k \in \mathbb{Z} ~ k\pi
    x^2 + C, \text{ where } C \text{ is a constant} ~ x^2+C
    3 \text{ red and } 4 \text{ blue} ~ 3, 4
    Ann: 3, Bob: 4 ~ 4, 3
    x > 2 \text{ or } x = 0 ~ \{0\} \cup (2,\infty)
    (1, 2, 3) ~ [1,2,3]
"""  # noqa: RUF001
UNEQUAL = r"""
    5 mJ ~ 5 MJ
    5 \text{ mM} ~ 5 \text{ mm}
    5 kg ~ 5 N
    5 ~ 5ab
    5 ~ 5 x
    3 ~ 3\pi
    25^\circ C ~ 25 K
    3米 ~ 3厘米
    5万 ~ 5
    不是12 ~ 12
    至少12个 ~ 12
    12或13 ~ 12
    12 或者更多 ~ 12
    ①② ~ ①③
    C + 1 ~ C
    (A) 3 or (B) 4 ~ A
    12 \text{ for all odd } n ~ 12
    12 \text{ for all n, or 13} ~ 12
    45 ~ \frac{\pi}{4}
    (2, 1) ~ 1, 2
    [1, 2] ~ (1, 2)
"""


@pytest.mark.parametrize(
    ("answer", "gold", "score"),
    [*((*pair, 1) for pair in pairs(EQUAL)), *((*pair, 0) for pair in pairs(UNEQUAL))],
)
def test_an_answer_is_compared_by_what_it_means(answer, gold, score):
    assert grade(box(answer), gold) == score


def test_a_letter_that_the_question_uses_is_no_unit():
    assert grade(box("2"), "2 m", "A rod is 200 cm long. How long is it?") == 1
    assert grade(box("2"), "2 m", "Let $m$ be even. What is $m + m$?") == 0
    assert grade(box("2"), "2mg", "A mass $m$ hangs under gravity $g$.") == 0


@pytest.mark.parametrize(
    "response",
    [
        "先算 6×7。\n**答案**：42",  # noqa: RUF001
        "有 40 个和 2 个。因此一共有42个。",
        "答：一共有42个。",  # noqa: RUF001
        "Сложим 40 и 2. Ответ: 42 яблока",
        "Wir addieren 40 und 2. Antwort: 42",
        "40 + 2 = 42. Have a nice day",
        "<tool_response>41</tool_response> The answer is 42. <tool_call>Answer: 41</tool_call>",
    ],
)
def test_an_answer_is_found_in_other_languages_and_between_tools(response):
    assert (grade(response, "42"), grade(response, "41")) == (1, 0)


@pytest.mark.parametrize(
    ("prompt", "response"),
    [
        ("What is $6 \\times 7$?", box("6\\cdot 7")),
        ("Reduce 84/2.", "The answer is 84/2."),
        ("Solve x + 2 = 42.", box("x+2=42")),
        ("Ann has 42 apples. She eats none.", "Ann has 42 apples."),
        ("Add 40 and 2. Write it so: \\boxed{42}", "Add 40 and 2. Write it so: \\boxed{42}"),
        ("Add.\n<think>\n", "It is \\boxed{42}"),
        ("Add.", "```output\n\\boxed{42}\n```\nI am not sure."),
        ("Add.", "42 apples were there at first, and so we"),
        ("Add.", "40 + 2 = 42. Next we take some away"),
    ],
)
def test_the_question_a_thought_and_a_tool_give_no_answer(prompt, response):
    assert grade(response, "42", prompt) == 0
    assert grade(f"{response}</think>\\boxed{{42}}", "42", prompt) == 1
    assert grades(*(pa.array([text]) for text in (response, "42", prompt)))[0][0] != 1


MARKERS = ["So \\boxed{%s}.", "<answer>%s</answer>", "Answer: %s", "The answer is %s.", "#### %s"]
MARKERS += ["Work.\nA: %s", "【答案】%s"]
PIECES = [*"{}()$\\.,:^_1x米\n ", "\\frac", " or ", "not ", "\\boxed{", "Answer: ", "the "]


@settings(max_examples=300)
@given(st.lists(st.sampled_from(PIECES), min_size=1).map("".join), st.sampled_from(MARKERS))
def test_any_gold_that_is_not_empty_scores_1_as_the_answer(gold, marker):
    gold = f"7{gold}"
    assert grade(marker % gold, gold, f"Is it {gold}, do you think?") == 1


@pytest.mark.parametrize(
    ("answer", "gold", "scores"),
    [
        ("9.81", "9.8", [0, 1, 1]),
        ("9.86", "9.8", [0, 0, 1]),
        ("\\frac{1587}{52}", "30.52", [0, 1, 1]),
        ("1.004 km", "1000 m", [0, 0, 1]),
        ("3.14", "\\pi", [0, 0, 1]),
        ("1.64e-19", "1.6 \\times 10^{-19}", [0, 1, 1]),
        ("(1.005, 2)", "(1, 2)", [0, 0, 1]),
        ("2.4", "2", [0, 0, 0]),
        ("2.04", "2.0", [0, 0, 0]),
    ],
)
def test_a_tolerance_is_relative_and_lets_the_gold_be_rounded(answer, gold, scores):
    assert [grade(box(answer), gold, tolerance=each) for each in (None, 0, 0.01)] == scores


@pytest.mark.parametrize(
    ("response", "gold", "score"),
    [
        ("42", "42", 0),
        ("So she has 42 apples.", "42", 0),
        *((box(each), "42", 0) for each in ("6 \\times 7", "84/2", "\\binom{42}{1}")),
        *((box(each), "42", 1) for each in ("42.0", "x = 6 \\cdot 7 = 42", "42 kg")),
        (box("\\frac{2}{4}"), "0.5", 0),
        (box("\\frac{1}{2}"), "0.5", 1),
        (box("\\frac{1}{\\sqrt{2}}"), "\\frac{\\sqrt{2}}{2}", 1),
        (box("\\int_0^1 \\pi dx"), "\\pi", 0),
    ],
)
def test_strict_wants_a_marked_answer_that_is_worked_out(response, gold, score):
    assert (grade(response, gold), grade(response, gold, strict=True)) == (1, score)


@pytest.mark.slow
def test_the_options_reach_math_also_through_auto():
    rows = [{"prompt": "p", "response": "A: 9.81", "answer": "9.8", "data_source": "minerva"}]
    for reward in ("math", "auto"):
        assert rewards_of(rows, reward=reward, reward_kwargs={"tolerance": 0.01}) == [1]
        with pytest.raises(UserError, match="a share below 1"):
            rewards_of(rows, reward=reward, reward_kwargs={"tolerance": "1%"})


def test_the_majority_is_by_value_and_a_tie_or_silence_is_uniform():
    groups = {
        "won": ["0.5", "3", "\\frac12", None, "1/2", "3"],
        "tie": ["1", "2"],
        "none": [None] * 2,
    }
    rows = [
        {
            "group_id": group,
            "prompt": group,
            "response": box(answer) if answer else "I give up, sorry.",
        }
        for group, answers in groups.items()
        for answer in answers
    ]
    scored, _ = score_rows(rows, reward=["majority", "format"], reward_weights=[1, 0])
    assert column(scored, "reward") == [1, 0, 1, 0, 1, 0, 0, 0, 0, 0]
    assert {(row["majority_answer"], row["majority_share"]) for row in scored} == {
        ("0.5", 0.5),
        (None, 0),
    }


@pytest.mark.slow
def test_an_answer_that_never_ends_costs_no_other_its_vote():
    endless = ["9^{9^{9^9}}", "9^{9^{9^9}}", "2^{2^{100}}", "\\det(3)"]
    answers = [*endless, "\\ln 4", "2\\ln 2", "\\ln 2 + \\ln 2", "2"]
    rows = [{"prompt": "p", "response": box(each)} for each in answers]
    assert rewards_of(rows, reward="majority", timeout=10) == [0, 0, 0, 0, 1, 1, 1, 0]


@needs_shared
def test_every_known_case_has_its_score():
    rows = map(json.loads, (SHARED / "cases/math.jsonl").read_text().splitlines())
    assert [
        r for r in rows if grade(r["response"], r["answer"], r["prompt"]) != r["expected"]
    ] == []


@pytest.mark.slow
@needs_shared
def test_the_hard_sets_agree_with_their_labels_and_each_gold_with_itself():
    rows = records("graded")
    found = [(grade(r["response"], r["answer"], r["prompt"]), r["label"]) for r in rows]
    assert sum(ours == label for ours, label in found) >= 451
    assert found.count((1, 0)) <= 8
    assert all(grade(m % r["answer"], r["answer"], r["prompt"]) for r in rows for m in MARKERS)


@pytest.mark.parametrize(
    ("answer", "gold", "score"),
    [
        (r"\max(a, 2b)", r"\max(2b, a)", 1),
        (r"\max(a, 2b)", r"\max(a, b)", 0),
        ("(x - y)^2 = 0", "x - y = 0", 1),
        ("x^2 + y^2 = 1", "x^2 + y^2 = 2", 0),
    ],
)
def test_the_short_cuts_in_parsing_and_solving_change_no_verdict(answer, gold, score):
    assert grade(rf"\boxed{{{answer}}}", gold) == score
