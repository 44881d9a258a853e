"""For a stage that must know a figure over the whole run before it can treat any row."""

from collections.abc import Callable, Collection, Iterator, Sequence
from typing import TypeVar

import apache_beam as beam
import pyarrow as pa

from rollsift.data.ledger import Outcome
from rollsift.groups.grouping import group_hashes
from rollsift.storage.paths import StoragePath
from rollsift.storage.spill import Span, Spilled, buckets
from rollsift.transforms.engine.rows import Rows, advance, rehearse
from rollsift.transforms.engine.shuffle import Key, Totals, gather, spill, spread
from rollsift.transforms.engine.step import each, run_step

T = TypeVar("T")
_STREAM = "waiting"


def barrier(
    rows: Rows,
    label: str,
    folder: StoragePath,
    awaited: Sequence[beam.PCollection],
    learn: Callable[[Totals], T],
    function: Callable[[pa.RecordBatch, T], Outcome | Iterator[Outcome]],
    tags: Collection[str],
    key: Key = group_hashes,
    rekey: bool = False,
) -> Rows:
    """Spills the rows until the `awaited` totals are in, so that no runner has to hold them.

    Rows with one key then come in one batch. `rekey` is for a key that is made of input columns,
    and so may change when a later file widens one.
    """

    def plan(totals: Totals) -> list[tuple[Span, T]]:
        learned, spilled = learn(totals), Spilled(totals.spill_index, _STREAM)
        if rekey:
            spilled = spilled.rekeyed(key, folder)
        return [(span, learned) for (span,) in buckets([spilled]) if totals.spill_index]

    def treat(task: tuple[Span, T]) -> Outcome | Iterator[Outcome]:
        return function(task[0].load_sorted(), task[1])

    def on_nothing(batch: pa.RecordBatch) -> Outcome:
        made = function(batch, learn(Totals.of_nothing()))
        return made if isinstance(made, Outcome) else next(made)

    schema = rehearse(rows, on_nothing)
    index = spill(rows.kept, f"{label}/Spill", folder, _STREAM, key).spill_index
    tasks = spread(gather([index, *awaited], f"{label}/Wait"), f"{label}/Buckets", plan)
    return advance(rows, run_step(tasks, label, each(treat), tags), schema)
