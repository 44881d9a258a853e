"""Rewrites the user's turn of each prompt by --prompt_template."""

from collections.abc import Callable
from functools import partial
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from rollsift.curation import measures
from rollsift.data import arrow_types, chat, columns, fields, identity, messages, options
from rollsift.data.columns import PROMPT, PROMPT_MESSAGES, UNTEMPLATED_PROMPT
from rollsift.data.conversion import as_text, from_python, to_python
from rollsift.data.templates import Places
from rollsift.settings.flags import check

FLAG = "--prompt_template"


class PromptTemplate(Places):
    """The text of --prompt_template.

    `{prompt}` is the user's last turn, with its options unless the template places those.
    """

    def __init__(self, text: str) -> None:
        super().__init__(text)
        hint = " A backslash and an n are no line break; in a shell, write $'...'" * ("\\n" in text)
        check(
            self.names,
            f"{FLAG} {text!r} names no column, as {{prompt}} does, so all prompts would be "
            f"the same.{hint}",
        )

    def apply(self, batch: pa.RecordBatch) -> pa.RecordBatch:
        """Rewrites `prompt`, and keeps what it was before any template in a column beside it."""
        prompts = batch[PROMPT]
        check(
            not arrow_types.is_token_ids(prompts.type),
            f"{FLAG} needs text or messages, and the prompts are token ids",
        )
        if prompts.type == pa.null():
            return batch
        paths = {name: measures.find(batch.schema, name) or (name,) for name in self.names}
        asked = [name for name, path in paths.items() if path == (PROMPT,)]
        values = {name: _text_at(batch, paths[name]) for name in self.names if name not in asked}
        listed = identity.options_of(batch)
        if placed := [n for n in values if fields.normalise(n) in options.COLUMNS]:
            lettered = [each and options.lettered(each) for each in listed.to_pylist()]
            blocks = pa.array((block or None for block in lettered), pa.string())
            values |= {name: pc.coalesce(blocks, values[name]) for name in placed}
            listed = pa.nulls(len(listed))
        made = {}
        for name in (PROMPT, PROMPT_MESSAGES):
            if (stored := columns.optional(batch, name)).type != pa.null():
                made[name] = self._rewritten(chat.all_with_options(stored, listed), asked, values)
        before = identity.untemplated(batch)[PROMPT]
        batch = columns.without(batch, UNTEMPLATED_PROMPT, columns.ABSENT + UNTEMPLATED_PROMPT)
        for name, rewritten in made.items():
            batch = columns.replace(batch, name, rewritten)
        return batch.append_column(UNTEMPLATED_PROMPT, before)

    def _rewritten(
        self, prompts: pa.Array, asked: list[str], values: dict[str, pa.Array]
    ) -> pa.Array:
        """Returns the prompts with the template applied.

        `asked` are the names by which the template calls the prompt.
        """
        if arrow_types.is_text(prompts.type) and not chat.is_templated(prompts).any():
            said = dict.fromkeys(asked, prompts.cast(pa.string()))
            return pc.binary_join_element_wise(*self.pieces(values | said), "").cast(prompts.type)
        listed = {name: to_python(each) for name, each in values.items()}

        def filled(row: int, said: str) -> str:
            own = {name: each[row] for name, each in listed.items()} | dict.fromkeys(asked, said)
            return "".join(self.pieces(own))

        made = [_with_turn(p, partial(filled, row)) for row, p in enumerate(to_python(prompts))]
        is_json = arrow_types.holds(prompts.type, arrow_types.is_json)
        return from_python(made) if is_json else pa.array(made, prompts.type)


def _text_at(batch: pa.RecordBatch, path: fields.Path) -> pa.Array:
    return as_text(measures.follow(batch, path)).cast(pa.string()).fill_null("")


def _with_turn(prompt: Any, rewrite: Callable[[str], str]) -> Any:
    """Rewrites the user's last turn: of a plain text, a chat, or a chat template's text."""
    if isinstance(prompt, str):
        before, question, after = chat.around_last_question(prompt)
        return f"{before}{rewrite(question)}{after}"
    roles = (isinstance(turn, dict) and turn.get("role") for turn in prompt or ())
    turns = [at for at, role in enumerate(roles) if role == messages.USER]
    if not turns:
        return prompt
    content = prompt[last := turns[-1]].get("content") or ""
    said = rewrite(messages.words_of(content))
    content = _with_words(content, said) if isinstance(content, list) else said
    return [*prompt[:last], prompt[last] | {"content": content}, *prompt[last + 1 :]]


def _with_words(parts: list[Any], said: str) -> list[Any]:
    """Puts all of a turn's words in its last part of text. Pictures stay where they are."""
    texts = [at for at, part in enumerate(parts) if messages.is_only_words(part)]
    if not texts:
        return [*parts, {"type": "text", "text": said}]
    last = parts[texts[-1]]
    new = {texts[-1]: last | {"text": said} if isinstance(last, dict) else said}
    return [new.get(at, part) for at, part in enumerate(parts) if at not in texts[:-1]]
