"""Cuts the reasoning out of a column of responses, so that it is not hashed, sent or searched."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rollsift.data import columns, final_words
from rollsift.data.conversion import to_python
from rollsift.data.texts import matches, tails_of
from rollsift.rewards.inputs import stored_text

_AT_ONCE = 256  # responses that are held as Python's strings


def has_tags(responses: pa.Array) -> np.ndarray:
    """Marks the responses that may hold reasoning or a tool's words."""
    return matches(responses, *final_words.TAG_PATTERNS)


def without_reasoning(batch: pa.RecordBatch) -> pa.RecordBatch:
    """Returns the rows with shorter responses, which have the same final words.

    Most reasoning ends at </think>, and is cut a column at a time. The rest is read row by row.
    """
    responses = stored_text(batch, "response")
    if responses is None or not (has_tags(responses[:1]).any() or has_tags(responses).any()):
        return batch
    ends = pc.find_substring_regex(responses, final_words.THINK.closing).fill_null(-1).to_numpy()
    short = tails_of(responses, ends)
    is_left = (ends < 0) | matches(responses, final_words.MAY_BE_BARE)
    is_left |= matches(short, *final_words.TOOL_ENDINGS)
    if len(rows := np.flatnonzero(is_left)):
        others = [
            text and final_words.without_reasoning(text)
            for start in range(0, len(rows), _AT_ONCE)
            for text in to_python(responses.take(rows[start : start + _AT_ONCE]))
        ]
        short = pc.replace_with_mask(short, is_left, pa.array(others, responses.type))
    return columns.replace(batch, columns.RESPONSE, short)
