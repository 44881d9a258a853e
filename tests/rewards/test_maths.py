"""The `math` reward. Verdicts in the tables are model-labelled; the real data brings its own."""

import json
import subprocess
import sys
from decimal import Decimal
from fractions import Fraction

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rollsift.rewards.maths import handover
from rollsift.rewards.maths.grader import grade
from tests.support import ROOT, SHARED, needs_shared

DATA = SHARED / "data"
quick = settings(max_examples=50)


def box(answer):
    return rf"So we get $\boxed{{{answer}}}$."


def pairs(table):
    """One `answer ~ gold` on each line."""
    return [tuple(line.strip().split(" ~ ")) for line in table.strip().splitlines()]


def records(folder):
    paths = sorted((DATA / folder).glob("*.jsonl"))
    return [json.loads(line) for path in paths for line in path.read_text().splitlines()]


EQUAL = r"""
    0.25 ~ \frac{1}{4}
    \dfrac 38 ~ .375
    1,234,567 ~ 1234567.0
    1{,}234 ~ 1,\!234
    2 1/2 ~ 2\frac{1}{2}
    -2\frac{1}{2} ~ -2.5
    0.1\overline{6} ~ 1/6
    3.2 \times 10^{-30} ~ 3.2e-30
    2^{100} ~ 1267650600228229401496703205376
    2.5 \text{ million} ~ 2500000
    \frac{6!}{16} ~ 45
    \text{seven} ~ 7
    \$7.50 ~ 7.5
    35\% ~ 35
    35\% ~ 0.35
    0.35 ~ 35\%
    75 ~ 75^{\circ}
    75 \text{ degrees} ~ 75°
    9 \text{ square centimetres} ~ 9\mbox{ cm}^2
    12 km ~ 12
    60 \text{ mph} ~ 60 \text{ miles per hour}
    7:15 \text{ PM} ~ \text{7:15 p.m.}
    2:7 ~ \frac27
    31_{4} ~ 31_4
    \sqrt{12} ~ 2\sqrt3
    \frac{1}{\sqrt{2}} ~ sqrt(2)/2
    \frac{1}{1+\sqrt{2}} ~ \sqrt{2}-1
    (1+i)^2 ~ 2i
    π/2 ~ 0.5\pi
    (x+1)(x-1) ~ x^2-1
    2(3) ~ 6
    \frac{x^2-1}{x-1} ~ x+1
    \frac{x^2+x}{x+1} ~ x
    \sin^2 x + \cos^2 x ~ 1
    \sin 30^\circ ~ 0.5
    \log_2 8 ~ 3
    \sqrt[3]{27} ~ 3
    \binom{5}{2} ~ 10
    e^{i\pi} ~ -1
    \ln 4 ~ 2\ln 2
    0.1 e^{t} ~ \frac{e^t}{10}
    E_2 \sin x + E_1 ~ E_{1} + E_{2} \sin x
    +\infty ~ \infty
    x = 8 ~ 8
    8 ~ x = 8
    x = 2 \cdot 4 = 8 ~ 8
    \sqrt{2} \approx 1.41 ~ \sqrt{2}
    3x - y + 1 = 0 ~ y = 3x + 1
    2x + 4y = 6 ~ x + 2y - 3 = 0
    \left( 0.5, 3 \right) ~ (\frac12,3)
    y = 2, x = 1 ~ (1,2)
    (x,y) = (1,2) ~ (1,2)
    (4, 5) ~ \begin{pmatrix} 4 \\ 5 \end{pmatrix}
    \begin{bmatrix}1&0.5\\0&1\end{bmatrix} ~ \begin{pmatrix} 1 & 1/2 \\ 0 & 1 \end{pmatrix}
    9, 2, 4 ~ 2,4,9
    x = 3 \text{ or } x = -3 ~ \pm 3
    2-\sqrt{7}, 2+\sqrt{7} ~ 2 \pm \sqrt{7}
    \{3, 1\} ~ \{1,3\}
    \varnothing ~ \emptyset
    1 < x \leq 4 ~ (1,4]
    [4,\infty) ~ x \ge 4
    [1,4] ~ x \in [1, 4]
    x < 0 \text{ or } x > 4 ~ (4,\infty) \cup (-\infty,0)
    [0,1] \cup [1,2] ~ [0,2]
    x \neq 4 ~ (-\infty,4) \cup (4,\infty)
    \mathbb{R} ~ (-\infty,\infty)
    \{x \mid x > 1\} ~ (1,\infty)
    2x + 2y < 2 ~ 1 > x + y
    y' + 2y = 0 ~ y^{\prime} = -2y
    10 000 ~ 10000
    5^{\text{th}} ~ 5
    12\,\mathrm{m\,s^{-1}} ~ 12
    12\,\mathrm{m^2} ~ 12
    30^\circ\text{C} ~ 30 \text{ degrees Celsius}
    \textbf{(D) } 12 ~ D
    \textbf{(D) } 12 ~ 12
    y = 2x + 1 ~ f(x) = 1 + 2x
    xy = 1 ~ y = 1/x
    D ~ \text{(D)}
    \text{West} ~ west
"""

UNEQUAL = r"""
    0.333333 ~ \frac{1}{3}
    3.14159265358979 ~ \pi
    1e-20 ~ 2e-20
    10^{-400} ~ 0
    10^{400}+1 ~ 10^{400}
    9007199254740993 ~ 9007199254740992.0
    e^{-1000} \sin 1 ~ e^{-1001} \sin 1
    \ln 2 + 10^{-400} ~ \ln 2
    0.0000001 \sin x ~ 0.0000002 \sin x
    0.693147 ~ \ln 2
    2(3) ~ 5
    4 2 ~ 6
    4 2 ~ 8
    2m ~ 2
    4 abcd ~ 4
    \frac{1}{m} ~ \frac{1}{m} t
    r^2 ~ R^2
    0 ~ f(0)
    \frac{1}{0} ~ 0
    \frac{0}{0} ~ 1
    -\infty ~ \infty
    5 \text{ cm} ~ 5 \text{ m}
    5 \text{ cm} ~ 5 \text{ cm}^2
    5 \text{ cents} ~ \$5
    0.35\% ~ 35\%
    7:15 \text{ a.m.} ~ 7:15 \text{ p.m.}
    2:10 ~ 4:20
    31_5 ~ 31_4
    \sqrt{x^2} ~ x
    y = 8 ~ x = 8
    x^2 - x = 0 ~ 0
    3 ~ x + 2y = 3
    x + 2y = 4 ~ x + 2y = 3
    x = x ~ x + 2y = 3
    x + y > 3 ~ x + y < 3
    x + y \ge 3 ~ x + y > 3
    x^2 + y^2 = -1 ~ x^2 + y^2 = -2
    (2,1) ~ (1,2)
    2, 1 ~ x = 1, y = 2
    x = 2, y = 1 ~ x = 1, y = 2
    1 \text{ or } 2 ~ (1,2)
    \{1,2\} ~ (1,2)
    [1,2) ~ (1,2)
    (12,345) ~ 12345
    1, 2 ~ 1, 2, 3
    1, 2, 3, 4 ~ 1, 2, 3
    1, 1, 2 ~ 1, 2, 2
    3 ~ \pm 3
    (0,1) \cup (1,2) ~ (0,2)
    x < 0 \text{ and } x > 4 ~ (-\infty,0) \cup (4,\infty)
    \begin{pmatrix}1&2\\3&4\end{pmatrix} ~ \begin{pmatrix}1&3\\2&4\end{pmatrix}
    \text{A, D} ~ \text{(D)}
    (D) (A) ~ D
    30^\circ F ~ 30^\circ C
    e^x = 0 ~ 1/x = 0
    \frac{dy}{dx} = 1 ~ \frac{dy}{dx} = 2
    x' \sin t ~ x \sin t
    2^3^2 ~ 64
    1.2.3 ~ 0.36
    a \sin b = c \cos b ~ a \sin b = f(c) \cos b
    stew ~ west
"""


@pytest.mark.parametrize(("answer", "gold"), pairs(EQUAL))
def test_another_way_of_writing_the_gold_is_correct(answer, gold):
    assert grade(box(answer), gold) == 1.0


@pytest.mark.parametrize(("answer", "gold"), pairs(UNEQUAL))
def test_a_near_miss_is_wrong(answer, gold):
    assert grade(box(answer), gold) == 0.0


def test_integers_too_long_for_int_are_compared_exactly():
    assert grade(box("1" + "0" * 5000), "10^{5000}") == 1.0
    assert grade(box("1" + "0" * 4999 + "1"), 10**5000) == 0.0


class Array:
    def tolist(self):
        return ["1200"]


@pytest.mark.parametrize(
    "gold",
    [
        1200,
        1200.0,
        Decimal("1.2E+3"),
        Fraction(2400, 2),
        " 1,200\n",
        "$1200$",
        r"\(1200\)",
        "He buys 3 * 400 = <<3*400=1200>>1200 nails.\n#### 1,200",
        r"Since $3 \cdot 400$ is the count, it is $\boxed{1200}$ in all.",
        ["7", 1200],
        '["7", "1200"]',
        "['1200']",
        "[1200]",
        r'["\frac{2400}{2}"]',
        r'["\\frac{2400}{2}"]',
        {"ground_truth": "1200"},
        Array(),
    ],
)
def test_the_gold_is_read_as_data_sets_store_it(gold):
    assert grade(box("1200"), gold) == 1.0
    assert grade(box("3"), gold) == 0.0


def test_a_float_gold_stands_for_the_value_that_was_stored():
    assert grade(box("1/10"), 0.1) == grade(box("1/3"), 1 / 3) == 1.0
    assert grade(box("0.333"), 1 / 3) == grade(box("0"), 1e-300) == 0.0


def test_unquoted_numbers_in_square_brackets_are_an_interval_and_not_choices():
    assert grade(box("1"), "[1, 2]") == 0.0


def test_naming_all_the_accepted_answers_earns_nothing():
    assert grade(box("1, 2"), ["1", "2"]) == 0.0


@pytest.mark.parametrize(
    "gold",
    [
        *(None, "", "  ", [], [None], ["1", ""], {}, float("nan"), "nan", "None", "[]", "['']"),
        *("$$", r"\boxed{}", "####", r"\text{}", b"1", "."),
    ],
)
def test_an_empty_gold_is_a_failure_whatever_the_response(gold):
    for response in ("", box("1"), box(gold)):
        with pytest.raises(ValueError, match="The gold answer"):
            grade(response, gold)


@pytest.mark.parametrize(
    ("target", "answer"),
    [
        ("math_verify.grader.sympy_expr_eq", r"2\ln 3"),
        ("latex2sympy2_extended.latex2sympy2._Latex2Sympy.parse", r"\ln 3 + \ln 3"),
    ],
)
def test_a_broken_machine_is_no_wrong_answer(monkeypatch, target, answer):
    def fail(*args, **kwargs):
        raise OSError("disk")

    handover.load()
    monkeypatch.setattr(target, fail)
    with pytest.raises(OSError, match="disk"):
        grade(box(answer), r"\ln 9")


def test_math_verify_is_imported_only_on_demand_and_is_silent_and_sets_no_alarm():
    script = r"""
import signal, sys
from rollsift.rewards.maths.grader import grade
del signal.alarm
assert grade(r"\boxed{(0.5, \sqrt{8})}", r"(\frac12, 2\sqrt2)") == 1
assert not {"sympy", "math_verify", "numpy", "pyarrow", "apache_beam"} & set(sys.modules)
assert grade(r"\boxed{\ln 3 + \ln 3}", r"\ln 9") == 1
assert "math_verify" in sys.modules
"""
    done = subprocess.run([sys.executable, "-c", script], cwd=ROOT, capture_output=True, text=True)
    assert (done.returncode, done.stdout, done.stderr) == (0, "", "")


@quick
@given(st.fractions(), st.fractions(), st.integers(1, 10**30))
def test_fractions_are_equal_just_when_python_says_so(first, second, scale):
    written = rf"\frac{{{first.numerator * scale}}}{{{first.denominator * scale}}}"
    assert grade(box(written), str(first)) == 1.0
    assert grade(box(written), str(second)) == float(first == second)


@quick
@given(st.integers(-(10**40), 10**40), st.integers(-300, 300))
def test_a_change_in_the_last_digit_is_seen_at_any_scale(digits, exponent):
    written = rf"{digits} \times 10^{{{exponent}}}"
    assert grade(box(written), f"{digits}e{exponent}") == 1.0
    assert grade(box(written), f"{digits + 1}e{exponent}") == 0.0


@quick
@given(st.integers(1, 99), st.integers(1, 99))
def test_a_square_of_roots_equals_its_expansion(a, b):
    square = rf"(\sqrt{{{a}}} + \sqrt{{{b}}})^2"
    assert grade(box(square), rf"{a + b} + 2\sqrt{{{a * b}}}") == 1.0
    assert grade(box(square), rf"{a + b} + 2\sqrt{{{a * b + 1}}}") == 0.0


@quick
@given(st.permutations([-3, 1, 5, 200]))
def test_order_matters_in_a_tuple_and_not_in_a_set(order):
    listed = ", ".join(map(str, order))
    assert grade(box(rf"\{{{listed}\}}"), r"\{-3, 1, 5, 200\}") == 1.0
    assert grade(box(f"({listed})"), "(-3, 1, 5, 200)") == float(order == sorted(order))


@needs_shared
def test_every_gsm8k_label_is_matched():
    rows = records("gsm8k")
    assert len(rows) == 2640
    assert [r for r in rows if grade(r["response"], r["answer"]) != r["is_correct"]] == []


@needs_shared
def test_every_math_response_labelled_correct_is_accepted():
    grades = [
        grade(response, row["answer"])
        for row in records("math")
        for response, score in zip(row["response"], row["score"], strict=True)
        if score
    ]
    assert grades == [1.0] * 375


@pytest.mark.slow
@needs_shared
def test_every_verl_gold_is_readable_and_equals_itself():
    parquet = pytest.importorskip("pyarrow.parquet")
    column = parquet.read_table(DATA / "verl" / "test.parquet")["reward_model"].to_pylist()
    golds = [entry["ground_truth"] for entry in column]
    assert len(golds) == 842
    assert [gold for gold in golds if grade(box(gold), gold) != 1.0] == []


def test_a_text_that_the_parser_refuses_is_given_to_it_only_once(monkeypatch):
    given = []

    def refuse(text):
        given.append(text)
        raise ValueError("not LaTeX")

    handover.load()
    monkeypatch.setattr(handover, "_to_sympy", refuse)
    assert [handover.equal("x", r"\ln 77 +") for _ in range(3)] == [False] * 3
    assert len(given) == 1
