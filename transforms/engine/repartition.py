"""Brings the rows that have one key together, from one side or from the two of a join."""

from collections.abc import Callable, Mapping
from typing import NamedTuple

import apache_beam as beam
import numpy as np
import pyarrow as pa

from rollsift.data.keys import hashes_of
from rollsift.data.positions import Numbering
from rollsift.data.reasons import Kind
from rollsift.storage.paths import StoragePath
from rollsift.storage.spill import Span, Spilled, buckets
from rollsift.transforms.engine.rows import Rows
from rollsift.transforms.engine.shuffle import Totals, check_group_sizes, gather, spill, spread
from rollsift.transforms.engine.step import run_of

KeyColumn = Callable[[pa.RecordBatch], pa.Array]


class Bucket(NamedTuple):
    """Every row of some keys: a span of the rollouts, and in a join one of the prompts."""

    spans: list[Span]
    numbering: Numbering
    rollouts_in_run: int

    def load(self) -> list[pa.RecordBatch]:
        rollouts, *prompts = (span.load_unsorted() for span in self.spans)
        return [self.numbering.settle(rollouts), *prompts]


def repartition(
    sides: Mapping[Kind, Rows],
    label: str,
    folder: StoragePath,
    key: KeyColumn,
    correct: Callable[[list[pa.Schema]], KeyColumn | None] = lambda _: None,
) -> beam.PCollection:
    """A PCollection of buckets. The rollouts are the first side.

    `correct` sees the sides' final schemas, and may give the key that should have been used.
    """
    kinds, run = list(sides), run_of(sides[Kind.ROLLOUT].kept.pipeline)

    def hashed(key: KeyColumn) -> Callable[[pa.RecordBatch], np.ndarray]:
        return lambda batch: hashes_of(key(batch))

    def plan(totals: Totals) -> list[Bucket]:
        accounts = totals.accounts
        run.expect("scoring", accounts.read[Kind.ROLLOUT])
        waiting = [Spilled(totals.spill_index, kind) for kind in kinds]
        better = correct([spilled.schema for spilled in waiting])
        for spilled in waiting:
            spilled.rekeyed(hashed(better or key), folder, every=bool(better))
        for prompts in waiting[1:]:
            waiting[0].to_be_joined_with(prompts)
        for kind, spilled in zip(kinds, waiting, strict=True):
            check_group_sizes(spilled, kind, accounts)
        whole = accounts.numbering(Kind.ROLLOUT), accounts.read[Kind.ROLLOUT]
        return [Bucket(spans, *whole) for spans in buckets(waiting)]

    awaited = []
    for kind, side in sides.items():
        index = spill(side.kept, f"{label}/Spill {kind}s", folder, kind, hashed(key)).spill_index
        awaited += [index, *side.accounts.accounts]
    return spread(gather(awaited, f"{label}/Wait"), f"{label}/Buckets", plan)
