"""The results of OpenAI's and vLLM's batch jobs: a row for each request, with its choices."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rollsift.data import arrow_types, columns, fields, message_parts, schemas
from rollsift.data.columns import FINISH_REASON
from rollsift.data.fields import Path

ANSWER = "response"
OBJECTS: list[Path] = [(ANSWER,), (ANSWER, "body")]
CHOICES: list[Path] = [(ANSWER, "body", "choices"), (ANSWER, "choices")]  # older vLLM has no body
FAILURE = columns.WORKING + "failure"
_TEXTS: list[Path] = [
    ("message", message_parts.CONTENT),
    ("text",),
]  # of a chat, and of a completion
_LONGEST_FAILURE = 1000


def are_results(schema: pa.Schema) -> bool:
    if not {"custom_id", ANSWER} <= set(schema.names):
        return False
    answer = schema.field(ANSWER).type
    if pa.types.is_struct(answer):
        return bool({"status_code", "body", "choices"} & set(answer.names))
    return answer == pa.null() and "error" in schema.names


def unpack(batch: pa.RecordBatch, response: str) -> tuple[pa.RecordBatch, tuple[str, ...]]:
    """Moves the choices to parallel lists, the texts under `response`. Also names the others."""
    choices = schemas.coalesce([fields.follow(batch, path) for path in CHOICES])
    lengths, items = np.zeros(len(batch), np.int64), pa.nulls(0)
    if arrow_types.is_messages(choices.type):
        lengths, items = arrow_types.lengths_of(choices), choices.flatten()
    texts = (message_parts.joined_text(fields.reach(items, path))[0] for path in _TEXTS)
    lists = {
        response: schemas.as_text(schemas.coalesce(list(texts))),
        FINISH_REASON: fields.reach(items, (FINISH_REASON,)),
        "choice": _without(items, [*_TEXTS, (FINISH_REASON,)]),
    }
    batch = columns.put(batch, FAILURE, _failures(batch))
    if ANSWER in batch.schema.names:
        # Left there, all of a request's choices would be repeated in each of its rollouts.
        rest = _without(batch[ANSWER], [path[1:] for path in CHOICES])
        batch = columns.replace(batch, ANSWER, rest)
    for name, values in lists.items():
        values = arrow_types.make_lists(values, lengths)
        marks = {columns.ORIGINAL_NAME: f"{ANSWER}.choices"} if name == response else None
        free = columns.free_name(name, batch.schema.names, "choice_")
        batch = batch.append_column(pa.field(free, values.type, metadata=marks), values)
    return batch, tuple(batch.schema.names[1 - len(lists) :])


def _failures(batch: pa.RecordBatch) -> pa.Array:
    """What to say of each request, should it turn out to have no response."""

    def text(*path: str) -> pa.Array:
        return schemas.as_text(fields.follow(batch, path)).cast(pa.string())

    error = pc.coalesce(text("error"), text(ANSWER, "body", "error"), "no choice holds text")
    status = pc.binary_join_element_wise("status ", text(ANSWER, "status_code"), ": ", "")
    said = pc.binary_join_element_wise(status.fill_null(""), error, "")
    return pc.utf8_slice_codeunits(said, 0, _LONGEST_FAILURE)


def _without(objects: pa.Array, paths: list[Path]) -> pa.Array:
    if not pa.types.is_struct(objects.type) or not paths:
        return objects
    left = {
        name: _without(values, [path[1:] for path in paths if path[0] == name])
        for name, values in zip(objects.type.names, objects.flatten(), strict=True)
        if (name,) not in paths
    }
    if not left:
        return pa.nulls(len(objects))
    return pa.StructArray.from_arrays(list(left.values()), list(left), mask=objects.is_null())
