"""Runs the generator on plain rows, without a pipeline."""

from contextlib import closing

import numpy as np
import pyarrow as pa

from rollsift.cache.folder import Cache
from rollsift.data import columns
from rollsift.generation.generation import Generation
from rollsift.generation.generator import Generator
from rollsift.run_state import RunState
from rollsift.storage.paths import StoragePath
from rollsift.transforms import GenerateSettings


def placed(rows, first=1):
    batch = pa.RecordBatch.from_pylist([r if isinstance(r, dict) else {"prompt": r} for r in rows])
    batch = columns.put(batch, columns.POSITION, np.arange(len(rows), dtype=np.uint64) + first)
    return columns.put(batch, columns.ITEM, np.zeros(len(rows), np.int32))


def generate(generator, rows, first=1, cache=None, group_size=None, **settings):
    """The kept rollouts, and the rejected ones. `cache` is an output folder."""
    made = Generator(GenerateSettings(generator=generator, **settings), group_size)
    with closing(RunState()) as run:
        step = Generation(made, run, cache and Cache.of(StoragePath.of(cache)))
        outcomes = [*step.add(placed(rows, first)), *step.flush()]
    outcomes.sort(key=lambda outcome: outcome.kept[columns.POSITION].to_pylist()[:1])
    kept = [row for outcome in outcomes for row in outcome.kept.to_pylist()]
    return kept, [row for o in outcomes for batch in o.rejected for row in batch.to_pylist()]
