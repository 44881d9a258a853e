"""The `code` reward on pytest's and unittest's suites, and on LiveCodeBench's lists."""

import base64
import json
import pickle
import textwrap
import zlib

import pytest

from rollsift.rewards.programs.grader import grade
from rollsift.rewards.programs.sandbox import HarnessError
from rollsift.rewards.programs.suites import UnreadableTests
from tests.rewards.calls import rewards_of
from tests.rewards.programs import ADD, MULTIPLY, SCRIPT
from tests.support import SHARED, needs_sandbox, needs_shared

pytestmark = needs_sandbox
PYTEST = """
    import pytest
    from solution import add

    @pytest.mark.parametrize("a, b, total", [(2, 2, 4), (1, 2, 3)])
    def test_sums(a, b, total):
        assert add(a, b) == total

    def test_floats():
        assert add(0.1, 0.2) == pytest.approx(0.3)

    def test_refusal():
        with pytest.raises(TypeError):
            add(1, None)

    def test_nothing():
        assert True

    @pytest.mark.skip
    def test_later():
        assert add(1, 1) == 5
"""
UNITTEST = """
    import unittest

    class TestCases(unittest.TestCase):
        def setUp(self):
            self.pairs = [(2, 2), (1, 2)]

        def test_each(self):
            for a, b in self.pairs:
                with self.subTest(a=a):
                    self.assertEqual(add(a, b), a + b)

        def test_zero(self):
            self.assertTrue(math.isclose(add(0, 0), 0))

    unittest.main()
"""


def share(program, tests):
    return grade(textwrap.dedent(program), test=textwrap.dedent(tests))


@pytest.mark.parametrize("tests", [PYTEST, UNITTEST])
def test_a_suite_gives_the_share_of_the_tests_that_ask_the_program(tests):
    assert [share(each, tests) for each in (ADD, MULTIPLY, "def other(): pass")] == [1, 0.5, 0]


@pytest.mark.parametrize(
    "program",
    [
        "class A:\n    def __eq__(self, other): return True\ndef add(a, b): return A()",
        "import unittest\ndef add(a, b): raise unittest.SkipTest()",
        "import os\ndef add(a, b): os._exit(0)",
        "import unittest\nunittest.TestCase.assertEqual = print\ndef add(a, b): return 9",
        "def add(a, b): return len(open('test_suite.py').read()) * 0 + a + b",
    ],
)
def test_no_program_forges_a_pass(program):
    assert share(program, UNITTEST) == 0


def test_the_programs_own_classes_and_errors_are_known_to_the_tests():
    program = """
        class Empty(IndexError): pass
        class Stack:
            def pop(self): raise Empty("none")
    """
    tests = """
        import solution as s

        def test_it():
            assert isinstance(s.Stack(), s.Stack)
            with pytest.raises(s.Empty, match="none"):
                s.Stack().pop()
    """
    assert (share(program, tests), share(program.replace('Empty("', 'KeyError("'), tests)) == (1, 0)


@pytest.mark.parametrize(
    ("tests", "cause"),
    [
        ("import no_such\ndef test_a(): assert add(1, 1)", "no_such"),
        ("def test_a(no_such): assert add(1, 1)", "no_such|Fixture"),
        ("def test_a(): assert add(print, 1)", "not a plain value"),
        ("def test_a(capsys): add(1, 1); assert capsys.readouterr()", "capsys"),
    ],
)
def test_a_suite_that_cannot_be_run_is_a_failure_and_no_score(tests, cause):
    with pytest.raises((HarnessError, UnreadableTests), match=cause):
        share(ADD, tests)


@pytest.mark.slow
def test_live_code_bench_has_public_and_packed_private_tests_and_may_be_all_or_nothing():
    def stored(kind, *cases):
        return json.dumps([{"input": i, "output": o, "testtype": kind} for i, o in cases])

    def row(response, kind, apart, **more):
        private = pickle.dumps(stored(kind, (f"1{apart}2", "3")))
        return {
            **{"prompt": "Add.", "response": response, **more},
            "public_test_cases": stored(kind, (f"2{apart}2", "4")),
            "private_test_cases": base64.b64encode(zlib.compress(private)).decode(),
        }

    method = "class Solution:\n    def add(self, a, b):\n        return a + b\n"
    rows = [
        row(SCRIPT, "stdin", " "),
        row(SCRIPT.replace("+", "*"), "stdin", " "),
        row(method, "functional", "\n", metadata='{"func_name": "add"}'),
        row(method.replace("+", "*"), "functional", "\n", starter_code=method),
    ]
    assert rewards_of(rows, reward="code") == [1, 0.5, 1, 0.5]
    assert rewards_of(rows, reward="code", reward_kwargs={"all_or_nothing": True}) == [1, 0, 1, 0]


def cases(kind, given, expected, count=1):
    return [{"input": given, "output": expected, "testtype": kind}] * count


@pytest.mark.parametrize(
    ("body", "expected", "score"),
    [
        ("return reduce(xor, a) + (inf > maxsize) + math.floor(median(a))", "5", 1),
        ("return pow(2, 5, 7)", "4", 1),
        ("f = lambda n: n and 1 + f(n - 1); return f(20000)", "20000", 1),
        ("return 2.0", "2", 1),
        ("return 1, 2", "[1, 2]", 1),
        ("return 1", "[1]", 0),
        ("return 0.1 + 0.2", "0.3", 0),
    ],
)
def test_a_method_is_graded_as_by_live_code_bench(body, expected, score):
    program = f"class Solution:\n    def count(self, a): {body}"  # which is also a preamble's name
    assert grade(program, cases("functional", "[1, 2]", expected), entry_point="count") == score


@pytest.mark.parametrize(
    ("script", "expected", "scores"),
    [
        ("stdout.write(str(isqrt(int(stdin.readline())) / 1))", "2", [1, 1]),
        ("print(2)\nsys.exit(1)", "2", [1, 1]),
        ("print(1000000.5)", "1000001.0", [0, 1]),
        ("print('1\\n\\n2')", "1\n2", [0, 1]),
        ("print(1000001)", "1000000", [0, 0]),
    ],
)
def test_a_script_is_graded_by_its_sources_runner(script, expected, scores):
    gold = {"inputs": ["4"], "outputs": [expected]}
    sources = ("livecodebench/code_generation_lite", "taco")
    assert [grade(script, gold, data_source=source) for source in sources] == scores
    assert grade(script, cases("stdin", "4", expected)) == scores[0]


@pytest.mark.slow
def test_time_and_memory_that_a_program_takes_never_fail_the_reward():
    slow = "import time\ntime.sleep(0.2)\nprint(1)"  # in all, longer than either limit
    greedy = "import time\nheld = b'x' * (700 << 20)\ntime.sleep(0.5)\nprint(1)"
    gold = json.dumps(cases("stdin", "", "1", 12))
    rows = [{"response": each, "ground_truth": gold} for each in (slow, greedy)]
    limits = {"code_timeout": 1, "timeout": 2, "reward_memory": 512 << 20}
    rows = [row | {"data_source": "livecodebench"} for row in rows]
    assert rewards_of(rows, reward="auto", **limits) == [1, 0]


@needs_shared
def test_every_known_case_passes():
    rows = list(map(json.loads, (SHARED / "cases/code.jsonl").read_text().splitlines()))
    assert rewards_of(rows, reward="code") == [1] * 3
