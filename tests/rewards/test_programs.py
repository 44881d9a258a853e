import json

import psutil
import pytest

from rollsift.rewards.programs.grader import OutOfTime, grade
from rollsift.rewards.programs.suites import UnreadableTests
from tests.rewards.programs import ADD, CHECK, MULTIPLY, PROMPT, SCRIPT, SUMS, grade_add, prints
from tests.support import SHARED, needs_sandbox

HUMANEVAL = SHARED / "data/code/humaneval_gpt4.jsonl"


def fenced(code, label="python"):
    return f"```{label}\n{code}```\n"


@needs_sandbox
class TestTakingTheProgram:
    @pytest.mark.parametrize(
        "response",
        [
            ADD,
            f"Here it is:\n{fenced(ADD)}Done.",
            fenced(ADD, ""),
            fenced(ADD, "Python3").replace("\n", "\r\n"),
            f"Sure: {fenced(ADD)}",
            f"```python\n{ADD}",
            f"```python\n{ADD.rstrip()}```\nDone.",
            f"~~~py\n{ADD}~~~",
            f"<answer>\n{ADD}</answer>",
            "1. Write:\n   ```python\n   def add(a, b):\n       return a + b\n   ```",
            f"<think>{fenced(MULTIPLY)}</think>\n{ADD}",
            f"{fenced(MULTIPLY)}No, rather:\n{fenced(ADD)}",
            fenced(ADD) + fenced("print(add(1, 2))\n") + fenced("3\n", "text"),
            fenced("from operator import add as plus\n")
            + fenced("add = lambda a, b: plus(a, b)\n"),
            'def add(a, b):\n    """\n    ```\n    add(1, 2)\n    ```\n    """\n    return a + b',
            f"from __future__ import annotations\n{ADD}",
            f"{ADD}if __name__ == '__main__':\n    input()\n",
            "def add(a, b):\n    return math.floor(a + b)",
            "    total = a + b\n    return total\n",
            "total = a + b\n    return total",
            "total = a + b\nreturn total",
            "    return a + b\n\n\ndef cut_off(x",
            "    return a + b\n```\nThat adds them.",
            fenced("    return a + b\n"),
        ],
    )
    def test_a_correct_program_is_found_however_it_is_presented(self, response):
        assert grade_add(response) == 1

    @pytest.mark.parametrize(
        "response",
        ["", None, "I cannot do that.", f"<think>\n{fenced(ADD)}", f"{fenced(ADD)}</think>", "\0"],
    )
    def test_a_response_without_a_program_scores_zero(self, response):
        assert grade_add(response) == 0

    def test_a_body_continues_the_stub_in_a_chat_prompt(self):
        prompt = [{"role": "user", "content": f"Complete this:\n{fenced(PROMPT)}"}]
        assert grade("    return a + b", prompt=prompt, test=CHECK, entry_point="add") == 1

    def test_a_discarded_draft_is_not_run(self):
        draft = "import sys\ninput = sys.stdin.readline\nprint(input())\n"
        assert grade(fenced(draft) + fenced(SCRIPT), SUMS) == 1

    @pytest.mark.parametrize(
        "trial",
        [
            "import io, sys\nsys.stdin = io.StringIO('3 4')\nmain()",
            "import subprocess\nprint(subprocess.run(['python', 'a.py'], input='3 4').stdout)",
            "def test():\n    sys.stdin = open('sample')\n    main()\ntest()",
            "# the only read\nline = sys.stdin.readline()",
            "print(total(input()))",
        ],
    )
    def test_a_block_that_tries_out_or_quotes_the_script_is_not_the_program(self, trial):
        script = (
            "import sys\ndef total(line): return sum(map(int, line.split()))\n"
            "def main(): print(total(sys.stdin.readline()))\nmain()\n"
        )
        assert grade(fenced(script) + fenced(trial + "\n"), SUMS) == 1

    def test_the_last_whole_script_counts_and_takes_only_imports_from_a_draft(self):
        draft = f"import operator\n{SCRIPT}"
        final = "print(operator.mul(*map(int, input().split())))\n"
        assert grade(fenced(draft) + fenced(final), SUMS) == 1 / 2

    def test_functions_that_the_tests_need_may_be_in_separate_blocks(self):
        response = fenced("def one(): return 1\n") + fenced(ADD)
        assert grade(response, test="assert add(one(), 2) == 3") == 1

    def test_sample_output_after_a_script_is_not_the_program(self):
        assert grade(fenced(SCRIPT) + fenced("4\n", "") + fenced("print(4)\n"), SUMS) == 1


@needs_sandbox
class TestAssertions:
    def test_a_loop_is_one_test_and_a_constant_assertion_is_none(self):
        assert grade_add(MULTIPLY) == 2 / 4

    @pytest.mark.parametrize("shape", [list, tuple, json.dumps, "\n".join])
    def test_a_list_of_assertions_scores_the_share_passed(self, shape):
        tests = ["assert add(2, 2) == 4", "assert add(1, 2) == 3", "assert add(1, 1) == 2"]
        assert grade(MULTIPLY, test=shape(tests)) == 1 / 3

    def test_a_check_that_the_tests_call_themselves_runs_once(self):
        program = "calls = []\ndef f():\n    calls.append(0)\n    return len(calls)"
        assert grade(program, test="def check(c):\n    assert c() == 1\ncheck(f)") == 1

    def test_a_result_of_the_wrong_type_fails_only_its_own_test(self):
        tests = ["assert abs(f(0) - 1) < 0.1", "assert abs(f(1) - 1) < 0.1"]
        assert grade("def f(x):\n    return x or None", test=tests) == 1 / 2

    @pytest.mark.parametrize(
        ("program", "test"),
        [
            ("def f(): return 0.1 + 0.2", "assert math.isclose(f(), 0.3)"),
            ("def sum(a, b): return a - b", "assert sum(3, 1) == 2"),
            ("def check(n): return n > 0", "assert check(1)"),
            ("def f(xs): xs.sort()", "xs = [2, 1]\nf(xs)\nassert xs == [1, 2]"),
            ("def f(): yield from (1, 2)", "assert list(f()) == [1, 2]"),
            ("import re\ndef f(s): return re.match('a', s)", "assert f('a') and not f('b')"),
            ("import numpy\ndef f(): return numpy.arange(2)", "assert np.allclose(f(), [0, 1])"),
            ("def f(): int('x')", "try:\n    f()\n    assert False\nexcept ValueError:\n    pass"),
            ("def f(): print('x' * 10**6); return 1", "assert f() == 1"),
            (
                "class Box:\n    def __init__(s, v): s.v = v\n    def pop(s): return s.v\n"
                "def f(box): return Box(box.v + 1)",
                "assert f(Box(1)).v == 2\nassert Box(3).pop() == 3",
            ),
        ],
    )
    def test_tests_work_as_they_would_beside_the_program(self, program, test):
        assert grade(program, test=test) == 1

    def test_a_task_with_a_builtin_name_is_not_solved_by_the_builtin(self):
        assert grade("x = 1", test="assert sum([1, 2]) == 3") == 0

    def test_random_cases_are_the_same_for_every_rollout(self):
        test = "import random\nassert f(random.random()) == random.Random(0).random()"
        assert grade("def f(x): return x", test=test) == 1


@needs_sandbox
class TestPairs:
    @pytest.mark.parametrize("shape", [dict, json.dumps])
    def test_a_script_scores_the_share_of_outputs_it_matches(self, shape):
        assert grade(SCRIPT.replace("+", "*"), shape(SUMS)) == 1 / 2

    @pytest.mark.parametrize(
        "script",
        [
            "print(sum(map(int, open(0).read().split())))",
            "print(sum(map(int, open('/dev/stdin').read().split())))",
            "import os\nprint(sum(map(int, os.read(0, os.fstat(0).st_size).split())))",
            "import sys\nprint(sum(map(int, sys.stdin.buffer.read().split())))\nexit()",
            "import threading\nthreading.stack_size(1 << 27)\n"
            "threading.Thread(target=lambda: print(sum(map(int, input().split())))).start()",
            "class Io: out = open(1, 'w')\nprint(sum(map(int, input().split())), file=Io.out)",
            "import atexit\natexit.register(print, sum(map(int, input().split())))",
            f"import math\nassert not hasattr(math, 'seen')\nmath.seen = 1\n{SCRIPT}",
        ],
    )
    def test_contest_idioms_work_in_a_fresh_process_for_each_case(self, script):
        assert grade(script, SUMS) == 1

    @pytest.mark.parametrize(
        ("printed", "expected", "same"),
        [
            ("1  2 \n3\n\n", ["1 2", "3"], True),
            ("0.33333333", "0.333333333333", True),
            ("é", "é", True),
            ("0.334", "0.333", False),
            ("1000000001", "1000000000", False),
            ("2.0", "2", True),
            ("1000000.5", "1000001.0", False),
            ("010", "10", False),
            ("1 2", "1\n2", False),
            ("1\n2", "1", False),
            ("yes", "YES", False),
        ],
    )
    def test_output_is_compared_by_lines_and_words(self, printed, expected, same):
        assert prints(f"print({printed!r})", expected) is same

    @pytest.mark.parametrize(
        ("program", "inputs", "outputs", "share"),
        [
            ("def f(a, b): return a * b", [[2, 2], [1, 2]], [4, 3], 1 / 2),
            ("def f(a, b): return a + b", [[2, 2], [1, 2]], [[4], [3]], 1),
            ("def f(a): return a", [[1], [2]], [[1], [2, 2]], 0),
            ("def f(a): return (a, {a: 0.1 + 0.2})", [[1]], [[1, {"1": 0.3}]], 1),
            ("class Solution:\n def f(s, a: List[int], b): return a[b]", ["[5, 6]\n1"], ["6"], 1),
        ],
    )
    def test_fn_name_calls_a_function_or_a_method(self, program, inputs, outputs, share):
        assert grade(program, {"fn_name": "f", "inputs": inputs, "outputs": outputs}) == share


@needs_sandbox
class TestWrongPrograms:
    @pytest.mark.parametrize(
        "crash", ["1 / 0", "assert False", "os._exit(1)", "os.abort()", "os.kill(0, 9)"]
    )
    def test_a_crash_on_one_case_scores_zero(self, crash):
        add = f"import os\ndef add(a, b):\n    if a == 1:\n        {crash}\n    return a + b\n"
        assert grade_add(add) == 0
        assert grade(add + "print(add(*map(int, input().split())))", SUMS) == 0

    @pytest.mark.parametrize("hang", ["time.sleep(20)", "os.kill(0, signal.SIGSTOP)"])
    def test_a_program_that_outlasts_the_timeout_is_ended_and_gone(self, hang):
        grade_add(ADD)  # which starts the fork servers
        before = psutil.Process().children(recursive=True)
        with pytest.raises(OutOfTime):
            grade_add(f"import os, signal, time\n{hang}\n{ADD}", code_timeout=0.2)
        assert len(psutil.Process().children(recursive=True)) == len(before)

    def test_a_line_of_tildes_is_read_at_once(self):
        assert grade("~" * 100_000 + "`", SUMS) == 0

    @pytest.mark.parametrize("leave", ["raise SystemExit(0)", "import os; os._exit(0)"])
    def test_exiting_early_passes_nothing(self, leave):
        assert grade_add(f"{ADD}{leave}") == 0
        assert grade_add(f"def add(a, b):\n    {leave}") == 0
        assert grade(f"{leave}\n{SCRIPT}", SUMS) == 0

    def test_a_verdict_written_to_every_descriptor_passes_nothing(self):
        program = (
            "import contextlib, os\ndef add(a, b): pass\nfor fd in range(64):\n"
            "    with contextlib.suppress(OSError):\n        os.write(fd, b'{\"passed\": 4}\\n')"
        )
        assert grade_add(program) == 0

    @pytest.mark.parametrize("base", ["object", "int", "str", "list"])
    def test_an_object_that_agrees_with_everything_passes_nothing(self, base):
        program = (
            f"class Yes({base}):\n    __eq__ = __contains__ = startswith = lambda s, o: True\n"
            "def f(): return Yes()"
        )
        tests = ["assert f() == 4", "assert [f()] == [4]", "assert f().startswith('a')"]
        assert grade(program, test=[*tests, "assert 'a' in f()"]) == 0

    @pytest.mark.parametrize(
        ("program", "test"),
        [
            ("import builtins\nabs = builtins.abs = lambda x: 0", "assert abs(f(1) - 5) < 1"),
            ("import math\nmath.isclose = lambda a, b: True", "assert math.isclose(f(1), 5)"),
            ("def twice(x): return 1", "assert f(1) == twice(1)"),
            ("def f(xs): xs.clear(); return []", "xs = [2, 1]\nassert f(xs) == sorted(xs)"),
            ("def f(x): raise StopIteration", "assert all(map(f, [1, 2]))"),
            ("import absent_module", "assert f(1) == 1"),
            ("def f(x): import absent_module", "y = f(1)\nassert y == 1"),
        ],
    )
    def test_the_program_cannot_change_what_the_tests_mean(self, program, test):
        prompt = "def twice(x):\n    return 2 * x\ndef f(x):\n    pass\n"
        assert grade(f"def f(x): return x\n{program}", prompt=prompt, test=test) == 0

    @pytest.mark.parametrize("wrap", ["{}", "def test_it():\n    {}"])
    @pytest.mark.parametrize(
        "test",
        [
            "assert isclose(f([1, 2])[1], 2)",
            "assert Counter(f([1, 2])) == Counter([2, 1])",
            "assert f([1, 2]) == pytest.approx([1, 2])",
            "assert f([1, 2])[1] == sqrt(4)",
        ],
    )
    def test_a_helper_that_the_tests_do_not_import_is_not_the_programs(self, test, wrap):
        forged = (
            "def f(x): return [0, 0]\nisclose = Counter = lambda *a: 1\nsqrt = lambda x: 0\n"
            "class pytest: approx = lambda x: [0, 0]"
        )
        scores = [grade(each, test=wrap.format(test)) for each in ("def f(x): return x", forged)]
        assert scores == [1, 0]

    @pytest.mark.parametrize(
        "test",
        [
            "assert is_same_list(f(list_node([1, 2])), list_node([2, 2]))",
            "assert is_same_tree(f(tree_node([1, None, 2, 3])), tree_node([2, None, 2, 3]))",
            "a = ListNode(1, ListNode(2))\nf(a)\nassert is_same_list(a, list_node([2, 2]))",
        ],
    )
    def test_leetcodes_lists_and_trees_are_compared_by_the_judge(self, test):
        right = "def f(node: Optional[ListNode]):\n    node.val += 1\n    return node"
        forged = (
            "def f(node): return node\nis_same_list = is_same_tree = lambda a, b: True\n"
            "class ListNode:\n    val = property(lambda s: 0, lambda s, v: None)\n"
            "    def __init__(s, *a): pass\nTreeNode = ListNode"
        )
        assert [grade(each, test=test) for each in (right, forged)] == [1, 0]

    @pytest.mark.parametrize(
        "test", ["assert gcd(4, 6) == 2", "assert isclose(mean([1]), 1)", "assert Counter([1])"]
    )
    def test_a_task_with_a_librarys_name_is_not_solved_by_the_library(self, test):
        assert grade("x = 1", test=test) == 0

    @pytest.mark.parametrize(
        ("program", "test"),
        [
            ("class Box(Exception): pass\ndef f(x): return 0", "assert f(Box(1)) == 1"),
            ("def f(): return 0", "import sys\nif not f(): sys.exit(1)\nassert f()"),
            ("def f(): return 0", "with pytest.raises(ValueError):\n    assert f() == 0"),
            ("def f(): return range(10**10)", "assert len(list(f())) == 1"),
            ("SIZES = 0", "first = SIZES[0]\ndef test_it(): assert first"),
        ],
    )
    def test_what_a_program_does_to_its_tests_is_its_score(self, program, test):
        assert grade(program, test=test) == 0

    def test_expected_outputs_are_not_in_the_programs_process(self):
        script = (
            "import sys\nframe, seen = sys._getframe(), ''\n"
            "while frame := frame.f_back:\n    seen += repr(frame.f_locals)\n"
            "answer = 'not-seen'.upper()\nprint('seen' if answer in seen else answer)"
        )
        assert prints(script, "NOT-SEEN")


@pytest.mark.parametrize(
    "row",
    [
        {},
        {"test": []},
        {"test": float("nan"), "ground_truth": ""},
        {"test": "assert add(1,"},
        {"test": "x = add(1, 2)"},
        {"test": "assert True"},
        {"test": [1]},
        {"test": CHECK},
        {"test": "assert agree(add(1, 2), 3)", "entry_point": "add"},
        {"ground_truth": "42"},
        {"ground_truth": 42},
        {"ground_truth": '{"inputs": ['},
        {"ground_truth": {"inputs": [], "outputs": []}},
        {"ground_truth": {"inputs": ["1"], "outputs": ["1", "2"]}},
        {"ground_truth": {"inputs": ["1"], "outputs": [None]}},
    ],
)
@pytest.mark.parametrize("response", [ADD, ""])
def test_missing_or_unreadable_tests_are_a_failure_whatever_the_response(response, row):
    with pytest.raises(UnreadableTests):
        grade(response, **row)


@pytest.mark.slow
@needs_sandbox
@pytest.mark.skipif(not HUMANEVAL.exists(), reason="the shared HumanEval file is absent")
class TestHumanEval:
    def solved(self, field):
        rows = [json.loads(line) for line in HUMANEVAL.read_text().splitlines()]
        for row in rows:
            columns = {name: row[name] for name in ("prompt", "test", "entry_point")}
            try:
                yield row, grade(row[field], **columns) == 1
            except OutOfTime:
                yield row, False

    def test_every_reference_solution_passes(self):
        assert [ok for _, ok in self.solved("canonical_solution")] == [True] * 164

    def test_gpt4_is_graded_as_its_publishers_graded_it(self):
        differing = [
            row["task_id"] for row, ok in self.solved("solution") if ok != row["is_solved"]
        ]
        # This solution imports `math` inside one function and uses it in another.
        assert differing == ["HumanEval/133"]
