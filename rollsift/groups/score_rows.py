"""Makes the rows of scores/: what is known of a scored rollout, apart from its text."""

from collections.abc import Mapping

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rollsift.data import arrow_types, columns, deferred, fields, keys, rare_entries, texts
from rollsift.data.conversion import as_text
from rollsift.data.group_facts import STEP, has_steps, steps_of
from rollsift.data.ledger import SOURCE_FILE, SOURCE_ROW
from rollsift.data.numeric import as_floats
from rollsift.data.sketches import sketches_of
from rollsift.groups import passing
from rollsift.groups.pass_scores import ACCURACY
from rollsift.media.responses import kinds_marked

OUTCOME, PASSED, FAILED, CUT_OFF = "outcome", "passed", "failed", "cut_off"
RESPONSE_BYTES, RESPONSE_DIGEST = "response_bytes", "response_digest"
MEDIA_VERSION, RESPONSE_SKETCH, PRED = "media_version", "response_sketch", "pred"
_FACTS = pa.schema(
    [
        ("prompt_id", pa.string()),
        (STEP, pa.int64()),
        ("data_source", pa.string()),
        *((name, pa.bool_()) for name in (PASSED, FAILED, CUT_OFF)),
        (columns.RESPONSE_LENGTH, pa.int64()),
        (RESPONSE_BYTES, pa.int64()),
        (RESPONSE_DIGEST, pa.uint64()),
        (RESPONSE_SKETCH, pa.uint64()),
        (MEDIA_VERSION, pa.int64()),
        (PRED, pa.string()),
    ]
)
# Every run has these. Each reward adds columns of floats after them.
SCORES = pa.schema(
    [
        *((name, pa.string()) for name in (columns.ROLLOUT_ID, columns.GROUP_ID, SOURCE_FILE)),
        (SOURCE_ROW, pa.int64()),
        (OUTCOME, pa.string()),
        *((name, pa.float64()) for name in (columns.REWARD, columns.ADVANTAGE)),
        *_FACTS,
    ]
)
# Structs that a scored rollout takes along in the ledger, on its way to the writer.
FACTS, TEXT = (columns.WORKING + name for name in ("score_facts", "quotable_text"))
QUOTED = (
    *(columns.POSITION, columns.ITEM, columns.PROMPT, columns.RESPONSE, columns.GROUND_TRUTH),
    *(columns.MEDIA_ROOT, columns.MEDIA_FOLDER, columns.MEDIA_OFFSET),
)
_LONGEST = 2**31 - 1
LONGEST_PRED = 100  # bytes


def is_scored(schema: pa.Schema) -> bool:
    return columns.is_grouped(schema) and columns.is_ours(schema, columns.REWARD)


def describe(
    batch: pa.RecordBatch, rows: np.ndarray | None, quoted_share: float
) -> Mapping[str, pa.Array]:
    """Returns `FACTS` and `TEXT` for some rows of a batch or all, or nothing if it has no scores.

    The text is that of about `quoted_share` of the groups, and only if it is present.
    """
    if not is_scored(batch.schema):
        return {}
    described = {FACTS: _facts(batch, rows, quoted_share)}
    if columns.RESPONSE not in deferred.deferred_in(batch.schema):
        described[TEXT] = _text(batch, rows, quoted_share)
    return described


def _facts(batch: pa.RecordBatch, rows: np.ndarray | None, quoted_share: float) -> pa.Array:
    schema, count = batch.schema, batch.num_rows if rows is None else len(rows)

    def some(values: pa.Array) -> pa.Array:
        return values if rows is None else values.take(rows)

    def own(*names: str) -> pa.RecordBatch:
        return some(batch.select([name for name in names if name in schema.names]))

    facts = {field.name: pa.nulls(count, field.type) for field in _FACTS}
    for name in ("prompt_id", "data_source"):
        if fields.CARRIED[name] in schema.names:
            facts[name] = as_text(some(batch[fields.CARRIED[name]])).cast(pa.string())
    if has_steps(schema):
        facts[STEP] = steps_of(batch, np.arange(count) if rows is None else rows)
    if columns.is_ours(schema, columns.VERDICT):
        marks = some(batch[columns.VERDICT]).fill_null(-1).to_numpy()
        facts[PASSED] = pa.array(marks > 0, mask=marks < 0)
    facts[FAILED] = some(pc.or_(pa.array(passing.failed(batch)), batch[columns.REWARD].is_null()))
    cut = passing.cut_off(batch)
    facts[CUT_OFF] = some(pa.array(cut == 1, mask=np.isnan(cut)))
    if columns.RESPONSE in schema.names:
        responses = own(columns.RESPONSE, columns.RESPONSE_BYTES, columns.RESPONSE_HASH)
        facts[RESPONSE_DIGEST] = pa.array(deferred.response_hashes(responses))
        if not kinds_marked(schema):  # a path's length, or a file's, is not the picture's
            facts[RESPONSE_BYTES] = _bytes_of(responses)
            facts[RESPONSE_SKETCH] = sketches_of(batch, rows, quoted_share)
    if (pred := _pred(batch)) is not None:
        pred = as_text(some(pred)).cast(pa.string())
        is_short = pc.less_equal(pc.binary_length(pred), LONGEST_PRED)
        facts[PRED] = pc.if_else(is_short, pred, None) if is_short.false_count else pred
    if columns.MEDIA_VERSION in schema.names:
        facts[MEDIA_VERSION] = some(batch[columns.MEDIA_VERSION]).cast(pa.int64())
    if columns.RESPONSE_LENGTH in schema.names and not kinds_marked(schema):
        given = as_floats(some(batch[columns.RESPONSE_LENGTH]))
        usable = (given >= 0) & (given <= _LONGEST)
        facts[columns.RESPONSE_LENGTH] = pa.array(
            np.where(usable, given, 0).astype(np.int64), mask=~usable
        )
    facts |= {name: finite(some(values)) for name, values in _measures(batch).items()}
    return pa.StructArray.from_arrays(facts.values(), list(facts))


def _pred(batch: pa.RecordBatch) -> pa.Array | None:
    """Returns the answers that the first grader found, or else those stored with the rollouts."""
    for values in (*rare_entries.values_of(batch, PRED).values(), fields.lookup(batch, PRED)):
        if values is not None and not pa.types.is_nested(values.type):
            return values
    return None


def _bytes_of(responses: pa.RecordBatch) -> pa.Array:
    kind = responses[columns.RESPONSE].type
    if arrow_types.is_list(kind) and not arrow_types.is_token_ids(kind):
        return pa.array(texts.lengths(responses[columns.RESPONSE]), pa.int64())
    return deferred.response_bytes(responses)


def _measures(batch: pa.RecordBatch) -> dict[str, pa.Array]:
    """Returns each reward's score and advantage, and `acc`, whether returned or stored."""
    found = {}
    for name in columns.reward_weights(batch.schema):
        for column in (columns.reward_column(name), columns.advantage_column(name)):
            if columns.is_ours(batch.schema, column):
                found[column] = batch[column]
    for label, values in rare_entries.values_of(batch, ACCURACY).items():
        found[f"{ACCURACY}_{label.removesuffix(f' {ACCURACY}')}"] = values
    stored = fields.lookup(batch, ACCURACY)
    if stored is not None and not arrow_types.is_list(stored.type):
        found[ACCURACY] = stored
    return found


def finite(values: pa.Array) -> pa.Array:
    """Returns floats, with null for whatever is not a finite number."""
    floats = as_floats(values)
    is_finite = np.isfinite(floats)
    return pa.array(floats, mask=None if is_finite.all() else ~is_finite)


def _text(batch: pa.RecordBatch, rows: np.ndarray | None, share: float) -> pa.Array:
    """Returns what the report needs to quote each row, or null if its group is not in the share."""
    names, rows = batch.schema.names, np.arange(batch.num_rows) if rows is None else rows
    first = columns.FIRST_POSITION if columns.FIRST_POSITION in names else columns.POSITION
    is_out = keys.mix(batch[first].to_numpy()[rows]) > np.uint64(min(share * 2**64, 2**64 - 1))
    quoted = batch.select([name for name in QUOTED if name in names])
    return quoted.to_struct_array().take(pa.array(rows, mask=is_out))
