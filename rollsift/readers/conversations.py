"""Finds the prompt and the response in a batch of conversations."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rollsift.data import arrow_types, columns, fields, messages
from rollsift.data.columns import PROMPT, RESPONSE
from rollsift.data.conversion import as_text, from_python, to_python
from rollsift.data.messages import ASSISTANT, SYSTEM, TOOL, USER, Chat, chats_of
from rollsift.data.statistics import Statistic, Statistics
from rollsift.readers.chat_forms import NotAChat, as_chat, without_bookkeeping
from rollsift.readers.layout import Layout

_LONGER = Statistic("chats in which the assistant spoke before the response", int)
_ROLES = pa.array([SYSTEM, USER, ASSISTANT, TOOL])


class Cut(NamedTuple):
    """The columns that come of some conversations, by their names, and each row's fault."""

    made: dict[str, pa.Array]
    faults: pa.Array
    statistics: Statistics


def cut(stored: dict[str, pa.Array], system: pa.Array, layout: Layout) -> Cut:
    """Cuts conversations into prompts and responses.

    `stored` has the prompts and the responses. Whole chats stand as the latter.
    """
    rows = len(system)
    chats = {name: stored[name] for name in layout.chats if arrow_types.is_list(stored[name].type)}
    is_plain = system.null_count == rows and all(map(_is_plain, chats.values()))
    if is_plain and not layout.all_turns and not layout.repeats_response:
        if not layout.whole_chats:
            return Cut({}, pa.nulls(rows), Statistics())
        if layout.paths.get(PROMPT) == layout.paths[RESPONSE] and RESPONSE in chats:
            return _cut_plain(chats[RESPONSE])
    given = {name: chats_of(values) for name, values in chats.items()}
    asked = given.get(PROMPT) or (to_python(stored[PROMPT]) if PROMPT in stored else [None] * rows)
    said = given.get(RESPONSE) or [None] * rows
    if RESPONSE in stored and RESPONSE not in given and layout.all_turns:
        said = to_python(stored[RESPONSE])
    found: list[dict[str, Any]] = []
    faults: list[str | None] = [None] * rows
    for row, instructions in enumerate(to_python(as_text(system))):
        try:
            found.append(_cut_one(asked[row], said[row], instructions, layout))
        except NotAChat as fault:
            found.append({})
            faults[row] = str(fault)
    names = {*chats, *(name for one in found for name in one)} - {_LONGER.name}
    made = {}
    for name in sorted(names):
        values = [one.get(name) for one in found]
        if name in given:  # what needed no change stays as it was written
            if values == given[name]:
                continue
            each = zip(values, given[name], to_python(chats[name]), strict=True)
            values = [written if new == old else new for new, old, written in each]
        made[name] = from_python(values)
    longer = sum(one.get(_LONGER.name, 0) for one in found)
    return Cut(made, pa.array(faults, pa.string()), Statistics().add(_LONGER, longer))


def _is_plain(chats: pa.Array) -> bool:
    """Returns whether the chats have only the usual roles, and text."""
    turns = arrow_types.items_of(chats)
    if not pa.types.is_struct(turns.type) or set(turns.type.names) != {"role", "content"}:
        return False
    role, content = (fields.reach(turns, (name,)) for name in ("role", "content"))
    return all(
        arrow_types.is_text(part.type) and not part.null_count for part in (role, content)
    ) and (pc.all(pc.is_in(role, _ROLES.cast(role.type)), min_count=0).as_py())


def _cut_plain(chats: pa.Array) -> Cut:
    """Cuts plain chats as `_cut_one` does, without leaving Arrow."""
    lengths, turns = arrow_types.lengths_of(chats), arrow_types.items_of(chats)
    row, place = arrow_types.places_of(lengths)
    own = columns.to_mask(pc.equal(fields.reach(turns, ("role",)), ASSISTANT))
    is_last = own & (place == lengths[row] - 1)
    answered = np.bincount(row[is_last], minlength=len(lengths))
    last = pa.array(np.cumsum(lengths) - 1, mask=answered == 0)
    made = {
        PROMPT: arrow_types.make_lists(turns.filter(~is_last), lengths - answered),
        RESPONSE: fields.reach(turns, ("content",)).take(last),
    }
    longer = len(np.unique(row[own & ~is_last]))
    return Cut(made, pa.nulls(len(chats)), Statistics().add(_LONGER, longer))


def _cut_one(
    prompt: Any, response: Any, instructions: str | None, layout: Layout
) -> dict[str, Any]:
    found: dict[str, Any] = {}
    one_column = layout.whole_chats and layout.paths.get(PROMPT) == layout.paths[RESPONSE]
    if PROMPT in layout.chats and not one_column:
        prompt = _instructed(as_chat(prompt or []), instructions)
        found[PROMPT] = prompt = messages.question(prompt) if layout.repeats_response else prompt
    elif instructions and isinstance(prompt, str) and not layout.whole_chats:
        found[columns.PROMPT_MESSAGES] = _instructed([messages.turn(USER, prompt)], instructions)
    if RESPONSE in layout.chats and response is not None:
        response = without_bookkeeping(response) if layout.trajectory else response
        found[RESPONSE] = response = as_chat(response)
    if layout.whole_chats:
        whole = _instructed(response or [], None if layout.batch_results else instructions)
    elif layout.all_turns and PROMPT in found and response not in (None, []):
        history, reply, _ = messages.dialogue(messages.question(prompt), response)
        whole, one_column = history + reply, True
    else:
        return found
    spoke = [at for at, message in enumerate(whole) if messages.is_policys(message)]
    if layout.all_turns or layout.batch_results:
        start = spoke[0] if spoke else len(whole)
    else:
        start = len(whole) - (spoke[-1:] == [len(whole) - 1])
        found[_LONGER.name] = bool(spoke) and spoke[0] < start
    history, reply = whole[:start], whole[start:]
    if one_column:
        found[PROMPT] = history
    elif history and history not in (prompt, [messages.turn(USER, prompt)]):
        found[columns.PROMPT_MESSAGES] = history
    return found | ({RESPONSE: reply or None} if layout.all_turns else _as_text(reply))


def _instructed(chat: Chat, instructions: str | None) -> Chat:
    if not instructions or not chat or chat[0]["role"] == SYSTEM:
        return chat
    return [messages.turn(SYSTEM, instructions), *chat]


def _as_text(reply: Chat) -> dict[str, Any]:
    if not reply:
        return {RESPONSE: None}
    own = [message for message in reply if messages.is_policys(message)]
    if not all(messages.is_only_words(message.get("content")) for message in own):
        raise NotAChat("the last turn has a part that is not text")
    more = len(reply) > 1 or any(reply[0].get(key) for key in ("tool_calls", "reasoning_content"))
    if not more:
        content = reply[0].get("content")
        return {RESPONSE: None if content is None else messages.words_of(content)}
    return {RESPONSE: messages.own_words(reply), columns.RESPONSE_MESSAGES: reply}


def turn_warnings(statistics: Statistics, groups_look_wrong: bool) -> Iterator[str]:
    if groups_look_wrong and (count := statistics[_LONGER]):
        yield (
            f"In {count:,} chats the assistant also speaks before the last turn, which alone was "
            "taken as the response. If they are whole trajectories, give --response_turns all."
        )
