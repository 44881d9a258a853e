"""The `majority` reward, which needs no gold: TTRL's vote within each group."""

import contextlib
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

from rollsift.rewards.pool.protocol import Caller, Needs, Setup, Takes
from rollsift.rewards.results import OF_THE_REWARD
from rollsift.rewards.reward import CalledReward, source_of
from rollsift.settings.score import ScoreSettings


class Majority(CalledReward):
    """1 if a response's answer equals its group's commonest. In a tie, everyone gets 0."""

    is_pure, judges_answers = True, False

    def load(self, setup: Setup) -> Caller:
        return Caller(Needs(("response", "question", "group"), Takes.WHOLE_GROUPS), _score)

    def fingerprint(self, settings: ScoreSettings, code: Mapping[str, str]) -> Any:
        return source_of(self)


def _score(fields: dict[str, list[Any]]) -> list[Any]:
    from rollsift.rewards.maths.finding import vote_of

    answers = list(map(vote_of, fields["response"], fields["question"]))
    members, results = defaultdict(list), dict[int, Any]()
    for row, (group, size) in enumerate(fields["group"]):
        members[group, size].append(row)
    for (_, size), rows in members.items():
        if len(rows) < size:  # after a failed call, each rollout is tried alone
            error = ValueError("the vote of its group failed, as when an answer takes too long")
            results |= dict.fromkeys(rows, error)
            continue
        winners = commonest([answers[row] for row in rows])
        share = sum(answers[row] in winners for row in rows) / size
        about = {
            f"{OF_THE_REWARD}answer": next(iter(winners), None),
            f"{OF_THE_REWARD}share": share,
        }
        results |= {row: {"score": answers[row] in winners, **about} for row in rows}
    return [results[row] for row in range(len(answers))]


def commonest(answers: Sequence[str | None]) -> list[str]:
    """Its spellings, with the most frequent first. None in a tie."""
    counts, classes = Counter(filter(None, answers)), list[list[str]]()
    for answer in sorted(counts, key=lambda text: (-counts[text], len(text), text)):
        if same := next((each for each in classes if _are_equal(each[0], answer)), None):
            same.append(answer)
        else:
            classes.append([answer])
    votes = [sum(counts[answer] for answer in each) for each in classes]
    return classes[votes.index(max(votes))] if votes.count(max(votes, default=0)) == 1 else []


def _are_equal(one: str, other: str) -> bool:
    from rollsift.rewards.maths.comparing import Comparison
    from rollsift.rewards.maths.grader import is_right

    with contextlib.suppress(Exception):  # one answer on which SymPy raises must not cost the vote
        return is_right(one, other, Comparison()) or is_right(other, one, Comparison())
    return False
