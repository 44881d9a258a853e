"""Adds up a batch's rewards, and rejects the rollouts that failed."""

import json

import numpy as np
import pyarrow as pa

from rollsift.data import arrow_types, columns, segments
from rollsift.data.claims import claim_of_name
from rollsift.data.ledger import Outcome, Sieve
from rollsift.data.reasons import Reason
from rollsift.rewards import figures, media_options
from rollsift.rewards.budget import BUDGET
from rollsift.rewards.carrying import with_entries
from rollsift.rewards.parts import take_parts
from rollsift.rewards.reward import CalledReward, Reward
from rollsift.rewards.scores import RewardScores
from rollsift.settings.score import ScoreSettings

Scored = list[tuple[Reward, RewardScores]]


def combine(batch: pa.RecordBatch, scored: Scored, settings: ScoreSettings) -> Outcome:
    rejects, parts = settings.on_failure == "reject", take_parts(scored, settings.named_weights())
    # A rollout's status is the failure of the first of its rewards that had one.
    status, detail = np.empty((2, batch.num_rows), object)
    failed = np.zeros(batch.num_rows, bool)
    for reward, scores in reversed(scored):
        for row, failure in scores.failures.items():
            status[row], detail[row] = str(failure.reason), f"{reward.name}: {failure.detail}"
        failed[list(scores.failures)] = True
        if not rejects:
            for values in (scores.values, *(part.values for part in parts[reward.name])):
                values[list(scores.failures)] = settings.on_failure
    weighted = np.array([reward.weight * scores.values for reward, scores in scored])
    unpenalised = weighted[[not reward.is_penalty for reward, _ in scored]]
    applies = ~np.isnan(unpenalised).all(axis=0)
    total = np.where(applies & ~(failed & rejects), np.nansum(weighted, axis=0), np.nan)

    batch = columns.put(batch, columns.REWARD, total)
    if len(unpenalised) < len(weighted):
        batch = columns.put(batch, columns.UNPENALISED, np.nansum(unpenalised, axis=0))
    for index, (reward, scores) in enumerate(scored):
        marks = {columns.WEIGHT: repr(float(reward.weight)), columns.CLAIM: reward.claim.name}
        if isinstance(reward, CalledReward):
            marks[columns.CALLED] = ""
        batch = columns.put(batch, columns.reward_column(reward.name), scores.values, marks)
        for part in parts[reward.name]:
            marks = marks | {
                columns.WEIGHT: "0",
                columns.CLAIM: claim_of_name(part.name.removeprefix(f"{reward.name}_")).name,
                columns.PART: json.dumps([reward.name, part.weight]),
            }
            batch = columns.put(batch, columns.reward_column(part.name), part.values, marks)
        if root := media_options.root_of(reward.kwargs):
            batch = columns.put(batch, columns.MEDIA_ROOT, pa.repeat(root, batch.num_rows))
        batch = with_entries(batch, reward.name, scores)
        if reward.is_vector:
            others = np.nansum(np.delete(weighted, index, axis=0), axis=0)
            batch = columns.put(
                batch, columns.REWARD_VECTOR, _vectors(reward, scores, others, total)
            )
    if not rejects:
        batch = columns.put(
            batch, columns.REWARD_STATUS, pa.array(status, pa.string()).fill_null("ok")
        )

    sieve = Sieve(batch)
    if rejects and failed.any():
        details = pa.array(detail, pa.string())
        for reason in set(status[failed]):
            sieve.reject(status == reason, Reason(reason), details)
    sieve.reject(~applies, Reason.REWARD_INVALID, "no reward applies to it")
    outcome = sieve.outcome(segments.Groups(batch))
    outcome.statistics.add(BUDGET, {settings.max_failure_rate})
    figures.record_each(outcome.statistics, batch, scored, parts)
    if settings.num_examine:
        figures.record_samples(outcome.statistics, outcome.kept, settings.num_examine)
    return outcome


def _vectors(
    reward: Reward, scores: RewardScores, others: np.ndarray, total: np.ndarray
) -> pa.Array:
    """Returns each rollout's total reward at every position.

    The other rewards count at every position. A row without a vector has the one position.
    """
    stored = np.zeros(len(total), np.int64)
    if scores.vectors is not None:
        stored = arrow_types.lengths_of(scores.vectors)
    usable = stored > 0
    usable[list(scores.failures)] = False
    lengths = np.where(usable, stored, 1)
    row, place = arrow_types.places_of(lengths)
    items, own = total[row], usable[row]
    if scores.vectors is not None:
        found = scores.vectors.flatten().to_numpy()[
            (arrow_types.starts_of(stored)[row] + place)[own]
        ]
        items[own] = reward.weight * found + others[row[own]]
    return arrow_types.make_lists(pa.array(items), lengths)
