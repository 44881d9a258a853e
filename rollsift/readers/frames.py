"""Rows that are in memory, as a source. They are written to a file, and read as any other."""

import contextlib
import json
import uuid
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import IO, Any

import pyarrow as pa
import pyarrow.parquet as pq

from rollsift.data import arrow_types, as_written, columns, fields, schemas, sizes, tensors
from rollsift.data.conversion import from_python
from rollsift.data.reasons import Kind
from rollsift.errors import UserError
from rollsift.media import arrays
from rollsift.readers.reader import SourceFile
from rollsift.storage.paths import StoragePath

_NOT_ARROW = (pa.ArrowInvalid, pa.ArrowTypeError, pa.ArrowNotImplementedError, OverflowError)
_JSON_COLUMNS = "rollsift_json_columns"
_PANDAS_NULLS = ("NAType", "NaTType")


@dataclass(frozen=True)
class StagedFile(SourceFile):
    """The copy of a frame, which is shown by a label in place of its temporary path."""

    label: str

    def __str__(self) -> str:
        return self.label


def stage(frame: Any, kind: Kind, folder: StoragePath) -> StagedFile:
    """Writes a frame to a file in the folder.

    Python's own values are read as JSON Lines are, and Arrow's as Parquet is.
    """
    label = f"<{type(frame).__name__} of {kind}s>"
    try:
        rows = _table_or_rows(frame)
        lines = _json_lines(rows) if isinstance(rows, list) else None
        extension = ".parquet" if lines is None else ".jsonl"
        location = folder / f"frame-{uuid.uuid4().hex}{extension}"
        with location.create() as file:
            if lines is None:
                blocks = _blocks_of(_table_of(rows) if isinstance(rows, list) else rows)
                # Packing would take five times as long as the rest of the copy.
                _write_parquet(file, blocks, "none" if folder.is_local else "lz4")
            else:
                file.writelines(lines)
            size = file.tell()
    except (*_NOT_ARROW, ValueError) as error:
        raise UserError(f"{label} cannot be read: {error}") from None
    return StagedFile(location, size, extension, None, label)


def _table_or_rows(frame: Any) -> Any:
    """Returns a frame as a list of dicts, or as a table of Arrow's or of polars'.

    Its kind is told by its methods, so that none of the libraries has to be imported.
    """
    if isinstance(frame, list | tuple):
        return _with_tensors(frame)
    if hasattr(frame, "iloc") and hasattr(frame, "columns"):  # pandas
        frame = (
            frame.reset_index() if any(n and n not in frame for n in frame.index.names) else frame
        )
        try:
            table = pa.Table.from_pandas(frame, preserve_index=False)
            return _with_json(table, frame.attrs.get(_JSON_COLUMNS, ()))
        except (*_NOT_ARROW, TypeError, UnicodeError):  # such as a column of mixed objects
            return _with_tensors(frame.astype(object).where(frame.notna(), None).to_dict("records"))
    if isinstance(frame, Mapping) and hasattr(frame, "with_format"):
        raise UserError(
            f"it holds the splits {', '.join(frame)}. Choose one, as in dataset['train']"
        )
    if hasattr(frame, "with_format") and hasattr(frame, "num_rows"):  # datasets
        if frame.format["type"] == "custom":  # its transform runs only on the way out
            return _with_tensors(list(frame))
        table = frame.with_format("arrow")[:]
        # Objects whose keys vary are stored as JSON text.
        return _rows(frame.to_list()) if "arrow.json" in str(table.schema.types) else table
    frame = frame.collect() if hasattr(type(frame), "collect") else frame  # polars' lazy frames
    if "Object" in map(str, getattr(frame, "dtypes", ())):  # Arrow would get their addresses
        return _rows(frame.to_dicts())
    if hasattr(type(frame), "iter_slices"):
        for column in frame[:0].get_columns():
            try:
                column.to_arrow()
            except _NOT_ARROW:
                raise _of_a_foreign_type(column.name, column.dtype) from None
        return frame
    for method in ("to_arrow", "to_table"):  # as Arrow's datasets have
        frame = getattr(frame, method)() if hasattr(type(frame), method) else frame
    if hasattr(frame, "__arrow_c_stream__"):
        return pa.table(frame)
    raise UserError(
        "a source is a path, a pandas or polars frame, an Arrow table, a datasets.Dataset or a "
        "list of dicts"
    )


def _of_a_foreign_type(name: str, kind: object) -> UserError:
    return UserError(f"{name!r} is of the type {kind}. Drop it, or make it text")


def naming_json_columns(schema: pa.Schema) -> pa.Schema:
    """Notes in a schema which columns are JSON, of which pandas makes text.

    The note becomes the frame's `attrs`, by which `stage` undoes that.
    """
    names = [
        field.name for field in schema if arrow_types.is_json(arrow_types.innermost(field.type))
    ]
    if not names:
        return schema
    note = {"index_columns": [], "columns": [], "attributes": {_JSON_COLUMNS: names}}
    return schema.with_metadata({**(schema.metadata or {}), b"pandas": json.dumps(note)})


def _with_json(table: pa.Table, names: Iterable[str]) -> pa.Table:
    """Makes these columns of text JSON again.

    A column that the user has parsed or replaced since is left as it is.
    """

    def as_json(texts: pa.Array) -> pa.Array:
        for text in texts.drop_null().to_pylist():
            json.loads(text)
        return texts.cast(pa.string()).cast(pa.json_())

    for name in set(names).intersection(table.column_names):
        if arrow_types.is_text(arrow_types.innermost(table[name].type)):
            with contextlib.suppress(ValueError):
                values = arrow_types.change_leaves(table[name].combine_chunks(), as_json)
                table = table.set_column(table.column_names.index(name), name, values)
    return table


def _with_tensors(items: Sequence[Any]) -> pa.Table | list[dict[str, Any]]:
    """Returns a table if a column has arrays too exact or too bulky for JSON, and else dicts."""
    if not all(isinstance(item, Mapping) for item in items):
        return _rows(items)
    found, is_worth_it = {}, False
    for name in dict.fromkeys(name for item in items for name in item if not _is_sample(name)):
        if (column := tensors.column_of([item.get(name) for item in items])) is not None:
            found[name] = column
            is_worth_it |= tensors.is_beyond_json(column)
    if not is_worth_it:
        return _rows(items)
    table = _table_of(_rows({k: None if k in found else v for k, v in i.items()} for i in items))
    for name, column in found.items():
        table = table.set_column(table.column_names.index(str(name)), str(name), column)
    return table


def _is_sample(name: Any) -> bool:
    return name in (columns.RESPONSE, *fields.SAMPLES)


def _rows(items: Iterable[Any]) -> list[dict[str, Any]]:
    rows = list(map(as_builtins, items))
    for number, row in enumerate(rows, 1):
        if not isinstance(row, dict):
            raise UserError(f"row {number:,} is a {type(row).__name__}, and not a dict")
    return rows


def as_builtins(value: Any) -> Any:
    """Puts dicts, lists, None and bytes in place of named tuples, arrays, NaN and pictures."""
    if isinstance(value, str):
        return value
    if arrays.is_image(value):
        return arrays.encoded(value)
    if hasattr(value, "_asdict"):
        value = value._asdict()
    elif hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, Mapping):
        return {
            str(key): arrays.encoded(v)
            if _is_sample(key) and arrays.is_pixels(v)
            else as_builtins(v)
            for key, v in value.items()
        }
    if isinstance(value, list | tuple):
        return list(map(as_builtins, value))
    return None if is_missing(value) else value


def is_missing(value: Any) -> bool:
    """Returns whether a value is NaN, or pandas' NA or NaT."""
    return value != value if isinstance(value, float) else type(value).__name__ in _PANDAS_NULLS


def batch_of(rows: Sequence[dict[str, Any]]) -> pa.RecordBatch:
    """Makes a batch of plain rows, or raises for a value that Arrow cannot hold."""
    try:
        return as_written.from_rows(rows)
    except _NOT_ARROW as error:
        for row in rows:
            for name, value in row.items():
                try:
                    from_python([value])
                except _NOT_ARROW:
                    raise UserError(
                        f"{name!r} holds {value!r:.80}, which is none of text, bytes, numbers, "
                        "times, or lists and dicts of these"
                    ) from None
        raise UserError(str(error)) from None


def _table_of(rows: Sequence[dict[str, Any]]) -> pa.Table:
    batch = batch_of(rows)
    return pa.table({name: as_written.exact(batch, name) for name in columns.visible(batch.schema)})


def rows_in_a_block(rows: int, size: int) -> int:
    return max(1, rows * sizes.BLOCK // max(1, size))


def _json_lines(rows: list[dict[str, Any]]) -> list[bytes] | None:
    """Returns the rows as lines, or None if a value, such as an image's bytes, has no JSON form."""
    try:
        return [json.dumps(row).encode() + b"\n" for row in rows]
    except TypeError:
        return None


def _blocks_of(table: Any) -> Iterator[pa.Table]:
    """Yields at least one block. A polars frame is copied for Arrow only a block at a time."""
    is_arrow = isinstance(table, pa.Table)
    rows = rows_in_a_block(len(table), table.nbytes if is_arrow else table.estimated_size())
    for start in range(0, max(1, len(table)), rows):
        block = table.slice(start, rows)
        yield block if is_arrow else block.to_arrow()


def _write_parquet(file: IO[bytes], blocks: Iterator[pa.Table], compression: str) -> None:
    first = next(blocks)
    for field in first.schema:
        try:
            pq.write_table(
                pa.table([schemas.storable(pa.nulls(0, field.type))], [field.name]),
                pa.MockOutputStream(),
            )
            arrow_types.cast(pa.nulls(0, field.type), arrow_types.plain_type(field.type))
        except (*_NOT_ARROW, OSError):
            raise _of_a_foreign_type(field.name, field.type) from None
    schema = pa.schema(
        f.with_type(schemas.storable(pa.nulls(0, f.type)).type) for f in first.schema
    )
    encoded = [field.name for field in schema if pa.types.is_dictionary(field.type)]
    with pq.ParquetWriter(
        file, schema, compression=compression, use_dictionary=encoded, write_statistics=False
    ) as writer:
        for block in filter(len, chain([first], blocks)):
            stored = [
                pa.record_batch(list(map(schemas.storable, b.columns)), schema=schema)
                for b in block.to_batches()
            ]
            writer.write_table(pa.Table.from_batches(stored), row_group_size=len(block))
