"""Adds up a batch's rewards, rejects the rollouts that failed, and measures the rest."""

import numpy as np
import pyarrow as pa

from rollsift.transforms.core import columns, entries, keys, kinds, schemas, segments
from rollsift.transforms.core.ledger import Outcome, Sieve
from rollsift.transforms.core.moments import Moments
from rollsift.transforms.core.reasons import Reason
from rollsift.transforms.core.settings import ScoreSettings
from rollsift.transforms.core.tally import Earliest, Tally
from rollsift.transforms.rewards.budget import BUDGET, FAILURE
from rollsift.transforms.rewards.scores import Scores
from rollsift.transforms.rewards.spec import Function, Reward, Stored

TOP_PERCENTS = (10, 25, 50, 100)
TOP_MEAN, SAMPLES, SPEC = "top mean", "samples", "reward spec"
_LONGEST_SAMPLE = 2000

Scored = list[tuple[Reward, Scores]]


def combine(batch: pa.RecordBatch, scored: Scored, settings: ScoreSettings) -> Outcome:
    rejects = settings.on_failure == "reject"
    # A rollout's status is the failure of the first of its rewards that had one.
    status, detail = np.full((2, batch.num_rows), None, object)
    for reward, scores in reversed(scored):
        for row, failure in scores.failures.items():
            status[row], detail[row] = str(failure.reason), f"{reward.name}: {failure.detail}"
        if not rejects:
            scores.values[list(scores.failures)] = settings.on_failure
    failed = status.astype(bool)
    weighted = np.array([reward.weight * scores.values for reward, scores in scored])
    applies = ~np.isnan(weighted).all(axis=0)
    total = np.where(applies & ~(failed & rejects), np.nansum(weighted, axis=0), np.nan)

    batch = columns.put(batch, columns.REWARD, total)
    for index, (reward, scores) in enumerate(scored):
        marks = {columns.WEIGHT: repr(float(reward.weight))}
        if isinstance(reward.source, Function):
            marks[columns.CALLED] = ""
        batch = columns.put(batch, columns.reward_column(reward.name), scores.values, marks)
        for key in sorted(scores.entries):
            batch = columns.put(batch, entries.working_name(reward.name, key), scores.entries[key])
        if isinstance(reward.source, Stored) and reward.source.vector:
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
    _record_calls(outcome.tally, batch, scored, settings)
    _record_rewards(outcome.tally, outcome.kept)
    if settings.num_examine:
        _record_samples(outcome.tally, outcome.kept, settings.num_examine)
    return outcome


def _vectors(reward: Reward, scores: Scores, others: np.ndarray, total: np.ndarray) -> pa.Array:
    """The other rewards count at every position. A row without a vector has the one position."""
    stored = np.zeros(len(total), np.int64)
    if scores.vectors is not None:
        stored = kinds.lengths_of(scores.vectors)
    usable = stored > 0
    usable[list(scores.failures)] = False
    lengths = np.where(usable, stored, 1)
    row, place = kinds.places_of(lengths)
    items, own = total[row], usable[row]
    if scores.vectors is not None:
        found = scores.vectors.flatten().to_numpy()[(kinds.starts_of(stored)[row] + place)[own]]
        items[own] = reward.weight * found + others[row[own]]
    return kinds.make_lists(pa.array(items), lengths)


def _record_calls(
    tally: Tally, batch: pa.RecordBatch, scored: Scored, settings: ScoreSettings
) -> None:
    tally.facts.add((BUDGET, settings.max_failure_rate))
    position = batch[columns.POSITION].to_numpy()
    for reward, scores in scored:
        tally.facts.add((SPEC, reward))
        if not isinstance(reward.source, Function):
            continue
        tally.calls[reward.name] = batch.num_rows
        for row in sorted(scores.failures, key=position.__getitem__):
            failure = scores.failures[row]
            key = (reward.name, str(failure.reason), failure.sort)
            tally.failures[key] += 1
            tally.earliest.setdefault((FAILURE, key), Earliest(1, [(int(position[row]), failure)]))


def _record_rewards(tally: Tally, batch: pa.RecordBatch) -> None:
    groups, rewards = segments.Groups(batch), batch[columns.REWARD].to_numpy()
    tally.moments[columns.REWARD] = groups.stats(rewards).moments()
    means = segments.top_means(rewards, groups, TOP_PERCENTS)
    for percent, of_groups in zip(TOP_PERCENTS, means, strict=True):
        tally.moments[TOP_MEAN, percent] = Moments.of(of_groups)


def _record_samples(tally: Tally, batch: pa.RecordBatch, count: int) -> None:
    position, item = (batch[name].to_numpy() for name in (columns.POSITION, columns.ITEM))
    order = np.lexsort((item, position))
    sources = schemas.as_text(columns.optional(batch, columns.DATA_SOURCE))
    codes, distinct = keys.codes_of(keys.key_of(sources))
    shown = {
        "prompt": columns.PROMPT,
        "response": columns.RESPONSE,
        "ground_truth": columns.GROUND_TRUTH,
    }
    for code in range(len(distinct)):
        rows = order[codes[order] == code][:count].tolist()
        samples = []
        for row in rows:
            one = batch[row : row + 1]
            texts = {
                n: schemas.as_text(columns.optional(one, c))[0].as_py() for n, c in shown.items()
            }
            sample = {
                "data_source": sources[row].as_py(),
                "rollout_id": columns.ours(one, columns.ROLLOUT_ID)[0].as_py(),
                **{name: text and _shorten(text) for name, text in texts.items()},
                "reward": one[columns.REWARD][0].as_py(),
            }
            samples.append((int(position[row]), int(item[row]), tuple(sample.items())))
        tally.earliest[SAMPLES, sources[rows[0]].as_py() or ""] = Earliest(count, samples)


def _shorten(text: str) -> str:
    half = _LONGEST_SAMPLE // 2
    return text if len(text) <= _LONGEST_SAMPLE else f"{text[:half]} [...] {text[-half:]}"
