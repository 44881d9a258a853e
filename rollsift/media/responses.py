"""The pictures and clips in a batch's responses."""

import base64
import contextlib
import re
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rollsift.data import arrow_types, columns, fields
from rollsift.data.conversion import as_text, to_python
from rollsift.media.files import CLIPS, PICTURES, Media, is_video

PICTURE, CLIP = "picture", "clip"
_MARKS = {PICTURE: b"rollsift:pictures", CLIP: b"rollsift:clips"}  # on the response
_NAMED = {
    kind: rf"(?i)^\s*(tar://[^\n]+\.({ends})::[^\n]+|[^\n]+\.({ends})(\?\S*)?)\s*$"
    for kind, ends in ((PICTURE, "|".join(PICTURES)), (CLIP, "|".join(CLIPS)))
}
# A sentence may end with a file's name too.
_SURELY_A_PATH = r"^\s*(\S+\s*$|\S*/)|-\d+\.\w+\s*$"
# As JSON Lines holds bytes: by the beginnings of PNG, JPEG, GIF, RIFF, TIFF, Matroska and MP4.
_BASE64 = re.compile(
    r"(?:data:[\w/]+;base64,|(?=iVBORw0K|/9j/|R0lGOD|UklGR|SUkqA|GkXfo|AAAA.GZ0eXB))([A-Za-z0-9+/=]{32,}+)"
)
_LONGEST_PATH = 4096
_ROWS_TO_TELL = 200


def is_inline(kind: pa.DataType) -> bool:
    """Returns whether a type is bytes, or `{bytes, path}` as `datasets` writes them."""
    if pa.types.is_struct(kind):
        return bool(kind.names) and set(kind.names) <= {"bytes", "path"}
    return arrow_types.is_bytes(kind)


def content_of(values: pa.Array) -> pa.Array:
    """Returns the text or the bytes of each value."""
    return fields.reach(values, ("bytes",)) if pa.types.is_struct(values.type) else values


def kinds_in(values: pa.Array, are_paths: bool = False) -> frozenset[str]:
    """Returns which of `PICTURE` and `CLIP` occur, if most of the first responses are either."""
    values = arrow_types.items_of(values) if arrow_types.is_list(values.type) else values
    values = values[:_ROWS_TO_TELL].drop_null()
    if is_inline(values.type):
        return frozenset(kind_of(_media(value)) for value in to_python(values))
    if not arrow_types.is_text(values.type):
        return frozenset()
    if len(values) and (first := _media(values[0].as_py())).content:
        return frozenset([kind_of(first)])
    short = values.filter(pc.less(pc.binary_length(values), _LONGEST_PATH))
    short = short if are_paths else short.filter(pc.match_substring_regex(short, _SURELY_A_PATH))
    found = {
        kind: pc.match_substring_regex(short, rule).true_count for kind, rule in _NAMED.items()
    }
    return frozenset(
        kind for kind in found if found[kind] and 2 * sum(found.values()) > len(values)
    )


def kind_of(media: Media) -> str:
    if not media.content:
        return CLIP if pc.match_substring_regex(media.path, _NAMED[CLIP]).as_py() else PICTURE
    from rollsift.media.decoding import is_animation  # which a run of text does without

    return CLIP if is_video(media.content) or is_animation(media.content) else PICTURE


def marks_for(kinds: frozenset[str]) -> dict[bytes, bytes]:
    return {_MARKS[kind]: b"" for kind in sorted(kinds)}


def kinds_marked(schema: pa.Schema) -> frozenset[str]:
    """Returns what the reader took the responses for. Empty for text."""
    if columns.RESPONSE not in schema.names:
        return frozenset()
    field = schema.field(columns.RESPONSE)
    return frozenset(kind for kind, mark in _MARKS.items() if columns.marked(field, mark))


def media_of(batch: pa.RecordBatch, rows: Sequence[int] | np.ndarray | pa.Array) -> list[Media]:
    def at(name: str) -> pa.Array:
        return columns.optional(batch, name).take(pa.array(rows, pa.int64()))

    roots, folders = (
        to_python(as_text(at(name)).fill_null(""))
        for name in (columns.MEDIA_ROOT, columns.MEDIA_FOLDER)
    )
    offsets = (
        int(n) if n and n.isdigit() else -1 for n in to_python(as_text(at(columns.MEDIA_OFFSET)))
    )
    each = zip(map(_media, to_python(at(columns.RESPONSE))), roots, folders, offsets, strict=True)
    return [Media(media.content, media.path, root, folder, at) for media, root, folder, at in each]


def with_versions(batch: pa.RecordBatch, root: str) -> pa.RecordBatch:
    """Notes the version of each file that a response names, by which the viewer knows it again."""
    paths = columns.optional(batch, columns.RESPONSE)
    if not kinds_marked(batch.schema) or arrow_types.is_bytes(paths.type):
        return batch
    named = batch
    if pa.types.is_struct(paths.type):  # whose bytes need not be copied
        is_named = content_of(paths).is_null()
        paths = pc.if_else(is_named, as_text(fields.reach(paths, ("path",))), None)
        named = columns.replace(batch, columns.RESPONSE, paths)
    each = media_of(named, np.arange(len(batch)))
    versions = [(media._replace(root=root) if root else media).version() for media in each]
    return columns.put(batch, columns.MEDIA_VERSION, pa.array(versions, pa.int64()))


def _media(value: Any) -> Media:
    if isinstance(value, dict):
        value = value.get("bytes") or value.get("path")
    if isinstance(value, str) and (encoded := _BASE64.fullmatch(value)) and not len(encoded[1]) % 4:
        with contextlib.suppress(ValueError):
            value = base64.b64decode(encoded[1])
    return Media(value) if isinstance(value, bytes) else Media(path=str(value or "").strip())
