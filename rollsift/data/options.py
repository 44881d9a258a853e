"""A multiple-choice question's options, and which of them a gold means.

Reward processes import this, so it does without Arrow.
"""

import json
import re
import reprlib
from collections.abc import Collection, Iterable, Mapping
from string import ascii_uppercase
from typing import Any, NamedTuple

COLUMNS = [f"{at}{name}" for at in ("", "extra_info.", "input_") for name in ("choices", "options")]
_DRESS = re.compile(r"\\[a-z]+|[\s.,:()\[\]{}*$|\u3001\uff08\uff09\uff0e\uff1a-]+")
_MARKUP = re.compile(r"\\(?:text|math)[a-z]*+|\\boxed|\\[()\[\],; ]|[*_`$\"{}]")
_INDEX = re.compile(r"[0-9]{1,2}")

# The forms of a gold. A label is an option's letter, or what the data set calls it, such as "1".
TEXT, LABEL, INDEX = "text", "label", "index"
# What else a column may show: that its golds fit two forms, or that they count from 1.
EITHER, FROM_ONE = "either", "from one"
_LEAST_FROM_ONE = 3  # golds, so that a stray bad one is only a failed reward


class Options(NamedTuple):
    """A question's options, with the data set's own labels if it has any."""

    texts: list[str]
    labels: list[str]


def first_in(values: Iterable[Any]) -> Options:
    """Returns the options in the first of a row's values of `COLUMNS` that holds any."""
    read = (_read(value) for value in values if value is not None)
    return next((found for found in read if found.texts), Options([], []))


def options_in(value: Any) -> list[str]:
    """Returns the texts of the options in a value of one of `COLUMNS`."""
    return _read(value).texts


def _read(value: Any) -> Options:
    """Reads a list, an object by label, ARC's `{text, label}`, or any of these as JSON."""
    labels: Any = None
    if isinstance(value, str):
        try:
            value = json.loads(value)
        except (ValueError, RecursionError):
            value = None
    if isinstance(value, Mapping) and value.get("text"):
        value, labels = value["text"], value.get("label")
    elif isinstance(value, Mapping):
        labels = [key for key in sorted(value) if len(key) == 1 and value[key] is not None]
        value = [value[key] for key in labels]
    if not isinstance(value, list) or any(isinstance(option, dict | list) for option in value):
        return Options([], [])  # such as the `choices` of a server's reply
    texts = ["" if option is None else str(option) for option in value]
    return Options(texts, list(map(str, labels)) if isinstance(labels, list) else [])


def index_of_text(said: str, texts: list[str]) -> int | None:
    """Finds the one option with this text: as it is written, or else but for case and markup."""
    for spelling in (lambda text: text.strip().rstrip("."), _plain):
        if (wanted := spelling(said)) and wanted in (own := list(map(spelling, texts))):
            return own.index(wanted) if own.count(wanted) == 1 else None
    return None


def _plain(text: str) -> str:
    text = " ".join(_MARKUP.sub("", text).casefold().split()).lstrip(" :").rstrip(" .:")
    return text.removesuffix(".0")


def _readings(gold: Any, options: Options) -> dict[str, int]:
    """Returns the index of the option that a gold means, in each form that it may have."""
    if not isinstance(gold, str | int | float):
        return {}
    said, count = str(gold).strip(), len(options.texts) or 10
    short, found = said.removesuffix(".0"), {TEXT: index_of_text(said, options.texts)}
    if short in options.labels:
        found[LABEL] = options.labels.index(short)
    elif len(said) == 1 and said in ascii_uppercase[:count]:
        found[LABEL] = ascii_uppercase.index(said)
    elif _INDEX.fullmatch(short) and not any(map(str.isdigit, options.labels)):
        found[INDEX] = int(short)
    return {form: at for form, at in found.items() if at is not None and at < count}


def forms_in(rows: Iterable[tuple[Any, Options]]) -> list[str]:
    """Returns the forms of those golds of a column that can be read in only one."""
    forms, in_doubt, has_zero, beyond = set[str](), False, False, 0
    for golds, options in (row for row in rows if row[1].texts):
        for gold in golds if isinstance(golds, list) else [golds]:
            found = _readings(gold, options)
            forms.update(found if len(found) == 1 else ())
            # Digits in quotes are a text, unless other rows show that they are not.
            is_text = isinstance(gold, str) and INDEX in found
            in_doubt |= len(set(found.values())) > 1 and not is_text and not options.labels
            has_zero |= found.get(INDEX) == 0
            beyond += not found and str(gold) == str(len(options.texts))
    if beyond >= _LEAST_FROM_ONE and INDEX in forms and not has_zero:
        forms.add(FROM_ONE)
    return sorted(forms or [EITHER] * in_doubt)


def index_of_gold(gold: Any, options: Options, forms: Collection[str]) -> int | None:
    """Returns the option that a gold means, if any. `forms` are the `forms_in` its column.

    Raises ValueError if it may mean two, and the column has both forms.
    """
    found = _readings(gold, options)
    shown = {at for form, at in found.items() if form in forms}
    if len(shown) > 1:
        one, other = (ascii_uppercase[at % 26] for at in sorted(shown))
        raise ValueError(
            f"the gold {reprlib.repr(gold)} may mean option {one} or {other}, since its column has "
            f"both the {' and the '.join(found)} of an option. Write all the golds in one form"
        )
    order = (LABEL, TEXT, INDEX) if isinstance(gold, str) else (LABEL, INDEX, TEXT)
    return next(iter(shown or [found[form] for form in order if form in found]), None)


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
