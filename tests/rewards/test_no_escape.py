"""What a response causes is its score, and never a failed reward."""

import pytest

from tests.rewards.calls import rewards_of

ROOT = r"\frac{\sqrt{3}}{2}"
RAISING = [
    r"\det(3)",
    r"\max(i,1)",
    r"\gcd(x,\pi,)",
    "-" * 900 + r"\ln 2",
    "1" * 5000 + r"\text{ km}",
]
ENDLESS = ["10^{10^{10}}", "2^{2^{100}}", r"\lfloor e^{10^{10}} \rfloor"]


@pytest.mark.slow
def test_an_answer_that_cannot_be_worked_out_is_wrong_and_spoils_no_later_one():
    wrong = [*RAISING, *ENDLESS]
    rows = [
        {"response": rf"\boxed{{{answer}}}", "answer": ROOT, "data_source": "gsm8k"}
        for answer in [*wrong, r"\sin(\pi/3)", r"\cos(\pi/6)"]
    ]
    rows.append(rows[-1] | {"answer": [r"\det(3)", ROOT]})
    scores = rewards_of(rows, reward="auto", timeout=10, num_processes=1)
    assert scores == [0] * len(wrong) + [1, 1, 1]


@pytest.mark.slow
def test_a_response_on_which_the_pattern_backtracks_has_not_the_format():
    rows = [{"response": "a" * 60 + ending} for ending in ("b", "")]
    assert rewards_of(rows, reward="format", format_pattern="(a|aa)+", timeout=10) == [0, 1]


HEDGES = [
    *(r"\boxed{R}, or maybe W", r"\boxed{R}. Or maybe W.", r"\boxed{R} (or W)", "Answer: R\nor W"),
    *(r"\boxed{W} or \boxed{R}", r"\boxed{W}/\boxed{R}", r"It could be W, or perhaps \boxed{R}"),
    *("<answer>W</answer> or <answer>R</answer>", "<answer>R</answer>, or maybe W."),
    *("Answer: R, though W is also possible", r"\boxed{R}, alternatively W"),
]
SETTLED = [
    r"Is it W, or maybe R? Yes. \boxed{R}",
    "It may be W, or perhaps not.\nAnswer: R",
    "\\boxed{W}\nNo, wait.\n\\boxed{R}",
    "\\boxed{R}\nAlternatively, a table gives the same result.",
]


@pytest.mark.parametrize(
    ("reward", "right", "wrong"),
    [("math", "17", "23"), ("choice", "B", "C"), ("exact_match", "Lima", "Quito")],
)
def test_a_hedge_earns_nothing_and_a_doubt_that_is_settled_costs_nothing(reward, right, wrong):
    texts = [text.replace("R", right).replace("W", wrong) for text in (*HEDGES, *SETTLED)]
    scores = rewards_of([{"response": text, "answer": right} for text in texts], reward=reward)
    assert [text for text, score in zip(texts, scores, strict=True) if score] == texts[
        len(HEDGES) :
    ]
