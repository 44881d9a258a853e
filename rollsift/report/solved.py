"""Follows prompts from the first step at which they occur to the last."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from rollsift.data import columns, identity, keys
from rollsift.data.statistics import Statistic, Statistics

_MOST = 1 << 15  # beyond it, the prompts with the smallest hashes are a sample


@dataclass(frozen=True, eq=False)
class Progress:
    """For each prompt, twice its first step and its last, plus 1 if a rollout passed there."""

    hashes: np.ndarray
    first: np.ndarray
    last: np.ndarray

    @classmethod
    def none(cls) -> "Progress":
        return cls(np.zeros(0, np.uint64), np.zeros(0, np.int64), np.zeros(0, np.int64))

    def __add__(self, other: "Progress") -> "Progress":
        both = zip(vars(self).values(), vars(other).values(), strict=True)
        hashes, first, last = map(np.concatenate, both)
        order = hashes.argsort()
        distinct, starts = np.unique(hashes[order], return_index=True)
        ends = np.minimum.reduceat(first[order], starts), np.maximum.reduceat(last[order], starts)
        return Progress(*(part[: _MOST + 1] for part in (distinct, *ends)))

    def as_json(self) -> dict[str, int]:
        again = self.first >> 1 < self.last >> 1
        before, after = self.first[again] & 1, self.last[again] & 1
        return {
            "seen_again": int(again.sum()),
            "solved": int((after > before).sum()),
            "regressed": int((after < before).sum()),
            "is_sample": len(self.hashes) > _MOST,
        }


PROGRESS = Statistic("first and last step of each prompt", Progress.none)


def record_progress(
    statistics: Statistics, batch: pa.RecordBatch, rows: np.ndarray, states: np.ndarray
) -> None:
    """Adds the prompts of `rows` to `PROGRESS`, by content, since trainers give ids anew."""
    if len(rows) and columns.PROMPT in batch.schema.names:
        hashes = keys.hashes_of(identity.prompt_digests(batch, rows))
        statistics.add(PROGRESS, Progress.none() + Progress(hashes, states, states))
