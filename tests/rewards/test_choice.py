"""The `choice` reward. The verdicts are model-labelled."""

import pytest

from rollsift.data.options import Options
from rollsift.rewards.choice import chosen, gold_letters
from tests.rewards.calls import rewards_of

OPTIONS = ["a dog", "a cat", "Paris", "7"]


@pytest.mark.parametrize(
    ("response", "letters"),
    [
        *(
            (text, "C")
            for text in ("C", "c", "(C)", "C.", "**C**", "C) Paris", "C. Paris is its capital.")
        ),
        ("A is wrong, and so is B. The answer is (C).", "C"),
        ("The answer is C because it is the capital.", "C"),
        ("**Answer:** c", "C"),
        ("The correct option is:\n\nC) Paris", "C"),
        ("So $\\boxed{\\text{(C) Paris}}$", "C"),
        ("The final answer is $\\boxed{C}$", "C"),
        ('{"reason": "no", "answer": "C"}', "C"),
        ("<answer>Option C</answer>", "C"),
        ("I would choose C.", "C"),
        ("After all that, option C is correct.", "C"),
        ("Answer: B\nNo, wait.\nAnswer: C", "C"),
        ("Answer: C. This answer is the best.", "C"),
        ("所以答案是C。", "C"),
        ("The answer is Paris.", "C"),
        ("The answer is A cat", "B"),
        ("It is a city. The best fit is:\n\n**C. Paris**", "C"),
        ("The only city here is C. Paris.", "C"),
        ("It is a city.\n\nC", "C"),
        ("It is a city. The answer is most likely C.", "C"),
        *((f"So \\boxed{{\\textbf{{(D)}}{text}}}", "D") for text in ("\\ 7", "~x+1", "2\\sqrt{3}")),
        ("Answer: C\nThe answer is not A, because dogs bark.", "C"),
        ("Answer: C\nThe correct option is not (A) or B since they bark.", "C"),
        *((text, "C") for text in ("答えはCです。", "정답은 C입니다", "الإجابة: ج")),
        *((f"Answer: C\nThe answer is not {text}", "") for text in ("C.", "A, but B.", "clear.")),
        *(
            (f"Let me see.\n{text}", "")
            for text in ("A\nB\nC", "A. a dog\nC. Paris", "It is A or\nC")
        ),
        *((text, "") for text in ("The wrong one is C. Paris.", "The vitamin is C.")),
        *((f"Answer: {text}", "AC") for text in ("A, C", "AC", "A and C", "(A), (C)")),
        ("\\boxed{A}, \\boxed{C}", "AC"),
        ("Answer: (A) a dog or (C) Paris", "AC"),
        ("Answer: C, or maybe A", "AC"),
        ("Answer:\nA) a dog\nB) a cat", "AB"),
        *((text, "") for text in ("", "A good question.", "I think so.", "Answer: A or C", "BAD")),
        *((text, "") for text in ("The answer is not C.", "\\boxed{C", "C is wrong.")),
    ],
)
def test_the_letters_are_read_as_models_write_them(response, letters):
    assert chosen(response, OPTIONS) == set(letters)


@pytest.mark.parametrize("gold", ["C", "(c)", 2, 2.0, "2", "Paris", ["C"], "['C']"])
def test_the_gold_is_a_letter_a_place_or_an_option(gold):
    assert gold_letters(gold, Options(OPTIONS, []), None) == {"C"}


@pytest.mark.parametrize("gold", [None, "", 4, True, "Rome", "E", "E. coli"])
def test_any_other_gold_is_a_failure(gold):
    with pytest.raises(ValueError, match="is no letter"):
        gold_letters(gold, Options(OPTIONS, []), None)


def test_auto_takes_it_and_a_thought_that_the_prompt_opened_must_end():
    row = {"data_source": "cais/mmlu/college_mathematics", "answer": 2, "choices": OPTIONS}
    responses = ["Hm.</think>C", "Answer: C", "Hm.</think>A"]
    rows = [row | {"prompt": "Which?\n<think>\n", "response": text} for text in responses]
    assert rewards_of(rows, reward="auto") == [1, 0, 0]
    assert rewards_of(rows, reward="format") == [1, 0, 1]
