"""A conversation, as the readers, the rewards, the exports and the trainer all hold it.

That is OpenAI's chat form: a list of {role, content}, where the assistant may add `tool_calls` and
`reasoning_content`, and a tool answers under the role "tool". readers/chat_forms.py brings other
forms into it.
"""

import json
import re
from collections.abc import Iterable
from typing import Any, NamedTuple

import pyarrow as pa

from rollsift.data import arrow_types
from rollsift.data.conversion import text_of, to_python

Message = dict[str, Any]
Chat = list[Message]
SYSTEM, USER, ASSISTANT, TOOL = "system", "user", "assistant", "tool"
INSTRUCTS = (SYSTEM, "developer")
_READS_PARTS = re.compile(r"""\.text\b|\[['"]text['"]\]""")


def chats_of(lists: pa.Array) -> list[Any]:
    """Returns the chats, less the keys that Arrow gave a message because others have them."""
    stored = to_python(lists)
    if not arrow_types.is_list(lists.type):
        return stored
    deep = not arrow_types.is_json(lists.type.value_type)
    return [[_bare(turn, deep) for turn in chat or () if turn is not None] for chat in stored]


def _bare(turn: Any, deep: bool) -> Any:
    if not isinstance(turn, dict):
        return turn
    if not any(value is None or (deep and type(value) is not str) for value in turn.values()):
        return turn
    kept = ("content",) if turn.get("tool_calls") else ()  # the form of a call without words
    pairs = ((key, value) for key, value in turn.items() if value is not None or key in kept)
    return {key: without_nulls(value) if deep else value for key, value in pairs}


def without_nulls(value: Any) -> Any:
    """Removes the null values, which a template would print.

    The default of an optional parameter is meant, and stays.
    """
    if not isinstance(value, dict):
        return list(map(without_nulls, value)) if isinstance(value, list) else value
    kept = ("default",) if value.get("anyOf") or isinstance(value.get("type"), list) else ()
    return {k: without_nulls(item) for k, item in value.items() if item is not None or k in kept}


def turn(role: str, content: Any) -> Message:
    return {"role": role, "content": content}


def is_policys(message: Message) -> bool:
    return message.get("role", ASSISTANT) == ASSISTANT


def words_of(content: Any) -> str:
    """Returns the text of a message's content, which is text or a list of parts."""
    parts = content if isinstance(content, list) else [content]
    return "".join(text_of(p.get("text") if isinstance(p, dict) else p) or "" for p in parts)


def is_only_words(content: Any) -> bool:
    parts = content if isinstance(content, list) else [content]
    return all(not isinstance(p, dict) or isinstance(p.get("text"), str) for p in parts)


def all_words(chat: Iterable[Message]) -> str:
    return "\n".join(words_of(m["content"]) for m in chat if m.get("content") is not None)


def own_words(reply: Chat) -> str:
    """Returns the policy's own text, which is graded: no calls, and no tool's or user's turn."""
    return all_words(filter(is_policys, reply))


def question(prompt: Chat) -> Chat:
    """Returns a prompt without a last assistant's turn, which is a reference that no policy saw."""
    return prompt[:-1] if len(prompt) > 1 and prompt[-1].get("role") == ASSISTANT else prompt


class Dialogue(NamedTuple):
    """A whole conversation, cut where the policy first speaks."""

    history: Chat
    reply: Chat
    only_a_label: bool = False  # the prompt was a text that is no part of the conversation


def dialogue(prompt: Chat | str, response: Chat | str) -> Dialogue:
    """Joins a prompt and a response into a dialogue that has each turn once.

    Files differ in how much of the conversation they hold as the response.
    """
    asked = [turn(USER, prompt)] if isinstance(prompt, str) else prompt
    if isinstance(response, str):
        return Dialogue(asked, [turn(ASSISTANT, response)])
    if len(response) >= len(asked) and all(map(_same, asked, response)):
        response = response[len(asked) :]
    first = next((at for at, message in enumerate(response) if is_policys(message)), len(response))
    lead, reply = response[:first], response[first:]
    unsaid = [message for message in asked if not any(_repeats(m, message) for m in lead)]
    if not lead or lead[0].get("role") not in INSTRUCTS:
        return Dialogue(unsaid + lead, reply)
    # A conversation has its instructions first, so this one is whole.
    if isinstance(prompt, str) and any(message.get("role") == USER for message in lead):
        return Dialogue(lead, reply, bool(unsaid))
    return Dialogue(lead[:1] + unsaid + lead[1:], reply)


def dialogue_of(prompt: Any, response: Chat | str, before: Any, in_full: Any) -> Dialogue:
    """Returns a row's dialogue.

    `before` and `in_full` are its `prompt_messages` and `response_messages`, if it has them.
    """
    # Whoever changed the response has left those behind.
    if is_chat(in_full) and own_words(in_full) == response:
        response = in_full
    prompt = before if is_chat(before) else prompt
    return dialogue(question(prompt) if isinstance(prompt, list) else prompt or "", response)


def is_chat(value: Any) -> bool:
    return bool(value) and isinstance(value, list) and all(isinstance(m, dict) for m in value)


def _same(one: Message, other: Message) -> bool:
    return _said(one) == _said(other)


def _repeats(message: Message, earlier: Message) -> bool:
    """Returns whether a message repeats an earlier one.

    An environment may wrap the prompt in its own instructions.
    """
    (role, words), (earlier_role, earlier_words) = _said(message), _said(earlier)
    return role == earlier_role and (earlier_words in words if earlier_words else not words)


def _said(message: Message) -> tuple[Any, str]:
    return message.get("role"), words_of(message.get("content"))


def for_template(chat: Chat, template: str = "") -> Chat:
    """Returns a chat as transformers' templates take it, which is not quite as a server does.

    `template` is the template's source, where that is known.
    """
    in_parts = not all(is_only_words(message.get("content")) for message in chat)
    made = []
    for message in chat:
        message = {key: value for key, value in message.items() if value is not None}
        content = message.get("content", "")
        if in_parts:
            content = list(map(_as_part, content if isinstance(content, list) else [content]))
        elif not isinstance(content, list) or not _READS_PARTS.search(template):
            content = words_of(content)
        message["content"] = content
        if message.get("role") in INSTRUCTS and message["role"] not in template:
            message["role"] = SYSTEM
        if calls := message.pop("tool_calls", None):
            message["tool_calls"] = list(map(_with_parsed_arguments, calls))
        made.append(message)
    return made


def _as_part(item: Any) -> Any:
    return item if isinstance(item, dict) else {"type": "text", "text": words_of(item)}


def _with_parsed_arguments(call: Any) -> Any:
    """Parses a call's arguments, since a template would quote their text a second time."""
    try:
        arguments = json.loads(call["function"]["arguments"] or "{}")
        json.dumps(arguments, ensure_ascii=False, allow_nan=False).encode()
    except (TypeError, KeyError, ValueError, RecursionError):  # parsed already, or badly written
        return call
    if not isinstance(arguments, dict):
        return call
    return call | {"function": call["function"] | {"arguments": arguments}}
