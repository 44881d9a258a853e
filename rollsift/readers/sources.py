"""Turns what a user names as a source into a list of files."""

import functools
import os
import uuid
from collections.abc import Iterator
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from glob import escape, has_magic

from rollsift import registry
from rollsift.data.reasons import Kind
from rollsift.errors import UserError
from rollsift.media.files import is_media_file
from rollsift.readers import sides
from rollsift.readers.reader import Reader, SourceFile
from rollsift.readers.samples.listing import GENEVAL_PROMPT, GENEVAL_SAMPLES, HIDDEN, Listing
from rollsift.readers.steps import is_number, names_a_step
from rollsift.redaction import redact
from rollsift.settings.read import Paths, entries_of
from rollsift.storage.manifest_file import read_manifest
from rollsift.storage.paths import StoragePath

_SAMPLES = "samples"  # the format of pictures and clips that no file lists
_INDEX = ("metadata.", "index.")  # of the pictures beside it
_MOST_SUBFOLDERS = 32  # that are looked into, to name what was left out
_COMPRESSIONS = {".gz": "gzip", ".zst": "zstd"}


@dataclass(frozen=True)
class SampleFiles(SourceFile):
    """The pictures and clips that a folder or a glob stands for, as if they were one file's rows.

    Each process lists them itself, since a cluster takes only a small graph.
    """

    plan: str  # for which a process lists them once

    def listing(self) -> Listing:
        found = _listing(self.location, self.plan)
        if found.mark != self.mark:
            raise self.changed()
        return found

    def check_unchanged(self) -> None:
        """Does nothing, since the listing has checked the files."""


@functools.lru_cache(256)
def _listing(location: StoragePath, plan: str) -> Listing:
    location.fs.invalidate_cache()
    matches = [location] if location.exists() else _matches(location, of_samples=True)
    return Listing.of(m for m in matches if is_media_file(m.path) or m.is_folder())


def reader_for(extension: str) -> type[Reader]:
    is_samples = extension == _SAMPLES
    return registry.resolve(registry.SAMPLES_READER if is_samples else registry.READERS[extension])


def _formats(kind: Kind, in_folders: bool = False) -> list[str]:
    readers = {extension: reader_for(extension) for extension in registry.READERS}
    return [e for e, r in readers.items() if kind in r.kinds and (r.in_folders or not in_folders)]


def list_files(source: Paths, kind: Kind) -> list[SourceFile]:
    files: dict[str, SourceFile] = {}
    for entry in entries_of(source):
        try:
            for file in _expand(entry, kind):
                files.setdefault(file.location.identity, file)
        except OSError as error:
            raise UserError(redact(f"cannot read {entry}: {error}")) from None
    if not files:
        raise UserError(f"no {kind} files were named")
    paths = {file.location.path for file in files.values()}
    return [file for file in files.values() if not sides.is_repeated(file.location, paths)]


def _expand(entry: str, kind: Kind) -> list[SourceFile]:
    location = StoragePath.of(entry)
    location.fs.invalidate_cache()  # a notebook's process may have listed these files long ago
    if location.exists():
        matches = [location]
    elif has_magic(location.path):
        if not (matches := _matches(location)):
            raise UserError(f"no {kind} file matches {redact(entry)}")
    else:
        raise UserError(f"the {kind} source {redact(entry)} does not exist")
    is_folder = {match.path: match.is_folder() for match in matches}
    folders = [match for match in matches if is_folder[match.path]]
    files = [match for match in matches if not is_folder[match.path]]
    files += [file for folder in folders for file in _in_folder(folder, kind)]
    may_be_samples = not files or any(is_media_file(file.path) for file in files)
    plan = uuid.uuid4().hex
    if kind == Kind.ROLLOUT and may_be_samples and (found := _listing(location, plan)).samples:
        return [SampleFiles(location, found.size, _SAMPLES, None, plan, mark=found.mark)]
    files += (further := [file for folder in folders for file in _further_files(folder, kind)])
    if not files:
        formats = _listed(_formats(kind))
        samples = ", no pictures or clips" * (kind == Kind.ROLLOUT)
        raise UserError(
            f"{redact(entry)} holds no {kind} files ({formats}){samples}, and no finished run. "
            "Subfolders are not searched; a glob such as 'FOLDER/**/*.jsonl' reaches into them"
        )
    # A glob with ** matches a folder and also the files in it.
    files = sorted(files, key=lambda file: file.path) if len(matches) > 1 or further else files
    first, *rest = (_describe(file, kind, is_incidental=file != location) for file in files)
    return [replace(first, unread=tuple(n for f in folders for n in _listable(f, kind))), *rest]


def _in_folder(folder: StoragePath, kind: Kind) -> list[StoragePath]:
    manifest = read_manifest(folder)
    if manifest is not None:
        return [folder / shard["path"] for shard in manifest["shards"]]
    named = _children(folder)
    files = _of(named, _formats(kind, in_folders=True)) or sides.in_side_folders(folder)
    if kind == Kind.PROMPT:
        return files
    if [f.name for f in files] == [GENEVAL_PROMPT] and GENEVAL_SAMPLES in (c.name for c in named):
        with files[0].open() as file:
            if file.readline() and not file.readline().strip():  # one prompt, and no index
                return []
    steps = (c for c in named if names_a_step(c.name) and not _is_file(c))
    indexes = (f for step in steps for f in _in_folder(step, kind) if f.name.startswith(_INDEX))
    return files or _of(named, [".tar"]) or list(indexes)


def _further_files(folder: StoragePath, kind: Kind) -> list[StoragePath]:
    """Lists what a folder that is not one of samples adds: JSON files, and a trainer's subfolders.

    Those are named for their step, or by a number, or hold an agent's trajectory.
    """
    if read_manifest(folder) is not None:
        return []
    named = _children(folder)
    samples = {os.path.splitext(c.name)[0] for c in named if is_media_file(c.name)}
    files = [c for c in _of(named, [".json"]) if os.path.splitext(c.name)[0] not in samples]
    if kind == Kind.PROMPT or _in_folder(folder, kind):
        return files
    for inner in (child for child in named if not _is_file(child)):
        if names_a_step(inner.name) or is_number(inner.name):
            files += _in_folder(inner, kind) + _further_files(inner, kind)
        else:
            files += [c for c in _children(inner) if c.name.endswith((".traj", ".traj.json"))]
    return files


def _listable(folder: StoragePath, kind: Kind) -> Iterator[str]:
    """Yields what a user may expect to be read: a folder's files, and its subfolders' rows."""
    if read_manifest(folder) is not None:
        return
    named = [child for child in _children(folder) if not is_media_file(child.name)]
    inner = [child for child in named if not _is_file(child)]
    paths = {child.path for child in inner}
    yield from (str(child) for child in named if child.path not in paths)
    for subfolder in inner[:_MOST_SUBFOLDERS]:
        found = _children(subfolder)
        if not any(is_media_file(child.name) for child in found):  # else they are sidecars
            yield from map(str, _of(found, _formats(kind)))


def _children(folder: StoragePath) -> list[StoragePath]:
    return [child for child in folder.children() if not child.name.startswith(HIDDEN)]


def _is_file(place: StoragePath) -> bool:
    """Returns whether this is a file, by its name if it can, which spares a store a request."""
    is_known = is_media_file(place.name) or _extensions(place)[0] in registry.READERS
    return is_known or not place.is_folder()


def _of(places: list[StoragePath], formats: list[str]) -> list[StoragePath]:
    return [p for p in places if _extensions(p)[0] in formats and not p.is_folder()]


def _matches(pattern: StoragePath, of_samples: bool = False) -> list[StoragePath]:
    """Returns the paths that a glob matches.

    A leading folder that exists means itself, such as a working folder named run[1].
    """
    parts = pattern.path.split("/")
    for fixed in (index for index, part in enumerate(parts) if has_magic(part)):
        if not StoragePath(pattern.fs, "/".join(parts[: fixed + 1])).exists():
            break
    found = pattern.fs.glob("/".join([*map(escape, parts[:fixed]), *parts[fixed:]]))

    def names(path: str) -> list[str]:
        *folders, name = path.split("/")[fixed:]
        return [*folders, name.lstrip("_") if of_samples and is_media_file(name) else name]

    shown = (path for path in found if not _is_hidden(names(path), parts[fixed:]))
    return [StoragePath(pattern.fs, path) for path in sorted(shown)]


def _is_hidden(names: list[str], wanted: list[str]) -> bool:
    """Returns whether a wildcard skips this path as hidden, like a notebook's checkpoints."""
    asked_for = [part for part in wanted if part.startswith(HIDDEN)]
    return any(
        name.startswith(HIDDEN) and not any(fnmatchcase(name, part) for part in asked_for)
        for name in names
    )


def _extensions(location: StoragePath) -> tuple[str, str | None]:
    name = location.name.lower()
    stem, last = os.path.splitext(name.partition("?")[0] if not location.is_local else name)
    if last in _COMPRESSIONS:
        return os.path.splitext(stem)[1], _COMPRESSIONS[last]
    return last, None


def _listed(formats: list[str]) -> str:
    return f"{', '.join(formats)}; .gz or .zst may follow a text format"


def _describe(location: StoragePath, kind: Kind, is_incidental: bool) -> SourceFile:
    extension, compression = _extensions(location)
    reader = reader_for(extension) if extension in registry.READERS else None
    if not reader or kind not in reader.kinds or (compression and not reader.unpacks):
        formats = _listed(_formats(kind))
        raise UserError(f"{location} has no extension that {kind}s are read from ({formats})")
    size, mark = location.stamp()
    if size is None:
        raise UserError(f"the server does not tell the size of {location}. Download it first")
    return SourceFile(
        location, size, extension, compression, mark=mark, is_incidental=is_incidental
    )
