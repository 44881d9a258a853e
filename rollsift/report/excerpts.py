"""Short texts that stand for values of any type and size, without the secrets in their URLs."""

import pyarrow as pa

from rollsift.data import arrow_types
from rollsift.data.conversion import from_python, to_python
from rollsift.redaction import redact

LONG, SHORT = 1400, 200  # characters of a response, and of a gold
_MARGIN = 2000  # read beyond a cut, so that a URL across it is still known as one
_ITEMS_AT_EACH_END = 6


def excerpt(values: pa.Array, row: int, most: int) -> str:
    """Returns about `most` characters from a value's two ends. A long text is not read through."""
    return _show(values[int(row)], most, depth=4)


def shorten(text: str, most: int) -> str:
    """Returns about `most` characters from a text's two ends."""
    reach = most + _MARGIN
    return _cut(text[:reach], text[-reach:], most) if len(text) > most else redact(text)


def _cut(head: str, tail: str, most: int) -> str:
    head, tail = (redact(end) if "://" in end else end for end in (head, tail))
    return head if len(head) <= most else f"{head[: most // 2]} […] {tail[-(most // 2) :]}"


def _show(value: pa.Scalar, most: int, depth: int) -> str:
    kind = value.type
    if not value.is_valid:
        return ""
    if arrow_types.is_text(kind):
        data, reach = memoryview(value.as_buffer()), 4 * most + _MARGIN
        return _cut(
            str(data[:reach], "utf-8", "ignore"), str(data[-reach:], "utf-8", "ignore"), most
        )
    if arrow_types.is_json(kind):
        typed = from_python(to_python(pa.repeat(value, 1)))[0]
        return _show(typed.value if arrow_types.is_json(typed.type) else typed, most, depth)
    if arrow_types.is_bytes(kind):
        return f"[{value.as_buffer().size:,} bytes]"
    if pa.types.is_floating(kind):  # without the noise in its last digits
        return str(float(f"{value.as_py():.{15 if pa.types.is_float64(kind) else 7}g}"))
    if not pa.types.is_nested(kind):
        return shorten(str(value), most)
    if depth and pa.types.is_struct(kind):
        return shorten(_fields(value, most, depth - 1), most)
    if depth and (arrow_types.is_list(kind) or pa.types.is_map(kind)):
        return shorten(_items(value, most, depth - 1), most)
    return "[…]"


def _fields(value: pa.StructScalar, most: int, depth: int) -> str:
    # By name, and without the empty ones: other rows decide which fields a type has.
    names = sorted(name for name in set(value.type.names) if value[name].is_valid)
    parts = {name: _show(value[name], most, depth) for name in names[:_ITEMS_AT_EACH_END]}
    if "role" in parts:
        parts = {parts.pop("role"): parts.pop("content", ""), **parts}
    return "\n".join(f"{name}: {part}" for name, part in parts.items())


def _items(value: pa.ListScalar, most: int, depth: int) -> str:
    """Returns the first and the last items of a list, or entries of a map."""
    items, ends = value.values, _ITEMS_AT_EACH_END
    parts = items.flatten() if pa.types.is_map(value.type) else [items]  # its keys, and its values
    places = sorted({*range(len(items))[:ends], *range(len(items))[-ends:]})
    shown = [": ".join(_show(part[place], most, depth) for part in parts) for place in places]
    if len(items) > len(places):
        shown.insert(ends, f"[{len(items) - len(places):,} more]")
    is_nested = pa.types.is_nested(items.type) or arrow_types.is_json(items.type)
    return ("\n" if is_nested else ", ").join(shown)
