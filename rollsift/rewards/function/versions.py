"""Tells one version of a user's reward code from another, so that their scores are never mixed."""

import ast
import hashlib
import os
import re
import sys
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

from rollsift.errors import UserError
from rollsift.rewards.function.importing import imported_files, is_library
from rollsift.rewards.function.shipping import (
    import_roots,
    imported_by,
    modules_in,
    modules_named,
    nodes_of,
)

_BY_A_COMPUTED_NAME = {"import_module", "__import__"}
_DOTTED = re.compile(r"\w+(?:\.\w+)*")


def own_code(target: str, modules: Iterable[str] = ()) -> dict[str, str]:
    """Returns the path and hash of the function's file, and of the user's other code.

    That is all that is no library's which it has imported or may yet import. `modules` are further
    names that it may import.
    """
    where = target.rpartition(":")[0]
    paths = {path for name, path in imported_files() if name == where or not is_library(path)}
    paths |= {where} if where.endswith(".py") else set()
    unread = [Path(path).absolute() for path in paths if os.path.isfile(path)]
    roots = import_roots(unread, map(os.path.abspath, sys.path))
    unread += (file for name in modules for file in modules_named(roots, name))
    found: dict[str, str] = {}
    while unread:
        if str(file := unread.pop()) in found:
            continue
        found[str(file)] = _hash(source := file.read_bytes())
        # A library's imports are its own affair, unless the reward is named as a file in it.
        if file.suffix == ".py" and (str(file) == where or not is_library(str(file))):
            nodes = nodes_of(source)
            unread += imported_by(file, nodes, roots)
            if _BY_A_COMPUTED_NAME & {getattr(n, "attr", getattr(n, "id", "")) for n in nodes}:
                unread += _within_reach(file, nodes, roots)
    return dict(sorted(found.items()))


def wherever_it_lies(code: Mapping[str, str]) -> list[tuple[str, str]]:
    """Returns `own_code` without the folders, except of a file that may read its neighbours."""
    return sorted(
        (path if b"__file__" in Path(path).read_bytes() else os.path.basename(path), digest)
        for path, digest in code.items()
    )


def _within_reach(file: Path, nodes: list[ast.AST], roots: list[Path]) -> Iterator[Path]:
    """Yields what a computed name may mean: a file's neighbours, and packages that it names."""
    yield from modules_in(file.parent)
    for text in (node.value for node in nodes if isinstance(node, ast.Constant)):
        if isinstance(text, str) and _DOTTED.fullmatch(name := text.strip(".")):
            for root in (file.parent, *roots):
                yield from modules_named([root], name)
                if os.path.isdir(folder := root.joinpath(*name.split("."))):
                    yield from modules_in(folder)


def _hash(source: bytes) -> str:
    return hashlib.sha256(source).hexdigest()


class ImportWatch:
    """Compares what a reward process imports with what was there when the run was planned.

    A process may start, and a function may import, at any time in the run.
    """

    def __init__(self, planned: Mapping[str, str]) -> None:
        self._unseen, self._modules = dict(planned), 0

    def check(self) -> None:
        if not self._unseen or self._modules == len(sys.modules):
            return
        self._modules = len(sys.modules)
        for file in (Path(path).absolute() for _, path in imported_files()):
            planned = self._unseen.pop(str(file), None)
            if planned and planned != _hash(file.read_bytes()):
                raise UserError(
                    f"the reward code {file} has changed since the scoring began, and scores of "
                    "two versions would be mixed. Run the command again with --resume, which "
                    "calls the edited reward anew and keeps all the other saved work"
                )
