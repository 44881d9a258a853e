"""Grades whole columns at once, where a response ends on a decimal number and the gold is one.

That is most of a GSM8K or AIME run. Each grade is the one that `grader.grade` gives, and whatever
might be read another way is left to it. Reasoning is such, unless `shortening` has cut it out.
"""

import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rollsift.data import arrow_types, columns
from rollsift.data.final_words import OPENINGS, THINK
from rollsift.rewards.shortening import has_tags

_NUMBER = r"-?(?:0|[1-9][0-9]{0,14}|[1-9][0-9]{0,2}(?:,[0-9]{3}){1,4})(?:\.[0-9]{1,30})?"
_BOX = r"\\boxed\{"
_AFTER_BOX = r"\}(?:[ \n$.]|\\[\])])*"
# A pattern with one `$` for all its branches is matched backwards, and reads only a text's end.
_ENDING = (
    # After \boxed or \fbox, which end in d and x, the marker would be the box's content.
    rf"(?:(?:^|[!-ce-wy-~] *\n)\n*(?:A:|####) ?{_NUMBER}\.?[ \n]*"
    rf"|{_BOX}{_NUMBER}{_AFTER_BOX})$"
)
_DOUBTS = (
    rf"\\(?:boxed|fbox|framebox)(?s:.*){_BOX}",
    rf" or[^\n]*{_BOX}{_NUMBER}{_AFTER_BOX}$",
)
_OPENING = "|".join(map(re.escape, OPENINGS))
_ANSWER_TO_COPY = r"(?:A:|####|\\boxed\{) ?-?[0-9]|(?:A:|####|\\boxed\{?| or)\s*$"


def grades(
    responses: pa.Array, golds: pa.Array, prompts: pa.Array | None = None
) -> tuple[np.ndarray, pa.Array | None]:
    """Returns the scores, with NaN for the rows that are not plain, and the answers as written."""
    golds = golds.cast(pa.string()) if pa.types.is_integer(golds.type) else golds
    if not arrow_types.is_text(golds.type):
        return np.full(len(responses), np.nan), None
    said = _as_written(responses, prompts)
    is_plain = columns.to_mask(said.is_valid()) & _matches(golds, f"^{_NUMBER}$")
    is_right = columns.to_mask(pc.equal(_shortest(said), _shortest(golds)))
    return np.where(is_plain, is_right, np.nan), said


def answers(responses: pa.Array, prompts: pa.Array | None = None) -> pa.Array:
    """Returns each response's number in its one spelling, or null if the row is not plain."""
    return _shortest(_as_written(responses, prompts))


def _as_written(responses: pa.Array, prompts: pa.Array | None) -> pa.Array:
    if not arrow_types.is_text(responses.type):
        return pa.nulls(len(responses), pa.string())
    is_closed = columns.to_mask(pc.starts_with(responses, THINK.closing))
    texts = responses
    if is_closed.any():
        texts = pc.if_else(
            is_closed, pc.utf8_replace_slice(texts, 0, len(THINK.closing), ""), texts
        )
    is_plain = _matches(texts, _ENDING)
    if not is_plain.all():  # the other patterns read the whole text, but pass over a null
        texts = pc.if_else(is_plain, texts, None)
    is_plain &= ~has_tags(texts)
    for doubt in _DOUBTS:
        is_plain &= ~_matches(texts, doubt)
    if prompts is not None and arrow_types.is_text(prompts.type):
        runs = pc.run_end_encode(prompts)  # a group's rows are adjacent, and share their prompt
        lengths = np.diff(runs.run_ends.to_numpy(), prepend=0)
        is_plain &= ~_matches(runs.values, _ANSWER_TO_COPY).repeat(lengths)
        if (is_open := _matches(runs.values, rf"(?:{_OPENING})\s*$")).any():
            is_plain &= ~is_open.repeat(lengths) | is_closed
    elif prompts is not None:  # for chats, one doubt leaves them all to the grader
        for _, leaf in arrow_types.leaves(prompts):
            leaf = leaf.storage if arrow_types.is_json(leaf.type) else leaf
            if arrow_types.is_text(leaf.type):
                is_plain &= not _matches(leaf, f"{_OPENING}|{_ANSWER_TO_COPY}").any()
    (numbers,) = pc.extract_regex(texts, "(?P<last>-?[0-9](?:[,.]?[0-9])*)[^0-9]*$").flatten()
    return pc.if_else(is_plain, numbers.cast(pa.string()), None)


def _shortest(numbers: pa.Array) -> pa.Array:
    """Returns the one spelling of each value."""
    numbers = pc.replace_substring(numbers.cast(pa.string()), ",", "")
    trimmed = pc.ascii_rtrim(pc.ascii_rtrim(numbers, "0"), ".")
    numbers = pc.if_else(pc.match_substring(numbers, "."), trimmed, numbers)
    return pc.if_else(pc.equal(numbers, "-0"), "0", numbers)


def _matches(texts: pa.Array, pattern: str) -> np.ndarray:
    return columns.to_mask(pc.match_substring_regex(texts, pattern))
