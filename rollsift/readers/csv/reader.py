"""CSV and TSV. Every column is read as text; the writer gives it a type once all are seen."""

import contextlib
from collections.abc import Callable, Collection, Iterator, Sequence
from typing import TypeVar

import numpy as np
import pyarrow as pa

from rollsift.curation.bounds import Bound
from rollsift.data import as_written, columns, sizes
from rollsift.data.fields import Path
from rollsift.errors import UserError
from rollsift.readers.csv import cleaning
from rollsift.readers.csv.cutting import EVERY_ROW, Cells, cut_cells
from rollsift.readers.csv.dialect import find_dialect
from rollsift.readers.csv.grammar import Unfinished, unquote
from rollsift.readers.csv.screening import Screen, refilled
from rollsift.readers.layout import names_in_use
from rollsift.readers.reader import Block, SourceFile, complaint, encoding_fault
from rollsift.readers.text import PEEK, TextReader
from rollsift.settings.read import ReadSettings

T = TypeVar("T")
_DELIMITERS = {".csv": b",", ".tsv": b"\t"}
_BAD_QUOTE = "a quote that is not closed, or is followed by more text"


class CsvReader(TextReader):
    """Tells the delimiter, the header and the decimal mark from the head of the file."""

    strips_prompts = True
    rows_are_lines = False

    def __init__(self, file: SourceFile, settings: ReadSettings) -> None:
        super().__init__(file, settings)
        dialect = find_dialect(self._head(), _DELIMITERS[file.format], names_in_use(settings))
        self._grammar = dialect.grammar
        if dialect.titles:
            title = self.recoded(dialect.titles[0]).decode(errors="replace").strip()
            self.warnings.append(f"the lines above the header were skipped, from {title[:80]!r} on")
        if self._grammar.padded:
            self.warnings.append("the space after each delimiter was not taken as part of a value")
        self.first += dialect.start
        header = self._look_ahead(self.first, self._header)
        self.first += len(header)
        header = self.recoded(header.lstrip(b"\r\n"))
        if fault := encoding_fault(header):
            raise UserError(f"the header of {file} has {complaint(fault, header[:200])}")
        cells = self._grammar.fields(header) if header else ()
        self._names = [unquote(cell).decode().strip() for cell in cells]
        as_written.check_width(self._names)
        marks = {columns.UNTYPED: b""}
        self.schema = pa.schema(
            pa.field(n, pa.string(), metadata=marks) for n in self.distinct_names(self._names)
        )
        self._screen: Screen | None = None
        self._decimal_commas: list[str] = []
        if self._names and self._grammar.delimiter != b",":  # there, "3,7" is more likely a pair
            block = self._parse(self.recoded(self._head()), final=True)[0]
            rows = self._cleaned(block, b"").batch
            semicolons = self._grammar.delimiter == b";"
            self._decimal_commas = cleaning.columns_with_decimal_commas(rows, semicolons)

    def _head(self) -> bytes:
        """Returns the next lines, enough to tell the file's dialect from."""
        head = b""
        for lines in self.lines(self.first):
            head += lines
            if len(head) >= PEEK // 2 and head.count(b"\n") > 1:
                break
        return head

    def hold_text(self, paths: Collection[Path]) -> None:
        self._decimal_commas = [name for name in self._decimal_commas if (name,) not in paths]

    def screen(self, bounds: Sequence[Bound], surveyed: Sequence[Path], prompt: Path) -> None:
        if not self._decimal_commas:  # of which any row may have to warn
            self._screen = Screen.of(self.schema, self._names, bounds, surveyed, prompt[0])

    def _header(self, data: bytes, final: bool) -> bytes:
        start = len(data) - len(data.lstrip(b"\r\n"))
        if start == len(data):
            if final:
                return data
            raise Unfinished
        end, in_order = self._grammar.step(data, start, final)
        if not in_order:
            raise UserError(
                f"the header of {self.file} has {complaint(_BAD_QUOTE, data[start:end][:200])}"
            )
        return data[:end]

    def record_start(self, line_start: int) -> int:
        return line_start + self._look_ahead(line_start, self._grammar.sure_start)

    def _look_ahead(self, start: int, decide: Callable[[bytes, bool], T]) -> T:
        """Reads on from an offset until there is enough data for the decision."""
        data, tried = bytearray(), 0
        for block in self.lines(start):
            data += block
            if len(data) >= 4 * tried:
                tried = len(data)
                with contextlib.suppress(Unfinished):
                    return decide(bytes(data), False)
        return decide(bytes(data), True)

    def read(self, start: int, end: int, block_bytes: int) -> Iterator[Block]:
        return refilled(self._blocks(start, end, block_bytes), block_bytes)

    def _blocks(self, start: int, end: int, block_bytes: int) -> Iterator[Block]:
        rest = data = b""
        for data in self.owned(start, end, block_bytes):
            block, rest = self._parse(rest + data, final=False)
            yield self._cleaned(block, data)
        if rest:
            yield self._cleaned(self._parse(rest, final=True)[0], data)

    def _cleaned(self, block: Block, lines: bytes) -> Block:
        block = cleaning.without_non_rows(block, self._names, str(self.file))
        block = cleaning.with_decimal_points(block, self._decimal_commas)
        return self.noting_a_cut(block, lines)

    def _parse(self, data: bytes, final: bool) -> tuple[Block, bytes]:
        """Returns the whole records, and what is left over."""
        plain = not final and not self._grammar.padded and len(data) <= sizes.LONGEST_QUOTED_ROW
        if plain and (cells := self._cut(data)):
            return self._screened(cells), data[cells.length :]
        good: list[bytes] = []
        malformed: dict[int, str] = {}
        blank = b" \t\r\n" + self._grammar.delimiter
        start = 0
        with contextlib.suppress(Unfinished):
            while start < len(data):
                end, in_order = self._grammar.step(data, start, final)
                record, start = data[start:end], end
                fields = list(self._grammar.fields(record)) if in_order else []
                fault = self._fault(record, len(fields))
                if not record.rstrip(blank if fault else b"\r\n"):
                    continue
                if fault:
                    malformed[len(good) + len(malformed)] = complaint(fault, record)
                else:
                    good.append(self._grammar.delimiter.join(map(_quote_stray_quotes, fields)))
        repaired = self._cut(b"\n".join(good) + b"\n")
        assert repaired
        return Block(self._batch(repaired), malformed), data[start:]

    def _cut(self, data: bytes) -> Cells | None:
        return cut_cells(data, self._grammar.delimiter[0], len(self.schema))

    def _screened(self, cells: Cells) -> Block:
        if not (self._screen and (outside := self._screen.outside(cells))):
            return Block(self._batch(cells), {})
        rows = np.delete(np.arange(len(cells.starts)), outside.indexes)
        return Block(self._batch(cells, rows), {}, outside=outside)

    def _batch(self, cells: Cells, rows: np.ndarray | slice = EVERY_ROW) -> pa.RecordBatch:
        arrays = [cells.text(column, rows) for column in range(len(self.schema))]
        return pa.RecordBatch.from_arrays(arrays, schema=self.schema)

    def _fault(self, record: bytes, found: int) -> str | None:
        if not found:
            return _BAD_QUOTE
        if found != len(self.schema):
            return f"{found} field{'s' * (found != 1)} where the header has {len(self.schema)}"
        return encoding_fault(record)


def _quote_stray_quotes(field: bytes) -> bytes:
    return b'"%b"' % field.replace(b'"', b'""') if field.find(b'"') > 0 else field
