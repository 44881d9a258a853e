"""Reads an answer's shape: a value, or a list, set, tuple, interval, union or matrix of values."""

import re
from dataclasses import dataclass, replace
from functools import cached_property

from rollsift.rewards.maths import exact
from rollsift.rewards.maths.notation import normalise, split_unit
from rollsift.rewards.maths.words import NUMBERS, is_word

_PART = re.compile(r"\\[a-zA-Z]++|\\.|[()\[\]{},;=<>&]")
_OPENING = frozenset(("(", "[", "{", r"\{", r"\begin"))
_CLOSING = frozenset((")", "]", "}", r"\}", r"\end"))
_ORDERS = ("<", ">", r"\le", r"\ge")
_NAME = re.compile(
    r"(?:[a-zA-Z]{1,3}|\\(?!pi\b)[a-zA-Z]++|\\text\{[^{}]*+\})(?:_\{[^{}]*+\})?(?:\([a-z, ]++\))?"
    r"|\((?:(?:[a-zA-Z]|\\ell)(?:_\{\w++\}|\([a-z]\))? ?(?:, ?|(?=\)))){2,}+\)"
)
_LABELLED = re.compile(r"(?:\\text\{)?([A-Z][a-z]{2,}+)(?::\}|\}?:) ?(?=[-\d\\])(.+)")
_MATRIX = re.compile(r"\\begin\{([pb]?matrix)\}(.*)\\end\{\1\}")
_WORDS = re.compile(r"(\\text\{)?\(?([^\W\d_](?:[^\W\d_]|[ '.-])*+)\)?(?(1)\})")
_SET_BUILDER = re.compile(r"\\\{ ?[a-z] ?(?:\\in ?\\mathbb\{R\} ?)?(?:\\mid|[|:])(.+)\\\}")
_PLUS_MINUS = re.compile(r"\\(?:pm|mp)(?![a-z])")
_DEEPEST = 40
_LONGEST = 50_000


class MalformedError(ValueError):
    """The text cannot be an answer."""


@dataclass(frozen=True)
class Single:
    """A number, an expression, a relation or a few words."""

    text: str
    unit: str = ""
    # The left side of `x = 3`.
    name: str = ""
    # With its unit, whose letters have their case there.
    whole: str = ""

    @cached_property
    def words(self) -> str | None:
        """The text in lower case if it is words or a choice such as `\\text{(B)}`."""
        match = _WORDS.fullmatch(self.text)
        if match and (match[1] or any(map(is_word, match[2].split()))):
            return match[2].casefold().strip(" .")
        return None

    @cached_property
    def value(self) -> exact.Value | None:
        return None if self.words else exact.evaluate(self.text)


@dataclass(frozen=True)
class Group:
    """Several values. `kind` is a pair of brackets, or list, or, set, union, matrix or row."""

    kind: str
    items: tuple["Shape", ...]
    text: str
    name: str = ""


Shape = Single | Group


def read(answer: str) -> Shape:
    """Returns an answer's shape.

    Raises MalformedError for text that is empty, unbalanced, or absurdly long or deep.
    """
    if len(answer) > _LONGEST:
        raise MalformedError(f"it is longer than {_LONGEST:,} characters")
    return _shape(normalise(answer), 0)


def split(text: str, *separators: str) -> tuple[list[str], list[str]]:
    """Returns the pieces between the separators outside all brackets, and those separators."""
    if not any(separator in text for separator in separators):
        return [text], []
    pieces, found, depth, start = [], [], 0, 0
    for match in _PART.finditer(text):
        depth += (match[0] in _OPENING) - (match[0] in _CLOSING)
        if depth == 0 and match[0] in separators:
            pieces.append(text[start : match.start()].strip())
            found.append(match[0])
            start = match.end()
    return [*pieces, text[start:].strip()], found


def _is_enclosed(text: str) -> bool:
    """Returns whether one pair of brackets holds all the text.

    Raises if the brackets do not pair up.
    """
    depth, groups, end = 0, 0, 0
    for match in _PART.finditer(text):
        depth += (match[0] in _OPENING) - (match[0] in _CLOSING)
        if not 0 <= depth <= _DEEPEST:
            raise MalformedError("its brackets do not pair up, or nest too deeply")
        if depth == 0 and match[0] in _CLOSING:
            groups, end = groups + 1, match.end()
    if depth:
        raise MalformedError("a bracket is never closed")
    return groups == 1 and end == len(text) and text.startswith(("(", "[", "{", r"\{"))


def _shape(text: str, depth: int) -> Shape:
    if not text or depth > _DEEPEST:
        raise MalformedError("it has an empty part, or nests too deeply")
    is_enclosed = _is_enclosed(text)
    pieces, separators = split(text, ",", ";", r"\lor")
    if separators:
        return _listed(text, pieces, r"\lor" in separators, depth)
    sides, relations = split(text, "=", r"\in")
    if len(sides) == 2 and _NAME.fullmatch(sides[0]):
        return replace(_shape(sides[1], depth + 1), name=sides[0].replace(" ", ""))
    if len(sides) > 2 and all(map(_NAME.fullmatch, sides[:-1])):  # a = b = 1
        return _shape(sides[-1], depth + 1)
    if labelled := _LABELLED.fullmatch(text):
        return replace(_shape(labelled[2], depth + 1), name=labelled[1])
    if relations:
        return Single(text)
    if interval := _inequality(text, depth):
        return interval
    pieces, separators = split(text, r"\cup")
    if separators:
        return Group("union", _shapes(pieces, depth), text)
    if matrix := _MATRIX.fullmatch(text):
        return _matrix(text, matrix[2], depth)
    if is_enclosed:
        return _bracketed(text, depth)
    if len(_PLUS_MINUS.findall(text)) == 1:
        return Group("list", _shapes([_PLUS_MINUS.sub(sign, text) for sign in "+-"], depth), text)
    if text == r"\mathbb{R}":
        return _shape(r"(-\infty,\infty)", depth)
    value, unit = split_unit(text)
    if unit and value.startswith(("(", "[")) and "," in value:
        return _shape(value, depth + 1)
    word = value.removeprefix(r"\text{").removesuffix("}").lower()
    return Single(NUMBERS.get(word, value).removeprefix("+"), unit, whole=text)


def _shapes(pieces: list[str], depth: int) -> tuple[Shape, ...]:
    return tuple(_shape(piece.strip(), depth + 1) for piece in pieces)


def _listed(text: str, pieces: list[str], is_choice: bool, depth: int) -> Group:
    items: list[Shape] = []
    for item in _shapes(pieces, depth):
        items += item.items if isinstance(item, Group) and item.kind == "list" else [item]
    if is_choice and all(item.name for item in items) and any(isinstance(i, Group) for i in items):
        sets = [
            i if isinstance(i, Group) else Group("set", (i,), rf"\{{{i.text}\}}") for i in items
        ]
        return Group("union", tuple(sets), r"\cup".join(each.text for each in sets))
    return Group("or" if is_choice else "list", tuple(items), text)


def _bracketed(text: str, depth: int) -> Shape:
    if builder := _SET_BUILDER.fullmatch(text):
        return _shape(builder[1].strip(), depth + 1)
    if text.startswith(r"\{"):
        inner = text[2:-2].strip()
        items = _listed(inner, split(inner, ",")[0], False, depth).items if inner else ()
        return Group("set", items, text)
    inner, kind = text[1:-1].strip(), text[0] + text[-1]
    pieces, separators = split(inner, ",", ";")
    if kind == "{}" or (not separators and kind in ("()", "[]")):
        return _shape(inner, depth + 1)
    return Group(kind, _shapes(pieces, depth), text)


def _matrix(text: str, body: str, depth: int) -> Group:
    rows = [
        Group("row", _shapes(split(row, "&")[0], depth), row)
        for row in split(body.strip(), "\\\\")[0]
        if row
    ]
    # A column is the same vector as a tuple.
    if all(len(row.items) == 1 for row in rows):
        return Group("()", tuple(row.items[0] for row in rows), text)
    return Group("matrix", tuple(rows), text)


def _inequality(text: str, depth: int) -> Group | None:
    r"""Reads `1 < x \le 2` or `x > 1` as an interval."""
    sides, orders = split(text, *_ORDERS)
    if not orders:
        return None
    if all(order in (">", r"\ge") for order in orders):
        sides, orders = sides[::-1], orders[::-1]
    elif any(order in (">", r"\ge") for order in orders):
        return None
    closed = [order.startswith("\\") for order in orders]
    named = [bool(_NAME.fullmatch(side)) and side != r"\infty" for side in sides]
    if named == [True, False]:
        sides, closed = [r"-\infty", *sides], [False, *closed]
    elif named == [False, True]:
        sides, closed = [*sides, r"\infty"], [*closed, False]
    elif named != [False, True, False]:
        return None
    low, name, high = sides
    kind = "(["[closed[0]] + ")]"[closed[1]]
    return Group(kind, _shapes([low, high], depth), f"{kind[0]}{low},{high}{kind[1]}", name)
