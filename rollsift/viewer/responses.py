"""Searches the responses of a run, and counts the matches at each step."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from math import inf
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from rollsift.data import arrow_types, columns, messages
from rollsift.data.conversion import as_text
from rollsift.data.group_facts import steps_of
from rollsift.viewer.every_rollout import UNREADABLE, EveryRollout, Part
from rollsift.viewer.query import Query

Step = int | None
_PARTS_IN_A_ROUND = 16
_NOT_WRITTEN = ("role", "type", "id")  # keys of a turn, or of a part of it


class Match(NamedTuple):
    """A rollout whose response matches."""

    id: str
    step: Step
    text: str


@dataclass
class Tally:
    """How many responses were searched at each step, and how many of them match."""

    searched: Counter[Step] = field(default_factory=Counter)
    matching: Counter[Step] = field(default_factory=Counter)

    def add(self, other: "Tally") -> None:
        self.searched += other.searched
        self.matching += other.matching


@dataclass
class Search:
    """One search, as far as it has come. It lists the matches `wanted` of those within `steps`."""

    query: Query
    wanted: range
    steps: tuple[float, float] = (-inf, inf)
    tally: Tally = field(default_factory=Tally)
    matches: list[Match] = field(default_factory=list)
    within: int = 0  # matches at those steps
    unsearched: list[str] = field(default_factory=list)  # the cause, for each such file
    is_of_kept_only: bool = False

    def takes(self, step: Step) -> bool:
        return self.steps == (-inf, inf) if step is None else self.steps[0] <= step <= self.steps[1]

    def count(self, tally: Tally) -> None:
        self.tally.add(tally)
        self.within += self._among(tally)

    def would_list(self, tally: Tally) -> bool:
        """Returns whether some of these matches are wanted, if they come next."""
        end = min(self.within + self._among(tally), self.wanted.stop)
        return max(self.within, self.wanted.start) < end

    def _among(self, tally: Tally) -> int:
        return sum(count for step, count in tally.matching.items() if self.takes(step))


class Responses:
    """Runs searches. It keeps the last few's tallies, so that a further page reads little."""

    def __init__(self, rollouts: EveryRollout) -> None:
        self._rollouts = rollouts
        self._tallies = lru_cache(8)(lambda patterns: dict[Part, Tally]())

    def advance(self, search: Search) -> Iterator[None]:
        """Carries out a search, and pauses after each batch."""
        if not self._rollouts.is_all_in_output:
            for part in _spread(self._rollouts.inputs):
                try:
                    yield from self._through(part, search)
                except UNREADABLE as error:
                    search.unsearched.append(str(error))
            if search.tally.searched:
                return
            search.is_of_kept_only = True
        for part in _spread(self._rollouts.output):
            yield from self._through(part, search)

    def _through(self, part: Part, search: Search) -> Iterator[None]:
        known = self._tallies(tuple(search.query.patterns))
        if part in known and not search.would_list(known[part]):
            search.count(known[part])
            return
        whole = Tally()
        for batch in part.batches(columns.RESPONSE, columns.RESPONSE_MESSAGES):
            texts, steps = _written(batch), steps_of(batch, np.arange(batch.num_rows))
            found = search.query.is_in(texts)
            tally = Tally(_counted(steps.filter(texts.is_valid())), _counted(steps.filter(found)))
            if search.would_list(tally):
                rows = np.flatnonzero(found)
                rows = rows[list(map(search.takes, steps.take(rows).to_pylist()))]
                first, end = search.wanted.start - search.within, search.wanted.stop - search.within
                rows = rows[max(first, 0) : end]
                facts = (values.take(rows).to_pylist() for values in (steps, texts))
                search.matches += map(Match, part.ids(batch.take(rows)), *facts)
            search.count(tally)
            whole.add(tally)
            yield
        known[part] = whole


def _spread(parts: Sequence[Part]) -> list[Part]:
    """Orders the parts from the last, in rounds that each span the run.

    Early and late matches then both come soon.
    """
    rounds = -(-len(parts) // _PARTS_IN_A_ROUND)
    return [part for first in range(rounds) for part in parts[::-1][first::rounds]]


def _counted(steps: pa.Array) -> Counter[Step]:
    return Counter({each["values"]: each["counts"] for each in steps.value_counts().to_pylist()})


def _written(batch: pa.RecordBatch) -> pa.Array:
    """Returns what the policy wrote, with its reasoning and its calls.

    Null where that is not text.
    """
    responses = columns.optional(batch, columns.RESPONSE)
    is_text = arrow_types.is_text(responses.type) or arrow_types.is_json(responses.type)
    texts = as_text(responses) if is_text else pa.nulls(len(responses), pa.string())
    for turns in (responses, columns.optional(batch, columns.RESPONSE_MESSAGES)):
        is_list = arrow_types.is_list(turns.type) and not arrow_types.is_token_ids(turns.type)
        if is_list or arrow_types.is_json(turns.type):
            each = zip(messages.chats_of(turns), texts.to_pylist(), strict=True)
            texts = pa.array(
                (
                    "\n".join(_texts_in(list(filter(messages.is_policys, chat))))
                    if messages.is_chat(chat)
                    else text
                    for chat, text in each
                ),
                pa.large_string(),
            )
    return texts


def _texts_in(value: Any) -> Iterator[str]:
    if isinstance(value, dict):
        value = [each for key, each in value.items() if key not in _NOT_WRITTEN]
    if isinstance(value, str):
        yield value
    for each in value if isinstance(value, list) else ():
        yield from _texts_in(each)
