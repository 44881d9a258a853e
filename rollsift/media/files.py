"""Finds and reads a picture or a clip. Reward processes import this, so it does without Arrow."""

import contextlib
import os
import re
import tarfile
from collections.abc import Collection, Iterator
from typing import IO, NamedTuple
from urllib.parse import urlsplit

import xxhash

from rollsift.data import sizes
from rollsift.redaction import redact

PICTURES = ("png", "jpg", "jpeg", "webp", "bmp", "tif", "tiff", "avif", "ppm", "pgm")
CLIPS = ("mp4", "m4v", "mov", "mkv", "webm", "avi", "gif")
# Stands for such a picture, so as to fail only its row.
NOT_FINITE = b"its pixels are not all finite"
FRAMES_A_SECOND = 16  # of a clip that does not tell, such as frames in memory
_IN_A_TAR = re.compile(r"tar://(.+?)::(.+)")  # as fsspec spells it


class UnreadableFile(Exception):
    """A picture or a clip that is missing, too large, or cannot be decoded."""


class Media(NamedTuple):
    """A response that is a picture or a clip: its bytes, or else where they are."""

    content: bytes = b""
    path: str = ""  # or a URL
    root: str = ""  # in which a relative path is looked for first, if the user named one
    folder: str = ""  # and next in this, that of the file that named it
    offset: int = -1  # of a member's header in its tar, if that is known

    def __str__(self) -> str:
        if self.content:
            return f"the response's {len(self.content):,} bytes"
        return repr(redact(self.path)[:300])

    def location(self) -> str:
        """Returns an absolute path or a URL. Without a root, the working folder comes last."""
        if "://" in self.path:
            return self.path
        places = self._places()
        found = next((p for p in places if "://" in p or os.path.exists(p)), places[0])
        return found if "://" in found else os.path.abspath(found)

    def _places(self) -> list[str]:
        folders = (self.root, self.folder or self.root) if self.root else (self.folder, "")
        return [os.path.join(each, self.path) for each in folders]

    def file(self) -> str:
        """Returns its `location`, or that of the tar that it is in."""
        return self.tar() or self.location()

    def tar(self) -> str | None:
        """Returns the tar that it is a member of, if it is one."""
        return member[2] if (member := _IN_A_TAR.fullmatch(self.path)) else None

    def version(self) -> int | None:
        """Returns a hash of a local file's size and time, or 0 if it is not there.

        It is None for bytes, and for a remote file, where asking would cost a request.
        """
        if self.content or not self.path:
            return None
        for place in [self.file()] if "://" in self.path else self._places():
            if "://" in place:
                return None
            try:
                about = os.stat(place)
            except (OSError, ValueError):
                continue
            # Of 52 bits, which survive a user's step that makes floats of them.
            return xxhash.xxh3_64_intdigest(b"%d %d" % (about.st_size, about.st_mtime_ns)) >> 12
        return 0

    def read(self) -> bytes:
        with self.naming_faults():
            if self.content or not self.path:
                if self.content == NOT_FINITE:
                    raise ValueError(NOT_FINITE.decode())
                _check_size(len(self.content))
                return self.content
            with _open(self.file()) as file:
                if member := _IN_A_TAR.fullmatch(self.path):
                    return _from_tar(file, member[1], self.offset)
                content = bytearray()
                while piece := file.read(16 * sizes.MB):  # a server may not tell the size
                    _check_size(len(content) + len(piece))
                    content += piece
                return bytes(content)

    @contextlib.contextmanager
    def naming_faults(self) -> Iterator[None]:
        try:
            yield
        except UnreadableFile:
            raise
        except Exception as error:
            cause = getattr(error, "strerror", None) or error
            cause = "No such file or directory" if type(error) is FileNotFoundError else cause
            raise UnreadableFile(redact(f"no image or video in {self}: {cause}")) from None


def may_open(media: Media, sources: Collection[str]) -> bool:
    """Returns whether a file is local or on a source's host.

    A model's text must not make us call another.
    """
    host = urlsplit(media.file())[:2] if "://" in media.file() else None
    return not host or host in {urlsplit(source)[:2] for source in sources}


def extension_of(name: str) -> str:
    return os.path.splitext(name)[1][1:].lower()


def is_media_file(name: str) -> bool:
    return extension_of(name) in (*PICTURES, *CLIPS)


def is_video(content: bytes) -> bool:
    """Tells whether a file begins as MP4, Matroska or AVI does."""
    is_mp4 = content[4:8] == b"ftyp" and content[8:12] not in (b"avif", b"avis")
    return is_mp4 or content[:4] == b"\x1aE\xdf\xa3" or content[8:12] == b"AVI "


def in_a_tar(member: str, tar: str) -> str:
    return f"tar://{member}::{tar}"


def _open(location: str) -> IO[bytes]:
    if "://" in location:
        import fsspec  # which is slow to import

        return fsspec.open(location, expand=False)
    _check_size(0 if location.endswith(".tar") else os.path.getsize(location))
    if not os.path.isfile(location):  # a pipe would never end
        raise ValueError("it is not a file")
    return open(location, "rb")


def _from_tar(file: IO[bytes], name: str, offset: int) -> bytes:
    file.seek(max(0, offset))
    with tarfile.TarFile(fileobj=file) as tar:
        member = tar.next() if offset >= 0 else tar.getmember(name)
        if not member or member.name != name or not (content := tar.extractfile(member)):
            raise ValueError("the tar has changed since it was listed")
        _check_size(member.size)
        return content.read()


def _check_size(size: int) -> None:
    if size > sizes.LARGEST_MEDIA:
        raise ValueError(f"it is larger than {sizes.LARGEST_MEDIA // sizes.MB} MB")
