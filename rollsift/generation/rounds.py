"""DAPO's dynamic sampling: how many fresh prompts a round takes, and what came of each."""

import math
from typing import NamedTuple

import pyarrow as pa

from rollsift.data.ledger import Outcome
from rollsift.data.segments import Groups
from rollsift.data.tally import Count, Tally
from rollsift.groups.filtering import PLAINLY_ABSENT, check_metric_was_seen, filter_groups
from rollsift.settings.stages import FilterSettings

ROUND, _DRAWN, _PASSED = "round", "drawn in a round", "passed in a round"
_LARGEST_ROUND = 10  # times the target, so that a model that solves nothing has a bounded cost


class Round(NamedTuple):
    number: int
    prompts: int
    rollouts: int
    kept: int  # groups that passed the filters, also beyond the target


def next_size(rounds: list[Round], target: int, is_last: bool) -> int:
    lacking = target - sum(done.kept for done in rounds)
    if not rounds or lacking <= 0:
        return max(0, lacking)
    share = (target - lacking + 0.5) / (sum(done.prompts for done in rounds) + 0.5)
    # A shortfall only costs another round, unless there is none.
    margin = (2.0 if is_last else 0.5) * math.sqrt(lacking * (1 - share))
    return min(math.ceil((lacking + margin) / share), _LARGEST_ROUND * target)


def note_draw(number: int, prompts: int, last: int) -> Outcome:
    return Outcome(tally=Tally(facts={(_DRAWN, (number, prompts, last))}))


def count_passing(batch: pa.RecordBatch, settings: FilterSettings, number: int) -> Outcome:
    """Drops nothing: a std over the run, the exports and the report need every group."""
    filtered = filter_groups(batch, settings)
    tally = Tally(counts=filtered.tally.counts, facts=filtered.tally.facts)
    tally.figures[_PASSED, number] = len(Groups(filtered.kept))
    return Outcome(batch, tally=tally)


def check_metric(tally: Tally) -> None:
    """With a mistyped metric no group passes, and every round would be paid for."""
    if tally.counts[Count.GROUPS_WITHOUT_METRIC] >= PLAINLY_ABSENT:
        check_metric_was_seen(tally)


def rounds_so_far(tally: Tally, group_size: int) -> list[Round]:
    return [
        Round(number, prompts, prompts * group_size, tally.figures.get((_PASSED, number), 0))
        for number, prompts, _ in sorted(tally.all_of(_DRAWN))
    ]


def first_untried(tally: Tally) -> int:
    """A place in the order of the draw."""
    return max((last for _, _, last in tally.all_of(_DRAWN)), default=-1) + 1
