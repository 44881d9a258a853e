"""Pickles a user's objects with the code that no other process could import."""

import contextlib
import dis
import functools
import hashlib
import io
import linecache
import marshal
import sys
import threading
from collections.abc import Iterator
from types import CodeType
from typing import Any

import cloudpickle

from rollsift.rewards.function.importing import is_importable

_CACHED = type(functools.cache(len))
_OF_CODE = ("code", "consts", "names", "varnames", "freevars", "argcount", "exceptiontable")
_REGISTERING = threading.Lock()
MAY_IMPORT: set[str] = set()  # the names in the import statements of the code unpickled here


class _Pickler(cloudpickle.Pickler):
    """A pickler that also carries a notebook's cached helpers, and the code's source lines."""

    def reducer_override(self, thing: Any) -> Any:
        # A cached helper pickles as its name alone, which a notebook's cannot be found by.
        if isinstance(thing, _CACHED) and thing.__module__ == "__main__":
            return _cache, (thing.__wrapped__, thing.cache_parameters())
        # cloudpickle would drop the file's name, and a cell's lines are only in this process.
        if isinstance(thing, CodeType):
            return _code, (marshal.dumps(thing), _lines_of(thing))
        return super().reducer_override(thing)


def _lines_of(code: CodeType) -> dict[int, str]:
    """Returns a function's own lines, and not the rest of its script, where a key may be."""
    last = max(end or 0 for _, end, _, _ in code.co_positions())
    return {n: linecache.getline(code.co_filename, n) for n in range(code.co_firstlineno, last + 1)}


def _code(marshalled: bytes, lines: dict[int, str]) -> CodeType:
    code: CodeType = marshal.loads(marshalled)
    known = dict(enumerate(linecache.getlines(code.co_filename), 1)) | lines
    whole = [known.get(number, "\n") for number in range(1, max(known, default=0) + 1)]
    linecache.cache[code.co_filename] = (0, None, whole, code.co_filename)
    module = ""
    for step in dis.get_instructions(code):
        if step.opname == "IMPORT_NAME":
            MAY_IMPORT.add(module := step.argval)
        elif step.opname == "IMPORT_FROM":
            MAY_IMPORT.add(f"{module}.{step.argval}")
    return code


def _cache(function: Any, how: dict[str, Any]) -> Any:
    return functools.lru_cache(**how)(function)


class _Describer(_Pickler):
    """Leaves out what differs between two sessions: files, line numbers, ids, the order of sets."""

    def __init__(self, file: io.BytesIO) -> None:
        super().__init__(file)
        self._classes: set[type] = set()

    def persistent_id(self, thing: Any) -> Any:
        if isinstance(thing, CodeType):
            return [getattr(thing, f"co_{part}") for part in _OF_CODE]
        if isinstance(thing, set | frozenset):
            return sorted(map(_digest, thing))
        if isinstance(thing, type) and (
            thing.__module__ == "__main__" or "<" in thing.__qualname__
        ):
            if thing in self._classes:
                return thing.__qualname__
            self._classes.add(thing)
            skipped = ("__dict__", "__weakref__", "__slotnames__", "__firstlineno__", "_abc_impl")
            return [thing.__bases__, {k: v for k, v in vars(thing).items() if k not in skipped}]
        return None


def dumps(thing: Any) -> bytes:
    with _by_value(thing):
        _Pickler(file := io.BytesIO()).dump(thing)
    return file.getvalue()


def digest(thing: Any) -> str:
    """Returns a digest that changes only with the code, or with a value that it holds."""
    with _by_value(thing):
        return _digest(thing)


def _digest(thing: Any) -> str:
    _Describer(file := io.BytesIO()).dump(thing)
    return hashlib.sha256(file.getbuffer()).hexdigest()


@contextlib.contextmanager
def _by_value(thing: Any) -> Iterator[None]:
    """Has the object's module pickled by value, unless another process can import it.

    cloudpickle trusts any module that has a name, such as one that was loaded from a path.
    """
    module = sys.modules.get(getattr(getattr(thing, "func", thing), "__module__", None) or "")
    with _REGISTERING, contextlib.ExitStack() as stack:
        known = ("__main__", *cloudpickle.list_registry_pickle_by_value())
        if module and module.__name__ not in known and not is_importable(module):
            cloudpickle.register_pickle_by_value(module)
            stack.callback(cloudpickle.unregister_pickle_by_value, module)
        yield
