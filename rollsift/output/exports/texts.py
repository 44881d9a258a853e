"""Prompts and responses, as the text or the messages that a trainer takes."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rollsift.curation import tokenizer
from rollsift.data import arrow_types, chat, columns, keys, schemas
from rollsift.groups import grouping
from rollsift.output.exports.export import WARNING, Candidates
from rollsift.rewards.inputs import Inputs
from rollsift.settings.flags import check

_PLAIN = pa.struct({"role": pa.string(), "content": pa.string()})
_TEMPLATED = (
    "prompts that have been through a chat template, to which a trainer will apply it again: {}. "
    "Export from rollouts that hold the prompt as it was before"
)


class Turns(NamedTuple):
    """The messages of many rows, end to end."""

    items: pa.StructArray
    lengths: np.ndarray

    def part(self, name: str) -> pa.Array:
        has = name in self.items.type.names
        return pc.struct_field(self.items, name) if has else pa.nulls(len(self.items))

    def said_by(self, *roles: str) -> np.ndarray:
        return columns.to_mask(pc.is_in(schemas.as_text(self.part("role")), pa.array(roles)))

    def how_many(self, mask: np.ndarray) -> np.ndarray:
        """For each row, how many of its messages are in the mask."""
        return np.bincount(
            arrow_types.places_of(self.lengths)[0][mask], minlength=len(self.lengths)
        )

    def only(self, mask: np.ndarray) -> "Turns":
        return self if mask.all() else Turns(self.items.filter(mask), self.how_many(mask))


def prompt_turns(candidates: Candidates, rows: np.ndarray, stored: pa.Array | None = None) -> Turns:
    """Without a last message by the assistant, which is a reference answer that no policy saw."""
    turns = _as_turns(_prompts(candidates, rows, with_markers=False, stored=stored), "user")
    row, place = arrow_types.places_of(turns.lengths)
    last = (place == turns.lengths[row] - 1) & (place > 0)
    turns = turns.only(~(last & turns.said_by("assistant")))
    if arrow_types.is_text((content := turns.part("content")).type):
        candidates.note(WARNING, _TEMPLATED, turns.how_many(chat.is_templated(content)) > 0)
    return turns


def conversations(candidates: Candidates, rows: np.ndarray) -> pa.Array:
    prompt = prompt_turns(candidates, rows)
    return _joined([prompt, *_reply_turns(_responses(candidates, rows), prompt)])


def prompts_and_completions(candidates: Candidates, *sides: np.ndarray) -> list[pa.Array]:
    """The prompts of the first rows, then the responses of each: all text, or all messages."""
    batch = candidates.batch
    responses = [_responses(candidates, rows) for rows in sides]
    stored = (
        arrow_types.is_messages(batch[name].type) for name in (columns.PROMPT, columns.RESPONSE)
    )
    if not any(stored) and not candidates.context.asked_as_chat:
        return [_prompts(candidates, sides[0], with_markers=True), *responses]
    prompt = prompt_turns(candidates, sides[0])
    return [_joined([prompt]), *(_joined(_reply_turns(each, prompt)) for each in responses)]


def _checked(values: pa.Array, name: str, candidates: Candidates) -> pa.Array:
    """Text, messages, or token ids that can be decoded."""
    if arrow_types.is_messages(values.type):
        names = values.type.value_type.names
        check(
            "role" in names and bool({"content", "tool_calls"} & set(names)),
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
    """Text that a trainer takes as it is needs the template's special tokens."""
    stored = grouping.prompts_of(candidates.batch) if stored is None else stored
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
    if not arrow_types.is_token_ids(responses.type):
        return responses
    as_scored = Inputs(batch, rows.tolist(), candidates.context.tokenizer)["response"]
    return pa.array(as_scored, pa.string())


def _as_turns(values: pa.Array, role: str) -> Turns:
    if arrow_types.is_messages(values.type):
        turns = Turns(values.flatten(), arrow_types.lengths_of(values))
        return turns.only(columns.to_mask(turns.items.is_valid()))
    parts = [pa.repeat(role, len(values)), values]
    items = pa.StructArray.from_arrays(parts, fields=list(_PLAIN))
    return Turns(items, np.ones(len(values), np.int64))


def _reply_turns(responses: pa.Array, prompt: Turns) -> list[Turns]:
    """What follows the prompt, calls to tools and their results included. It is never nothing."""
    reply = _as_turns(responses, "assistant")
    if not arrow_types.is_messages(responses.type):
        return [reply]
    # Some files hold the whole conversation as the response.
    row, place = arrow_types.places_of(reply.lengths)
    within = place < prompt.lengths[row]
    theirs = pa.array(arrow_types.starts_of(prompt.lengths)[row] + place, mask=~within)
    same = columns.to_mask(pc.equal(_keys_of(reply), _keys_of(prompt).take(theirs)))
    reply = reply.only(~(within & (reply.how_many(same) == prompt.lengths)[row]))
    row, answers = arrow_types.places_of(reply.lengths)[0], ~reply.said_by("system", "user")
    reply = reply.only(np.cumsum(answers) > arrow_types.starts_of(reply.how_many(answers))[row])
    silence = _as_turns(pa.repeat("", len(responses)), "assistant")
    return [reply, silence.only(reply.lengths == 0)]


def _keys_of(turns: Turns) -> pa.Array:
    return keys.composite(len(turns.items), [(name, turns.part(name)) for name in _PLAIN.names])


def _joined(parts: Sequence[Turns]) -> pa.Array:
    """Each row's messages of all the parts, in their order."""
    if all(_is_plain(part.items.type) for part in parts):
        items = pa.concat_arrays([schemas.widen(part.items, _PLAIN) for part in parts])
    else:
        # As objects, every message and every call would get the keys of all the others.
        texts = pa.concat_arrays([schemas.as_text(part.items) for part in parts])
        items = pa.ExtensionArray.from_storage(pa.json_(), texts)
    if len(parts) > 1:
        rows = np.concatenate([arrow_types.places_of(part.lengths)[0] for part in parts])
        items = items.take(np.argsort(rows, kind="stable"))
    return arrow_types.make_lists(items, np.sum([part.lengths for part in parts], axis=0))


def _is_plain(kind: pa.DataType) -> bool:
    used = (field for field in kind if field.type != pa.null())
    return all(field.name in _PLAIN.names and arrow_types.is_text(field.type) for field in used)
