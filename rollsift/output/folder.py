"""The output folder: what may be written there, and the commit that makes a run complete."""

import contextlib
import errno
import json
import os
import re
import uuid
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from rollsift.cache import folder as cache
from rollsift.curation.splits import SPLITS
from rollsift.errors import RunError, UserError
from rollsift.media.files import CLIPS
from rollsift.registry import EXPORTS
from rollsift.storage.manifest_file import MANIFEST, read_manifest
from rollsift.storage.paths import StoragePath

REPORT, STATISTICS = "report.html", "statistics.json"
DATA, REJECTS, GROUPS, SCORES = PARTS = ("data", "rejects", "groups", "scores")
TEMPORARY, _EXPORT, CLIPS_FOLDER = "_tmp", "export", "clips"
_TELLS_RUNS_APART = ("config", "inputs", "prompts", "rollouts", "shards")

# The name alone tells our files from the user's, also after a commit that was cut short.
_OUR_SHARD = re.compile(rf"rollsift-\d{{5,}}\.(parquet|jsonl|csv|{'|'.join(CLIPS)})")
_NAMED_BY_A_TRAINER = re.compile(rf"{_EXPORT}/\w+/(train|test)\w*\.(txt|jsonl)")
_OUR_WORK = re.compile(r"rollsift-[0-9a-f]{32}")
_OUR_MARKS = {
    REPORT: b'<meta name="generator" content="rollsift">',
    STATISTICS: b'{"generator": "rollsift"',
}
_HEAD = 500  # bytes, in which the mark is


def export_part(name: str) -> str:
    return f"{_EXPORT}/{name}"


# A folder of another name under export/ is the user's, even if it is a copy of one of ours.
_SIDES = [f"{export_part(name)}/{split}" for name in EXPORTS for split in SPLITS]
_EXPORTED = (*_SIDES, *map(export_part, EXPORTS))
_OF_PAIRS = [part for part in _EXPORTED if part.startswith(export_part("diffusion_dpo"))]
_WITH_SHARDS = (*PARTS, *(f"{part}/{CLIPS_FOLDER}" for part in _OF_PAIRS), *_EXPORTED)


def shard_path(part: str, number: int, extension: str) -> str:
    return f"{part}/rollsift-{number:05d}.{extension}"


class OutputFolder:
    """A run's output, and the folder in it where this attempt works."""

    def __init__(self, url: str | os.PathLike[str]) -> None:
        self.root = StoragePath.of(url)
        self.work = self.root / TEMPORARY / f"rollsift-{uuid.uuid4().hex}"

    def check_writable(self, overwrite: bool) -> None:
        if self.root.is_local:
            nearest = self.root.path
            while not os.path.lexists(nearest):
                nearest = os.path.dirname(nearest)
            if not os.path.isdir(nearest):
                raise UserError(f"the output {self.root} cannot be a folder: {nearest} is a file")
            if not os.access(nearest, os.W_OK | os.X_OK):
                raise UserError(f"the output {self.root} cannot be written: no access to {nearest}")
        self._check_folders(*PARTS, TEMPORARY)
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
                f"or choose another --output. With either, --reuse {self.root} takes the rollouts "
                "and scores that it has paid for"
            )

    def check_exportable(self, name: str, files: Sequence[str] = ()) -> None:
        """Refuses to replace a user's `files`. A trainer names them, so only a manifest tells."""
        self._check_folders(_EXPORT, export_part(name))
        was_cut_short = self.work_of_others() and not (self.root / MANIFEST).exists()
        for path in () if was_cut_short else set(files) - self._exported():
            if (self.root / path).exists():
                raise UserError(
                    f"{self.root / path} is not rollsift's, and would be replaced. "
                    "Choose another --output"
                )

    def _exported(self) -> set[str]:
        exports = (read_manifest(self.root) or {}).get("exports", {}).values()
        return {file["path"] for about in exports for file in about["files"]}

    def _check_folders(self, *names: str) -> None:
        for folder in (self.root / name for name in names):
            if folder.exists() and not folder.is_folder():
                raise UserError(f"{folder} is a file, where the output needs a folder")

    def may_write(self, name: str) -> bool:
        """Returns whether the report or the statistics would replace no file but rollsift's own."""
        report = self.root / name
        if report.is_folder() or (report.is_local and os.path.islink(report.path)):
            return False
        try:
            with report.open() as file:
                return _OUR_MARKS[name] in file.read(_HEAD)
        except FileNotFoundError:
            return True
        except PermissionError:
            return False

    def check_not_a_source(self, sources: Iterable[StoragePath]) -> None:
        root = self.root.identity
        inside = tuple(f"{root}/{name}/" for name in (*PARTS, _EXPORT, TEMPORARY))
        for source in sources:
            if source.identity == root or source.identity.startswith(inside):
                raise UserError(
                    f"{source} is a source, and also the output or a part of it. "
                    "Choose another --output"
                )

    def commit(
        self,
        paths: list[str],
        manifest: dict[str, Any],
        pages: Mapping[str, str],
        caches: Sequence[cache.Cache] = (),
        drafts: Mapping[str, str] = {},
    ) -> None:
        """Swaps the staged files in. A cluster may repeat this from any point.

        `pages` are the report and the statistics, by their names. `caches` are those in which the
        run's stages saved their work. `drafts` has the names of the files that are staged under
        others than their `paths`.
        """
        self.root.fs.invalidate_cache()  # an earlier try may have run on another worker
        staged = [path for path in paths if (self.work / drafts.get(path, path)).exists()]
        text = json.dumps(manifest, indent=2, allow_nan=False).encode() + b"\n"
        final = self.root / MANIFEST
        # Files are moved only once the old manifest is gone, so beside it they are the old run's.
        found, ours = read_manifest(self.root), json.loads(text)
        beside_another = found and any(found.get(key) != ours.get(key) for key in _TELLS_RUNS_APART)
        for path in sorted(set(paths).difference(staged)):
            if beside_another or not (self.root / path).exists():
                raise RunError(f"{self.work / path} is gone. Was the folder changed meanwhile?")
        # A try that got as far as the manifest is not undone: someone may be reading the run.
        if staged or not final.exists():
            self._stage(MANIFEST, text)
            for name in filter(self.may_write, pages):
                self._stage(name, pages[name].encode(errors="replace"))
                staged.append(name)
            saved = cache.merge_into(self.root, caches)
            named = [
                path
                for path in self._exported() - set(paths)
                if _NAMED_BY_A_TRAINER.fullmatch(path)
            ]
            if final.exists():
                final.remove()
            for old in filter(StoragePath.exists, (self.root / path for path in named)):
                old.remove()
            cache.remove_sorted_files(self.root, spared=saved)
            self._remove_shards(spared=set(paths))
            for path in (*staged, MANIFEST):
                (self.work / drafts.get(path, path)).move_to(self.root / path)
        for elsewhere in {str(each.own.root): each.own.root for each in caches}.values():
            if elsewhere.identity != self.root.identity:
                cache.remove_unfinished_work(elsewhere)
        self.finish()

    def find(self, path: str, draft: str | None = None) -> StoragePath:
        """Returns where a file of this run is. An earlier try of the commit may have moved it."""
        staged = self.work / (draft or path)
        for place in filter(StoragePath.exists, (staged, self.root / path)):
            return place
        raise RunError(f"{staged} is gone. Was the folder changed meanwhile?")

    def _stage(self, name: str, content: bytes) -> None:
        with (self.work / name).create() as file:
            file.write(content)

    def _remove_shards(self, spared: set[str]) -> None:
        for part in _WITH_SHARDS if (self.root / _EXPORT).is_folder() else PARTS:
            for old in (self.root / part).children():
                if _OUR_SHARD.fullmatch(old.name) and f"{part}/{old.name}" not in spared:
                    old.remove()

    def finish(self) -> None:
        cache.remove_unfinished_work(self.root)
        self.clean_up()

    def work_of_others(self) -> list[StoragePath]:
        found = (self.root / TEMPORARY).children()
        return [w for w in found if _OUR_WORK.fullmatch(w.name) and w.name != self.work.name]

    def clean_up(self, also_root: bool = False) -> None:
        """Removes this run's temporary files, and those of runs that were killed."""
        self._remove([*self.work_of_others(), self.work], (*_WITH_SHARDS, _EXPORT), also_root)

    def withdraw(self, also_root: bool) -> None:
        """Removes only what this attempt made, because another may be at work here."""
        self._remove([self.work] if self.work.exists() else [], (), also_root)

    def _remove(
        self, temporary: list[StoragePath], if_empty: Iterable[str], also_root: bool
    ) -> None:
        for work in temporary:
            try:
                work.remove()
            except OSError as error:
                # Removing takes seconds, in which the launcher may renew its lease there. It
                # cleans up once more when the pipeline has ended.
                if not isinstance(error, FileNotFoundError) and error.errno != errno.ENOTEMPTY:
                    raise
        if self.root.is_local:
            folders = [self.root / name for name in (TEMPORARY, *if_empty)]
            for folder in folders + [self.root] * also_root:
                with contextlib.suppress(OSError):  # it is not there, or not empty
                    os.rmdir(folder.path)
