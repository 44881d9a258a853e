"""Where an export's rows are written: for each side of a split, some shards or named files."""

from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from rollsift.curation.splits import SPLITS, TRAIN
from rollsift.data import columns
from rollsift.data.ledger import Outcome
from rollsift.output.exports.export import export_named
from rollsift.output.folder import export_part

SIDE = columns.WORKING + columns.SPLIT


class Part(NamedTuple):
    """A folder of shards, or one file."""

    path: str
    split: str
    is_file: bool = False

    @property
    def stream(self) -> str:
        """The name under which its rows wait, before it is known whether any are test rows."""
        return self.path.removesuffix(f"/{TRAIN}")

    def rows_of(self, exported: pa.RecordBatch) -> Outcome:
        rows = exported.filter(pc.equal(exported[SIDE], self.split))
        return Outcome(
            rows.select([columns.PROMPT, columns.FIRST_ITEM, columns.SORT_KEY])
            if self.path.endswith(".txt")
            else rows
        )


def parts_of(name: str, is_split: bool = True) -> list[Part]:
    folder = export_part(name)
    if patterns := export_named(name).files:
        return [Part(f"{folder}/{p.format(split=s)}", s, True) for p in patterns for s in SPLITS]
    if is_split:
        return [Part(f"{folder}/{split}", split) for split in SPLITS]
    return [Part(folder, TRAIN)]
