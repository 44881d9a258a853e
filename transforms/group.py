"""Joins prompts to rollouts, and brings each group's rollouts together."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import apache_beam as beam
import numpy as np
import pyarrow as pa

from rollsift.data import columns
from rollsift.data.keys import hashes_of
from rollsift.data.ledger import Outcome
from rollsift.data.positions import Numbering
from rollsift.data.reasons import Kind
from rollsift.data.tally import Tally
from rollsift.errors import UserError
from rollsift.groups.grouping import group_keys, group_rollouts
from rollsift.groups.joining import join, join_keys, joins_by_id
from rollsift.run_state import MONITOR
from rollsift.settings.stages import GroupSettings
from rollsift.storage.spill import Span, Spilled, buckets
from rollsift.transforms.engine.rows import Accounts, Rows, Stage, advance, as_rows, planned_schema
from rollsift.transforms.engine.shuffle import (
    TempDir,
    check_group_sizes,
    gather,
    park,
    spread,
    temp_folder,
)
from rollsift.transforms.engine.step import each, run_step


class _Bucket(NamedTuple):
    spans: list[Span]
    numbering: Numbering
    rollouts_in_run: int


class GroupRolloutsByPrompt(Stage):
    """Takes rollouts, or a pair `(prompts, rollouts)` to join. Adds `rollout_id` and `group_id`.

    From here on, a group's rows are adjacent in one batch, in input order. The rows wait in
    `temp_dir`, which on a cluster every worker must reach.
    """

    def __init__(self, settings: GroupSettings | None = None, *, temp_dir: TempDir = None) -> None:
        super().__init__()
        self._settings = settings or GroupSettings()
        self._folder = temp_folder(temp_dir)

    def expand(self, rows: Rows | tuple[Rows, Rows] | beam.PCollection) -> Rows:
        settings = self._settings

        def group(rollouts: pa.RecordBatch, run_size: int) -> Outcome:
            return group_rollouts(rollouts, settings, run_size)

        if isinstance(rows, Rows | beam.PCollection):
            return self._shuffle(
                "Group", [as_rows(rows)], partial(group_keys, settings=settings), group
            )

        prompts, rollouts = rows
        theirs, ours = (planned_schema(side) if isinstance(side, Rows) else None for side in rows)
        if theirs is None or ours is None:
            raise UserError(
                "a join takes (prompts, rollouts) from ReadKoalaPrompts and ReadRollouts"
            )
        by_id = joins_by_id(theirs, ours)

        def only_join(rollouts: pa.RecordBatch, prompts: pa.RecordBatch, run_size: int) -> Outcome:
            return join(prompts, rollouts, by_id)

        def join_and_group(
            rollouts: pa.RecordBatch, prompts: pa.RecordBatch, run_size: int
        ) -> Outcome:
            joined = join(prompts, rollouts, by_id)
            return group(joined.kept, run_size).after(joined)

        sides, key = [rollouts, prompts], partial(join_keys, by_id=by_id)
        # One shuffle serves both when rollouts of one group are sure to have one join key.
        if not settings.group_by and (by_id or columns.PROMPT_ID not in ours.names):
            return self._shuffle("Group", sides, key, join_and_group)
        joined = self._shuffle("Join", sides, key, only_join)
        return self._shuffle("Group", [joined], partial(group_keys, settings=settings), group)

    def _shuffle(
        self,
        label: str,
        sides: Sequence[Rows],
        key: Callable[[pa.RecordBatch], pa.Array],
        function: Callable[..., Outcome],
    ) -> Rows:
        """Calls `function` with the rollouts, and any prompts, of each bucket of keys."""
        lanes, folder = [Kind.ROLLOUT, Kind.PROMPT][: len(sides)], self._folder

        def hashes(batch: pa.RecordBatch) -> np.ndarray:
            return hashes_of(key(batch))

        def plan(tally: Tally) -> list[_Bucket]:
            MONITOR.expect("scoring", tally.read[Kind.ROLLOUT])
            whole = tally.numbering(Kind.ROLLOUT), tally.read[Kind.ROLLOUT]
            waiting = [Spilled(tally, lane).rekeyed(hashes, folder) for lane in lanes]
            for prompts in waiting[1:]:
                waiting[0].to_be_joined_with(prompts)
            for kind, parked in zip(lanes, waiting, strict=True):
                check_group_sizes(parked, kind, tally)
            return [_Bucket(spans, *whole) for spans in buckets(waiting)]

        def treat(bucket: _Bucket) -> Outcome:
            rollouts, *prompts = (span.load_unsorted() for span in bucket.spans)
            return function(bucket.numbering.settle(rollouts), *prompts, bucket.rollouts_in_run)

        planned, schema = [planned_schema(side) for side in sides], None
        if None not in planned:
            schema = function(*map(columns.empty_batch, planned), 0).kept.schema
        accounts, parked = Accounts(), []
        for side, lane in zip(sides, lanes, strict=True):
            accounts = accounts.plus(side.accounts)
            parked.append(park(side.kept, f"{label}/Park {lane}s", folder, lane, hashes)[0])
        tasks = spread(
            gather([*parked, *accounts.tallies], f"{label}/Wait"), f"{label}/Buckets", plan
        )
        return advance(accounts, run_step(tasks, label, each(treat)), schema)
