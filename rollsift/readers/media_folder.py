"""Looks at the samples that a file names: whether they lie beside it, and whether they move."""

import contextlib
import dataclasses
import os
import posixpath

import pyarrow as pa

from rollsift.data import arrow_types, columns, fields
from rollsift.data.conversion import to_python
from rollsift.media.files import Media, UnreadableFile, may_open
from rollsift.media.responses import CLIP, PICTURE, kind_of
from rollsift.readers.frames import StagedFile
from rollsift.readers.layout import Layout
from rollsift.readers.reader import Reader
from rollsift.storage.paths import StoragePath

_LONGEST_PATH = 4096
_TRIED = 8  # where each try costs a request, or a whole file


def with_media_files(layout: Layout, sample: pa.RecordBatch, reader: Reader) -> Layout:
    """Adds what only the files that the head names can tell."""
    if not layout.media:
        return layout
    values = fields.follow(sample, layout.paths[columns.RESPONSE])
    values = arrow_types.items_of(values) if arrow_types.is_list(values.type) else values
    values = fields.reach(values, ("path",)) if pa.types.is_struct(values.type) else values
    texts = to_python(values.drop_null()) if arrow_types.is_text(values.type) else []
    paths = [text.strip() for text in texts if "\0" not in text and len(text) < _LONGEST_PATH]
    folder = "" if isinstance(reader.file, StagedFile) else _folder_of(paths, reader.file.location)
    kinds = layout.media
    if PICTURE in kinds:
        named = (Media(path=path, folder=folder) for path in _some_of(paths))
        samples = [
            each
            for each in named
            if kind_of(each) == PICTURE and may_open(each, [str(reader.file)])
        ]
        kinds = frozenset([CLIP]) if _are_clips(samples) else kinds
    return dataclasses.replace(layout, media=kinds, media_folder=folder)


def _some_of(paths: list[str]) -> list[str]:
    return paths[:: max(1, len(paths) // _TRIED)]


def _folder_of(paths: list[str], index: StoragePath) -> str:
    """Returns the index's folder, if one of its relative paths leads to a file from there."""
    folder = StoragePath(index.fs, posixpath.dirname(index.path))
    relative = [path for path in paths if "://" not in path and not os.path.isabs(path)]
    tried = relative if folder.is_local else _some_of(relative)
    return str(folder) if any((folder / path).exists() for path in tried) else ""


def _are_clips(samples: list[Media]) -> bool:
    """Tells whether most are clips, although they are named as pictures are, such as x.webp."""
    clips = pictures = 0
    for each in samples:
        with contextlib.suppress(UnreadableFile):
            is_clip = kind_of(Media(each.read())) == CLIP
            clips, pictures = clips + is_clip, pictures + (not is_clip)
        if pictures > clips + 1:  # so that pictures cost two reads
            break
    return clips > pictures
