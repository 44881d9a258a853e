"""Takes in batches that come from a user's own transforms."""

from collections.abc import Collection

import pyarrow as pa

from rollsift.data import columns, fields
from rollsift.data.ledger import Outcome
from rollsift.data.positions import with_positions
from rollsift.data.reasons import Kind


def take_in(batch: pa.RecordBatch, kind: Kind | None, given: Collection[str]) -> Outcome:
    """`given` names the columns that stand for those of the stages before."""
    if not isinstance(batch, pa.RecordBatch):
        raise TypeError(f"rollsift's transforms take pyarrow.RecordBatch, not {type(batch)}")
    if columns.POSITION not in batch.schema.names:
        ours = {columns.OURS: b""}
        schema = pa.schema(f.with_metadata(ours) if f.name in given else f for f in batch.schema)
        batch = with_positions(pa.RecordBatch.from_arrays(batch.columns, schema=schema))
        for name, working in fields.CARRIED.items():
            if path := fields.find_any(batch.schema, fields.USUAL_NAMES[name]):
                batch = columns.put(batch, working, fields.follow(batch, path))
    if kind is None:
        is_rollout = columns.RESPONSE in batch.schema.names or columns.is_ours(
            batch.schema, columns.GROUP_ID
        )
        kind = Kind.ROLLOUT if is_rollout else Kind.PROMPT
    outcome = Outcome(batch)
    outcome.tally.read[kind] = batch.num_rows
    return outcome
