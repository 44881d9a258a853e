"""When two rows have the same prompt: if they have the same words, options, tools and media.

Duplicates, the join, groups, the test set and the report all go by the keys that are made here.
"""

import json
from itertools import permutations
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import xxhash

from rollsift.data import arrow_types, chat, columns, fields, keys, messages, options, schemas
from rollsift.data.conversion import as_json, retyped, to_python

Parts = list[tuple[str, pa.Array]]  # named values, of which `keys.extend` makes a key

# A line that gives an option, however its letter is set off.
_LABEL = r"\n[ \t]*\(?({})[.)]\s+"
INTEGER_AS_FLOAT = r"^(0|-?[1-9]\d*)\.0$"  # an id or a gold that is compared without its ".0"
_OPTIONS = "options"
_BEFORE_OPTIONS = keys.named(_OPTIONS)
_PLAIN_TURNS = [pa.struct(dict.fromkeys(n, pa.string())) for n in permutations(("role", "content"))]
_CAPTIONS = ("caption", "text")
_ONE_FILE = ("image", "video", "audio")
PART_NAMES = (*options.COLUMNS, *fields.TOOLS, *fields.MEDIA, *_ONE_FILE)
UNTEMPLATED = (columns.UNTEMPLATED_PROMPT, f"extra_info.{columns.UNTEMPLATED_PROMPT}")
_BLANKS = "".join(chr(code) for code in range(0x3001) if code <= 32 or chr(code).isspace())


def prompt_keys(batch: pa.RecordBatch) -> pa.Array:
    """Returns a key for each row's prompt, which owes nothing to the other rows."""
    return keys.extend(word_keys(prompts_of(batch)), parts_of(batch))


def prompt_digests(batch: pa.RecordBatch, rows: np.ndarray | None = None) -> pa.Array:
    """Returns 128 bits for the `prompt_keys` of some rows or all, even if the text is deferred."""
    if columns.PROMPT_DIGEST in batch.schema.names:
        digests = batch[columns.PROMPT_DIGEST]
        return digests if rows is None else digests.take(rows)
    batch = batch if rows is None else columns.without(batch, columns.RESPONSE).take(rows)
    has_prompts = columns.PROMPT in batch.schema.names
    return keys.digests_of(prompt_keys(batch) if has_prompts else keys.composite(len(batch), []))


def prompts_of(batch: pa.RecordBatch) -> pa.Array:
    """Returns the prompts, without the left padding of those that are token ids."""
    if columns.BARE_PROMPT in batch.schema.names:
        return batch[columns.BARE_PROMPT]
    return fields.require(batch, columns.PROMPT, "grouping")


def untemplated(batch: pa.RecordBatch) -> pa.RecordBatch:
    """Returns the rows with their prompts as they were before any --prompt_template.

    Duplicates, benchmarks and the test set are judged by these. A verl export has them too.
    """
    found = [values for name in UNTEMPLATED if (values := fields.lookup(batch, name)) is not None]
    if not found or columns.PROMPT not in batch.schema.names:
        return batch
    found = [retyped(values) for values in found]
    found = [
        pc.if_else(pc.equal(v, ""), None, v) if arrow_types.is_text(v.type) else v for v in found
    ]
    found = [v for v in (*found, batch[columns.PROMPT]) if v.null_count < len(v)]
    if any(arrow_types.is_messages(values.type) for values in found):
        found = list(map(chat.as_chats, found))
    if len({arrow_types.describe(values.type) for values in found}) != 1:
        return batch
    return columns.replace(batch, columns.PROMPT, schemas.coalesce(found))


def joined_prompts(batch: pa.RecordBatch) -> pa.Array | None:
    """Returns the prompts that came from --prompts, if any. The rollouts' own may be templated."""
    for field in batch.schema:
        ours = field.name in (columns.PROMPT, columns.RESPONSE)
        if columns.marked(field, columns.ORIGINAL_NAME) and not ours:
            return batch[field.name]
    return None


def parts_of(batch: pa.RecordBatch, by_path: bool = False) -> Parts:
    """Returns what belongs to each prompt beside its words: its options, tools and media.

    A file is known by its bytes, where the row holds them, unless `by_path` is set.
    """
    media = media_of(batch, by_path)
    parts = [(_OPTIONS, _unlisted_options(batch)), ("tools", _tools_of(batch)), *media]
    return [(name, values) for name, values in parts if values.null_count < len(values)]


def _unlisted_options(batch: pa.RecordBatch) -> pa.Array:
    """Returns the options that a prompt's words lack, keyed as they would be among its words."""
    listed = options_of(batch)
    if listed.null_count == len(listed):
        return listed
    has_words = columns.PROMPT in batch.schema.names
    prompts = prompts_of(batch) if has_words else pa.nulls(len(listed))
    codes = keys.codes_of(keys.composite(len(listed), [("p", prompts), ("o", listed)]))[0]
    firsts = np.unique(codes, return_index=True)[1]
    blocks = []
    for prompt, own in zip(*(to_python(v.take(firsts)) for v in (prompts, listed)), strict=True):
        said = messages.all_words(prompt) if messages.is_chat(prompt) else prompt
        is_said = not own or (isinstance(said, str) and options.are_listed(own, said))
        blocks.append(None if is_said else options.lettered(own).removeprefix("A. "))
    return _text_keys(pa.array(blocks, pa.large_string())).view(pa.large_string()).take(codes)


def stems_and_options(batch: pa.RecordBatch) -> tuple[pa.Array, pa.Array]:
    """Returns keys of each question's words and of its options, in the text or in a column."""
    whole = keys.extend(word_keys(prompts_of(batch)), [(_OPTIONS, _unlisted_options(batch))])
    return _cut_at_options(whole, reverse=True)


def _cut_at_options(said: pa.Array, reverse: bool) -> tuple[pa.Array, pa.Array]:
    """Cuts keys where their first or last list of options begins. The rest is null without one."""
    if not pc.any(pc.match_substring(said, _BEFORE_OPTIONS)).as_py():
        return said, pa.nulls(len(said), said.type)
    pieces = pc.split_pattern(said, _BEFORE_OPTIONS, max_splits=1, reverse=reverse)
    lengths = arrow_types.lengths_of(pieces)
    starts, flat = arrow_types.starts_of(lengths), pieces.flatten()
    before, after = (flat.take(pa.array(starts + n, mask=lengths <= n)) for n in (0, 1))
    return before, after


def gold_keys(batch: pa.RecordBatch) -> pa.Array:
    """Returns a key for each row's gold, which is null where it has none or a blank one."""
    golds = keys.key_of(columns.optional(batch, columns.GROUND_TRUTH))
    golds = pc.ascii_trim_whitespace(golds.view(pa.large_string())).view(pa.large_binary())
    return pc.if_else(pc.equal(golds, b""), None, _as_integers(golds))


def prompt_ids(batch: pa.RecordBatch) -> pa.Array:
    """Returns each row's prompt id as it is compared, or null where it has none."""
    ids = columns.optional(batch, columns.PROMPT_ID)
    return _as_integers(ids) if arrow_types.is_text(ids.type) else ids


def _as_integers(texts: pa.Array) -> pa.Array:
    """Makes 7 of "7.0", which is how pandas writes it to CSV in a column that has a gap."""
    if not pc.ends_with(texts, ".0").true_count:
        return texts
    return pc.replace_substring_regex(texts, INTEGER_AS_FLOAT, r"\1")


def word_keys(prompts: pa.Array) -> pa.Array:
    """Returns keys that ignore white space, other than indentation, in texts and in chats.

    A chat of nothing but the user's turn has the key of that turn's text. Lettered options end
    the key just as those of a column do in `prompt_keys`.
    """
    if arrow_types.is_text(prompts.type):
        return _text_keys(prompts)
    if not arrow_types.is_messages(prompts.type):
        return keys.key_of(prompts)
    roles, said, others = _turns(arrow_types.items_of(prompts))
    said = _text_keys(said)
    lengths = arrow_types.lengths_of(prompts)
    last = pa.array(lengths.cumsum() - 1, mask=lengths == 0)
    stems, listed = _cut_at_options(said, reverse=False)
    if listed.null_count < len(listed):
        said = pc.if_else(np.isin(np.arange(len(said)), last.drop_null()), stems, said)
    first = pa.array(arrow_types.starts_of(lengths), mask=lengths != 1)
    is_plain = pc.and_(pc.equal(roles, messages.USER), others.is_null()).take(first)
    found = said
    if is_plain.true_count < len(prompts):
        turns = keys.extend(said.fill_null(b""), [("role", roles), ("", others)])
        found = keys.key_of_lists(turns, lengths, prompts.is_null())
        if is_plain.true_count:
            found = pc.if_else(is_plain.fill_null(False), said.take(first), found)
    return keys.extend(found, [(_OPTIONS, listed.take(last).view(pa.large_string()))])


def _text_keys(texts: pa.Array) -> pa.Array:
    """Spaces a run of equal texts once, since a prompt's rollouts mostly lie together."""
    is_new = columns.run_starts(texts)
    if 2 * is_new.sum() > len(texts):
        return _spaced_keys(texts)
    return _spaced_keys(texts.filter(is_new)).take(is_new.cumsum() - 1)


def _spaced_keys(texts: pa.Array) -> pa.Array:
    found = keys.key_of(single_spaced(texts))
    has_list = columns.to_mask(pc.match_substring_regex(texts, _LABEL.format("[A-Z]")))
    if not has_list.any():
        return found
    opening = "\uffff"  # which is no character, and so is free to stand for a list's start
    texts = texts.filter(has_list)
    for letters, usual in (("[B-Z]", "\n\\1. "), ("A", opening)):
        texts = pc.replace_substring_regex(texts, r"\s*" + _LABEL.format(letters), usual)
    marked = pc.replace_substring(keys.key_of(single_spaced(texts)), opening, _BEFORE_OPTIONS)
    return pc.replace_with_mask(found, has_list, marked)


def _turns(turns: pa.Array) -> tuple[pa.Array, pa.Array, pa.Array]:
    """Splits messages into their roles, their words, and whatever else they hold."""
    if turns.type in _PLAIN_TURNS:
        roles, said = (fields.reach(turns, (name,)) for name in ("role", "content"))
        return roles, said, pa.nulls(len(turns))
    rows = []
    for turn in map(messages.without_nulls, to_python(turns)):
        rest = dict(turn) if isinstance(turn, dict) else {"content": turn}
        role, content = rest.pop("role", None), rest.pop("content", None)
        if not messages.is_only_words(content):
            listed = content if isinstance(content, list) else [content]
            rest["content"] = [part for part in listed if not messages.is_only_words(part)]
        rest = {key: value for key, value in rest.items() if value not in ("", [])}
        rows.append((role and str(role), messages.words_of(content), rest or None))
    roles, said, others = ([row[at] for row in rows] for at in range(3))
    return pa.array(roles, pa.string()), pa.array(said, pa.large_string()), as_json(others)


def single_spaced(texts: pa.Array) -> pa.Array:
    """Strips each text, and makes one space of each run of white space within it.

    A line's indentation stays, because it gives a program or a grid its meaning.
    """
    texts = pc.utf8_trim(texts.cast(pa.large_string()), _BLANKS)
    validity, offsets, data = texts.buffers()
    ends = np.frombuffer(offsets, np.int64, len(texts) + 1)
    given = np.frombuffer(data or b"", np.uint8, ends[-1])
    blank, spaced = given <= 32, np.maximum(given, np.uint8(32))
    if len(extra := np.flatnonzero(blank[1:] & blank[:-1]) + 1):
        opens = np.diff(extra, prepend=-1) > 1
        breaks = [np.where(np.isin(given[at], (10, 13)), at, -1) for at in (extra, extra - 1)]
        last_break = np.maximum.reduceat(np.maximum(*breaks), np.flatnonzero(opens))
        last_break = last_break[opens.cumsum() - 1]
        extra = extra[(last_break < 0) | (extra <= last_break)]
        spaced, ends = np.delete(spaced, extra), ends - extra.searchsorted(ends)
    buffers = [validity, pa.py_buffer(ends), pa.py_buffer(spaced)]
    return pa.Array.from_buffers(pa.large_string(), len(texts), buffers)


def questions(batch: pa.RecordBatch) -> pa.Array:
    """Returns what the user asks in each prompt, without a system message or any template."""
    prompts = prompts_of(untemplated(batch))
    if arrow_types.is_messages(prompts.type):
        return pa.array(map(question_of, messages.chats_of(prompts)), pa.large_string())
    if not arrow_types.is_text(prompts.type):
        return prompts
    prompts = prompts.cast(pa.large_string())
    if not (templated := chat.is_templated(prompts)).any():
        return prompts
    asked = map(question_of, to_python(prompts.filter(templated)))
    return pc.replace_with_mask(prompts, templated, pa.array(asked, pa.large_string()))


def question_of(prompt: str | list[Any]) -> str:
    """Returns the words of the user's turns in a chat, or in a text that a template made of one."""
    if isinstance(prompt, str):
        if not (turns := chat.chat_in(prompt)):
            return prompt
    else:
        turns = [turn for turn in prompt if isinstance(turn, dict)]
    asked = [turn for turn in turns if turn.get("role", messages.USER) == messages.USER]
    return messages.all_words(asked or turns)


def options_of(batch: pa.RecordBatch) -> pa.Array:
    """Returns the texts of each row's multiple-choice options, or null where it has none."""
    kind, batch = pa.list_(pa.string()), columns.without(batch, columns.RESPONSE)
    found = pa.nulls(batch.num_rows, kind)
    for name in options.COLUMNS:
        if (values := fields.lookup(batch, name)) is not None and found.null_count:
            if values.type != kind:
                values = pa.array(map(options.options_in, to_python(values)), kind)
            found = pc.coalesce(found, _unless_empty(values))
    return found


def _tools_of(batch: pa.RecordBatch) -> pa.Array:
    """Returns a digest of the schemas of each row's tools, or null where it has none."""
    if not (path := fields.find_any(batch.schema, fields.TOOLS)):
        return pa.nulls(batch.num_rows)
    stored = fields.follow(batch, path)
    codes = keys.codes_of(keys.key_of(stored))[0]
    distinct = map(_parsed, to_python(stored.take(np.unique(codes, return_index=True)[1])))
    tools = as_json([each if messages.is_chat(each) else None for each in distinct])
    return pc.if_else(tools.is_null(), None, keys.ids_of(keys.key_of(tools))).take(codes)


def _parsed(value: Any) -> Any:
    try:
        return json.loads(value) if isinstance(value, str) else value
    except (ValueError, RecursionError):
        return value


def media_of(batch: pa.RecordBatch, by_path: bool = False) -> Parts:
    """Returns, for each kind of media that the model is shown, a list of paths or digests by row.

    A lone `image`, `video` or `audio` beside a caption is what that describes, and no part of it.
    Caption sets also call their text `prompt`, so a clip counts only where there is a gold.
    """
    prompt = [field for field in batch.schema if field.name == columns.PROMPT]
    is_caption = any(fields.find(prompt, name) for name in _CAPTIONS)
    stored = _either_side(batch, *fields.MEDIA)
    for name, values in () if is_caption else _either_side(batch, *_ONE_FILE):
        no_gold = columns.to_mask(columns.optional(batch, columns.GROUND_TRUTH).is_null())
        shown = pa.array(np.arange(len(values)), mask=no_gold & (name != "image"))
        stored.append((f"{name}s", values.take(shown)))
    found: dict[str, list[pa.Array]] = {}
    for name, values in stored:
        found.setdefault(name, []).append(_as_files(values, by_path))
    # After a join, both sides may name the same files, or only one side in some rows.
    return [(name, schemas.coalesce(spellings)) for name, spellings in found.items()]


def _either_side(batch: pa.RecordBatch, *names: str) -> Parts:
    """Returns these columns, and those of a joined prompt that stepped aside for them."""
    found = fields.present(batch, *names, *(f"input_{name}" for name in names))
    return [(name.removeprefix("input_"), values) for name, values in found]


def holds_media_bytes(batch: pa.RecordBatch) -> bool:
    """Returns whether a column of media can hold the files themselves."""
    stored = _either_side(batch, *fields.MEDIA, *_ONE_FILE)
    return any(arrow_types.holds(values.type, arrow_types.is_bytes) for _, values in stored)


def _as_files(values: pa.Array, by_path: bool) -> pa.Array:
    """Gives one form to a file alone or in a list, as a path, as bytes or as `{bytes, path}`."""
    if arrow_types.is_text(values.type):
        has_one = columns.to_mask(pc.not_equal(values, ""))
        values = arrow_types.make_lists(values.filter(has_one), has_one.astype(np.int64))
    if arrow_types.is_text(arrow_types.innermost(values.type)):
        return _unless_empty(values)

    def file(item: Any) -> Any:
        if isinstance(item, dict):
            content, path = item.get("bytes"), item.get("path")
            item = (path or content if by_path else content or path) or item
        if isinstance(item, bytes):
            return None if by_path else xxhash.xxh3_128_hexdigest(item)
        return item

    rows = (row if isinstance(row, list) else [row] * bool(row) for row in to_python(values))
    files = (list(map(file, row)) for row in rows)
    return as_json([row if any(row) else None for row in files])


def _unless_empty(lists: pa.Array) -> pa.Array:
    is_empty = arrow_types.lengths_of(lists) == 0
    return lists.take(pa.array(np.arange(len(lists)), mask=is_empty)) if is_empty.any() else lists
