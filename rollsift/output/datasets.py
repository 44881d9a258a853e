"""Opens the files that a run wrote as an Arrow dataset."""

from concurrent.futures import ThreadPoolExecutor

import pyarrow as pa
import pyarrow.dataset as ds
from pyarrow.fs import FSSpecHandler, PyFileSystem

from rollsift.data import columns, schemas, sizes
from rollsift.readers.jsonl.reader import JsonLinesReader
from rollsift.readers.reader import SourceFile
from rollsift.settings.flags import check
from rollsift.settings.read import ReadSettings
from rollsift.storage.paths import StoragePath


def open_shards(files: list[StoragePath], outlive_files: bool) -> ds.Dataset:
    """Returns the files as one dataset.

    With `outlive_files` it never reads others that take their names: local files are mapped, and
    so stay readable, and a remote one that has changed is an error.
    """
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
    if not files[0].is_local:
        return ds.dataset(paths, format=parquet, filesystem=PyFileSystem(_Unchanged(files)))
    parts = [parquet.make_fragment(file.view(0, file.fs.size(file.path))) for file in files]
    return ds.FileSystemDataset(parts, parts[0].physical_schema, parquet)


class _Unchanged(FSSpecHandler):
    """A file system that opens some files only as they were when it was made."""

    def __init__(self, files: list[StoragePath]) -> None:
        super().__init__(files[0].fs)
        with ThreadPoolExecutor(16) as threads:
            stamps = threads.map(lambda file: file.stamp(afresh=True), files)
        self._stamps = {file.path: stamp for file, stamp in zip(files, stamps, strict=True)}

    def open_input_file(self, path: str) -> pa.NativeFile:
        file = StoragePath(self.fs, path)
        check(file.stamp(afresh=True) == self._stamps[path], f"another run has replaced {file}")
        return super().open_input_file(path)


def _in_memory(files: list[StoragePath]) -> ds.Dataset:
    """Reads JSON Lines whole, for their schema. Arrow would guess one from the head."""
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
