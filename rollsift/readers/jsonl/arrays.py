"""Rewrites a JSON array, or indented objects, as one value to a line, without holding the file."""

import re
from collections.abc import Iterable, Iterator

import numpy as np

from rollsift.errors import UserError

_NOT_LINES = re.compile(rb"\s*(\[\s*(\{|\]\s*\Z)|\{\s*\n\s*\"|[^\n]*\}\r\{)")
_INDENT = re.compile(rb"\n\s+")
_QUOTE, _COMMA, _ARRAY, _LF, _CR, _TAB = b'",[\n\r\t'
_MATTERS = np.isin(np.arange(256), list(b'",[]{}'))
_STEP = np.zeros(256, np.int8)
_STEP[list(b"[{")], _STEP[list(b"]}")] = 1, -1


def needs_rewriting(head: bytes) -> bool:
    return bool(_NOT_LINES.match(head))


def as_lines(chunks: Iterable[bytes], file: str) -> Iterator[bytes]:
    depth, quoted, in_array, escape = 0, False, False, b""
    for chunk in chunks:
        chunk = escape + chunk
        plain = chunk.replace(b"\\\\", b"__").replace(b'\\"', b"__")
        escape = b"\\" if plain.endswith(b"\\") else b""
        codes = np.frombuffer(plain, np.uint8, len(plain) - len(escape))
        at = np.flatnonzero(_MATTERS[codes])
        quotes = np.cumsum(np.append(quoted, codes[at] == _QUOTE)) % 2
        at = at[(quotes[1:] == 0) & (codes[at] != _QUOTE)]
        marks = codes[at]
        depths = np.cumsum(np.append(depth, _STEP[marks]))
        opens, closes = (
            (depths[:-1] == 0) & (depths[1:] == 1),
            (depths[:-1] == 1) & (depths[1:] == 0),
        )
        # For each mark, whether the outermost value around it is an array.
        arrays = np.append(in_array, marks[opens] == _ARRAY)
        outer = arrays[np.cumsum(opens)]
        depth, quoted, in_array = depths[-1], quotes[-1], arrays[-1]

        out = np.frombuffer(chunk, np.uint8, len(codes)).copy()
        out[(out == _LF) | (out == _CR)] = _TAB  # as free between values, and as wrong inside text
        between = (marks == _COMMA) & (depths[1:] == 1)
        out[at[outer & (opens | closes | between)]] = _LF
        yield _INDENT.sub(b"\n", np.insert(out, at[closes & ~outer] + 1, _LF).tobytes())
    if depth or quoted:
        raise UserError(
            f"{file} ends inside its JSON. It is cut off, or a quote or bracket is out of place"
        )
