"""Keeps each group's highest and lowest advantages."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from rollsift.data import columns, fields, keys, sizes
from rollsift.data.ledger import Outcome, Sieve, group_figures
from rollsift.data.numeric import as_floats
from rollsift.data.reasons import Reason
from rollsift.data.segments import Groups
from rollsift.data.statistics import Statistic
from rollsift.machine import choose_device
from rollsift.settings.flags import check
from rollsift.settings.groups import SelectSettings

DEVICES_USED = Statistic[set[str]]("devices", set)

# NumPy takes about as long for these as torch takes to load and to start CUDA. A process cannot
# know how many more will come, and by changing over here it loses that time once at most.
_ROWS_WORTH_TORCH = 50_000_000
# What one worker holds back for one call of the kernel.
_ROWS_AT_ONCE, _BYTES_AT_ONCE = 1 << 21, 256 * sizes.MB


class Usage:
    """How many rows a process has selected from on its CPU, in one run."""

    rows = 0


class Selector:
    """Selects from each batch as it comes on the CPU, and from many at once on a GPU."""

    def __init__(self, settings: SelectSettings, usage: Usage) -> None:
        self._settings, self._usage = settings, usage
        self._held: list[_Ranking] = []
        self._rows = self._bytes = 0

    def add(self, batch: pa.RecordBatch) -> Iterator[Outcome]:
        ranking = _Ranking(batch)
        if self._settings.ends is None:
            yield Outcome(batch)
            return
        check(
            not np.isnan(ranking.score).any(),
            "every advantage must be a number, and not null or NaN",
        )
        if not batch.num_rows:
            yield ranking.outcome(np.ones(0, bool), set())
        elif self._device() == "cpu":
            self._usage.rows += batch.num_rows
            ties = tie_breakers(batch, self._settings.seed)
            chosen = choose(ranking.groups, ranking.score, ties, self._settings.ends)
            yield ranking.outcome(chosen, {"cpu"})
        else:
            self._held.append(ranking)
            self._rows += batch.num_rows
            self._bytes += batch.get_total_buffer_size()
            if self._rows >= _ROWS_AT_ONCE or self._bytes >= _BYTES_AT_ONCE:
                yield from self.flush()

    def flush(self) -> Iterator[Outcome]:
        held, ends = self._held, self._settings.ends
        self.close()
        if not (held and ends):
            return
        from rollsift.groups import kernel

        seed, device = self._settings.seed, self._device()
        parts = [(each.groups.sizes, each.score, tie_breakers(each.batch, seed)) for each in held]
        for chosen in kernel.select(parts, ends, device):
            yield held.pop(0).outcome(chosen, {device})

    def close(self) -> None:
        self._held, self._rows, self._bytes = [], 0, 0

    def _device(self) -> str:
        """Chooses the device.

        A small run stays on the CPU, since asking for a GPU imports torch.
        """
        is_small = self._settings.device == "auto" and self._usage.rows < _ROWS_WORTH_TORCH
        return "cpu" if is_small else choose_device(self._settings.device)


class _Ranking:
    """A batch, and what its rows are ranked by."""

    def __init__(self, batch: pa.RecordBatch) -> None:
        self.batch, self.groups = batch, Groups(batch)
        name = columns.UNCLIPPED if columns.UNCLIPPED in batch.schema.names else columns.ADVANTAGE
        self.score = as_floats(
            fields.require(batch, name, "the selection (ComputeAdvantages adds it)")
        )

    def outcome(self, chosen: np.ndarray, devices: set[str]) -> Outcome:
        batch, groups, sieve = self.batch, self.groups, Sieve(self.batch)
        sieve.reject(~chosen, Reason.NOT_SELECTED)
        outcome = sieve.outcome()
        before = group_figures(batch, groups).to_struct_array().take(groups.of_row[sieve.alive])
        outcome.kept = columns.put(outcome.kept, columns.GROUP_ROW, before)
        outcome.statistics.add(DEVICES_USED, devices)
        return outcome


def choose(groups: Groups, score: np.ndarray, tie: np.ndarray, ends: tuple[int, int]) -> np.ndarray:
    """Marks each group's top and bottom rows in NumPy, as the kernel does."""
    top, bottom = (min(end, len(score)) for end in ends)
    rank = np.empty(len(score), np.int64)
    rank[groups.order_by(tie, score)] = np.arange(len(score)) - groups.starts[groups.of_row]
    return (rank < bottom) | (rank >= groups.sizes[groups.of_row] - top)


def tie_breakers(batch: pa.RecordBatch, seed: int) -> np.ndarray:
    """Returns a hash of the seed and of the numbers that make up the rollout id."""
    hashed = keys.of_seed(seed)
    for name in (columns.POSITION, columns.ITEM):
        hashed = keys.mix(hashed + batch[name].to_numpy().astype(np.uint64))
    return hashed.view(np.int64)
