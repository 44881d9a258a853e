"""The judge's view of the program: plain values, and stand-ins for objects that stay behind."""

import builtins
from typing import Any

from . import leetcode, wire
from .runners import Runner

_PLAIN_ATTRIBUTES = {name for kind in (str, list, dict, set, int, float) for name in dir(kind)}


class Crash(BaseException):
    """The program died, raised what no test expected, or sent nonsense."""


class Unsendable(BaseException):
    """A test passes the program something that cannot leave the judge's process."""


class Program:
    """The model's program as the tests see it, from another process."""

    def __init__(self, channel: wire.Channel, job: dict[str, Any]) -> None:
        self._channel = channel
        self._request = {name: job[name] for name in ("sources", "memory", "nodes")}
        self._request["recursion"] = Runner(*job["runner"]).recursion
        self._request["preamble"] = job["kind"] in ("calls", "stdio") or job["nodes"]
        self._classes: dict[str, Any] = {}  # its own, of which the judge has a counterpart
        self._objects: dict[int, Remote] = {}
        # Kept here as well as raised, since a test may have a bare `except`.
        self.crashed, self.exchanges = False, 0
        self._errors: dict[str, type[Exception]] = {}  # its own classes that the tests name
        self.last_error: BaseException | None = None

    def start_script(self) -> None:
        self._channel.send(self._request | {"names": []})

    def run_script(self, stdin: str) -> str:
        stdout = self._exchange(stdin)
        if not isinstance(stdout, str):
            raise self._crash()
        return stdout

    def load(self, names: list[str]) -> dict[str, Any]:
        """Runs the program as a module, and returns those of `names` that it defines."""
        match self._exchange(self._request | {"names": [*names, *leetcode.CLASSES]}):
            case [dict(found), dict(errors)]:
                self._classes = found
                found = {name: found[name] for name in names if name in found}
            case _:
                raise self._crash()
        for name in found.keys() & errors.keys():
            base = type(_error_named(str(errors[name]), "", "call"))
            found[name] = self._errors[name] = type(name, (base,), {})
        for name, value in found.items():
            if isinstance(value, Remote):
                vars(value)["_is_class"] = name[0].isupper()
        return found

    def ask(self, operation: str, target: "Remote", *args: Any, **kwargs: Any) -> Any:
        return self.apply(operation, target, args, kwargs)

    def apply(self, operation: str, target: "Remote", args: Any, kwargs: dict[str, Any]) -> Any:
        match self._exchange(wire.encode([operation, target, args, kwargs], self._number_of)):
            case ["returned", None, tuple(changed)]:
                # Only a function that returns nothing works in place. If any could, emptying
                # `xs` would pass `f(xs) == sorted(xs)`.
                for old, new in zip(args, changed, strict=False):
                    _overwrite(old, new)
                return None
            case ["returned", result, None]:
                return result
            case ["raised", str(name), str(message), list(own)]:
                named = (self._errors[each] for each in map(str, own) if each in self._errors)
                kind = next(named, None)
                error = kind(message) if kind else _error_named(name, message, operation)
                if operation in ("call", "next"):
                    self.last_error = error
                raise error
        raise self._crash()

    def _exchange(self, request: Any) -> Any:
        self.exchanges += 1
        try:
            self._channel.send(request)
            return wire.decode(self._channel.receive(), self._resolve)
        except Exception as error:
            raise self._crash() from error

    def _number_of(self, value: Any) -> int:
        if isinstance(value, leetcode.ListNode | leetcode.TreeNode):
            self._hand_over(value)
        elif isinstance(value, type) and value in self._errors.values():
            value = self._classes[value.__name__]
        elif type(value) in self._errors.values():
            value = self._make(type(value).__name__, *value.args)
        elif not isinstance(value, Remote):
            raise Unsendable(f"a test passes a {type(value).__name__}, which is not a plain value")
        if not isinstance(value, Remote):
            raise self._crash()
        return value._number

    def _hand_over(self, first: Any) -> None:
        """Builds a list or tree in the program, and turns the judge's nodes into its stand-ins."""
        nodes, attributes = [first], {}
        while nodes:
            node = nodes.pop()
            if isinstance(node, leetcode.ListNode | leetcode.TreeNode):
                made = self._make(type(node).__name__, node.val)
                attributes[made] = dict(vars(node))
                nodes += vars(node).values()
                vars(node).clear()
                vars(node).update(_program=self, _number=made._number)
                node.__class__ = Remote  # type: ignore[assignment]
                self._objects[made._number] = node  # type: ignore[assignment]
        for made, values in attributes.items():
            for name, value in values.items():
                setattr(made, name, value)

    def _make(self, kind: str, *args: Any) -> "Remote":
        maker = self._classes.get(kind)
        if isinstance(maker, Remote) and isinstance(made := maker(*args), Remote):
            return made
        raise self._crash()

    def _resolve(self, number: int) -> "Remote":
        return self._objects.setdefault(int(number), Remote(self, int(number)))

    def _crash(self) -> Crash:
        self.crashed = True
        return Crash()


class Remote:
    """An object in the program. Comparisons are never passed on, so it equals only itself."""

    _program: Program
    _number: int
    _is_class = False
    _is_instance = False

    def __init__(self, program: Program, number: int) -> None:
        vars(self).update(_program=program, _number=number)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        result = self._program.apply("call", self, args, kwargs)
        if self._is_class and isinstance(result, Remote):
            vars(result)["_is_instance"] = True
        return result

    def __getattr__(self, name: str) -> Any:
        # In `f(x).startswith(y)` the test means a string's method, not one that always agrees.
        # An object that the test made itself, as in `Stack().pop()`, may have any method.
        made_by_test = self._is_class or self._is_instance
        if name.startswith("__") or (name in _PLAIN_ATTRIBUTES and not made_by_test):
            raise AttributeError(name)
        return self._program.ask("getattr", self, name)

    def __setattr__(self, name: str, value: Any) -> None:
        self._program.ask("setattr", self, name, value)

    def __getitem__(self, key: Any) -> Any:
        return (
            list(self)[key] if isinstance(key, slice) else self._program.ask("getitem", self, key)
        )

    def __instancecheck__(self, instance: Any) -> bool:
        return (
            isinstance(instance, Remote) and self._program.ask("isinstance", self, instance) is True
        )

    def __bool__(self) -> bool:
        return self._program.ask("bool", self)

    def __len__(self) -> int:
        return self._program.ask("len", self)

    def __str__(self) -> str:
        return self._program.ask("str", self)

    def __iter__(self) -> Any:
        return self._program.ask("iter", self)

    def __next__(self) -> Any:
        return self._program.ask("next", self)


def _overwrite(old: Any, new: Any) -> None:
    if isinstance(old, list) and isinstance(new, list):
        old[:] = new
    elif isinstance(old, dict | set) and type(old) is type(new):
        old.clear()
        old.update(new)


def _error_named(name: str, message: str, operation: str) -> Exception:
    kind = vars(builtins).get(name)
    # A stray StopIteration would end `all(map(f, cases))` early, and in the program's favour.
    if kind is StopIteration and operation != "next":
        return RuntimeError(message)
    if not (isinstance(kind, type) and issubclass(kind, Exception)):
        return RuntimeError(message)
    try:
        return kind(message)
    except TypeError:
        # The Unicode errors need more arguments.
        return ValueError(message)
