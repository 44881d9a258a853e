"""Reads what a pytest or unittest suite needs of the program, without running it."""

import ast
import builtins
from typing import NamedTuple

from . import syntax
from .syntax import PROGRAM_MODULES

# These act on the judge's own process and files, and would fail a right program.
_OUT_OF_REACH = {
    "mock",
    "patch",
    "monkeypatch",
    "capsys",
    "capfd",
    "tempfile",
    "tmp_path",
    "tmpdir",
}


class Linked(NamedTuple):
    """A suite, and how it reaches the program."""

    source: str
    names: list[str]
    modules: list[str]
    imported: list[str]  # the names without which it cannot start


def has_tests(tree: ast.Module) -> bool:
    bodies = [tree.body, *(node.body for node in tree.body if isinstance(node, ast.ClassDef))]
    functions = (node for body in bodies for node in body if isinstance(node, syntax.Function))
    return any(function.name.startswith("test") for function in functions)


def out_of_reach(tree: ast.Module) -> list[str]:
    attributes = {node.attr for node in ast.walk(tree) if isinstance(node, ast.Attribute)}
    return sorted(_OUT_OF_REACH & (syntax.names_used(tree) | attributes))


def link(tree: ast.Module) -> Linked:
    """Makes a suite take from the program the names that it does not define."""
    tree.body = [node for node in tree.body if not _starts_the_tests(node)]
    imported, modules, aliases = set(), {PROGRAM_MODULES[0]}, set()
    for node in ast.walk(tree):
        if isinstance(node, ast.ImportFrom) and node.module in PROGRAM_MODULES:
            node.level = 0
            modules.add(node.module)
            imported |= {alias.name for alias in node.names} - {"*"}
        elif isinstance(node, ast.Import):
            modules |= {alias.name for alias in node.names if alias.name in PROGRAM_MODULES}
            aliases |= {
                alias.asname or alias.name for alias in node.names if alias.name in PROGRAM_MODULES
            }
    reached = {
        node.attr
        for node in ast.walk(tree)
        if isinstance(node, ast.Attribute) and getattr(node.value, "id", None) in aliases
    }
    # A program that supplied `abs` would be its own judge.
    free = syntax.names_free(tree) - set(vars(builtins)) - {"__file__"}
    offered = f"vars(__import__({PROGRAM_MODULES[0]!r})).items()"
    take = f"globals().update((n, v) for n, v in {offered} if n in {sorted(free)})"
    syntax.prepend(tree, ast.parse(take).body)
    source = ast.unparse(ast.fix_missing_locations(tree))
    return Linked(source, sorted(imported | reached | free), sorted(modules), sorted(imported))


def _starts_the_tests(node: ast.stmt) -> bool:
    """Returns whether a statement runs the tests, as `unittest.main()` does. pytest will."""
    called = (
        node.value.func if isinstance(node, ast.Expr) and isinstance(node.value, ast.Call) else None
    )
    return getattr(called, "attr", None) == "main" or getattr(called, "id", "").startswith("test")
