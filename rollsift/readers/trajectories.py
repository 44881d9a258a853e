"""Tells an agent's trajectories, which are responses as a whole, from answers to one history."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa

from rollsift.data import arrow_types, fields, messages
from rollsift.data.columns import RESPONSE
from rollsift.data.conversion import as_text, dumps
from rollsift.readers.chat_forms import NotAChat, as_chat
from rollsift.readers.layout import Layout

_ROWS_TO_TELL = 200
Outline = tuple[tuple[bool, int], ...]  # for each turn, whether it is the assistant's, and a hash


def outlines_of(sample: pa.RecordBatch, layout: Layout) -> Iterator[Outline]:
    """Yields one for each whole chat in which the assistant speaks before the last turn."""
    if not layout.whole_chats or layout.batch_results or layout.all_turns:
        return
    chats = fields.follow(sample[:_ROWS_TO_TELL], layout.paths[RESPONSE])
    for stored in messages.chats_of(chats) if _may_have_earlier_answers(chats) else ():
        try:
            chat = as_chat(stored or [])
        except NotAChat:
            continue
        if any(map(messages.is_policys, chat[:-1])):
            said = (dumps([turn.get("content"), turn.get("tool_calls")]) for turn in chat)
            yield tuple(zip(map(messages.is_policys, chat), map(hash, said), strict=True))


def _may_have_earlier_answers(chats: pa.Array) -> bool:
    if not arrow_types.is_list(chats.type) or not pa.types.is_struct(chats.type.value_type):
        return arrow_types.is_list(chats.type)
    roles = as_text(fields.reach(arrow_types.items_of(chats), ("role",))).to_pylist()
    lasts = set(np.cumsum(arrow_types.lengths_of(chats)).tolist())
    asks = (*messages.INSTRUCTS, messages.USER)
    return any(role not in asks and place not in lasts for place, role in enumerate(roles, 1))


def are_trajectories(chats: Sequence[Outline]) -> bool:
    """Returns whether most chats end after the last reply, or part from a sibling before it.

    Siblings open alike, and first differ in what the assistant does. Few-shot prompts first differ
    in what the user asks, and answers to one history only in their last turn.
    """
    histories = Counter(chat[:-1] for chat in chats)
    moves: dict[int, set[int]] = defaultdict(set)
    for chat in chats:
        for state, move in _moves(chat):
            moves[state].add(move)

    def is_one(chat: Outline) -> bool:
        parts = any(len(moves[state]) > 1 for state, _ in _moves(chat))
        return not chat[-1][0] or (parts and histories[chat[:-1]] == 1)

    return 2 * sum(map(is_one, chats)) > len(chats)


def _moves(chat: Outline) -> Iterator[tuple[int, int]]:
    """Yields each earlier turn of the assistant, after a hash of all that came before it."""
    state = 0
    for is_own, said in chat[:-1]:
        if is_own:
            yield state, said
        state = hash((state, said))
