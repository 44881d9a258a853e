"""Counts the copies of prompts that are not in groups/, and notes which have different golds.

Copies lie in any batches, so the prompts with the smallest hashes are followed through the run.
That is all of them up to a limit, and beyond it a sample, with every copy of each sampled prompt.
"""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from rollsift.data import columns, fields, identity, keys, texts

# Files of captions have tens of millions of rows, and no golds; there a small sample must do.
_MANY, _FEW = 1 << 15, 1 << 7
_HASH_BITS = np.uint64(40)  # below those of the fingerprint
_LAST = np.iinfo(np.uint64).max
_NO_GOLD = np.iinfo(np.uint32).max


@dataclass(frozen=True, eq=False)
class Repeats:
    """For each prompt, its copies' lowest and highest gold hash, and a place where each is."""

    limit: int
    is_sample: bool
    hashes: np.ndarray
    copies: np.ndarray
    low: np.ndarray
    low_at: np.ndarray
    high: np.ndarray
    high_at: np.ndarray

    @classmethod
    def of(cls, prompts: pa.Array, batch: pa.RecordBatch) -> "Repeats":
        """Counts the copies of these prompts, each with the options, media and gold of its row."""
        gold = ("gold", identity.gold_keys(batch).view(pa.large_string()))
        beside = [*identity.parts_of(batch), gold]
        hashes = keys.hashes_of(keys.extend(identity.word_keys(prompts), beside))
        at, none = batch[columns.POSITION].to_numpy(), np.zeros(len(hashes), np.uint32)
        return cls(_MANY, False, hashes, none + 1, none, at, none, at).folded()

    @classmethod
    def none(cls) -> "Repeats":
        hashes, counts = np.zeros(0, np.uint64), np.zeros(0, np.uint32)
        return cls(_MANY, False, hashes, counts, counts, hashes, counts, hashes)

    @classmethod
    def sampled(cls, batch: pa.RecordBatch) -> "Repeats":
        """Counts the copies of a batch's prompts, and hashes only those that may be followed."""
        prompts, has_golds = identity.prompts_of(batch), columns.GROUND_TRUTH in batch.schema.names
        limit = _MANY if has_golds else _FEW
        if not len(rows := np.flatnonzero(columns.to_numpy(prompts.is_valid()))):
            return cls.none()
        # The fingerprint leads the hash, so it tells which rows are worth hashing.
        upper = texts.fingerprints(prompts, any_spacing=has_golds)[rows] >> _HASH_BITS
        ordered = np.sort(upper)
        distinct = ordered[np.append(True, ordered[1:] != ordered[:-1])]
        near = upper <= distinct[:limit][-1]
        own, upper = batch.take(rows[near]), upper[near]
        # At another step of training, the same prompt is no repeat.
        key = keys.extend(keys.key_of(identity.prompt_digests(own)), fields.present(own, "step"))
        hashes = upper << _HASH_BITS | keys.hashes_of(key) >> (np.uint64(64) - _HASH_BITS)
        low, high = np.full(len(own), _NO_GOLD, np.uint32), np.zeros(len(own), np.uint32)
        if has_golds:
            golds = identity.gold_keys(own)
            known = columns.to_numpy(golds.is_valid())
            low[known] = high[known] = keys.hashes_of(golds)[known].astype(np.uint32)
        at, once = own[columns.POSITION].to_numpy(), np.ones(len(own), np.uint32)
        return cls(limit, len(distinct) > limit, hashes, once, low, at, high, at).folded()

    def __add__(self, other: "Repeats") -> "Repeats":
        both = map(np.concatenate, zip(self._columns(), other._columns(), strict=True))
        limit = min(self.limit, other.limit)
        return Repeats(limit, self.is_sample or other.is_sample, *both).folded()

    def _columns(self) -> tuple[np.ndarray, ...]:
        return tuple(part for part in vars(self).values() if isinstance(part, np.ndarray))

    def folded(self) -> "Repeats":
        order = self.hashes.argsort(kind="stable")
        ordered = self.hashes[order]
        starts = np.flatnonzero(np.append(len(order) > 0, ordered[1:] != ordered[:-1]))
        is_sample = self.is_sample or len(starts) > self.limit
        if len(starts) > self.limit:
            order, starts = order[: starts[self.limit]], starts[: self.limit]
        hashes, copies, low, low_at, high, high_at = (part[order] for part in self._columns())
        if len(starts) < len(order):
            sizes = np.diff(starts, append=len(order))
            least, most = np.minimum.reduceat(low, starts), np.maximum.reduceat(high, starts)
            low_at = np.minimum.reduceat(
                np.where(low == least.repeat(sizes), low_at, _LAST), starts
            )
            high_at = np.maximum.reduceat(high_at * (high == most.repeat(sizes)), starts)
            copies = np.add.reduceat(copies, starts, dtype=np.uint32)
            hashes, low, high = hashes[starts], least, most
        return Repeats(self.limit, is_sample, hashes, copies, low, low_at, high, high_at)

    def repeated(self) -> np.ndarray:
        """Returns the indexes of the prompts with copies, the most often repeated first."""
        found = np.flatnonzero(self.copies > 1)
        return found[np.lexsort((self.low_at[found], -self.copies[found].astype(np.int64)))]

    def conflicting(self) -> np.ndarray:
        found = np.flatnonzero(self.low < self.high)
        return found[self.low_at[found].argsort(kind="stable")]


def describe(distinct: int, is_sample: bool) -> str:
    return f"{'a sample of ' * is_sample}{distinct:,} distinct"
