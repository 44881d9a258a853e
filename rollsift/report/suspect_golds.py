"""Groups that all fail and agree on one other answer, as they do where the gold is wrong."""

from collections import Counter
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from rollsift.data import arrow_types, columns
from rollsift.data.reasons import Kind
from rollsift.data.statistics import Earliest, Statistic, Statistics
from rollsift.groups import passing
from rollsift.report import quotes
from rollsift.report.excerpts import excerpt
from rollsift.report.finished_run import FinishedRun
from rollsift.report.markup import Html, card, count, el, note, table
from rollsift.report.scored import Scored
from rollsift.rewards.inputs import Inputs, holds_media
from rollsift.rewards.maths import exact, gold
from rollsift.rewards.maths.finding import vote_of
from rollsift.rewards.maths.notation import normalise

_COUNT = Statistic("groups with a suspect gold", int)
_FIRST = Statistic("the first groups with a suspect gold", Earliest)
_LEAST_GROUP, _AGREEING, _SHOWN = 3, 0.8, 20
_LONGEST_ANSWER = 100  # characters; this runs with no timeout


class Suspect(NamedTuple):
    """A group whose gold may be wrong. Those on which most rollouts agree sort first."""

    minus_agreeing: int
    position: int
    item: int
    size: int
    prompt: str
    gold: str
    answer: str


def record(statistics: Statistics, scored: Scored) -> None:
    batch, groups = scored.batch, scored.groups
    prompts, responses, golds = (
        columns.optional(batch, n) for n in (columns.PROMPT, columns.RESPONSE, columns.GROUND_TRUTH)
    )
    if len(batch) in (golds.null_count, responses.null_count) or holds_media(batch):
        return
    if arrow_types.is_token_ids(responses.type) or arrow_types.is_token_ids(prompts.type):
        return
    scores = passing.verdicts_of(batch, None).scores
    is_wrong = np.bincount(groups.of_row, ~(scores < passing.FULL_MARKS / 2), len(groups)) == 0
    is_wrong &= groups.sizes >= _LEAST_GROUP
    found = []
    for chunk in np.array_split(np.flatnonzero(is_wrong), 1 + int(is_wrong.sum()) // 1024):
        starts, sizes = groups.starts[chunk], groups.sizes[chunk]
        owner, place = arrow_types.places_of(sizes)
        said = Inputs(batch, starts[owner] + place, None)["response"]
        rows = Inputs(batch, starts, None)
        for at, (first, size) in enumerate(
            zip(arrow_types.starts_of(sizes).tolist(), sizes.tolist(), strict=True)
        ):
            agreed = _agreed(said[first : first + size], rows["question"][at])
            if agreed and _is_another(agreed[0], rows["ground_truth"][at]):
                row = int(starts[at])
                position, item = (batch[n][row].as_py() for n in (columns.POSITION, columns.ITEM))
                prompt, stored = (excerpt(each, row, quotes.SHORT) for each in (prompts, golds))
                answer, agreeing = agreed
                found.append(Suspect(-agreeing, position, item, size, prompt, stored, answer))
    statistics.add(_COUNT, len(found)).add(_FIRST, Earliest(_SHOWN, sorted(found)[:_SHOWN]))


def _agreed(responses: list[str], question: str | None) -> tuple[str, int] | None:
    """An answer, and how many gave it. Most groups are given up after a few."""
    votes, spelt = Counter[Any](), dict[Any, str]()
    for seen, response in enumerate(responses, 1):
        answer = vote_of(response, question)
        if answer and len(answer) <= _LONGEST_ANSWER:
            votes[key := _key(answer)] += 1
            spelt.setdefault(key, answer)
        if max(votes.values(), default=0) + len(responses) - seen < _AGREEING * len(responses):
            return None
    ((key, agreeing),) = votes.most_common(1)
    return spelt[key], agreeing


def _key(answer: str) -> Any:
    text = normalise(answer)
    value = None if "^" in text or "!" in text else exact.evaluate(text)
    return text.replace(" ", "") if value is None else frozenset(value.items())


def _is_another(answer: str, stored: Any) -> bool:
    try:
        accepted = gold.accepted_answers(stored)
    except ValueError:
        return False
    are_answers = all(len(text) <= _LONGEST_ANSWER for text in accepted)  # and no tests
    return are_answers and _key(answer) not in map(_key, accepted)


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
