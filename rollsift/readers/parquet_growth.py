"""How many rows of Parquet are safe to decode at once, where one stored value may fill them all."""

from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from rollsift.data import sizes

_BLOCKS = 8  # that one batch may take, at worst
_FEW_BATCHES = 32  # cost less than a look at the dictionaries
_DELTA, _DELTA_ROWS = "DELTA_BYTE_ARRAY", 64  # it repeats values too, and has nothing to look at
_LOOK = 512  # rows


def safe_rows(raw: Any, metadata: pq.FileMetaData, index: int) -> int:
    """Returns how many rows of a row group are safe to decode at once.

    The footer's sizes are of encoded data, where a repeat takes no room.
    """
    group, room = metadata.row_group(index), _BLOCKS * sizes.BLOCK
    chunks = [group.column(leaf) for leaf in range(group.num_columns)]
    schema = pq.ParquetSchema(metadata)  # `metadata.schema` would tie the footer into a cycle
    widths = []  # of the largest value that a column may repeat
    for leaf, chunk in enumerate(chunks):
        if chunk.physical_type != "BYTE_ARRAY":
            widths.append(max(8, schema.column(leaf).length))
        elif _DELTA in chunk.encodings:
            widths.append(min(chunk.total_uncompressed_size, room // _DELTA_ROWS))
        else:
            widths.append(chunk.total_uncompressed_size if _has_dictionary(chunk) else 8)

    worst = 1 + sum(width * chunk.num_values for width, chunk in zip(widths, chunks, strict=True))
    for leaf in sorted(range(len(chunks)), key=lambda leaf: -widths[leaf]):
        if worst <= _FEW_BATCHES * room:
            break
        if _has_dictionary(chunk := chunks[leaf]) and _DELTA not in chunk.encodings:
            worst -= (widths[leaf] - _longest_entry(raw, metadata, index, leaf)) * chunk.num_values
    return max(1, room * group.num_rows // worst)


def _has_dictionary(chunk: pq.ColumnChunkMetaData) -> bool:
    return chunk.physical_type == "BYTE_ARRAY" and "DICTIONARY" in " ".join(chunk.encodings)


def _longest_entry(raw: Any, metadata: pq.FileMetaData, index: int, leaf: int) -> int:
    """Returns the length of the longest entry in a column's dictionary.

    A column's first value brings its whole dictionary with it.
    """
    parquet = pq.ParquetFile(
        raw, metadata=metadata, read_dictionary=[leaf], buffer_size=sizes.MB, pre_buffer=False
    )
    for batch in parquet.reader.iter_batches(1, [index], [leaf], use_threads=False):
        values = batch.column(0)
        while not pa.types.is_dictionary(values.type):
            if isinstance(values, pa.ExtensionArray):
                values = values.storage
            else:
                values = values.field(0) if pa.types.is_struct(values.type) else values.values
        if len(values.dictionary):
            return pc.max(pc.binary_length(values.dictionary)).as_py()
        parquet.reader.set_batch_size(_LOOK)
    return 0
