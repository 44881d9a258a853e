"""Cuts the reasoning out of a column of responses, so that it is not hashed, sent or searched."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rollsift.data import columns, final_words
from rollsift.data.conversion import to_python
from rollsift.rewards.inputs import stored_text

_AT_ONCE = 256  # responses that are held as Python's strings


def has_tags(responses: pa.Array) -> np.ndarray:
    """Marks the responses that may hold reasoning or a tool's words."""
    found = np.zeros(len(responses), bool)
    for pattern in final_words.TAG_PATTERNS:
        if not found.all():
            found |= columns.to_mask(pc.match_substring_regex(responses, pattern))
    return found


def without_reasoning(batch: pa.RecordBatch) -> pa.RecordBatch:
    """Returns the rows with shorter responses, which have the same final words."""
    responses = stored_text(batch, "response")
    if responses is None or not (has_tags(responses[:1]).any() or has_tags(responses).any()):
        return batch
    short = [
        text and final_words.without_reasoning(text)
        for start in range(0, len(responses), _AT_ONCE)
        for text in to_python(responses[start : start + _AT_ONCE])
    ]
    return columns.replace(batch, columns.RESPONSE, pa.array(short, responses.type))
