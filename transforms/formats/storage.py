"""Files and folders on any fsspec file system."""

import os
import posixpath
from dataclasses import dataclass
from typing import IO, Any

import fsspec
from fsspec.implementations.local import LocalFileSystem

from rollsift.errors import UserError
from rollsift.transforms.core.redaction import redact


@dataclass(frozen=True)
class Place:
    fs: Any
    path: str

    @classmethod
    def of(cls, url: str | os.PathLike[str]) -> "Place":
        url = os.fspath(url)
        if not url:
            raise UserError("a path is empty")
        if "://" not in url:  # fsspec would read a :: in a file's name as a chain of URLs
            return cls(LocalFileSystem(), os.path.abspath(os.path.expanduser(url)))
        try:
            return cls(*fsspec.url_to_fs(url))
        except (ImportError, ValueError, OSError) as error:
            raise UserError(redact(f"cannot open {url}: {error}")) from None

    def __truediv__(self, name: str) -> "Place":
        return Place(self.fs, posixpath.join(self.path, name))

    def __str__(self) -> str:
        return self.path if self.is_local else redact(self.fs.unstrip_protocol(self.path))

    @property
    def is_local(self) -> bool:
        return isinstance(self.fs, LocalFileSystem)

    @property
    def name(self) -> str:
        return posixpath.basename(self.path.rstrip("/"))

    @property
    def identity(self) -> str:
        """The same for two ways of naming one file."""
        if self.is_local:
            return os.path.realpath(self.path)
        # A path leaves out the host or the archive, which the file system's hash covers.
        return f"{hash(self.fs)}:{self.path.rstrip('/')}"

    def exists(self) -> bool:
        return self.fs.exists(self.path)

    def version(self) -> str:
        """Changes when the file's content does."""
        about = {key.lower(): value for key, value in self.fs.info(self.path).items()}
        marks = ("etag", "generation", "mtime", "lastmodified", "last_modified")
        return next((str(about[mark]) for mark in marks if about.get(mark)), "")

    def is_folder(self) -> bool:
        return self.fs.isdir(self.path)

    def children(self) -> list["Place"]:
        self.fs.invalidate_cache(self.path)
        if not self.is_folder():
            return []
        return [Place(self.fs, path) for path in sorted(self.fs.ls(self.path, detail=False))]

    def open(self) -> IO[bytes]:
        if self.is_local:
            return open(self.path, "rb")
        return self.fs.open(self.path, "rb")

    def create(self) -> IO[bytes]:
        self.make_parent()
        return self.fs.open(self.path, "wb")

    def make_parent(self) -> None:
        self.fs.makedirs(posixpath.dirname(self.path), exist_ok=True)

    def read(self, start: int | None = None, end: int | None = None) -> bytes:
        return self.fs.cat_file(self.path, start=start, end=end)

    def move_to(self, target: "Place") -> None:
        target.make_parent()
        self.fs.mv(self.path, target.path)

    def remove(self) -> None:
        if self.is_local and not self.is_folder():
            os.remove(self.path)  # fsspec would take a name with [ or * for a glob
        else:
            self.fs.rm(self.path, recursive=True)
