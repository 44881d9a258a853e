"""The bytes of a text file as UTF-8, in ranges and blocks of whole lines."""

import codecs
from collections.abc import Iterable, Iterator
from itertools import pairwise

import pyarrow as pa

from rollsift.errors import UserError
from rollsift.transforms.core import sizes
from rollsift.transforms.formats.reader import Reader
from rollsift.transforms.formats.sources import SourceFile

PEEK = 1 << 16
_TO_THE_END = 1 << 62
_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF8: "utf-8",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}

# A lone surrogate is not valid UTF-8 either, so only the row that holds the bad bytes is lost.
_SPOIL = "rollsift.spoil"
codecs.register_error(_SPOIL, lambda error: ("\udc80", error.end))


class TextReader(Reader):
    """Offsets count UTF-8 bytes. Only a file that is stored that way is split into ranges."""

    def __init__(self, file: SourceFile, encoding: str) -> None:
        super().__init__(file, encoding)
        head = next(self._stored(0, _TO_THE_END, 4), b"")
        marked = (name for mark, name in _MARKS.items() if head.startswith(mark))
        self._encoding = next(marked, codecs.lookup(encoding).name)
        self._seekable = self._encoding == "utf-8" and not file.compression
        self.first = len(codecs.BOM_UTF8) if head.startswith(codecs.BOM_UTF8) else 0

    def ranges(self) -> list[tuple[int, int]]:
        if not self._seekable:
            return [(0, _TO_THE_END)]
        parts = max(1, -(-self.file.size // sizes.RANGE))
        cuts = [self.file.size * part // parts for part in range(parts + 1)]
        return list(pairwise(cuts))

    def owned(self, start: int, end: int, size: int) -> Iterator[bytes]:
        """The lines of the records that belong to a range."""
        return self.lines(self._boundary(start), self._boundary(end), size)

    def _boundary(self, offset: int) -> int:
        if offset <= self.first:
            return self.first
        if not self._seekable or offset >= self.file.size:
            return _TO_THE_END
        rest_of_line = next(self.lines(offset - 1, _TO_THE_END, PEEK)).index(b"\n")
        return self.record_start(offset + rest_of_line)

    def record_start(self, line_start: int) -> int:
        """An offset, at or after the start of a line, at which a record is sure to start."""
        return line_start

    def lines(self, start: int, end: int = _TO_THE_END, size: int = PEEK) -> Iterator[bytes]:
        """Blocks of about `size` bytes that each end with a line feed."""
        held: list[bytes] = []
        offset = start
        for chunk in self._decoded(start, end, size):
            cut = chunk.rfind(b"\n") + 1
            if cut:
                block = b"".join([*held, memoryview(chunk)[:cut]])
                held, offset = [], offset + len(block)
                yield block
            held.append(chunk[cut:])
            if not cut and sum(map(len, held)) > sizes.LONGEST_LINE:
                raise UserError(
                    f"{self.file} has a line of over {sizes.LONGEST_LINE // sizes.MB} MB, "
                    f"near byte {offset:,}. Is it a {self.file.format} file?"
                )
        if any(held):
            yield b"".join([*held, b"\n"])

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
        with self.file.place.open() as raw:
            if start:
                raw.seek(start)
            stream = pa.CompressedInputStream(raw, compression) if compression else raw
            try:
                while start < end and (chunk := stream.read(min(size, end - start))):
                    start += len(chunk)
                    yield chunk
            except OSError as error:
                if error.errno or not compression:
                    raise
                raise UserError(
                    f"{self.file} is cut off or is not {compression} data, "
                    f"after {start:,} unpacked bytes: {error}"
                ) from None
