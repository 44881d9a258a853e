"""Reads the manifest, whose presence says that a folder holds a finished run."""

import contextlib
import json
import re
from collections.abc import Iterable, Iterator
from typing import Any

from rollsift.errors import UserError
from rollsift.storage.paths import StoragePath

FORMAT_VERSION = 1
MANIFEST = "manifest.json"
Manifest = dict[str, Any]
_SHARD = re.compile(r"(.+)/data/rollsift-\d+\.\w+")


def output_of(file: StoragePath) -> StoragePath | None:
    """Returns the output folder of which this is a shard of data, by its name."""
    found = _SHARD.fullmatch(file.identity if file.is_local else file.path)  # through links
    return StoragePath(file.fs, found[1]) if found else None


def read_manifest(folder: StoragePath) -> Manifest | None:
    """Returns a folder's manifest, or None unless the folder holds a finished run."""
    try:
        manifest = json.loads((folder / MANIFEST).read())
    except (FileNotFoundError, NotADirectoryError, IsADirectoryError, ValueError):
        return None
    if not isinstance(manifest, dict) or not {"format_version", "rollouts", "shards"} <= set(
        manifest
    ):
        return None
    if manifest["format_version"] != FORMAT_VERSION:
        raise UserError(
            f"{folder} has format version {manifest['format_version']}, and this rollsift reads "
            f"version {FORMAT_VERSION}. Upgrade rollsift"
        )
    return manifest


def runs_that_wrote(files: Iterable[StoragePath]) -> Iterator[tuple[StoragePath, Manifest]]:
    """Yields the folder and the manifest of each finished run that has shards among these files."""
    for folder in dict.fromkeys(filter(None, map(output_of, files))):
        manifest = None
        # The files can be read without it, and each store has its own error for no access.
        with contextlib.suppress(Exception):
            manifest = read_manifest(folder)
        if manifest:
            yield folder, manifest
