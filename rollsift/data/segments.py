"""Arithmetic over many groups at once."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rollsift.data import columns
from rollsift.data.moments import Moments
from rollsift.errors import UserError


class Groups:
    """The groups of a batch in which each group's rows are adjacent."""

    def __init__(self, batch: pa.RecordBatch) -> None:
        if not columns.is_grouped(batch.schema):
            raise UserError("these rows have no group_id. Apply GroupRolloutsByPrompt first")
        ids = batch[columns.GROUP_ID]
        begins = np.ones(len(ids), bool)
        if len(ids) > 1:
            begins[1:] = columns.to_mask(pc.not_equal(ids[1:], ids[:-1]))
        self.starts = np.flatnonzero(begins)
        self.sizes = np.diff(self.starts, append=len(ids))
        self.of_row = np.repeat(np.arange(len(self.starts)), self.sizes)
        self._batch = batch

    def __len__(self) -> int:
        return len(self.starts)

    def arrived(self) -> np.ndarray:
        """Returns the sizes that the groups had before any rollout was rejected."""
        if columns.GROUP_SIZE not in self._batch.schema.names:
            return self.sizes
        return self._batch[columns.GROUP_SIZE].to_numpy()[self.starts]

    def firsts(self) -> tuple[np.ndarray, np.ndarray]:
        """Returns the position and item of each group's first rollout in the input."""
        names = (columns.FIRST_POSITION, columns.FIRST_ITEM)
        if names[0] not in self._batch.schema.names:
            names = (columns.POSITION, columns.ITEM)
        position, item = (self._batch[name].to_numpy()[self.starts] for name in names)
        return position, item

    def order_by(self, *keys: np.ndarray) -> np.ndarray:
        """Returns the rows, with each group's sorted by the keys, the last key first."""
        order = np.arange(len(self.of_row))
        # Groups of one size make a matrix, and many short sorts are quicker than a long one.
        for size in np.unique(self.sizes[self.sizes > 1]).tolist():
            starts = self.starts[self.sizes == size, None]
            rows = starts + np.arange(size)
            order[rows] = starts + np.lexsort([key[rows] for key in keys])
        return order

    def stats(self, values: np.ndarray) -> "Stats":
        return Stats(values, self.of_row, len(self))


class Stats:
    """Statistics of each of `count` cells. NaN is no value; a cell with none has NaN for a mean."""

    def __init__(self, values: np.ndarray, cell: np.ndarray, count: int) -> None:
        present = ~np.isnan(values)
        if not present.all():
            values, cell = values[present], cell[present]
        self.size = np.bincount(cell, minlength=count)
        self.min, self.max = np.full(count, np.inf), np.full(count, -np.inf)
        np.minimum.at(self.min, cell, values)
        np.maximum.at(self.max, cell, values)
        self.min[self.size == 0] = self.max[self.size == 0] = np.nan
        mean = np.bincount(cell, values, count) / np.maximum(self.size, 1)
        # Rounding must not move the mean of equal values off them: they then differ by exactly 0.
        self.mean = np.clip(mean, self.min, self.max)
        self.spread = np.bincount(cell, (values - self.mean[cell]) ** 2, count).astype(np.float64)

    def std(self, ddof: int = 0) -> np.ndarray:
        variance = self.spread / np.maximum(self.size - ddof, 1)
        return np.where(self.size > 0, np.sqrt(variance), np.nan)

    def moments(self, cells: np.ndarray | slice = slice(None)) -> Moments:
        return Moments.of_groups(self.size[cells], self.mean[cells], self.spread[cells])


def top_means(values: np.ndarray, groups: Groups, percents: tuple[int, ...]) -> list[np.ndarray]:
    """Returns for each p each group's mean of the values from its (100 - p)th percentile up."""
    ordered = values[groups.order_by(values)]
    means = []
    for percent in percents:
        # The first value at or above an interpolated percentile, found without rounding.
        rank = -(-(groups.sizes - 1) * (100 - percent) // 100)
        above = ordered >= ordered[groups.starts + rank][groups.of_row]
        totals = np.bincount(groups.of_row, ordered * above, len(groups))
        means.append(totals / np.bincount(groups.of_row, above, len(groups)))
    return means
