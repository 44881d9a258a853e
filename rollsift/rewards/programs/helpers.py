"""Gives tests the helpers that they use without defining them.

A program that supplied `isclose` or `is_same_list` would be its own judge, so tests take from it
only what they test.
"""

import ast
import builtins
import re
import sys

from . import leetcode, syntax

NODES = "programs.leetcode"  # as the sandbox imports it
_PACKAGES = {"np": "numpy", "pd": "pandas"} | {
    name: name for name in ("numpy", "pandas", "scipy", "sympy", "torch", "pytest")
}


def _by_name(**modules: str) -> dict[str, str]:
    return {name: module for module, names in modules.items() for name in names.split()}


# Tests compare with these.
_COMPARING = _by_name(
    math="isclose isnan isinf isfinite fabs inf nan pi e tau",
    collections="Counter defaultdict OrderedDict deque namedtuple",
    copy="deepcopy",
    fractions="Fraction",
    decimal="Decimal",
    numpy="allclose array_equal",
    pytest="approx raises",
    unittest="TestCase",
    typing="Any Callable Dict List Optional Set Tuple Union",
) | _by_name(**{"numpy.testing": "assert_allclose assert_almost_equal assert_array_equal"})
# Tests compute with these, but a task may as well ask for one.
_COMPUTING = _by_name(
    math="sqrt isqrt floor ceil log log2 log10 exp sin cos tan hypot gcd lcm factorial comb prod",
    itertools="accumulate chain combinations groupby pairwise permutations product zip_longest",
    functools="reduce",
    statistics="mean median stdev",
    random="randint randrange shuffle",
)


class UnknownHelper(ValueError):
    """The tests use a function that nothing defines, and that the task does not ask for."""


def supply(tree: ast.Module, entry: set[str], stub: str, prompt: str) -> None:
    """Puts the helpers' definitions at the top of the tests.

    `entry` holds the names that the row says are tested, if it says so.
    """
    free = syntax.names_free(tree) - entry
    nodes = set(leetcode.HELPERS + leetcode.CLASSES) if free & set(leetcode.HELPERS) else set()
    syntax.prepend(tree, _from_stub(ast.parse(stub).body, free - nodes, entry))
    syntax.prepend(tree, [_import(NODES, name) for name in sorted(free & nodes)])
    syntax.prepend(tree, _modules(tree, entry))
    free = syntax.names_free(tree) - entry - set(vars(builtins)) - {"__test__", "__file__"}
    asked = {name for name in free if re.search(rf"(def|class) {name}\b", prompt)}
    known = _from_libraries(tree, free - asked, has_subject=bool(entry or asked or _imports(tree)))
    syntax.prepend(tree, [_import(known[name], name) for name in sorted(known)])
    # A class builds the arguments, and is the program's. A function would judge the results.
    for name in sorted(free - known.keys()) if entry else ():
        if name[0].islower() and not re.search(rf"\b{name}\b", prompt) and name not in _alone(tree):
            raise UnknownHelper(f"the tests use `{name}`, which neither they nor the prompt define")


def _import(module: str, name: str) -> ast.stmt:
    return ast.ImportFrom(module, [ast.alias(name)], 0)


def _imports(tree: ast.Module) -> bool:
    """Tells whether the tests import what they test by name."""
    for node in ast.walk(tree):
        match node:
            case ast.ImportFrom(names=[ast.alias(name="*")]):
                continue
            case ast.ImportFrom(module=name) | ast.Import(names=[ast.alias(name=name), *_]):
                if name in syntax.PROGRAM_MODULES:
                    return True
    return False


def _from_libraries(tree: ast.Module, free: set[str], has_subject: bool) -> dict[str, str]:
    """Returns the module of each name that is a library's, and not the thing under test."""
    others = free - _COMPARING.keys()
    known = {name: _COMPARING[name] for name in free - others if has_subject or others}
    if has_subject or any(name[0].islower() for name in others - _COMPUTING.keys()):
        known |= {name: _COMPUTING[name] for name in others & _COMPUTING.keys() - _alone(tree)}
    return known


def _alone(tree: ast.Module) -> set[str]:
    """Returns the functions that an assertion tries by themselves, as `assert gcd(4, 6) == 2`."""
    assertions = (node for node in ast.walk(tree) if isinstance(node, ast.Assert))
    used = (syntax.names_used(n) - set(vars(builtins)) - _COMPARING.keys() for n in assertions)
    return {name for names in used if len(names) == 1 for name in names}


def _from_stub(given: list[ast.stmt], needed: set[str], entry: set[str]) -> list[ast.stmt]:
    """Returns what the tests use of the prompt's own code."""
    kept: list[ast.stmt] = []
    for node in reversed(given):
        if isinstance(node, syntax.Function):
            unwritten = all(isinstance(s, ast.Expr | ast.Pass | ast.Raise) for s in node.body)
            provides = set() if unwritten else {node.name}
        elif isinstance(node, ast.Import | ast.ImportFrom | ast.Assign):
            provides = syntax.names_bound(node)
        else:
            continue
        if (provides - entry) & (needed | {"*"}):
            kept.insert(0, node)
            needed = needed | syntax.names_free(node)
    return kept


def _modules(tree: ast.Module, entry: set[str]) -> list[ast.stmt]:
    """Imports the modules that tests leave to the program, as MBPP's do with `math.isclose`."""
    bases = {
        node.value.id
        for node in ast.walk(tree)
        if isinstance(node, ast.Attribute) and isinstance(node.value, ast.Name)
    }
    return [
        ast.Import([ast.alias(_PACKAGES.get(name, name), name)])
        for name in sorted(bases & syntax.names_free(tree) - entry)
        if name in sys.stdlib_module_names or name in _PACKAGES
    ]
