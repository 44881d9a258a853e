"""The bytes of a text file as UTF-8, in ranges and blocks of whole lines."""

import codecs
from collections.abc import Iterable, Iterator
from itertools import pairwise
from typing import IO, ClassVar

import pyarrow as pa

from rollsift.data import sizes
from rollsift.errors import UserError
from rollsift.readers import charsets
from rollsift.readers.reader import Block, Reader, SourceFile
from rollsift.settings.read import ReadSettings

PEEK = 1 << 16
_HEAD = 1 << 18  # from which the encoding is told
_TO_THE_END = 1 << 62
_NOT_TEXT = {
    b"\x1f\x8b\x08": "gzip data. Add .gz to its name",
    b"\x28\xb5\x2f\xfd": "zstd data. Add .zst to its name",
    b"PAR1\x15": "a Parquet file. Give it the extension .parquet",
    b"PK\x03\x04": "a zip archive or a workbook. Unpack it, or save it as CSV",
    b"version https://git-lfs": "a Git LFS pointer. Fetch its data with git lfs pull",
}

# A lone surrogate is not valid UTF-8 either, so only the row that holds the bad bytes is lost.
_SPOIL = "rollsift.spoil"
codecs.register_error(_SPOIL, lambda error: ("\udc80", error.end))


class _Unended(bytes):
    """A last line that had no line feed of its own."""


class _TooLong(bytes):
    """Stands for a line beyond the limit. No format takes it for a row."""


class TextReader(Reader):
    """The base of the readers of text files.

    Offsets count UTF-8 bytes. Only a file that is stored that way is split into ranges.
    """

    unpacks = True
    rows_are_lines: ClassVar[bool] = True  # so that one can be skipped unread

    def __init__(self, file: SourceFile, settings: ReadSettings) -> None:
        super().__init__(file, settings)
        head = next(self._stored(0, _TO_THE_END, _HEAD), b"")
        if what := next(
            (what for magic, what in _NOT_TEXT.items() if head.startswith(magic)), None
        ):
            raise UserError(f"{file} is {what}")
        named = codecs.lookup(settings.encoding).name
        marked = head.startswith(
            (codecs.BOM_UTF8, codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE, codecs.BOM_UTF32_BE)
        )
        found = charsets.detect(head) if marked or named == "utf-8" else named
        # Such a file is recoded line by line, so it is still split into ranges.
        self._western = found == "cp1252" and named == "utf-8"
        self._encoding = "utf-8" if self._western else found
        if self._western:
            self.warnings.append("not UTF-8, so read as Windows-1252. --encoding names another")
        elif not found.startswith("utf") and charsets.holds_utf8(head):
            self.warnings.append(f"read as {found}, as --encoding says, but it looks UTF-8")
        self._seekable = self._encoding == "utf-8" and not file.compression
        self.first = len(codecs.BOM_UTF8) if head.startswith(codecs.BOM_UTF8) else 0

    def ranges(self) -> list[tuple[int, int]]:
        if not self._seekable:
            return [(0, _TO_THE_END)]
        parts = max(1, -(-self.file.size // sizes.RANGE))
        cuts = [self.file.size * part // parts for part in range(parts + 1)]
        return list(pairwise(cuts))

    def can_reread(self) -> bool:
        return self._seekable

    def owned(self, start: int, end: int, size: int) -> Iterator[bytes]:
        """Yields the lines of the records that belong to a range."""
        if (first := self._boundary(start)) == _TO_THE_END:
            return iter(())
        return map(self.recoded, self.lines(first, self._boundary(end), size))

    def recoded(self, lines: bytes) -> bytes:
        return type(lines)(charsets.from_windows_1252(lines)) if self._western else lines

    def noting_a_cut(self, block: Block, lines: bytes) -> Block:
        """Adds to a block that its last line is too long or cut off, if it is.

        `lines` are the last that went into the block.
        """
        if isinstance(lines, _TooLong):
            return Block(block.batch[:0], {0: self._too_long()})
        if not (isinstance(lines, _Unended) and block.malformed):
            return block
        cut = f"{self.file}: it ends in the middle of a row, so it may be cut off."
        return block._replace(warnings={*block.warnings, cut})

    def _too_long(self, where: str = "") -> str:
        return (
            f"a line of over {sizes.LONGEST_LINE // sizes.MB} MB, the limit for a row{where}. "
            f"Is it a {self.file.format} file?"
        )

    def _boundary(self, offset: int) -> int:
        if offset <= self.first:
            return self.first
        if not self._seekable or offset >= self.file.size:
            return _TO_THE_END
        for chunk in self._stored(offset - 1, _TO_THE_END, PEEK):
            if (rest_of_line := chunk.find(b"\n")) >= 0:
                return self.record_start(offset + rest_of_line)
            offset += len(chunk)
        return _TO_THE_END

    def record_start(self, line_start: int) -> int:
        """Returns an offset, at or after a line's start, at which a record is sure to start."""
        return line_start

    def lines(self, start: int, end: int = _TO_THE_END, size: int = PEEK) -> Iterator[bytes]:
        """Yields blocks of about `size` bytes that each end with a line feed."""
        held: list[bytes] = []
        offset, length = start, 0
        for chunk in self._decoded(start, end, size):
            first = chunk.find(b"\n")
            if length + (first if first >= 0 else len(chunk)) > sizes.LONGEST_LINE:
                if not self.rows_are_lines:
                    raise UserError(f"{self.file} has {self._too_long(f', near byte {offset:,}')}")
                held.clear()
                if first < 0:
                    length += len(chunk)
                    continue
                yield _TooLong(b"\xff\n")
                chunk, length = chunk[first + 1 :], 0
            cut = chunk.rfind(b"\n") + 1
            if cut:
                is_whole = not length and cut == len(chunk)
                block = chunk if is_whole else b"".join([*held, memoryview(chunk)[:cut]])
                held, offset, length = [], offset + len(block), 0
                yield block
            held.append(chunk[cut:])
            length += len(chunk) - cut
        if length > sizes.LONGEST_LINE:
            yield _TooLong(b"\xff\n")
        elif length:
            yield _Unended(b"".join([*held, b"\n"]))

    def _decoded(self, start: int, end: int, size: int) -> Iterator[bytes]:
        if self._seekable:
            yield from self._stored(start, end, size)
            return
        chunks = self._stored(0, _TO_THE_END, size)
        for chunk in chunks if self._encoding == "utf-8" else self._transcode(chunks):
            yield chunk[start:]
            start = max(0, start - len(chunk))

    def _transcode(self, chunks: Iterable[bytes]) -> Iterator[bytes]:
        try:
            for text in codecs.iterdecode(chunks, self._encoding, _SPOIL):
                yield text.encode(errors="surrogatepass")
        except UnicodeError as error:
            raise UserError(f"{self.file} is not {self._encoding} text: {error}") from None

    def _stored(self, start: int, end: int, size: int) -> Iterator[bytes]:
        compression = self.file.compression if self.file.size else None
        looks_ahead = size > sizes.SAMPLE and self.file.location.is_local and not compression
        with self.file.open() as raw:
            if start:
                raw.seek(start)
            stream = pa.CompressedInputStream(raw, compression) if compression else raw
            try:
                while start < end:
                    ahead = _to_line_end(raw, size) if looks_ahead else size
                    if not (chunk := stream.read(min(ahead, end - start))):
                        break
                    start += len(chunk)
                    yield chunk
            except OSError as error:
                if error.errno or not compression:
                    raise
                fault = f"is damaged, or is not {compression} data: {error}"
                if "Truncated" in str(error):
                    fault = f"is cut off: its {self.file.size:,} bytes end inside the {compression}"
                    fault += " data. Copy or download it again"
                raise UserError(f"{self.file} {fault}") from None


def _to_line_end(file: IO[bytes], size: int) -> int:
    """Returns `size`, raised to reach the end of a line.

    A block that ends with a line need not be copied.
    """
    start = file.tell()
    file.seek(start + size)
    size += len(file.readline(PEEK))
    file.seek(start)
    return size
