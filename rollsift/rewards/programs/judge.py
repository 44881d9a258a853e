"""Runs the tests, in a sandbox of its own that the program cannot see into."""

import __future__

import builtins
import contextlib
import math
import sys
from collections.abc import Callable, Iterator
from decimal import Decimal
from typing import Any

from . import pytest_suites
from .remote import Crash, Program, Unsendable
from .runners import Runner

_ABSOLUTE_TOLERANCE = 1e-6


def verdict(
    program: Program, job: dict[str, Any], start_test: Callable[[], None]
) -> dict[str, Any]:
    """Returns the `share` of the tests that passed, or the `failure` that kept them from being run.

    `start_test` is called before each pair of input and output, which has a time limit of its own.
    """

    def pairs() -> Iterator[Any]:
        for pair in job["tests"]:
            start_test()
            yield pair

    count, names, runner = job["count"], job["names"], Runner(*job["runner"])
    try:
        if job["kind"] == "pytest":
            passed, count = pytest_suites.run(program, names, job["tests"])
        elif job["kind"] == "stdio":
            program.start_script()
            passed = sum(_same_output(program.run_script(i), o, runner) for i, o in pairs())
        elif job["kind"] == "calls":
            # The first source is the prompt's, whose class the program need not have used.
            has_class = any("class Solution" in source for source in job["sources"][1:])
            passed = _run_calls(program, names, pairs(), runner, has_class)
        else:
            passed = _run_assertions(program, names, job["tests"])
    except (Crash, MemoryError):  # the judge's memory is filled by what the program returns
        return {"share": 0.0}
    except (Unsendable, ImportError, pytest_suites.Unrunnable) as error:
        return {"failure": f"the tests cannot be run: {error}"}
    return {"share": 0.0 if program.crashed else passed / count}


def _run_assertions(program: Program, names: list[str], tests: str) -> int:
    passed, failed = set(), set()

    @contextlib.contextmanager
    def test(number: int) -> Iterator[None]:
        try:
            yield
        except (Unsendable, Crash):
            raise
        except BaseException as error:  # `pytest.raises` and `sys.exit` fail a test in this way
            if error is program.last_error:
                raise Crash from error
            failed.add(number)
        else:
            passed.add(number)

    if "random" in tests:
        # Every rollout of a group then meets the same cases.
        __import__("random").seed(0)
    sys.set_int_max_str_digits(0)
    # Without this, a task named `sum` would be solved by a program that leaves it undefined.
    own = {name: value for name, value in vars(builtins).items() if name not in names}
    namespace = program.load(names)
    namespace.update(__test__=test, __name__="__main__", __builtins__=own)
    try:
        exec(compile(tests, "tests.py", "exec", __future__.annotations.compiler_flag), namespace)
    except BaseException as error:
        if isinstance(error, Unsendable) or _is_a_missing_module(error):
            raise
        if not isinstance(error, SystemExit) or error.code:
            raise Crash from error
    return len(passed - failed)


def _is_a_missing_module(error: BaseException) -> bool:
    # One that the program raised is rebuilt from its message alone, so it names no module.
    return isinstance(error, ImportError) and error.name is not None


def _run_calls(
    program: Program, names: list[str], pairs: Iterator[Any], runner: Runner, has_class: bool
) -> int:
    found = program.load(names)
    name, owner = names
    passed = 0
    try:
        is_method = name not in found or (has_class and hasattr(found.get(owner), name))
        for arguments, accepted in pairs:
            function = getattr(found[owner](), name) if is_method else found[name]
            result = function(*arguments)
            passed += any(_same_result(result, expected, runner) for expected in accepted)
    except Exception as error:
        raise Crash from error
    return passed


def _same_result(got: Any, expected: Any, runner: Runner) -> bool:
    if runner.tolerance is None:
        return ((list(got) if isinstance(got, tuple) else got) == expected) is True
    return _same_value(got, expected, runner.tolerance)


def _same_value(got: Any, expected: Any, tolerance: float) -> bool:
    """Compares values up to what JSON loses: tuples, keys' types, and a float's last digits."""
    if type(got).__module__ == "numpy":
        got = got.tolist()
    if isinstance(expected, list):
        return (
            isinstance(got, list | tuple)
            and len(got) == len(expected)
            and all(_same_value(*pair, tolerance) for pair in zip(got, expected, strict=True))
        )
    if isinstance(expected, dict):
        if not isinstance(got, dict):
            return False
        got = {str(key): value for key, value in got.items()}
        return got.keys() == expected.keys() and all(
            _same_value(got[key], expected[key], tolerance) for key in got
        )
    if isinstance(expected, float) and isinstance(got, int | float):
        return _close(got, expected, tolerance)
    return bool(got == expected)


def _same_output(got: str, expected: str, runner: Runner) -> bool:
    got_lines, expected_lines = (
        [
            line
            for line in map(str.strip, text.strip().split("\n"))
            if line or not runner.skips_blank_lines
        ]
        for text in (got, expected)
    )
    return len(got_lines) == len(expected_lines) and all(
        a == b or _same_line(a.split(), b.split(), runner.tolerance)
        for a, b in zip(got_lines, expected_lines, strict=True)
    )


def _same_line(got: list[str], expected: list[str], tolerance: float | None) -> bool:
    if len(got) != len(expected):
        return False
    if tolerance is None:
        return all(map(_same_number, got, expected))
    return all(
        a == b
        or ("." in b and _close(a, b, tolerance))
        # `2.0` is `2`, but `010` is not the string of bits `10`.
        or ("." in a and _same_number(a, b))
        for a, b in zip(got, expected, strict=True)
    )


def _same_number(got: str, expected: str) -> bool:
    try:
        return Decimal(got) == Decimal(expected)
    except ArithmeticError:
        return False


def _close(got: str | float, expected: str | float, tolerance: float) -> bool:
    try:
        return math.isclose(
            float(got), float(expected), rel_tol=tolerance, abs_tol=_ABSOLUTE_TOLERANCE
        )
    except (ValueError, OverflowError):
        return False
