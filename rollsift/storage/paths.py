"""Files and folders on any fsspec file system."""

import contextlib
import io
import os
import posixpath
import uuid
from dataclasses import dataclass
from typing import IO, Any, cast

import fsspec
import pyarrow as pa
from fsspec.implementations.local import LocalFileSystem
from fsspec.spec import AbstractBufferedFile

from rollsift.errors import UserError
from rollsift.redaction import redact


@dataclass(frozen=True)
class StoragePath:
    """A file or a folder, and the file system that it is on."""

    fs: Any
    path: str

    @classmethod
    def of(cls, url: str | os.PathLike[str]) -> "StoragePath":
        url = os.fspath(url)
        if not url:
            raise UserError("a path is empty")
        if "://" not in url:  # fsspec would read a :: in a file's name as a chain of URLs
            return cls(LocalFileSystem(), os.path.abspath(os.path.expanduser(url)))
        try:
            return cls(*fsspec.url_to_fs(url))
        except (ImportError, ValueError, OSError) as error:
            raise UserError(redact(f"cannot open {url}: {error}")) from None

    def __truediv__(self, name: str) -> "StoragePath":
        return StoragePath(self.fs, posixpath.join(self.path, name))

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
        self.fs.invalidate_cache(self.path)  # another machine may have written or removed it
        return self.fs.exists(self.path)

    def version(self) -> str:
        """Changes when the file's content does."""
        about = {key.lower(): value for key, value in self.fs.info(self.path).items()}
        marks = ("etag", "generation", "mtime", "lastmodified", "last_modified")
        return next((str(about[mark]) for mark in marks if about.get(mark)), "")

    def is_folder(self) -> bool:
        return self.fs.isdir(self.path)

    def children(self) -> list["StoragePath"]:
        self.fs.invalidate_cache(self.path)
        if not self.is_folder():
            return []
        return [StoragePath(self.fs, path) for path in sorted(self.fs.ls(self.path, detail=False))]

    def open(self) -> IO[bytes]:
        if self.is_local:
            return open(self.path, "rb")
        return self.fs.open(self.path, "rb")

    def create(self) -> IO[bytes]:
        """The file appears when it is closed, and not at all if its `with` block raises."""
        self.make_parent()
        return cast(IO[bytes], _NewFile(self))

    def make_parent(self) -> None:
        self.fs.makedirs(posixpath.dirname(self.path), exist_ok=True)

    def read(self, start: int | None = None, end: int | None = None) -> bytes:
        return self.fs.cat_file(self.path, start=start, end=end)

    def view(self, start: int, end: int) -> pa.Buffer:
        """Like `read`, but a local file is mapped and not copied."""
        if not self.is_local:
            return pa.py_buffer(self.read(start, end))
        with pa.memory_map(self.path) as file:
            file.seek(start)
            return file.read_buffer(end - start)

    def move_to(self, target: "StoragePath") -> None:
        target.make_parent()
        self.fs.mv(self.path, target.path)

    def remove(self) -> None:
        if self.is_local and not self.is_folder():
            os.remove(self.path)  # fsspec would take a name with [ or * for a glob
        else:
            self.fs.rm(self.path, recursive=True)


class _NewFile(io.BufferedIOBase):
    """A cluster may run a task twice at once, and the try that it stops must spoil nothing."""

    def __init__(self, place: StoragePath) -> None:
        self._place, self._draft = place, None
        if place.is_local:
            self._draft = posixpath.join(posixpath.dirname(place.path), f".{uuid.uuid4().hex}")
        self._file = place.fs.open(self._draft or place.path, "wb")

    def writable(self) -> bool:
        return True

    def write(self, data: Any) -> int:
        return self._file.write(data)

    def tell(self) -> int:
        return self._file.tell()

    def close(self) -> None:
        if not self.closed:
            super().close()
            self._file.close()
            if self._draft:
                os.replace(self._draft, self._place.path)

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        if kind is None:
            return self.close()
        super().close()
        with contextlib.suppress(OSError):  # the first error is the one to report
            if isinstance(self._file, AbstractBufferedFile):  # closing it would upload it
                self._file.closed = True
                self._file.discard()
            self._file.close()
        if self._draft:
            with contextlib.suppress(OSError):
                os.remove(self._draft)

    def __del__(self) -> None:
        """A file that nobody closed is not finished."""
