"""The program's side of the channel. The program can subvert all of it, so none is trusted."""

import atexit
import builtins
import contextlib
import gc
import io
import os
import site
import sys
import threading
import types
from typing import Any

from . import leetcode, limits, wire
from .runners import PREAMBLE

_STREAMS = {"/dev/stdin": 0, "/dev/stdout": 1, "/dev/stderr": 2}
_BUFFERED = {io.TextIOWrapper, io.BufferedWriter, io.BufferedRandom}
_OPERATIONS: dict[str, Any] = {
    "getattr": getattr,
    "setattr": setattr,
    "getitem": lambda target, key: target[key],
    "isinstance": lambda target, instance: isinstance(instance, target),
    "bool": bool,
    "len": len,
    "str": str,
    "iter": lambda target: (item for item in target),
    "next": next,
}


def _preamble() -> dict[str, Any]:
    """Returns the names that LiveCodeBench's and verl's runners import for every program."""
    names: dict[str, Any] = {}
    for module in PREAMBLE:
        exec(f"from {module} import *", names)
    names = {name: value for name, value in names.items() if not hasattr(builtins, name)}
    exec(f"from typing import *\nimport {', '.join(PREAMBLE)}", names)
    return names


site.setquit()
_PREAMBLE = _preamble()
_NODES = {name: getattr(leetcode, name) for name in leetcode.CLASSES}


def serve(channel: wire.Channel, sandboxed: bool) -> None:
    request = channel.receive()
    sys.argv = ["solution.py"]
    sys.setrecursionlimit(request["recursion"])
    sys.set_int_max_str_digits(0)
    if request["names"]:
        limits.confine(sandboxed, request["memory"])
        _serve_objects(channel, request, request["names"])
    else:
        _serve_runs(channel, request, sandboxed)


def _execute(request: dict[str, Any], name: str) -> dict[str, Any]:
    """Runs the program as a module, and returns the names that it has itself defined."""
    module = sys.modules[name] = types.ModuleType(name)
    given = _PREAMBLE | {"stdin": sys.stdin, "stdout": sys.stdout} if request["preamble"] else {}
    vars(module).update(given | (_NODES if request["nodes"] else {}))
    for source in request["sources"]:
        exec(compile(source, "solution.py", "exec", dont_inherit=True), vars(module))
    return {n: v for n, v in vars(module).items() if n not in given or v is not given[n]}


def _serve_objects(channel: wire.Channel, request: dict[str, Any], names: list[str]) -> None:
    objects: dict[int, Any] = {}

    def refer(value: Any) -> int:
        objects[id(value)] = value
        return id(value)

    # Not `__main__`, so that a demonstration under the usual guard stays out of the way.
    namespace = _execute(request, "solution")
    found = {name: namespace[name] for name in names if name in namespace}
    errors = {
        n: _built_in(v)
        for n, v in found.items()
        if isinstance(v, type) and issubclass(v, Exception)
    }
    channel.send(wire.encode([found, errors], refer))
    while True:
        operation, target, args, kwargs = wire.decode(channel.receive(), objects.__getitem__)
        try:
            if operation == "call":
                result = target(*args, **kwargs)
            else:
                result = _OPERATIONS[operation](target, *args)
        except Exception as error:
            own = [kind.__name__ for kind in type(error).__mro__]
            reply: list[Any] = ["raised", _built_in(type(error)), str(error), own]
        else:
            reply = ["returned", result, args if result is None else None]
        channel.send(wire.encode(reply, refer))


def _built_in(error: type) -> str:
    return next(kind.__name__ for kind in error.__mro__ if kind.__module__ == "builtins")


def _serve_runs(channel: wire.Channel, request: dict[str, Any], sandboxed: bool) -> None:
    """Runs the script in a new process for each input."""
    while True:
        stdin, stdout = _nameless_file(), _nameless_file()
        with open(stdin, "wb", closefd=False) as file:
            file.write(channel.receive().encode(errors="replace"))
            file.seek(0)
        child = os.fork()
        if child == 0:
            channel.close()
            _use_streams(stdin, stdout)
            limits.confine(sandboxed, request["memory"])
            # The runners take the output of a script that calls `exit`, whatever its status.
            with contextlib.suppress(SystemExit):
                _execute(request, "__main__")
            _exit_script()
        status = os.waitpid(child, 0)[1]
        size = os.fstat(stdout).st_size
        finished = status == 0 and size < limits.OUTPUT_BYTES
        channel.send(os.pread(stdout, size, 0).decode(errors="replace") if finished else None)
        os.close(stdin)
        os.close(stdout)


def _exit_script() -> None:
    """Ends as the interpreter does, but for taking the libraries apart, which costs 10 ms."""
    threading._shutdown()  # type: ignore[attr-defined]
    atexit._run_exitfuncs()
    # The fork server's objects are frozen, so these are the script's own.
    files = [each for each in gc.get_objects() if type(each) in _BUFFERED]
    _flush(sys.stdout, sys.__stdout__, *files)
    vars(sys.modules["__main__"]).clear()  # a `__del__` may write, too
    _flush(sys.stdout, *files)
    os._exit(0)


def _flush(*files: Any) -> None:
    for file in files:
        with contextlib.suppress(Exception):
            file.flush()


def _nameless_file() -> int:
    """Opens a file without a name. Unlike a pipe's, its size can be limited and asked for."""
    # From libc, since conda builds Python without `os.memfd_create`.
    create = getattr(limits.LIBC, "memfd_create", None)
    if create and (fd := create(b"stream", 0)) >= 0:
        return fd
    import tempfile

    with tempfile.TemporaryFile() as file:
        return os.dup(file.fileno())


def _use_streams(stdin: int, stdout: int) -> None:
    os.dup2(stdin, 0)
    os.dup2(stdout, 1)
    # The old streams remember that they were pipes.
    sys.stdin = open(0, closefd=False)  # noqa: SIM115
    sys.stdout = open(1, "w", closefd=False)  # noqa: SIM115

    def open_file(file: Any, *args: Any, **kwargs: Any) -> Any:
        # These paths lead through /proc, which the sandbox lacks.
        if isinstance(file, str) and file in _STREAMS:
            file = os.dup(_STREAMS[file])
        return io.open(file, *args, **kwargs)  # noqa: UP020

    builtins.open = open_file
