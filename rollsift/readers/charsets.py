"""Tells from the first bytes of a text file how it is encoded."""

import codecs
import contextlib
import json
import re

from charset_normalizer import from_bytes

_WIDE = ["utf_8", "utf_16", "utf_16_le", "utf_16_be", "utf_32"]


def detect(head: bytes) -> str:
    """Returns the encoding: UTF-8, -16, -32 or Windows-1252.

    Anything else is UTF-8 with malformed rows.
    """
    possible = _WIDE if b"\0" in head[:64] else ["utf_8", *["cp1252"] * _may_be_western(head)]
    # With a threshold, the library takes LaTeX, curly quotes and Finnish for a wrong encoding.
    found = from_bytes(head, cp_isolation=possible, threshold=float("inf")).best()
    # The standard library goes by a byte-order mark, and so also names a damaged file.
    name = found.encoding if found else json.detect_encoding(head)
    return codecs.lookup(name).name.removesuffix("-sig")


def _may_be_western(head: bytes) -> bool:
    """Returns whether the bytes beyond ASCII look like Western accents.

    Nearly any bytes are valid Windows-1252, which would garble Cyrillic or damaged UTF-8. Western
    text has an accent or a curly quote here and there. Other scripts come in runs.
    """
    if holds_utf8(head) or re.search(rb"[\x83\xfe\xff]|\A[\0-\x7f]*[\xc2-\xf4]\Z", head):
        return False
    runs = re.findall(rb"[\x80-\xff]+", head)
    return 2 * sum(len(run) == 1 for run in runs) > len(runs)


def holds_utf8(head: bytes) -> bool:
    """Returns whether a line beyond ASCII is valid UTF-8, as in other encodings it rarely is."""
    return any(not line.isascii() and _is_utf8(line) for line in head.splitlines())


def from_windows_1252(lines: bytes) -> bytes:
    """Recodes to UTF-8 line by line, so that UTF-8 further on in the file is not garbled."""
    return lines if _is_utf8(lines) else b"".join(map(_recode, lines.splitlines(keepends=True)))


def _recode(line: bytes) -> bytes:
    with contextlib.suppress(UnicodeDecodeError):
        return line if _is_utf8(line) else line.decode("cp1252").encode()
    return line


def _is_utf8(data: bytes) -> bool:
    try:
        data.decode()
    except UnicodeDecodeError:
        return False
    return True
