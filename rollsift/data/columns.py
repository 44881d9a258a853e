"""The names of the columns that stages share, and the ways to add and read them."""

import json
from collections.abc import Collection, Mapping
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rollsift.data.claims import Claim

PROMPT = "prompt"
RESPONSE = "response"
PROMPT_MESSAGES = "prompt_messages"  # the turns before the response, if `prompt` says less
UNTEMPLATED_PROMPT = "untemplated_prompt"  # as it was before any --prompt_template
RESPONSE_MESSAGES = "response_messages"  # the response's turn, if it has more than its text
PROMPT_IDS = "prompt_ids"
PROMPT_LENGTH = "prompt_length"
RESPONSE_IDS = "response_ids"
FINISH_REASON = "finish_reason"
RESPONSE_LENGTH = "response_length"
STOPPED_EARLY = "stopped_early"  # its group has only the rollouts that settled its verdict
ROLLOUT_ID = "rollout_id"
GROUP_ID = "group_id"
REWARD = "reward"
REWARD_STATUS = "reward_status"
ADVANTAGE = "advantage"
ADVANTAGES = "advantages"
SPLIT = "split"
SPLIT_BY = "split_by"  # beside it, by which our `split` is known in any file or frame
PAST_PASS_RATE = "past_pass_rate"  # these three are of a prompt's latest visit in --history
PAST_ROLLOUTS = "past_rollouts"
PAST_STEP = "past_step"
MEDIA_FOLDER = "media_folder"  # beside which a response that is a relative path was found
MEDIA_OFFSET = "media_offset"  # of a response in its tar

# Working columns travel between stages and are never written.
WORKING = "rollsift:"
POSITION = WORKING + "position"  # the row's place in the input; see positions.py
ITEM = WORKING + "item"  # the response's place in its row
PROMPT_ID = WORKING + "prompt_id"
TASK = WORKING + "task"  # tells apart the tasks of an environment that open with the same words
GROUND_TRUTH = WORKING + "ground_truth"
DATA_SOURCE = WORKING + "data_source"
EXTRA_INFO = WORKING + "extra_info"
MEDIA_ROOT = WORKING + "media_root"  # as a reward was given it
MEDIA_VERSION = WORKING + "media_version"  # of the response's file, as its scoring began
BARE_PROMPT = WORKING + "bare_prompt"  # token ids without their left padding
GROUP_SIZE = WORKING + "group_size"  # as the group arrived
FIRST_POSITION = WORKING + "first_position"  # of the group's first rollout, kept or not
FIRST_ITEM = WORKING + "first_item"
GROUP_ROW = WORKING + "group_row"  # the group's statistics from before the selection
VERDICT = WORKING + "verdict"  # whether the rollout passed; see verdicts.py
LATER_WAVE = WORKING + "later_wave"  # earlier rollouts of its group have been scored apart
REWARD_VECTOR = WORKING + "reward_vector"
UNPENALISED = WORKING + "unpenalised_reward"
UNCLIPPED = WORKING + "unclipped_advantage"
TRUNCATED = WORKING + "truncated"  # the prompt's ids are only a part of it
COPY = WORKING + "copy"  # how many earlier prompts, with other ids, have the same text
DRAW_ORDER = WORKING + "draw_order"  # the order in which prompts are taken
WRITE_ORDER = WORKING + "write_order"  # marks rows whose groups are no longer adjacent
GROUP_DIGEST = WORKING + "group_digest"  # these four stand in for the text; see deferred.py
PROMPT_DIGEST = WORKING + "prompt_digest"
RESPONSE_BYTES = WORKING + "response_bytes"
RESPONSE_HASH = WORKING + "response_hash"
SORT_KEY = WORKING + "sort_key"
ENTRY = WORKING + "entry:"  # followed by REWARD:KEY, for what a reward returned beside its score
# Followed by a column's name: what its type cannot say about its values. See as_written.py.
ABSENT, WHOLE = MASKS = WORKING + "absent:", WORKING + "whole:"
GIVEN = WORKING + "given:"  # likewise: what a ScoringPool was given, pickled. No file sets OURS

# Keys of a field's metadata.
ORIGINAL_NAME = b"rollsift:original_name"
UNTYPED = b"rollsift:untyped"  # CSV text, typed when all of it has been seen
PROSE = b"rollsift:prose"  # text, and in no sampled row a number
SEEMS = b"rollsift:seems"  # "number" or "boolean", for CSV text that mostly is in a file's head
NOT_SPLIT = b"rollsift:not_split"  # a list that is not as long as the list of responses
IS_ID = b"rollsift:is_id"  # the input column that holds the prompt id
OF_A_REQUEST = b"rollsift:of_a_request"  # on a prompt id that each rollout has to itself
WEIGHT = b"rollsift:weight"  # marks a reward_NAME column
PART = (
    b"rollsift:part"  # marks a named score of a reward: as JSON, that reward and its weight there
)
CALLED = b"rollsift:called"  # marks the column of a reward that is a function
CLAIM = b"rollsift:claim"  # on a reward's column: the name of its `Claim` to decide a pass
RUN_SIZE = b"rollsift:run_size"  # on the group id: how many rollouts the run has read
SAMPLED = b"rollsift:sampled"  # the values in the heads of the files, as JSON
FORMS = b"rollsift:forms"  # on the gold: how the heads of the files write a choice, as JSON
COPY_OF = b"rollsift:copy_of:"  # followed by a JSON path, on a field's working column
EXACT = b"rollsift:exact"  # integers among floats make JSON of the column
ANY_KEYS = b"rollsift:any_keys"  # its objects stay a struct, with the keys of them all
HAS_KEY = b"rollsift:has_key:"  # followed by a JSON path that leads into a column's JSON
SET = b"rollsift:set"  # by --set, so that what the heads of the files show is not about it
OURS = b"rollsift:ours"  # added by a stage


def reward_column(name: str) -> str:
    return f"{REWARD}_{name}"


def advantage_column(name: str) -> str:
    return f"{ADVANTAGE}_{name}"


def marked(field: pa.Field, key: bytes) -> bool:
    return key in (field.metadata or ())


def sampled_values(field: pa.Field) -> list[str]:
    return json.loads((field.metadata or {}).get(SAMPLED, "[]"))


def mark(batch: pa.RecordBatch, name: str, marks: Mapping[bytes, Any]) -> pa.RecordBatch:
    field = batch.schema.field(name)
    field = field.with_metadata({**(field.metadata or {}), **marks})
    return batch.set_column(batch.schema.get_field_index(name), field, batch[name])


def reward_weights(schema: pa.Schema) -> dict[str, float]:
    """Returns the weight of each reward, by name, that the batch was scored with."""
    prefix = len(reward_column(""))
    return {f.name[prefix:]: float(f.metadata[WEIGHT]) for f in schema if marked(f, WEIGHT)}


def claim_of(field: pa.Field) -> Claim:
    """Returns the claim of the reward whose column this is."""
    return Claim[(field.metadata or {}).get(CLAIM, b"UNKNOWN").decode()]


def reward_parts(schema: pa.Schema) -> dict[str, tuple[str, float]]:
    """Returns, for each named score, the reward that returned it, and its weight within that."""
    prefix = len(reward_column(""))
    return {f.name[prefix:]: tuple(json.loads(f.metadata[PART])) for f in schema if marked(f, PART)}


def visible(schema: pa.Schema) -> list[str]:
    return [name for name in schema.names if not name.startswith(WORKING)]


def free_name(name: str, taken: Collection[str], prefix: str = "input_") -> str:
    while name in taken:
        name = prefix + name
    return name


def put(
    batch: pa.RecordBatch, name: str, values: Any, marks: Mapping[bytes, Any] | None = None
) -> pa.RecordBatch:
    """Adds a column of ours. An input column of that name steps aside, and is not lost."""
    if isinstance(values, np.ndarray):
        values = pa.array(values, from_pandas=values.dtype.kind == "f")  # NaN becomes null
    field = pa.field(name, values.type, metadata={OURS: b"", **(marks or {})})
    index = batch.schema.get_field_index(name)
    if index >= 0:
        if marked(batch.schema.field(index), OURS):
            return batch.set_column(index, field, values)
        batch = renamed(batch, {name: free_name(name, batch.schema.names)})
    return batch.append_column(field, values)


def renamed(batch: pa.RecordBatch, names: Mapping[str, str]) -> pa.RecordBatch:
    """Renames columns, which keep their marks and their masks."""
    names = {pre + old: pre + new for old, new in names.items() for pre in ("", *MASKS)}
    schema = pa.schema(f.with_name(names.get(f.name, f.name)) for f in batch.schema)
    return pa.RecordBatch.from_arrays(batch.columns, schema=schema)


def replace(batch: pa.RecordBatch, name: str, values: pa.Array) -> pa.RecordBatch:
    index = batch.schema.get_field_index(name)
    return batch.set_column(index, batch.schema.field(index).with_type(values.type), values)


def is_ours(schema: pa.Schema, name: str) -> bool:
    """Returns whether one of our stages added this column.

    Until a stage has added it, a column of our name is the input's, and means something else.
    """
    return name in schema.names and marked(schema.field(name), OURS)


def is_grouped(schema: pa.Schema) -> bool:
    return is_ours(schema, GROUP_ID)


def ours(batch: pa.RecordBatch, name: str) -> pa.Array:
    return batch[name] if is_ours(batch.schema, name) else pa.nulls(batch.num_rows)


def optional(batch: pa.RecordBatch, name: str) -> pa.Array:
    return batch[name] if name in batch.schema.names else pa.nulls(batch.num_rows)


def without(batch: pa.RecordBatch, *names: str) -> pa.RecordBatch:
    return batch.select([name for name in batch.schema.names if name not in names])


def to_numpy(array: pa.Array) -> np.ndarray:
    return array.to_numpy(zero_copy_only=False)


def to_mask(array: pa.Array) -> np.ndarray:
    return to_numpy(array.fill_null(False))


def run_starts(values: pa.Array) -> np.ndarray:
    """Marks each value that is not equal to the one before it."""
    return np.append(True, ~to_mask(pc.equal(values[1:], values[:-1])))


def empty_batch(schema: pa.Schema) -> pa.RecordBatch:
    return pa.RecordBatch.from_arrays([pa.nulls(0, f.type) for f in schema], schema=schema)


def one_batch(table: pa.Table) -> pa.RecordBatch:
    batches = [batch for batch in table.to_batches() if batch.num_rows]
    if not batches:
        return empty_batch(table.schema)
    return batches[0] if len(batches) == 1 else pa.concat_batches(batches)
