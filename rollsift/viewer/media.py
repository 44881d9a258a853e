"""Finds a row's picture or clip, checks that it is still the same, and gives it to a browser."""

import io
import os
import threading
from functools import cached_property
from glob import has_magic
from itertools import takewhile

import pyarrow.dataset as ds

from rollsift.data import columns, fields
from rollsift.groups.score_rows import MEDIA_VERSION
from rollsift.media.arrays import as_mp4
from rollsift.media.files import Media, in_a_tar, may_open
from rollsift.media.responses import CLIP, kind_of, kinds_in, media_of
from rollsift.redaction import redact
from rollsift.rewards.media_options import root_of
from rollsift.settings.read import entries_of
from rollsift.storage.manifest_file import Manifest
from rollsift.storage.paths import StoragePath
from rollsift.viewer.inputs import InputFiles
from rollsift.viewer.rows import Row

# What browsers show, by where its mark is. A file's name does not make it a picture.
_PICTURES = (
    *((0, b"\x89PNG", "image/png"), (0, b"\xff\xd8\xff", "image/jpeg"), (0, b"GIF8", "image/gif")),
    *((8, b"WEBP", "image/webp"), (4, b"ftypavi", "image/avif")),
)
# What they all play, if it is in yuv420p: where a container's mark is, and its codecs.
_CLIPS = (
    (4, b"ftyp", "video/mp4", ("h264", "vp9", "av1")),
    (0, b"\x1aE\xdf\xa3", "video/webm", ("vp8", "vp9", "av1")),
)
_MOST_PIXELS, _MOST_FRAMES = 100_000_000, 600  # of a clip that is converted
_ONE_CONVERSION = threading.Lock()  # a page asks for many clips at once


class MediaFiles:
    """The pictures and clips of one run. Nothing here depends on the viewer's working folder."""

    def __init__(self, manifest: Manifest, inputs: InputFiles, data: ds.Dataset) -> None:
        self._manifest, self._inputs, self._data = manifest, inputs, data
        noted = manifest.get("versions", {}).get("media", {})
        self._working = noted.get("working_folder") or _working_folder_of(manifest)
        offered = manifest["config"].get("reward_kwargs") or {}
        own = [each for each in offered.values() if isinstance(each, dict)]
        self._root = next(filter(None, map(root_of, reversed([offered, *own]))), "")
        if "versions" not in manifest:  # 0.2.0 looked in the working folder first
            self._root = self._root or self._working

    def of(self, row: Row) -> Media | None:
        """Returns a row's picture or clip, if the run took it for one and read from its host."""
        if not row.whole or columns.RESPONSE not in row.whole.schema.names:
            return None
        if self._is_of_media is False or not kinds_in(row.whole[columns.RESPONSE], True):
            return None
        if (media := media_of(row.whole, [0])[0]).content:
            return media
        sources = [self._root, *(path for _, path in self._inputs.sizes)]
        media = media._replace(path=self._location(media), folder="")
        return media if may_open(media, sources) else None

    def fault(self, row: Row, media: Media) -> str:
        """Says why this is not the picture or clip that the run saw, or else returns nothing."""
        if media.content:
            return ""
        if not _is_absolute(media.path):
            return f"{media} is not shown: the run did not record the folder that it was run in."
        file, version = media.file(), row.listed.get(MEDIA_VERSION)
        try:
            is_newer = self._inputs.is_newer(StoragePath.of(file))
        except FileNotFoundError:
            return redact(f"{file} is no longer there.")
        except Exception as error:  # each store has errors of its own
            return redact(f"{file} cannot be read: {error}")
        has_changed = is_newer if version is None else media.version() != version
        return redact(f"{file} has changed since the run, and is not shown.") if has_changed else ""

    def _location(self, media: Media) -> str:
        """Returns what `Media.location` gave the run, or a relative path if that is not known."""
        if (tar := media.tar()) is not None:
            member = media.path.removeprefix("tar://").removesuffix(f"::{tar}")
            return in_a_tar(member, self._from_working(tar))
        folders = (self._root, media.folder) if self._root else (media.folder, ".")
        known = list(filter(_is_absolute, map(self._from_working, filter(None, folders))))
        return media._replace(root=known[0], folder=known[-1]).location() if known else media.path

    def _from_working(self, path: str) -> str:
        return path if "://" in path else os.path.join(self._working, path)

    @cached_property
    def _is_of_media(self) -> bool | None:
        """Whether the responses are pictures or clips. None if no kept row can tell."""
        taken = self._manifest["fields"]["rollouts"].get("response", ())
        if columns.RESPONSE not in self._data.schema.names:
            return None
        head = self._data.head(200, [columns.RESPONSE], batch_readahead=0, fragment_readahead=1)
        are_paths = any(fields.normalise(name) in fields.SAMPLES for name in taken)
        return bool(kinds_in(head[0].combine_chunks(), are_paths)) if len(head) else None


def has_media(manifest: Manifest) -> bool:
    """Returns whether a run recorded that its responses are pictures or clips."""
    return "media" in manifest.get("versions", {})


def needs_player(media: Media) -> bool:
    """Returns whether it is a clip, and no GIF, WebP or PNG, which plays as a picture."""
    return kind_of(media) == CLIP and not (
        _picture_type(media.content) or media.path.lower().endswith(".gif")
    )


def for_browsers(media: Media) -> tuple[str, bytes]:
    """Returns a MIME type and the file, converted to a PNG or an MP4 if browsers cannot show it."""
    content = media.read()
    if kind := _picture_type(content):
        return kind, content
    from rollsift.media import decoding  # which a run of text does without

    with media.naming_faults():
        for at, mark, kind, codecs in _CLIPS:
            if content.startswith(mark, at):
                codec, pixels = decoding.coding_of(content)
                if codec in codecs and pixels == "yuv420p":
                    return kind, content
        with _ONE_CONVERSION:
            (first,) = decoding.read_frames(Media(content), 1)
            if not needs_player(media):
                first.save(file := io.BytesIO(), "PNG", compress_level=1)
                return "image/png", file.getvalue()
            most = min(_MOST_FRAMES, max(1, _MOST_PIXELS // (first.width * first.height)))
            frames, fps = decoding.decode(Media(content), most)
            size = (first.width + first.width % 2, first.height + first.height % 2)
            options = {"preset": "ultrafast", "crf": "18"}
            return "video/mp4", as_mp4(frames, fps or 1, size, "yuv420p", options)


def _picture_type(content: bytes) -> str | None:
    return next((kind for at, mark, kind in _PICTURES if content.startswith(mark, at)), None)


def _is_absolute(path: str) -> bool:
    path = Media(path=path).tar() or path
    return "://" in path or os.path.isabs(path)


def _working_folder_of(manifest: Manifest) -> str:
    """Works out where a run was started, from a source that it was given by a relative path."""
    for entry in entries_of(manifest["config"].get("rollouts") or []):
        plain = takewhile(lambda name: not has_magic(name), os.path.normpath(entry).split("/"))
        start = "/".join(["", *plain, ""])
        for path in (f"{file['path']}/" for file in manifest["inputs"]):
            if start != "/" and start in path and os.path.isabs(path) and not _is_absolute(entry):
                return path[: path.rindex(start)] or "/"
    return ""
