"""The shapes of JSON values.

One value of another shape would turn its whole column into JSON. In a column that the run
depends on, that value's row is malformed instead.
"""

from collections import Counter
from typing import Any

from rollsift.data.fields import Path, dig

Shape = tuple[str, ...]  # from the outside in; it stops where a null or an empty list tells no more

LIST, OBJECT, _TEXT, _INTEGER, _MIXED = "list", "object", "text", "integer", "mixed"
_NAMES: dict[Shape, str] = {
    (_TEXT,): "text",
    (OBJECT,): "an object",
    (LIST,): "a list",
    (LIST, _INTEGER): "token ids",
    (LIST, OBJECT): "messages",
    (LIST, _MIXED): "a list of mixed values",
}


def shape_at(row: Any, path: Path) -> Shape:
    row = dig(row, path)
    if isinstance(row, list):
        return _shape_of_list(row)
    return () if row is None else (OBJECT,) if isinstance(row, dict) else (_TEXT,)


def _shape_of_list(items: list[Any]) -> Shape:
    types = set(map(type, items)) - {type(None)}
    if not types:
        return (LIST,)
    if not types & {list, dict}:
        return LIST, _INTEGER if types == {int} else _TEXT
    if types != {list}:
        return LIST, OBJECT if types == {dict} else _MIXED
    inner = {_shape_of_list(item) for item in items if item is not None}
    fullest = max(inner, key=len)
    return (LIST, *fullest) if all(agree(shape, fullest) for shape in inner) else (LIST, _MIXED)


def tells(shape: Shape) -> bool:
    """Returns whether a shape says what a value is, as a null or an empty list does not."""
    return bool(shape) and shape[-1] != LIST


def usual(seen: Counter[Shape]) -> Shape:
    """Returns the commonest shape that tells anything, or else that of text.

    Left open, the shape would be settled anew in each block.
    """
    ranked = (shape for shape, _ in seen.most_common() if tells(shape))
    return next(ranked, (*max(seen, key=len, default=()), _TEXT))


def agree(one: Shape, other: Shape) -> bool:
    return one[: len(other)] == other[: len(one)]


def all_agree(rows: list[dict[str, Any]], path: Path, usual: Shape) -> bool:
    found = [row.get(path[0]) for row in rows]
    found = [dig(value, path[1:]) for value in found] if path[1:] else found
    one_of_each = {type(value): value for value in found}
    told_by_type = list not in one_of_each
    shapes = {shape_at(value, ()) for value in (one_of_each.values() if told_by_type else found)}
    return all(agree(shape, usual) for shape in shapes)


def describe(shape: Shape) -> str:
    return _NAMES.get(shape) or f"lists of {describe(shape[1:])}"
