"""Chooses the groups or the prompts of --sample."""

from collections import Counter

import numpy as np
import pyarrow as pa

from rollsift.curation.sampling import (
    Shortlist,
    comes_after,
    not_needed,
    own_group_keys,
    ranks_and_ties,
)
from rollsift.data import columns, keys
from rollsift.data.ledger import Outcome
from rollsift.data.segments import Groups
from rollsift.data.sorting import order_by
from rollsift.data.statistics import Earliest, Statistic
from rollsift.groups.grouping import group_hashes
from rollsift.storage.partitions import Key

FIRST = Statistic("the ranks and places of the first groups or prompts", Earliest)
OFFERED, CHOSEN = "offered", "chosen"
SAMPLED = Statistic[Counter[str]]("rows that a sample was taken from, and that it has", Counter)


def ranks(batch: pa.RecordBatch, seed: int) -> np.ndarray:
    """Returns each row's draw.

    By content, so that a sample stays much the same when the input grows.
    """
    if columns.is_grouped(batch.schema):
        return keys.mix(group_hashes(batch) + keys.of_seed(seed))
    return keys.mix(keys.hashes_of(own_group_keys(batch)) + keys.of_seed(seed))


class FirstByRank(Shortlist):
    """A shortlist that also notes the first, so that a barrier can tell the last of the run."""

    def __init__(self, size: int, rank: Key, counts: bool) -> None:
        super().__init__(size, rank)
        self._counts = counts

    def add(self, batch: pa.RecordBatch) -> list[Outcome]:
        (outcome,) = super().add(batch)
        places = ranks_and_ties(outcome.kept, self._rank)
        if columns.is_grouped(batch.schema):
            places = places[:, Groups(outcome.kept).starts]
        items = list(map(tuple, places[:, order_by(*places)[: self._size]].T.tolist()))
        outcome.statistics.add(FIRST, Earliest(self._size, items))
        outcome.statistics.add(SAMPLED, Counter({OFFERED: batch.num_rows * self._counts}))
        return [outcome]


def keep_first(batch: pa.RecordBatch, first: Earliest, by: Key, counts: bool) -> Outcome:
    last = np.array(first.items[-1] if first.items else (0, 0), np.uint64)
    outcome = not_needed(batch, comes_after(ranks_and_ties(batch, by), last))
    outcome.statistics.add(SAMPLED, Counter({CHOSEN: outcome.kept.num_rows * counts}))
    return outcome
