"""The results of batch jobs at OpenAI, vLLM and Anthropic: a row for each request."""

from collections.abc import Collection
from typing import Any

import pyarrow as pa

from rollsift.data import columns, fields
from rollsift.data.columns import FINISH_REASON
from rollsift.data.conversion import from_python, text_of, to_python
from rollsift.data.fields import Path, dig
from rollsift.data.messages import ASSISTANT, turn

OPENAI, ANTHROPIC = "response", "result"  # the column that holds the answer
OBJECTS: list[Path] = [(OPENAI,), (OPENAI, "body"), (ANTHROPIC,), (ANTHROPIC, "message")]
# Older vLLM has no body. The last is an answer of the Responses API.
LISTS: list[Path] = [(OPENAI, "body", "choices"), (OPENAI, "choices"), (OPENAI, "body", "output")]
FAILURE = columns.WORKING + "failure"
_SIGNS = ("status_code", "body", "choices")
_BLOCKS = (ANTHROPIC, "message", "content")
_LONGEST_FAILURE = 1000
_FINISH = {
    **dict.fromkeys(("end_turn", "stop_sequence", "completed"), "stop"),
    **dict.fromkeys(("max_tokens", "max_output_tokens", "model_context_window_exceeded"), "length"),
    "tool_use": "tool_calls",
}


def answer_column(schema: pa.Schema) -> str | None:
    """Returns the column of the answers, or None unless the file holds batch results."""
    if "custom_id" not in schema.names:
        return None
    if ANTHROPIC in schema.names and fields.find(schema, "result.type"):
        return ANTHROPIC
    if OPENAI not in schema.names:
        return None
    all_failed = schema.field(OPENAI).type == pa.null() and "error" in schema.names
    signs = (fields.find(schema, f"{OPENAI}.{name}") for name in _SIGNS)
    return OPENAI if all_failed or any(signs) else None


def unpack(batch: pa.RecordBatch, answer: str, response: str) -> tuple[pa.RecordBatch, list[str]]:
    """Moves the choices to parallel lists, their messages under `response`. Names the others."""
    given = (to_python(columns.optional(batch, name)) for name in (answer, "error"))
    rows = [{answer: value, "error": error} for value, error in zip(*given, strict=True)]
    choices = list(map(_choices, rows))
    batch = columns.put(batch, FAILURE, pa.array(map(_failure, rows), pa.string()))
    if answer in batch.schema.names:
        # Left there, all of a request's choices would be repeated in each of its rollouts.
        rest = [_without(row, [*LISTS, _BLOCKS])[answer] for row in rows]
        batch = columns.replace(batch, answer, from_python(rest))
    names = (response, FINISH_REASON, "choice") if answer == OPENAI else (response, FINISH_REASON)
    origin = {columns.ORIGINAL_NAME: f"{answer}.{'choices' if answer == OPENAI else 'message'}"}
    for place, name in enumerate(names):
        values = from_python([[choice[place] for choice in each] for each in choices])
        free = columns.free_name(name, batch.schema.names, "choice_")
        field = pa.field(free, values.type, metadata=None if place else origin)
        batch = batch.append_column(field, values)
    return batch, batch.schema.names[1 - len(names) :]


def _choices(row: dict[str, Any]) -> list[tuple[Any, Any, Any]]:
    """Returns each choice's messages, why it ended, and the rest of it."""
    if (blocks := dig(row, _BLOCKS)) is not None:
        reason = dig(row, (ANTHROPIC, "message", "stop_reason"))
        return [([turn(ASSISTANT, blocks)], _FINISH.get(str(reason), reason), None)]
    if items := dig(row, LISTS[2]):
        body = row[OPENAI]["body"]
        reason = dig(body, ("incomplete_details", "reason")) or body.get("status")
        return [(items, _FINISH.get(str(reason), reason), None)]
    choices = dig(row, LISTS[0]) or dig(row, LISTS[1]) or ()
    return [_choice(choice if isinstance(choice, dict) else {}) for choice in choices]


def _choice(choice: dict[str, Any]) -> tuple[Any, Any, Any]:
    message = choice["message"] if isinstance(choice.get("message"), dict) else {}
    content = message.get("content", choice.get("text"))
    thought = message.get("reasoning_content") or message.get("reasoning")
    more = {"tool_calls": message.get("tool_calls"), "reasoning_content": thought}
    said = turn(ASSISTANT, content) | {key: value for key, value in more.items() if value}
    rest = _without(choice, [("message", "content"), ("text",), (FINISH_REASON,)])
    return [said], choice.get(FINISH_REASON), rest


def _failure(row: dict[str, Any]) -> str:
    """Returns what to say of a request, should it turn out to have no response."""
    paths = [("error",), (OPENAI, "body", "error"), (ANTHROPIC, "error")]
    error = next(filter(None, (dig(row, path) for path in paths)), "no choice holds text")
    status = dig(row, (OPENAI, "status_code")) or dig(row, (ANTHROPIC, "type"))
    return ((f"status {status}: " if status else "") + str(text_of(error)))[:_LONGEST_FAILURE]


def _without(value: Any, paths: Collection[Path]) -> Any:
    if not isinstance(value, dict) or not paths:
        return value
    left = {
        name: _without(inner, [path[1:] for path in paths if path[0] == name])
        for name, inner in value.items()
        if (name,) not in paths
    }
    return left or None
