"""Finds prompts that come more than once, and those whose copies have different golds.

Copies lie in any batches, so the prompts with the smallest hashes are followed through the run.
That is all of them up to a limit, and beyond it a sample, with every copy of each sampled prompt.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from rollsift.data import columns, fields, identity, keys, texts
from rollsift.data.accounts import Accounts
from rollsift.data.deferred import deferred_in
from rollsift.data.reasons import Kind
from rollsift.data.statistics import Statistic, Statistics
from rollsift.readers.shaping import FIELDS_TAKEN

# Files of captions have tens of millions of rows, and no golds; there a small sample must do.
_MANY, _FEW = 1 << 15, 1 << 7
_HASH_BITS = np.uint64(40)  # below those of the fingerprint
_LAST = np.iinfo(np.uint64).max
_NO_GOLD = np.iinfo(np.uint32).max
_SUSPECT_SIZE = 100
_PARTED = (
    " Each gold has a group of its own. If that column holds the model's answers, "
    "--group_by names another key."
)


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

    def describe(self) -> str:
        return f"{'a sample of ' * self.is_sample}{len(self.hashes):,} distinct"

    def repeated(self) -> np.ndarray:
        """The indexes of the prompts with copies, the most often repeated first."""
        found = np.flatnonzero(self.copies > 1)
        return found[np.lexsort((self.low_at[found], -self.copies[found].astype(np.int64)))]

    def conflicting(self) -> np.ndarray:
        found = np.flatnonzero(self.low < self.high)
        return found[self.low_at[found].argsort(kind="stable")]


REPEATS = Statistic[dict[Kind, Repeats]]("repeated prompts", dict)


def record_repeats(
    statistics: Statistics, batch: pa.RecordBatch, kind: Kind, rows: np.ndarray | None = None
) -> None:
    """Adds a batch's prompts to `REPEATS`. `rows` are those that stand for their groups."""
    if columns.PROMPT not in batch.schema.names:
        return
    prompts, has_golds = identity.prompts_of(batch), columns.GROUND_TRUTH in batch.schema.names
    limit = _MANY if has_golds or kind == Kind.ROLLOUT else _FEW
    rows = np.arange(len(prompts)) if rows is None else rows
    if prompts.null_count and not deferred_in(batch.schema):
        rows = rows[columns.to_numpy(prompts.is_valid())[rows]]
    if not len(rows):
        return
    upper, is_sample = None, False
    if kind == Kind.PROMPT:
        # The fingerprint leads the hash, so it tells which rows are worth hashing.
        upper = texts.fingerprints(prompts, any_spacing=has_golds)[rows] >> _HASH_BITS
        ordered = np.sort(upper)
        distinct = ordered[np.append(True, ordered[1:] != ordered[:-1])]
        if len(distinct) > limit:
            near = upper <= distinct[limit - 1]
            rows, upper, is_sample = rows[near], upper[near], True
    # At another step of training, the same prompt is no repeat.
    own = batch.take(rows)
    hashes = keys.hashes_of(
        keys.extend(keys.key_of(identity.prompt_digests(own)), fields.present(own, "step"))
    )
    if upper is not None:
        hashes = upper << _HASH_BITS | hashes >> (np.uint64(64) - _HASH_BITS)
    low, high = np.full(len(rows), _NO_GOLD, np.uint32), np.zeros(len(rows), np.uint32)
    if has_golds:
        golds = identity.gold_keys(own)
        known = columns.to_numpy(golds.is_valid())
        low[known] = high[known] = keys.hashes_of(golds)[known].astype(np.uint32)
    at, once = batch[columns.POSITION].to_numpy()[rows], np.ones(len(rows), np.uint32)
    statistics.add(
        REPEATS, {kind: Repeats(limit, is_sample, hashes, once, low, at, high, at).folded()}
    )


def repeat_warnings(
    accounts: Accounts, statistics: Statistics, config: Mapping[str, Any]
) -> Iterator[str]:
    """The summary's warnings of repeated prompts, which only the whole run can show."""
    found = statistics[REPEATS].get(accounts.kind_written())
    grouped = accounts.kind_written() == Kind.ROLLOUT
    if found:
        whole = found.describe()
        if len(repeated := found.repeated()):
            how = "in more than one group" if grouped else "kept more than once"
            advice = "" if grouped else " --dedupe keeps the first."
            yield (
                f"Repeated prompts, {how}: {len(repeated):,} of {whole}, "
                f"up to {found.copies[repeated].max():,} times.{advice}"
            )
        if count := len(found.conflicting()):
            parted = _PARTED * (grouped and not config.get("group_by"))
            among = f"{count:,} of {whole}"
            yield f"Prompts whose copies have different ground truths: {among}.{parted}"
    by_text = not config.get("group_by") and all(
        field != "prompt_id" for _, field, _ in statistics[FIELDS_TAKEN]
    )
    were_read = any(file.kind == Kind.ROLLOUT for file in accounts.inputs)
    if by_text and were_read and accounts.group_sizes and not config.get("group_size"):
        yield from _merged_copies(accounts)


def usual_size(accounts: Accounts) -> int:
    return max(
        accounts.group_sizes, key=lambda size: (accounts.group_sizes[size], -size), default=0
    )


def _merged_copies(accounts: Accounts) -> Iterator[str]:
    """Warns of groups whose size gives away that, without ids, copies of a prompt became one."""
    sizes, usual = accounts.group_sizes, usual_size(accounts)
    larger = {size: count for size, count in sizes.items() if size > usual}
    advice = "--group_by or --prompt_id_field keeps copies apart; --group_size states the size."
    regular = usual > 1 and sizes[usual] >= 0.75 * sum(sizes.values())
    if regular and larger and not any(size % usual for size in larger):
        yield (
            f"Prompts seem to be repeated: most groups have {usual:,} rollouts, and "
            f"{sum(larger.values()):,} a multiple of that, up to {max(larger):,}. {advice}"
        )
    elif max(sizes) >= _SUSPECT_SIZE:
        yield (
            f"Prompts may be repeated: up to {max(sizes):,} rollouts have the same prompt, "
            f"and so are one group. {advice}"
        )
