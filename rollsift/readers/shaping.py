"""Turns a file's records into prompts or rollouts."""

from collections.abc import Collection, Iterator
from dataclasses import replace
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rollsift.curation import measures
from rollsift.curation.bounds import apply_bounds
from rollsift.data import arrow_types, as_written, columns, fields, schemas, sizes, token_ids
from rollsift.data.columns import PROMPT, RESPONSE
from rollsift.data.conversion import as_text, retyped
from rollsift.data.group_facts import STEP
from rollsift.data.ledger import Outcome, Sieve
from rollsift.data.reasons import Kind, Reason
from rollsift.data.statistics import Statistic, Statistics
from rollsift.data.texts import is_blank
from rollsift.errors import UserError
from rollsift.media import responses as media
from rollsift.readers import batch_results, conversations, sides, stored_lists
from rollsift.readers.carrying import carry_fields, numbers_as_text, under_usual_names
from rollsift.readers.layout import Layout, holds_several
from rollsift.readers.parallel_lists import out_of_step
from rollsift.settings.flags import check

FIELDS_TAKEN = Statistic[set[tuple[Kind, str, str]]]("fields, and their columns", set)
FIELDS_BY_SOURCE = Statistic[set[tuple[Kind, str, str, str]]]("each named source's fields", set)
_FAULT, _PROMPT, _RESPONSE = (columns.WORKING + name for name in ("fault", PROMPT, RESPONSE))
_MAIN = {PROMPT: _PROMPT, RESPONSE: _RESPONSE}


def shape(batch: pa.RecordBatch, layout: Layout) -> Iterator[Outcome]:
    """Yields the prompts or rollouts that a file's records hold.

    The batch has its positions, and is cut up if its rows turn into many more.
    """
    if layout.stored_lists:
        batch, faults = stored_lists.parse(batch, layout)
        batch = columns.put(batch, _FAULT, faults)
    if layout.step is not None and not fields.find(batch.schema, STEP):
        batch = batch.append_column(STEP, pa.repeat(layout.step, batch.num_rows))
    batch = _set_main_fields_apart(batch, layout)
    split = [*layout.split, *[_PROMPT] * layout.several_prompts]
    if layout.batch_results:
        batch, split = batch_results.unpack(batch, layout.paths[RESPONSE][0], _RESPONSE)
    elif layout.kind == Kind.ROLLOUT:
        batch = columns.replace(batch, _RESPONSE, _one_list(batch[_RESPONSE], layout))
    if layout.kind == Kind.PROMPT or not holds_several(batch[_RESPONSE]):
        yield _sift(batch, layout)
        return
    split += [columns.WHOLE + name for name in split]
    # A row without responses stays, once, to be counted.
    counts = np.maximum(arrow_types.lengths_of(batch[_RESPONSE]), 1)
    row, item = arrow_types.places_of(counts)
    repeated = columns.without(batch, _RESPONSE, *split).nbytes * int(counts.max(initial=1))
    step = max(1, len(row) * sizes.BLOCK // max(repeated, sizes.BLOCK))
    for start in range(0, max(1, len(row)), step):
        some = slice(start, start + step)
        yield _sift(_one_row_for_each_response(batch, split, row[some], item[some]), layout)


def _set_main_fields_apart(batch: pa.RecordBatch, layout: Layout) -> pa.RecordBatch:
    """Gives the prompt and the response working names, so that the layout's paths still hold."""
    source = batch
    for name, working in _MAIN.items():
        if name not in layout.paths and layout.derivation.sets((name,)):
            batch = batch.append_column(working, pa.nulls(batch.num_rows))
        if name not in layout.paths or (layout.batch_results and name == RESPONSE):
            continue
        path = layout.paths[name]
        values = fields.follow(source, path)
        values = retyped(values) if arrow_types.is_json(values.type) else values
        marks = media.marks_for(layout.media) if name == RESPONSE else {}
        marks[columns.ORIGINAL_NAME] = ".".join(path).encode()
        field = pa.field(working, values.type, metadata=marks)
        index = batch.schema.get_field_index(path[0])
        # An object that gave one value, or messages that give their last turn, hold more, and stay.
        if index < 0 or len(path) > 1 or (layout.whole_chats and name == RESPONSE):
            batch = batch.append_column(field, values)
        else:
            batch = batch.set_column(index, field, values)
            batch = columns.without(batch, *(mask + path[0] for mask in columns.MASKS))
    return batch


def _one_list(responses: pa.Array, layout: Layout) -> pa.Array:
    """Returns one list for each row with an item for each response, however the file nests them."""
    if not arrow_types.is_list(responses.type):
        return responses
    lengths, items = arrow_types.lengths_of(responses), arrow_types.items_of(responses)
    if layout.several_messages:
        items = arrow_types.make_lists(items, np.ones(len(items), np.int64))
        return arrow_types.make_lists(items, lengths)
    if not layout.requests or not arrow_types.is_list(items.type):
        return responses
    check(
        lengths.max(initial=0) <= 1 and not arrow_types.is_list(items.type.value_type),
        f"{layout.origin} holds the likelihoods of given answers, and no generated text. "
        "Only the samples of a generate_until task are rollouts",
    )
    counts = np.zeros_like(lengths)
    counts[lengths > 0] = arrow_types.lengths_of(items)
    return arrow_types.make_lists(arrow_types.items_of(items), counts)


def _name_main_fields(batch: pa.RecordBatch, layout: Layout) -> pa.RecordBatch:
    ours = (PROMPT, RESPONSE) if layout.kind == Kind.ROLLOUT else (PROMPT,)
    names = {old: new for old, new in layout.spelling.items() if new not in batch.schema.names}
    names |= {_MAIN[name]: name for name in ours}
    names |= {name: columns.free_name(name, batch.schema.names) for name in ours}
    return columns.renamed(batch, names)


def _with_conversations(batch: pa.RecordBatch, layout: Layout) -> tuple[pa.RecordBatch, Statistics]:
    if not layout.chats and not layout.system:
        return batch, Statistics()
    stored = {name: batch[working] for name, working in _MAIN.items() if name in layout.paths}
    system = fields.follow(batch, layout.system) if layout.system else pa.nulls(batch.num_rows)
    made, faults, statistics = conversations.cut(stored, system, layout)
    for name, values in made.items():
        if name in _MAIN:
            batch = columns.replace(batch, _MAIN[name], values)
        else:
            batch = columns.put(batch, name, values)
    faults = schemas.coalesce([columns.optional(batch, _FAULT), faults])
    return columns.put(batch, _FAULT, faults.cast(pa.string())), statistics


def _one_row_for_each_response(
    batch: pa.RecordBatch, split: Collection[str], row: np.ndarray, item: np.ndarray
) -> pa.RecordBatch:
    if len(row):
        batch, row = batch[row[0] : row[-1] + 1], row - row[0]
    responses = batch[_RESPONSE]
    faults = np.full(batch.num_rows, None, object)
    arrays = []
    for name, values in zip(batch.schema.names, batch.columns, strict=True):
        if name != _RESPONSE and name not in split:
            arrays.append(values.take(row))
            continue
        if not name.startswith(columns.WHOLE):
            shown = "the list of prompts" if name == _PROMPT else repr(name)
            faults[out_of_step(values, responses)] = (
                f"{shown} does not hold one item for each response"
            )
        if not arrow_types.is_list(values.type):
            arrays.append(pa.nulls(len(row)))
            continue
        lengths = arrow_types.lengths_of(values)
        index = pa.array(arrow_types.starts_of(lengths)[row] + item, mask=item >= lengths[row])
        arrays.append(arrow_types.items_of(values).take(index))
    schema = pa.schema(f.with_type(a.type) for f, a in zip(batch.schema, arrays, strict=True))
    batch = columns.put(
        pa.RecordBatch.from_arrays(arrays, schema=schema), columns.ITEM, item.astype(np.int32)
    )
    earlier = columns.optional(batch, _FAULT).cast(pa.string())
    return columns.put(batch, _FAULT, pc.coalesce(earlier, pa.array(faults[row], pa.string())))


def _sift(batch: pa.RecordBatch, layout: Layout) -> Outcome:
    batch, turns = _with_conversations(batch, layout)
    derivation, view = layout.derivation, partial(_name_main_fields, layout=layout)
    if derivation:
        batch, failures = derivation.assign(batch, view, _can_be_called(batch, layout))
        supplied = {name: (name,) for name, own in _MAIN.items() if own in batch.schema.names}
        layout = replace(layout, paths=supplied | layout.paths)
    for name, working in _MAIN.items():
        if name in layout.paths:
            batch = columns.replace(batch, working, _checked(batch[working], name, layout))
    batch, taken = carry_fields(batch, layout)
    batch = under_usual_names(batch, layout) if derivation else batch
    rows = as_written.noting_large_integers(columns.without(batch, _FAULT, batch_results.FAILURE))
    sieve = Sieve(rows, layout.kind)
    if _FAULT in batch.schema.names:
        sieve.reject(
            columns.to_numpy(batch[_FAULT].is_valid()), Reason.MALFORMED_ROW, batch[_FAULT]
        )
    if derivation.calls_functions:
        sieve.reject(columns.to_mask(failures.is_valid()), Reason.SET_FAILED, failures)
    if PROMPT in layout.paths:
        blank = is_blank(batch[_PROMPT])
        if layout.joined and layout.kind == Kind.ROLLOUT:
            blank &= columns.to_numpy(columns.optional(batch, columns.PROMPT_ID).is_null())
    # A CSV reader's screen cannot see a prompt that is set, so for all files the bounds come first.
    is_set = PROMPT in layout.paths and columns.marked(batch.schema.field(_PROMPT), columns.SET)
    if PROMPT in layout.paths and not is_set:
        sieve.reject(blank, Reason.EMPTY_PROMPT)
    if layout.has_comments:
        lines = as_text(batch[_PROMPT]).cast(pa.string())
        is_comment = pc.starts_with(pc.ascii_ltrim_whitespace(lines), "#")
        sieve.reject(columns.to_mask(is_comment), Reason.COMMENT_OR_HASHTAG, lines)
    if layout.kind == Kind.ROLLOUT:
        why = batch[batch_results.FAILURE] if layout.batch_results else None
        sieve.reject(columns.to_numpy(batch[_RESPONSE].is_null()), Reason.NO_RESPONSE, why)
    moved = {path: (_MAIN[name],) for name, path in layout.paths.items() if name in _MAIN}
    sieve.batch = named = view(rows)

    def follow(path: fields.Path) -> pa.Array:
        return measures.follow(named if measures.is_measure(path) else rows, moved.get(path, path))

    scores = apply_bounds(sieve, layout.bounds, layout.surveyed, follow)
    if is_set:
        sieve.reject(blank, Reason.EMPTY_PROMPT)
    derivation.reject_unwanted(sieve, rows, view)
    outcome = sieve.outcome()
    outcome.statistics.merge(scores).merge(turns)
    kept = sides.with_sides(outcome.kept, layout.side, layout.source_is_split)
    is_text = arrow_types.is_text(columns.optional(kept, PROMPT).type)
    if layout.strips_prompts and layout.kind == Kind.PROMPT and is_text:
        kept = columns.replace(kept, PROMPT, pc.utf8_trim_whitespace(kept[PROMPT]))
    if derivation and PROMPT in layout.paths:
        kept = derivation.with_final_prompts(kept)
    if (
        layout.pad is not None
        and PROMPT in layout.paths
        and arrow_types.is_token_ids(kept[PROMPT].type)
    ):
        kept = columns.put(
            kept, columns.BARE_PROMPT, token_ids.without_left_padding(kept[PROMPT], layout.pad)
        )
    if layout.media_folder and columns.MEDIA_FOLDER not in kept.schema.names:
        kept = columns.put(kept, columns.MEDIA_FOLDER, pa.repeat(layout.media_folder, len(kept)))
    if layout.kind == Kind.ROLLOUT:
        kept = token_ids.with_response_length(kept, layout.pad)
    outcome.kept = kept
    outcome.accounts.read[layout.kind] = batch.num_rows
    used = [(name, ".".join(path)) for name, path in taken]
    outcome.statistics.add(FIELDS_TAKEN, {(layout.kind, *each) for each in used})
    if source := derivation.source:
        outcome.statistics.add(FIELDS_BY_SOURCE, {(layout.kind, source, *each) for each in used})
    return outcome


def _can_be_called(batch: pa.RecordBatch, layout: Layout) -> np.ndarray:
    """Marks the rows for a function of --set: not those that are lost whatever it returns."""
    wanted, derivation = np.ones(batch.num_rows, bool), layout.derivation
    if not derivation.calls_functions:
        return wanted
    for name, working in _MAIN.items():
        path = layout.paths.get(name)
        if not path or derivation.sets(path) or derivation.sets((name,)):
            continue
        if name == RESPONSE:
            wanted &= columns.to_mask(batch[working].is_valid())
        elif not (layout.joined and layout.kind == Kind.ROLLOUT):
            wanted &= ~is_blank(batch[working])
    return wanted & columns.to_mask(columns.optional(batch, _FAULT).is_null())


def _checked(values: pa.Array, name: str, layout: Layout) -> pa.Array:
    kind = values.type
    if arrow_types.is_number(kind) or (arrow_types.is_json(kind) and _are_scalars(values)):
        return numbers_as_text(values)
    inner = kind.value_type if arrow_types.is_list(kind) else kind
    if (
        arrow_types.is_text(kind)
        or arrow_types.is_token_ids(kind)
        or arrow_types.is_messages(kind)
        or inner == pa.null()
        or (name == RESPONSE and media.is_inline(kind))
    ):
        return values
    raise UserError(
        f"in {layout.origin}, {'.'.join(layout.paths[name])!r} holds {arrow_types.describe(kind)}, "
        f"and a {name} is text, chat messages or token ids"
        f"{', or a picture or a clip as a path or bytes' * (name == RESPONSE)}. "
        "Name another column with "
        f"--{name}_field; a dotted name reaches into an object"
    )


def _are_scalars(values: pa.Array) -> bool:
    return not pc.any(pc.match_substring_regex(values.storage, r"^\s*[\[{]")).as_py()
