"""Each kept prompt, or that of each group that passed the filter, as a row for verl."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rollsift.data import (
    arrow_types,
    columns,
    fields,
    identity,
    keys,
    ledger,
    messages,
    schemas,
    sizes,
)
from rollsift.data.conversion import from_objects, from_python, to_python
from rollsift.data.identity import joined_prompts
from rollsift.groups.grouping import group_hashes
from rollsift.output.exports.attachments import IMAGES, images_of
from rollsift.output.exports.export import WARNING, Candidates, Chosen, ExportFormat
from rollsift.output.exports.golds import PROMPT_IN_INFO, golds_and_info
from rollsift.output.exports.texts import as_column, prompt_chats

_ALSO_READ = ("videos", "audios", "agent_name")


class Verl(ExportFormat):
    """Exports verl's columns, with each group's pass rate in `extra_info`."""

    after_filter = of_prompts = True
    structs = ("reward_model", "extra_info")

    def choose(self, candidates: Candidates) -> Chosen:
        rows = candidates.starts
        firsts = candidates.batch.take(rows)
        chats = prompt_chats(candidates, rows, joined_prompts(candidates.batch))
        source = _text(columns.optional(firsts, columns.DATA_SOURCE))
        missing = "rows without a data source, by which verl picks the grader, have 'unknown': {}"
        candidates.note(WARNING, missing, columns.to_mask(source.is_null()))
        golds, info = golds_and_info(firsts, candidates.context)
        if (images := images_of(firsts)) is not None:
            chats = list(map(_with_image_tags, chats, arrow_types.lengths_of(images).tolist()))
        made = {
            "data_source": source.fill_null("unknown"),
            "prompt": as_column(chats),
            "ability": _text(_column(firsts, "ability")),
            "reward_model": _reward_model(candidates, firsts, golds),
            "extra_info": _extra_info(firsts, _added_info(candidates, firsts), info, chats),
        }
        if images is not None:
            made[IMAGES] = images
            tags = np.array([messages.all_words(chat).count("<image>") for chat in chats])
            in_parts = np.array([any(type(m["content"]) is list for m in c) for c in chats], bool)
            wrong = "rows with more <image> tags than images, which verl refuses: {}"
            candidates.note(WARNING, wrong, (tags != arrow_types.lengths_of(images)) & ~in_parts)
        also = ((name, _column(firsts, name)) for name in _ALSO_READ)
        return Chosen(rows, made | {name: found for name, found in also if found.type != pa.null()})


def _with_image_tags(chat: messages.Chat, images: int) -> messages.Chat:
    """Begins the user's first turn with the missing tags. verl needs one for each image."""
    missing = images - messages.all_words(chat).count("<image>")
    for at, turn in enumerate(chat if missing > 0 else ()):
        if turn.get("role") == messages.USER and isinstance(turn["content"], str):
            tagged = turn | {"content": "<image>" * missing + turn["content"]}
            return [*chat[:at], tagged, *chat[at + 1 :]]
    return chat


def _index(firsts: pa.RecordBatch) -> pa.Array:
    """Returns a number for each row that depends on no other row, and that JSON holds exactly."""
    if columns.is_grouped(firsts.schema):
        hashes = group_hashes(firsts)
    else:
        own = [(n, columns.optional(firsts, n)) for n in (columns.PROMPT_ID, columns.GROUND_TRUTH)]
        hashes = keys.hashes_of(keys.extend(identity.prompt_keys(firsts), own))
    return pa.array((hashes >> np.uint64(11)).astype(np.int64))


def _added_info(candidates: Candidates, firsts: pa.RecordBatch) -> dict[str, pa.Array]:
    added = _figures(candidates) if candidates.is_scored else {}
    if columns.UNTEMPLATED_PROMPT in firsts.schema.names:  # for a later run to compare by
        added[columns.UNTEMPLATED_PROMPT] = firsts[columns.UNTEMPLATED_PROMPT]
    if columns.is_ours(firsts.schema, columns.SPLIT):
        return added | {columns.SPLIT: firsts[columns.SPLIT]}
    return added


def _figures(candidates: Candidates) -> dict[str, pa.Array]:
    """Returns each group's pass rate and, where groups may have stopped early, its size."""
    figures = ledger.group_figures(candidates.batch, candidates.groups)
    may_be_short = columns.STOPPED_EARLY in candidates.batch.schema.names
    sizes = {"rollouts": figures[ledger.SIZE]} if may_be_short else {}
    return {ledger.PASS_RATE: figures[ledger.PASS_RATE], **sizes}


def _reward_model(candidates: Candidates, firsts: pa.RecordBatch, gold: pa.Array) -> pa.Array:
    candidates.note(WARNING, "rows without a ground truth: {}", columns.to_mask(gold.is_null()))
    parts = _parts(_column(firsts, "reward_model"))
    parts["style"] = _text(parts.get("style", pa.nulls(len(gold)))).fill_null("rule")
    parts["ground_truth"] = gold
    return pa.StructArray.from_arrays(list(parts.values()), list(parts))


def _extra_info(
    firsts: pa.RecordBatch,
    added: dict[str, pa.Array],
    needed: dict[str, pa.Array],
    chats: list[messages.Chat],
) -> pa.Array:
    """Returns the input's entries, the `added` ones, the `needed` that it lacks, and the prompt."""
    stored = columns.optional(firsts, columns.EXTRA_INFO)
    parts = _parts(stored)
    if arrow_types.is_json(stored.type):
        others = [None if parts and isinstance(v, dict) else v for v in to_python(stored)]
        stored = from_python(others)
    if not pa.types.is_struct(stored.type) and stored.type != pa.null():
        parts["input_extra_info"] = stored
    for name, values in added.items():
        if name in parts:
            parts[columns.free_name(name, parts)] = parts[name]
        parts[name] = values
    for name, values in ({"index": _index(firsts)} | needed).items():
        own = parts.get(name, values)
        parts[name] = pc.coalesce(own, values) if own.type == values.type else own
    parts[PROMPT_IN_INFO] = as_column([list(map(_only_words, chat)) for chat in chats])
    return pa.StructArray.from_arrays(list(parts.values()), list(parts))


def _only_words(turn: messages.Message) -> messages.Message:
    return messages.turn(str(turn.get("role")), messages.words_of(turn.get("content")))


def _column(batch: pa.RecordBatch, name: str) -> pa.Array:
    return fields.follow(batch, fields.find(batch.schema, name) or (name,))


def _parts(objects: pa.Array) -> dict[str, pa.Array]:
    """Returns a column for each key of any of the objects, since verl needs them as a struct."""
    if arrow_types.is_json(objects.type):
        found = [value if isinstance(value, dict) else None for value in to_python(objects)]
        names = sorted({name for value in found if value for name in value})
        objects = from_objects(found, names) if len(names) < sizes.MOST_KEYS else objects
    if not pa.types.is_struct(objects.type):
        return {}
    return dict(zip(objects.type.names, objects.flatten(), strict=True))


def _text(values: pa.Array) -> pa.Array:
    return schemas.widen(values, pa.string())
