"""A rollout or a prompt as it is shown: what became of it, and what it says."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import pyarrow as pa

from rollsift.data import arrow_types, columns, fields, ledger, messages
from rollsift.data.conversion import as_text, text_of, to_python
from rollsift.data.group_facts import FACTS
from rollsift.report.excerpts import excerpt
from rollsift.report.markup import number
from rollsift.viewer.turns import Turn, turns_of

_TEXTS = (columns.PROMPT, columns.RESPONSE, columns.PROMPT_MESSAGES, columns.RESPONSE_MESSAGES)
OF_A_REWARD = (columns.reward_column(""), columns.advantage_column(""))
_OF_A_LEDGER = [ledger.KIND, ledger.REASON, ledger.DETAIL]  # else such columns are the user's own


@dataclass
class Row:
    """A row of data/, rejects/ or scores/, and a row that has its text, which may be the same."""

    listed: dict[str, Any]
    whole: pa.RecordBatch | None
    lacking: str = ""  # what of it cannot be shown, and why
    scores: dict[str, pa.Array] = field(
        default_factory=dict
    )  # each reward's, if `whole` lacks them
    is_reread: bool = False  # `whole` comes from the input, and not from the output
    passed: bool | None = None  # None if the run has no pass rate, or its reward failed
    is_cut_off: bool = False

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
    def verdict(self) -> str:
        return {True: "right", False: "wrong", None: ""}[self.passed]

    def others(self, most: int, group: Mapping[str, Any] | None = None) -> dict[str, str]:
        """Returns each reward's score and entries, and the columns that its group omits."""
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

        def shown(name: str) -> str:
            is_score = name.startswith(OF_A_REWARD) and pa.types.is_floating(whole[name].type)
            return number(whole[name][0].as_py()) if is_score else excerpt(whole[name], 0, most)

        return {name: shown(name) for name in names if whole[name][0].is_valid}

    @cached_property
    def chats(self) -> tuple[messages.Chat, messages.Chat]:
        """The prompt's messages, and the response's."""
        if not self.whole:
            return [], []
        prompt, response, *in_full = (_said(columns.optional(self.whole, name)) for name in _TEXTS)
        asked, reply, _ = messages.dialogue_of(prompt, response or "", *in_full)
        return asked if prompt else [], reply if response is not None else []

    @cached_property
    def transcript(self) -> tuple[list[Turn], list[Turn]]:
        """The prompt's turns, and the response's."""
        asked, reply = self.chats
        return turns_of(asked), turns_of(reply, messages.all_words(asked[-1:]))


def each_row(batch: pa.RecordBatch) -> Iterator[pa.RecordBatch]:
    return (batch[row : row + 1] for row in range(batch.num_rows))


def _said(values: pa.Array) -> Any:
    """Returns a value as a chat, or else as text."""
    if arrow_types.is_bytes(values.type) or pa.types.is_struct(values.type):
        return excerpt(values, 0, 200)
    value = messages.chats_of(values)[0] if values[0].is_valid else None
    return value if messages.is_chat(value) else text_of(to_python(values)[0])
