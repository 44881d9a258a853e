"""Brings other tools' messages into the one form that data/messages.py describes."""

import json
from collections.abc import Iterator
from typing import Any

from rollsift.data.conversion import dumps
from rollsift.data.messages import (
    ASSISTANT,
    TOOL,
    USER,
    Chat,
    Message,
    is_only_words,
    turn,
    words_of,
)

_CALL, _THOUGHT = "tool_call", "reasoning_content"
# As ShareGPT, ms-swift and Gemini call them.
OTHER_ROLES = {
    "human": USER,
    **dict.fromkeys(("gpt", "chatgpt", "bot", "model"), ASSISTANT),
    **dict.fromkeys(("function_call", _CALL), _CALL),
    **dict.fromkeys(("observation", "tool_response"), TOOL),
}
_SAYS = {"content", "tool_calls", "function_call", "refusal", _THOUGHT}
_ENVELOPE = ("type", "id", "status")  # of an item of the Responses API
_SILENT = {"role", "name", "tool_call_id", *_ENVELOPE}


class NotAChat(ValueError):
    """A list holds something that is a message in no known form."""


def is_message(item: Any) -> bool:
    return isinstance(item, dict) and _form_of(item) is not None


def as_chat(items: list[Any]) -> Chat:
    """Converts messages in any known form to ours.

    Messages that are in that form already stay as they are.
    """
    chat: Chat = []
    joins = False  # whether the last message is a piece of the assistant's turn
    for number, item in enumerate(items, 1):
        form = _form_of(item) if isinstance(item, dict) else None
        if form is None:
            raise NotAChat(f"message {number} is in no known form: {dumps(item)[:200]}")
        try:
            pieces = list(form(item))
        except (TypeError, KeyError, AttributeError, ValueError, RecursionError):
            raise NotAChat(f"message {number} cannot be read: {dumps(item)[:200]}") from None
        for piece in pieces:
            # A thought, its words and its calls come one by one, and are one turn.
            is_piece = "role" not in piece
            if chat and chat[-1]["role"] == ASSISTANT and _continues(chat[-1], piece, joins):
                chat[-1] = _merged(chat[-1], piece)
            else:
                chat.append(turn(ASSISTANT, None) | piece if is_piece else piece)
            joins = is_piece
    return chat


def without_bookkeeping(items: list[Any]) -> list[Any]:
    """Drops what an agent notes in its chat and no model saw, such as times and its exit status."""
    kept: list[Any] = []
    for item in items:
        if isinstance(item, dict) and item.get("object") == "response":  # a reply, saved whole
            kept += item.get("output") or ()
        elif not isinstance(item, dict) or "role" not in item:
            kept.append(item)
        elif item["role"] != "exit":
            ids = item.get("tool_call_ids")  # SWE-agent's name
            named = {"tool_call_id": ids[0]} if isinstance(ids, list) and ids else {}
            kept.append({k: v for k, v in item.items() if k in _SAYS or k in _SILENT} | named)
    return kept


def _continues(last: Message, piece: Message, last_is_piece: bool) -> bool:
    if "role" not in piece:
        return last_is_piece or "tool_calls" in piece
    return last_is_piece and piece["role"] == ASSISTANT and not last.get("tool_calls")


def _merged(last: Message, piece: Message) -> Message:
    added = {
        key: last[key] + value for key, value in piece.items() if key != "role" and last.get(key)
    }
    return last | piece | added


def _form_of(item: dict[str, Any]) -> Any:
    kind = item.get("type")
    if isinstance(item.get("role"), str) and (_SAYS & item.keys() or item.keys() <= _SILENT):
        return _from_message
    if isinstance(item.get("from"), str):
        return _from_sharegpt
    if kind == "reasoning":
        return _from_reasoning
    if isinstance(kind, str) and kind.endswith(("_call", "_call_output")):
        return _from_call_item
    return None


def _from_sharegpt(item: dict[str, Any]) -> Iterator[Message]:
    rest = {key: value for key, value in item.items() if key not in ("from", "value")}
    return _from_message(turn(item["from"], item["value"]) | rest)


def _from_message(item: dict[str, Any]) -> Iterator[Message]:
    role, content = OTHER_ROLES.get(item["role"].lower(), item["role"].lower()), item.get("content")
    if role == _CALL:
        yield from _from_written_calls(content)
        return
    message = item | {"role": role}
    if item.get("type") == "message":
        message = {key: value for key, value in message.items() if key not in _ENVELOPE}
    if older := message.pop("function_call", None):
        message["tool_calls"] = [older]
    if calls := message.get("tool_calls"):
        calls = json.loads(calls) if isinstance(calls, str) else calls
        message["tool_calls"] = list(map(_as_call, calls))
    if isinstance(content, list) and any(map(_is_foreign, content)):
        yield from _from_blocks(message, content)
    else:
        yield message


def _from_written_calls(content: Any) -> Iterator[Message]:
    """Yields the tool calls that a model wrote, or its words if they are no calls."""
    try:
        written = json.loads(content) if isinstance(content, str) else content
        calls = [_as_call(call) for call in (written if isinstance(written, list) else [written])]
        dumps(calls).encode()
    except (TypeError, KeyError, ValueError):
        yield turn(ASSISTANT, content)
    else:
        yield {"tool_calls": calls}


def _as_call(call: Any) -> dict[str, Any]:
    """Returns a tool call in OpenAI's form. verifiers stores each as JSON text."""
    call = json.loads(call) if isinstance(call, str) else call
    return call if "function" in call else _call(call["name"], call["arguments"], call.get("id"))


def _call(name: str, arguments: Any, call_id: str | None) -> dict[str, Any]:
    written = arguments if isinstance(arguments, str) else dumps(arguments)
    call = {"type": "function", "function": {"name": name, "arguments": written}}
    return {"id": call_id} | call if call_id else call


def _result(content: Any, call_id: str | None) -> Message:
    content = list(map(_as_part, content)) if isinstance(content, list) else content
    content = words_of(content) if is_only_words(content) else content
    return turn(TOOL, content if isinstance(content, str | list) else dumps(content)) | (
        {"tool_call_id": call_id} if call_id else {}
    )


def _from_reasoning(item: dict[str, Any]) -> Iterator[Message]:
    parts = item.get("content") or item.get("summary") or ()
    thought = "\n\n".join(map(words_of, parts)) if isinstance(parts, list | tuple) else parts
    yield {_THOUGHT: thought} if thought else {}


def _from_call_item(item: dict[str, Any]) -> Iterator[Message]:
    """Yields the messages of a call item of the Responses API.

    A built-in tool, such as the web search, has its result in the item of its call.
    """
    call_id = item.get("call_id") or item.get("id")
    outputs = [key for key in ("output", "outputs", "results") if item.get(key) is not None]
    if item["type"].endswith("_call"):
        told = (*_ENVELOPE, "call_id", "name", *outputs)
        rest = {key: value for key, value in item.items() if key not in told}
        name = item.get("name") or item["type"].removesuffix("_call")
        yield {"tool_calls": [_call(name, item.get("arguments", rest), call_id)]}
    elif not outputs:
        yield _result("", call_id)
    for key in outputs:
        yield _result(item[key] if key == "output" else dumps(item[key]), call_id)


def _is_foreign(block: Any) -> bool:
    kind = str(block.get("type")) if isinstance(block, dict) else ""
    ends = ("_text", "input_image", "refusal", "thinking", "tool_use", "tool_result")
    return kind.endswith(ends)


def _from_blocks(message: Message, blocks: list[Any]) -> Iterator[Message]:
    """Yields the messages in Anthropic's blocks of content, or in those of the Responses API.

    A result in it is a turn of its own.
    """
    begun: Message = {}
    said = False
    for block in blocks:
        kind = str(block.get("type")) if isinstance(block, dict) else ""
        if kind.endswith("tool_result"):
            yield from [_finished(message, begun)] if begun else []
            content = block.get("content")
            content = content if kind == "tool_result" else dumps(content)
            yield _result(content, block.get("tool_use_id"))
            begun, said = {}, True
        elif kind.endswith("tool_use"):
            call = _call(block["name"], block.get("input", {}), block.get("id"))
            begun.setdefault("tool_calls", []).append(call)
        elif kind == "thinking":
            begun[_THOUGHT] = begun.get(_THOUGHT, "") + block["thinking"]
        elif kind != "redacted_thinking":
            begun.setdefault("content", []).append(_as_part(block))
    if begun or not said:
        yield _finished(message, begun)


def _finished(message: Message, begun: Message) -> Message:
    parts = begun.get("content")
    return (
        message
        | begun
        | {"content": parts and (words_of(parts) if is_only_words(parts) else parts)}
    )


def _as_part(block: Any) -> Any:
    kind = block.get("type") if isinstance(block, dict) else None
    if kind in ("input_text", "output_text", "refusal"):
        return {"type": "text", "text": block.get("text", block.get("refusal"))}
    if kind == "input_image" and block.get("image_url"):
        return {"type": "image_url", "image_url": {"url": block["image_url"]}}
    return block
