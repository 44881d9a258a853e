"""Read a gold answer in any of the forms in which data sets store one."""

import math
import re
import reprlib
from collections.abc import Mapping
from decimal import Decimal
from fractions import Fraction
from functools import lru_cache

from rollsift.rewards.maths import handover, shapes
from rollsift.rewards.maths.finding import marked_answer
from rollsift.rewards.maths.words import is_word

_KEYS = ("ground_truth", "answer", "target")
# What a missing value looks like after a trip through text.
_MISSING = frozenset(("", "nan", "none", "null", "n/a", "<na>", "[]", "{}"))
_QUOTED = r"""(?:"[^"]*+"|'[^']*+')"""
_QUOTED_LIST = re.compile(rf"\[\s*+(?:{_QUOTED}[\s,]*+)++\]|{_QUOTED}")
_LETTERS = re.compile(r"(?<![\\a-zA-Z])[a-zA-Z]{4,}+")
_TEXT_GROUP = re.compile(r"\\(?:text|begin|end|operatorname)\{[^{}]*+\}")
_MOST_WORDS = 8


def accepted_answers(ground_truth: object) -> list[str]:
    """The text of each answer that the gold accepts. Raises ValueError if there is none."""
    match ground_truth:
        case str():
            return _from_text(ground_truth.strip())
        case bool():
            return [str(ground_truth)]
        case int():
            return [str(Decimal(ground_truth))]
        case float() if math.isfinite(ground_truth):
            return _from_float(float(ground_truth))
        case Fraction() | Decimal():
            return _from_text(str(ground_truth))
        case list() | tuple() | set() | frozenset() if ground_truth:
            return [text for item in ground_truth for text in accepted_answers(item)]
        case Mapping() if any(key in ground_truth for key in _KEYS):
            return accepted_answers(next(ground_truth[k] for k in _KEYS if k in ground_truth))
    # NumPy's arrays and scalars, without importing it.
    if callable(to_list := getattr(ground_truth, "tolist", None)):
        return accepted_answers(to_list())
    raise ValueError(f"The gold answer is missing or unreadable: {reprlib.repr(ground_truth)}.")


@lru_cache(maxsize=4096)
def read(text: str) -> shapes.Shape:
    """Raises ValueError unless every part can be read, so that no copy of garbage earns 1."""
    try:
        shape = shapes.read(text)
        _check(shape)
    except shapes.MalformedError as error:
        raise ValueError(f"The gold answer {reprlib.repr(text)} is unreadable: {error}.") from None
    return shape


def _from_text(text: str) -> list[str]:
    if text.lower() in _MISSING:
        raise ValueError(f"The gold answer is empty: {text!r}.")
    if text[0] in "[\"'" and _QUOTED_LIST.fullmatch(text):
        # Not json.loads, which would read the `\f` of an unescaped `\frac` as a form feed.
        return accepted_answers([_unescape(item[1:-1]) for item in re.findall(_QUOTED, text)])
    return [marked_answer(text) or text]


def _unescape(item: str) -> str:
    is_escaped = "\\" not in item.replace("\\\\", "")
    return item.replace("\\\\", "\\") if is_escaped else item


def _from_float(value: float) -> list[str]:
    """A float stands for its shortest decimal, and for a simple fraction that it cannot hold."""
    simple = Fraction(value).limit_denominator(10_000)
    if simple.denominator > 1 and float(simple) == value and simple != Fraction(repr(value)):
        return [repr(value), str(simple)]
    return [repr(value)]


def _check(shape: shapes.Shape) -> None:
    if isinstance(shape, shapes.Group):
        for item in shape.items:
            _check(item)
    elif shape.words:
        if len(shape.words.split()) > _MOST_WORDS:
            raise shapes.MalformedError("it is prose with no marked answer")
    elif any(map(is_word, _LETTERS.findall(_TEXT_GROUP.sub("", shape.text)))) and " " in shape.text:
        raise shapes.MalformedError("it is prose with no marked answer")
    elif shape.value is None:
        for part in shape.text.split(":"):
            is_plain = part.lstrip("-") == r"\infty" or shapes.Single(part).value is not None
            if not is_plain and not handover.is_readable(part):
                raise shapes.MalformedError("it is not mathematics that can be parsed")
