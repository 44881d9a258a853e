"""Notes in a Parquet file's footer which numbers of its float columns were integers.

Other readers get plain floats. rollsift gets the masks of as_written.py back, so that a `24`
beside a `2.5` is still `24` in the next run.
"""

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from rollsift.data import arrow_types, columns

_KEY = b"rollsift:integers"


def masks_of(batch: pa.RecordBatch) -> pa.RecordBatch:
    """Returns the masks that note an integer, with as many rows as the batch even if none do."""
    names = [name for name in batch.schema.names if name.startswith(columns.WHOLE)]
    return batch.select([name for name in names if _has_true(batch[name])])


def _has_true(mask: pa.Array) -> bool:
    return any(pc.any(leaf.cast("bool")).as_py() for _, leaf in arrow_types.leaves(mask))


def write_footer(writer: pq.ParquetWriter, masks: list[pa.RecordBatch]) -> None:
    """Writes the masks of integers into the file's footer.

    `masks` has an entry for each batch that was written.
    """
    if not any(batch.num_columns for batch in masks):
        return
    # A table without columns would lose its length.
    tables = [pa.table(batch.append_column("", pa.nulls(len(batch)))) for batch in masks]
    table = pa.concat_tables(tables, promote_options="default").drop_columns("")
    pq.write_table(table, stored := pa.BufferOutputStream(), compression="zstd")
    writer.add_key_value_metadata({_KEY: stored.getvalue().hex()})


def read_footer(parquet: pq.ParquetFile) -> pa.RecordBatch | None:
    """Returns None also where another tool has copied the note to a file of other rows."""
    if not (stored := (parquet.metadata.metadata or {}).get(_KEY)):
        return None
    table = pq.ParquetFile(pa.BufferReader(bytes.fromhex(stored.decode()))).read(use_threads=False)
    return columns.one_batch(table) if len(table) == parquet.metadata.num_rows else None
