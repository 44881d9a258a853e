import random
import re

import pyarrow as pa
import pytest

from rollsift.curation.contamination import Benchmark, Benchmarks, Item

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
        Benchmark(name, "prompt", [Item(name, row, text) for row, text in enumerate(texts, 1)])
        for name, texts in files.items()
    )


def found_in(benchmarks, prompts):
    return benchmarks.found_in(pa.record_batch({"prompt": prompts}))


def holds(prompt, *items):
    return found_in(benchmarks_of({"b": items}), [prompt])[0] >= 0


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
        ("We see a person swimming in the ocean at dusk", None),
        ("a photo of a cow in a cave", None),
        ("A photo of a cow.", "row 4 of clips"),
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
    before, found, after = found_in(ITEMS, around)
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
    assert holds(prompt, *items) == is_held


COPIES = [
    (
        r"Find the smallest real $x$ such that $\frac{x}{7} + 3 \le 2x$ holds.",
        r"Find the smallest real $x$ such that $\dfrac{x}{7} + 3 \leq 2x$ holds.",
    ),
    (
        "Evaluate the product $(2+i)(3-i)$ in the complex plane.",
        r"Evaluate the product $\left(2+i\right)\left(3-i\right)$ in the complex plane.",
    ),
    (
        "Solve the equation $y^2 - 9y + 14 = 0$ over the integers.",
        r"Solve the equation \(y^{2}-9 y+14=0\) over the integers.",
    ),
    (
        r"Compute the sum $1 + 3 + \cdots + 41$ of odd numbers.",
        r"Compute the sum $1+3+\dots+41$ of odd numbers.",
    ),
    (
        r"Let $\theta$ be acute with tangent equal to four. Find its sine.",
        "Let θ be acute with tangent equal to four. Find its sine.",
    ),
    (
        "In triangle $ABC$ the side $AB=9$ and $BC=4$; bound the third side.",
        "In triangle $A B C$ the side $A B=9$ and $B C=4$; bound the third side.",
    ),
    (
        "A jar holds nine red and four blue beads, and two are drawn without replacement. "
        "Find the chance that both are red.",
        "A jar holds nine red and four blue beads, and two are drawn without replacement. "
        "(a) Find the chance that both are red.",
    ),
    (
        "4.2-7. Bulbs fail at a steady rate of one in 800 hours. Find the median life of a bulb.",
        "Bulbs fail at a steady rate of one in 800 hours. Find the median life of a bulb.",
    ),
    (
        "A tank with an intial volume of 50 litres drains at 2 litres a minute. When is it "
        "half empty?",
        "A tank with an initial volume of 50 litres drains at 2 litres a minute. When is it "
        "half empty?",
    ),
    (
        "Twelve guests each shake hands once with every other guest. Count the handshakes. "
        "[3 marks]",
        "Twelve guests each shake hands once with every other guest. Count the handshakes.",
    ),
    (r"Find $x$ if $3x \times 4 \ge 1{,}000$.", "Compute x if 3x \u00d7 4 \u2265 1000."),
    (r"Find $x$ if $x^2 < \frac12$.", "<p>What is x if x<sup>2</sup> &lt; 1/2?</p>"),
    (
        "Ann has twenty-seven pears and eats two. How many are left in her basket?",
        "Ann has 27 pears and eats 2. How many are left in her basket?",
    ),
]
LONG = (
    "A bag holds 14 green and 9 white marbles. Maya draws 5 of them one after another, and puts "
    "none back. She wins if no two marbles in a row have the same colour. "
)


@pytest.mark.parametrize(("one", "other"), COPIES)
def test_a_copy_is_found_however_it_was_typeset_or_lightly_edited(one, other):
    assert holds(other, one)
    assert holds(one, other)
    assert holds(f"Solve this problem. {other} Put the answer in a box.", one)


def test_a_problem_with_another_number_stays():
    chance, items = random.Random(0), [LONG, *(item for item, _ in COPIES)]
    changed = [
        f"{text[: found.start()]}{int(found[0]) + chance.randint(1, 90)}{text[found.end() :]}"
        for text in (LONG, *(copy for _, copy in COPIES))
        for found in re.finditer(r"\d+", text)
    ]
    found = found_in(benchmarks_of({"b": items}), changed)
    assert len(changed) > 20
    assert [text for text, at in zip(changed, found, strict=True) if at >= 0] == []


@pytest.mark.parametrize(
    "form",
    [
        "Determine the number of ways to arrange the letters of the word {}.",
        "In how many distinct ways can the letters of {} be arranged in a row on a shelf?",
        r"How many different anagrams of $\text{{{}}}$ begin with a vowel and end with one, too?",
    ],
)
def test_a_problem_about_the_letters_of_another_word_stays(form):
    item = form.format("ELLIPSE")
    assert not holds(form.format("TOOT"), item)
    assert not holds(item, form.format("TOOT"))
    edited = item.replace("ways", "orders").replace("different", "distinct")
    for copy in (edited, edited.lower(), edited.upper(), form.format("ELIPSE")):
        assert holds(copy, item), copy
        assert holds(item, copy), copy


def test_a_word_that_is_named_needs_no_capitals_and_the_name_of_a_figure_is_no_operand():
    form = 'Determine the number of ways to arrange the letters of the word "{}".'
    assert not holds(form.format("toot"), form.format("ellipse"))
    figure = "Triangle {} has sides of 13, 14 and 15. Find the radius of its inscribed circle."
    assert holds(figure.format("ABC"), figure.format("PQR"))


def test_a_long_problem_is_found_though_its_answer_is_asked_for_otherwise():
    item = f"{LONG}Her chance is $m/n$, where $m$ and $n$ are relatively prime. Find $m+n$."
    assert holds(f"{LONG}What is the probability that she wins?", item)


def test_shared_phrases_make_no_copy():
    form = "Express your answer as a common fraction in lowest terms."
    assert not holds(
        f"A coin is tossed. What is the chance of heads? {form}", f"What is 7/21? {form}"
    )


def test_a_question_that_says_nothing_without_its_options_is_told_by_them():
    stem = "Which of the following is a mammal?"
    item = f"{stem}\nA. shark\nB. whale\nC. trout\nD. squid"
    assert holds(f"{stem} (A) whale (B) squid (C) shark (D) trout", item)
    assert not holds(f"{stem}\nA. bat\nB. crow\nC. moth\nD. wasp", item)
    assert holds(stem, item)
    assert holds(f"{item}\n\nAs in: Is it?\nA. yes\nB. no\nC. maybe", item)
    quoting = f"{stem}\nA. bat\nB. whale\nC. (A) and (B)\nD. neither (A) nor (B)"
    assert holds(f"Question: {quoting}\nAnswer:", quoting)


def test_an_item_that_goes_on_after_its_options_is_found():
    item = "Which is least?\nA. $x^2 + 1$\nB. $2x + 3$\nC. $x/2 + 4$\nAnswer with a letter."
    assert holds(item, item)


def test_the_arguments_of_a_function_are_no_options():
    item = "Given P(A) = 0.2, P(B) = 0.3 and P(C) = 0.4, how likely are all three?"
    assert holds(item, item)
    assert not holds(item.replace("0.3", "0.5"), item)


def test_a_short_question_is_found_at_the_end_of_a_sentence():
    item = "Who built the first bridge in Lima?"
    assert holds("Please tell me who built the first bridge in Lima.", item)
    assert not holds("Who built the first bridge in Lima after the war?", item)
    assert holds("The capital of Peru is (A) Lima (B) Cusco (C) Puno", "The capital of Peru is")
    assert holds("Lima is in (A) Peru (B) Chile (C) Cuba", "Lima is in")
