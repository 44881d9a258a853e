"""Loads a user's function, calls it, and reads its result. This runs in a worker process."""

import importlib
import importlib.util
import inspect
import os
import sys
import traceback
from collections.abc import Callable, Mapping, Sequence
from types import ModuleType
from typing import Any

from rollsift.errors import UserError
from rollsift.transforms.core.reasons import Reason
from rollsift.transforms.rewards.results import LARGEST_SCORE, Failure, Result
from rollsift.transforms.rewards.spec import Function

# A parameter's name, and the field that it receives.
_BY_NAME = {
    "data_source": "data_source",
    "solution_str": "response",
    "response": "response",
    "ground_truth": "ground_truth",
    "extra_info": "extra_info",
}
_VERL = ("data_source", "solution_str", "ground_truth", "extra_info")
_LONGEST_MESSAGE = 500


class Caller:
    def __init__(self, source: Function) -> None:
        self._function = _load(source)
        self._keywords = _keywords(self._function, source)
        self.fields = [_BY_NAME[name] for name in self._keywords or _VERL]
        self._loop: Any = None

    def __call__(self, arguments: Sequence[Any]) -> Result:
        try:
            if self._keywords:
                value = self._function(**dict(zip(self._keywords, arguments, strict=True)))
            else:
                value = self._function(*arguments)
            if hasattr(value, "__await__"):
                value = self._await(value)
        except BaseException as error:  # sys.exit() in a reward ends only its own rollout
            return Result(failure=failure_of(error))
        try:
            return _read(value)
        except Exception:
            shown = _text(f"returned {value!r}, which is not a score")[:_LONGEST_MESSAGE]
            sort = f"returned a {type(value).__name__} that is not a score"
            return Result(failure=Failure(Reason.REWARD_INVALID, sort, shown))

    def _await(self, value: Any) -> Any:
        import asyncio  # slow to import, and most rewards do without

        # One loop for all calls, because clients made in one call are bound to it.
        self._loop = self._loop or asyncio.new_event_loop()
        return self._loop.run_until_complete(value)


def _load(source: Function) -> Callable[..., Any]:
    try:
        is_file = source.module.endswith(".py")
        found: Any = (
            _import_file(source.module) if is_file else importlib.import_module(source.module)
        )
    except BaseException as error:
        raise UserError(
            f"the reward {source} cannot be imported: {failure_of(error).detail}"
        ) from None
    module = found
    for name in source.name.split("."):
        found = getattr(found, name, None)
    if not callable(found):
        own = [
            n
            for n, v in vars(module).items()
            if inspect.isfunction(v) and v.__module__ == module.__name__
        ]
        raise UserError(
            f"{source.module} has no function {source.name!r}. "
            f"It defines: {', '.join(own) or 'none'}"
        )
    return found


def _import_file(path: str) -> ModuleType:
    name = os.path.basename(path).removesuffix(".py")
    # A file called math.py must not take the place of that module.
    while name in sys.modules or name in sys.stdlib_module_names:
        if getattr(sys.modules.get(name), "__file__", None) == path:
            return sys.modules[name]
        name += "_"
    sys.path.append(os.path.dirname(path))
    spec = importlib.util.spec_from_file_location(name, path)
    assert spec
    assert spec.loader
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def _keywords(function: Callable[..., Any], source: Function) -> list[str]:
    """The names to call it by; none if it takes the four arguments by position."""
    try:
        signature = inspect.signature(function)
    except ValueError:
        return []
    names = [name for name in signature.parameters if name in _BY_NAME]
    attempts: list[list[str]] = [[]]
    if {"solution_str", "response"} & set(names):
        attempts = [list(dict.fromkeys([*names, *_VERL])), names, []]
    for keywords in attempts:
        try:
            signature.bind(**dict.fromkeys(keywords)) if keywords else signature.bind(*_VERL)
        except TypeError:
            continue
        return keywords
    raise UserError(
        f"the reward {source} takes {signature}, which rollsift cannot fill. Give it the "
        f"parameters ({', '.join(_VERL)}), or only some of them under these names"
    )


def _read(value: Any) -> Result:
    entries = None
    if type(value) is not float:
        if isinstance(value, Mapping):
            entries = {_text(key): _plain(item) for key, item in value.items() if key != "score"}
            value = value["score"]
        value = _plain(value) if hasattr(value, "tolist") else value
        if isinstance(value, list | tuple):
            value = value[0]
        if value is None:
            return Result(entries=entries)
        if isinstance(value, str | bytes):
            raise TypeError
    if not abs(float(value)) <= LARGEST_SCORE:
        raise ValueError
    return Result(float(value), entries)


def _plain(value: Any) -> Any:
    """A value made of JSON's types, which needs none of the user's classes to be read back."""
    if hasattr(value, "tolist"):
        value = value.tolist()
    if value is None or isinstance(value, bool):
        return value
    if isinstance(value, int | float):
        return int(value) if isinstance(value, int) else float(value)
    if isinstance(value, Mapping):
        return {_text(key): _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple | set | frozenset):
        items = value if isinstance(value, list | tuple) else sorted(value, key=repr)
        return [_plain(item) for item in items]
    return _text(value)


def _text(value: Any) -> str:
    return str(value).encode(errors="backslashreplace").decode()


def failure_of(error: BaseException) -> Failure:
    """Describes an exception by the user's own frames."""
    report = traceback.TracebackException.from_exception(error)
    ours = (__file__, importlib.__file__, "<frozen importlib")
    report.stack[:] = [frame for frame in report.stack if not frame.filename.startswith(ours)]
    where = (
        f" ({report.stack[-1].filename}, line {report.stack[-1].lineno})" if report.stack else ""
    )
    name = type(error).__name__
    message = _text(f"{name}: {report}" if str(report) else name)[:_LONGEST_MESSAGE]
    trace = _text("".join(report.format()))[-8 * _LONGEST_MESSAGE :]
    return Failure(Reason.REWARD_ERROR, name + where, message + where, trace)
