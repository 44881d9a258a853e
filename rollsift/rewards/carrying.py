"""Holds a reward's scores in working columns, from the read of the text until the grouping."""

import pickle

import numpy as np
import pyarrow as pa

from rollsift.data import columns, entries, rare_entries
from rollsift.rewards.scores import RewardScores

_CARRIED = columns.WORKING + "carried:"
_VALUE, _SECONDS, _FAILURE = (f"{_CARRIED}{name}:" for name in ("value", "seconds", "failure"))


def with_entries(batch: pa.RecordBatch, reward: str, scores: RewardScores) -> pa.RecordBatch:
    """Adds what a reward returned beside its scores."""
    for key in sorted(scores.entries):
        marks = {rare_entries.RARE: ""} if key in scores.rare else {}
        batch = columns.put(batch, entries.working_name(reward, key), scores.entries[key], marks)
    return batch


def carry(batch: pa.RecordBatch, reward: str, scores: RewardScores) -> pa.RecordBatch:
    """Adds the columns from which `carried` gives the scores back, in any order of the rows."""
    failures = np.full(batch.num_rows, None, object)
    failures[list(scores.failures)] = list(map(pickle.dumps, scores.failures.values()))
    batch = columns.put(batch, _VALUE + reward, pa.array(scores.values))
    batch = columns.put(batch, _SECONDS + reward, pa.array(scores.seconds))
    batch = columns.put(batch, _FAILURE + reward, pa.array(failures, pa.binary()))
    return with_entries(batch, reward, scores)


def carried(batch: pa.RecordBatch, reward: str) -> RewardScores | None:
    """Returns the scores that the rows carry for this reward, if they do."""
    if not columns.is_ours(batch.schema, _VALUE + reward):
        return None
    values, seconds = (batch[name + reward].to_numpy().copy() for name in (_VALUE, _SECONDS))
    scores, failures = RewardScores(values, seconds=seconds), batch[_FAILURE + reward]
    failed = np.flatnonzero(columns.to_mask(failures.is_valid())).tolist()
    scores.failures = {row: pickle.loads(failures[row].as_py()) for row in failed}
    for key in (key for of, key in entries.in_schema(batch.schema) if of == reward):
        name = entries.working_name(reward, key)
        scores.entries[key] = batch[name]
        if columns.marked(batch.schema.field(name), rare_entries.RARE):
            scores.rare.add(key)
    return scores


def without_carried(batch: pa.RecordBatch) -> pa.RecordBatch:
    return batch.select([name for name in batch.schema.names if not name.startswith(_CARRIED)])
