"""Imports a user's function, from a module or from a file with its neighbours."""

import importlib
import importlib.util
import inspect
import os
import re
import site
import sys
import sysconfig
from collections.abc import Iterable, Iterator
from pathlib import Path
from types import ModuleType
from typing import Any

from rollsift.errors import UserError

_LIBRARIES = (*map(sysconfig.get_path, ("stdlib", "purelib", "platlib")), *site.getsitepackages())
_IMPORT = re.compile(rb"^\s*(?:from\s+(\w+)|import\s+([\w., ]+))", re.M)


def is_library(path: str) -> bool:
    """Returns whether it is Python's own, or was installed there by a package manager."""
    return path.startswith(_LIBRARIES) or bool(
        {"site-packages", "dist-packages"} & set(Path(path).parts)
    )


def is_importable(module: ModuleType) -> bool:
    """Returns whether another process with this one's path would find the module by its name."""
    top = module.__name__.partition(".")[0]
    found = (finder.find_spec(top, None) for finder in sys.meta_path if top != "__main__")
    spec = next(filter(None, found), None)
    return bool(
        spec and (top != module.__name__ or spec.origin == getattr(module.__spec__, "origin", ""))
    )


def import_object(target: str) -> Any:
    where, _, name = target.rpartition(":")
    module = _import_file(Path(where)) if where.endswith(".py") else importlib.import_module(where)
    found: Any = module
    for part in name.split("."):
        found = getattr(found, part, None)
    if not callable(found):
        defined = inspect.getmembers(module, callable)
        own = [n for n, value in defined if getattr(value, "__module__", "") == module.__name__]
        raise UserError(f"{where} has no function {name!r}. It defines: {', '.join(own) or 'none'}")
    return found


def _import_file(file: Path) -> ModuleType:
    """Imports a user's file.

    Its neighbours can be imported by name, and in a package also relatively.
    """
    _search(file.parent)
    root, parts = file.parent, [] if file.stem == "__init__" else [file.stem]
    while (root / "__init__.py").is_file() and root != root.parent:
        root, parts = root.parent, [root.name, *parts]
    if root == file.parent or not all(part.isidentifier() for part in parts):
        return _import_alone(file)
    _search(root)
    if _origin(parts[0]) != str(root / parts[0] / "__init__.py"):
        return _import_alone(file)
    try:
        return importlib.import_module(".".join(parts))
    except ImportError as error:
        # A grader in a trainer's checkout often needs none of what the trainer itself imports.
        try:
            return _import_alone(file)
        except ImportError:
            raise error from None


def _search(folder: Path) -> None:
    """Adds a folder to the path, after the installed libraries, which it must not hide."""
    place = max((i for i, entry in enumerate(sys.path) if entry in _LIBRARIES), default=-1) + 1
    if str(folder) not in sys.path[:place]:
        sys.path.insert(place, str(folder))


def _origin(name: str) -> str | None:
    if name in sys.modules:
        return getattr(sys.modules[name], "__file__", None) or "built in"
    spec = importlib.util.find_spec(name)
    return spec.origin or "a namespace" if spec else None


def _import_alone(file: Path) -> ModuleType:
    name = file.stem.replace(".", "_")
    # A file called math.py must not take the place of that module.
    while _origin(name) not in (None, str(file)):
        name += "_"
    if name not in sys.modules:
        spec = importlib.util.spec_from_file_location(name, file)
        assert spec
        assert spec.loader
        sys.modules[name] = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(sys.modules[name])
    return sys.modules[name]


def check_neighbours_differ(files: Iterable[str]) -> None:
    """Raises if two rewards mean different modules by one name, since they share a process."""
    meant: dict[str, Path] = {}
    for file in map(Path, files):
        for name, neighbour in _neighbours_imported(file).items():
            if meant.setdefault(name, neighbour) != neighbour:
                raise UserError(
                    f"two rewards import {name!r}, one meaning {meant[name]} and the other "
                    f"{neighbour}. Rename one of these"
                )


def _neighbours_imported(file: Path) -> dict[str, Path]:
    found: dict[str, Path] = {}
    unread = [file]
    while unread:
        names = b",".join(b"".join(match) for match in _IMPORT.findall(unread.pop().read_bytes()))
        for name in set(re.findall(r"\w+", names.decode())) - found.keys():
            for path in (file.parent / f"{name}.py", file.parent / name / "__init__.py"):
                if path.is_file():
                    found[name] = path
                    unread.append(path)
    return found


def imported_files() -> Iterator[tuple[str, str]]:
    """Yields the name and file of each module in this process, but for rollsift's own."""
    for name, module in list(sys.modules.items()):
        path = getattr(module, "__dict__", {}).get("__file__")
        if isinstance(path, str) and name.partition(".")[0] != "rollsift" and os.path.isfile(path):
            yield name, path
