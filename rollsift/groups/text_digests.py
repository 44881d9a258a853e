"""What the stages need of a prompt and a response, when the text itself stays in its file."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rollsift.data import arrow_types, columns, fields, group_facts, keys
from rollsift.data.ledger import Outcome
from rollsift.groups.grouping import group_keys, prompts_of
from rollsift.media.responses import content_of, is_inline
from rollsift.settings.groups import GroupSettings

TEXTS = (columns.PROMPT, columns.RESPONSE)
_TRIMMED_DIGEST = columns.WORKING + "trimmed_prompt_digest"


def can_be_digested(schema: pa.Schema) -> bool:
    prompt, response = (schema.field(name).type for name in TEXTS)
    return (arrow_types.is_text(response) or is_inline(response)) and (
        arrow_types.is_text(prompt) or arrow_types.is_messages(prompt)
    )


def is_left_empty(schema: pa.Schema, name: str) -> bool:
    """Whether a flag that names this column would find nothing in it."""
    empty = [*map(schema.field, TEXTS), pa.field(columns.ROLLOUT_ID, pa.null())]
    return bool(fields.find(empty, name))


def leave_text(batch: pa.RecordBatch, settings: GroupSettings) -> Outcome:
    """The two columns stay, empty, so that they keep their place and their names."""
    prompts, groups = keys.key_of(batch[columns.PROMPT]), group_keys(batch, settings)
    digests = keys.digests_of(groups)
    batch = columns.put(batch, columns.GROUP_DIGEST, digests)
    if group_facts.has_steps(batch.schema):
        hashes = response_hashes(batch, np.arange(batch.num_rows))
        batch = columns.put(batch, columns.RESPONSE_HASH, hashes)
    digests = digests if prompts.equals(groups) else keys.digests_of(prompts)
    batch = columns.put(batch, columns.PROMPT_DIGEST, digests)
    batch = columns.put(batch, columns.PROMPT_TEXT, _once_in_each_group(batch))
    if (bare := _trimmed(batch[columns.PROMPT])) is not None:
        digests = keys.digests_of(keys.key_of(bare))
    batch = columns.put(batch, _TRIMMED_DIGEST, digests)
    batch = columns.put(batch, columns.RESPONSE_BYTES, response_bytes(batch))
    for name in TEXTS:
        batch = columns.replace(batch, name, pa.nulls(batch.num_rows, batch[name].type))
    return Outcome(batch)


def _once_in_each_group(batch: pa.RecordBatch) -> pa.Array:
    """Each prompt as text, in the first row of a group that has it. The grouping hands it on."""
    group, prompt = (
        keys.codes_of(batch[name])[0].astype(np.int64)
        for name in (columns.GROUP_DIGEST, columns.PROMPT_DIGEST)
    )
    prompts, firsts = batch[columns.PROMPT], np.unique(group << 32 | prompt, return_index=True)[1]
    places = np.full(len(prompts), -1)
    places[firsts] = np.arange(len(firsts))
    return group_facts.prompts_as_text(prompts.take(firsts)).take(pa.array(places, mask=places < 0))


def response_hashes(batch: pa.RecordBatch, rows: np.ndarray) -> np.ndarray:
    if columns.RESPONSE_HASH in batch.schema.names:
        return batch[columns.RESPONSE_HASH].to_numpy()[rows]
    return keys.hashes_of(keys.key_of(content_of(batch[columns.RESPONSE].take(rows))))


def response_bytes(batch: pa.RecordBatch) -> pa.Array:
    content = content_of(batch[columns.RESPONSE])
    return pc.binary_length(content.cast(pa.binary()) if content.type == pa.null() else content)


def trimmed_prompts(batch: pa.RecordBatch, rows: np.ndarray) -> pa.Array:
    """As `prompts_of`, without the white space around a text, or around each message's."""
    if _TRIMMED_DIGEST in batch.schema.names:
        return batch[_TRIMMED_DIGEST].take(rows)
    prompts = prompts_of(batch).take(rows)
    return prompts if (bare := _trimmed(prompts)) is None else bare


def _trimmed(values: pa.Array) -> pa.Array | None:
    """None if there is nothing to trim."""
    if arrow_types.is_text(values.type):
        bare = pc.utf8_trim_whitespace(values)
        return None if pc.binary_length(bare).equals(pc.binary_length(values)) else bare
    if not arrow_types.is_messages(values.type):
        return None
    turns = values.flatten()
    parts = dict(zip(turns.type.names, turns.flatten(), strict=True))
    if "content" not in parts or (bare := _trimmed(parts["content"])) is None:
        return None
    parts["content"] = bare
    turns = pa.StructArray.from_arrays(list(parts.values()), list(parts), mask=turns.is_null())
    return arrow_types.make_lists(turns, arrow_types.lengths_of(values), values.is_null())
