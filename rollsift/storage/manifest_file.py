"""Reads the manifest, whose presence says that a folder holds a finished run."""

import json
import re
from typing import Any

from rollsift.errors import UserError
from rollsift.storage.paths import StoragePath

FORMAT_VERSION = 1
MANIFEST = "manifest.json"
Manifest = dict[str, Any]
_SHARD = re.compile(r"(.+)/data/rollsift-\d+\.\w+")


def output_of(file: StoragePath) -> StoragePath | None:
    """The output folder of which this is a shard of data, by its name."""
    found = _SHARD.fullmatch(file.identity if file.is_local else file.path)  # through links
    return StoragePath(file.fs, found[1]) if found else None


def read_manifest(folder: StoragePath) -> Manifest | None:
    """None unless the folder holds a finished run."""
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
