"""Takes off the items of a benchmark the instruction that they share."""

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from rollsift.curation import words

_SHARED_BY = 0.05  # of a file's items; their common beginning or end is then an instruction
# What fewer share may be the setting of some questions, which mean nothing without it.
_MANY = 10
_LEAST_INSTRUCTION = 6  # words, for one that no punctuation sets off
_LONG_QUESTION, _LEAST_QUESTION = 8, 2

_Words = tuple[int, ...]


class Question(NamedTuple):
    """The words that are an item's own."""

    hashes: np.ndarray
    operators: np.ndarray


def questions_in(texts: pa.Array) -> Iterator[Question]:
    """One for each item of a file."""
    each, numbers = [], set()
    for said in map(words.Words, words.in_pieces(texts)):
        numbers.update(said.hashes[said.are_numbers].tolist())
        breaks = said.clauses[1]
        for start, end in zip(said.starts.tolist(), said.ends.tolist(), strict=True):
            each.append(
                (said.hashes[start:end], said.operators[start:end], breaks[start : end + 1])
            )
    distinct = list({tuple(hashes.tolist()) for hashes, _, _ in each})
    some = max(2, _SHARED_BY * len(distinct))
    by_many = _shared(distinct, max(some, min(_MANY, len(distinct))), numbers)
    tries = ((_shared(distinct, some, numbers), _LONG_QUESTION), (by_many, _LEAST_QUESTION))
    for hashes, operators, breaks in each:
        whole, own = tuple(hashes.tolist()), slice(None)
        for shared, least in tries:
            head, tail = shared[whole]
            start = _instruction(head, breaks, len(whole) - tail)
            end = len(whole) - _instruction(tail, breaks[::-1], len(whole) - head)
            if end - start >= least:
                own = slice(start, end)
                break
        yield Question(hashes[own], operators[own])


def _shared(items: list[_Words], least: float, numbers: set[int]) -> dict[_Words, tuple[int, int]]:
    """For each item, how many first and how many last words it has in common with so many."""
    heads, tails = (_heads([item[::step] for item in items], least, numbers) for step in (1, -1))
    return dict(zip(items, zip(heads, tails, strict=True), strict=True))


def _heads(items: list[_Words], least: float, numbers: set[int]) -> list[int]:
    lengths, alike, depth = [0] * len(items), [list(range(len(items)))], 0
    while alike:
        going_on = defaultdict(list)
        for branch, members in enumerate(alike):
            for member in members:
                lengths[member] = depth
                if depth < len(items[member]):
                    going_on[branch, items[member][depth]].append(member)
        depth += 1
        alike = [
            members
            for (_, word), members in going_on.items()
            if len(members) >= max(least, _MANY * (word in numbers))
        ]
    return lengths


def _instruction(shared: int, breaks: np.ndarray, until: int) -> int:
    """How many of the shared words to leave out. What is shared at the other end starts `until`."""
    set_off = int(np.flatnonzero(breaks[: shared + 1]).max(initial=0))
    runs_on = shared - set_off >= _LEAST_INSTRUCTION and until - shared >= _LONG_QUESTION
    return shared if runs_on else set_off
