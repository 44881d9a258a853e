"""A small task, in the two forms that the `code` reward grades."""

from rollsift.rewards.programs.grader import grade

PROMPT = 'import math\n\n\ndef add(a, b):\n    """The sum of a and b."""\n'
CHECK = """
def check(candidate):
    assert True
    assert candidate(2, 2) == 4
    assert candidate(0, 0) == 0
    assert candidate(1, 2) == 3
    for n in range(5):
        assert candidate(n, 1) == n + 1
"""
ADD = "def add(a, b):\n    return a + b\n"
MULTIPLY = "def add(a, b):\n    return a * b\n"
SUMS = {"inputs": ["2 2\n", "1 2\n"], "outputs": ["4\n", "3\n"]}
SCRIPT = "a, b = map(int, input().split())\nprint(a + b)\n"


def grade_add(response, **options):
    return grade(response, prompt=PROMPT, test=CHECK, entry_point="add", **options)


def prints(script, expected, **options):
    return grade(script, {"inputs": [""], "outputs": [expected]}, **options) == 1
