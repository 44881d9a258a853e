"""The output folder: what may be written there, and the commit that makes a run complete."""

import contextlib
import json
import os
import re
import uuid
from collections.abc import Iterable
from typing import Any

from rollsift.errors import UserError
from rollsift.transforms.formats.saved_work import SavedWork
from rollsift.transforms.formats.storage import Place

FORMAT_VERSION = 1
MANIFEST, REPORT = "manifest.json", "report.html"
DATA, REJECTS, GROUPS = PARTS = ("data", "rejects", "groups")
_TEMPORARY = "_tmp"

# The name alone tells our files from the user's, also after a commit that was cut short.
_OUR_SHARD = re.compile(r"rollsift-\d{5,}\.(parquet|jsonl)")
_OUR_WORK = re.compile(r"rollsift-[0-9a-f]{32}")


def shard_path(part: str, number: int, extension: str) -> str:
    return f"{part}/rollsift-{number:05d}.{extension}"


def read_manifest(folder: Place) -> dict[str, Any] | None:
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


class OutputFolder:
    def __init__(self, url: str | os.PathLike[str]) -> None:
        self.root = Place.of(url)
        self.work = self.root / _TEMPORARY / f"rollsift-{uuid.uuid4().hex}"
        self.saved = self.root / _TEMPORARY / "rollsift-saved"

    def check_writable(self, overwrite: bool) -> None:
        if self.root.is_local:
            nearest = self.root.path
            while not os.path.lexists(nearest):
                nearest = os.path.dirname(nearest)
            if not os.path.isdir(nearest):
                raise UserError(f"the output {self.root} cannot be a folder: {nearest} is a file")
            if not os.access(nearest, os.W_OK | os.X_OK):
                raise UserError(f"the output {self.root} cannot be written: no access to {nearest}")
        for folder in (self.root / name for name in (*PARTS, _TEMPORARY)):
            if folder.exists() and not folder.is_folder():
                raise UserError(f"{folder} is a file, where the output needs a folder")
        if not (self.root / MANIFEST).exists():
            return
        if read_manifest(self.root) is None:
            raise UserError(
                f"{self.root / MANIFEST} is not rollsift's, and would be replaced. "
                "Choose another --output"
            )
        if not overwrite:
            raise UserError(
                f"{self.root} holds a finished run. Give --overwrite to replace it, "
                "or choose another --output"
            )

    def check_not_a_source(self, sources: Iterable[Place]) -> None:
        root = self.root.identity
        inside = tuple(f"{root}/{name}/" for name in (*PARTS, _TEMPORARY))
        for source in sources:
            if source.identity == root or source.identity.startswith(inside):
                raise UserError(
                    f"{source} is a source, and also the output or a part of it. "
                    "Choose another --output"
                )

    def commit(self, paths: list[str], manifest: dict[str, Any], report: str) -> None:
        """Swaps the staged files in. A cluster may repeat this from any point."""
        with (self.work / MANIFEST).create() as file:
            file.write(json.dumps(manifest, indent=2, allow_nan=False).encode() + b"\n")
        with (self.work / REPORT).create() as file:
            file.write(report.encode())
        if (self.root / MANIFEST).exists():
            (self.root / MANIFEST).remove()
        new = set(paths)
        for part in PARTS:
            for old in (self.root / part).children():
                if _OUR_SHARD.fullmatch(old.name) and f"{part}/{old.name}" not in new:
                    old.remove()
        for path in (*paths, REPORT):
            if (self.work / path).exists() or not (self.root / path).exists():
                (self.work / path).move_to(self.root / path)
        (self.work / MANIFEST).move_to(self.root / MANIFEST)
        self.finish()

    def finish(self) -> None:
        SavedWork(self.saved).discard()
        self.clean_up()

    def work_of_others(self) -> list[Place]:
        found = (self.root / _TEMPORARY).children()
        return [w for w in found if _OUR_WORK.fullmatch(w.name) and w.name != self.work.name]

    def clean_up(self, also_root: bool = False) -> None:
        """Removes this run's temporary files, and those of runs that were killed."""
        for work in (*self.work_of_others(), self.work):
            with contextlib.suppress(FileNotFoundError):
                work.remove()
        if self.root.is_local:
            for folder in [self.root / name for name in (_TEMPORARY, *PARTS)] + [
                self.root
            ] * also_root:
                with contextlib.suppress(OSError):  # it is not there, or not empty
                    os.rmdir(folder.path)
