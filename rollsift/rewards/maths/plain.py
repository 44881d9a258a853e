"""Reads whole columns at once, where a response plainly ends on its answer.

A decimal number is graded here, if the gold is one. That is most of a GSM8K or AIME run. Any other
box is cut out for the grader. Each grade is the one that `grader.grade` gives, and whatever might
be read another way is left to it. Reasoning is such, unless `shortening` has cut it out.
"""

import re
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rollsift.data import arrow_types, columns
from rollsift.data.conversion import as_text
from rollsift.data.final_words import OPENINGS, THINK
from rollsift.data.texts import matches, sum_over_texts, tails_of
from rollsift.rewards.shortening import has_tags

_NUMBER = r"-?(?:0|[1-9][0-9]{0,14}|[1-9][0-9]{0,2}(?:,[0-9]{3}){1,4})(?:\.[0-9]{1,30})?"
_BOX = r"\\boxed\{"
_AFTER_BOX = r"\}(?:[ \n$.]|\\[\])])*"
# A pattern with one `$` for all its branches is matched backwards, and reads only a text's end.
_ENDING = (
    # After \boxed or \fbox, which end in d and x, the marker would be the box's content.
    rf"(?:(?:^(?:{THINK.closing})?|[!-ce-wy-~] *\n)\n*(?:A:|####) ?{_NUMBER}\.?[ \n]*"
    rf"|{_BOX}{_NUMBER}{_AFTER_BOX})$"
)
_OPENING = "|".join(map(re.escape, OPENINGS))

_CONTENT = ""  # of a box, with braces up to three deep
for _ in range(4):
    _CONTENT = rf"(?:[^\\{{}}\n]|\\.|\{{{_CONTENT}\}})*"
_LAST_BOX = rf"^{_BOX}(?P<content>{_CONTENT}){_AFTER_BOX}$"
_LONGEST_ENDING = 120  # bytes, all of which the grader sees when it looks for a second guess
# It may be a placeholder, or hold a marker, a hedge or a courtesy of its own.
_ODD_CONTENT = r"(?i)^(?:\\text)?[^a-z0-9]*$|answer|box|\bor\b|[a-z] [a-z]{2}|[^ -~]"


class _Doubts(NamedTuple):
    """Patterns that show that the grader may read an ending in another way."""

    of_words: tuple[str, ...]
    of_prompts: str  # whose copy in a response is not the policy's own answer


_HEDGES = (rf" or[^\n]*{_BOX}", "</answer>")
_LEADS_TO_AN_ANSWER = r"(?:A:|####|\\boxed\{?| or)\s*$"
_OF_A_NUMBER = _Doubts(
    (rf"\\(?:boxed|fbox|framebox)(?s:.*){_BOX}", *_HEDGES),
    rf"(?:A:|####|{_BOX}) ?-?[0-9]|{_LEADS_TO_AN_ANSWER}",
)
_OF_A_BOX = _Doubts((rf"\}}[ ,;$]*{_BOX}", *_HEDGES), rf"{_BOX}[^}}]|{_LEADS_TO_AN_ANSWER}")


def as_stored(batch: pa.RecordBatch) -> list[pa.Array] | None:
    """Returns the responses, the golds and the prompts, unless a call would be given others."""
    names = (columns.RESPONSE, columns.GROUND_TRUTH)
    if any(columns.is_ours(batch.schema, columns.GIVEN + name) for name in names):
        return None
    return [columns.optional(batch, name) for name in (*names, columns.PROMPT)]


def grades(
    responses: pa.Array, golds: pa.Array, prompts: pa.Array | None = None
) -> tuple[np.ndarray, pa.Array | None]:
    """Returns the scores, with NaN for the rows that are not plain, and the answers as written."""
    golds = golds.cast(pa.string()) if pa.types.is_integer(golds.type) else golds
    if not arrow_types.is_text(golds.type):
        return np.full(len(responses), np.nan), None
    said = _as_written(responses, prompts)
    is_plain = columns.to_mask(said.is_valid()) & matches(golds, f"^{_NUMBER}$")
    is_right = columns.to_mask(pc.equal(_shortest(said), _shortest(golds)))
    return np.where(is_plain, is_right, np.nan), said


def answers(responses: pa.Array, prompts: pa.Array | None = None) -> pa.Array:
    """Returns each response's number in its one spelling, or null if the row is not plain."""
    return _shortest(_as_written(responses, prompts))


def with_boxes_alone(batch: pa.RecordBatch) -> pa.RecordBatch:
    """Cuts each response that plainly ends on its only box down to that, which grades the same.

    A group's rollouts give few answers between them, so most of their calls become equal.
    """
    if not (given := as_stored(batch)) or not arrow_types.is_text(given[0].type):
        return batch
    responses, golds, prompts = given
    starts = pc.find_substring_regex(responses, "box").fill_null(0).to_numpy() - 1
    is_near = arrow_types.bytes_in(responses) - starts <= _LONGEST_ENDING
    endings = tails_of(responses, np.where(is_near, starts, -1))
    (contents,) = pc.extract_regex(endings, _LAST_BOX).flatten()
    is_plain = columns.to_mask(contents.is_valid()) & ~matches(contents, _ODD_CONTENT)
    is_plain &= ~matches(endings, r"(?:\s+\S+){4}")  # so many words may be a copy of the prompt
    is_plain &= ~matches(as_text(golds), "box")  # it may restate the whole ending
    is_plain = _beyond_doubt(responses, prompts, is_plain, _OF_A_BOX)[0]
    parts = (pa.scalar(part, contents.type) for part in (THINK.closing + r"\boxed{", "}", ""))
    boxes = pc.binary_join_element_wise(next(parts), contents, *parts)
    return columns.replace(batch, columns.RESPONSE, pc.if_else(is_plain, boxes, responses))


def _as_written(responses: pa.Array, prompts: pa.Array | None) -> pa.Array:
    if not arrow_types.is_text(responses.type):
        return pa.nulls(len(responses), pa.string())
    is_plain, texts = _beyond_doubt(responses, prompts, matches(responses, _ENDING), _OF_A_NUMBER)
    (numbers,) = pc.extract_regex(texts, "(?P<last>-?[0-9](?:[,.]?[0-9])*)[^0-9]*$").flatten()
    return pc.if_else(is_plain, numbers.cast(pa.string()), None)


def _beyond_doubt(
    responses: pa.Array, prompts: pa.Array | None, ends_plainly: np.ndarray, doubts: _Doubts
) -> tuple[np.ndarray, pa.Array]:
    """Marks the responses that end plainly, and in which nothing earlier bears on that ending.

    It also returns the final words of all that end plainly, and null for the others.
    """
    is_closed = columns.to_mask(pc.starts_with(responses, THINK.closing))
    texts = responses
    if is_closed.any() or not ends_plainly.all():  # the patterns pass over a null
        texts = tails_of(responses, np.where(ends_plainly, is_closed * len(THINK.closing), -1))
    is_plain = ends_plainly & ~has_tags(texts) & ~matches(texts, *doubts.of_words)
    if prompts is not None:
        is_plain &= ~_may_say(prompts, doubts.of_prompts)
        is_plain &= is_closed | ~_may_say(prompts, rf"(?:{_OPENING})[^!-~]*$")
    return is_plain, texts


def _may_say(prompts: pa.Array, pattern: str) -> np.ndarray:
    """Marks the prompts that match in any turn, and those that only a tokenizer can read."""
    if arrow_types.is_token_ids(prompts.type):
        return np.ones(len(prompts), bool)
    if not arrow_types.is_text(prompts.type):
        return sum_over_texts(prompts, lambda texts: matches(texts, pattern).astype(np.int64)) > 0
    runs = pc.run_end_encode(prompts)  # a group's rows are adjacent, and share their prompt
    return matches(runs.values, pattern).repeat(np.diff(runs.run_ends.to_numpy(), prepend=0))


def _shortest(numbers: pa.Array) -> pa.Array:
    """Returns the one spelling of each value."""
    numbers = pc.replace_substring(numbers.cast(pa.string()), ",", "")
    trimmed = pc.ascii_rtrim(pc.ascii_rtrim(numbers, "0"), ".")
    numbers = pc.if_else(pc.match_substring(numbers, "."), trimmed, numbers)
    return pc.if_else(pc.equal(numbers, "-0"), "0", numbers)
