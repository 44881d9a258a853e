"""Lines of JSON as Python's values: many at once by orjson, or one by the standard library."""

import json
import re
from collections.abc import Iterator
from itertools import chain
from typing import Any

import orjson

from rollsift.data import sizes
from rollsift.readers.reader import encoding_fault

_SURROGATE = re.compile(rb"\\u[dD][89a-fA-F]")
# pandas writes NaN for whatever is missing, be it a number, a text or a list.
_DECODER = json.JSONDecoder(parse_constant=lambda word: None if word == "NaN" else float(word))
_ROUNDED = 2.0**63  # from here on, orjson may have made a float of an integer


def rows_of(lines: list[bytes]) -> list[dict[str, Any]] | None:
    """Parses many lines at once, or returns None unless `row_of` is sure to give the same."""
    try:
        rows = list(map(orjson.loads, lines))
    except orjson.JSONDecodeError:
        return None
    if set(map(type, rows)) != {dict} or max(map(len, rows)) > sizes.MOST_COLUMNS:
        return None
    for depth, level in enumerate(_levels(rows)):
        if depth >= sizes.DEEPEST or max(map(abs, _only(float, level)), default=0) >= _ROUNDED:
            return None
    return rows


def row_of(line: bytes) -> dict[str, Any]:
    """Parses one line, or raises a ValueError that says what is wrong with it."""
    try:
        row = _DECODER.decode(line.decode())
        if line.count(b"[") + line.count(b"{") > sizes.DEEPEST and depth_of(row) > sizes.DEEPEST:
            raise RecursionError
        if _SURROGATE.search(line):
            json.dumps(row, ensure_ascii=False).encode()
    except UnicodeDecodeError:
        raise ValueError(encoding_fault(line)) from None
    except UnicodeEncodeError:
        raise ValueError("half of a surrogate pair, which is not text") from None
    except json.JSONDecodeError as error:
        raise ValueError(f"not JSON at column {error.colno} ({error.msg})") from None
    except RecursionError:
        raise ValueError(f"nested more than {sizes.DEEPEST} deep") from None
    if not isinstance(row, dict):
        raise ValueError("not a JSON object")
    if len(row) > sizes.MOST_COLUMNS:
        raise ValueError(f"{len(row):,} keys, and the limit is {sizes.MOST_COLUMNS:,} columns")
    return row


def depth_of(value: Any) -> int:
    return sum(1 for _ in _levels([value]))


def _levels(values: list[Any]) -> Iterator[list[Any]]:
    """Yields what these lists and objects hold, then what those among that hold, and so on."""
    while inner := [*map(dict.values, _only(dict, values)), *_only(list, values)]:
        yield (values := list(chain.from_iterable(inner)))


def _only(kind: type, values: list[Any]) -> list[Any]:
    return [value for value in values if type(value) is kind]
