"""The one way in which rows wait and meet: `spill` them, then `repartition` them by a plan.

Only the index of the spilled rows goes to the planner. The local runner would hold a shuffle in
memory, so there the rows stay in files. On a cluster they go through the runner's own shuffle.
"""

import atexit
import os
import shutil
import tempfile
from collections.abc import Callable, Collection, Iterable, Iterator
from functools import partial
from typing import Any

import apache_beam as beam
import pyarrow as pa
from apache_beam.transforms.userstate import ReadModifyWriteStateSpec

from rollsift.data import sizes
from rollsift.data.ledger import Outcome
from rollsift.errors import RunError
from rollsift.storage.partitions import Key, Loads, Partition, divide, tasks_of
from rollsift.storage.paths import StoragePath
from rollsift.storage.shuffle_blocks import (
    ReceiveBuffer,
    Routes,
    ShuffleBlock,
    blocks_of,
    pieces_of,
    routes_to,
)
from rollsift.storage.spill import Spiller, SpillFile, SpillIndex
from rollsift.transforms.engine.cluster import Workers
from rollsift.transforms.engine.step import Outputs, each, run_of, run_step
from rollsift.transforms.engine.totals import NUMBERED, Totals, spread

TempDir = str | os.PathLike[str] | StoragePath | None
ProcessPartition = Callable[[Any, Loads], Outcome | Iterable[Outcome]]
_NAMED = beam.typehints.KV[str, beam.typehints.Any]
_UNUSED = beam.DoFn.StateParam(ReadModifyWriteStateSpec("unused", beam.coders.BooleanCoder()))


def temp_folder(temp_dir: TempDir) -> StoragePath:
    if temp_dir is None:
        temp_dir = tempfile.mkdtemp(prefix="rollsift-")
        atexit.register(shutil.rmtree, temp_dir, ignore_errors=True)
    return temp_dir if isinstance(temp_dir, StoragePath) else StoragePath.of(temp_dir)


def spill(
    batches: beam.PCollection,
    label: str,
    temp_dir: TempDir,
    stream: str,
    key: Key,
    survey: Callable[[pa.RecordBatch], Outcome] = Outcome,
    tags: Collection[str] = (),
    share: int = 1,
    for_the_planner: bool = False,
) -> Outputs:
    """Spills what `survey` keeps of each batch. `tags` name the survey's other outputs.

    A step gathers one `share`-th of a spill at a time, to leave memory for others. Rows that are
    `for_the_planner` to read stay in files on a cluster too.
    """
    workers, folder = Workers.of(batches.pipeline), None
    if not workers.have_a_shuffle:
        folder = temp_folder(temp_dir)
        folder = folder if folder.is_local else temp_folder(None)
    elif for_the_planner:
        workers.check_reach(files=[("the temp_dir or output", folder := temp_folder(temp_dir))])
    step = partial(_Spill, stream, folder, key, survey, share)
    return run_step(batches, label, step, ("spill_index", *tags, *["spill_files"] * (not folder)))


class _Spill:
    """The step that sorts batches by a key into spill files."""

    def __init__(
        self,
        stream: str,
        folder: StoragePath | None,
        key: Key,
        survey: Callable[[pa.RecordBatch], Outcome],
        share: int,
    ) -> None:
        self._spiller = Spiller(stream, folder, sizes.SPILL // share)
        self._key, self._survey = key, survey

    def add(self, batch: pa.RecordBatch) -> Iterator[Outcome | SpillFile]:
        outcome = self._survey(batch)
        if outcome.kept is not None:
            yield from self._spiller.add(outcome.kept, self._key(outcome.kept))
        outcome.kept = None
        yield outcome

    def flush(self) -> Iterator[SpillFile | SpillIndex]:
        yield from self._spiller.flush()
        if self._spiller.index:
            yield self._spiller.index

    def close(self) -> None:
        pass


def repartition(
    spilled: Iterable[Outputs],
    totals: beam.PCollection,
    label: str,
    plan: Callable[[Totals], Iterable[Partition]],
    process_partition: ProcessPartition,
    tags: Collection[str],
    new_key: Callable[[Partition], Key] | None = None,
) -> Outputs:
    """Calls `process_partition` for each task of the plan, with its rows. It is their last use.

    `totals` holds the index of all that was `spilled`. The plan has a partition for each stream, or
    for the streams that meet. `new_key` serves those that it says must be keyed again.
    """
    workers, run = Workers.of(totals.pipeline), run_of(totals.pipeline)

    def divided(totals: Totals) -> list[Partition]:
        # A cluster may try a task again, or twice at once.
        last_use = not workers.have_a_shuffle
        return [part for whole in plan(totals) for part in divide(whole, last_use)]

    def work(partition: Partition) -> Iterator[Outcome]:
        key = new_key(partition) if new_key and partition.rekey else None
        for about, loads in tasks_of(partition, key):
            made = process_partition(about, loads)
            yield from [made] if isinstance(made, Outcome) else made

    if not workers.have_a_shuffle:
        return run_step(spread(totals, f"{label}/Partitions", divided), label, each(work), tags)

    def announce(totals: Totals) -> Iterator[Any]:
        with run.working():
            partitions = divided(totals)
        yield beam.pvalue.TaggedOutput("routes", routes_to(partitions))
        yield from enumerate(partitions)

    planned = totals | f"{label}/Plan" >> beam.FlatMap(announce).with_outputs(
        "routes", main="parts"
    )
    pieces = tuple(
        step.spill_files | f"{label}/Cut{n}" >> beam.FlatMap(pieces_of).with_output_types(_NAMED)
        for n, step in enumerate(spilled)
        if step.spill_files
    )
    routes = beam.pvalue.AsSingleton(planned.routes)
    if workers.hold_a_keys_values:
        route = beam.ParDo(_RouteByFile(), routes)
    else:
        route = beam.FlatMap(blocks_of, routes)
    blocks = pieces | f"{label}/Files" >> beam.Flatten() | f"{label}/Route" >> route
    planned.parts.element_type = blocks.element_type = NUMBERED
    sent = (planned.parts, blocks) | f"{label}/Send" >> beam.Flatten()
    if workers.hold_a_keys_values:
        arrived = sent | f"{label}/Meet" >> beam.ParDo(_ByKey())
    else:
        met = sent | f"{label}/Meet" >> beam.GroupByKey()
        arrived = met | f"{label}/Arrive" >> beam.FlatMapTuple(_one_by_one)
    return run_step(arrived, label, partial(_Receive, work), tags)


def _one_by_one(number: int, values: Iterable[Any]) -> Iterator[tuple[int, Any]]:
    return ((number, value) for value in values)


class _ByKey(beam.DoFn):
    """Having state makes Flink give it all the elements of a key in one bundle, one at a time."""

    def process(self, element: Any, _: Any = _UNUSED) -> Iterator[Any]:
        yield element


class _RouteByFile(beam.DoFn):
    """Shares spill files out, and has state so that Flink makes a bundle of each.

    Flink holds a bundle's output in its heap until it has sent all the input. Without state, that
    input is a slot's whole share of the rows.
    """

    def process(self, piece: Any, routes: Routes, _: Any = _UNUSED) -> Iterator[Any]:
        yield from blocks_of(piece, routes)


class _Receive:
    """The step that collects a partition's shuffle blocks, and then processes it."""

    def __init__(self, work: Callable[[Partition], Iterator[Outcome]]) -> None:
        self._work = work
        self._buffers: dict[int, ReceiveBuffer] = {}

    def add(self, element: tuple[int, ShuffleBlock | Partition]) -> Iterator[Outcome]:
        number, arrival = element
        buffer = self._buffers.get(number) or self._buffers.setdefault(number, ReceiveBuffer())
        if partition := buffer.add(arrival):
            yield from self._work(partition)
            self._buffers.pop(number).close()

    def flush(self) -> Iterable[Outcome]:
        if self._buffers:
            raise RunError("the runner's shuffle delivered only some of a partition's rows")
        return ()

    def close(self) -> None:
        while self._buffers:
            self._buffers.popitem()[1].close()
