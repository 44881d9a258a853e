"""Opens the files that a run wrote as an Arrow dataset."""

import pyarrow as pa
import pyarrow.dataset as ds

from rollsift.data import columns, schemas, sizes
from rollsift.readers.jsonl.reader import JsonLinesReader
from rollsift.readers.sources import SourceFile
from rollsift.settings.flags import check
from rollsift.settings.read import ReadSettings
from rollsift.storage.paths import StoragePath


def open_shards(files: list[StoragePath], outlive_files: bool) -> ds.Dataset:
    """The files as one dataset. With `outlive_files` they are mapped, and so may be removed."""
    if not files:
        return ds.dataset(pa.table({}))
    if files[0].name.endswith(".jsonl"):
        return _in_memory(files)
    checked = ds.ParquetFragmentScanOptions(page_checksum_verification=True)
    parquet = ds.ParquetFileFormat(default_fragment_scan_options=checked)
    paths = [file.path for file in files]
    if not outlive_files:
        return ds.dataset(
            paths, format=parquet, filesystem=None if files[0].is_local else files[0].fs
        )
    parts = [parquet.make_fragment(file.view(0, file.fs.size(file.path))) for file in files]
    return ds.FileSystemDataset(parts, parts[0].physical_schema, parquet)


def _in_memory(files: list[StoragePath]) -> ds.Dataset:
    """JSON Lines, read whole for their schema. Arrow would guess one from the head."""
    batches = []
    for file in files:
        if size := file.fs.size(file.path):
            reader = JsonLinesReader(SourceFile(file, size, ".jsonl", None), ReadSettings())
            reader.sample(sizes.SAMPLE)
            for block in reader.read(0, reader.ranges()[-1][1], sizes.BLOCK):
                check(not block.malformed, f"{file} has changed: {[*block.malformed.values()][:1]}")
                batches.append(block.batch)
    schema = schemas.unify(batch.schema for batch in batches)
    table = pa.Table.from_batches([schemas.conform(b, schema) for b in batches], schema)
    names = columns.visible(schema)
    return ds.dataset(pa.table(table.select(names).columns, names))
