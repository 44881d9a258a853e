"""Holds rows back for a stage that needs a figure over the whole run before it can begin."""

from collections.abc import Callable, Collection, Iterator, Sequence
from typing import TypeVar

import apache_beam as beam
import pyarrow as pa

from rollsift.data.ledger import Outcome
from rollsift.groups.grouping import group_hashes
from rollsift.storage.key_ranges import KeyRange
from rollsift.storage.partitions import Key, Loads, Partition
from rollsift.transforms.engine.repartition import TempDir, repartition, spill
from rollsift.transforms.engine.rows import Rows, advance, infer_schema
from rollsift.transforms.engine.totals import Totals, gather

T = TypeVar("T")
_STREAM = "waiting"


def barrier(
    rows: Rows,
    label: str,
    temp_dir: TempDir,
    awaited: Sequence[beam.PCollection],
    learn: Callable[[Totals], T],
    function: Callable[[pa.RecordBatch, T], Outcome | Iterator[Outcome]],
    tags: Collection[str],
    key: Key = group_hashes,
    rekey: bool = False,
) -> Rows:
    """Calls `function` on the rows, with what `learn` makes of the `awaited` totals.

    The rows are spilled until those are in, so that no runner has to hold them. Rows with one key
    then come in one batch. Groups are in the order of the usual key already, so none moves. `rekey`
    is for a key that is made of input columns, and so may change when a later file widens one.
    """

    def plan(totals: Totals) -> Iterator[Partition]:
        learned, waiting = learn(totals), KeyRange.of(totals.spill_index, _STREAM)
        if totals.spill_index:
            yield Partition.in_buckets([waiting], learned, rekey and not waiting.keeps_its_keys())

    def process_partition(learned: T, loads: Loads) -> Outcome | Iterator[Outcome]:
        return function(next(loads)[0].load_sorted(), learned)

    def on_nothing(batch: pa.RecordBatch) -> Outcome:
        made = function(batch, learn(Totals.of_nothing()))
        return made if isinstance(made, Outcome) else next(made)

    schema = infer_schema(rows, on_nothing)
    spilled = spill(rows.batches, f"{label}/Spill", temp_dir, _STREAM, key)
    totals = gather([spilled.spill_index, *awaited], f"{label}/Wait")
    outputs = repartition([spilled], totals, label, plan, process_partition, tags, lambda _: key)
    return advance(rows, outputs, schema)
