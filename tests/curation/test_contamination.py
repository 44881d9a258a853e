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
ITEMS = Benchmarks(
    (name, np.arange(len(texts)) + 1, pa.array(texts, pa.large_string()))
    for name, texts in FILES.items()
)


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
