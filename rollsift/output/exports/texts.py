"""Prompts and responses, as the text or the messages that a trainer takes."""

from typing import Any

import numpy as np
import pyarrow as pa

from rollsift.curation import tokenizer
from rollsift.data import arrow_types, chat, columns, identity, messages, schemas
from rollsift.data.conversion import as_json
from rollsift.data.final_words import opened_by
from rollsift.data.messages import Chat, Dialogue, chats_of
from rollsift.media.responses import is_inline, kinds_marked
from rollsift.output.exports.export import WARNING, Candidates
from rollsift.rewards.inputs import Inputs, keys_of_items
from rollsift.settings.flags import check

_PLAIN = pa.struct({"role": pa.string(), "content": pa.string()})
_FULLER = (columns.PROMPT_MESSAGES, columns.RESPONSE_MESSAGES)
# Only a batch with a prompt of plain text has this column, so the writer sees if any had.
_HAS_PLAIN_TEXT = columns.WORKING + "has_plain_text"
_RESPONSES = ("chosen", "rejected", "completion")
_PATHS = "responses that are only a sample's path (see diffusion_dpo): {}"
_LABELS = "prompts that were left out, since the response holds a whole conversation: {}"


def prompt_chats(
    candidates: Candidates, rows: np.ndarray, stored: pa.Array | None = None
) -> list[Chat]:
    """Returns the turns before the policy's.

    `stored` are prompts to take in place of the rollouts' own.
    """
    if stored is not None:
        prompts = _asked(candidates, rows, stored)
        found = [messages.dialogue_of(prompt, "", None, None) for prompt in prompts]
        found = _with_options(candidates, rows, found)
    else:
        found = dialogues(candidates, rows, with_text=False)
    return list(map(messages.for_template, _histories(candidates, found)))


def conversations(candidates: Candidates, rows: np.ndarray) -> pa.Array:
    found, joined = dialogues(candidates, rows), identity.joined_prompts(candidates.batch)
    own = identity.prompts_of(candidates.batch).take(rows)
    if (
        joined is not None
        and arrow_types.is_messages(joined.type)
        and arrow_types.is_text(own.type)
    ):
        before = dialogues(candidates, rows, stored=joined)  # the chat that the template was given
        each_way = zip(found, before, chat.is_templated(own), strict=True)
        found = [turns if is_templated else text for text, turns, is_templated in each_way]
    pairs = zip(_histories(candidates, found), found, strict=True)
    return as_column([messages.for_template(before + _said(each)) for before, each in pairs])


def prompts_and_completions(candidates: Candidates, **named: np.ndarray) -> dict[str, pa.Array]:
    """Returns the prompts of the first rows, and the responses of each: all text, or all messages.

    Text may still become messages, in `in_final_form`.
    """
    sides, batch = list(named.values()), candidates.batch
    if not holds_chats(candidates):
        prompts = _prompts(candidates, sides[0], with_markers=True)
        is_text = not arrow_types.is_token_ids(identity.prompts_of(batch).type)
        texts = {columns.PROMPT: chat.all_with_options(prompts, _options(candidates, sides[0]))}
        texts |= {name: _responses(candidates, rows) for name, rows in named.items()}
        if is_text and not candidates.context.is_raw and not chat.is_templated(prompts).all():
            texts[_HAS_PLAIN_TEXT] = pa.repeat(True, len(prompts))
        return texts
    found = [dialogues(candidates, rows) for rows in sides]
    before = _histories(candidates, found[0])
    made: list[list[Chat]] = [[] for _ in range(1 + len(sides))]
    for history, *each in zip(before, *found, strict=True):
        parts = [history, *map(_said, each)]
        # As one chat, so that a row's messages all get the same form of content.
        whole = iter(messages.for_template([message for part in parts for message in part]))
        for column, part in zip(made, parts, strict=True):
            column.append([next(whole) for _ in part])
    return dict(zip((columns.PROMPT, *named), map(as_column, made), strict=True))


def in_final_form(exported: pa.RecordBatch) -> pa.RecordBatch:
    """Makes messages of an export's texts, unless all its prompts are to be taken as they are."""
    if _HAS_PLAIN_TEXT not in exported.schema.names:
        return exported
    prompts = exported[columns.PROMPT].fill_null("")
    is_templated = chat.is_templated(prompts).any()
    for name in filter(exported.schema.names.__contains__, (columns.PROMPT, *_RESPONSES)):
        said = exported[name].fill_null("").cast(pa.string())
        role = messages.USER if name == columns.PROMPT else messages.ASSISTANT
        if not is_templated:
            turns = pa.StructArray.from_arrays([pa.repeat(role, len(said)), said], _PLAIN.names)
            made = arrow_types.make_lists(turns, np.ones(len(said), np.int64))
        elif name == columns.PROMPT:
            made = as_column([_turns(t) or [messages.turn(role, t)] for t in said.to_pylist()])
        else:
            whole = map(_from_its_start, prompts.to_pylist(), said.to_pylist())
            made = as_column([[messages.turn(role, text)] for text in whole])
        exported = exported.set_column(exported.schema.get_field_index(name), name, made)
    return exported


def _turns(prompt: Any) -> Chat | None:
    """Returns the messages of templated text, since a trainer would template it again."""
    turns = chat.chat_in(prompt) if isinstance(prompt, str) else None
    return turns if turns and turns[-1]["role"] in (messages.USER, messages.TOOL) else None


def _from_its_start(prompt: Any, response: Any) -> Any:
    """Gives a response the opening of its thought, if the prompt's template wrote that."""
    thought = isinstance(prompt, str) and isinstance(response, str) and opened_by(prompt)
    if thought and _turns(prompt) and not response.lstrip().startswith(thought.opening):
        return f"{thought.opening}\n{response}"
    return response


def holds_chats(candidates: Candidates) -> bool:
    names = (columns.PROMPT, columns.RESPONSE, *_FULLER)
    kinds = (columns.optional(candidates.batch, name).type for name in names)
    return any(map(arrow_types.is_messages, kinds))


def dialogues(
    candidates: Candidates, rows: np.ndarray, with_text: bool = True, stored: pa.Array | None = None
) -> list[Dialogue]:
    batch = candidates.batch
    prompts = _asked(candidates, rows, stored)
    is_chat = candidates.is_scored and arrow_types.is_messages(batch[columns.RESPONSE].type)
    needed = with_text or is_chat
    responses = chats_of(_responses(candidates, rows)) if needed else [""] * len(rows)
    fuller = (chats_of(columns.optional(batch, name).take(rows)) for name in _FULLER)
    if with_text and not arrow_types.is_messages(identity.prompts_of(batch).type):
        own = _prompts(candidates, rows, with_markers=True).to_pylist()
        responses = list(map(_from_its_start, own, responses))
    found = list(map(messages.dialogue_of, prompts, responses, *fuller))
    return _with_options(candidates, rows, found)


def _asked(candidates: Candidates, rows: np.ndarray, stored: pa.Array | None) -> list[Any]:
    """Returns each prompt as messages, or as plain text."""
    stored = identity.prompts_of(candidates.batch) if stored is None else stored
    marked = prompts = chats_of(_prompts(candidates, rows, True, stored))
    if arrow_types.is_token_ids(stored.type):
        prompts = chats_of(_prompts(candidates, rows, False, stored))
    return [_turns(text) or prompt for text, prompt in zip(marked, prompts, strict=True)]


def _options(candidates: Candidates, rows: np.ndarray) -> pa.Array:
    return identity.options_of(candidates.batch).take(rows)


def _with_options(
    candidates: Candidates, rows: np.ndarray, found: list[Dialogue]
) -> list[Dialogue]:
    return [
        each._replace(history=chat.with_options(each.history, listed)) if listed else each
        for each, listed in zip(found, _options(candidates, rows).to_pylist(), strict=True)
    ]


def as_column(chats: list[Chat]) -> pa.Array:
    """Returns a column of chats.

    Beyond a role and a text it is JSON, or messages would share keys.
    """
    turns = [message for each in chats for message in each]
    is_plain = all(
        m.keys() == {"role", "content"} and {*map(type, m.values())} == {str} for m in turns
    )
    items = pa.array(turns, _PLAIN) if is_plain else as_json(turns)
    return arrow_types.make_lists(items, np.array(list(map(len, chats)), np.int64))


def _histories(candidates: Candidates, found: list[Dialogue]) -> list[Chat]:
    candidates.note(WARNING, _LABELS, np.array([each.only_a_label for each in found]))
    return [each.history for each in found]


def _said(found: Dialogue) -> Chat:
    """Returns what follows the prompt, calls to tools and their results included.

    It is never nothing.
    """
    return found.reply or [messages.turn(messages.ASSISTANT, "")]


def _checked(values: pa.Array, name: str, candidates: Candidates) -> pa.Array:
    """Returns text, messages, or token ids that can be decoded, and refuses anything else."""
    check(
        not is_inline(values.type),
        f"the {name}s are pictures or clips, and this --export needs text. See diffusion_dpo",
    )
    if arrow_types.is_messages(values.type):
        names = keys_of_items(values)
        check(
            not names or ("role" in names and bool({"content", "tool_calls"} & set(names))),
            f"the {name}s are lists of {{{', '.join(names)}}}, and --export needs text, or "
            f"messages of {{role, content}}. Name another column with --{name}_field",
        )
        return values
    if arrow_types.is_token_ids(values.type):
        check(
            bool(candidates.context.tokenizer),
            f"the {name}s are token ids, and --export needs text. "
            "Give --tokenizer NAME to decode them",
        )
        return values
    if arrow_types.is_list(values.type):  # every list of the run is empty
        return pa.repeat("", len(values))
    return schemas.widen(values, pa.string())


def _prompts(
    candidates: Candidates, rows: np.ndarray, with_markers: bool, stored: pa.Array | None = None
) -> pa.Array:
    """Returns the prompts, decoded.

    Text that a trainer takes as it is needs the template's markers.
    """
    stored = identity.prompts_of(candidates.batch) if stored is None else stored
    prompts = _checked(stored.take(rows), "prompt", candidates)
    if not arrow_types.is_token_ids(prompts.type):
        return prompts
    assert candidates.context.tokenizer
    with tokenizer.LOCK:
        policy = tokenizer.load_tokenizer(candidates.context.tokenizer)
        # The trainer's tokenizer puts back what it puts before any text.
        opening = [i for i in policy("")["input_ids"][:1] if i == policy.bos_token_id]
        real = ([i for i in ids or () if i is not None and i >= 0] for ids in prompts.to_pylist())
        bare = (ids[len(opening) :] if ids[:1] == opening else ids for ids in real)
        texts = [policy.decode(ids, skip_special_tokens=not with_markers) for ids in bare]
    return pa.array(texts, pa.string())


def _responses(candidates: Candidates, rows: np.ndarray) -> pa.Array:
    batch = candidates.batch
    responses = _checked(batch[columns.RESPONSE].take(rows), "response", candidates)
    if kinds_marked(batch.schema):
        candidates.notes[WARNING, _PATHS] += len(rows)
    if not arrow_types.is_token_ids(responses.type):
        return responses
    as_scored = Inputs(batch, rows.tolist(), candidates.context.tokenizer)["response"]
    return pa.array(as_scored, pa.string())
