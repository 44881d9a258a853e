"""Cuts the reasoning out of a column of responses, so that it is not hashed, sent or searched."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rollsift.data import columns, final_words
from rollsift.data.conversion import to_python
from rollsift.data.texts import matches, tails_of
from rollsift.rewards.inputs import stored_text

_AT_ONCE = 256  # responses that are held as Python's strings
_FEW = 32  # responses, which take less time one by one than the patterns take to compile


def has_tags(responses: pa.Array) -> np.ndarray:
    """Marks the responses that may hold reasoning or a tool's words."""
    return matches(responses, *final_words.TAG_PATTERNS)


def without_reasoning(batch: pa.RecordBatch) -> pa.RecordBatch:
    """Returns the rows with shorter responses, which have the same final words.

    A response is cut the same in any batch, since its saved score is found by what is left.
    """
    responses = stored_text(batch, "response")
    if responses is None or not (has_tags(responses[:1]).any() or has_tags(responses).any()):
        return batch
    cut = _one_by_one if len(responses) < _FEW else _at_the_usual_closing
    return columns.replace(batch, columns.RESPONSE, cut(responses))


def _at_the_usual_closing(responses: pa.Array) -> pa.Array:
    """Cuts a whole column at </think>, and reads the responses for which that will not do."""
    closing = final_words.THINK.closing
    starts = pc.find_substring_regex(responses, closing).fill_null(-1).to_numpy()
    tails = tails_of(responses, np.where(starts < 0, -1, starts + len(closing)))
    is_left = (starts < 0) | matches(responses, final_words.MAY_BE_BARE)
    is_left |= matches(tails, *final_words.NOT_THE_END)
    short = tails_of(responses, starts)
    if not is_left.any():
        return short
    return pc.replace_with_mask(short, is_left, _one_by_one(responses.filter(is_left)))


def _one_by_one(responses: pa.Array) -> pa.Array:
    short = [
        text and final_words.without_reasoning(text)
        for start in range(0, len(responses), _AT_ONCE)
        for text in to_python(responses[start : start + _AT_ONCE])
    ]
    return pa.array(short, responses.type)
