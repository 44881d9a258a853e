"""The value at an exact rank among more numbers than fit in memory.

The numbers are spilled in order, and their histogram says which few to load.
"""

import math
from collections.abc import Callable
from fractions import Fraction
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from rollsift.data import columns, keys
from rollsift.data.histogram import Histogram
from rollsift.data.ledger import Outcome
from rollsift.data.statistics import Statistic
from rollsift.storage.key_ranges import KeyRange
from rollsift.storage.partitions import Loads, Partition, Task

NUMBER = "number"
FOUND = Statistic[dict[str, float]]("the values at some ranks", dict)
SPREAD = Statistic[dict[str, Histogram]]("the numbers among which they are sought", dict)
Rank = Callable[[int], Fraction]  # from 0, among so many; between two, the value is interpolated


class _Search(NamedTuple):
    """A column, and the rank that is sought in it."""

    name: str
    rank: Fraction  # among the numbers that are loaded


def percentile(share: Fraction, count: int) -> Fraction:
    """Returns the rank of a percentile among so many numbers, as NumPy has it."""
    return share / 100 * (count - 1)


def survey(batch: pa.RecordBatch, name: str) -> Outcome:
    """Keeps the finite numbers in the column of this name, and records their histogram."""
    numbers = columns.to_numpy(batch[name])
    outcome = Outcome(pa.record_batch({NUMBER: (numbers := numbers[np.isfinite(numbers)])}))
    outcome.statistics.add(SPREAD, {name: Histogram.of(numbers)})
    return outcome


def order(batch: pa.RecordBatch) -> np.ndarray:
    return keys.of_floats(batch[NUMBER].to_numpy())


def plan_search(name: str, spilled: KeyRange, spread: Histogram, rank: Rank) -> Partition:
    if not spread.total:
        return Partition([spilled], [])
    wanted, ends = rank(spread.total), spread.counts.cumsum()
    first, last = ends.searchsorted([math.floor(wanted), math.ceil(wanted)], "right")
    lows, highs = spread.ends()
    low, high = keys.of_floats(np.array([lows[first], highs[last]])).tolist()
    before = int(ends[first] - spread.counts[first])
    return Partition([spilled], [Task(_Search(name, wanted - before), [(low, high)])])


def search(task: _Search, loads: Loads) -> Outcome:
    """Finds the value at the rank. A bin may hold most numbers, but then few different ones."""
    each = [np.unique(b[NUMBER].to_numpy(), return_counts=True) for b in next(loads)[0].batches()]
    values, counts = map(np.concatenate, zip(*each, strict=True))
    rising = values.argsort()
    places = (
        counts[rising].cumsum().searchsorted([math.floor(task.rank), math.ceil(task.rank)], "right")
    )
    low, high = map(Fraction, values[rising[places]].tolist())
    outcome = Outcome()
    outcome.statistics.add(FOUND, {task.name: float(low + (high - low) * (task.rank % 1))})
    return outcome
