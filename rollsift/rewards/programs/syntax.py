"""Questions about Python source that can be answered without running it."""

import ast
import warnings
from collections.abc import Iterator

Function = ast.FunctionDef | ast.AsyncFunctionDef
Definition = ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef
# What suites call the module that they test.
PROGRAM_MODULES = (
    *("solution", "solutions", "main", "submission", "program", "your_module", "my_module"),
)


def parse(source: str) -> ast.Module | None:
    """Returns the tree of `source`, or None if Python would refuse to run it."""
    with warnings.catch_warnings(action="ignore"):
        try:
            # Parsing alone accepts a `return` outside a function.
            compile(source, "<source>", "exec", dont_inherit=True)
            return ast.parse(source)
        except (SyntaxError, ValueError, RecursionError, MemoryError):
            return None


def prepend(tree: ast.Module, statements: list[ast.stmt]) -> None:
    """Puts statements at the top of a module, after any import from `__future__`."""
    top = sum(getattr(node, "module", None) == "__future__" for node in tree.body)
    top += bool(top and ast.get_docstring(tree))
    tree.body[top:top] = statements


def names_used(tree: ast.AST) -> set[str]:
    return {n.id for n in ast.walk(tree) if isinstance(n, ast.Name) and isinstance(n.ctx, ast.Load)}


def names_bound(tree: ast.AST) -> set[str]:
    """Returns every name that is given a value, in any scope."""
    return set(_bindings(tree))


def names_free(tree: ast.AST) -> set[str]:
    return names_used(tree) - names_bound(tree)


def _bindings(tree: ast.AST) -> Iterator[str]:
    for node in ast.walk(tree):
        match node:
            case ast.Name(id=name, ctx=ast.Store()) | ast.arg(arg=name):
                yield name
            case ast.FunctionDef() | ast.AsyncFunctionDef() | ast.ClassDef():
                yield node.name
            case ast.ExceptHandler(name=str(name)):
                yield name
            case ast.alias():
                yield node.asname or node.name.partition(".")[0]
