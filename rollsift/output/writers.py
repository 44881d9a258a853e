"""Writes batches to a file: as Parquet, as JSON Lines, or as a prompt on each line."""

from collections.abc import Iterator
from typing import IO, Any

import orjson
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from rollsift.data import arrow_types, as_written, columns, ledger
from rollsift.data.conversion import dumps, foreign_text
from rollsift.readers import parquet_integers
from rollsift.readers.frames import naming_json_columns

_FEW_VALUES = (ledger.KIND, ledger.REASON, ledger.DETAIL, ledger.SOURCE_FILE)


def _write_parquet(file: IO[bytes], batches: Iterator[pa.RecordBatch]) -> None:
    batch, masks = next(batches), []
    names = [name for name in batch.schema.names if not name.startswith(columns.WHOLE)]
    # Statistics and dictionaries cost time, and are of no use on long or unique texts.
    with pq.ParquetWriter(
        file,
        naming_json_columns(batch.select(names).schema),
        compression="zstd",
        write_page_checksum=True,
        use_dictionary=[name for name in batch.schema.names if name in _FEW_VALUES],
        write_statistics=[f.name for f in batch.schema if arrow_types.is_number(f.type)],
    ) as writer:
        while batch is not None:
            if batch.num_rows:
                writer.write_batch(batch.select(names))
                masks.append(parquet_integers.masks_of(batch))
            batch = next(batches, None)
        parquet_integers.write_footer(writer, masks)


def _write_jsonl(file: IO[bytes], batches: Iterator[pa.RecordBatch]) -> None:
    for batch in batches:
        for start in range(0, batch.num_rows, 1024):
            some = batch[start : start + 1024]
            line = _exact_line if any(map(_is_beyond_orjson, some.columns)) else _line
            file.writelines(map(line, as_written.to_rows(some)))


def _line(row: Any) -> bytes:
    return orjson.dumps(row, default=foreign_text, option=orjson.OPT_APPEND_NEWLINE)


def _exact_line(row: dict[str, Any]) -> bytes:
    return _line(_spelled_out(row))


def _is_beyond_orjson(values: pa.Array) -> bool:
    """Returns whether orjson would refuse or null a value: a huge integer, or an infinity."""
    for _, leaf in arrow_types.leaves(values):
        if arrow_types.is_json(leaf.type):
            if pc.any(pc.match_substring_regex(leaf.storage, r"Infinity|\d{19}")).as_py():
                return True
        elif pa.types.is_floating(leaf.type) and pc.any(pc.is_inf(leaf.cast("double"))).as_py():
            return True
    return False


def _spelled_out(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _spelled_out(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(_spelled_out, value))
    is_large = isinstance(value, int | float) and abs(value) >= 2**63
    return orjson.Fragment(dumps(value)) if is_large else value


def _write_lines(file: IO[bytes], batches: Iterator[pa.RecordBatch]) -> None:
    for batch in batches:
        file.writelines(f"{text}\n".encode() for text in batch[columns.PROMPT].to_pylist())


# By a file's extension.
WRITERS = {"parquet": _write_parquet, "jsonl": _write_jsonl, "txt": _write_lines}
