"""The `majority` reward, which needs no gold: TTRL's vote within each group."""

from collections import defaultdict
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from rollsift.rewards.answers import graded
from rollsift.rewards.pool import effort
from rollsift.rewards.results import OF_THE_REWARD
from rollsift.rewards.reward import CalledReward, Caller, Needs, Setup, Takes, source_of
from rollsift.settings.score import ScoreSettings

if TYPE_CHECKING:
    import pyarrow as pa


class Majority(CalledReward):
    """Scores 1 if a response's answer equals its group's commonest. In a tie, everyone gets 0."""

    is_pure, judges_answers = True, False

    def load(self, setup: Setup) -> Caller:
        return Caller(Needs(("response", "question", "group"), Takes.WHOLE_GROUPS), _score)

    def skips_reasoning(self, settings: ScoreSettings) -> bool:
        return True

    def cut_down(self, batch: "pa.RecordBatch", settings: ScoreSettings) -> "pa.RecordBatch":
        from rollsift.rewards.maths import plain

        return plain.with_boxes_alone(batch)

    def fingerprint(self, settings: ScoreSettings, code: Mapping[str, str]) -> Any:
        return source_of(self)


def _score(fields: dict[str, list[Any]]) -> list[Any]:
    from rollsift.rewards.maths.votes import commonest, vote_of

    answers = list(map(effort.limited(vote_of, None), fields["response"], fields["question"]))
    members, results = defaultdict(list), dict[int, Any]()
    for row, (group, size) in enumerate(fields["group"]):
        members[group, size].append(row)
    for (_, size), rows in members.items():
        if len(rows) < size:  # after a failed call, each rollout is tried alone
            error = ValueError("the vote of its group failed")
            results |= dict.fromkeys(rows, error)
            continue
        winners = dict.fromkeys(commonest([answers[row] for row in rows]))
        share = sum(answers[row] in winners for row in rows) / size
        about = {
            f"{OF_THE_REWARD}answer": next(iter(winners), None),
            f"{OF_THE_REWARD}share": share,
        }
        results |= {row: graded(answers[row] in winners, answers[row]) | about for row in rows}
    return [results[row] for row in range(len(answers))]
