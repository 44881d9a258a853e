"""Finds the samples that an index file names by paths relative to itself."""

import dataclasses
import os
import posixpath

import pyarrow as pa

from rollsift.data import arrow_types, columns, fields
from rollsift.data.conversion import to_python
from rollsift.readers.frames import StagedFile
from rollsift.readers.layout import Layout
from rollsift.readers.reader import Reader
from rollsift.storage.paths import StoragePath

_TRIED = 8


def with_media_folder(layout: Layout, sample: pa.RecordBatch, reader: Reader) -> Layout:
    """Only where one of a few paths in the head leads to a file from there."""
    if not layout.media or isinstance(reader.file, StagedFile):
        return layout
    values = fields.follow(sample, layout.paths[columns.RESPONSE])
    values = values.flatten() if arrow_types.is_list(values.type) else values
    values = fields.reach(values, ("path",)) if pa.types.is_struct(values.type) else values
    texts = to_python(values.drop_null()) if arrow_types.is_text(values.type) else []
    paths = [text.strip() for text in texts if "://" not in text and not os.path.isabs(text)]
    place = reader.file.location
    folder = StoragePath(place.fs, posixpath.dirname(place.path))
    for path in paths[:: max(1, len(paths) // _TRIED)]:
        if "\0" in path or not (beside := folder / path).exists():
            continue
        if os.path.exists(path) and os.path.realpath(path) != beside.identity:
            reader.warnings.append(
                f"{path} is in the working folder, from which it is taken unless media_root is "
                "given, and also beside this file"
            )
        return dataclasses.replace(layout, media_folder=str(folder))
    return layout
