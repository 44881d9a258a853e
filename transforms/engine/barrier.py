"""For a stage that must know something about the whole run before it can treat any row."""

from collections.abc import Callable
from typing import TypeVar

import numpy as np
import pyarrow as pa

from rollsift.data.ledger import Outcome
from rollsift.data.tally import Tally
from rollsift.groups.grouping import group_hashes
from rollsift.storage.paths import StoragePath
from rollsift.storage.spill import Span, Spilled, buckets
from rollsift.transforms.engine.rows import Rows, advance, rehearse
from rollsift.transforms.engine.shuffle import gather, park, spread
from rollsift.transforms.engine.step import each, run_step

T = TypeVar("T")
_LANE = "waiting"


def second_pass(
    rows: Rows,
    folder: StoragePath,
    learn: Callable[[Tally], T],
    function: Callable[[pa.RecordBatch, T], Outcome],
    key: Callable[[pa.RecordBatch], np.ndarray] = group_hashes,
    rekey: bool = False,
) -> Rows:
    """Parks the rows until every tally is in, so that no runner has to hold them.

    Rows with one key then come in one batch. `rekey` is for a key that is made of input columns,
    and so may change when a later file widens one.
    """

    def plan(tally: Tally) -> list[tuple[Span, T]]:
        learned = learn(tally)
        parked = Spilled(tally, _LANE)
        if rekey:
            parked = parked.rekeyed(key, folder)
        return [(span, learned) for (span,) in buckets([parked])]

    def treat(task: tuple[Span, T]) -> Outcome:
        return function(task[0].load_sorted(), task[1])

    schema = rehearse(rows, lambda batch: function(batch, learn(Tally())))
    parked, _ = park(rows.kept, "Park", folder, _LANE, key)
    tasks = spread(gather([parked, *rows.accounts.tallies], "Wait"), "Buckets", plan)
    return advance(rows.accounts, run_step(tasks, "Resume", each(treat)), schema)
