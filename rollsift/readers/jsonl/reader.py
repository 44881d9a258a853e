"""JSON Lines, or a JSON array. A block's schema is the sample's, widened where it needs that."""

import contextlib
import io
from codecs import BOM_UTF8
from collections import Counter
from collections.abc import Collection, Iterator
from functools import partial
from itertools import chain, islice
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.json

from rollsift.data import arrow_types, as_written, columns, fields, messages, schemas, sizes
from rollsift.data.conversion import EXACT_IN_A_FLOAT, as_text
from rollsift.data.fields import Path
from rollsift.errors import UserError
from rollsift.readers.jsonl import arrays, nemo_rl, omissions, shapes, values
from rollsift.readers.jsonl.shapes import LIST, OBJECT, Shape
from rollsift.readers.reader import Block, Records, SourceFile, complaint
from rollsift.readers.text import PEEK, TextReader
from rollsift.settings.read import ReadSettings

_FURTHEST_LOOK = 16 * sizes.MB  # for a first prompt and response
_RUN = 256  # lines that share the slow parser, if one of them needs it


class JsonLinesReader(TextReader):
    """Has Arrow parse the blocks that fit the schema, and parses the others line by line."""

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
            yield self.noting_a_cut(self._parse(data), data)

    def reread(self, start: int, end: int) -> Iterator[Records]:
        for data in self.owned(start, end, sizes.BLOCK):
            if (ends := _ends_of_objects(data)) is not None:
                yield Records(len(ends), partial(self._parse_some, data, ends))
            else:
                block = self.noting_a_cut(self._parse(data), data)
                yield Records(block.records, block.take)

    def _parse(self, data: bytes) -> Block:
        ends = _ends_of_objects(data) if self._planned() else None
        block = None if ends is None else self._parse_as_planned(data, ends)
        return block or self._parse_line_by_line(data)

    def _parse_some(self, data: bytes, ends: np.ndarray, indexes: np.ndarray) -> Block:
        lines = omissions.lines_of(data, ends).take(indexes)
        ends = arrow_types.bytes_in(lines).cumsum() - 1
        some = lines.buffers()[2][: ends[-1] + 1]
        return self._parse_as_planned(some, ends) or self._parse_line_by_line(some.to_pybytes())

    def hold_shapes(self, paths: Collection[Path], size: int) -> int:
        seen: dict[Path, Counter[Shape]] = {path: Counter() for path in paths}
        blocks = records = looked = 0
        for data in self.owned(0, self.ranges()[-1][1], size):
            for line in _lines(data):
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

    def _planned(self) -> pa.Schema | None:
        """Returns the schema that Arrow is to parse by, unless Arrow cannot parse this file."""
        planned = pa.schema(f for f in self.schema if not f.name.startswith(columns.MASKS))
        has_json = arrow_types.holds(pa.struct(planned), arrow_types.is_json)
        return None if has_json or self._is_nemo_rl else planned

    def _parse_as_planned(self, data: bytes | pa.Buffer, ends: np.ndarray) -> Block | None:
        if not (planned := self._planned()):
            return None
        try:
            table = pyarrow.json.read_json(
                pa.BufferReader(data),
                pyarrow.json.ReadOptions(use_threads=False, block_size=len(data) + 1),
                pyarrow.json.ParseOptions(planned, unexpected_field_behavior="error"),
            )
            table.validate(full=True)
        except (pa.ArrowInvalid, pa.ArrowNotImplementedError):
            return None
        batch = columns.one_batch(table)
        if batch.num_rows != len(ends):
            return None
        for name, column in zip(batch.schema.names, batch.columns, strict=True):
            for _, leaf in arrow_types.leaves(column):
                if leaf.type != pa.float64():
                    continue
                if arrow_types.largest(leaf) >= EXACT_IN_A_FLOAT:
                    return None  # perhaps an integer, which Arrow has rounded
                if pc.any(missing := pc.is_nan(leaf)).as_py():
                    if column.type != leaf.type:
                        return None
                    batch = columns.replace(batch, name, pc.if_else(missing, None, leaf))
        whole = omissions.with_masks(batch, data, ends)
        return None if whole is None else Block(whole, {})

    def _parse_line_by_line(self, data: bytes) -> Block:
        rows: list[dict[str, Any]] = []
        malformed: dict[int, str] = {}
        lines = _lines(data)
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
    """Returns whether an array's items are the turns of one chat, as mini-swe-agent saves it."""
    names = (*fields.USUAL_NAMES[columns.PROMPT], *fields.USUAL_NAMES[columns.RESPONSE])
    if not {"role", "content"} <= set(rows.schema.names) or fields.find_any(rows.schema, names):
        return False
    return as_text(rows["role"])[0].as_py() in (*messages.INSTRUCTS, messages.USER)


def _ends_of_objects(data: bytes) -> np.ndarray | None:
    """Returns where each line ends, if every line opens an object, and so is one record."""
    codes = np.frombuffer(data, np.uint8)
    ends = omissions.line_ends(data)
    return ends if codes[0] == ord("{") and (codes[ends[:-1] + 1] == ord("{")).all() else None


def _lines(data: bytes) -> Iterator[bytes]:
    """Yields the lines that are not blank, less the byte-order marks of concatenated files."""
    # BytesIO finds a line's end several times as fast as `split`.
    lines = (line.removeprefix(BOM_UTF8)[:-1] for line in io.BytesIO(data))
    return (line for line in lines if line and not line.isspace())
