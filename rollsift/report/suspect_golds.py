"""Groups that all fail and agree on one other answer, as they do where the gold is wrong."""

from collections import Counter
from collections.abc import Iterator
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from rollsift.data import arrow_types, columns, keys, verdicts
from rollsift.data.reasons import Kind
from rollsift.data.statistics import Earliest, Statistic, Statistics
from rollsift.report import excerpts, quotes
from rollsift.report.finished_run import FinishedRun
from rollsift.report.markup import Html, card, count, el, note, table
from rollsift.report.scored import Scored
from rollsift.rewards.inputs import Inputs, holds_media
from rollsift.rewards.maths import gold, plain
from rollsift.rewards.maths.votes import answer_key, vote_of
from rollsift.rewards.shortening import without_reasoning

_COUNT = Statistic("groups with a suspect gold", int)
_FIRST = Statistic("the first groups with a suspect gold", Earliest)
_LEAST_GROUP, _AGREEING, _SHOWN = 3, 0.8, 20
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


def record(statistics: Statistics, scored: Scored) -> None:
    batch, groups = scored.batch, scored.groups
    prompts, responses, golds = (
        columns.optional(batch, name)
        for name in (columns.PROMPT, columns.RESPONSE, columns.GROUND_TRUTH)
    )
    if len(batch) in (golds.null_count, responses.null_count) or holds_media(batch):
        return
    if arrow_types.is_token_ids(responses.type) or arrow_types.is_token_ids(prompts.type):
        return
    is_wrong = np.bincount(groups.of_row, verdicts.passed(batch) != 0) == 0
    wrong = np.flatnonzero(is_wrong & (groups.sizes >= _LEAST_GROUP))
    for share in (2, 1):  # half of a group's rollouts mostly show that it does not agree
        wrong = wrong[_may_agree(batch, groups.starts[wrong], groups.sizes[wrong], share)]
    chunks = np.array_split(wrong, 1 + len(wrong) // _AT_ONCE)
    found = [each for c in chunks for each in _suspects(batch, groups.starts[c], groups.sizes[c])]
    shown = [
        suspect._replace(
            prompt=excerpts.excerpt(prompts, row, quotes.SHORT),
            gold=excerpts.excerpt(golds, row, quotes.SHORT),
        )
        for suspect, row in sorted(found)[:_SHOWN]
    ]
    statistics.add(_COUNT, len(found)).add(_FIRST, Earliest(_SHOWN, shown))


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
    if total := run.statistics[_COUNT]:
        rows = (
            [
                (each.prompt, el("p.where", run.place(Kind.ROLLOUT, each.position))),
                *(each.gold, each.answer, f"{-each.minus_agreeing:,} of {each.size:,}"),
            ]
            for each in run.statistics[_FIRST].items
        )
        said = (
            f"In {count(total, 'group')}, every rollout fails and nearly all give one answer. "
            "The gold may be wrong, or the grader may not know that form of it."
        )
        yield card(
            "Suspect golds",
            note(said),
            table(("Prompt", "Gold", "They say", "Rollouts#"), rows),
            wide=True,
        )


def figures(run: FinishedRun) -> dict[str, Any]:
    if _COUNT not in run.statistics:
        return {}
    first = [
        {"at": run.place(Kind.ROLLOUT, s.position), "gold": s.gold, "answer": s.answer}
        | {"agreeing": -s.minus_agreeing, "size": s.size}
        for s in run.statistics[_FIRST].items
    ]
    return {"suspect_golds": {"groups": run.statistics[_COUNT], "first": first}}
