"""CSV and TSV. Every column is read as text; the writer gives it a type once all are seen."""

import contextlib
from collections.abc import Callable, Iterator
from typing import TypeVar

import pyarrow as pa

from rollsift.errors import UserError
from rollsift.transforms.core import columns, sizes
from rollsift.transforms.formats.csv_columns import cut_columns
from rollsift.transforms.formats.csv_grammar import Grammar, Unfinished
from rollsift.transforms.formats.reader import Block, complaint, distinct_names, encoding_fault
from rollsift.transforms.formats.sources import SourceFile
from rollsift.transforms.formats.text_reader import TextReader

T = TypeVar("T")
_GRAMMARS = {".csv": Grammar(b","), ".tsv": Grammar(b"\t")}
_BAD_QUOTE = "a quote that is not closed, or is followed by more text"


class CsvReader(TextReader):
    strips_prompts = True

    def __init__(self, file: SourceFile, encoding: str) -> None:
        super().__init__(file, encoding)
        header = self._look_ahead(self.first, self._header)
        self.first += len(header)
        header = header.lstrip(b"\r\n")
        if fault := encoding_fault(header):
            raise UserError(f"the header of {file} has {complaint(fault, header[:200])}")
        names = [_unquote(name).strip() for name in self._grammar.fields(header)] if header else []
        marks = {columns.UNTYPED: b""}
        self.schema = pa.schema(
            pa.field(n, pa.string(), metadata=marks) for n in distinct_names(names)
        )

    @property
    def _grammar(self) -> Grammar:
        return _GRAMMARS[self.file.format]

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
        rest = b""
        for data in self.owned(start, end, block_bytes):
            block, rest = self._parse(rest + data, final=False)
            yield block
        if rest:
            yield self._parse(rest, final=True)[0]

    def _parse(self, data: bytes, final: bool) -> tuple[Block, bytes]:
        """The whole records, and what is left over."""
        if not final and len(data) <= sizes.LONGEST_QUOTED_ROW and (found := self._cut(data)):
            return Block(found[0], {}), data[found[1] :]
        good: list[bytes] = []
        malformed: dict[int, str] = {}
        start = 0
        with contextlib.suppress(Unfinished):
            while start < len(data):
                end, in_order = self._grammar.step(data, start, final)
                record, start = data[start:end], end
                if not record.rstrip(b"\r\n"):
                    continue
                fields = list(self._grammar.fields(record)) if in_order else []
                if fault := self._fault(record, len(fields)):
                    malformed[len(good) + len(malformed)] = complaint(fault, record)
                else:
                    good.append(self._grammar.delimiter.join(map(_quote_stray_quotes, fields)))
        repaired = self._cut(b"\n".join(good) + b"\n")
        assert repaired
        return Block(repaired[0], malformed), data[start:]

    def _cut(self, data: bytes) -> tuple[pa.RecordBatch, int] | None:
        found = cut_columns(data, self._grammar.delimiter[0], len(self.schema))
        return found and (pa.RecordBatch.from_arrays(found[0], schema=self.schema), found[1])

    def _fault(self, record: bytes, found: int) -> str | None:
        if not found:
            return _BAD_QUOTE
        if found != len(self.schema):
            return f"{found} field{'s' * (found != 1)} where the header has {len(self.schema)}"
        return encoding_fault(record)


def _quote_stray_quotes(field: bytes) -> bytes:
    return b'"%b"' % field.replace(b'"', b'""') if field.find(b'"') > 0 else field


def _unquote(field: bytes) -> str:
    return (field[1:-1].replace(b'""', b'"') if field.startswith(b'"') else field).decode()
