"""Reads the answers of failing groups as the maths grader does, which is slow to import."""

from collections import Counter
from collections.abc import Iterator
from itertools import islice
from typing import Any

import numpy as np
import pyarrow as pa

from rollsift.data import arrow_types, columns, keys
from rollsift.rewards.inputs import Inputs
from rollsift.rewards.maths import gold, plain
from rollsift.rewards.maths.votes import answer_key, vote_of
from rollsift.rewards.shortening import without_reasoning

_LONGEST_ANSWER = 100  # characters; this runs with no timeout
_AT_ONCE = 1024  # groups whose responses are held as Python's strings


def agreed_answers(
    batch: pa.RecordBatch, starts: np.ndarray, sizes: np.ndarray, least: float
) -> Iterator[tuple[int, int, str, int]]:
    """Yields the groups in which the share `least` give one answer that is not the gold.

    Each has its first row, its size, that answer, and how many gave it.
    """
    left = np.arange(len(starts))
    for share in (2, 1):  # half of a group's rollouts mostly show that it does not agree
        left = left[_most_agreeing(batch, starts[left], sizes[left], share) >= least * sizes[left]]
    for some in np.array_split(left, 1 + len(left) // _AT_ONCE):
        owner, place = arrow_types.places_of(sizes[some])
        said = iter(Inputs(batch, starts[some][owner] + place, None)["response"])
        firsts = Inputs(batch, starts[some], None)
        for at, (row, size) in enumerate(
            zip(starts[some].tolist(), sizes[some].tolist(), strict=True)
        ):
            agreed = _agreed(list(islice(said, size)), firsts["question"][at], least)
            if agreed and is_another(agreed[0], firsts["ground_truth"][at]):
                yield row, size, *agreed


def _most_agreeing(
    batch: pa.RecordBatch, starts: np.ndarray, sizes: np.ndarray, share: int
) -> np.ndarray:
    """Returns how many of each group can agree, by the plain numbers in one `share`-th of it.

    These are read a column at a time. Finding the other answers holds the GIL, and is far slower.
    """
    owner, place = arrow_types.places_of(sizes // share)
    names = [name for name in (columns.RESPONSE, columns.PROMPT) if name in batch.schema.names]
    rows = without_reasoning(batch.select(names).take(starts[owner] + place))
    numbers = plain.answers(rows[columns.RESPONSE], columns.optional(rows, columns.PROMPT))
    owner = owner[columns.to_mask(numbers.is_valid())]
    cells, votes = np.unique(
        owner << 32 | keys.codes_of(numbers.drop_null())[0], return_counts=True
    )
    most = np.zeros(len(sizes), np.int64)
    np.maximum.at(most, cells >> 32, votes)
    return sizes - np.bincount(owner, minlength=len(sizes)) + most


def _agreed(responses: list[str], question: str | None, least: float) -> tuple[str, int] | None:
    """Returns an answer, and how many gave it. Most groups are given up after a few."""
    votes, spelt = Counter[Any](), dict[Any, str]()
    for seen, response in enumerate(responses, 1):
        answer = vote_of(response, question)
        if answer and len(answer) <= _LONGEST_ANSWER:
            votes[key := answer_key(answer)] += 1
            spelt.setdefault(key, answer)
        if max(votes.values(), default=0) + len(responses) - seen < least * len(responses):
            return None
    ((key, agreeing),) = votes.most_common(1)
    return spelt[key], agreeing


def is_another(answer: str, stored: Any) -> bool:
    try:
        accepted = gold.accepted_answers(stored)
    except ValueError:
        return False
    are_answers = all(len(text) <= _LONGEST_ANSWER for text in accepted)  # and no tests
    return are_answers and answer_key(answer) not in map(answer_key, accepted)
