"""A rollout or a prompt as it is shown: what became of it, and what it says."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import pyarrow as pa

from rollsift.data import arrow_types, columns, fields, ledger, messages, reasons
from rollsift.data.conversion import as_text, text_of, to_python
from rollsift.data.final_words import reasoning_end
from rollsift.data.group_facts import FACTS
from rollsift.report.excerpts import excerpt
from rollsift.report.markup import number

_TEXTS = (columns.PROMPT, columns.RESPONSE, columns.PROMPT_MESSAGES, columns.RESPONSE_MESSAGES)
_OF_A_LEDGER = [ledger.KIND, ledger.REASON, ledger.DETAIL]  # else such columns are the user's own
REASONING = "reasoning"


class Turn(NamedTuple):
    """A piece of a transcript."""

    label: str  # a role, a tool call, or `REASONING`; none for a plain text
    text: str


@dataclass
class Row:
    """A row of data/, rejects/ or scores/, and a row that has its text, which may be the same."""

    listed: dict[str, Any]
    whole: pa.RecordBatch | None
    lacking: str = ""  # what of it cannot be shown, and why
    scores: dict[str, pa.Array] = field(
        default_factory=dict
    )  # each reward's, if `whole` lacks them

    @property
    def id(self) -> str:
        return self.listed.get(columns.ROLLOUT_ID) or ""

    @property
    def title(self) -> str:
        return (
            f"Rollout {self.id}" if self.id else self.listed.get(ledger.KIND, "prompt").capitalize()
        )

    @property
    def figures(self) -> dict[str, str]:
        """Its reward and its advantage, as far as it got."""
        values = {name: self.listed.get(name) for name in (columns.REWARD, columns.ADVANTAGE)}
        return {name: number(value) for name, value in values.items() if value is not None}

    @property
    def place(self) -> str:
        file, row = (self.listed.get(name) for name in (ledger.SOURCE_FILE, ledger.SOURCE_ROW))
        return f"{file}, row {row:,}" if file else ""

    @property
    def fate(self) -> str:
        if not (reason := self.listed.get(ledger.REASON)):
            return "kept"
        return f"{reason}: {self.listed.get(ledger.DETAIL) or reasons.describe(reason)[1]}"

    def others(self, most: int, group: Mapping[str, Any] | None = None) -> dict[str, str]:
        """Each reward's score and entries, and then the columns that its group does not show."""
        whole = self.whole or pa.record_batch({columns.ITEM: [0]})
        for name, values in self.scores.items():
            whole = columns.put(whole, name, values)
        said = {*_TEXTS, columns.ROLLOUT_ID, columns.GROUP_ID, columns.REWARD, columns.ADVANTAGE}
        said |= set(self.listed if whole.schema.names[:3] == _OF_A_LEDGER else ())
        names = [name for name in columns.visible(whole.schema) if name not in said]
        own = [name for name in names if name.startswith(columns.reward_column(""))]
        if len(own) == 1 and to_python(whole[own[0]]) == [self.listed.get(columns.REWARD)]:
            names.remove(own[0])  # the only reward, which is the reward
        for fact, value in (group or {}).items():
            usual = (*fields.USUAL_NAMES.get(fact, ()), fact) if fact in FACTS.names else ()
            path = fields.find_any(whole.schema, usual) or ("",)
            if path[0] in names and as_text(whole[path[0]])[0].as_py() == text_of(value):
                names.remove(path[0])
        names.sort(key=lambda name: not name.startswith((columns.REWARD, columns.ADVANTAGE)))
        return {name: excerpt(whole[name], 0, most) for name in names if whole[name][0].is_valid}

    @cached_property
    def transcript(self) -> tuple[list[Turn], list[Turn]]:
        """The prompt's turns, and the response's."""
        if not self.whole:
            return [], []
        prompt, response, *in_full = (_said(columns.optional(self.whole, name)) for name in _TEXTS)
        asked, reply, _ = messages.dialogue_of(prompt, response or "", *in_full)
        return _turns(asked) if prompt else [], _turns(reply) if response is not None else []


def each_row(batch: pa.RecordBatch) -> Iterator[pa.RecordBatch]:
    return (batch[row : row + 1] for row in range(batch.num_rows))


def _said(values: pa.Array) -> Any:
    """A chat, or else text."""
    if arrow_types.is_bytes(values.type) or pa.types.is_struct(values.type):
        return excerpt(values, 0, 200)
    value = messages.chats_of(values)[0] if values[0].is_valid else None
    return value if messages.is_chat(value) else text_of(to_python(values)[0])


def _turns(chat: messages.Chat) -> list[Turn]:
    turns = [turn for message in chat for turn in _pieces(message)]
    is_plain = len(chat) == 1 and not chat[0].get("tool_calls")
    return [Turn("", t.text) if is_plain and t.label != REASONING else t for t in turns]


def _pieces(message: messages.Message) -> Iterator[Turn]:
    content = message.get("content")
    words = "".join(
        messages.words_of(part)
        if not isinstance(part, dict) or messages.is_only_words(part)
        else f"[{part.get('type', 'media')}]"
        for part in (content if isinstance(content, list) else [content])
    )
    if thought := message.get("reasoning_content"):
        yield Turn(REASONING, text_of(thought) or "")
    if messages.is_policys(message) and (end := reasoning_end(words)):
        yield Turn(REASONING, words[:end].strip())  # with its tags, which a reward may look at
        words = words[end:].lstrip()
    calls = message.get("tool_calls") or ()
    if words or not calls:
        yield Turn(str(message.get("role", messages.ASSISTANT)), words)
    for call in calls if isinstance(calls, list) else [calls]:
        function = call.get("function") if isinstance(call, dict) else None
        if isinstance(function, dict):
            yield Turn(f"calls {function.get('name')}", text_of(function.get("arguments")) or "")
        elif call:
            yield Turn("calls", text_of(call) or "")
