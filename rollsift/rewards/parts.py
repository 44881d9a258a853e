"""The named scores of a reward that returns several, each as a reward of its own."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from rollsift.data.numeric import as_floats
from rollsift.data.reasons import Reason
from rollsift.rewards.results import LARGEST_SCORE, Failure
from rollsift.rewards.reward import CalledReward, Reward
from rollsift.rewards.scores import RewardScores
from rollsift.settings.flags import check


class Part(NamedTuple):
    """One named score. It is in its reward's score already, and so adds nothing to the sum."""

    name: str
    weight: float  # within its reward
    values: np.ndarray


def take_parts(
    scored: Sequence[tuple[Reward, RewardScores]], weights: Mapping[str, float]
) -> dict[str, list[Part]]:
    """Returns the named scores, by their reward's name.

    Where `weights` name some, that reward's score becomes their sum.
    """
    rewards = [reward.name for reward, _ in scored]
    several = sum(not reward.is_penalty for reward, _ in scored) > 1
    found, unused, offered = {}, weights.keys() - set(rewards), list(rewards)
    for reward, scores in scored:
        prefix = f"{reward.name}_"
        names = {
            key: name
            for key in scores.entries
            for name in (key, prefix + key)
            if name in weights.keys() - set(rewards)
        }
        chosen = {key: weights[name] for key, name in names.items()}
        unused -= set(names.values())
        offered += sorted(scores.entries)
        parts = []
        for key, weight in sorted(
            (dict.fromkeys(scores.parts, 0.0) | chosen if chosen else scores.parts).items()
        ):
            values = as_floats(scores.entries.pop(key)).copy()
            for row in np.flatnonzero(np.abs(values) > LARGEST_SCORE).tolist():
                if chosen.get(key):
                    said = f"its {key} is not a score"
                    scores.failures.setdefault(row, Failure(Reason.REWARD_INVALID, said, said))
                values[row] = np.nan
            is_taken = several or key in (*rewards, "status")
            parts.append(Part(prefix * is_taken + key, weight, values))
        if chosen:
            weighted = np.array(
                [part.weight * part.values for part in parts if part.weight] or [scores.values * 0]
            )
            scores.values = np.where(np.isnan(weighted).all(0), np.nan, np.nansum(weighted, 0))
            scores.values[list(scores.failures)] = np.nan
        found[reward.name] = parts
    called = [scores for reward, scores in scored if isinstance(reward, CalledReward)]
    check(
        not unused or any(len(scores.failures) == len(scores.values) for scores in called),
        f"--reward_weights names {', '.join(sorted(unused))}, and the rewards and their named "
        f"scores are: {', '.join(offered)}",
    )
    return found
