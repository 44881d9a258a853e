"""A scored batch, with what several surveys need of it worked out once."""

from functools import cached_property

import numpy as np
import pyarrow as pa

from rollsift.data import arrow_types, columns, fields, keys, rare_entries
from rollsift.data.histogram import Histogram
from rollsift.data.numeric import as_floats
from rollsift.data.segments import Groups
from rollsift.groups.metrics import graders
from rollsift.groups.pass_scores import ACCURACY

_MOST_REWARDS = 6


class Scored:
    """A batch of whole groups, with their rewards and advantages."""

    def __init__(self, batch: pa.RecordBatch) -> None:
        self.batch = batch

    @cached_property
    def groups(self) -> Groups:
        return Groups(self.batch)

    @cached_property
    def reward(self) -> np.ndarray:
        return as_floats(self.batch[columns.REWARD])

    @cached_property
    def histogram(self) -> Histogram:
        return Histogram.of(self.reward)

    @cached_property
    def advantage(self) -> np.ndarray:
        return as_floats(self.batch[columns.ADVANTAGE])

    @cached_property
    def ends(self) -> tuple[np.ndarray, np.ndarray]:
        """Each group's lowest and highest reward."""
        starts = self.groups.starts
        return np.minimum.reduceat(self.reward, starts), np.maximum.reduceat(self.reward, starts)

    @cached_property
    def rewards(self) -> dict[str, np.ndarray]:
        """Each reward's own scores, but not the length penalty's."""
        parts = columns.reward_parts(self.batch.schema)
        wholes = {whole for whole, _ in parts.values()}
        names = [*(name for name in graders(self.batch.schema) if name not in wholes), *parts]
        each = {n: as_floats(self.batch[columns.reward_column(n)]) for n in names[:_MOST_REWARDS]}
        return each or {columns.REWARD: self.reward}

    @cached_property
    def measures(self) -> dict[str, np.ndarray]:
        """What may tell a pass from a fail: the rewards, and `acc`, returned or stored."""
        found = rare_entries.values_of(self.batch, ACCURACY)
        stored = fields.lookup(self.batch, ACCURACY)
        if stored is not None and not arrow_types.is_list(stored.type):
            found[ACCURACY] = stored
        return {name: as_floats(values) for name, values in found.items()} | self.rewards


def lots(positions: np.ndarray, items: np.ndarray) -> np.ndarray:
    """A number for each rollout that looks random, and that only its place decides."""
    return keys.mix(keys.mix(positions) + items.astype(np.uint64))


def smallest(values: np.ndarray, count: int) -> np.ndarray:
    """Where the `count` smallest values are, with all that tie with them."""
    if len(values) <= count:
        return np.arange(len(values))
    return np.flatnonzero(values <= np.partition(values, count - 1)[count - 1])
