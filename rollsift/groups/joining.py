"""Joins the prompts of a bucket to its rollouts."""

from collections.abc import Collection
from itertools import combinations

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rollsift.data import arrow_types, as_written, chat, columns, fields, identity, keys, schemas
from rollsift.data.ledger import Outcome, Sieve
from rollsift.data.reasons import Kind, Reason
from rollsift.data.statistics import Statistic
from rollsift.errors import UserError

TEMPLATE_KEY = columns.WORKING + "template_key"  # see curation/templated.py
TEMPLATES = Statistic[set[str]]("tokenizers through whose template prompts were joined", set)
_WORDS, _OPTIONS, _GOLD = "words", "options", "gold"
_NONE, AMBIGUOUS = -1, -2


def joins_by_id(prompts: pa.Schema, rollouts: pa.Schema) -> bool:
    """Decides between the prompt id and the text, and refuses sides that have neither in common."""
    if columns.PROMPT_ID in prompts.names and columns.PROMPT_ID in rollouts.names:
        return True
    if TEMPLATE_KEY in prompts.names:
        return False
    if columns.PROMPT not in prompts.names:
        raise UserError(f"the prompts have {fields.no_column(prompts, columns.PROMPT, 'the join')}")
    if columns.PROMPT not in rollouts.names:
        raise UserError(
            "the rollouts have no prompt, and the prompts no id, so there is nothing to join on. "
            "Name the id with --prompt_id_field. "
            f"The prompts' columns are: {', '.join(fields.input_names(prompts))}"
        )
    kinds = [side.field(columns.PROMPT).type for side in (prompts, rollouts)]
    theirs, ours = map(arrow_types.describe, kinds)
    # A text is the same prompt as a chat of that one turn.
    are_words = all(arrow_types.is_text(kind) or arrow_types.is_messages(kind) for kind in kinds)
    if pa.null() not in kinds and theirs != ours and not are_words:
        raise UserError(
            f"the prompt files hold {theirs} and the rollouts' prompts are {ours}, so none can "
            "match. Join on an id, with --prompt_id_field"
        )
    return False


def _check_untemplated(prompts: pa.Schema, rollouts: pa.RecordBatch) -> None:
    """Refuses chats beside their templated text, unless a tokenizer has given them a key."""
    if TEMPLATE_KEY in prompts.names or not needs_template(prompts, rollouts.schema):
        return
    if chat.is_templated(rollouts[columns.PROMPT]).any():
        raise UserError(
            "the prompt files hold messages and the rollouts' prompts are text that a template "
            "made, so none can match. Join on an id, with --prompt_id_field, or through the chat "
            "template, with the policy's --tokenizer"
        )


def needs_template(prompts: pa.Schema, rollouts: pa.Schema) -> bool:
    """Returns whether the prompts are chats, and the rollouts a trainer's dump of their text."""
    if columns.PROMPT not in prompts.names or columns.PROMPT not in rollouts.names:
        return False
    theirs, ours = (side.field(columns.PROMPT).type for side in (prompts, rollouts))
    return arrow_types.is_messages(theirs) and arrow_types.is_text(ours)


def join_keys(batch: pa.RecordBatch, by_id: bool) -> pa.Array:
    """Returns the key on which rows meet: with `by_id` the id, where a row has one."""
    if not by_id:
        return _word_keys(batch)
    ids = identity.prompt_ids(batch)
    key = keys.composite(batch.num_rows, [("id", ids)])
    return pc.if_else(ids.is_null(), _word_keys(batch), key) if ids.null_count else key


def _word_keys(batch: pa.RecordBatch) -> pa.Array:
    if TEMPLATE_KEY in batch.schema.names:
        return keys.key_of(batch[TEMPLATE_KEY])
    if columns.PROMPT not in batch.schema.names:  # `joins_by_id` has the words for that
        return keys.key_of(pa.nulls(batch.num_rows))
    return identity.stems_and_options(batch)[0]


def join(prompts: pa.RecordBatch, rollouts: pa.RecordBatch, by_id: bool) -> Outcome:
    """Gives each rollout its prompt's columns. The batches hold every row that has their keys."""
    if not by_id:
        _check_untemplated(prompts.schema, rollouts)
    prompts = prompts.take(np.argsort(prompts[columns.POSITION].to_numpy(), kind="stable"))
    offered, wanted = (join_keys(side, by_id) for side in (prompts, rollouts))
    by_path = not all(map(identity.holds_media_bytes, (prompts, rollouts)))
    by_words = by_id and all(columns.PROMPT in side.schema.names for side in (prompts, rollouts))
    theirs, ours = (_particulars(side, by_id, by_path, by_words) for side in (prompts, rollouts))
    apart = [(name, theirs[name]) for name in (_OPTIONS, _GOLD) if name in theirs]
    task = keys.composite(len(prompts), [*identity.parts_of(prompts), *apart])
    has_id = columns.to_mask(columns.optional(rollouts, columns.PROMPT_ID).is_valid()) & by_id
    chosen = np.full(len(rollouts), _NONE)
    for kind in np.unique(has_id).tolist():
        found = match(wanted, ours, offered, theirs, keys.codes_of(task)[0], by_id=kind)
        chosen[has_id == kind] = found[has_id == kind]

    is_joined = np.bincount(chosen[chosen >= 0], minlength=len(prompts)) > 0
    whole = pc.binary_join_element_wise(offered, task, pa.scalar(b"", task.type))
    first = pc.index_in(whole, whole, skip_nulls=True).fill_null(-1).to_numpy()
    prompt_sieve = Sieve(prompts, Kind.PROMPT)
    is_copy = (first >= 0) & (first != np.arange(len(first)))
    prompt_sieve.reject(is_copy & ~is_joined, Reason.DUPLICATE_PROMPT)
    prompt_sieve.reject(~is_joined, Reason.NO_ROLLOUTS)
    sieve = Sieve(rollouts)
    sieve.reject(chosen == AMBIGUOUS, Reason.AMBIGUOUS_PROMPT)
    has_its_words = columns.to_mask(pc.is_in(wanted, offered, skip_nulls=True))
    detail = "a prompt has its words, but other options, tools or media"
    sieve.reject((chosen < 0) & has_its_words, Reason.NO_PROMPT, detail)
    sieve.reject(chosen < 0, Reason.NO_PROMPT)

    outcome = sieve.outcome().after(prompt_sieve.outcome())
    outcome.kept = _with_prompt_columns(outcome.kept, prompts.take(chosen[chosen >= 0]), by_id)
    outcome.accounts.prompts_joined = int(is_joined.sum())
    return outcome


def _particulars(
    batch: pa.RecordBatch, by_id: bool, by_path: bool, by_words: bool
) -> dict[str, pa.Array]:
    """Returns digests of what tells apart the prompts of one key, null where a row does not say."""
    found: dict[str, pa.Array] = {}
    if by_words:
        found[_WORDS] = identity.word_keys(identity.prompts_of(batch))
    found |= {name: keys.key_of(values) for name, values in identity.parts_of(batch, by_path)}
    if not by_id and TEMPLATE_KEY not in batch.schema.names:
        found[_OPTIONS] = identity.stems_and_options(batch)[1]
        found = {name: key for name, key in found.items() if key.null_count < len(key)}
    found[_GOLD] = identity.gold_keys(batch)
    return {name: pc.if_else(key.is_null(), None, keys.ids_of(key)) for name, key in found.items()}


def match(
    wanted: pa.Array,
    ours: dict[str, pa.Array],
    offered: pa.Array,
    theirs: dict[str, pa.Array],
    task: np.ndarray,
    by_id: bool,
    hints: Collection[str] = (_GOLD,),
) -> np.ndarray:
    """Finds for each rollout the first prompt of its key that agrees in the most particulars.

    Without an id, a prompt that contradicts the rollout in more than `hints` is not its
    prompt. If the best prompts differ in their `task`, the rollout is ambiguous.
    """
    names = [name for name in ours if name in theirs]
    says = {name: columns.to_mask(ours[name].is_valid()) for name in names}
    chosen = np.full(len(wanted), _NONE)
    for agreed in (some for n in range(len(names), -1, -1) for some in combinations(names, n)):
        # A rollout that names a picture may still join a prompt that names none.
        strict = [name for name in names if name not in (*agreed, *hints) and not by_id]
        for silent in (some for n in range(len(strict) + 1) for some in combinations(strict, n)):
            is_open = [says[name] == (name in agreed + silent) for name in (*agreed, *strict)]
            rows = np.flatnonzero(np.all([chosen == _NONE, *is_open], axis=0))
            if not len(rows):
                continue
            fits = [offered.is_valid(), *(theirs[name].is_null() for name in silent)]
            places = np.flatnonzero(np.all(list(map(columns.to_mask, fits)), axis=0))
            key = keys.extend(offered, [(name, theirs[name]) for name in agreed]).take(places)
            sought = keys.extend(wanted, [(name, ours[name]) for name in agreed]).take(rows)
            first = pc.index_in(key, key).to_numpy()
            is_ambiguous = np.bincount(first, task[places] != task[places[first]], len(places)) > 0
            found = np.append(np.where(is_ambiguous, AMBIGUOUS, places), _NONE)
            chosen[rows] = found[pc.index_in(sought, key, skip_nulls=True).fill_null(-1).to_numpy()]
    return chosen


def _with_prompt_columns(
    rollouts: pa.RecordBatch, prompts: pa.RecordBatch, by_id: bool
) -> pa.RecordBatch:
    prompts = columns.without(prompts, columns.POSITION, columns.ITEM, columns.PROMPT_ID)
    # The column that both sides were joined on is the same on both, and comes through once.
    same = _id_column(rollouts.schema) & _id_column(prompts.schema) if by_id else {columns.PROMPT}
    if TEMPLATE_KEY in prompts.schema.names:
        same, rollouts = {TEMPLATE_KEY}, columns.without(rollouts, TEMPLATE_KEY)
    for name in (columns.SPLIT, columns.SPLIT_BY):
        if columns.is_ours(prompts.schema, name):  # "test" sorts before "train", and so wins
            own = columns.ours(rollouts, name).cast(pa.string())
            rollouts = columns.put(rollouts, name, pc.min_element_wise(own, prompts[name]))
            same.add(name)
    same |= (_set_columns(rollouts.schema) & _set_columns(prompts.schema)) - {columns.PROMPT}
    for field, values in zip(prompts.schema, prompts.columns, strict=True):
        if field.name in same or field.name.startswith(columns.MASKS):
            continue
        index = rollouts.schema.get_field_index(field.name)
        working = field.name.startswith(columns.WORKING)
        if index >= 0 and (working or field.name == columns.PROMPT):
            filled = _fill_gaps(rollouts.column(index), values, working)
            mine = rollouts.schema.field(index).with_type(filled.type)
            rollouts = rollouts.set_column(index, mine, filled)
        added = as_written.only(prompts, field.name)
        if index >= 0 and not working:
            taken = rollouts.schema.names + prompts.schema.names
            added = columns.renamed(added, {field.name: columns.free_name(field.name, taken)})
        for each in added.schema if index < 0 or not working else ():
            rollouts = rollouts.append_column(each, added[each.name])
    return rollouts


def _set_columns(schema: pa.Schema) -> set[str]:
    return {field.name for field in schema if columns.marked(field, columns.SET)}


def _id_column(schema: pa.Schema) -> set[str]:
    return {field.name for field in schema if columns.marked(field, columns.IS_ID)}


def _fill_gaps(own: pa.Array, other: pa.Array, in_any_form: bool) -> pa.Array:
    """Fills a rollout's missing values with its prompt's. Prompts must all have one form."""
    alike = own.type == pa.null() or arrow_types.describe(own.type) == arrow_types.describe(
        other.type
    )
    return schemas.coalesce([own, other]) if alike or in_any_form else own
