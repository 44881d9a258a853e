"""What a dataset must know of the runs that wrote its files."""

import re
from collections.abc import Mapping
from itertools import compress
from typing import Any

from rollsift.curation.splits import SPLITS, TRAIN
from rollsift.data import columns
from rollsift.data.reasons import Kind
from rollsift.readers.plan import SourcePlan
from rollsift.readers.sources import SourceFile, list_files
from rollsift.settings.flags import check
from rollsift.settings.prompts import GenerateSettings
from rollsift.settings.read import Paths, entries_of
from rollsift.storage.manifest_file import output_of, read_manifest
from rollsift.storage.paths import StoragePath

_TEXT, _METADATA = ".txt", "_metadata.jsonl"
# An export's file, which is told by its name so that a copy of the folder is too.
_OF_A_SIDE = re.compile(r"(.*)/(train|test)(\.txt|_metadata\.jsonl|/rollsift-\d+\.\w+)")


def prompt_files(source: Paths, split: str) -> list[SourceFile]:
    """Lists a source's files. Of an export with both sides, it takes one, and each prompt once."""
    entries = [part for entry in entries_of(source) for part in _side_folders(entry) or [entry]]
    files = list_files(entries, Kind.PROMPT)
    names = [_OF_A_SIDE.fullmatch(file.location.path) for file in files]
    found = {name.groups() for name in names if name}
    sides = {(folder, side) for folder, side, _ in found}

    def is_wanted(folder: str, side: str, ending: str) -> bool:
        is_repeated = ending == _TEXT and (folder, side, _METADATA) in found
        return not is_repeated and (side == split or (folder, split) not in sides)

    return [
        f for f, name in zip(files, names, strict=True) if not name or is_wanted(*name.groups())
    ]


def _side_folders(entry: str) -> list[str]:
    """Returns the train/ and test/ of a folder that is a split export, and else nothing."""
    folder = StoragePath.of(entry)
    holds_shards = (
        (folder / side).is_folder()
        and any(_OF_A_SIDE.fullmatch(file.path) for file in (folder / side).children())
        for side in SPLITS
    )
    return [f"{entry.rstrip('/')}/{side}" for side in compress(SPLITS, holds_shards)]


def configs_of(plan: SourcePlan) -> list[Mapping[str, Any]]:
    """For each file, its run's settings. They are empty unless it is a shard of a run's data."""
    folders = [output_of(file.location) for file in plan.files]
    manifests = {folder: folder and read_manifest(folder) for folder in set(folders)}
    return [(manifests[folder] or {}).get("config", {}) for folder in folders]


def asked_as_chat(config: Mapping[str, Any]) -> bool:
    """Whether a server took the prompts as a user's turns, and no ids of them were written."""
    is_server = GenerateSettings(generator=config.get("generator")).is_server
    return is_server and not config.get("tokenizer") and not config.get("raw_prompts")


def files_with_sides(plan: SourcePlan, split: str) -> set[int]:
    """The ranks of the files whose `split` is a run's. One that a user made is only data."""
    check(split in SPLITS, f"split is {' or '.join(map(repr, SPLITS))}, not {split!r}")
    configs = configs_of(plan) if columns.SPLIT in plan.schema.names else []
    found = {rank for rank, config in enumerate(configs) if config.get("test_size")}
    for rank, file in enumerate(plan.files):
        named = _OF_A_SIDE.fullmatch(file.location.path)
        check(
            split in (TRAIN, named and named[2]) or rank in found,
            f"{file} has no test set, since it is not of a run with --test_size",
        )
    return found
