"""Holds a reward's scores in working columns, from the read of the text until the grouping.

A row whose call was not made keeps its text.
"""

import json
import pickle
from typing import Any

import numpy as np
import pyarrow as pa

from rollsift.data import columns, deferred, entries, rare_entries
from rollsift.data.conversion import to_python
from rollsift.rewards.results import PARTS
from rollsift.rewards.scores import Known, RewardScores

_CARRIED = columns.WORKING + "carried:"
_VALUE, _SECONDS, _FAILURE = (f"{_CARRIED}{name}:" for name in ("value", "seconds", "failure"))
_WEIGHT = _CARRIED.encode() + b"weight:"  # on the values, followed by the key of a named score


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
    weights = {_WEIGHT + key.encode(): repr(weight) for key, weight in scores.parts.items()}
    batch = columns.put(batch, _VALUE + reward, pa.array(scores.values), weights)
    batch = columns.put(batch, _SECONDS + reward, pa.array(scores.seconds))
    batch = columns.put(batch, _FAILURE + reward, pa.array(failures, pa.binary()))
    return with_entries(deferred.keeping_text(batch, scores.not_called), reward, scores)


def carried(batch: pa.RecordBatch, reward: str) -> RewardScores | None:
    """Returns the scores that the rows carry for this reward, if they do."""
    if not columns.is_ours(batch.schema, _VALUE + reward):
        return None
    values, seconds = (batch[name + reward].to_numpy().copy() for name in (_VALUE, _SECONDS))
    scores, failures = RewardScores(values, seconds=seconds), batch[_FAILURE + reward]
    failed = np.flatnonzero(columns.to_mask(failures.is_valid())).tolist()
    scores.failures = {row: pickle.loads(failures[row].as_py()) for row in failed}
    marks = batch.schema.field(_VALUE + reward).metadata
    for key in (key for of, key in entries.in_schema(batch.schema) if of == reward):
        name = entries.working_name(reward, key)
        scores.entries[key] = batch[name]
        if columns.marked(batch.schema.field(name), rare_entries.RARE):
            scores.rare.add(key)
        if weight := marks.get(_WEIGHT + key.encode()):
            scores.parts[key] = float(weight)
    return scores


def as_known(scores: RewardScores) -> Known:
    """Returns the carried results of the calls that were made, to be joined by those of others."""
    rows = np.flatnonzero(~scores.not_called)
    found: list[dict[str, Any] | None] = [None] * len(rows)
    for key, values in scores.entries.items():
        for at, value in enumerate(to_python(values.take(rows))):
            if value is not None:
                found[at] = own = found[at] or {PARTS: scores.parts}
                own |= json.loads(value) if key == entries.OTHERS else {key: value}
    return Known(rows, scores.values[rows], scores.seconds[rows], found, failures=scores.failures)


def without_carried(batch: pa.RecordBatch) -> pa.RecordBatch:
    """Removes the carried columns, whose entries come back with the scores, and the kept text."""
    working = (_CARRIED, *(entries.working_name(name, "") for name in _rewards_in(batch.schema)))
    others = [name for name in batch.schema.names if not name.startswith(working)]
    return deferred.without_text(batch.select(others))


def _rewards_in(schema: pa.Schema) -> list[str]:
    return [name.removeprefix(_VALUE) for name in schema.names if name.startswith(_VALUE)]
