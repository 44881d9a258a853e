"""Puts --system_prompt before the prompts, in `prompt_messages`. `prompt` stays as it is."""

import pyarrow as pa

from rollsift.curation.prompts import prompts_and_tools
from rollsift.data import columns, messages
from rollsift.data.conversion import from_python
from rollsift.data.ledger import Outcome
from rollsift.data.statistics import Statistic
from rollsift.settings.flags import check

OWN_SYSTEM_PROMPTS = Statistic("prompts with a system message of their own", int)
_INSTRUCTED = b"rollsift:instructed"


def with_system_prompt(batch: pa.RecordBatch, text: str | None) -> Outcome:
    """Puts the system prompt before each prompt.

    A chat's own system message stands, as it does in the trainers.
    """
    if not text or any(columns.marked(field, _INSTRUCTED) for field in batch.schema):
        return Outcome(batch)
    chats, own = messages.without_nulls(prompts_and_tools(batch, as_chat=True)[0]), 0
    for chat in chats:
        check(
            isinstance(chat, list) and not isinstance(chat[0], int),
            "--system_prompt needs plain text or messages, and this prompt is token ids or has "
            f"been through a chat template: {chat!r:.200}",
        )
        if isinstance(chat[0], dict) and chat[0].get("role") in messages.INSTRUCTS:
            own += chat[0].get("content") != text
        else:
            chat.insert(0, messages.turn(messages.SYSTEM, text))
    marks = {_INSTRUCTED: b""}
    outcome = Outcome(columns.put(batch, columns.PROMPT_MESSAGES, from_python(chats), marks))
    outcome.statistics.add(OWN_SYSTEM_PROMPTS, own)
    return outcome
