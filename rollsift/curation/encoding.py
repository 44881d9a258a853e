"""Encodes a prompt as a trainer will."""

import json
from collections.abc import Sequence
from typing import Any, NamedTuple

from rollsift.data.messages import for_template, is_chat, without_nulls
from rollsift.errors import UserError
from rollsift.settings.flags import check


class Encoded(NamedTuple):
    """Token ids, or else why there are none."""

    ids: list[int] | None
    error: str | None = None


def encode(
    tokenizer: Any, prompts: Sequence[Any], tools: Sequence[Any], keep_response: bool = False
) -> list[Encoded]:
    """Returns each prompt's token ids, or why it has none.

    A prompt is text, messages or token ids. One that cannot be encoded costs no other.
    """
    results = [Encoded(None)] * len(prompts)
    texts: dict[bool, dict[int, str]] = {True: {}, False: {}}  # by whether BOS is to be added
    bos = tokenizer.bos_token
    for row, prompt in enumerate(prompts):
        if isinstance(prompt, str):
            texts[not (bos and prompt.startswith(bos))][row] = prompt
        elif prompt and all(type(item) is int for item in prompt):
            results[row] = Encoded(list(prompt))
        else:
            try:
                turns = as_turns(prompt, keep_response)
                asking = turns[-1]["role"] != "assistant"
                texts[False][row] = templated(tokenizer, turns, tools[row], asking)
            except Exception as error:  # a template may raise anything
                results[row] = Encoded(None, brief(error))
    for special, by_row in texts.items():
        for row, result in zip(by_row, _ids(tokenizer, [*by_row.values()], special), strict=True):
            results[row] = result
    return results


def _ids(tokenizer: Any, texts: list[str], special: bool) -> list[Encoded]:
    if not texts:
        return []
    try:
        made = tokenizer(
            texts, add_special_tokens=special, return_attention_mask=False, verbose=False
        )
    except Exception as error:
        if len(texts) == 1:
            return [Encoded(None, brief(error))]
        return [result for text in texts for result in _ids(tokenizer, [text], special)]
    return [Encoded(ids) if ids else Encoded(None, "no tokens") for ids in made["input_ids"]]


class Frame(NamedTuple):
    """The special tokens that a tokenizer puts before and after any text, such as T5's end."""

    before: tuple[int, ...] = ()
    after: tuple[int, ...] = ()

    @classmethod
    def of(cls, tokenizer: Any) -> "Frame":
        made = tokenizer("a", return_special_tokens_mask=True)
        own = [place for place, added in enumerate(made["special_tokens_mask"]) if not added]
        ids = tuple(made["input_ids"])
        return cls(ids[: own[0]], ids[own[-1] + 1 :]) if own else cls()


_NO_FRAME = Frame()


def fit(
    ids: list[int], limit: int | None, truncation: str, frame: Frame = _NO_FRAME, prompt: Any = None
) -> list[int] | None:
    """Cuts a prompt's ids as the tokenizer's own truncation does, or returns None under "delete".

    The frame stays. A chat has none, since its template writes the special tokens.
    """
    if limit is None or len(ids) <= limit:
        return ids
    if truncation == "delete":
        return None
    before, after = map(list, _NO_FRAME if is_chat(prompt) else frame)
    start, end = len(before), len(ids) - len(after)
    room = limit - len(before) - len(after)
    if room < 1 or ids[:start] != before or ids[end:] != after:
        return ids[-limit:] if truncation == "left" else ids[:limit]
    return before + (ids[end - room : end] if truncation == "left" else ids[start:][:room]) + after


def templated(tokenizer: Any, turns: list[dict[str, Any]], tools: Any, asking: bool) -> str:
    turns = for_template(turns, str(tokenizer.chat_template))
    return tokenizer.apply_chat_template(
        turns, tools=as_tools(tools), tokenize=False, add_generation_prompt=asking
    )


def as_turns(messages: Any, keep_response: bool = False) -> list[dict[str, Any]]:
    """Returns the messages that a model is to answer."""
    turns = without_nulls(list(messages or ()))
    for number, turn in enumerate(turns, 1):
        check(isinstance(turn, dict) and "role" in turn, f"message {number} has no role")
        says = turn.keys() & {"content", "tool_calls", "reasoning_content"}
        check(bool(says), f"message {number} has no content")
    if turns and turns[-1]["role"] == "assistant" and not keep_response:
        turns.pop()
    check(bool(turns), "there is no message to answer")
    return turns


def as_tools(tools: Any) -> list[Any] | None:
    """Returns a row's tools as a list of functions.

    Data sets often store them as JSON text, whole or one by one.
    """
    if isinstance(tools, str):
        tools = _parsed(tools) if tools.strip() else None
    check(not tools or isinstance(tools, list | tuple), "its tools are not a list")
    listed = (_parsed(t) if isinstance(t, str) else without_nulls(t) for t in tools or ())
    return list(map(_as_function, listed)) or None


def _as_function(tool: Any) -> Any:
    """Puts a tool's schema under "function", where templates and chat servers want it.

    Other tools have it bare.
    """
    if not isinstance(tool, dict) or "name" not in tool or "function" in tool:
        return tool
    schema = {"parameters" if k == "input_schema" else k: v for k, v in tool.items() if k != "type"}
    return {"type": "function", "function": schema} if "parameters" in schema else tool


def _parsed(tools: str) -> Any:
    try:
        return json.loads(tools)
    except ValueError:
        raise UserError(f"its tools are not JSON: {tools[:80]!r}") from None


def brief(error: Exception) -> str:
    """Returns an error's message on one short line, as the detail of a rejected row."""
    return " ".join(str(error).split())[:500] or type(error).__name__
