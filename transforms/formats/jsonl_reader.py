"""JSON Lines. A block's schema is the sample's, widened where its rows need that."""

import contextlib
import json
import re
from collections import Counter
from collections.abc import Collection, Iterator
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.json

from rollsift.transforms.core import columns, schemas
from rollsift.transforms.core.fields import Path
from rollsift.transforms.formats import json_shapes
from rollsift.transforms.formats.json_shapes import LIST, OBJECT, Shape
from rollsift.transforms.formats.reader import Block, complaint, encoding_fault
from rollsift.transforms.formats.sources import SourceFile
from rollsift.transforms.formats.text_reader import TextReader

_DEEPEST = 30  # Arrow's own limit is 64 levels, and Parquet spends two on a list
_SURROGATE = re.compile(rb"\\u[dD][89a-fA-F]")


class JsonLinesReader(TextReader):
    def __init__(self, file: SourceFile, encoding: str) -> None:
        super().__init__(file, encoding)
        self._shapes: dict[Path, Shape] = {}

    def read(self, start: int, end: int, block_bytes: int) -> Iterator[Block]:
        for data in self.owned(start, end, block_bytes):
            yield self._parse_as_planned(data) or self._parse_line_by_line(data)

    def hold_shapes(self, paths: Collection[Path], size: int) -> bool:
        seen: dict[Path, Counter[Shape]] = {path: Counter() for path in paths}
        for line in next(self.lines(self.first, size=size), b"").split(b"\n"):
            with contextlib.suppress(ValueError):
                row = self._row(line)
                for path, shapes in seen.items():
                    shapes[json_shapes.shape_at(row, path)] += 1
        mixed = False
        for path, shapes in seen.items():
            # A shape that ends in a list is that of an empty one, and tells little.
            ranked = (shape for shape, _ in shapes.most_common() if shape and shape[-1] != LIST)
            self._shapes[path] = usual = next(ranked, ())
            mixed |= any(not json_shapes.agree(shape, usual) for shape in shapes)
        if mixed:
            self.schema = pa.schema([])
        return mixed

    def hold_containers(self, lists: Collection[Path], objects: Collection[Path]) -> None:
        self._shapes |= dict.fromkeys(lists, (LIST,)) | dict.fromkeys(objects, (OBJECT,))

    def _parse_as_planned(self, data: bytes) -> Block | None:
        codes = np.frombuffer(data, np.uint8)
        ends = np.flatnonzero(codes == ord("\n"))
        if not self.schema or codes[0] != ord("{") or (codes[ends[:-1] + 1] != ord("{")).any():
            return None
        try:
            table = pyarrow.json.read_json(
                pa.BufferReader(data),
                pyarrow.json.ReadOptions(use_threads=False, block_size=len(data) + 1),
                pyarrow.json.ParseOptions(self.schema, unexpected_field_behavior="error"),
            )
            table.validate(full=True)
        except (pa.ArrowInvalid, pa.ArrowNotImplementedError):
            return None
        return Block(columns.one_batch(table), {}) if table.num_rows == len(ends) else None

    def _parse_line_by_line(self, data: bytes) -> Block:
        rows: list[dict[str, Any]] = []
        malformed: dict[int, str] = {}
        for index, line in enumerate(line for line in data.split(b"\n") if line.strip()):
            try:
                rows.append(self._row(line))
            except ValueError as fault:
                malformed[index] = complaint(str(fault), line)
        found = pa.RecordBatch.from_struct_array(schemas.from_objects(rows))
        schema = schemas.extend(self.schema, found.schema) if self.schema else found.schema
        return Block(schemas.conform(found, schema), malformed)

    def _row(self, line: bytes) -> dict[str, Any]:
        try:
            row = json.loads(line.decode())
            if line.count(b"[") + line.count(b"{") > _DEEPEST and _depth(row) > _DEEPEST:
                raise RecursionError
            if _SURROGATE.search(line):
                json.dumps(row, ensure_ascii=False).encode()
        except UnicodeDecodeError:
            raise ValueError(encoding_fault(line)) from None
        except UnicodeEncodeError:
            raise ValueError("half of a surrogate pair, which is not text") from None
        except json.JSONDecodeError as error:
            raise ValueError(f"not JSON at column {error.colno} ({error.msg})") from None
        except RecursionError:
            raise ValueError(f"nested more than {_DEEPEST} deep") from None
        if not isinstance(row, dict):
            raise ValueError("not a JSON object")
        for path, usual in self._shapes.items():
            shape = json_shapes.shape_at(row, path)
            if not json_shapes.agree(shape, usual):
                found, others = map(json_shapes.describe, (shape, usual))
                name = ".".join(path)
                raise ValueError(f"{name!r} holds {found} where the other rows hold {others}")
        return row


def _depth(value: Any) -> int:
    if not isinstance(value, dict | list):
        return 0
    return 1 + max(map(_depth, value.values() if isinstance(value, dict) else value), default=0)
