"""Tells which input rows are in a test set of ours. A user's own `split` is only data."""

import re
from collections.abc import Collection

import pyarrow as pa

from rollsift.curation.splits import SPLITS, TEST
from rollsift.data import columns
from rollsift.data.conversion import as_text
from rollsift.storage.manifest_file import output_of, read_manifest
from rollsift.storage.paths import StoragePath

BY_ROW = "by row"  # the file's rows say which side they are on
_TEXT, _METADATA = ".txt", "_metadata.jsonl"
# An export's file, which is told by its name so that a copy of the folder is too.
_OF_A_SIDE = re.compile(r"(.*)/(train|test)(\.txt|_metadata\.jsonl|/rollsift-\d+\.\w+)")
_MARKS = {columns.SPLIT, columns.SPLIT_BY}


def export_and_side(file: StoragePath) -> tuple[str, str] | None:
    """Returns the folder and the side of a file that is named as those of a split export are."""
    found = _OF_A_SIDE.fullmatch(file.path)
    return (found[1], found[2]) if found else None


def in_side_folders(folder: StoragePath) -> list[StoragePath]:
    """Lists the shards in the train/ and test/ of a split export."""
    sides = (folder / side for side in SPLITS)
    return [f for side in sides if side.is_folder() for f in side.children() if export_and_side(f)]


def is_repeated(file: StoragePath, among: Collection[str]) -> bool:
    """Returns whether this is a flow_grpo export's text, whose prompts these paths hold too."""
    return file.path.removesuffix(_TEXT) + _METADATA in among and _is_of_flow_export(file)


def _is_of_flow_export(file: StoragePath) -> bool:
    """Returns whether a file is part of one of our flow_grpo exports.

    Our export has all four files, and flow-GRPO's own data sets have two.
    """
    named = export_and_side(file)
    names = [side + ending for side in SPLITS for ending in (_TEXT, _METADATA)]
    return bool(named and all((StoragePath(file.fs, named[0]) / n).exists() for n in names))


def side_of(file: StoragePath, names: Collection[str]) -> str | None:
    """Returns TEST for an export's test file, BY_ROW for a split run's data, and else None."""
    is_test = TEST in (export_and_side(file) or ())
    if is_test and (not file.name.startswith(TEST) or _is_of_flow_export(file)):
        return TEST
    if _MARKS.issubset(names):
        return BY_ROW
    output = output_of(file) if columns.SPLIT in names else None  # 0.2.0 wrote no `split_by`
    return BY_ROW if output and (read_manifest(output) or {}).get("split") else None


def with_sides(batch: pa.RecordBatch, side: str | None, source_is_split: bool) -> pa.RecordBatch:
    """Makes `split` our column. It is null for the rows that no split has seen."""
    names = _MARKS.intersection(batch.schema.names)
    if side == BY_ROW or (not side and names == _MARKS):
        for name in sorted(names):
            field = pa.field(name, pa.string(), metadata={columns.OURS: b""})
            values = as_text(batch[name]).cast(field.type)
            batch = batch.set_column(batch.schema.get_field_index(name), field, values)
            batch = columns.without(batch, *(mask + name for mask in columns.MASKS))
    elif source_is_split:
        batch = columns.put(batch, columns.SPLIT, pa.repeat(pa.scalar(side, "str"), len(batch)))
    else:
        return batch
    if columns.is_ours(batch.schema, columns.SPLIT_BY):
        return batch
    return columns.put(batch, columns.SPLIT_BY, pa.repeat(columns.PROMPT, len(batch)))
