"""Which answer the `math` reward takes from a response. The verdicts are model-labelled."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rollsift.rewards.maths.grader import grade


@pytest.mark.parametrize(
    "response",
    [
        "42",
        "32 plus 10 is 42.",
        "6 times 7 is equal to **42**.",
        "Take 8 away. So 50 minus 8 equals 42.",
        r"\boxed{42}",
        r"$\boxed 42$",
        r"\fbox{42}",
        r"\boxed{\boxed{42}}",
        r"\boxed{\textbf{42}}",
        r"\boxed{\text{Answer: } 42}",
        "#### 42",
        "#### 42.",
        "`#### 42`",
        "#### $42.00",
        "#### 42\n" + "More words follow. " * 22,
        "#### 42 " + "x" * 400,
        "#### 42. " + "That took 3 steps. " * 22,
        "6 * 7 = <<6*7=42>>42\nA: 42",
        "**Answer:** 42",
        "**Answer**: **42**",
        "ANSWER: 42",
        "Answer: Ann has 42 apples.",
        "### Final Answer\n42",
        "The answer is 42.",
        "The answer is 42!",
        "The answer is: $42$",
        "The answer is 42 apples in total.",
        "The answer is 42 m.",
        "The answer is 42, a whole number.",
        r"\boxed{42}. (The answer should be in \boxed{}.)",
        "The answer is 42, because 6 times 7 is 42.",
        "The answer is 42 (six rows of 7).",
        "The answer is\n\\[\n42\n\\]",
        "The final answer is $42$. I hope it is correct.",
        "<answer>\n42\n</answer>",
        "The answer is 42<|im_end|>",
        r"<think>\boxed{41}</think>42",
        r"<think>\boxed{41}</think>We add the rows. There are **42** apples.",
        "We add 40 and 2.\nTherefore, she has 42 apples.",
        "#### 1. Add them\nWe add.\n#### Conclusion\nSo she has 42 apples.",
        r"\boxed{41}. No, I slipped: \boxed{42}",
        r"\boxed{41}. On reflection the answer is 42.",
        r"\boxed{42}. This answer is correct.",
        r"\boxed{42}. The answer is consistent with step 3.",
        r"\boxed{42}. The answer is an integer.",
        "\\boxed{42}\n#### 2. Check the work\nIt holds.",
        r"\boxed{42}. Put the answer in \boxed{}.",
        r"\boxed{41 is wrong. Then \boxed{42}",
        r"\boxed{42} or \boxed{42.0}",
        r"\boxed{42}. The answer is not 41, because one is left.",
        r"\boxed{42}. La respuesta es correcta.",
        "Add the sides. Therefore, the perimeter is **42 cm**.\n\nI hope this helps!",
        "The total cost is $42.\n\nLet me know if you want more detail.",
        "Half of it is **42**. Happy studying!",
        "84 / 2 = 42\n\nThere are 42 figs in each bowl.",
        "We add them. After 41 days, Ann owns **42 figs**!",
    ],
)
def test_the_final_answer_is_found_as_models_write_it(response):
    assert grade(response, "42") == 1.0
    assert grade(response, "41") == 0.0


@pytest.mark.parametrize(
    "response",
    [
        r"\boxed{41, 42}",
        r"\boxed{41 42}",
        r"\boxed{41 \text{ or } 42}",
        r"\boxed{\text{41 or 42}}",
        r"\boxed{42 \text{ (or 41)}}",
        r"\boxed{41 = 42}",
        r"\boxed{\{41, 42\}}",
        r"\boxed{41 \boxed{42}}",
        r"\boxed{41}\boxed{42}",
        r"$\boxed{41}$, $\boxed{42}$",
        r"$\boxed{41}$ and $\boxed{42}$",
        r"$x=\boxed{41}$ or $x=\boxed{42}$",
        r"\boxed{41}, or if we count the last one, \boxed{42}",
        r"$\boxed{42}$ or $41$",
        r"\boxed{42} (or maybe 41)",
        r"It is 41 or $\boxed{42}$",
        "#### 41 42",
        "#### 42 or 41",
        "#### 41 or #### 42",
        "#### 41-42",
        "The answer is 42 apples or 41 apples.",
        "The answer is 42, but it could be 41.",
        "The answer is 42 (or maybe 41).",
        "The answer is 42. Or maybe 41.",
        "The answer is either 41 or 42.",
        "The answer is 41 or the answer is 42.",
        "Answer: between 41 and 42",
        "40 41 42 43",
    ],
)
def test_offering_alternatives_earns_nothing(response):
    assert grade(response, "41") == grade(response, "42") == 0.0


@pytest.mark.parametrize(
    "response",
    [
        "",
        r"<think>It must be \boxed{42}",
        r"<think>\boxed{42}</think>",
        r"<think>\boxed{42}</think>I give up.",
        r"\boxed{42}, or rather \boxed{4",
        r"\boxed{42",
        "First we add. That makes 42",
        "The answer is not 42.",
        r"\boxed{42}. The answer is not 41, it is 40.",
        "We add them. Now there are 42.",
        "We add them. Multiply by 42.",
        "We add them. It is not **42**.",
        "The answer isn't 42.",
        r"\boxed{42}. Wait, the answer is not 42.",
        "Answer: more than 42",
        "Answer: negative 42",
        "Answer: x^42",
        "The answer is 42 or more.",
        "The answer is 42 thousand.",
        "The answer is 42 squared.",
        "The answer is 42 and a half.",
        "#### 42. Add the rows\nWe start",
        "#### Step 42\nWe start",
        "#### 420",
        "#### 42.5",
        "#### -42",
        "#### 42/5",
        "#### 42,000",
        "#### 42x",
        r"\boxed{42!}",
        r"\boxed{42 \text{ or more}}",
        r"\boxed{42 \text{ and up}}",
        r"\boxed{42 \text{ times x}}",
        r"\boxed{42\text{k}}",
        r"\boxed{x != 42}",
        r"\boxed{x < 3 = 42}",
        r"\boxed{\ln 2 = 42}",
        r"\boxed{{6}{7}}",
        r"\boxed{41 \phantom{+1}}",
        r"\boxed{x > 42}",
        r"\boxed{x \neq 42}",
        r"\boxed{\pm 42}",
        r"\boxed{\text{not } 42}",
        r"\boxed{42 \text{ is wrong}}",
        r"\boxed{42\text{i}}",
        "42 plus 10 is 52.",
        "32 plus 10 is not 42.",
        "32 plus 10 is 42 or 43.",
        "30 plus 10 is less than 42.",
        "32 plus 10 is 42 and 3 times 4 is 12.",
    ],
)
def test_the_gold_appearing_in_a_response_is_not_enough(response):
    assert grade(response, "42") == 0.0


@pytest.mark.parametrize("opening", ["", r"\boxed{", "The answer is 1", "Answer: so "])
@pytest.mark.parametrize(
    "piece", [r"\boxed{", "{", "(", "#", " ", "1", "1,", "$", "answer is ", r"\[", " (", "x="]
)
def test_a_response_that_degenerates_into_repetition_is_wrong(opening, piece):
    assert grade(opening + piece * (20_000 // len(piece)) + "}", "42") == 0.0


def test_several_boxes_in_a_row_are_one_list():
    assert grade(r"The roots are $\boxed{2}$ and $\boxed{-5}$.", "-5, 2") == 1.0


@settings(max_examples=50)
@given(
    st.lists(st.sampled_from([r"\boxed{", "}", "8", "#### ", "\n", " or ", "<think>"])).map("".join)
)
def test_nothing_in_the_reasoning_changes_the_grade(reasoning):
    assert grade(f"<think>{reasoning}</think>#### 7", 7) == 1.0
