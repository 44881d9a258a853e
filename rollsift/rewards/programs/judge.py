"""Runs the tests, in a sandbox of its own that the program cannot see into."""

import __future__

import builtins
import contextlib
import math
import sys
from collections.abc import Iterator
from typing import Any

from . import pytest_suites
from .remote import Crash, Program, Unsendable

_TOLERANCE = 1e-6


def verdict(program: Program, job: dict[str, Any]) -> dict[str, Any]:
    """The `share` of the tests that passed, or the `failure` that kept them from being run."""
    count = job["count"]
    try:
        if job["kind"] == "pytest":
            passed, count = pytest_suites.run(program, job["sources"], job["names"], job["tests"])
        elif job["kind"] == "stdio":
            passed = _run_stdio(program, job["sources"], job["tests"])
        else:
            run = _run_calls if job["kind"] == "calls" else _run_assertions
            passed = run(program, job["sources"], job["names"], job["tests"])
    except Crash:
        return {"share": 0.0}
    except (Unsendable, ImportError, pytest_suites.Unrunnable) as error:
        return {"failure": f"the tests cannot be run: {error}"}
    return {"share": 0.0 if program.crashed else passed / count}


def _run_assertions(program: Program, sources: list[str], names: list[str], tests: str) -> int:
    passed, failed = set(), set()

    @contextlib.contextmanager
    def test(number: int) -> Iterator[None]:
        try:
            yield
        except Exception as error:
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
    namespace = program.load(sources, names)
    namespace.update(__test__=test, __name__="__main__", __builtins__=own)
    try:
        exec(compile(tests, "tests.py", "exec", __future__.annotations.compiler_flag), namespace)
    except Exception as error:
        if isinstance(error, ImportError) and _raised_by_tests(error):
            raise
        raise Crash from error
    return len(passed - failed)


def _raised_by_tests(error: ImportError) -> bool:
    # One that the program raised is rebuilt from its message alone, so it names no module.
    return error.name is not None


def _run_calls(program: Program, sources: list[str], names: list[str], tests: list[Any]) -> int:
    # LeetCode's signatures use `List` and `Optional` without importing them.
    found = program.load(["from typing import *", *sources], names)
    name, owner = names
    passed = 0
    try:
        for arguments, accepted in tests:
            function = found[name] if name in found else getattr(found[owner](), name)
            result = function(*arguments)
            passed += any(_same_value(result, expected) for expected in accepted)
    except Exception as error:
        raise Crash from error
    return passed


def _same_value(got: Any, expected: Any) -> bool:
    """Equality up to what JSON loses: tuples, the types of keys, and a float's last digits."""
    if type(got).__module__ == "numpy":
        got = got.tolist()
    if isinstance(expected, list):
        return (
            isinstance(got, list | tuple)
            and len(got) == len(expected)
            and all(map(_same_value, got, expected))
        )
    if isinstance(expected, dict):
        if not isinstance(got, dict):
            return False
        got = {str(key): value for key, value in got.items()}
        return got.keys() == expected.keys() and all(_same_value(got[k], expected[k]) for k in got)
    if isinstance(expected, float) and isinstance(got, int | float):
        return _close(got, expected)
    return bool(got == expected)


def _run_stdio(program: Program, sources: list[str], tests: list[Any]) -> int:
    program.start_script(sources)
    return sum(_same_output(program.run_script(stdin), stdout) for stdin, stdout in tests)


def _same_output(got: str, expected: str) -> bool:
    got_lines, expected_lines = got.strip().split("\n"), expected.strip().split("\n")
    return len(got_lines) == len(expected_lines) and all(map(_same_line, got_lines, expected_lines))


def _same_line(got: str, expected: str) -> bool:
    got_words, expected_words = got.split(), expected.split()
    return len(got_words) == len(expected_words) and all(
        a == b or ("." in b and _close(a, b))
        for a, b in zip(got_words, expected_words, strict=True)
    )


def _close(got: str | float, expected: str | float) -> bool:
    try:
        return math.isclose(float(got), float(expected), rel_tol=_TOLERANCE, abs_tol=_TOLERANCE)
    except (ValueError, OverflowError):
        return False
