"""What the stages need of a prompt and a response, when the text itself stays in its file."""

import pyarrow as pa
import pyarrow.compute as pc

from rollsift.data import arrow_types, columns, fields, keys
from rollsift.data.ledger import Outcome
from rollsift.groups.grouping import group_keys
from rollsift.settings.groups import GroupSettings

TEXTS = (columns.PROMPT, columns.RESPONSE)


def can_be_digested(schema: pa.Schema) -> bool:
    prompt, response = (schema.field(name).type for name in TEXTS)
    return arrow_types.is_text(response) and (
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
    digests = digests if prompts.equals(groups) else keys.digests_of(prompts)
    batch = columns.put(batch, columns.PROMPT_DIGEST, digests)
    batch = columns.put(batch, columns.RESPONSE_BYTES, pc.binary_length(batch[columns.RESPONSE]))
    for name in TEXTS:
        batch = columns.replace(batch, name, pa.nulls(batch.num_rows, batch[name].type))
    return Outcome(batch)
