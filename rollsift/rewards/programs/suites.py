"""Reads a row's tests into the job that the judge carries out."""

import ast
import builtins
import json
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from . import frameworks, helpers, live_code_bench, response, syntax
from .runners import LIVE_CODE_BENCH, PYTHON_SUITES, Runner, runner_for


class UnreadableTests(ValueError):
    """The row has no tests that can be run, so its response is neither right nor wrong."""


@dataclass(frozen=True)
class Suite:
    """A problem's tests."""

    kind: str  # "assertions", "pytest", "calls" or "stdio"
    count: int  # 0 where only running them tells
    names: list[str]  # what the tests need from the program
    tests: Any  # source text for assertions, and otherwise pairs of input and output
    runner: Runner = PYTHON_SUITES


def read_suite(
    ground_truth: Any,
    test: Any,
    entry_point: Any,
    stub: str,
    prompt: Any = None,
    source: Any = None,
) -> Suite:
    """Returns the tests in `test`, or else those in the gold."""
    tests = ground_truth if _is_missing(test) else test
    if _is_missing(tests):
        raise UnreadableTests("there are no tests: the row needs `test`, or a gold with `inputs`")
    if isinstance(tests, str) and tests.lstrip().startswith(("{", "[")):
        tests = _from_json(tests)
    if tests and live_code_bench.is_a_list_of_cases(tests):
        tests = as_pairs(tests, entry_point or live_code_bench.function_in(None, stub))
    if isinstance(tests, Mapping):
        return _read_pairs(tests, runner_for(tests.get("runner") or source))
    if not isinstance(tests, str):
        lines = list(tests) if isinstance(tests, Iterable) else [tests]
        if not all(isinstance(line, str) for line in lines):
            raise UnreadableTests("tests must be Python text, a list of it, or {inputs, outputs}")
        tests = "\n".join(line.strip() for line in lines)
    entry_point = None if _is_missing(entry_point) else entry_point
    try:
        return _read_assertions(tests, entry_point, stub, "\n".join(response.texts_of(prompt)))
    except helpers.UnknownHelper as error:
        raise UnreadableTests(str(error)) from None


def _is_missing(value: Any) -> bool:
    if isinstance(value, str):
        return not value.strip()
    if isinstance(value, float):
        return value != value
    return value is None or (isinstance(value, list | tuple) and not value)


def _from_json(text: str) -> Any:
    try:
        return json.loads(text)
    except ValueError as error:
        raise UnreadableTests(f"the tests are not valid JSON: {error}") from None


def as_pairs(cases: list[Any], function: str | None) -> dict[str, Any]:
    function = live_code_bench.function_in(cases[0].get("metadata"), None) or function
    is_called = cases[0].get("testtype") == "functional"
    if is_called and not function:
        raise UnreadableTests("functional tests need `func_name` in `metadata`, or `starter_code`")
    pairs = {f"{name}s": [case[name] for case in cases] for name in ("input", "output")}
    runner = {"runner": "livecodebench"} if cases[0].get("testtype") else {}
    return pairs | {"fn_name": is_called and function} | runner


def _read_framework(tree: ast.Module) -> Suite:
    if beyond := frameworks.out_of_reach(tree):
        raise UnreadableTests(
            f"the tests use {beyond[0]}, which cannot reach the program's process"
        )
    source, names, *imports = frameworks.link(tree)
    if not names:
        raise UnreadableTests("the tests use nothing from the program: import it from `solution`")
    return Suite("pytest", 0, names, (source, *imports))


def _read_pairs(gold: Mapping[str, Any], runner: Runner) -> Suite:
    inputs, outputs, name = gold.get("inputs"), gold.get("outputs"), gold.get("fn_name")
    if not isinstance(inputs, list | tuple) or not isinstance(outputs, list | tuple):
        raise UnreadableTests(f"the tests need lists `inputs` and `outputs`, but have {list(gold)}")
    if not inputs or len(inputs) != len(outputs):
        raise UnreadableTests(f"the tests have {len(inputs)} inputs and {len(outputs)} outputs")
    pairs = list(zip(inputs, outputs, strict=True))
    if not name:
        return Suite("stdio", len(pairs), [], [(_text(i), _text(o)) for i, o in pairs], runner)
    # APPS wraps each result of some problems in a list, which a real list of one looks like.
    wrapped = runner != LIVE_CODE_BENCH and all(
        isinstance(output, list) and len(output) == 1 for output in outputs
    )
    calls = []
    for arguments, output in pairs:
        if isinstance(arguments, str):
            arguments = [_from_json(line) for line in arguments.split("\n") if line.strip()]
            output = _from_json(output) if isinstance(output, str) else output
        elif not isinstance(arguments, list | tuple):
            raise UnreadableTests("with `fn_name`, each input must be a list of arguments")
        calls.append((arguments, [output, output[0]] if wrapped else [output]))
    return Suite("calls", len(calls), [name, "Solution"], calls, runner)


def _text(value: Any) -> str:
    if isinstance(value, list | tuple):
        return "".join(_text(line) for line in value)
    if not isinstance(value, str | int | float):
        raise UnreadableTests(f"standard input and output must be text, not {value!r:.40}")
    return str(value).removesuffix("\n") + "\n"


def _read_assertions(source: str, entry_point: str | None, stub: str, prompt: str) -> Suite:
    tree = syntax.parse(source)
    if tree is None:
        raise UnreadableTests(f"the tests are not valid Python: {source!r:.80}")
    given = ast.parse(stub).body
    check = next(
        (n for n in tree.body if isinstance(n, syntax.Function) and n.name == "check"), None
    )
    if check and not any("check" in syntax.names_used(n) for n in tree.body if n is not check):
        entry_point = entry_point or (getattr(given[-1], "name", None) if given else None)
        if not entry_point:
            raise UnreadableTests("the tests define `check`, but the row has no `entry_point`")
        tree.body += _statements(f"check({entry_point})")

    count = _mark_tests(tree.body, 0)
    if check:
        count = _mark_tests(check.body, count)
    if check and not count and any(isinstance(n, ast.Assert | ast.Raise) for n in ast.walk(tree)):
        check.body, count = [_as_test(check.body, 0)], 1
    entry = syntax.names_used(_statements(entry_point)[0]) if entry_point else set()
    is_framework = not count and frameworks.has_tests(tree)
    if not count and not is_framework:
        raise UnreadableTests("the tests assert nothing")
    # A suite's prompt may hold the very code that is to be mended.
    helpers.supply(tree, entry, "" if is_framework and not entry else stub, prompt)
    if is_framework:
        return _read_framework(tree)
    free = syntax.names_free(tree) - {"__test__"}
    # A program that supplied `abs` or `set` would be its own judge. Only a task that asks for
    # nothing else, such as MBPP's `sum`, can be asking for a built-in name.
    names = entry | (free - set(vars(builtins))) or (free if len(free) == 1 else set())
    if not names:
        raise UnreadableTests("the tests use nothing from the program: the row needs `entry_point`")
    return Suite("assertions", count, sorted(names), ast.unparse(ast.fix_missing_locations(tree)))


def _statements(source: str) -> list[ast.stmt]:
    tree = syntax.parse(source)
    if tree is None or not tree.body:
        raise UnreadableTests(f"`entry_point` is not valid Python: {source!r:.80}")
    return tree.body


def _mark_tests(body: list[ast.stmt], count: int) -> int:
    """Numbers the statements that are tests from `count` on, and returns the next number."""
    for position, statement in enumerate(body):
        if _is_test(statement):
            body[position] = _as_test([statement], count)
            count += 1
    return count


def _is_test(statement: ast.stmt) -> bool:
    # `assert True`, which HumanEval is full of, would be a free mark.
    if isinstance(statement, syntax.Definition) or not syntax.names_used(statement):
        return False
    for node in ast.walk(statement):
        match node:
            case ast.Assert():
                return True
            case ast.Call(func=ast.Name(id=name) | ast.Attribute(attr=name)):
                if name.startswith("assert"):
                    return True
    return False


def _as_test(body: list[ast.stmt], number: int) -> ast.stmt:
    marker = ast.parse(f"__test__({number})", mode="eval").body
    return ast.With([ast.withitem(marker)], body)
