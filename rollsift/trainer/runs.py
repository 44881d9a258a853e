"""What a dataset must know of the runs that wrote its files."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa

from rollsift.curation.splits import SPLITS, TEST, has_key_among, is_held_out
from rollsift.curation.verdicts import by_key
from rollsift.data.reasons import Kind
from rollsift.readers.plan import SourcePlan
from rollsift.readers.ranges import keys_held_out_in
from rollsift.readers.reader import SourceFile
from rollsift.readers.sides import BY_ROW, export_and_side
from rollsift.readers.sources import list_files
from rollsift.settings.flags import check
from rollsift.settings.prompts import GenerateSettings
from rollsift.settings.read import Paths
from rollsift.storage.manifest_file import output_of, read_manifest


def prompt_files(source: Paths, split: str) -> list[SourceFile]:
    """Lists a source's files. Of an export with both sides, it takes one."""
    files = list_files(source, Kind.PROMPT)
    named = [export_and_side(file.location) for file in files]
    wanted = {name[0] for name in named if name and name[1] == split}
    listed = set(map(str, files))  # the other side is left out on purpose
    return [
        replace(file, unread=tuple(path for path in file.unread if path not in listed))
        for file, name in zip(files, named, strict=True)
        if not name or name[1] == split or name[0] not in wanted
    ]


def configs_of(plan: SourcePlan) -> list[Mapping[str, Any]]:
    """Returns, for each file, its run's settings.

    They are empty unless it is a shard of a run's data.
    """
    folders = [output_of(file.location) for file in plan.files]
    manifests = {folder: folder and read_manifest(folder) for folder in set(folders)}
    return [(manifests[folder] or {}).get("config", {}) for folder in folders]


def asked_as_chat(config: Mapping[str, Any]) -> bool:
    """Returns whether a server took the prompts as a user's turns, and no ids were written."""
    is_server = GenerateSettings(generator=config.get("generator")).is_server
    return is_server and not config.get("tokenizer") and not config.get("raw_prompts")


class Side:
    """Tells the rows of one side. Among several sources, a test row's copies are not trained on."""

    def __init__(self, plan: SourcePlan, split: str) -> None:
        check(split in SPLITS, f"split is {' or '.join(map(repr, SPLITS))}, not {split!r}")
        self._is_test = split == TEST
        self._by_row = {part.rank for part in plan.ranges if part.layout.side == BY_ROW}
        for rank, file in enumerate(plan.files if self._is_test else ()):
            check(
                rank in self._by_row or TEST in (export_and_side(file.location) or ()),
                f"{file} has no test set, since it is not of a run with --test_size",
            )
        is_mixed = not self._is_test and not plan.is_one_split
        parts = [part for part in plan.ranges if is_mixed and part.rank in self._by_row]
        found = [by_key(listed) for part in parts for listed in keys_held_out_in(part)]
        self._held_out = np.unique(np.concatenate([np.zeros(0, np.uint64), *found]))

    def has(self, batch: pa.RecordBatch, file: int) -> np.ndarray:
        """Returns whether each row, of the file of this rank, is on the side."""
        wanted = np.ones(batch.num_rows, bool)
        if file in self._by_row:
            wanted = is_held_out(batch) == self._is_test
        return wanted & ~has_key_among(batch, self._held_out) if len(self._held_out) else wanted
