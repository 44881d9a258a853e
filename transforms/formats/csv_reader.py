"""CSV and TSV. Every column is read as text; the writer gives it a type once all are seen."""

import codecs
import contextlib
from collections.abc import Callable, Iterator
from typing import TypeVar

import pyarrow as pa
import pyarrow.csv

from rollsift.errors import UserError
from rollsift.transforms.core import columns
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
        # Arrow is lenient: it would run two rows together at an unclosed quote, and say nothing.
        end = 0 if final or data.startswith(codecs.BOM_UTF8) else self._grammar.plain_prefix(data)
        if end:
            with contextlib.suppress(pa.ArrowInvalid):
                return Block(self._arrow(memoryview(data)[:end]), {}), data[end:]
        return self._parse_record_by_record(data, final)

    def _parse_record_by_record(self, data: bytes, final: bool) -> tuple[Block, bytes]:
        good: list[bytes] = []
        malformed: dict[int, str] = {}
        start = 0
        with contextlib.suppress(Unfinished):
            while start < len(data):
                end, in_order = self._grammar.step(data, start, final)
                record, start = data[start:end], end
                if not record.rstrip(b"\r\n"):
                    continue
                if fault := self._fault(record) if in_order else _BAD_QUOTE:
                    malformed[len(good) + len(malformed)] = complaint(fault, record)
                else:
                    good.append(record)
        # The blank line keeps Arrow from taking the first bytes for a byte-order mark.
        return Block(self._arrow(b"".join([b"\n", *good])), malformed), data[start:]

    def _fault(self, record: bytes) -> str | None:
        found, wanted = sum(1 for _ in self._grammar.fields(record)), len(self.schema)
        if found != wanted:
            return f"{found} field{'s' * (found != 1)} where the header has {wanted}"
        return encoding_fault(record)

    def _arrow(self, data: bytes | memoryview) -> pa.RecordBatch:
        table = pyarrow.csv.read_csv(
            pa.BufferReader(data),
            pyarrow.csv.ReadOptions(
                use_threads=False, block_size=len(data) + 1, column_names=self.schema.names
            ),
            pyarrow.csv.ParseOptions(
                delimiter=self._grammar.delimiter.decode(), newlines_in_values=True
            ),
            pyarrow.csv.ConvertOptions(column_types=self.schema),
        )
        return pa.RecordBatch.from_arrays(columns.one_batch(table).columns, schema=self.schema)


def _unquote(field: bytes) -> str:
    return (field[1:-1].replace(b'""', b'"') if field.startswith(b'"') else field).decode()
