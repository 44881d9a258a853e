"""Settings as a manifest records them: by their flags, as JSON, and without secrets."""

import os
from collections.abc import Callable, Iterable, Mapping
from numbers import Integral, Real
from typing import Any

from rollsift.redaction import SECRET_NAME, redact
from rollsift.settings.flags import Flag, flags_of


def config_of(
    stages: Iterable[Any], wanted: Callable[[Flag], bool] = lambda _: True
) -> dict[str, Any]:
    """Returns the stages' settings by their flags.

    Of a flag that several stages have, the first value that is not None counts.
    """
    config: dict[str, Any] = {}
    for settings in stages:
        for name, flag in flags_of(settings).items():
            if wanted(flag) and config.get(name) is None:
                config[name] = as_recorded(getattr(settings, name))
    return config


def has_secrets(value: Any) -> bool:
    """Returns whether a manifest would hide a part of it."""
    if isinstance(value, Mapping):
        return any(SECRET_NAME.search(str(key)) or has_secrets(value[key]) for key in value)
    if isinstance(value, tuple | list):
        return any(map(has_secrets, value))
    return isinstance(value, str) and redact(value) != value


def name_of(thing: Any) -> str:
    """Returns the name of a function, else of the function that it wraps, else of its class."""
    named = getattr(thing, "func", thing)
    return getattr(named, "__name__", type(named).__name__).strip("<>")


def as_recorded(value: Any, secret: bool = False) -> Any:
    if isinstance(value, Mapping):
        return {
            str(key): as_recorded(item, secret or bool(SECRET_NAME.search(str(key))))
            for key, item in value.items()
        }
    if isinstance(value, tuple | list):
        return [as_recorded(item, secret) for item in value]
    if isinstance(value, str | os.PathLike):
        return "***" if secret else redact(os.fspath(value))
    if value is None or isinstance(value, bool):
        return value
    if isinstance(value, Integral):
        return int(value)
    if isinstance(value, Real):
        return float(value) if abs(float(value)) < float("inf") else str(value)
    return f"<{name_of(value)}>"
