"""Declares a setting together with the flag that sets it."""

import inspect
import json
import math
import re
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field, fields
from os import PathLike
from typing import Any, TypeVar

from rollsift.errors import UserError

S = TypeVar("S")


@dataclass(frozen=True)
class Flag:
    """How a setting is written on the command line. One without a metavar is a switch."""

    metavar: str | None
    help: str
    parse: Callable[[str], Any] = str
    collect: Callable[[list[Any]], Any] | None = None  # set for a flag that may be repeated
    alias: str | None = None
    run_only: bool = False
    secret: bool = False  # its value may hold a key, so no message repeats it
    takes_objects: bool = False  # a Python call may give what no text can stand for


def flag(default: Any, metavar: str | None, help: str, **how: Any) -> Any:
    metadata = {"flag": Flag(metavar, help, **how)}
    if isinstance(default, Mapping):
        return field(default_factory=dict, metadata=metadata)
    return field(default=default, metadata=metadata)


def flags_of(settings: Any) -> dict[str, Flag]:
    """Returns the flags of a settings class, or of one of its objects."""
    return {each.name: each.metadata["flag"] for each in fields(settings)}


def documented(settings: type[S]) -> type[S]:
    """Lists a class's fields in its docstring, each with its flag's help."""
    about, _, example = inspect.cleandoc(settings.__doc__ or "").partition("\n\n")
    arguments = "".join(f"\n    {name}: {flag.help}." for name, flag in flags_of(settings).items())
    settings.__doc__ = f"{about}\n\nArgs:{arguments}\n\n{example}"
    return settings


def same_as(owner: Any, name: str) -> Any:
    """Declares a setting that another stage has too. One flag sets both."""
    theirs = owner.__dataclass_fields__[name]
    return field(default=theirs.default, metadata=theirs.metadata)


def number(text: str) -> float:
    try:
        value = float(text)
    except ValueError:
        value = math.nan
    if not math.isfinite(value):
        raise ValueError("a finite number")
    return value


def integer(text: str) -> int:
    try:
        return int(text)
    except ValueError:
        raise ValueError("a whole number") from None


def word_or(word: str, parse: Callable[[str], Any]) -> Callable[[str], Any]:
    def either(text: str) -> Any:
        try:
            return word if text == word else parse(text)
        except ValueError as wanted:
            raise ValueError(f"{wanted} or '{word}'") from None

    return either


def comma_list(parse: Callable[[str], Any]) -> Callable[[str], tuple[Any, ...]]:
    return lambda text: tuple(parse(part.strip()) for part in text.split(","))


def field_and(what: str, parse: Callable[[str], Any]) -> Callable[[str], tuple[str, Any]]:
    def pair(text: str) -> tuple[str, Any]:
        name, _, value = text.rpartition("=")
        if not name:
            raise ValueError(f"FIELD={what}")
        return name, parse(value)

    return pair


def key_and_value(text: str) -> tuple[str, str]:
    key, _, value = text.rpartition("=")
    if not key:
        raise ValueError("KEY=VALUE")
    return key, value


def json_object(text: str) -> dict[str, Any]:
    wanted = 'a JSON object, such as \'{"method": "strict"}\''
    try:
        value = json.loads(text)
    except json.JSONDecodeError as error:
        raise ValueError(f"{wanted} ({error.msg}: character {error.pos + 1})") from None
    if not isinstance(value, dict):
        raise ValueError(wanted)
    return value


def chained(lists: list[tuple[Any, ...]]) -> tuple[Any, ...]:
    return tuple(item for items in lists for item in items)


def merged(objects: list[dict[str, Any]]) -> dict[str, Any]:
    return {key: value for each in objects for key, value in each.items()}


def byte_size(text: str) -> int:
    found = re.fullmatch(r"(\d+(?:\.\d+)?)\s*([kmgt])i?b?", text.lower())
    if not found:
        raise ValueError("a size with its unit, such as 512MB or 4GB")
    return int(float(found[1]) * 1024 ** ("kmgt".index(found[2]) + 1))


def freeze(settings: object, name: str) -> None:
    """Lets one string stand for a sequence of one, which would else be read letter by letter."""
    value = getattr(settings, name)
    object.__setattr__(
        settings, name, (value,) if isinstance(value, str | PathLike) else tuple(value)
    )


def check(holds: object, message: str) -> None:
    if not holds:
        raise UserError(message)


def check_choice(name: str, value: str, choices: Collection[str]) -> None:
    check(value in choices, f"--{name} is one of {', '.join(choices)}, not {value!r}")


def check_at_least(least: float, **settings: float | None) -> None:
    for name, value in settings.items():
        fits = value is None or (not isinstance(value, str) and value >= least)
        check(fits, f"--{name} must be at least {least}, not {value!r}")
