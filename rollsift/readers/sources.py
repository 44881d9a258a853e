"""Turns what a user names as a source into a list of files."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from glob import has_magic

from rollsift.data.reasons import Kind
from rollsift.errors import UserError
from rollsift.redaction import redact
from rollsift.storage.manifest_file import read_manifest
from rollsift.storage.paths import StoragePath

Source = str | os.PathLike[str] | Sequence[str | os.PathLike[str]]

_HIDDEN = ("_", ".")
_COMPRESSIONS = {".gz": "gzip", ".zst": "zstd"}
_TABLES = (".csv", ".tsv", ".jsonl", ".parquet")  # plan.py has a reader for each extension
_FORMATS = {Kind.ROLLOUT: _TABLES, Kind.PROMPT: (*_TABLES, ".txt")}
_ONLY_IF_NAMED = ".json"  # in a folder, these are mostly settings and metrics


@dataclass(frozen=True)
class SourceFile:
    place: StoragePath
    size: int
    format: str
    compression: str | None

    def __str__(self) -> str:
        return str(self.place)


def entries_of(source: Source) -> list[str]:
    if isinstance(source, str | os.PathLike):
        source = os.fspath(source)
        if "," not in source or os.path.exists(source):
            return [source]
        return [entry.strip() for entry in source.split(",") if entry.strip()]
    return [os.fspath(entry) for entry in source]


def list_files(source: Source, kind: Kind) -> list[SourceFile]:
    files: dict[str, SourceFile] = {}
    for entry in entries_of(source):
        try:
            for place in _expand(entry, kind):
                files.setdefault(place.identity, _describe(place, kind))
        except OSError as error:
            raise UserError(redact(f"cannot read {entry}: {error}")) from None
    if not files:
        raise UserError(f"no {kind} files were named")
    return list(files.values())


def _expand(entry: str, kind: Kind) -> list[StoragePath]:
    place = StoragePath.of(entry)
    if place.exists():
        matches = [place]
    elif has_magic(place.path):
        found = (StoragePath(place.fs, path) for path in sorted(place.fs.glob(place.path)))
        matches = [match for match in found if not _hidden_from(place, match)]
        if not matches:
            raise UserError(f"no {kind} file matches {redact(entry)}")
    else:
        raise UserError(f"the {kind} source {redact(entry)} does not exist")
    files: list[StoragePath] = []
    for match in matches:
        files += _in_folder(match, kind) if match.is_folder() else [match]
    if not files:
        raise UserError(
            f"{redact(entry)} holds no {kind} files ({_known(kind)}), and no finished run. "
            "Subfolders are not searched; a glob such as 'FOLDER/**/*.jsonl' reaches into them, "
            "and 'FOLDER/*.json' takes .json files"
        )
    # A glob with ** matches a folder and also the files in it.
    return sorted(files, key=lambda file: file.path) if len(matches) > 1 else files


def _in_folder(folder: StoragePath, kind: Kind) -> list[StoragePath]:
    manifest = read_manifest(folder)
    if manifest is not None:
        return [folder / shard["path"] for shard in manifest["shards"]]
    named = (child for child in folder.children() if not child.name.startswith(_HIDDEN))
    return [c for c in named if _extensions(c)[0] in _FORMATS[kind] and not c.is_folder()]


def _hidden_from(pattern: StoragePath, match: StoragePath) -> bool:
    """A wildcard skips hidden files and folders, such as a notebook's checkpoints."""
    wanted = pattern.path.split("/")
    fixed = next(index for index, part in enumerate(wanted) if has_magic(part))
    asked_for = [part for part in wanted[fixed:] if part.startswith(_HIDDEN)]
    return any(
        name.startswith(_HIDDEN) and not any(fnmatchcase(name, part) for part in asked_for)
        for name in match.path.split("/")[fixed:]
    )


def _extensions(place: StoragePath) -> tuple[str, str | None]:
    name = place.name.lower()
    stem, last = os.path.splitext(name.partition("?")[0] if not place.is_local else name)
    if last in _COMPRESSIONS:
        return os.path.splitext(stem)[1], _COMPRESSIONS[last]
    return last, None


def _known(kind: Kind) -> str:
    return f"{', '.join(_FORMATS[kind])}; .gz or .zst may follow a text format"


def _describe(place: StoragePath, kind: Kind) -> SourceFile:
    extension, compression = _extensions(place)
    known = extension in (*_FORMATS[kind], _ONLY_IF_NAMED)
    if not known or (compression and extension == ".parquet"):
        formats = f"{_ONLY_IF_NAMED}, {_known(kind)}"
        raise UserError(f"{place} has no extension that {kind}s are read from ({formats})")
    size = os.path.getsize(place.path) if place.is_local else place.fs.size(place.path)
    if size is None:
        raise UserError(f"the server does not tell the size of {place}. Download it first")
    return SourceFile(place, size, extension, compression)
