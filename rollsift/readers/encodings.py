"""Tells from the first bytes of a text file how it is encoded."""

import codecs
import contextlib
import re

_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF8: "utf-8",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}
_NOT_TEXT = {
    b"\x1f\x8b\x08": "gzip data. Add .gz to its name",
    b"\x28\xb5\x2f\xfd": "zstd data. Add .zst to its name",
    b"PAR1\x15": "a Parquet file. Give it the extension .parquet",
    b"PK\x03\x04": "a zip archive or a workbook. Unpack it, or save it as CSV",
    b"version https://git-lfs": "a Git LFS pointer. Fetch its data with git lfs pull",
}
_HIGH_RUN = re.compile(rb"[\x80-\xff]+")
_RARE_IN_THE_WEST = re.compile(rb"[\x81\x83\x8d\x8f\x90\x9d\xfe\xff]")


def not_text(head: bytes) -> str | None:
    return next((what for magic, what in _NOT_TEXT.items() if head.startswith(magic)), None)


def marked(head: bytes) -> str | None:
    return next((name for mark, name in _MARKS.items() if head.startswith(mark)), None)


def unmarked_utf16(head: bytes) -> str | None:
    """Names and punctuation are ASCII, so in UTF-16 every other byte of them is zero."""
    start = head[:64]
    even, odd = start[0::2].count(0), start[1::2].count(0)
    if min(even, odd) or 4 * max(even, odd) <= len(start):
        return None
    return "utf-16-be" if even else "utf-16-le"


def shows_utf8(head: bytes) -> bool:
    """Other encodings give a valid UTF-8 line beyond ASCII only by rare chance."""
    return any(not line.isascii() and _is_utf8(line) for line in head.splitlines())


def shows_windows_1252(head: bytes) -> bool:
    """Western text has an accent or a curly quote here and there. Other scripts come in runs."""
    with contextlib.suppress(UnicodeDecodeError):
        codecs.getincrementaldecoder("utf-8")().decode(head)  # lets the last letter be cut off
        return False
    runs = _HIGH_RUN.findall(head)
    lone = sum(len(run) == 1 for run in runs)
    return 2 * lone > len(runs) and not _RARE_IN_THE_WEST.search(head) and not shows_utf8(head)


def from_windows_1252(lines: bytes) -> bytes:
    """Line by line, so that UTF-8 further on in the file is not garbled."""
    return lines if _is_utf8(lines) else b"".join(map(_recode, lines.splitlines(keepends=True)))


def _recode(line: bytes) -> bytes:
    try:
        return line if _is_utf8(line) else line.decode("cp1252").encode()
    except UnicodeDecodeError:
        return line


def _is_utf8(data: bytes) -> bool:
    try:
        data.decode()
    except UnicodeDecodeError:
        return False
    return True
