"""What rewards return beside their scores.

Which entries exist is known only when every rollout has been scored, so they travel as working
columns and get their names when they are written.
"""

from typing import Any

import pyarrow as pa

from rollsift.data import columns
from rollsift.data.conversion import from_python

# The key of the column that rare entries may share. See rare_entries.py.
OTHERS, OTHERS_SHOWN = columns.WORKING + "others", "other_entries"
OWN = columns.WORKING + "own:"  # as `results.OF_THE_REWARD`


def working_name(reward: str, key: str) -> str:
    return f"{columns.ENTRY}{reward}:{key}"


def as_column(values: list[Any]) -> pa.Array:
    """Makes a column of an entry's values. True in one row and 0.5 in another are both numbers."""
    if set(map(type, values)) - {type(None)} in ({bool, int}, {bool, float}, {bool, int, float}):
        values = [int(value) if isinstance(value, bool) else value for value in values]
    return from_python(values, floats=True)


def in_schema(schema: pa.Schema) -> list[tuple[str, str]]:
    """Returns the reward and the key of each entry."""
    names = (name[len(columns.ENTRY) :] for name in schema.names if name.startswith(columns.ENTRY))
    return sorted((reward, key) for reward, _, key in (name.partition(":") for name in names))


def publish(batch: pa.RecordBatch) -> pa.RecordBatch:
    """Names each entry KEY, or REWARD_KEY with several rewards or if KEY is a column of ours."""
    penalties = columns.UNPENALISED in batch.schema.names
    rewards = columns.reward_weights(batch.schema).keys() - columns.reward_parts(batch.schema)
    several = len(rewards) - penalties > 1
    ours = {field.name for field in batch.schema if columns.marked(field, columns.OURS)}
    ours |= {columns.PROMPT, columns.RESPONSE}
    for reward, key in in_schema(batch.schema):
        shown = OTHERS_SHOWN if key == OTHERS else key.removeprefix(OWN)
        shown = f"{reward}_{shown}" if several or key.startswith(OWN) else shown
        name = columns.free_name(shown, ours, f"{reward}_")
        ours.add(name)
        batch = columns.put(batch, name, batch[working_name(reward, key)])
    return batch
