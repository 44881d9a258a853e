"""A multiple-choice question's options. Reward processes import this, so it does without Arrow."""

import json
import re
from collections.abc import Iterable, Mapping
from string import ascii_uppercase
from typing import Any

COLUMNS = [f"{at}{name}" for at in ("", "extra_info.", "input_") for name in ("choices", "options")]
_DRESS = re.compile(r"\\[a-z]+|[\s.,:()\[\]{}*$|\u3001\uff08\uff09\uff0e\uff1a-]+")


def first_in(values: Iterable[Any]) -> list[str]:
    """Returns the options in the first of a row's values of `COLUMNS` that holds any."""
    return next(filter(None, map(options_in, values)), [])


def options_in(value: Any) -> list[str]:
    """Reads a list, an object by letter, ARC's `{text, label}`, or any of these as JSON."""
    if isinstance(value, str):
        try:
            value = json.loads(value)
        except (ValueError, RecursionError):
            return []
    if isinstance(value, Mapping):
        by_letter = [value[key] for key in sorted(value) if len(key) == 1]
        value = value.get("text") or [option for option in by_letter if option is not None]
    if not isinstance(value, list) or any(isinstance(option, dict | list) for option in value):
        return []  # such as the `choices` of a server's reply
    return ["" if option is None else str(option) for option in value]


def lettered(options: list[str]) -> str:
    """Returns a line for each option, such as "A. Paris". A blank one only pads the list."""
    labels = [*ascii_uppercase, *map(str, range(len(ascii_uppercase) + 1, len(options) + 1))]
    pairs = zip(labels, options, strict=False)
    return "\n".join(f"{label}. {text.strip()}" for label, text in pairs if text.strip())


def are_listed(options: list[str], text: str) -> bool:
    """Tells whether a text has most of the options after their letters, or all after numbers."""
    if lettered(options) in text:
        return True
    bare, own = _bare(text), list(map(_bare, options))
    pairs = [pair for pair in zip(ascii_uppercase.lower(), own, strict=False) if pair[1]]
    found = sum(letter == option or letter + option in bare for letter, option in pairs)
    if found and (2 * found > len(pairs) or found > 2):
        return True
    is_numbered = all(re.search(rf"(?m)^\W*{n}[.):]", text) for n in (1, 2))
    return is_numbered and all(f"{n}{option}" in bare for n, option in enumerate(own, 1) if option)


def _bare(text: str) -> str:
    return _DRESS.sub("", text).casefold()
