"""Reads a gold answer in any of the forms in which data sets store one."""

import math
import re
import reprlib
from collections.abc import Mapping
from decimal import Decimal
from fractions import Fraction
from functools import lru_cache

from rollsift.rewards.maths import shapes
from rollsift.rewards.maths.finding import marked_answer

_KEYS = ("ground_truth", "answer", "target")
# What a missing value looks like after a trip through text.
_MISSING = frozenset(("nan", "NaN", "None", "null", "N/A", "<NA>", "[]"))
_QUOTED = r"""(?:"[^"]*+"|'[^']*+')"""
_QUOTED_LIST = re.compile(rf"\[\s*+(?:{_QUOTED}[\s,]*+)++\]|{_QUOTED}")
_NOTHING = re.compile(r"(?:\\(?:boxed|text)\{\s*+\}|[\s$#.])*+")
_DIGIT = re.compile(r"\d|\\pi")
_ALTERNATIVES = re.compile(r"(?<=\S) ?(?:\\# ?\\#|##(?!#)|\\approx|\u2248) ?(?=\S)")


def accepted_answers(ground_truth: object) -> list[str]:
    """Returns the text of each answer that the gold accepts. Raises ValueError if there is none."""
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
    raise ValueError(
        f"The gold answer is missing, or no text or number: {reprlib.repr(ground_truth)}."
    )


@lru_cache(maxsize=4096)
def read(text: str) -> shapes.Shape:
    return shapes.read(text)


def _from_text(text: str) -> list[str]:
    if text in _MISSING or _NOTHING.fullmatch(text):
        raise ValueError(f"The gold answer is empty: {text!r}.")
    if text[0] in "[\"'" and _QUOTED_LIST.fullmatch(text):
        # Not json.loads, which would read the `\f` of an unescaped `\frac` as a form feed.
        return accepted_answers([_unescape(item[1:-1]) for item in re.findall(_QUOTED, text)])
    text = marked_answer(text) or text
    # A gold may give its value in two ways, such as exactly and rounded.
    ways = _ALTERNATIVES.split(text)
    is_listed = len(ways) > 1 and any("," in way for way in ways)
    return [text] if len(ways) == 1 or is_listed else [text, *filter(_DIGIT.search, ways)]


def _unescape(item: str) -> str:
    is_escaped = "\\" not in item.replace("\\\\", "")
    return item.replace("\\\\", "\\") if is_escaped else item


def _from_float(value: float) -> list[str]:
    """Returns a float's shortest decimal, and a simple fraction that it only approximates."""
    simple = Fraction(value).limit_denominator(10_000)
    if simple.denominator > 1 and float(simple) == value and simple != Fraction(repr(value)):
        return [repr(value), str(simple)]
    return [repr(value)]
