"""Puts the rollouts of a bucket into groups."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rollsift.data import columns, fields, identity, keys, positions
from rollsift.data.ledger import Outcome, Sieve
from rollsift.data.reasons import Reason
from rollsift.data.segments import Groups, Stats
from rollsift.data.sorting import order_by
from rollsift.data.statistics import Statistic
from rollsift.settings.groups import GroupSettings

_OWN_GOLD = columns.WORKING + "own_gold"  # of a prompt whose key has several golds
IDS_WITH_SEVERAL_TEXTS = Statistic("prompt ids with several texts", int)


def group_keys(
    batch: pa.RecordBatch, settings: GroupSettings, words: pa.Array | None = None
) -> pa.Array:
    """Returns the key that a group's rollouts share. Where their golds differ, that parts them."""
    if columns.GROUP_DIGEST in batch.schema.names:
        return batch[columns.GROUP_DIGEST]
    if settings.group_by:
        named = [_group_by(batch, name) for name in settings.group_by]
        return keys.composite(batch.num_rows, [(str(i), part) for i, part in enumerate(named)])
    ids = columns.optional(batch, columns.PROMPT_ID)
    ids = pa.nulls(len(ids)) if has_ids_of_requests(batch.schema) else ids
    key = by_id = keys.composite(batch.num_rows, [("id", ids)])
    if ids.null_count or not batch.num_rows:
        # Rollouts that lack an id are told apart by their prompts, not lumped together.
        key = identity.prompt_keys(batch, words)
        if ids.null_count < len(ids):
            key = pc.if_else(ids.is_null(), key, by_id)
    if columns.TASK in batch.schema.names:
        key = keys.extend(key, [("task", batch[columns.TASK])])
    gold = ("gold", columns.optional(batch, _OWN_GOLD))
    return keys.extend(key, [*fields.present(batch, "step"), gold])


def has_ids_of_requests(schema: pa.Schema) -> bool:
    """Whether each id joins one rollout to its request, and so cannot name a group."""
    has_ids = columns.PROMPT_ID in schema.names
    return has_ids and columns.marked(schema.field(columns.PROMPT_ID), columns.OF_A_REQUEST)


def _group_by(batch: pa.RecordBatch, name: str) -> pa.Array:
    values, path = fields.require(batch, name, "--group_by"), fields.find(batch.schema, name)
    is_prompt = path and path[0].removeprefix("input_") == columns.PROMPT and len(path) == 1
    return keys.ids_of(identity.word_keys(values)) if is_prompt else values


def _golds_that_part(batch: pa.RecordBatch, key: pa.Array) -> pa.Array:
    """Returns a digest of the gold where the row's key has several, and null elsewhere.

    A missing gold alone parts no group.
    """
    if columns.GROUND_TRUTH in batch.schema.names:
        golds, codes = identity.gold_keys(batch), keys.codes_of(key)[0]
        gold = np.where(columns.to_mask(golds.is_valid()), keys.codes_of(golds)[0], np.nan)
        stats = Stats(gold, codes, len(codes))
        if (differ := (stats.min < stats.max)[codes]).any():
            return pc.if_else(differ, keys.ids_of(golds), None)
    return pa.nulls(batch.num_rows, pa.string())


def _parted_by_gold(batch: pa.RecordBatch, key: pa.Array) -> pa.Array:
    """Adds the gold to each key that has several."""
    if (golds := _golds_that_part(batch, key)).null_count == len(golds):
        return key
    parted = keys.extend(keys.key_of(key), [("gold", golds)])
    return pc.if_else(golds.is_valid(), keys.digests_of(parted), keys.digests_of(key))


def with_golds_apart(prompts: pa.RecordBatch) -> pa.RecordBatch:
    """Gives prompts that differ only in their gold a key each. The batch holds all of a key."""
    golds = _golds_that_part(prompts, group_keys(prompts, GroupSettings()))
    return columns.put(prompts, _OWN_GOLD, golds)


def group_rollouts(batch: pa.RecordBatch, settings: GroupSettings, run_size: int) -> Outcome:
    """The batch must hold every rollout of its groups."""
    key = group_keys(batch, settings)
    codes, distinct = keys.codes_of(key if settings.group_by else _parted_by_gold(batch, key))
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
        words = identity.word_keys(identity.prompts_of(batch))
        outcome.statistics.add(IDS_WITH_SEVERAL_TEXTS, _count_varied(words, groups))
    return outcome


def _with_every_prompts_text(batch: pa.RecordBatch) -> pa.RecordBatch:
    texts, (codes, distinct) = batch[columns.PROMPT_TEXT], keys.codes_of(identity.prompts_of(batch))
    having = np.flatnonzero(columns.to_numpy(texts.is_valid()))
    source = np.zeros(len(distinct), int)
    source[codes[having[::-1]]] = having[::-1]
    rows = source[codes]
    rows[having] = having  # another group may have these words with other white space
    return columns.replace(batch, columns.PROMPT_TEXT, texts.take(rows))


def _count_varied(key: pa.Array, groups: Groups) -> int:
    """Counts the groups that hold more than one key."""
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
