"""NeMo-RL's logs, in which each row is a batch of one, and `content` holds the turns."""

import re
from itertools import cycle
from typing import Any

import pyarrow as pa

from rollsift.data import arrow_types, chat, columns, messages
from rollsift.data.messages import ASSISTANT, SYSTEM, TOOL, USER, Chat, turn

_FILE = re.compile(r"(?:train|val)_data_step(\d{1,15})\b")


def is_log(schema: pa.Schema) -> bool:
    names = set(schema.names)
    return (
        {"content", "idx", "rewards"} <= names
        and columns.RESPONSE not in names
        and arrow_types.is_list(schema.field("rewards").type)
    )


def as_rollout(logged: dict[str, Any], file_name: str) -> dict[str, Any]:
    """Makes a rollout of a logged row, or raises a ValueError if the row holds no turns."""
    row = {key: v[0] if type(v) is list and len(v) == 1 else v for key, v in logged.items()}
    turns = _turns(row.get("content"))
    spoke = [at for at, message in enumerate(turns) if messages.is_policys(message)]
    # What the environment says after the last answer is its verdict.
    asked, reply = (turns[: spoke[0]], turns[spoke[0] : spoke[-1] + 1]) if spoke else (turns, [])
    made = {
        columns.PROMPT: "".join(messages.words_of(m.get("content")) for m in asked),
        columns.RESPONSE: messages.own_words(reply) if reply else None,
        columns.REWARD: row.pop("rewards", None),
    }
    made |= {columns.RESPONSE_MESSAGES: reply} if len(reply) > 1 else {}
    made |= {"step": int(named[1])} if (named := _FILE.match(file_name)) else {}
    return made | {key: value for key, value in row.items() if key not in made}


def _turns(content: Any) -> Chat:
    """Returns a row's `content` as a chat.

    Validation logs messages. Training logs only their texts, whose roles take turns.
    """
    if messages.is_chat(content):
        return [m | {"role": TOOL} if m.get("role") == "environment" else m for m in content]
    if type(content) is not list or not all(type(text) is str for text in content):
        raise ValueError("'content' holds no list of turns")
    first = chat.chat_in(content[0]) if content else None
    opening = [SYSTEM, USER] if first and first[-1]["role"] == SYSTEM else [USER]
    roles = [*opening, *(role for role, _ in zip(cycle((ASSISTANT, TOOL)), content))]
    return list(map(turn, roles, content))
