"""The shuffle: batches are parked in temporary files, and the runner moves only their index."""

import atexit
import os
import shutil
import tempfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from typing import Any

import apache_beam as beam
import numpy as np
import pyarrow as pa

from rollsift.data import columns, positions, sizes
from rollsift.data.ledger import Outcome
from rollsift.data.reasons import Kind
from rollsift.data.tally import Tally
from rollsift.errors import UserError
from rollsift.run_state import MONITOR
from rollsift.storage.paths import StoragePath
from rollsift.storage.spill import Spilled, Spiller
from rollsift.transforms.engine.cluster import Workers
from rollsift.transforms.engine.step import run_step

TempDir = str | os.PathLike[str] | StoragePath | None


def temp_folder(temp_dir: TempDir) -> StoragePath:
    if temp_dir is None:
        temp_dir = tempfile.mkdtemp(prefix="rollsift-")
        atexit.register(shutil.rmtree, temp_dir, ignore_errors=True)
    return temp_dir if isinstance(temp_dir, StoragePath) else StoragePath.of(temp_dir)


def park(
    batches: beam.PCollection,
    label: str,
    folder: StoragePath,
    lane: str,
    key: Callable[[pa.RecordBatch], np.ndarray],
    survey: Callable[[pa.RecordBatch], Outcome] = Outcome,
    share: int = 1,
) -> tuple[beam.PCollection, beam.PCollection]:
    """Parks what `survey` keeps of each batch. Returns the tallies, and the survey's group rows.

    A step gathers one `share`-th of a run at a time, to leave memory for others.
    """
    Workers.of(batches.pipeline).check_reach(files=[("the temp_dir or output", folder)])
    outputs = run_step(batches, label, partial(_Park, folder, lane, key, survey, share))
    return outputs.tally, outputs.groups


class _Park:
    def __init__(
        self,
        folder: StoragePath,
        lane: str,
        key: Callable[[pa.RecordBatch], np.ndarray],
        survey: Callable[[pa.RecordBatch], Outcome],
        share: int,
    ) -> None:
        self._parker = Spiller(folder, lane, sizes.RUN // share)
        self._key, self._survey = key, survey

    def add(self, batch: pa.RecordBatch) -> Iterator[Outcome]:
        outcome = self._survey(batch)
        if outcome.kept is not None:
            outcome.tally.add(self._parker.add(outcome.kept, self._key(outcome.kept)))
        yield Outcome(groups=outcome.groups, tally=outcome.tally)

    def flush(self) -> Iterator[Outcome]:
        yield Outcome(tally=self._parker.flush())

    def close(self) -> None:
        pass


class _AddTallies(beam.CombineFn):
    def create_accumulator(self) -> Tally:
        return Tally()

    def add_input(self, total: Tally, tally: Tally) -> Tally:
        return total.add(tally)

    def merge_accumulators(self, totals: Iterable[Tally]) -> Tally:
        return self.add_inputs(Tally(), totals)

    def extract_output(self, total: Tally) -> Tally:
        return total


def gather(tallies: Sequence[beam.PCollection], label: str) -> beam.PCollection:
    """One tally, once everything before has finished."""
    flat = tuple(tallies) | f"{label}/Flatten" >> beam.Flatten()
    return flat | label >> beam.CombineGlobally(_AddTallies())


def spread(
    one: beam.PCollection, label: str, plan: Callable[[Any], Iterable[Any]]
) -> beam.PCollection:
    """The tasks that `plan` makes of a single element, dealt out to the workers."""

    def numbered(element: Any) -> list[tuple[int, Any]]:
        with MONITOR.watching():
            return list(enumerate(plan(element)))

    # Reshuffle's random keys would deal a few large tasks unevenly.
    return (
        one
        | f"{label}/Plan" >> beam.FlatMap(numbered)
        | f"{label}/Deal" >> beam.GroupByKey()
        | f"{label}/Tasks" >> beam.FlatMapTuple(lambda _, tasks: tasks)
    )


def check_group_sizes(parked: Spilled, kind: Kind, tally: Tally) -> None:
    """Refuses a group that is too large before any of it is loaded."""
    key, size = parked.heaviest()
    if size <= sizes.LARGEST_GROUP:
        return
    found = tally.numbering(kind).settle(parked.one_row_with(key))
    rank, row = (int(n[0]) for n in positions.file_and_row(found[columns.POSITION].to_numpy()))
    paths = (file.path for file in tally.inputs if (file.kind, file.rank) == (kind, rank))
    place = next((f", such as row {row:,} of {path}," for path in paths), "")
    raise UserError(
        f"the {kind}s that share one key{place} take about {size // sizes.MB:,} MB, and the limit "
        f"for a group is {sizes.LARGEST_GROUP // sizes.MB:,} MB. Check that the prompt id, or "
        "--group_by, tells the prompts apart"
    )
