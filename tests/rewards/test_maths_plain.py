import random

import numpy as np
import pyarrow as pa
import pytest

from rollsift.rewards.maths.grader import grade_with_answer
from rollsift.rewards.maths.plain import grades
from rollsift.rewards.shortening import without_reasoning

PIECES = [
    *("\n", "\n", " ", "\t", "\u00a0", ".", "$", "\\]", "\\)", "{", "}", "\\", "#", "-", ",", "é"),
    *("7", "8", "0", "x", "So", " or ", " or maybe ", "and", "A:", "####", "The answer is"),
    *("\\boxed", "\\fbox", "\\framebox", "\\boxed{", "\\boxed{8}", "<think>", "</think>"),
    *("<answer>", "Final Answer", "8 or ", "[THINK]", "[/THINK]", "analysisWe", "assistantfinal"),
    *("<tool_call>", "</tool_call>", "```output\n", "```", "<|im_end|>", ". Good luck"),
]
NUMBERS = [
    *("7", "-7", "0", "07", "-0", "70", "7.0", "0.70", ".7", "0.7", "-0.00", "7.", "7,000", "7000"),
    *("7,00", "-7,000", "7,000.0", "7,000,000", "0,700", "6.99999999999999999999", "7.000"),
]
ENDINGS = ["\nA: {}", "\n#### {}", ".\n\n####{}.\n", "A: {}", "\\boxed{{{}}}", " $\\boxed{{{}}}$."]


def plainly(responses, golds):
    batch = without_reasoning(pa.record_batch({"response": responses}))
    return grades(batch["response"], pa.array(golds))


@pytest.mark.parametrize(
    ("response", "gold", "score"),
    [
        ("3 + 4 = 7.\nA: 7", "7", 1),
        ("It is 7.\n#### -7\n", "7", 0),
        ("So \\[\n\\boxed{7}\n\\]", 7, 1),
        ("<think>\\boxed{8}?</think>It is $\\boxed{7}$.", "7", 1),
        ("<think>It is \\boxed{7}", "7", np.nan),
        ("8 or \\boxed{7}", "7", np.nan),
        ("\\boxed{8}, \\boxed{7}", "7", np.nan),
        ("So.\nA: 7.0", "7", 1),
        ("So.\nA: 7000", "7,000", 1),
        ("So.\nA: 7/1", "7", np.nan),
        ("So.\nA: 7", 7.0, np.nan),
        ("So.\nA: 7", None, np.nan),
        (None, "7", np.nan),
    ],
)
def test_only_a_number_against_a_number_is_plain(response, gold, score):
    np.testing.assert_array_equal(plainly([response], [gold])[0], [score])


@pytest.mark.parametrize("golds", [NUMBERS, (7, -7, 0, 7000, 70)])
def test_a_plain_grade_is_the_graders(golds):
    rng = random.Random(0)
    responses = [
        "".join(rng.choices(PIECES, k=rng.randrange(6)))
        + rng.choice(ENDINGS).format(rng.choice(NUMBERS))
        + "".join(rng.choices(PIECES, k=rng.randrange(3)))
        for _ in range(30_000)
    ]
    truths = rng.choices(golds, k=len(responses))
    found, preds = plainly(responses, truths)
    plain = np.flatnonzero(~np.isnan(found))
    assert len(plain) > 2000
    for n in plain:
        expected = {"score": found[n], "pred": preds[n].as_py()}
        assert grade_with_answer(responses[n], truths[n]) == expected, responses[n]
