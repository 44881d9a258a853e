"""Finds the header of a table, and with it the delimiter."""

import re
from collections.abc import Collection
from typing import NamedTuple

from rollsift.data.fields import normalise
from rollsift.readers.csv.grammar import Grammar, unquote

_DELIMITERS = (b",", b";", b"\t", b"|")
_EXCELS_HINT = re.compile(rb'"?sep=([,;\t|])"?[\r\n]+')
_MOST_TITLES = 30
_NUMBER = re.compile(r"-?[\d.,]+")


class Dialect(NamedTuple):
    """How a CSV file is written, and where its header is."""

    grammar: Grammar
    start: int  # of the header
    titles: list[bytes]  # the lines above it that hold anything


class _Line(NamedTuple):
    """One of a file's first lines, as it reads with one delimiter."""

    start: int
    text: bytes
    delimiter: bytes
    cells: list[str]
    known: bool  # a cell is the name of a field

    @property
    def filled(self) -> int:
        return sum(map(bool, self.cells))


def find_dialect(head: bytes, usual: bytes, names: Collection[str]) -> Dialect:
    """Finds the delimiter and the header.

    `head` ends with a line feed, and `names` are those of the columns that the run may use.
    """
    hint = _EXCELS_HINT.match(head)
    delimiters = [hint[1]] if hint else sorted(_DELIMITERS, key=lambda mark: mark != usual)
    grammars = [Grammar(delimiter) for delimiter in delimiters]
    lines: list[_Line] = []
    start = hint.end() if hint else 0
    while start < len(head) and len(lines) <= _MOST_TITLES:
        readings = (_read(head, start, grammar, names) for grammar in grammars)
        line = max(readings, key=lambda line: (line.known, len(line.cells)))
        start += len(line.text)
        if line.text.strip(b" \r\n" + line.delimiter):
            lines.append(line)
    if not lines:
        return Dialect(grammars[0], start, [])
    index = _header_among(lines)
    header, delimiter = lines[index], lines[index].delimiter
    padded = _is_padded(head, header.start, delimiter)
    return Dialect(Grammar(delimiter, padded), header.start, [line.text for line in lines[:index]])


def _read(head: bytes, start: int, grammar: Grammar, names: Collection[str]) -> _Line:
    end, in_order = grammar.step(head, start, True)
    text = head[start:end]
    found = grammar.fields(text) if in_order else ()
    cells = [normalise(unquote(cell.strip()).decode(errors="replace")) for cell in found]
    return _Line(start, text, grammar.delimiter, cells, any(cell in names for cell in cells))


def _header_among(lines: list[_Line]) -> int:
    """Returns the first line that names a field, if those above fill fewer cells, as titles do."""
    found, fullest = None, 0
    for index, line in enumerate(lines):
        words = not index or not any(map(_NUMBER.fullmatch, line.cells))
        comment = line.text.startswith(b"# ")
        if line.known and words and line.filled > fullest:
            if not comment and (line.filled > 1 or len(line.cells) == 1):
                return index
            # "Prompts,,," may yet turn out to be a title.
            found = index if found is None else found
        fullest = fullest if comment else max(fullest, line.filled)
    return found or 0


def _is_padded(head: bytes, start: int, delimiter: bytes) -> bool:
    """Returns whether the header and the first row put a space before each unquoted value."""
    grammar, seen = Grammar(delimiter, padded=True), 0
    while start < len(head) and seen < 2:
        end, in_order = grammar.step(head, start, True)
        record, start = head[start:end].rstrip(b"\r\n"), end
        if not record:
            continue
        cells = list(grammar.fields(record)) if in_order else []
        spaces = len(record) - len(delimiter.join(cells))
        bare = sum(bool(cell) and not cell.startswith(b'"') for cell in cells[1:])
        if not cells or spaces < max(1, bare):
            return False
        seen += 1
    return seen == 2
