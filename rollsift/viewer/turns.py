"""Cuts a conversation into what is shown of it: words, reasoning, tool calls and their results."""

import json
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from rollsift.data import messages
from rollsift.data.chat import chat_in
from rollsift.data.conversion import text_of
from rollsift.data.final_words import reasoning_end
from rollsift.data.messages import ASSISTANT, TOOL, Chat, Message

WORDS, REASONING, UNFINISHED, REFUSAL = "words", "reasoning", "reasoning, never closed", "refusal"
CALL, RESULT = "call", "result"
_THOUGHTS = ("reasoning_content", "reasoning", "thinking")
_SHELLS = re.compile("bash|shell|terminal|command|cmd", re.IGNORECASE)
_HOLD_CODE = ("code", "command", "cmd", "script", "sql")
# As verl dumps a trajectory, in one text.
_WRITTEN = re.compile(
    r"<tool_call>(?P<call>(?:(?!</?tool_call>).)*+)</tool_call>"
    r"|(?:(?:<\|im_end\|>)?\n(?:<\|im_start\|>)?(?:user|tool)\n)?"
    r"<tool_response>(?P<result>(?:(?!</?tool_response>).)*+)</tool_response>"
    r"(?:(?:<\|im_end\|>)?\n(?:<\|im_start\|>)?assistant\n)?",
    re.DOTALL,
)


class Turn(NamedTuple):
    """A piece of a transcript."""

    label: str  # what to call it; none for a plain text
    text: str
    kind: str = WORDS
    role: str = ""
    number: int = 1  # of its message. A tool's result has that of its call


class Argument(NamedTuple):
    """An argument of a tool call."""

    name: str
    text: str
    language: str = ""


def turns_of(chat: Chat, question: str | None = None) -> list[Turn]:
    """Returns a chat's pieces, with each result after its call. `question` may open a thought."""
    slots: list[list[Turn]] = []
    unanswered: list[tuple[Any, list[Turn]]] = []  # of the last message: a call's id, and its slot
    number = 0
    for message in chat:
        role, wanted = str(message.get("role", ASSISTANT)), message.get("tool_call_id")
        fitting = (
            at for at, (id, _) in enumerate(unanswered) if not (id and wanted) or id == wanted
        )
        if role == TOOL and (at := next(fitting, None)) is not None:
            slot = unanswered.pop(at)[1]
            label = f"result of {slot[0].label.removeprefix('calls ')}"
            slot.append(Turn(label, _words(message), RESULT, role, slot[0].number))
            continue
        number += 1
        calls = list(_calls(message, role, number))
        if role != TOOL:
            unanswered = [(id, [call]) for id, call in calls]
        said = _said(message, role, question if number == 1 else None, bool(calls))
        slots.append([Turn(label, text, kind, role, number) for label, text, kind in said])
        slots += (slot for _, slot in unanswered if role != TOOL)
    turns = [turn for slot in slots for turn in slot]
    is_plain = len(chat) == 1 and not chat[0].get("tool_calls")
    return [t._replace(label="") if is_plain and t.kind == WORDS else t for t in turns]


def without_template(prompt: list[Turn]) -> list[Turn]:
    """Returns the turns in a prompt that has been through a chat template, or else the prompt."""
    chat = len(prompt) == 1 and chat_in(prompt[0].text)
    return turns_of(chat) if chat else prompt


def with_written_calls(reply: Chat) -> Chat:
    """Returns a response whose calls and results are tags in one text as messages of their own."""
    if not (text := only_text(reply)) or "</tool_" not in text:
        return reply
    chat: Chat = []
    done = 0
    for found in _WRITTEN.finditer(text):
        call = _parsed(found["call"])
        if found["call"] is not None and not (isinstance(call, dict) and "name" in call):
            continue  # a call that cannot be read stays among the words
        words = text[done : found.start()].strip()
        if words or (call and not (chat and messages.is_policys(chat[-1]))):
            chat.append(messages.turn(ASSISTANT, words))
        if call:
            given = json.dumps(call.get("arguments", call), ensure_ascii=False)
            function = {"name": call["name"], "arguments": given}
            chat[-1].setdefault("tool_calls", []).append({"function": function})
        else:
            chat.append(messages.turn(TOOL, found["result"].strip()))
        done = found.end()
    rest = text[done:].strip()
    return [*chat, *[messages.turn(ASSISTANT, rest)] * bool(rest)] if chat else reply


def only_text(chat: Chat) -> str | None:
    """Returns the text of a chat that is nothing more."""
    is_bare = len(chat) == 1 and chat[0].keys() <= {"role", "content"}
    return content if is_bare and isinstance(content := chat[0].get("content"), str) else None


def arguments_of(call: Turn) -> list[Argument]:
    """Returns a call's arguments one by one if any is code or has lines, and else as written."""
    given = _parsed(call.text)
    texts = (
        {k: v for k, v in given.items() if isinstance(v, str)} if isinstance(given, dict) else {}
    )
    if not any("\n" in text or name in _HOLD_CODE for name, text in texts.items()):
        return [Argument("", call.text, "json")]

    def language(name: str) -> str:
        if name not in _HOLD_CODE:
            return "" if name in texts else "json"
        usual = "bash" if _SHELLS.search(f"{call.label} {name}") else "python"
        return texts.get("language") or ("sql" if name == "sql" else usual)

    return [
        Argument(name, texts.get(name) or json.dumps(value, ensure_ascii=False), language(name))
        for name, value in given.items()
    ]


def _parsed(text: str | None) -> Any:
    try:
        return json.loads(text or "")
    except (ValueError, RecursionError):
        return None


def _parts(message: Message) -> list[Any]:
    return content if isinstance(content := message.get("content"), list) else [content]


def _words(message: Message) -> str:
    def words(part: Any) -> str:
        if not isinstance(part, dict) or messages.is_only_words(part):
            return messages.words_of(part)
        return f"[{part.get('type', 'media')}]"

    return "\n\n".join(filter(None, map(words, _parts(message))))


def _said(
    message: Message, role: str, question: str | None, has_calls: bool
) -> Iterator[tuple[str, str, str]]:
    """Yields the label, the text and the kind of each piece of a message, but for its calls."""
    thoughts = [text_of(message[key]) or "" for key in _THOUGHTS if message.get(key)]
    yield from ((REASONING, thought, REASONING) for thought in dict.fromkeys(thoughts))
    words, refusal = _words(message), message.get(REFUSAL)
    if messages.is_policys(message) and (end := reasoning_end(words, question)):
        is_open = reasoning_end(f"{words} and", question) > len(words) + 1
        kind = UNFINISHED if is_open else REASONING
        yield kind, words[:end].strip(), kind  # with its tags, which a reward may look at
        if is_open:
            return
        words = words[end:].lstrip()
    if words or not (has_calls or refusal):
        yield role, words, RESULT if role == TOOL else WORDS
    if refusal:
        yield REFUSAL, text_of(refusal) or "", REFUSAL


def _calls(message: Message, role: str, number: int) -> Iterator[tuple[Any, Turn]]:
    """Yields each call's id and its piece. Calls that were made together are numbered."""
    calls = message.get("tool_calls") or []
    calls = list(filter(None, calls if isinstance(calls, list) else [calls]))
    for at, call in enumerate(calls, 1):
        known = call if isinstance(call, dict) else {}
        if not isinstance(function := known.get("function"), dict):
            function = {"name": "a tool", "arguments": call}
        label = f"calls {function.get('name')}{f' ({at} of {len(calls)})' * (len(calls) > 1)}"
        text = text_of(function.get("arguments")) or ""
        yield known.get("id"), Turn(label, text, CALL, role, number)
