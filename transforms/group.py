"""Joins prompts to rollouts, and brings each group's rollouts together."""

from functools import partial

import apache_beam as beam
import numpy as np
import pyarrow as pa

from rollsift.curation import templated
from rollsift.data import columns
from rollsift.data.deferred import TEXT, text_named
from rollsift.data.keys import hashes_of
from rollsift.data.ledger import Outcome
from rollsift.data.reasons import Kind
from rollsift.errors import UserError
from rollsift.groups.grouping import group_rollouts, has_ids_of_requests, partition_hashes
from rollsift.groups.joining import join, join_keys, joins_by_id, needs_template
from rollsift.settings.flags import check
from rollsift.settings.groups import GroupSettings
from rollsift.settings.prompts import PromptSettings
from rollsift.storage.partitions import Key
from rollsift.transforms.engine.cogroup import cogroup
from rollsift.transforms.engine.fetch import deferring, digester_of
from rollsift.transforms.engine.repartition import TempDir
from rollsift.transforms.engine.response_bounds import bound_responses
from rollsift.transforms.engine.rows import Rows, advance, infer_schema, map_batches, with_lineage
from rollsift.transforms.engine.stage import Stage
from rollsift.transforms.engine.step import (
    FILTER_AND_ACCOUNT_TAGS,
    FILTER_TAGS,
    STATISTICS_TAGS,
    each,
    run_step,
)


class GroupRolloutsByPrompt(Stage):
    """Takes rollouts, or a pair `(prompts, rollouts)` to join. Adds `rollout_id` and `group_id`.

    From here on, a group's rows are adjacent in one batch, in input order. Chats that
    `EncodePrompts` has had with a tokenizer are joined to templated text through its template.

    Args:
        settings: the key of a group, and the size that it must have.
        temp_dir: where the rows wait.

    Example:
        (prompts, rollouts) | GroupRolloutsByPrompt(GroupSettings(group_size=8))
    """

    def __init__(self, settings: GroupSettings | None = None, *, temp_dir: TempDir = None) -> None:
        super().__init__()
        self._settings, self._temp_dir = self._checked(settings, GroupSettings), temp_dir

    def expand(self, rows: Rows | tuple[Rows, Rows] | beam.PCollection) -> Rows:
        settings = self._settings
        if isinstance(rows, tuple):
            check(len(rows) == 2, "a join takes two sides: (prompts, rollouts)")
            prompts, rollouts = map(self._take, rows, (Kind.PROMPT, Kind.ROLLOUT))
            rows, is_grouped = self._join(prompts, rollouts)
            if is_grouped:
                return bound_responses(with_lineage(rows, settings), "Bounds", self._temp_dir)
            rows.require(text_named(rows.schema, *settings.group_by) if rows.schema else TEXT)
            keyed = digester_of(rows, settings)
        else:
            rows, narrow = deferring(self._take(rows, Kind.ROLLOUT), TEXT)
            with_digests = digester_of(rows, settings)

            def keyed(batch: pa.RecordBatch) -> pa.RecordBatch:
                return narrow(with_digests(batch))

        def group(run_size: int, rollouts: pa.RecordBatch) -> Outcome:
            return group_rollouts(rollouts, settings, run_size)

        schema = infer_schema(rows, partial(group_rollouts, settings=settings, run_size=0))
        sides = {Kind.ROLLOUT: rows}
        grouped = cogroup(
            sides, "Group", self._temp_dir, partition_hashes, group, FILTER_TAGS, keyed=keyed
        )
        rows = with_lineage(advance(rows, grouped, schema), settings)
        return bound_responses(rows, "Bounds", self._temp_dir)

    def _join(self, prompts: Rows, rollouts: Rows) -> tuple[Rows, bool]:
        """Joins prompts to rollouts, and returns whether it also grouped them.

        It does if the rollouts of a group are sure to have one key.
        """
        _check_named_fields(prompts, rollouts)
        prompts, rollouts = _through_template(prompts, rollouts)
        rollouts, narrow = deferring(rollouts, frozenset([columns.RESPONSE]))
        narrowed = run_step(rollouts.batches, "Defer", each(lambda b: Outcome(narrow(b))), ["kept"])
        rollouts = Rows(narrowed.kept, rollouts.accounts, rollouts.lineage)
        settings, (theirs, ours) = self._settings, (prompts.lineage, rollouts.lineage)
        by_id = _joins_by_id(prompts, rollouts)
        has_no_id = ours.exact_schema and columns.PROMPT_ID not in ours.exact_schema.names
        groups_too = not settings.group_by and bool(by_id or has_no_id)
        groups_too &= not (rollouts.schema and has_ids_of_requests(rollouts.schema))

        def process_partition(
            run_size: int, rollouts: pa.RecordBatch, prompts: pa.RecordBatch
        ) -> Outcome:
            joined = join(prompts, rollouts, joins_by_id(prompts.schema, rollouts.schema))
            if not groups_too:
                return joined
            return group_rollouts(joined.kept, settings, run_size).after(joined)

        def key(batch: pa.RecordBatch, by_id: bool | None = by_id) -> np.ndarray:
            has_id = columns.PROMPT_ID in batch.schema.names
            return hashes_of(join_keys(batch, has_id if by_id is None else by_id))

        def correct(schemas: list[pa.Schema]) -> Key | None:
            """Returns a new key if one side was keyed by ids, and the other has none."""
            has_ids = any(columns.PROMPT_ID in schema.names for schema in schemas)
            is_wrong = not joins_by_id(*schemas[::-1]) and by_id is None and has_ids
            return partial(key, by_id=False) if is_wrong else None

        schema = None
        if theirs.exact_schema and ours.exact_schema:
            empty = (columns.empty_batch(side.exact_schema) for side in (ours, theirs))
            schema = process_partition(0, *empty).kept.schema
        sides = {Kind.ROLLOUT: rollouts, Kind.PROMPT: prompts}
        joined = cogroup(
            sides, "Join", self._temp_dir, key, process_partition, FILTER_AND_ACCOUNT_TAGS, correct
        )
        both = Rows(
            rollouts.batches, rollouts.accounts.plus(prompts.accounts), ours.joined_to(theirs)
        )
        return advance(both, joined, schema), groups_too


def _through_template(prompts: Rows, rollouts: Rows) -> tuple[Rows, Rows]:
    """Gives chats and their templated text a key, if nothing else can join them."""
    name = getattr(prompts.lineage.settings_of(PromptSettings), "tokenizer", None)
    theirs, ours = (
        side.schema or next((source.schema for source in side.lineage.sources), pa.schema([]))
        for side in (prompts, rollouts)
    )
    have_ids = all(columns.PROMPT_ID in schema.names for schema in (theirs, ours))
    if not name or have_ids or not needs_template(theirs, ours):
        return prompts, rollouts
    return (
        map_batches(prompts, "Key chats", partial(templated.key_chats, tokenizer=name), ["kept"]),
        map_batches(
            rollouts, "Key texts", partial(templated.key_texts, tokenizer=name), STATISTICS_TAGS
        ),
    )


def _joins_by_id(*sides: Rows) -> bool | None:
    """Returns whether the sides join by their ids, or None if only the run will show that."""
    has_id = [bool(side.schema and columns.PROMPT_ID in side.schema.names) for side in sides]
    if all(has_id):
        return True
    exact = (side.lineage.exact_schema for side in sides)
    return (
        False
        if any(schema and not has for schema, has in zip(exact, has_id, strict=True))
        else None
    )


def _check_named_fields(*sides: Rows) -> None:
    """Raises if a column that a flag names is on neither side."""
    if all(side.lineage.sources and not side.lineage.met_users_code for side in sides):
        theirs, ours = (side.lineage.sources[0].absent for side in sides)
        for flag in theirs.keys() & ours.keys():
            raise UserError(theirs[flag])
