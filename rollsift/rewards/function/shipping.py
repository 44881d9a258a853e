"""Carries a user's reward code, inside the job's graph, to workers that do not have it."""

import ast
import contextlib
import os
import zlib
from collections.abc import Iterable, Iterator, Mapping
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path
from typing import NamedTuple

from rollsift.data import sizes
from rollsift.errors import UserError
from rollsift.rewards.function.importing import imported_files, is_library

_LARGEST_DATA_FILE = 1 * sizes.MB
_LARGEST_SHIPMENT = 16 * sizes.MB


class Unpacked(NamedTuple):
    """A shipment on a worker. Under `folder`, each file has its path at the launcher."""

    folder: str
    homes: Mapping[str, str]

    def find_spec(self, name: str, *_: object) -> ModuleSpec | None:
        """Finds the user's module, so that a worker's library of that name does not hide it."""
        home = self.homes.get(name)
        return PathFinder.find_spec(name, [self.folder + home]) if home else None

    def target(self, target: str) -> str:
        return self.folder + target if os.path.isabs(target) else target

    def as_at_home(self, text: str) -> str:
        return text.replace(self.folder, "")


class Shipment(NamedTuple):
    """The user's reward code, as it travels to a cluster."""

    files: dict[str, bytes]  # compressed, by absolute path
    homes: dict[str, str]  # the folder in which each top-level module was found
    path: tuple[str, ...]

    def unpack(self, folder: str) -> Unpacked:
        for path, content in self.files.items():
            file = Path(folder + path)
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_bytes(zlib.decompress(content))
        return Unpacked(folder, self.homes)


def homes_of_imports(target: str) -> tuple[tuple[str, str], ...]:
    """Returns each of the user's top-level modules that has been imported, and its folder."""
    homes, named_file = {}, Path(target.rpartition(":")[0])
    for name, path in imported_files():
        top, *rest = name.split(".")
        file = Path(os.path.abspath(path))
        own = file.parent if file.stem == "__init__" else file.with_suffix("")
        is_users = file == named_file or not is_library(path)
        if is_users and own.parts[-1 - len(rest) :] == (top, *rest):
            homes[top] = str(own.parents[len(rest)])
    return tuple(homes.items())


def pack(files: Iterable[str], homes: Mapping[str, str], path: Iterable[str]) -> Shipment:
    """Takes `files`, their packages, what they may import later, and the data that they name."""
    unread = [Path(os.path.abspath(file)) for file in files]
    folders = tuple(dict.fromkeys([*homes.values(), *path]))
    roots = import_roots(unread, folders)
    found: dict[Path, bytes] = {}
    size = 0
    while unread:
        file = unread.pop()
        if file in found:
            continue
        found[file] = file.read_bytes()
        size += len(found[file])
        if size > _LARGEST_SHIPMENT:
            raise UserError(
                f"the reward's code is over {_LARGEST_SHIPMENT // sizes.MB} MB at {file}, too much "
                "to send with the job. Install its package with pip, here and on the workers"
            )
        if file.suffix == ".py":
            unread += (need for need in _needed_by(file, found[file], roots) if need not in found)
    packed = {str(file): zlib.compress(content) for file, content in sorted(found.items())}
    return Shipment(packed, dict(homes), folders)


def _needed_by(file: Path, source: bytes, roots: list[Path]) -> Iterator[Path]:
    if file.name == "__init__.py":  # a package may import its modules by a computed name
        yield from modules_in(file.parent)
    nodes = nodes_of(source)
    yield from imported_by(file, nodes, roots)
    for node in nodes:
        if isinstance(node, ast.Constant) and isinstance(node.value, str):
            yield from _data(file.parent, node.value)


def import_roots(files: Iterable[Path], folders: Iterable[str]) -> list[Path]:
    """Returns where these files may find the user's own modules."""
    beside = {file.parent for file in files if not (file.parent / "__init__.py").exists()}
    return [root for root in {*map(Path, folders), *beside} if not is_library(str(root))]


def nodes_of(source: bytes) -> list[ast.AST]:
    try:
        return list(ast.walk(ast.parse(source)))
    except (SyntaxError, ValueError):  # then nothing can import it either
        return []


def imported_by(file: Path, nodes: list[ast.AST], roots: list[Path]) -> Iterator[Path]:
    """Yields a file's package, and what any import in it may mean, also one in a function."""
    package = file.parent.parent if file.name == "__init__.py" else file.parent
    yield from filter(os.path.isfile, [package / "__init__.py"])
    for node in nodes:
        if isinstance(node, ast.Import | ast.ImportFrom):
            level, base = getattr(node, "level", 0), getattr(node, "module", None)
            for alias in node.names:
                name = f"{base}.{alias.name}" if base else alias.name
                if level:
                    yield from modules_named(file.parents[level - 1 : level], name)
                elif name.partition(".")[0] != "rollsift":
                    yield from modules_named([file.parent, *roots], name)


def modules_in(folder: Path) -> Iterator[Path]:
    yield from filter(os.path.isfile, folder.glob("*.py"))
    yield from folder.glob("*/__init__.py")


def modules_named(roots: Iterable[Path], name: str) -> Iterator[Path]:
    for folder in roots:
        for part in name.split("."):
            folder = folder / part
            yield from filter(os.path.isfile, (Path(f"{folder}.py"), folder / "__init__.py"))


def _data(folder: Path, text: str) -> Iterator[Path]:
    """Yields the data file that a text names.

    Never a hidden file, such as .env, and never one outside the module's folder.
    """
    if all(part and not part.startswith(".") for part in text.split("/")):
        with contextlib.suppress(OSError, ValueError):  # most texts are no file's name
            if (folder / text).is_file() and (folder / text).stat().st_size <= _LARGEST_DATA_FILE:
                yield folder / text
