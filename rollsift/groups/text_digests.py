"""What the stages need of a prompt and a response, when the text itself stays in its file."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rollsift.data import arrow_types, columns, fields, group_facts, identity, keys, sizes
from rollsift.data.ledger import Outcome
from rollsift.groups.grouping import group_keys
from rollsift.media.responses import content_of, is_inline
from rollsift.settings.groups import GroupSettings

TEXTS = (columns.PROMPT, columns.RESPONSE)
_REMEMBERED = 1 << 21  # prompts; one that has been forgotten is only sent again


def can_be_digested(schema: pa.Schema) -> bool:
    prompt, response = (schema.field(name).type for name in TEXTS)
    return (arrow_types.is_text(response) or is_inline(response)) and (
        arrow_types.is_text(prompt) or arrow_types.is_messages(prompt)
    )


def is_left_empty(schema: pa.Schema, name: str) -> bool:
    """Whether a flag that names this column would find nothing in it."""
    empty = [*map(schema.field, TEXTS), pa.field(columns.ROLLOUT_ID, pa.null())]
    return bool(fields.find(empty, name))


class Digester:
    """Puts digests in place of the texts of one bundle's batches, which succeed or fail together.

    The two columns stay, empty, so that they keep their place and their names.
    """

    def __init__(self, settings: GroupSettings) -> None:
        self._settings = settings
        self._sent = np.zeros(_REMEMBERED, np.uint64)  # hashes, each in the slot that it names

    def __call__(self, batch: pa.RecordBatch) -> Outcome:
        prompts = identity.word_keys(batch[columns.PROMPT])
        groups = group_keys(batch, self._settings, prompts)
        digests = keys.digests_of(groups)
        batch = columns.put(batch, columns.GROUP_DIGEST, digests)
        if group_facts.has_steps(batch.schema):
            batch = columns.put(batch, columns.RESPONSE_HASH, _hashes(batch[columns.RESPONSE]))
        digests = digests if prompts.equals(groups) else keys.digests_of(prompts)
        batch = columns.put(batch, columns.PROMPT_DIGEST, digests)
        batch = columns.put(batch, columns.PROMPT_TEXT, self._unsent_prompts(batch))
        batch = columns.put(batch, columns.RESPONSE_BYTES, response_bytes(batch))
        for name in TEXTS:
            batch = columns.replace(batch, name, pa.nulls(batch.num_rows, batch[name].type))
        return Outcome(batch)

    def _unsent_prompts(self, batch: pa.RecordBatch) -> pa.Array:
        """Each prompt as text, in the first row of a group that has it. Grouping hands it on."""
        group, prompt = (
            keys.hashes_of(batch[name]) for name in (columns.GROUP_DIGEST, columns.PROMPT_DIGEST)
        )
        pairs = keys.mix(group) + prompt
        slots = pairs % _REMEMBERED
        firsts = np.flatnonzero(self._sent[slots] != pairs)
        firsts = firsts[keys.earlier_equals(pairs[firsts]) == 0]
        self._sent[slots] = pairs
        places = np.full(len(pairs), -1)
        places[firsts] = np.arange(len(firsts))
        texts = group_facts.prompts_as_text(batch[columns.PROMPT].take(firsts))
        return texts.take(pa.array(places, mask=places < 0))


def portions(bucket: pa.RecordBatch) -> list[pa.RecordBatch]:
    """Whole groups, few enough to fit in memory once every row has its prompt's text."""
    if columns.PROMPT_TEXT not in bucket.schema.names or not bucket.num_rows:
        return [bucket]
    group, distinct = keys.codes_of(bucket[columns.GROUP_DIGEST])
    lengths = pc.binary_length(bucket[columns.PROMPT_TEXT]).fill_null(0).to_numpy()
    longest = np.zeros(len(distinct), lengths.dtype)
    np.maximum.at(longest, group, lengths)
    portion = (np.bincount(group) * longest).cumsum() // sizes.BUCKET
    if portion[0] == portion[-1]:
        return [bucket]
    return [bucket.filter(portion[group] == number) for number in np.unique(portion)]


def response_hashes(batch: pa.RecordBatch, rows: np.ndarray) -> np.ndarray:
    if columns.RESPONSE_HASH in batch.schema.names:
        return batch[columns.RESPONSE_HASH].to_numpy()[rows]
    return _hashes(batch[columns.RESPONSE].take(rows))


def _hashes(responses: pa.Array) -> np.ndarray:
    return keys.hashes_of(keys.key_of(content_of(responses)))


def response_bytes(batch: pa.RecordBatch) -> pa.Array:
    content = content_of(batch[columns.RESPONSE])
    return pc.binary_length(content.cast(pa.binary()) if content.type == pa.null() else content)
