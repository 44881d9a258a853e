"""The shuffle: batches are spilled to temporary files, and the runner moves only their index."""

import atexit
import os
import shutil
import tempfile
from collections.abc import Callable, Collection, Iterable, Iterator
from functools import partial
from typing import Any, NamedTuple

import apache_beam as beam
import numpy as np
import pyarrow as pa

from rollsift.data import columns, sizes
from rollsift.data.accounts import Accounts
from rollsift.data.ledger import Outcome
from rollsift.data.reasons import Kind
from rollsift.data.statistics import Statistics
from rollsift.errors import UserError
from rollsift.storage.paths import StoragePath
from rollsift.storage.spill import Spilled, Spiller, SpillIndex
from rollsift.transforms.engine.cluster import Workers
from rollsift.transforms.engine.step import Outputs, run_of, run_step

TempDir = str | os.PathLike[str] | StoragePath | None
Key = Callable[[pa.RecordBatch], np.ndarray]


def temp_folder(temp_dir: TempDir) -> StoragePath:
    if temp_dir is None:
        temp_dir = tempfile.mkdtemp(prefix="rollsift-")
        atexit.register(shutil.rmtree, temp_dir, ignore_errors=True)
    return temp_dir if isinstance(temp_dir, StoragePath) else StoragePath.of(temp_dir)


def spill(
    batches: beam.PCollection,
    label: str,
    folder: StoragePath,
    stream: str,
    key: Key,
    survey: Callable[[pa.RecordBatch], Outcome] = Outcome,
    tags: Collection[str] = (),
    share: int = 1,
) -> Outputs:
    """Spills what `survey` keeps of each batch. `tags` name the survey's other outputs.

    A step gathers one `share`-th of a file at a time, to leave memory for others.
    """
    Workers.of(batches.pipeline).check_reach(files=[("the temp_dir or output", folder)])
    step = partial(_Spill, folder, stream, key, survey, share)
    return run_step(batches, label, step, ("spill_index", *tags))


class _Spill:
    def __init__(
        self,
        folder: StoragePath,
        stream: str,
        key: Key,
        survey: Callable[[pa.RecordBatch], Outcome],
        share: int,
    ) -> None:
        self._spiller = Spiller(folder, stream, sizes.SPILL_FILE // share)
        self._key, self._survey = key, survey

    def add(self, batch: pa.RecordBatch) -> Iterator[Outcome]:
        outcome = self._survey(batch)
        if outcome.kept is not None:
            self._spiller.add(outcome.kept, self._key(outcome.kept))
        outcome.kept = None
        yield outcome

    def flush(self) -> Iterator[SpillIndex]:
        self._spiller.flush()
        if self._spiller.index:
            yield self._spiller.index

    def close(self) -> None:
        pass


class Totals(NamedTuple):
    """The sums of whatever was waited for."""

    accounts: Accounts
    statistics: Statistics
    spill_index: SpillIndex

    @classmethod
    def of_nothing(cls) -> "Totals":
        return cls(Accounts(), Statistics(), SpillIndex())


class _AddUp(beam.CombineFn):
    def create_accumulator(self) -> Totals:
        return Totals.of_nothing()

    def add_input(self, totals: Totals, more: Any) -> Totals:
        for part in more if isinstance(more, Totals) else [more]:
            total: Any = next(total for total in totals if type(total) is type(part))
            total.merge(part)
        return totals

    def merge_accumulators(self, each: Iterable[Totals]) -> Totals:
        return self.add_inputs(Totals.of_nothing(), each)

    def extract_output(self, totals: Totals) -> Totals:
        return totals


def gather(parts: Iterable[beam.PCollection], label: str) -> beam.PCollection:
    """One `Totals` of some accounts, statistics and indexes, once their steps have finished."""
    flat = tuple(parts) | f"{label}/Flatten" >> beam.Flatten()
    return flat | label >> beam.CombineGlobally(_AddUp())


def spread(
    one: beam.PCollection, label: str, plan: Callable[[Any], Iterable[Any]]
) -> beam.PCollection:
    """The tasks that `plan` makes of a single element, dealt out to the workers."""
    run = run_of(one.pipeline)

    def numbered(element: Any) -> list[tuple[int, Any]]:
        with run.working():
            return list(enumerate(plan(element)))

    # Reshuffle's random keys would deal a few large tasks unevenly.
    return (
        one
        | f"{label}/Plan" >> beam.FlatMap(numbered)
        | f"{label}/Deal" >> beam.GroupByKey()
        | f"{label}/Tasks" >> beam.FlatMapTuple(lambda _, tasks: tasks)
    )


def check_group_sizes(spilled: Spilled, kind: Kind, accounts: Accounts) -> None:
    """Refuses a group that is too large before any of it is loaded."""
    key, size = spilled.heaviest()
    if size <= sizes.LARGEST_GROUP:
        return
    found = accounts.locate(kind, spilled.one_row_with(key)[columns.POSITION][0].as_py())
    raise UserError(
        f"the {kind}s that share one key{f', such as {found},' if found else ''} take about "
        f"{size // sizes.MB:,} MB, and the limit for a group is "
        f"{sizes.LARGEST_GROUP // sizes.MB:,} MB. Check that the prompt id, or --group_by, tells "
        "the prompts apart"
    )
