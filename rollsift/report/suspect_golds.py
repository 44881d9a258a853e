"""Groups that all fail and agree on one other answer, as they do where the gold is wrong."""

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from rollsift.data import arrow_types, columns, keys
from rollsift.data.reasons import Kind
from rollsift.report import quotes
from rollsift.report.excerpts import SHORT, excerpt
from rollsift.report.finished_run import FinishedRun
from rollsift.report.markup import Html, card, count, el, note, table
from rollsift.report.tables import once
from rollsift.rewards.inputs import Inputs, holds_media
from rollsift.rewards.maths import gold, plain
from rollsift.rewards.maths.votes import answer_key, vote_of
from rollsift.rewards.shortening import without_reasoning

_AGREEING, _SHOWN = 0.8, 20
_LONGEST_ANSWER = 100  # characters; this runs with no timeout
_AT_ONCE = 1024  # groups whose responses are held as Python's strings


class Suspect(NamedTuple):
    """A group whose gold may be wrong. Those on which most rollouts agree sort first."""

    minus_agreeing: int
    position: int
    item: int
    size: int
    answer: str
    prompt: str = ""
    gold: str = ""


class Suspects(NamedTuple):
    """How many groups were found, and the first of them."""

    groups: int = 0
    first: Sequence[Suspect] = ()


@once
def _found(run: FinishedRun) -> Suspects:
    if not (failing := quotes.failing_groups(run)):
        return Suspects()
    batch = quotes.with_text(run, [id for _, ids in failing for id in ids])
    prompts, golds = batch[columns.PROMPT], batch[columns.GROUND_TRUTH]
    if holds_media(batch) or arrow_types.is_token_ids(prompts.type):
        return Suspects()
    sizes = np.array([len(ids) for _, ids in failing])
    starts, absent = arrow_types.starts_of(sizes), columns.to_mask(batch[columns.ITEM].is_null())
    wrong = np.flatnonzero(~np.logical_or.reduceat(absent, starts))
    for share in (2, 1):  # half of a group's rollouts mostly show that it does not agree
        wrong = wrong[_may_agree(batch, starts[wrong], sizes[wrong], share)]
    chunks = np.array_split(wrong, 1 + len(wrong) // _AT_ONCE)
    found = [each for some in chunks for each in _suspects(batch, starts[some], sizes[some])]
    first = [
        suspect._replace(prompt=excerpt(prompts, row, SHORT), gold=excerpt(golds, row, SHORT))
        for suspect, row in sorted(found)[:_SHOWN]
    ]
    return Suspects(len(found), first)


def _may_agree(
    batch: pa.RecordBatch, starts: np.ndarray, sizes: np.ndarray, share: int
) -> np.ndarray:
    """False for a group whose plain numbers differ too much, in one `share`-th of its rollouts.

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
    return sizes - np.bincount(owner, minlength=len(sizes)) + most >= _AGREEING * sizes


def _suspects(
    batch: pa.RecordBatch, starts: np.ndarray, sizes: np.ndarray
) -> Iterator[tuple[Suspect, int]]:
    """Each without its quotes, and with its group's first row."""
    owner, place = arrow_types.places_of(sizes)
    said = iter(Inputs(batch, starts[owner] + place, None)["response"])
    firsts = Inputs(batch, starts, None)
    for at, (row, size) in enumerate(zip(starts.tolist(), sizes.tolist(), strict=True)):
        agreed = _agreed(list(islice(said, size)), firsts["question"][at])
        if agreed and _is_another(agreed[0], firsts["ground_truth"][at]):
            position, item = (batch[n][row].as_py() for n in (columns.POSITION, columns.ITEM))
            yield Suspect(-agreed[1], position, item, size, agreed[0]), row


def _agreed(responses: list[str], question: str | None) -> tuple[str, int] | None:
    """An answer, and how many gave it. Most groups are given up after a few."""
    votes, spelt = Counter[Any](), dict[Any, str]()
    for seen, response in enumerate(responses, 1):
        answer = vote_of(response, question)
        if answer and len(answer) <= _LONGEST_ANSWER:
            votes[key := answer_key(answer)] += 1
            spelt.setdefault(key, answer)
        if max(votes.values(), default=0) + len(responses) - seen < _AGREEING * len(responses):
            return None
    ((key, agreeing),) = votes.most_common(1)
    return spelt[key], agreeing


def _is_another(answer: str, stored: Any) -> bool:
    try:
        accepted = gold.accepted_answers(stored)
    except ValueError:
        return False
    are_answers = all(len(text) <= _LONGEST_ANSWER for text in accepted)  # and no tests
    return are_answers and answer_key(answer) not in map(answer_key, accepted)


def draw(run: FinishedRun) -> Iterator[Html]:
    total, first = _found(run)
    if total:
        rows = (
            [
                (each.prompt, el("p.where", run.place(Kind.ROLLOUT, each.position))),
                *(each.gold, each.answer, f"{-each.minus_agreeing:,} of {each.size:,}"),
            ]
            for each in first
        )
        said = (
            f"In {count(total, 'group')}, every rollout fails and nearly all give one answer. "
            "The gold may be wrong, or the grader may not know that form of it."
        )
        said += " Only a sample of this input was looked at." * run.texts.is_sample
        yield card(
            "Suspect golds",
            note(said),
            table(("Prompt", "Gold", "They say", "Rollouts#"), rows),
            wide=True,
        )


def figures(run: FinishedRun) -> dict[str, Any]:
    if not quotes.has_golds(run):
        return {}
    first = [
        {"at": run.place(Kind.ROLLOUT, s.position), "gold": s.gold, "answer": s.answer}
        | {"agreeing": -s.minus_agreeing, "size": s.size}
        for s in _found(run).first
    ]
    found = {"groups": _found(run).groups, "is_sample": run.texts.is_sample, "first": first}
    return {"suspect_golds": found}
