"""Recognises text that has been through a chat template, and finds the messages in it."""

import re
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rollsift.data import arrow_types, columns, messages, options
from rollsift.data.conversion import from_python, to_python

# A role's marker. Decoding without special tokens, as verl's dumps do, leaves the role on a line.
_TEMPLATED = (
    r"<\|(im_start|start_header_id|user|start|header_start)\|>|<start_of_turn>|\[INST\]"
    "|<\uff5cUser\uff5c>"
    r"|(?s:^(system|user)\n.*\nassistant\n)"
)
_ROLE = "system|developer|user|assistant|model|tool|ipython"
# What opens a turn, in each family of templates. The first that occurs in a text is its family.
_OPENINGS = [
    re.compile(pattern)
    for pattern in (
        rf"<\|im_start\|>({_ROLE})(?:\n|<\|im_sep\|>|$)",
        rf"<\|(?:start_header_id|header_start)\|>({_ROLE})<\|(?:end_header_id|header_end)\|>",
        rf"<\|start\|>({_ROLE})(?:(?:<\|channel\|>\w+)?<\|message\|>|$)",
        rf"<start_of_turn>({_ROLE})(?:\n|$)",
        "<\uff5c(User|Assistant)\uff5c>",
        rf"<\|({_ROLE})\|>",
        r"(\[SYSTEM_PROMPT\]|(?:\[INST\]\s*)?<<SYS>>|<</SYS>>|\[/?INST\])",
        rf"(?:^|\n)({_ROLE})\n",
    )
]
_ROLES = {"model": "assistant", "ipython": "tool", "[/INST]": "assistant"}
_ROLES |= dict.fromkeys(("[INST]", "<</SYS>>"), "user")
_MARKERS = re.compile(
    r"<\|(?:im_end|eot_id|eom_id|eot|end|return|endoftext|begin_of_text|startoftext)\|>|"
    r"<end_of_turn>|<bos>|</?s>|\[/SYSTEM_PROMPT\]|\[gMASK\]<sop>|<\uff5c\w+\u2581of\u2581\w+\uff5c>"
)
_IS_TEMPLATED = re.compile(_TEMPLATED)


def chat_in(text: str) -> list[dict[str, str]] | None:
    """Returns the messages that a chat template made this text of, or None if it is plain text.

    The opening of the answer is left out, with whatever the template began that with.
    """
    if not _IS_TEMPLATED.search(text):
        return None
    pieces = next((found for each in _OPENINGS if len(found := each.split(text)) > 1), None)
    if not pieces:
        return None
    before, *rest = pieces
    roles = (_ROLES.get(r, r.lower() if r.isalpha() else "system") for r in ["system", *rest[::2]])
    said = (_MARKERS.sub("", content).strip() for content in [before, *rest[1::2]])
    turns = [{"role": role, "content": words} for role, words in zip(roles, said, strict=True)]
    turns = turns if turns[0]["content"] else turns[1:]
    return turns[:-1] if len(turns) > 1 and turns[-1]["role"] == "assistant" else turns


def is_templated(texts: pa.Array) -> np.ndarray:
    return columns.to_mask(pc.match_substring_regex(texts, _TEMPLATED))


def as_user_turns(prompts: pa.Array) -> list[Any]:
    """Makes each plain text a chat of one turn, and leaves any other prompt as it is."""
    asked = to_python(prompts)
    for row in np.flatnonzero(~is_templated(prompts)) if arrow_types.is_text(prompts.type) else ():
        asked[row] = [{"role": "user", "content": asked[row]}]
    return asked


def as_chats(prompts: pa.Array) -> pa.Array:
    """Returns a column of texts as one of messages. Any other column stays as it is."""
    if not arrow_types.is_text(prompts.type):
        return prompts
    texts = to_python(prompts)
    chats = ((t and (chat_in(t) or [messages.turn(messages.USER, t)])) or None for t in texts)
    return pa.array(chats, pa.list_(pa.struct(dict.fromkeys(("role", "content"), pa.string()))))


def around_last_question(text: str) -> tuple[str, str, str]:
    """Cuts a chat template's text before and after the user's last turn. Plain text is one turn."""
    asked = [turn["content"] for turn in chat_in(text) or () if turn["role"] == messages.USER]
    found = text.rpartition(asked[-1]) if any(asked[-1:]) else ("", "", "")
    return found if found[1] else ("", text, "")


def with_options(prompt: Any, listed: list[str] | None) -> Any:
    """Returns a text or a chat with lettered options after its question, unless it has them."""
    if not listed or len(listed) < 2 or not (block := options.lettered(listed)):
        return prompt
    if isinstance(prompt, str):
        if options.are_listed(listed, prompt):
            return prompt
        before, question, after = around_last_question(prompt)
        return f"{before}{question.rstrip()}\n{block}{after}"
    if not messages.is_chat(prompt):
        return prompt
    turns = [at for at, turn in enumerate(prompt) if turn.get("role") == messages.USER]
    if not turns or options.are_listed(listed, messages.all_words(prompt)):
        return prompt
    last = turns[-1]
    if isinstance(said := prompt[last].get("content") or "", list):
        said = [*said, {"type": "text", "text": f"\n{block}"}]
    else:
        said = f"{str(said).rstrip()}\n{block}"
    return [*prompt[:last], prompt[last] | {"content": said}, *prompt[last + 1 :]]


def all_with_options(prompts: pa.Array, listed: pa.Array) -> pa.Array:
    """Does `with_options` for a column of prompts, and their `identity.options_of`."""
    if listed.null_count == len(listed) or arrow_types.is_token_ids(prompts.type):
        return prompts
    made = list(map(with_options, to_python(prompts), listed.to_pylist()))
    if not arrow_types.holds(prompts.type, arrow_types.is_json):
        return pa.array(made, prompts.type)
    return from_python(made)
