"""What a dataset must know of the runs that wrote its files."""

from collections.abc import Mapping
from typing import Any

from rollsift.curation.splits import SPLITS, TRAIN
from rollsift.data import columns
from rollsift.readers.plan import SourcePlan
from rollsift.settings.flags import check
from rollsift.settings.prompts import GenerateSettings
from rollsift.storage.manifest_file import output_of, read_manifest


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
        check(
            split == TRAIN or rank in found,
            f"{file} has no test set, since it is not of a run with --test_size",
        )
    return found
