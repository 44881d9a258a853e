"""Where the records of a CSV file start and end.

A quote opens a field only at the field's start, so `5" tall` is plain text. A quoted field must
close right before a delimiter or a line's end. Where it does not, the record's first line is
malformed and the next line starts afresh, so one unclosed quote costs one row.
"""

import re
from collections.abc import Iterator

from rollsift.data import sizes

_LINE = re.compile(rb"[^\r\n]*+(?:\r\n?|\n)")


class Unfinished(Exception):
    """More of the file is needed to tell where the record ends."""


def unquote(field: bytes) -> bytes:
    return field[1:-1].replace(b'""', b'"') if field.startswith(b'"') else field


class Grammar:
    """The patterns of CSV with one delimiter. Its methods take data that ends with a line feed."""

    def __init__(self, delimiter: bytes, padded: bool = False) -> None:
        """Compiles the patterns. `padded` says that a space after a delimiter belongs to it."""
        self.delimiter, self.padded = delimiter, padded
        mark = re.escape(delimiter)
        gap = mark + b" ?+" * padded
        inside = rb'[^"]*+(?:""[^"]*+)*+'
        field = rb'(?:"%b"|(?!")[^%b\r\n]*+)' % (inside, mark)
        # The second way to end: inside a quote that the data leaves open.
        rest = rb'(?:%b%b)*+(?:\r\n?|\n|(?P<open>%b"%b\Z))' % (gap, field, gap, inside)
        tail = rb'%b(?:"%b|(?P<still>\Z))' % (inside, rest)
        self._field = re.compile(rb"(%b)(?:%b|[\r\n])" % (field, gap))
        self._record = re.compile(
            rb'"%b|(?!")[^%b\r\n]*+%b' % (tail, mark, rest.replace(b"open", b"opened"))
        )
        self._tail = re.compile(tail)

    def _end(self, pattern: re.Pattern[bytes], data: bytes, start: int, final: bool) -> int | None:
        limit = start + sizes.LONGEST_QUOTED_ROW
        found = pattern.match(data, start, max(limit, data.find(b"\n", start) + 1))
        if found and not found.lastgroup:
            return found.end()
        if found and not final and len(data) < limit:
            raise Unfinished
        return None

    def step(self, data: bytes, start: int, final: bool) -> tuple[int, bool]:
        """Returns the end of the record that starts here, and whether its quotes are in order."""
        end = self._end(self._record, data, start, final)
        if end is not None:
            return end, True
        line = _LINE.match(data, start)
        assert line
        return line.end(), False

    def fields(self, record: bytes) -> Iterator[bytes]:
        """Yields the fields, still quoted, of a record whose quotes are in order."""
        return (found[1] for found in self._field.finditer(record.rstrip(b"\r\n") + b"\n"))

    def sure_start(self, data: bytes, final: bool) -> int:
        """Returns an offset at which a record starts, given only that the data starts with a line.

        That line begins a record, or lies in a quoted field. Both readings are followed until
        they meet, which in real files is within a row or two.
        """
        behind, ahead = 0, self._end(self._tail, data, 0, final) or 0
        while behind != ahead:
            behind, ahead = sorted((self.step(data, behind, final)[0], ahead))
        return behind
