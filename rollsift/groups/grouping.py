"""Puts the rollouts of a bucket into groups."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rollsift.data import arrow_types, columns, fields, keys, positions
from rollsift.data.ledger import Outcome, Sieve
from rollsift.data.reasons import Reason
from rollsift.data.segments import Groups
from rollsift.data.sorting import order_by
from rollsift.data.statistics import Statistic
from rollsift.settings.groups import GroupSettings

IDS_WITH_SEVERAL_TEXTS = Statistic("prompt ids with several texts", int)
GROUPS_WITH_SEVERAL_GOLDS = Statistic("groups with several golds", int)


def prompts_of(batch: pa.RecordBatch) -> pa.Array:
    """In the form in which they are compared."""
    for name in (columns.PROMPT_DIGEST, columns.BARE_PROMPT):
        if name in batch.schema.names:
            return batch[name]
    return fields.require(batch, columns.PROMPT, "grouping")


def group_keys(batch: pa.RecordBatch, settings: GroupSettings) -> pa.Array:
    if columns.GROUP_DIGEST in batch.schema.names:
        return batch[columns.GROUP_DIGEST]
    if settings.group_by:
        named = [fields.require(batch, name, "--group_by") for name in settings.group_by]
        return keys.composite(batch.num_rows, [(str(i), part) for i, part in enumerate(named)])
    ids = columns.optional(batch, columns.PROMPT_ID)
    key = by_id = keys.composite(batch.num_rows, [("id", ids)])
    if ids.null_count or not batch.num_rows:
        # Rollouts that lack an id are told apart by their prompts, not lumped together.
        key = keys.extend(keys.key_of(prompts_of(batch)), present(batch, *fields.MEDIA))
        if ids.null_count < len(ids):
            key = pc.if_else(ids.is_null(), key, by_id)
    if columns.TASK in batch.schema.names:
        key = keys.extend(key, [("task", batch[columns.TASK])])
    return keys.extend(key, present(batch, "step"))


def present(batch: pa.RecordBatch, *names: str) -> list[tuple[str, pa.Array]]:
    """Files may spell a name differently, and each then fills its own column."""
    # Generated images may be the response, under that name.
    others = [field for field in batch.schema if field.name != columns.RESPONSE]
    return [(name, batch[f.name]) for name in names for f in others if fields.find([f], name)]


def group_rollouts(batch: pa.RecordBatch, settings: GroupSettings, run_size: int) -> Outcome:
    """The batch must hold every rollout of its groups."""
    codes, distinct = keys.codes_of(group_keys(batch, settings))
    group_ids = keys.ids_of(distinct)
    # In the order of the output, so that no later wait has to move a row.
    rank = np.empty(len(distinct), np.int64)
    rank[order_by(keys.hashes_of(group_ids))] = np.arange(len(distinct))
    position, item = (batch[name].to_numpy() for name in (columns.POSITION, columns.ITEM))
    order = order_by(rank[codes], position, item)
    batch = positions.with_copies_numbered(columns.without(batch, columns.GROUP_DIGEST).take(order))
    # Where no stage reads the text, none reads these ids either, and the writer makes them anew.
    unread = columns.PROMPT_DIGEST in batch.schema.names
    ids = pa.nulls(batch.num_rows) if unread else positions.rollout_ids(batch)
    batch = columns.put(batch, columns.ROLLOUT_ID, ids)
    ids = group_ids.take(codes[order])
    batch = columns.put(batch, columns.GROUP_ID, ids, {columns.RUN_SIZE: str(run_size)})

    groups = Groups(batch)
    first = order[groups.starts][groups.of_row]
    sizes = groups.sizes[groups.of_row]
    if columns.PROMPT_TEXT in batch.schema.names:
        batch = _with_every_prompts_text(batch)
    batch = columns.put(batch, columns.GROUP_SIZE, sizes)
    batch = columns.put(batch, columns.FIRST_POSITION, position[first])
    batch = columns.put(batch, columns.FIRST_ITEM, item[first])

    sieve = Sieve(batch)
    if settings.group_size is not None:
        detail = pc.binary_join_element_wise("its size is", pa.array(sizes).cast(pa.string()), " ")
        sieve.reject(sizes != settings.group_size, Reason.WRONG_GROUP_SIZE, detail)
    outcome = sieve.outcome(groups)
    if columns.PROMPT_ID in batch.schema.names and not settings.group_by:
        outcome.statistics.add(IDS_WITH_SEVERAL_TEXTS, _count_varied(prompts_of(batch), groups))
    if columns.GROUND_TRUTH in batch.schema.names:
        golds = batch[columns.GROUND_TRUTH]
        outcome.statistics.add(GROUPS_WITH_SEVERAL_GOLDS, _count_varied(golds, groups))
    return outcome


def _with_every_prompts_text(batch: pa.RecordBatch) -> pa.RecordBatch:
    texts, (codes, distinct) = batch[columns.PROMPT_TEXT], keys.codes_of(prompts_of(batch))
    having = np.flatnonzero(columns.to_numpy(texts.is_valid()))
    source = np.zeros(len(distinct), int)
    source[codes[having]] = having
    return columns.replace(batch, columns.PROMPT_TEXT, texts.take(source[codes]))


def _count_varied(values: pa.Array, groups: Groups) -> int:
    """How many groups hold more than one value."""
    key = values if arrow_types.is_bytes(values.type) else keys.key_of(values)
    differs = columns.to_mask(pc.not_equal(key[1:], key[:-1]))
    same_group = groups.of_row[1:] == groups.of_row[:-1]
    return len(np.unique(groups.of_row[1:][differs & same_group]))


def group_hashes(batch: pa.RecordBatch) -> np.ndarray:
    """For each row, a hash that it shares with its group."""
    groups = Groups(batch)
    ids = keys.key_of(batch[columns.GROUP_ID].take(groups.starts))
    return keys.hashes_of(ids)[groups.of_row]


def with_digests(batch: pa.RecordBatch, settings: GroupSettings) -> pa.RecordBatch:
    """Each row's group as 16 bytes, which spares its bucket a second pass over the prompts."""
    if {columns.PROMPT_DIGEST, columns.GROUP_DIGEST} <= set(batch.schema.names):
        return batch  # they were made before the text was left behind
    made = keys.digests_of(group_keys(columns.without(batch, columns.GROUP_DIGEST), settings))
    return columns.put(batch, columns.GROUP_DIGEST, made)


def hashes_to_be(batch: pa.RecordBatch) -> np.ndarray:
    """The `group_hashes` that rows with digests will have, so that they stay where they are."""
    digests = batch[columns.GROUP_DIGEST]
    if columns.PROMPT_DIGEST in batch.schema.names:  # fetching the text scatters them in any case
        return keys.hashes_of(digests)
    return keys.hashes_of(keys.ids_of(digests))
