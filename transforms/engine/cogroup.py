"""Brings the rollouts that have one key together, and in a join their prompts too."""

from collections.abc import Callable, Collection, Iterable, Mapping

import pyarrow as pa

from rollsift.data import sizes
from rollsift.data.accounts import Accounts
from rollsift.data.ledger import Outcome
from rollsift.data.positions import Numbering
from rollsift.data.reasons import Kind
from rollsift.errors import UserError
from rollsift.storage.key_ranges import KeyRange
from rollsift.storage.partitions import Key, Loads, Partition
from rollsift.transforms.engine.repartition import TempDir, repartition, spill
from rollsift.transforms.engine.rows import Rows
from rollsift.transforms.engine.step import Outputs, run_of
from rollsift.transforms.engine.totals import Totals, gather


def cogroup(
    sides: Mapping[Kind, Rows],
    label: str,
    temp_dir: TempDir,
    key: Key,
    function: Callable[..., Outcome | Iterable[Outcome]],
    tags: Collection[str],
    correct: Callable[[list[pa.Schema]], Key | None] = lambda _: None,
    keyed: Callable[[pa.RecordBatch], pa.RecordBatch] = lambda batch: batch,
) -> Outputs:
    """Spills each side by a key, and calls `function` for each bucket of keys.

    `function` takes the run's count of rollouts, and a bucket of each side, the rollouts first.
    `correct` sees the sides' final schemas, and may give the key that should have been used.
    `keyed` adds the columns that `key` reads, in place of any that it added before.
    """
    kinds, run = list(sides), run_of(sides[Kind.ROLLOUT].pipeline)

    def plan(totals: Totals) -> list[Partition]:
        accounts = totals.accounts
        run.expect("scoring", accounts.read[Kind.ROLLOUT])
        waiting = [KeyRange.of(totals.spill_index, kind) for kind in kinds]
        is_wrong = bool(correct([side.schema for side in waiting]))
        is_wrong |= not all(side.keeps_its_keys() for side in waiting)
        check_group_sizes(waiting, kinds, accounts)
        whole = accounts.numbering(Kind.ROLLOUT), accounts.read[Kind.ROLLOUT], is_wrong
        return [Partition.in_buckets(waiting, whole, is_wrong)]

    def process_partition(
        whole: tuple[Numbering, int, bool], loads: Loads
    ) -> Outcome | Iterable[Outcome]:
        numbering, run_size, was_wrong = whole
        rollouts, *prompts = (key_range.load_unsorted() for key_range in next(loads))
        rollouts = keyed(rollouts) if was_wrong else rollouts
        return function(run_size, numbering.settle(rollouts), *prompts)

    def new_key(partition: Partition) -> Key:
        right = correct([side.schema for side in partition.sides]) or key
        return lambda batch: right(keyed(batch))

    def survey(batch: pa.RecordBatch) -> Outcome:
        return Outcome(keyed(batch))

    spilled = [
        spill(sides[k].batches, f"{label}/Spill {k}s", temp_dir, k, key, survey) for k in kinds
    ]
    counted = (accounts for side in sides.values() for accounts in side.accounts.accounts)
    totals = gather([*(step.spill_index for step in spilled), *counted], f"{label}/Wait")
    return repartition(spilled, totals, label, plan, process_partition, tags, new_key)


def check_group_sizes(sides: list[KeyRange], kinds: list[Kind], accounts: Accounts) -> None:
    """Refuses a group that is too large before any of it is loaded."""
    for side, kind in zip(sides, kinds, strict=True):
        position, size = side.heaviest(joined_with=sides[1:] if side is sides[0] else ())
        if size <= sizes.LARGEST_GROUP:
            continue
        found = accounts.locate(kind, position)
        raise UserError(
            f"the {kind}s that share one key{f', such as {found},' if found else ''} take about "
            f"{size // sizes.MB:,} MB, and the limit for a group is "
            f"{sizes.LARGEST_GROUP // sizes.MB:,} MB. Check that the prompt id, or --group_by, "
            "tells the prompts apart"
        )
