"""Decides which prompts are taken, and in which order."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator

import numpy as np
import pyarrow as pa

from rollsift.curation import measures
from rollsift.data import arrow_types, columns, fields, identity, keys
from rollsift.data.ledger import REASON, Outcome, Sieve
from rollsift.data.numeric import as_floats
from rollsift.data.reasons import Kind, Reason
from rollsift.data.segments import Groups
from rollsift.data.sorting import order_by
from rollsift.errors import RunError
from rollsift.groups.grouping import group_keys
from rollsift.settings.flags import check
from rollsift.settings.groups import GroupSettings
from rollsift.storage.partitions import Key

_AT_ONCE = 4096
_63_BITS = np.uint64(2**63 - 1)


def own_group_keys(batch: pa.RecordBatch) -> pa.Array:
    """Returns the key that a prompt's rollouts would have."""
    return group_keys(batch, GroupSettings())


def choice_ranks(batch: pa.RecordBatch, best_by: str) -> np.ndarray:
    """Returns a rank for each row that is least for the highest value.

    A row without a number comes last.
    """
    values, path = measures.require(batch, best_by, "--best_by"), fields.find(batch.schema, best_by)
    is_prose = path and columns.marked(batch.schema.field(path[0]), columns.PROSE)
    check(
        not (is_prose or pa.types.is_nested(values.type) or path == (columns.PROMPT,)),
        f"--best_by needs numbers, and {best_by!r} holds {arrow_types.describe(values.type)}",
    )
    if pa.types.is_temporal(values.type):
        values = values.view(pa.int32() if values.type.bit_width == 32 else pa.int64())
    numbers = as_floats(values)
    return ~keys.of_floats(np.where(np.isfinite(numbers), numbers, -np.inf))


def drop_duplicates(batch: pa.RecordBatch, key: pa.Array, best_by: str | None = None) -> Outcome:
    """Keeps the first or the best of each key. The batch must hold all that have its keys."""
    codes, distinct = keys.codes_of(key)
    rank = np.empty(batch.num_rows, np.int64)  # equal rows from a user's pipeline share a position
    better = [choice_ranks(batch, best_by)] if best_by else []
    rank[order_by(*better, batch[columns.POSITION].to_numpy())] = np.arange(batch.num_rows)
    first = np.full(len(distinct), batch.num_rows)
    np.minimum.at(first, codes, rank)
    sieve = Sieve(batch, Kind.PROMPT)
    sieve.reject(rank != first[codes], Reason.DUPLICATE_PROMPT)
    return sieve.outcome()


def may_have_copies(schema: pa.Schema | None) -> bool:
    """Returns whether prompts with one text can be in different groups."""
    if schema is None or any(fields.find(schema, name) for name in ("step", *identity.PART_NAMES)):
        return True
    return bool({columns.PROMPT_ID, columns.TASK, columns.GROUND_TRUTH} & set(schema.names))


def text_hashes(batch: pa.RecordBatch) -> np.ndarray:
    return keys.hashes_of(keys.key_of(identity.prompts_of(batch)))


def number_copies(batch: pa.RecordBatch) -> Outcome:
    """Numbers the prompts that share a text. The batch must hold all that have its texts."""
    copies = keys.earlier_equals(text_hashes(batch), then_by=batch[columns.POSITION].to_numpy())
    return Outcome(columns.put(batch, columns.COPY, copies))


def shuffled(batch: pa.RecordBatch, seed: int) -> pa.RecordBatch:
    """Scatters the settled positions one to one, so that no two prompts tie."""
    order = batch[columns.POSITION].to_numpy()
    for salt in keys.mix(keys.of_seed(seed) + np.arange(3, dtype="u8")):
        order = (order ^ salt) * np.uint64(0xBF58476D1CE4E5B9) & _63_BITS
        order ^= order >> np.uint64(31)
    return columns.put(batch, columns.DRAW_ORDER, order)


def draw_order(batch: pa.RecordBatch) -> np.ndarray:
    name = columns.DRAW_ORDER if columns.DRAW_ORDER in batch.schema.names else columns.POSITION
    return batch[name].to_numpy()


def not_needed(batch: pa.RecordBatch, mask: np.ndarray | None = None) -> Outcome:
    """Rejects these prompts or whole groups, by default all, as not needed."""
    sieve = Sieve(batch, Kind.ROLLOUT if columns.is_grouped(batch.schema) else Kind.PROMPT)
    sieve.reject(sieve.alive if mask is None else mask, Reason.NOT_NEEDED)
    return sieve.outcome()


def ranks_and_ties(batch: pa.RecordBatch, rank: Key) -> np.ndarray:
    """Returns two numbers for each row. Prompts that share a rank come in the order of the draw."""
    is_grouped = columns.is_grouped(batch.schema)
    return np.stack(
        [rank(batch), np.zeros(len(batch), np.uint64) if is_grouped else draw_order(batch)]
    )


def comes_after(places: np.ndarray, last: np.ndarray) -> np.ndarray:
    return (places[0] > last[0]) | ((places[0] == last[0]) & (places[1] > last[1]))


class Shortlist:
    """Drops a prompt or a group at once if `size` that come before it have been seen."""

    def __init__(self, size: int, rank: Key = draw_order) -> None:
        self._size, self._rank = size, rank
        self._seen = [np.zeros((2, 0), np.uint64)]
        self._last = np.full(2, 2**64 - 1, np.uint64)

    def add(self, batch: pa.RecordBatch) -> list[Outcome]:
        places = ranks_and_ties(batch, self._rank)
        each = places[:, Groups(batch).starts] if columns.is_grouped(batch.schema) else places
        self._seen.append(each[:, ~comes_after(each, self._last)])
        if sum(seen.shape[1] for seen in self._seen) > 2 * self._size:
            every = np.concatenate(self._seen, axis=1)
            first = every[:, order_by(*every)[: self._size]]
            self._seen, self._last = [first], first[:, -1]
        return [not_needed(batch, comes_after(places, self._last))]

    def flush(self) -> Iterable[Outcome]:
        return ()

    def close(self) -> None:
        pass


class Attempts:
    """The budget for finding so many valid prompts, in a run and in a trainer."""

    def __init__(self, wanted: int, rounds: int) -> None:
        self.wanted, self.limit = wanted, wanted * (rounds + 1)
        self.valid = 0
        self.failed: Counter[str] = Counter()

    @property
    def tried(self) -> int:
        return self.valid + self.failed.total()

    @property
    def room(self) -> int:
        """How many prompts to try next."""
        return min(self.wanted - self.valid, self.limit - self.tried)

    def shortfall(self, source: str, remedy: str, dashes: str = "--") -> str:
        """Returns the message that says why too few valid prompts were found.

        `remedy` is for a `source` that ran out before the attempts did.
        """
        failed = ", ".join(f"{count:,} {why}" for why, count in sorted(self.failed.items()))
        if self.tried == self.limit:
            source, remedy = "attempts", f"Raise {dashes}max_resample_rounds"
        if Reason.TOO_LONG in self.failed:
            remedy += f", or raise {dashes}max_prompt_length, or give {dashes}truncation"
        return (
            f"the {source} ran out: {self.valid:,} valid of {self.tried:,} tried, "
            f"{self.failed.total():,} failed{failed and f' ({failed})'}. {remedy}"
        )


class Draw(Attempts):
    """Takes prompts until so many have passed a check. It looks at no prompt beyond those."""

    last = -1  # the place in the order of the last one tried

    def take(
        self, batch: pa.RecordBatch, check: Callable[[pa.RecordBatch], Outcome]
    ) -> Iterator[Outcome]:
        """Checks prompts until enough have passed.

        Batches come in the order of the draw, and so do their rows.
        """
        while batch.num_rows and (size := min(self.room, _AT_ONCE)):
            tried, batch = batch[:size], batch[size:]
            outcome = check(tried)
            self.valid += outcome.kept.num_rows
            self.last = int(draw_order(tried)[-1])
            for rejected in outcome.rejected:
                self.failed[rejected[REASON][0].as_py()] += rejected.num_rows
            yield outcome

    def check_enough(self) -> None:
        if self.valid < self.wanted:
            why = self.shortfall("prompts", "Lower --num_prompts")
            raise RunError(f"--num_prompts is {self.wanted:,}, but {why}")
