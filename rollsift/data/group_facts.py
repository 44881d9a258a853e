"""What a group's rollouts share: the prompt as text, its id, step, source, gold and side."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rollsift.data import arrow_types, chat, columns, fields, identity, messages
from rollsift.data.conversion import as_text, text_of
from rollsift.data.numeric import as_floats

STEP = "step"
_CARRIED = ("prompt_id", "data_source", "ground_truth")
FACTS = pa.schema(
    [
        (columns.PROMPT, pa.string()),
        (STEP, pa.int64()),
        *((n, pa.string()) for n in (*_CARRIED, columns.SPLIT, columns.UNTEMPLATED_PROMPT)),
    ]
)


def facts_of(batch: pa.RecordBatch, rows: np.ndarray) -> list[pa.Array]:
    """Returns the columns of `FACTS`, for the rows that stand for their groups."""
    carried = (columns.optional(batch, fields.CARRIED[name]).take(rows) for name in _CARRIED)
    return [
        prompts_as_text(columns.optional(batch, columns.PROMPT).take(rows)),
        steps_of(batch, rows),
        *(as_text(values).cast(pa.string()) for values in carried),
        columns.ours(batch, columns.SPLIT).take(rows).cast(pa.string()),
        _untemplated_questions(batch, rows),
    ]


def _untemplated_questions(batch: pa.RecordBatch, rows: np.ndarray) -> pa.Array:
    """Returns what the user asked before --prompt_template, with any options, or else null."""
    if not any(fields.find(batch.schema, name) for name in identity.UNTEMPLATED):
        return pa.nulls(len(rows), pa.string())
    firsts = columns.without(batch, columns.PROMPT, columns.BARE_PROMPT, columns.RESPONSE)
    firsts = firsts.take(rows).append_column(columns.PROMPT, pa.nulls(len(rows), pa.string()))
    asked = prompts_as_text(identity.questions(firsts))
    asked = pc.if_else(pc.equal(asked, ""), None, asked)
    listed = identity.options_of(firsts).take(
        pa.array(np.arange(len(rows)), mask=columns.to_mask(asked.is_null()))
    )
    return chat.all_with_options(asked, listed)


def has_steps(schema: pa.Schema) -> bool:
    return fields.find(schema, STEP) is not None


def steps_of(batch: pa.RecordBatch, rows: np.ndarray) -> pa.Array:
    """Returns the training step of these rows, or null where it is no whole number.

    Files may spell the column differently.
    """
    steps = np.full(len(rows), np.nan)
    for field in batch.schema:
        if fields.find([field], STEP):
            steps = np.fmin(steps, as_floats(batch[field.name].take(rows)))
    is_step = (np.floor(steps) == steps) & (np.abs(steps) < 2**53)
    return pa.array(np.where(is_step, steps, 0).astype(np.int64), mask=~is_step)


def prompts_as_text(prompts: pa.Array) -> pa.Array:
    """Returns the prompts as plain text.

    A chat's messages are parted by line ends, and token ids are JSON.
    """
    if prompts.null_count == len(prompts):
        return pa.nulls(len(prompts), pa.string())
    if not arrow_types.is_list(prompts.type) or arrow_types.is_token_ids(prompts.type):
        return as_text(prompts).cast(pa.string())
    if pa.types.is_struct(prompts.type.value_type):
        said = fields.reach(arrow_types.items_of(prompts), ("content",))
        if arrow_types.is_text(said.type):
            lengths = arrow_types.lengths_of(prompts)
            each = arrow_types.make_lists(said.cast(pa.string()).fill_null(""), lengths)
            return pc.binary_join(each, "\n")
    chats = messages.chats_of(prompts)
    return pa.array(
        (messages.all_words(c) if messages.is_chat(c) else text_of(c) for c in chats), pa.string()
    )
