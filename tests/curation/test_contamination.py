import numpy as np
import pyarrow as pa
import pytest

from rollsift.curation.contamination import Benchmarks

SHARED = "Let's think step by step and output the final answer within \\boxed{}."
QUESTIONS = [
    "Natalia sold 48 clips in April. How many did she sell in all?",
    "What is 2+2?",
    "Find the least positive $x$ such that $x^2 > 50$",
    "一个长方形的长是8厘米，求它的面积。",  # noqa: RUF001
]
FILES = {
    "maths": [f"Solve this problem.\n{question} {SHARED}" for question in QUESTIONS],
    "clips": [
        "alley",
        "a cat",
        "a person swimming in the ocean",
        "a photo of a cow",
        "a photo of a bus",
        "🐈",
    ],
}


def benchmarks_of(files):
    return Benchmarks(
        (name, "prompt", np.arange(len(texts)) + 1, pa.array(texts, pa.large_string()))
        for name, texts in files.items()
    )


ITEMS = benchmarks_of(FILES)


@pytest.mark.parametrize(
    ("prompt", "source"),
    [
        (FILES["maths"][0], "row 1 of maths"),
        ("Q: NATALIA sold 48 clips in april -- how many did she sell in all\nA:", "row 1 of maths"),
        ("Be brief. What is 2 + 2? Thanks.", "row 2 of maths"),
        ("Please find the least positive x such that x^2>50 and explain", "row 3 of maths"),
        ("请解答:一个长方形的长是8厘米,求它的面积", "row 4 of maths"),
        ("Alley.", "row 1 of clips"),
        ('Make a video of "a cat" for me', "row 2 of clips"),
        ("We see a person swimming in the ocean at dusk", "row 3 of clips"),
        ("Natalia sold 49 clips in April. How many did she sell in all?", None),
        ("What is 2+2+5?", None),
        ("What is 2+22?", None),
        ("what is 2 2", "row 2 of maths"),
        ("[INST] What is 2+2 [/INST]", "row 2 of maths"),
        ("Problem 1) What is 2+2", "row 2 of maths"),
        ("<|user|>alley<|end|>", "row 1 of clips"),
        *((f"What is {sum}?", None) for sum in ("2-2", "2.2", "2+-2", "2 \u00d7 2", "(2+2) * 5")),
        ("Find the least positive $x$ such that $x^2 < 50$", None),
        ("Find the least positive $x$ such that $x^2 > -50$", None),
        (f"Solve this problem.\nWhat is 9 times 9? {SHARED}", None),
        (SHARED, None),
        ("A cat sleeps in a dark alley", None),
        ("a photo of a dog", None),
        ("cow", None),
        ("", None),
    ],
)
def test_a_prompt_holds_an_item_whatever_surrounds_it(prompt, source):
    around = ["a person swimming", prompt, "in the ocean"]
    before, found, after = ITEMS.found_in(pa.array(around, pa.large_string()))
    assert (before, ITEMS.items[found].source if found >= 0 else None, after) == (-1, source, -1)


@pytest.mark.parametrize(
    ("items", "prompt", "is_held"),
    [
        (
            ["A side is 3. What is its area?", "A side is 3. Is it long?"],
            "What is its area?",
            False,
        ),
        (["Take a cube. What is its area?", "Take a cube. Draw.", "a"], "What is its area?", False),
        (["Let x = 3. Find the sum.", "Let y = 4. Find the sum.", "a"], "Let x = 3. Add 1.", False),
        (["Answer briefly. Define entropy.", "Answer briefly. Why?"], "Define entropy.", True),
        ([f"Use 1 word. What is {n}?" for n in range(10)], "What is 7?", True),
        ([f"Be brief. {QUESTIONS[0]}", "Be brief. Why?", "a"], QUESTIONS[0], True),
    ],
)
def test_a_setting_that_a_few_items_share_is_no_instruction(items, prompt, is_held):
    (found,) = benchmarks_of({"few": items}).found_in(pa.array([prompt], pa.large_string()))
    assert (found >= 0) == is_held
