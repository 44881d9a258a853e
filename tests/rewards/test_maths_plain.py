import random

import numpy as np
import pyarrow as pa
import pytest

from rollsift.data import columns
from rollsift.rewards.maths.grader import grade_with_answer
from rollsift.rewards.maths.plain import grades, with_boxes_alone
from rollsift.rewards.maths.votes import vote_of
from rollsift.rewards.shortening import without_reasoning

PIECES = [
    *("\n", "\n", " ", "\t", "\u00a0", ".", "$", "\\]", "\\)", "{", "}", "\\", "#", "-", ",", "é"),
    *("7", "8", "0", "x", "So", " or ", " or maybe ", "and", "A:", "####", "The answer is"),
    *("\\boxed", "\\fbox", "\\framebox", "\\boxed{", "\\boxed{8}", "<think>", "</think>"),
    *("<answer>", "Final Answer", "8 or ", "[THINK]", "[/THINK]", "analysisWe", "assistantfinal"),
    *("<tool_call>", "</tool_call>", "```output\n", "```", "<|im_end|>", ". Good luck"),
    *("</answer>", "\nor\n", "<|start|>assistant"),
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
        ("<answer>8</answer>\nor\n\\boxed{7}", "7", np.nan),
        ("<|start|>assistantanalysisIt is \\boxed{7}", "7", np.nan),
        ("\u00a0analysisIt is \\boxed{7}", "7", np.nan),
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


CONTENTS = [
    *("7", "x", "\\frac{1}{2}", "0.5", "\\frac{\\sqrt{2^{2}}}{4}", "\\text{Eve}", "(1, 2)", "B"),
    *("", "\\text{ }", "your answer", "7 or 8", "\\{7\\}", "**7**", "7 is also possible", "{7"),
    *("A: 7", "$x$", "x. Good luck", "é", "7\n8", "x = 7", "7" * 150, "x + y = 1 + 2"),
]
PROMPTS = [
    *("Add them up, and then put it in \\boxed{}.", "Is it so that we have \\boxed{x} here?"),
    *("Add.<think>", "So x", "So x and So x and So x", None),
    *("Add.<think>\u00a0", "x + y = 1 + 2"),
]


def cut_to_boxes(responses, golds, prompts):
    named = {"response": responses, columns.GROUND_TRUTH: golds, "prompt": prompts}
    return with_boxes_alone(pa.record_batch(named))["response"]


@pytest.mark.parametrize(
    ("response", "short"),
    [
        ("So it is $\\boxed{\\frac{1}{2}}$.\n", "</think>\\boxed{\\frac{1}{2}}"),
        ("</think>So \\[\n\\boxed{x}\n\\]", "</think>\\boxed{x}"),
        ("\\boxed{x} and \\boxed{y}", None),
        ("y or \\boxed{x}", None),
        ("\\boxed{x}, I think.", None),
    ],
)
def test_a_response_is_cut_to_a_box_that_plainly_ends_it(response, short):
    cut = cut_to_boxes(pa.array([response]), ["x"], [None])
    assert cut.to_pylist() == [short or response]


@pytest.mark.parametrize("kind", [pa.string(), pa.large_string()])
def test_a_box_that_is_cut_out_gets_the_grade_of_its_response(kind):
    rng, size = random.Random(0), 12_000
    prompts = rng.choices(PROMPTS, k=size)
    contents = rng.choices(CONTENTS, k=size)
    golds = [
        rng.choice([content or "7", "7", "\\frac{1}{2}", "\\boxed{7}"]) for content in contents
    ]
    responses = [
        "".join(rng.choices([*PIECES, prompt or ""], k=rng.randrange(5)))
        + f"\\boxed{{{content}}}"
        + "".join(rng.choices(PIECES[:9], k=rng.randrange(3)))
        for prompt, content in zip(prompts, contents, strict=True)
    ]
    batch = without_reasoning(pa.record_batch({"response": pa.array(responses, kind)}))
    cut = cut_to_boxes(batch["response"], pa.array(golds), pa.array(prompts))
    rows = np.flatnonzero(np.array(cut) != np.array(batch["response"]))
    assert len(rows) > 1000
    for n in rows:
        whole = grade_with_answer(responses[n], golds[n], prompts[n])
        assert grade_with_answer(cut[n].as_py(), golds[n], prompts[n]) == whole, responses[n]
        assert vote_of(cut[n].as_py(), prompts[n]) == vote_of(responses[n], prompts[n])


def test_a_prompt_leaves_only_its_own_rollouts_to_the_grader():
    contents = ["Add.", "Add.<think>\n", "Reason in <think> tags.", "As in A: 7"]
    chats = pa.array([[{"role": "user", "content": content}] for content in contents])
    responses, golds = pa.array(["So \\boxed{7}"] * 4), pa.array(["7"] * 4)
    np.testing.assert_array_equal(grades(responses, golds, chats)[0], [1, np.nan, 1, np.nan])
    assert np.isnan(grades(responses, golds, pa.array([[1, 2]] * 4))[0]).all()
