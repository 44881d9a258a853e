"""Keeps each group's highest and lowest advantages."""

import numpy as np
import pyarrow as pa

from rollsift.data import columns, fields, keys
from rollsift.data.ledger import Outcome, Sieve, group_rows
from rollsift.data.numeric import as_floats
from rollsift.data.reasons import Reason
from rollsift.data.segments import Groups
from rollsift.data.statistics import Statistic
from rollsift.machine import choose_device
from rollsift.settings.flags import check
from rollsift.settings.groups import SelectSettings

DEVICES_USED = Statistic[set[str]]("devices", set)


def select_rollouts(batch: pa.RecordBatch, settings: SelectSettings) -> Outcome:
    groups = Groups(batch)
    ranked_by = columns.UNCLIPPED if columns.UNCLIPPED in batch.schema.names else columns.ADVANTAGE
    advantage = as_floats(
        fields.require(batch, ranked_by, "the selection (ComputeAdvantages adds it)")
    )
    if settings.ends is None:
        return Outcome(batch)
    check(not np.isnan(advantage).any(), "every advantage must be a number, and not null or NaN")
    sieve = Sieve(batch)
    devices = set()
    if batch.num_rows:
        device = choose_device(settings.device)
        ties = tie_breakers(batch, settings.seed)
        chosen = choose(groups, advantage, ties, settings.ends, device)
        sieve.reject(~chosen, Reason.NOT_SELECTED)
        devices.add(device)
    outcome = sieve.outcome()
    before = group_rows(batch, groups).to_struct_array().take(groups.of_row[sieve.alive])
    outcome.kept = columns.put(outcome.kept, columns.GROUP_ROW, before)
    outcome.statistics.add(DEVICES_USED, devices)
    return outcome


def choose(
    groups: Groups, score: np.ndarray, tie: np.ndarray, ends: tuple[int, int], device: str
) -> np.ndarray:
    """On the CPU, NumPy makes the kernel's choice in less time than torch takes to load."""
    if device != "cpu":
        from rollsift.groups import kernel

        return kernel.select(groups.of_row, score, tie, ends, device)
    top, bottom = (min(end, len(score)) for end in ends)
    rank = np.empty(len(score), np.int64)
    rank[groups.order_by(tie, score)] = np.arange(len(score)) - groups.starts[groups.of_row]
    return (rank < bottom) | (rank >= groups.sizes[groups.of_row] - top)


def tie_breakers(batch: pa.RecordBatch, seed: int) -> np.ndarray:
    """A hash of the seed and of the numbers that make up the rollout id."""
    hashed = keys.of_seed(seed)
    for name in (columns.POSITION, columns.ITEM):
        hashed = keys.mix(hashed + batch[name].to_numpy().astype(np.uint64))
    return hashed.view(np.int64)
