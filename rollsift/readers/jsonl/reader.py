"""JSON Lines, or a JSON array. A block's schema is the sample's, widened where it needs that."""

import contextlib
import io
from codecs import BOM_UTF8
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator
from functools import partial
from itertools import chain, filterfalse, islice
from typing import Any

import numpy as np
import pyarrow as pa

from rollsift.data import as_written, columns, fields, messages, schemas, sizes
from rollsift.data.conversion import as_text
from rollsift.data.fields import Path
from rollsift.errors import UserError
from rollsift.readers.jsonl import arrays, nemo_rl, shapes, typed, values
from rollsift.readers.jsonl.shapes import LIST, OBJECT, Shape
from rollsift.readers.reader import Block, Records, SourceFile, complaint
from rollsift.readers.text import PEEK, TextReader
from rollsift.settings.read import ReadSettings

_FURTHEST_LOOK = 16 * sizes.MB  # for a first prompt and response
_PIECE = 1 << 19  # bytes of lines, which stay in a core's cache with their values
_RUN = 256  # lines that share the slow parser, if one of them needs it


class JsonLinesReader(TextReader):
    """Decodes the blocks that fit the schema by its types, and parses the others line by line."""

    def __init__(self, file: SourceFile, settings: ReadSettings) -> None:
        super().__init__(file, settings)
        self._shapes: dict[Path, Shape] = {}
        head = self.head()
        self._rewritten = arrays.needs_rewriting(head)
        self._seekable &= not self._rewritten
        self.is_array = self._rewritten and head.lstrip().startswith(b"[")
        self._is_one_chat = self._is_nemo_rl = False

    def head(self) -> bytes:
        return next(super()._decoded(self.first, self.file.size + PEEK, PEEK), b"")

    def sample(self, size: int, records: int = 1) -> pa.RecordBatch:
        found = super().sample(size, records)
        if self.is_array and _is_one_chat(found):
            self._is_one_chat, self.is_array = True, False
        elif nemo_rl.is_log(found.schema):
            self._is_nemo_rl = True
        else:
            return found
        self.schema = pa.schema([])
        return super().sample(size, records)

    def _decoded(self, start: int, end: int, size: int) -> Iterator[bytes]:
        chunks = super()._decoded(start, end, size)
        chunks = chain([b'{"messages":'], chunks, [b"}"]) if self._is_one_chat else chunks
        return arrays.as_lines(chunks, str(self.file)) if self._rewritten else chunks

    def read(self, start: int, end: int, block_bytes: int) -> Iterator[Block]:
        for data in self.owned(start, end, block_bytes):
            yield self.noting_a_cut(self._parse(partial(_pieces, data)), data)

    def reread(self, start: int, end: int) -> Iterator[Records]:
        for data in self.owned(start, end, sizes.BLOCK):
            lines = list(chain.from_iterable(_pieces(data)))
            yield Records(len(lines), partial(self._parse_some, lines))

    def _parse(self, pieces: Callable[[], Iterable[list[bytes]]]) -> Block:
        """`pieces` gives the lines a few at a time, and afresh with each call."""
        batch = None if self._is_nemo_rl else typed.decode(pieces(), self.schema)
        if batch is not None:
            return Block(batch, {})
        return self._parse_line_by_line(line[:-1] for piece in pieces() for line in piece)

    def _parse_some(self, lines: list[bytes], indexes: np.ndarray) -> Block:
        chosen = [lines[index] for index in indexes.tolist()]
        return self._parse(lambda: [chosen])

    def hold_shapes(self, paths: Collection[Path], size: int) -> int:
        seen: dict[Path, Counter[Shape]] = {path: Counter() for path in paths}
        blocks = records = looked = 0
        for data in self.owned(0, self.ranges()[-1][1], size):
            for line in chain.from_iterable(_pieces(data)):
                records += 1
                with contextlib.suppress(ValueError):
                    row = self._row(line)
                    for path, counts in seen.items():
                        counts[shapes.shape_at(row, path)] += 1
            blocks, looked = blocks + 1, looked + len(data)
            if looked >= _FURTHEST_LOOK or all(any(map(shapes.tells, s)) for s in seen.values()):
                break
        mixed = False
        for path, counts in seen.items():
            self._shapes[path] = usual = shapes.usual(counts)
            mixed |= any(not shapes.agree(shape, usual) for shape in counts)
        if not mixed and blocks == 1:
            return 0
        self.schema = pa.schema([])
        return records

    def hold_containers(self, lists: Collection[Path], objects: Collection[Path]) -> None:
        self._shapes |= dict.fromkeys(lists, (LIST,)) | dict.fromkeys(objects, (OBJECT,))

    def _parse_line_by_line(self, lines: Iterator[bytes]) -> Block:
        rows: list[dict[str, Any]] = []
        malformed: dict[int, str] = {}
        while run := list(islice(lines, _RUN)):
            quick = None if self._is_nemo_rl else values.rows_of(run)
            if quick and all(shapes.all_agree(quick, *each) for each in self._shapes.items()):
                rows += quick
                continue
            for index, line in enumerate(run, len(rows) + len(malformed)):
                try:
                    rows.append(self._row(line))
                except ValueError as fault:
                    malformed[index] = complaint(str(fault), line)
        try:
            found = as_written.from_rows(rows)
            schema = schemas.extend(self.schema, found.schema) if self.schema else found.schema
        except UserError as error:
            raise UserError(f"in {self.file}, {error}") from None
        return Block(schemas.conform(found, schema), malformed)

    def _row(self, line: bytes) -> dict[str, Any]:
        row = values.row_of(line)
        row = nemo_rl.as_rollout(row, self.file.location.name) if self._is_nemo_rl else row
        for path, usual in self._shapes.items():
            shape = shapes.shape_at(row, path)
            if not shapes.agree(shape, usual):
                found, others = map(shapes.describe, (shape, usual))
                name = ".".join(path)
                raise ValueError(f"{name!r} holds {found} where the other rows hold {others}")
        return row


class JsonReader(JsonLinesReader):
    """A .json file, which in a folder may as well be settings, metrics or a picture's sidecar."""

    in_folders = False


def _is_one_chat(rows: pa.RecordBatch) -> bool:
    """Whether an array's items are the turns of one conversation, as mini-swe-agent saves it."""
    names = (*fields.USUAL_NAMES[columns.PROMPT], *fields.USUAL_NAMES[columns.RESPONSE])
    if not {"role", "content"} <= set(rows.schema.names) or fields.find_any(rows.schema, names):
        return False
    return as_text(rows["role"])[0].as_py() in (*messages.INSTRUCTS, messages.USER)


def _pieces(data: bytes) -> Iterator[list[bytes]]:
    """Yields the lines that are not blank, with their line feeds, a few at a time."""
    # BytesIO finds a line's end several times as fast as `split`.
    stream, has_marks = io.BytesIO(data), BOM_UTF8[:1] in data and BOM_UTF8 in data
    while lines := stream.readlines(_PIECE):
        if has_marks:  # files that were concatenated keep theirs
            lines = [line.removeprefix(BOM_UTF8) for line in lines]
        yield list(filterfalse(bytes.isspace, lines))
