"""Reads a server's reply. A value of the wrong kind costs its own rollout, and no other."""

import json
from collections.abc import Callable
from typing import Any

from rollsift.curation.encoding import brief
from rollsift.generation.backend import LENGTH, Sample

# After these, the text is not all that the policy had to say, or is not the policy's.
_UNFINISHED = ("abort", "error", "server_interrupted", "content_filter", "refusal")
_LARGEST_ID = 2**31 - 1


class _Unusable(Exception):
    """A choice that is no rollout: why, and the value that shows it."""


def read_choices(
    reply: Any, wanted: int, most_tokens: int, hide: Callable[[str], str]
) -> list[Sample]:
    """At most `wanted` samples. `hide` takes the secrets out of what is quoted."""
    choices = _at(reply, "choices")
    if not isinstance(choices, list):
        return []
    used = _at(reply, "usage", "completion_tokens") if len(choices) == 1 else None
    samples = []
    for choice in choices[:wanted]:
        try:
            samples.append(_sample(choice, used, most_tokens))
        except _Unusable as fault:
            why, value = fault.args
            samples.append(Sample(error=brief(ValueError(hide(f"{why} {value!r}")))))
    return samples


def _sample(choice: Any, used: Any, most_tokens: int) -> Sample:
    reason = _text(_at(choice, "finish_reason"), "finish_reason") or None
    if reason in _UNFINISHED:
        raise _Unusable("the server ended it with", reason)
    if isinstance(message := _at(choice, "message"), dict):
        text = _text_of(message, is_cut=reason == LENGTH)
    elif _at(choice, "text") is not None:
        text = _text(choice["text"], "text")
    else:
        raise _Unusable("the reply has no message and no text:", choice)
    ids = choice.get("token_ids") or choice.get("response_token_ids") or None  # vLLM's, SGLang's
    if ids and not _are_token_ids(ids):
        raise _Unusable("the reply's token ids are", ids)
    # Hidden reasoning is counted too, but stays within the limit.
    used = used if _is_within(used, max(most_tokens, len(text.encode()) + 1)) else None
    tokens = _at(choice, "logprobs", "content") or _at(choice, "logprobs", "tokens")
    length = len(ids or ()) or used or (isinstance(tokens, list) and len(tokens)) or None
    return Sample(text, ids, length, reason)


def _text_of(message: dict[str, Any], is_cut: bool = False) -> str:
    """All that the policy said, also where the server has parsed parts of it out."""
    if refusal := message.get("refusal"):
        raise _Unusable("the server gave a refusal:", refusal)
    text = _text(message.get("content"), "content")
    calls = message.get("tool_calls") or []
    if not (isinstance(calls, list) and all(_at(call, "function") for call in calls)):
        raise _Unusable("the reply's tool_calls are", calls)
    if thought := _text(message.get("reasoning_content") or message.get("reasoning"), "reasoning"):
        is_thinking = is_cut and not text and not calls
        text = f"<think>{thought}" + ("" if is_thinking else f"</think>{text}")
    written = [json.dumps(call["function"]) for call in calls]
    return "\n".join([text, *written] if text else written)


def _text(value: Any, name: str) -> str:
    if not isinstance(value, str | None):
        raise _Unusable(f"the reply's {name} is not text:", value)
    return (value or "").encode(errors="replace").decode()  # a cut may leave half a surrogate pair


def _are_token_ids(ids: Any) -> bool:
    are_whole = isinstance(ids, list) and set(map(type, ids)) == {int}
    return are_whole and min(ids) >= 0 and max(ids) <= _LARGEST_ID


def _is_within(value: Any, most: int) -> bool:
    return type(value) is int and 0 <= value <= most


def _at(value: Any, *path: str) -> Any:
    for name in path:
        value = value.get(name) if isinstance(value, dict) else None
    return value
