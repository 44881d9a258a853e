"""Keeps the entries that only some rollouts have from taking a column each, in every row.

If a reward has too many of them over the run, they share one column of JSON objects. An entry that
is rare in one batch is rare in the run, so where the batches are cut makes no difference.
"""

import json
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from itertools import islice
from typing import Any

import numpy as np
import pyarrow as pa

from rollsift.data import columns, conversion, entries, schemas

MOST = 256
RARE = b"rollsift:rare"  # marks an entry that some rollout with entries lacks among its first MOST
Row = Mapping[str, Any]


def as_columns(rows: Sequence[Row]) -> tuple[dict[str, pa.Array], set[str]]:
    """Returns a column for each key of one reward's entries, and the keys that are rare."""
    counts = Counter(key for row in rows for key in islice(row, MOST))
    made, keys, filled = {}, set[str]().union(*rows), sum(map(bool, rows))
    rare = {key for key in keys if counts[key] < filled}
    if len(rare) > MOST or max(map(len, rows)) > MOST:
        made[entries.OTHERS] = _as_json({k: v for k, v in r.items() if k in rare} for r in rows)
        keys, rare = keys - rare, set()
    return made | {k: entries.as_column([row.get(k) for row in rows]) for k in keys}, rare


def unify(seen: Sequence[pa.Schema]) -> pa.Schema:
    """Unifies schemas as `schemas.unify` does, without the entries that must share a column."""
    found: dict[str, list[set[str]]] = {}
    for schema in seen:
        of_reward: dict[str, set[str]] = {}
        for reward, key in entries.in_schema(schema):
            of_reward.setdefault(reward, set()).add(entries.working_name(reward, key))
        for reward, names in of_reward.items():
            found.setdefault(reward, []).append(names)
    marked = {field.name for schema in seen for field in schema if columns.marked(field, RARE)}
    rare, folded, shared = set[str](), set[str](), []
    for reward, each in found.items():
        names, others = set.union(*each), entries.working_name(reward, entries.OTHERS)
        own = names - (set.intersection(*each) - marked) - {others}
        rare |= own
        if len(own) > MOST or others in names:
            folded |= own
            shared.append(pa.field(others, pa.string(), metadata={columns.OURS: b""}))

    def narrowed(schema: pa.Schema) -> pa.Schema:
        kept = (field for field in schema if field.name not in folded)
        fields = [
            f.with_metadata({**(f.metadata or {}), RARE: b""}) if f.name in rare else f
            for f in kept
        ]
        return pa.schema(fields + [field for field in shared if field.name not in schema.names])

    return schemas.unify(map(narrowed, seen) if rare else seen)


def conform(batch: pa.RecordBatch, schema: pa.Schema) -> pa.RecordBatch:
    """Conforms a batch to a schema that `unify` made, as `schemas.conform` does."""
    present = entries.in_schema(batch.schema)
    for reward in _sharing(schema):
        rows = _shared(batch, reward)
        for name, key in ((entries.working_name(r, k), k) for r, k in present if r == reward):
            if schema.get_field_index(name) < 0 and batch[name].null_count < batch.num_rows:
                places = np.flatnonzero(columns.to_numpy(batch[name].is_valid()))
                values = conversion.to_python(batch[name].take(places))
                for place, value in zip(places, values, strict=True):
                    rows[place][key] = value
        batch = columns.put(batch, entries.working_name(reward, entries.OTHERS), _as_json(rows))
    return schemas.conform(batch, schema)


def values_of(batch: pa.RecordBatch, key: str, prefixed: bool = False) -> dict[str, pa.Array]:
    """Returns an entry's values, wherever they are, by "REWARD KEY".

    `prefixed` also takes REWARD_KEY.
    """
    found = {}
    for reward, own in entries.in_schema(batch.schema):
        bare = key.removeprefix(f"{reward}_")
        wanted = {key, bare, entries.OWN + bare} if prefixed else {key}
        if own in wanted:
            found[f"{reward} {own}"] = batch[entries.working_name(reward, own)]
        elif own == entries.OTHERS:
            rows = _shared(batch, reward)
            for each in wanted.intersection(name for row in rows for name in row):
                found[f"{reward} {each}"] = entries.as_column([row.get(each) for row in rows])
    return dict(sorted(found.items()))


def warnings(schema: pa.Schema) -> set[str]:
    return {
        f"the reward {reward} returned over {MOST} different entries, so the rare ones share "
        f"the column {entries.OTHERS_SHOWN}, as JSON"
        for reward in _sharing(schema)
    }


def _sharing(schema: pa.Schema) -> list[str]:
    return [reward for reward, key in entries.in_schema(schema) if key == entries.OTHERS]


def _shared(batch: pa.RecordBatch, reward: str) -> list[dict[str, Any]]:
    texts = columns.optional(batch, entries.working_name(reward, entries.OTHERS)).to_pylist()
    return [json.loads(text) if text else {} for text in texts]


def _as_json(rows: Iterable[Row]) -> pa.Array:
    texts = map(conversion.text_of, rows)
    return pa.array([None if text == "{}" else text for text in texts], pa.string())
