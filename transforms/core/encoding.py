"""Encodes a prompt as a trainer will."""

import json
from collections.abc import Sequence
from typing import Any, NamedTuple

from rollsift.errors import UserError
from rollsift.transforms.core.options import check, check_at_least, check_choice

TRUNCATIONS = ("delete", "left", "right")
TOOLS = ("tools", "body.tools")  # the second in the requests of a batch job


class Encoded(NamedTuple):
    """Token ids, or else why there are none."""

    ids: list[int] | None
    error: str | None = None


class Encoder:
    """A prompt is text, messages or token ids."""

    def __init__(
        self,
        tokenizer: Any,
        max_length: int | None = None,
        truncation: str = "delete",
        keep_response: bool = False,
    ) -> None:
        check_choice("truncation", truncation, TRUNCATIONS)
        check_at_least(1, max_prompt_length=max_length)
        self._tokenizer, self._keep_response = tokenizer, keep_response
        self._max_length, self._truncation = max_length, truncation

    def encode(self, prompts: Sequence[Any], tools: Sequence[Any] | None = None) -> list[Encoded]:
        """One prompt that cannot be encoded costs no other."""
        results = [Encoded(None)] * len(prompts)
        texts: dict[bool, dict[int, str]] = {True: {}, False: {}}  # by whether BOS is to be added
        bos = self._tokenizer.bos_token
        for row, prompt in enumerate(prompts):
            if isinstance(prompt, str):
                texts[not (bos and prompt.startswith(bos))][row] = prompt
            elif prompt and all(type(item) is int for item in prompt):
                results[row] = Encoded(list(prompt))
            else:
                try:
                    texts[False][row] = self._render(prompt, tools[row] if tools else None)
                except Exception as error:  # a template may raise anything
                    results[row] = _failed(error)
        for special, by_row in texts.items():
            for row, result in zip(by_row, self._ids([*by_row.values()], special), strict=True):
                results[row] = result
        return results

    def fit(self, ids: list[int]) -> list[int] | None:
        """None if they are too many, and may not be cut."""
        limit = self._max_length
        if limit is None or len(ids) <= limit:
            return ids
        if self._truncation == "delete":
            return None
        return ids[-limit:] if self._truncation == "left" else ids[:limit]

    def _render(self, messages: Any, tools: Any) -> str:
        turns = as_turns(messages, self._keep_response)
        return self._tokenizer.apply_chat_template(
            turns,
            tools=as_tools(tools),
            tokenize=False,
            add_generation_prompt=turns[-1]["role"] != "assistant",
        )

    def _ids(self, texts: list[str], special: bool) -> list[Encoded]:
        if not texts:
            return []
        try:
            made = self._tokenizer(
                texts, add_special_tokens=special, return_attention_mask=False, verbose=False
            )
        except Exception as error:
            if len(texts) == 1:
                return [_failed(error)]
            return [result for text in texts for result in self._ids([text], special)]
        return [Encoded(ids) if ids else Encoded(None, "no tokens") for ids in made["input_ids"]]


def as_turns(messages: Any, keep_response: bool = False) -> list[dict[str, Any]]:
    """The messages that a model is to answer."""
    turns = _without_nulls(list(messages or ()))
    for number, turn in enumerate(turns, 1):
        check(isinstance(turn, dict) and "role" in turn, f"message {number} has no role")
        check("content" in turn or "tool_calls" in turn, f"message {number} has no content")
    if turns and turns[-1]["role"] == "assistant" and not keep_response:
        turns.pop()
    check(bool(turns), "there is no message to answer")
    return turns


def as_tools(tools: Any) -> list[Any] | None:
    """Data sets often store them as JSON text, whole or one by one."""
    if isinstance(tools, str):
        tools = _parsed(tools) if tools.strip() else None
    check(not tools or isinstance(tools, list | tuple), "its tools are not a list")
    return [_parsed(t) if isinstance(t, str) else _without_nulls(t) for t in tools or ()] or None


def _parsed(tools: str) -> Any:
    try:
        return json.loads(tools)
    except ValueError:
        raise UserError(f"its tools are not JSON: {tools[:80]!r}") from None


def _without_nulls(value: Any) -> Any:
    """Arrow gives every object the keys of all the others, which a template would print."""
    if isinstance(value, dict):
        return {key: _without_nulls(item) for key, item in value.items() if item is not None}
    return [_without_nulls(item) for item in value] if isinstance(value, list) else value


def _failed(error: Exception) -> Encoded:
    return Encoded(None, " ".join(str(error).split())[:500] or type(error).__name__)
