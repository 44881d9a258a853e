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
