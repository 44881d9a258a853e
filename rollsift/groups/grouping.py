"""Puts the rollouts of a bucket into groups."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rollsift.data import arrow_types, columns, deferred, fields, identity, keys, positions
from rollsift.data.ledger import Outcome, Sieve
from rollsift.data.reasons import Reason
from rollsift.data.segments import Groups, Stats
from rollsift.data.sorting import order_by, reordered
from rollsift.data.statistics import Statistic
from rollsift.groups.policies import POOLED, pooled_policies
from rollsift.settings.groups import GroupSettings

_OWN_GOLD = columns.WORKING + "own_gold"  # of a prompt whose key has several golds
IDS_WITH_SEVERAL_TEXTS = Statistic("prompt ids with several texts", int)


def group_keys(
    batch: pa.RecordBatch, settings: GroupSettings, prompts: pa.Array | None = None
) -> pa.Array:
    """Returns the key that a group's rollouts share. Where their golds differ, that parts them.

    `prompts` are the rows' `prompt_keys`, if the caller has them already.
    """
    if settings.group_by:
        named = [_group_by(batch, name) for name in settings.group_by]
        return keys.composite(batch.num_rows, [(str(i), part) for i, part in enumerate(named)])
    ids = identity.prompt_ids(batch)
    ids = pa.nulls(len(ids)) if has_ids_of_requests(batch.schema) else ids
    key = by_id = keys.composite(batch.num_rows, [("id", ids)])
    if ids.null_count or not batch.num_rows:
        # Rollouts that lack an id are told apart by their prompts, not lumped together.
        key = identity.prompt_keys(batch) if prompts is None else prompts
        if ids.null_count < len(ids):
            key = pc.if_else(ids.is_null(), key, by_id)
    return keys.extend(key, _beside_prompt(batch))


def parts_beside_prompt(batch: pa.RecordBatch) -> identity.Parts:
    """Returns all that goes into `group_keys` by default, except the prompt."""
    return [("id", columns.optional(batch, columns.PROMPT_ID)), *_beside_prompt(batch)]


def _beside_prompt(batch: pa.RecordBatch) -> identity.Parts:
    task, gold = (columns.optional(batch, name) for name in (columns.TASK, _OWN_GOLD))
    return [("task", task), *fields.present(batch, "step"), ("gold", gold)]


def has_ids_of_requests(schema: pa.Schema) -> bool:
    """Returns whether each id joins one rollout to its request, and so cannot name a group."""
    has_ids = columns.PROMPT_ID in schema.names
    return has_ids and columns.marked(schema.field(columns.PROMPT_ID), columns.OF_A_REQUEST)


def _group_by(batch: pa.RecordBatch, name: str) -> pa.Array:
    values, path = fields.require(batch, name, "--group_by"), fields.find(batch.schema, name)
    is_prompt = path and path[0].removeprefix("input_") == columns.PROMPT and len(path) == 1
    return keys.ids_of(identity.word_keys(values)) if is_prompt else values


def _golds_that_part(batch: pa.RecordBatch, codes: np.ndarray) -> pa.Array:
    """Returns a digest of the gold where the rows with one code have several, and null elsewhere.

    A missing gold alone parts no group.
    """
    if columns.GROUND_TRUTH in batch.schema.names and not _have_one_gold_each(batch, codes):
        golds = identity.gold_keys(batch)
        gold = np.where(columns.to_mask(golds.is_valid()), keys.codes_of(golds)[0], np.nan)
        stats = Stats(gold, codes, len(codes))
        if (differ := (stats.min < stats.max)[codes]).any():
            return pc.if_else(differ, keys.ids_of(golds), None)
    return pa.nulls(batch.num_rows, pa.string())


def _have_one_gold_each(batch: pa.RecordBatch, codes: np.ndarray) -> bool:
    """Tells quickly whether all the rows of each code spell their gold alike, as is usual."""
    golds, any_row = keys.key_of(batch[columns.GROUND_TRUTH]), np.zeros(len(codes), np.int64)
    any_row[codes] = np.arange(len(codes))
    return golds.equals(golds.take(any_row[codes]))


def _parted_by_gold(batch: pa.RecordBatch, key: pa.Array) -> tuple[np.ndarray, pa.Array]:
    """Returns the `codes_of` the keys, after adding the gold to each key that has several."""
    codes, distinct = keys.codes_of(key)
    if (golds := _golds_that_part(batch, codes)).null_count == len(golds):
        return codes, distinct
    parted = keys.digests_of(keys.extend(keys.key_of(key), [("gold", golds)]))
    return keys.codes_of(pc.if_else(golds.is_valid(), parted, keys.digests_of(key)))


def with_golds_apart(prompts: pa.RecordBatch) -> pa.RecordBatch:
    """Gives prompts that differ only in their gold a key each. The batch holds all of a key."""
    golds = _golds_that_part(prompts, keys.codes_of(group_keys(prompts, GroupSettings()))[0])
    return columns.put(prompts, _OWN_GOLD, golds)


def group_rollouts(batch: pa.RecordBatch, settings: GroupSettings, run_size: int) -> Outcome:
    """Sorts rollouts into their groups, and gives them their ids.

    The batch must hold every rollout of its groups.
    """
    is_keyed = columns.GROUP_DIGEST in batch.schema.names
    key = batch[columns.GROUP_DIGEST] if is_keyed else group_keys(batch, settings)
    codes, distinct = keys.codes_of(key) if settings.group_by else _parted_by_gold(batch, key)
    group_ids = keys.ids_of(distinct)
    # In the order of the output, so that no later wait has to move a row.
    rank = np.empty(len(distinct), np.int64)
    rank[order_by(keys.hashes_of(group_ids))] = np.arange(len(distinct))
    position, item = (batch[name].to_numpy() for name in (columns.POSITION, columns.ITEM))
    order = order_by(rank[codes], position, item)
    batch = reordered([columns.without(batch, columns.GROUP_DIGEST)], order)
    batch = positions.with_copies_numbered(batch)
    # Where no stage reads the text, none reads these ids either, and the writer makes them anew.
    unread = len(deferred.deferred_in(batch.schema)) == len(deferred.TEXT)
    ids = pa.nulls(batch.num_rows) if unread else positions.rollout_ids(batch)
    batch = columns.put(batch, columns.ROLLOUT_ID, ids)
    ids = group_ids.take(codes[order])
    batch = columns.put(batch, columns.GROUP_ID, ids, {columns.RUN_SIZE: str(run_size)})

    groups = Groups(batch)
    first = order[groups.starts][groups.of_row]
    sizes = groups.sizes[groups.of_row]
    batch = columns.put(batch, columns.GROUP_SIZE, sizes)
    batch = columns.put(batch, columns.FIRST_POSITION, position[first])
    batch = columns.put(batch, columns.FIRST_ITEM, item[first])

    sieve = Sieve(batch)
    if settings.group_size is not None:
        detail = pc.binary_join_element_wise("its size is", pa.array(sizes).cast(pa.string()), " ")
        sieve.reject(sizes != settings.group_size, Reason.WRONG_GROUP_SIZE, detail)
    outcome = sieve.outcome(groups)
    outcome.statistics.add(POOLED, pooled_policies(batch, groups))
    if columns.PROMPT_ID in batch.schema.names and not settings.group_by:
        outcome.statistics.add(IDS_WITH_SEVERAL_TEXTS, _count_varied(batch, groups))
    return outcome


def _count_varied(batch: pa.RecordBatch, groups: Groups) -> int:
    """Counts the groups that hold more than one prompt."""
    prompts = columns.optional(batch, columns.PROMPT)
    is_text = arrow_types.is_text(prompts.type) and prompts.null_count < len(prompts)
    # Mostly a group's texts are equal as they are written, which is far quicker to tell.
    is_plain = is_text and not identity.parts_of(batch)
    if is_plain and np.isin(np.flatnonzero(columns.run_starts(prompts)), groups.starts).all():
        return 0
    key = identity.prompt_digests(batch)
    differs = columns.to_mask(pc.not_equal(key[1:], key[:-1]))
    same_group = groups.of_row[1:] == groups.of_row[:-1]
    return len(np.unique(groups.of_row[1:][differs & same_group]))


def group_hashes(batch: pa.RecordBatch) -> np.ndarray:
    """Returns, for each row, a hash that it shares with its group."""
    groups = Groups(batch)
    ids = keys.key_of(batch[columns.GROUP_ID].take(groups.starts))
    return keys.hashes_of(ids)[groups.of_row]


def partition_hashes(batch: pa.RecordBatch) -> np.ndarray:
    """Returns the `group_hashes` that rows with digests will have, so that they need not move."""
    digests = batch[columns.GROUP_DIGEST]
    if deferred.deferred_in(batch.schema):  # fetching the text scatters them in any case
        return keys.hashes_of(digests)
    return keys.hashes_of(keys.ids_of(digests))
