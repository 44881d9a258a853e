"""Files and folders on any fsspec file system."""

import contextlib
import io
import os
import posixpath
import uuid
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from glob import has_magic
from typing import IO, Any, cast

import fsspec
import pyarrow as pa
from fsspec.implementations.local import LocalFileSystem
from fsspec.spec import AbstractBufferedFile
from fsspec.utils import tokenize

from rollsift.errors import UserError
from rollsift.redaction import redact

# These have no real folders. Asked to make one, they look at the whole bucket, or create it.
_OBJECT_STORES = {"s3", "gs", "abfs", "hf", "memory"}
# What file systems call a file's version. Jobs saved by 0.1.0 hold the first, so add last.
_MARKS = (
    *("etag", "generation", "mtime", "lastmodified", "last_modified"),
    *("content-md5", "digest", "last-modified"),  # HTTP
    *("blob_id", "xet_hash"),  # the Hugging Face Hub
    *("crc", "created"),  # zip archives, and memory
)
_REQUESTS_AT_ONCE = 16


@dataclass(frozen=True, eq=False)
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

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, StoragePath):
            return NotImplemented
        return self.path == other.path and (self.fs is other.fs or self._store == other._store)

    def __hash__(self) -> int:
        return hash(self.path)

    @property
    def _store(self) -> str:
        """Tells one host or archive from another. fsspec's own token differs in each thread."""
        return tokenize(type(self.fs), *self.fs.storage_args, **self.fs.storage_options)

    def __truediv__(self, name: str) -> "StoragePath":
        return StoragePath(self.fs, posixpath.join(self.path, name))

    def __str__(self) -> str:
        return self.path if self.is_local else redact(self.fs.unstrip_protocol(self.path))

    @property
    def is_local(self) -> bool:
        return isinstance(self.fs, LocalFileSystem)

    @property
    def _protocols(self) -> tuple[str, ...]:
        return (self.fs.protocol,) if isinstance(self.fs.protocol, str) else self.fs.protocol

    @property
    def _has_folders(self) -> bool:
        return _OBJECT_STORES.isdisjoint(self._protocols)

    @property
    def name(self) -> str:
        return posixpath.basename(self.path.rstrip("/"))

    @property
    def identity(self) -> str:
        """The same for two ways of naming one file."""
        if self.is_local:
            return os.path.realpath(self.path)
        return f"{self._store}:{self.path.rstrip('/')}"

    def exists(self) -> bool:
        self.fs.invalidate_cache(self.path)  # another machine may have written or removed it
        try:
            return self.fs.exists(self.path)
        except PermissionError:  # S3 may let a user of one prefix list it, and not ask for a name
            return self.is_folder()

    def stamp(self, afresh: bool = False) -> tuple[int | None, str]:
        """Returns a file's size, and a mark that changes with its content.

        A server may give neither.
        """
        how = {}
        if afresh and "hf" in self._protocols:  # which would list the whole folder again
            how = {"refresh": True, "expand_info": True}
        elif afresh:
            self.fs.invalidate_cache(self.path)
        found = self.fs.info(os.path.realpath(self.path) if self.is_local else self.path, **how)
        about = {key.lower(): value for key, value in found.items() if value not in (None, "")}
        return about.get("size"), next((str(about[mark]) for mark in _MARKS if mark in about), "")

    def is_folder(self) -> bool:
        try:
            return self.fs.isdir(self.path)
        except PermissionError as error:
            raise UserError(f"there is no access to {self}: {error}") from None

    def children(self) -> list["StoragePath"]:
        self.fs.invalidate_cache(self.path)
        if not self.is_folder():
            return []
        return [StoragePath(self.fs, path) for path in sorted(self.fs.ls(self.path, detail=False))]

    def open(self) -> IO[bytes]:
        if self.is_local:
            return open(self.path, "rb")
        with self._reaching("read"):
            return self.fs.open(self.path, "rb")

    def create(self) -> IO[bytes]:
        """Opens a new file, which appears once closed, and never if its `with` block raises."""
        with _writing(self):
            self._make_parent()
            return cast(IO[bytes], _NewFile(self))

    @contextlib.contextmanager
    def sink(self) -> Iterator[Any]:
        """Opens a temporary file for Arrow, which writes a local one in place, without the GIL."""
        if not self.is_local:
            with self.create() as file:
                yield file
            return
        with _writing(self):
            self._make_parent()
            with pa.OSFile(self.path, "wb") as file:
                yield file

    def _make_parent(self) -> None:
        if self._has_folders:
            self.fs.makedirs(posixpath.dirname(self.path), exist_ok=True)

    def read(self, start: int | None = None, end: int | None = None) -> bytes:
        with self._reaching("read"):
            return self.fs.cat_file(self.path, start=start, end=end)

    @contextlib.contextmanager
    def _reaching(self, verb: str) -> Iterator[None]:
        """Tells a store's missing file from a forbidden one.

        To a user of one prefix, S3 says of a missing file that it is forbidden.
        """
        try:
            yield
        except PermissionError as error:
            if self.is_local:
                raise
            if not self.exists():
                raise FileNotFoundError(str(self)) from None
            raise PermissionError(f"cannot {verb} {self}: {error}") from error

    def view(self, start: int, end: int) -> pa.Buffer:
        """Returns bytes as `read` does, but maps a local file and does not copy it."""
        if not self.is_local:
            return pa.py_buffer(self.read(start, end))
        with pa.memory_map(self.path) as file:
            file.seek(start)
            return file.read_buffer(end - start)

    def move_to(self, target: "StoragePath") -> None:
        with _writing(target):
            target._make_parent()
            if self._has_folders:
                self.fs.mv(self.path, target.path)
            else:  # whose `mv` does the same, but takes a name with [ or * for a glob
                self.fs.cp_file(self.path, target.path)
                self.fs.rm_file(self.path)

    def remove(self) -> None:
        with self._reaching("remove"):
            if self.is_local or not has_magic(self.path):
                self.fs.rm(self.path, recursive=True)
            else:  # `rm` would take the name for a glob, and remove whatever else that matches
                self._remove_one_by_one()

    def _remove_one_by_one(self) -> None:
        self.fs.invalidate_cache(self.path)
        found = self.fs.find(self.path, withdirs=self._has_folders, detail=True)
        folders = [path for path, about in found.items() if about["type"] == "directory"]
        with ThreadPoolExecutor(1 if self._has_folders else _REQUESTS_AT_ONCE) as pool:
            list(pool.map(self.fs.rm_file, found.keys() - folders))
        for folder in sorted(folders, reverse=True):
            self.fs.rmdir(folder)


@contextlib.contextmanager
def _writing(place: StoragePath) -> Iterator[None]:
    """Adds the file's name to an error in writing, which a full disk or a store leaves out."""
    try:
        yield
    except OSError as error:
        kind: Any = next(kind for kind in type(error).__mro__ if kind.__module__ == "builtins")
        named = kind(f"cannot write {place}: {error.strerror or error}")
        named.errno = error.errno
        raise named from error


class _NewFile(io.BufferedIOBase):
    """A file that appears whole or not at all.

    A cluster may run a task twice at once, and the try that it stops must spoil nothing.
    """

    def __init__(self, place: StoragePath) -> None:
        self._place, self._draft = place, None
        if place.is_local:
            self._draft = posixpath.join(posixpath.dirname(place.path), f".{uuid.uuid4().hex}")
        self._file = place.fs.open(self._draft or place.path, "wb")

    def writable(self) -> bool:
        return True

    def write(self, data: Any) -> int:
        with _writing(self._place):
            return self._file.write(data)

    def tell(self) -> int:
        return self._file.tell()

    def close(self) -> None:
        if not self.closed:
            super().close()
            try:
                with _writing(self._place):
                    self._file.close()
                    if self._draft:
                        os.replace(self._draft, self._place.path)
            except OSError:
                self._discard()
                raise

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        if kind is None:
            return self.close()
        super().close()
        self._discard()

    def _discard(self) -> None:
        with contextlib.suppress(OSError):  # the first error is the one to report
            if isinstance(self._file, AbstractBufferedFile):  # closing it would upload it
                self._file.closed = True
                self._file.discard()
            self._file.close()
        if self._draft:
            with contextlib.suppress(OSError):
                os.remove(self._draft)

    def __del__(self) -> None:
        """Does nothing, so that a file that nobody closed is not finished."""
