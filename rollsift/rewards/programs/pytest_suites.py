"""Runs a pytest or unittest suite in the judge's sandbox, against stand-ins for the program."""

import contextlib
import functools
import gc
import io
import os
import sys
import types
from typing import Any

from .remote import Crash, Program, Unsendable

_FILE = "test_suite.py"
_FLAGS = ("-q", "-s", "--assert=plain", "--tb=no", "--noconftest", "--rootdir=.", "-c", os.devnull)
_UNWANTED = (
    *("cacheprovider", "faulthandler", "logging", "doctest", "junitxml", "pastebin", "stepwise"),
    *("setuponly", "setupplan", "unraisableexception", "threadexception", "legacypath"),
)


class Unrunnable(Exception):
    """The suite itself is at fault."""


class _Tally:
    """A pytest plugin. A test that never asks the program anything would be a free mark."""

    def __init__(self, program: Program) -> None:
        self._program, self._before = program, 0
        self.every: list[str] = []
        self.passed: set[str] = set()
        self.failed: set[str] = set()
        self.asking: set[str] = set()
        self.fault: BaseException | None = None
        self.has_raised = False

    def pytest_runtest_logstart(self, nodeid: str) -> None:
        self._before = self._program.exchanges
        self.every.append(nodeid)

    def pytest_runtest_logreport(self, report: Any) -> None:
        if self._program.exchanges > self._before:
            self.asking.add(report.nodeid)
        if report.failed:
            self.failed.add(report.nodeid)
        elif report.when == "call" and report.passed:
            self.passed.add(report.nodeid)
        elif hasattr(report, "wasxfail"):
            self.every.remove(report.nodeid)

    def pytest_exception_interact(self, call: Any) -> None:
        error, self.has_raised = call.excinfo.value, True
        error = (error.__cause__ or error) if call.when == "collect" else error
        # One that the program raised is rebuilt from its message alone, so it names no module.
        is_missing = isinstance(error, ImportError) and error.name is not None
        if (
            is_missing
            or isinstance(error, Unsendable)
            or type(error).__name__ == "FixtureLookupError"
        ):
            self.fault = error


@functools.cache
def warm_up() -> None:
    """Imports pytest and its plugins in the fork server, so that no judge has to."""
    os.environ["PYTEST_DISABLE_PLUGIN_AUTOLOAD"] = "1"
    # Without pytest, the judge that needs it says so.
    with contextlib.suppress(ImportError), contextlib.redirect_stdout(io.StringIO()):
        _pytest(_FILE)  # which is not there


def _pytest(*arguments: str, plugins: Any = ()) -> int:
    import pytest

    return pytest.main([*_FLAGS, *(f"-pno:{name}" for name in _UNWANTED), *arguments], plugins)


def run(program: Program, names: list[str], tests: Any) -> tuple[int, int]:
    """Returns how many tests passed, and of how many.

    `tests` has the source, and what it imports.
    """
    source, modules, imported = tests
    found = program.load(names)
    if not found or not found.keys() >= set(imported):
        raise Crash
    for name in modules:
        vars(sys.modules.setdefault(name, types.ModuleType(name))).update(found)
    with open(_FILE, "w", encoding="utf-8") as file:
        file.write(source)
    __import__("random").seed(0)  # every rollout of a group then meets the same cases
    sys.set_int_max_str_digits(0)
    gc.set_threshold(100_000)  # pytest makes many objects, and the process ends with the suite
    tally = _Tally(program)
    status = _pytest(_FILE, plugins=[tally])
    os.remove(_FILE)
    # A suite that stops while it is collected may have stumbled over one of the program's values.
    is_empty = not tally.every and not tally.has_raised
    if tally.fault or (is_empty and program.exchanges == 1 and found.keys() >= set(names)):
        raise Unrunnable(tally.fault or f"pytest found none to run (its status is {int(status)})")
    counted = set(tally.every) & (tally.asking | tally.failed) or tally.passed
    return len(counted & tally.passed - tally.failed), max(1, len(counted))
