"""Makes something to call of what the user named: a function, a class, or a factory."""

import contextlib
import functools
import inspect
from collections.abc import Collection, Mapping
from inspect import Parameter
from types import SimpleNamespace
from typing import Any

from rollsift.errors import UserError
from rollsift.rewards import media_options
from rollsift.rewards.reward import Reward

_GOLDS = ("ground_truth", "ground_truths", "labels", "solution")
_TEXTS = {"response", "solution_str", "solution_strs", "completions", "infer_requests", "queries"}
_ROOM_FOR_A_ROLLOUT = 4  # parameters, as verl has


class UsersFunction:
    """The user's callable, with its share of --reward_kwargs, and awaited if need be."""

    def __init__(self, found: Any, reward: Reward, device: str, known: Collection[str]) -> None:
        """Builds the callable, if it is a class or a factory, and reads its signature.

        `known` are the names of parameters that take a part of a rollout.
        """
        self.offered = offered = reward.kwargs
        self.is_class = inspect.isclass(found)
        self.device: Any = None  # if it is to run on the run's
        made_with: dict[str, Any] = {}
        if self.is_class or _is_factory(found, offered, known):
            wanted = inspect.signature(found).parameters
            made_with = {k: v for k, v in offered.items() if k in wanted}
            if "device" in wanted.keys() - offered.keys() and (
                wanted["device"].default is Parameter.empty or _is_media_class(found)
            ):
                self.device = _torch_device(device)
            found = _make(
                found, made_with | ({"device": self.device} if self.device else {}), reward
            )
        elif "frames" in offered and list(inspect.signature(found).parameters) == ["frames"]:
            with contextlib.suppress(Exception):  # only a call tells if it is a factory
                frames = {"frames": offered["frames"]}
                found, made_with = _make(found, frames, reward), frames
        self.media = _media_parameter(found, offered)
        if self.media and not self.device and hasattr(found, "to"):  # as URSA's and torch's have
            self.device = _torch_device(device)
            found.to(self.device)
        self.callable = found
        self.signature = inspect.signature(_called(found))
        parameters = self.signature.parameters.values()
        self.takes_any = any(p.kind == Parameter.VAR_KEYWORD for p in parameters)
        by_name = (Parameter.POSITIONAL_OR_KEYWORD, Parameter.KEYWORD_ONLY)
        self.names = [p.name for p in parameters if p.kind in by_name]
        options = (*media_options.OPTIONS, *[media_options.MEAN] * (self.media == "images"))
        ours = [name for name in options if self.media and name in offered]
        taken = {*made_with, *ours}
        self._kwargs = {k: v for k, v in offered.items() if self.takes(k) and k not in taken}
        self.accepted = tuple(dict.fromkeys((*made_with, *ours, *self._kwargs)))
        if self.media and any(p.name == "only_strict" and p.default is p.empty for p in parameters):
            self._kwargs.setdefault("only_strict", True)  # as multi_score calls GenEval's
        inner = inspect.unwrap(getattr(found, "func", found))
        self.awaits = any(map(inspect.iscoroutinefunction, (found, inner, type(inner).__call__)))
        required = (p.name for p in parameters if p.default is p.empty and p.kind in by_name)
        self.unfilled = [name for name in required if name not in self._kwargs]
        self.names_gold = any(name in _GOLDS for name in self.unfilled)

    def takes(self, name: str) -> bool:
        return self.takes_any or name in self.names

    def fits(self, *arguments: str, **keywords: str) -> bool:
        try:
            self.signature.bind(*arguments, **{**keywords, **self._kwargs})
        except TypeError:
            return False
        return True

    def __call__(self, /, *arguments: Any, **keywords: Any) -> Any:
        value = self.callable(*arguments, **{**keywords, **self._kwargs})
        return _event_loop().run_until_complete(value) if hasattr(value, "__await__") else value


def _called(found: Any) -> Any:
    """Returns a torch module's `forward`, whose signature says more, or else the callable."""
    is_module = getattr(type(found).__call__, "__module__", "").startswith("torch.")
    return found.forward if is_module and hasattr(found, "forward") else found


def _media_parameter(function: Any, offered: Collection[str] = (), skipped: int = 0) -> str:
    """Returns the parameter that asks for pixels or files, if no other takes the response."""
    parameters = list(inspect.signature(_called(function)).parameters.values())[skipped:]
    filled = {*offered} - {"frames"}
    required = [p.name for p in parameters if p.default is p.empty and p.name not in filled]
    if _TEXTS & {p.name for p in parameters}:
        return ""
    if required[:1] in (["images"], ["videos"], ["video_paths"]):
        return "video_paths" if required[0] == "video_paths" else "images"
    return next((name for name in required if name in ("image", "frames")), "")


def _is_media_class(found: Any) -> bool:
    methods = (
        inspect.getattr_static(found, name, None) for name in ("forward", "__call__", "reward")
    )
    return inspect.isclass(found) and any(
        inspect.isfunction(m) and _media_parameter(m, skipped=1) for m in methods
    )


def _torch_device(name: str) -> Any:
    import torch

    return torch.device(name)


def _is_factory(function: Any, offered: Mapping[str, Any], known: Collection[str]) -> bool:
    """Returns whether a function has no place for a rollout, like TRL's get_..._reward."""
    parameters = inspect.signature(_called(function)).parameters.values()
    if any(p.name in known for p in parameters) or _media_parameter(function, offered):
        return False
    unset = [p for p in parameters if p.name not in offered and p.name != "device"]
    has_room = len(unset) >= _ROOM_FOR_A_ROLLOUT and unset[0].default is None
    return not has_room and all(p.default is not p.empty for p in unset)


def _make(maker: Any, arguments: dict[str, Any], reward: Reward) -> Any:
    if isinstance(arguments.get("args"), dict):  # ms-swift hands its classes the trainer's flags
        arguments = {**arguments, "args": SimpleNamespace(**arguments["args"])}
    try:
        made = maker(**arguments)
    except AttributeError as error:
        if "args" not in inspect.signature(maker).parameters or not (
            error.name and isinstance(error.obj, SimpleNamespace | None)
        ):
            raise
        raise UserError(
            f"the reward {reward} reads args.{error.name}. Give it as "
            f"""--reward_kwargs '{{"args": {{"{error.name}": ...}}}}'"""
        ) from None
    made = made if callable(made) else getattr(made, "reward", None)  # as VideoAlign's has
    if not callable(made):
        raise UserError(f"the reward {reward} takes no rollout, and makes nothing that does")
    return made


@functools.cache
def _event_loop() -> Any:
    """Returns the one loop of all calls, because a client made in one call is bound to it."""
    import asyncio  # slow to import, and most rewards do without

    return asyncio.new_event_loop()
