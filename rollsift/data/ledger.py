"""The record of what a stage did not keep: a row for each rejected row, and for each group."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from rollsift.data import columns, identity, keys, verdicts
from rollsift.data.accounts import Accounts
from rollsift.data.group_facts import FACTS, facts_of
from rollsift.data.numeric import as_floats
from rollsift.data.reasons import ONLY_COUNTED, Kind
from rollsift.data.schemas import widen
from rollsift.data.segments import Groups
from rollsift.data.statistics import Statistics

KIND, REASON, DETAIL, KEPT, SIZE = "kind", "reason", "detail", "kept", "size"

_COPIED = [
    (columns.GROUP_ID, pa.string()),
    (columns.REWARD, pa.float64()),
    (columns.ADVANTAGE, pa.float64()),
]
LEDGER = pa.schema(
    [
        *((name, pa.string()) for name in (KIND, REASON, DETAIL)),
        (columns.POSITION, pa.uint64()),
        (columns.ITEM, pa.int32()),
        *_COPIED,
    ]
)
SOURCE_FILE, SOURCE_ROW = "source_file", "source_row"
_PUBLISHED = (KIND, REASON, DETAIL, SOURCE_FILE, SOURCE_ROW, columns.ROLLOUT_ID, *dict(_COPIED))
# The working columns from which a row's visible ones are made.
_KEPT = (columns.ENTRY, columns.UNPENALISED, *columns.MASKS)
PASS_RATE = "pass_rate"
_FIGURES = pa.schema(
    [
        (columns.GROUP_ID, pa.string()),
        (SIZE, pa.int64()),
        ("scored", pa.int64()),
        *((f"reward_{name}", pa.float64()) for name in ("mean", "std", "min", "max")),
        (KEPT, pa.bool_()),
        (REASON, pa.string()),
        (PASS_RATE, pa.float64()),
        (columns.STOPPED_EARLY, pa.bool_()),
        (columns.POSITION, pa.uint64()),
        (columns.FIRST_ITEM, pa.int32()),
    ]
)
# The rollout that gave a group its facts, from which a deferred prompt is fetched.
FACTS_POSITION, FACTS_ITEM = (columns.WORKING + name for name in ("facts_position", "facts_item"))
_ORIGIN = [
    (FACTS_POSITION, pa.uint64()),
    (FACTS_ITEM, pa.int32()),
    (columns.PROMPT_DIGEST, keys.DIGEST),
]
GROUPS = pa.schema([*_FIGURES, *FACTS, *_ORIGIN])
Describe = Callable[[pa.RecordBatch, np.ndarray], Mapping[str, pa.Array]]


class _Sifted(NamedTuple):
    """Rejected rows, as the ledger lists them and with the batch that they came from."""

    listed: pa.RecordBatch  # in the ledger
    batch: pa.RecordBatch
    rows: np.ndarray

    def whole(self) -> pa.RecordBatch:
        """Returns the ledger's columns, and then the rows' own."""
        schema = self.batch.schema
        ours = [name for name in _PUBLISHED if columns.is_ours(schema, name)]
        unseen = [
            n for n in schema.names if n.startswith(columns.WORKING) and not n.startswith(_KEPT)
        ]
        own = columns.without(self.batch, *ours, *unseen).take(self.rows)
        taken = {*_PUBLISHED, *own.schema.names}
        clashing = [name for name in _PUBLISHED if name in own.schema.names]
        own = columns.renamed(own, {name: columns.free_name(name, taken) for name in clashing})
        fields = [*LEDGER, *own.schema]
        return pa.RecordBatch.from_arrays(
            [*self.listed.columns, *own.columns], schema=pa.schema(fields)
        )


@dataclass
class Outcome:
    """What a stage made of one batch."""

    kept: pa.RecordBatch = None  # if there are only records to pass on
    rejected: list[pa.RecordBatch] = field(default_factory=list)
    groups: list[pa.RecordBatch] = field(default_factory=list)
    accounts: Accounts = field(default_factory=Accounts)
    statistics: Statistics = field(default_factory=Statistics)
    sifted: list[_Sifted] = field(default_factory=list)  # where the rejected rows are still whole

    def settle_rejects(self, whole: bool, describe: Describe | None = None) -> None:
        """Lets go of the rejected rows' own columns, unless they are to stay `whole`.

        `describe` makes further columns for the ledger, of a batch and its rejected rows.
        """
        settled = {}
        for each in self.sifted:
            is_listed = each.listed[REASON][0].as_py() not in ONLY_COUNTED
            made = each.whole() if whole and is_listed else each.listed
            for name, values in describe(each.batch, each.rows).items() if describe else ():
                made = made.append_column(name, values)
            settled[id(each.listed)] = made
        self.rejected, self.sifted = [settled.get(id(b), b) for b in self.rejected], []

    def after(self, earlier: "Outcome") -> "Outcome":
        """Returns this outcome, with the records of the one whose kept rows it was made from."""
        return Outcome(
            self.kept,
            earlier.rejected + self.rejected,
            earlier.groups + self.groups,
            earlier.accounts.merge(self.accounts),
            earlier.statistics.merge(self.statistics),
            earlier.sifted + self.sifted,
        )


class Sieve:
    """Parts a batch into kept and rejected rows. The first reason given to a row stands."""

    def __init__(self, batch: pa.RecordBatch, kind: Kind = Kind.ROLLOUT) -> None:
        self.batch, self.kind = batch, kind
        self._reasons: list[str] = []
        self._verdict = np.full(batch.num_rows, -1, np.int16)
        self._rejected: list[tuple[pa.RecordBatch, np.ndarray]] = []

    @property
    def alive(self) -> np.ndarray:
        return self._verdict < 0

    def reject(self, mask: np.ndarray, reason: str, detail: str | pa.Array | None = None) -> None:
        """Rejects the rows of a mask that have no reason yet.

        A detail is one text for all the rows, or a text for each row of the batch.
        """
        rows = np.flatnonzero(mask & self.alive)
        if not len(rows):
            return
        self._verdict[rows] = len(self._reasons)
        self._reasons.append(reason)
        said = [_repeat(text, len(rows)) for text in (self.kind, reason)]
        said.append(
            detail.take(rows) if isinstance(detail, pa.Array) else _repeat(detail, len(rows))
        )
        said += [self.batch[name].take(rows) for name in (columns.POSITION, columns.ITEM)]
        said += [widen(columns.ours(self.batch, name).take(rows), kind) for name, kind in _COPIED]
        self._rejected.append((pa.RecordBatch.from_arrays(said, schema=LEDGER), rows))

    def outcome(self, groups: Groups | None = None) -> Outcome:
        """Returns the kept rows and the rejected ones.

        Given the batch's groups, also records those that lost their last row.
        """
        if not self._rejected:
            return Outcome(self.batch)
        outcome = Outcome(self.batch.filter(self.alive), [listed for listed, _ in self._rejected])
        outcome.sifted = [_Sifted(listed, self.batch, rows) for listed, rows in self._rejected]
        if groups is not None:
            gone = np.flatnonzero(np.bincount(groups.of_row, self.alive, len(groups)) == 0)
            if len(gone):
                reasons = pa.array(self._reasons).take(self._verdict[groups.starts[gone]])
                rows = group_rows(self.batch, groups, gone)
                rows = columns.replace(rows, KEPT, pa.repeat(False, len(gone)))
                outcome.groups.append(columns.replace(rows, REASON, reasons))
        return outcome


def group_rows(
    batch: pa.RecordBatch, groups: Groups, only: np.ndarray | None = None
) -> pa.RecordBatch:
    """Returns one row for each group, or for `only` some, as a kept one."""
    figures, starts = group_figures(batch, groups), groups.starts
    if only is not None:
        figures, starts = figures.take(only), starts[only]
    arrays = [*figures.columns, *facts_of(batch, starts)]
    arrays += [batch[name].take(starts) for name in (columns.POSITION, columns.ITEM)]
    arrays.append(identity.prompt_digests(batch, starts))
    return pa.RecordBatch.from_arrays(arrays, schema=GROUPS)


def group_figures(batch: pa.RecordBatch, groups: Groups) -> pa.RecordBatch:
    """Returns the columns of each group's row that would change if a rollout went."""
    if columns.GROUP_ROW in batch.schema.names:
        return pa.RecordBatch.from_struct_array(batch[columns.GROUP_ROW].take(groups.starts))
    stats = groups.stats(as_floats(columns.ours(batch, columns.REWARD)))
    # Where a group stopped depends on its scores, so their averages would be biased.
    stopped = stopped_early(batch)[groups.starts]
    averages = stats.mean, stats.std(), groups.stats(verdicts.passed(batch)).mean
    mean, std, pass_rate = np.where(stopped, np.nan, averages)
    figures = (groups.arrived(), stats.size, mean, std, stats.min, stats.max)
    arrays = [
        widen(batch[columns.GROUP_ID].take(groups.starts), pa.string()),
        *(pa.array(figure, from_pandas=True) for figure in figures),
        pa.repeat(True, len(groups)),
        pa.nulls(len(groups), pa.string()),
        pa.array(pass_rate, from_pandas=True),
        pa.array(stopped),
        *map(pa.array, groups.firsts()),
    ]
    return pa.RecordBatch.from_arrays(arrays, schema=_FIGURES)


def stopped_early(batch: pa.RecordBatch) -> np.ndarray:
    """Returns which rollouts are of a group that this run or an earlier one cut short."""
    said = columns.optional(batch, columns.STOPPED_EARLY)
    return columns.to_mask(said) if said.type == pa.bool_() else np.zeros(len(batch), bool)


def _repeat(text: str | None, times: int) -> pa.Array:
    return pa.repeat(pa.scalar(text, pa.string()), times)
