"""Turns a file's records into prompts or rollouts."""

from collections.abc import Collection, Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rollsift.curation.bounds import apply_bounds
from rollsift.data import arrow_types, columns, fields, message_parts, schemas, sizes, token_ids
from rollsift.data.columns import PROMPT, RESPONSE
from rollsift.data.ledger import Outcome, Sieve
from rollsift.data.reasons import Kind, Reason
from rollsift.data.schemas import as_text
from rollsift.data.statistics import Statistic
from rollsift.errors import UserError
from rollsift.readers import batch_results
from rollsift.readers.layout import Layout, holds_several, is_chat, out_of_step

FIELDS_TAKEN = Statistic[set[tuple[Kind, str, str]]]("fields, and their columns", set)
_FAULT, _PROMPT, _RESPONSE = (columns.WORKING + name for name in ("fault", PROMPT, RESPONSE))
_MAIN = {PROMPT: _PROMPT, RESPONSE: _RESPONSE}


def shape(batch: pa.RecordBatch, layout: Layout) -> Iterator[Outcome]:
    """The batch has its positions, and is cut up if its rows turn into many more."""
    batch = _set_main_fields_apart(batch, layout)
    split = layout.split
    if layout.batch_results:
        batch, split = batch_results.unpack(batch, _RESPONSE)
    if layout.last_turn:
        batch = _take_last_turn(batch, layout)
    if layout.kind == Kind.PROMPT or not holds_several(batch[_RESPONSE].type):
        yield _sift(batch, layout)
        return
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
        if name not in layout.paths or (layout.batch_results and name == RESPONSE):
            continue
        path = layout.paths[name]
        values = fields.follow(source, path)
        field = pa.field(working, values.type, metadata={columns.ORIGINAL_NAME: ".".join(path)})
        index = batch.schema.get_field_index(path[0])
        # An object that gave one value, or messages that give their last turn, hold more, and stay.
        if index < 0 or len(path) > 1 or (layout.last_turn and name == RESPONSE):
            batch = batch.append_column(field, values)
        else:
            batch = batch.set_column(index, field, values)
    return batch


def _name_main_fields(batch: pa.RecordBatch, layout: Layout) -> pa.RecordBatch:
    ours = (PROMPT, RESPONSE) if layout.kind == Kind.ROLLOUT else (PROMPT,)
    names = {old: new for old, new in layout.spelling.items() if new not in batch.schema.names}
    names |= {_MAIN[name]: name for name in ours}
    names |= {name: columns.free_name(name, batch.schema.names) for name in ours}
    schema = pa.schema(f.with_name(names.get(f.name, f.name)) for f in batch.schema)
    return pa.RecordBatch.from_arrays(batch.columns, schema=schema)


def _take_last_turn(batch: pa.RecordBatch, layout: Layout) -> pa.RecordBatch:
    messages = batch[_RESPONSE]
    if messages.type in (pa.null(), pa.list_(pa.null())):
        return columns.replace(batch, _RESPONSE, pa.nulls(batch.num_rows))
    if not is_chat(messages.type):
        raise UserError(
            f"{layout.origin} has no response column, and its messages are not lists of "
            "{role, content}. Name the response with --response_field"
        )
    lengths, turns = arrow_types.lengths_of(messages), messages.flatten()
    last = turns.take(pa.array(np.cumsum(lengths) - 1, mask=lengths == 0))
    answered = columns.to_mask(pc.equal(as_text(pc.struct_field(last, "role")), "assistant"))
    rows = pa.array(np.arange(len(last)), mask=~answered)
    text, other = message_parts.joined_text(pc.struct_field(last, message_parts.CONTENT).take(rows))
    faults = pc.if_else(other, "the last turn has a part that is not text", None)
    batch = columns.put(columns.replace(batch, _RESPONSE, text), _FAULT, faults)
    if layout.paths.get(PROMPT) != layout.paths[RESPONSE]:
        return batch
    row, place = arrow_types.places_of(lengths)
    before = lengths - answered
    return columns.replace(
        batch, _PROMPT, arrow_types.make_lists(turns.filter(place < before[row]), before)
    )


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
        faults[out_of_step(values, responses)] = (
            f"{name!r} does not hold one item for each response"
        )
        if not arrow_types.is_list(values.type):
            arrays.append(pa.nulls(len(row)))
            continue
        lengths = arrow_types.lengths_of(values)
        index = pa.array(arrow_types.starts_of(lengths)[row] + item, mask=item >= lengths[row])
        arrays.append(values.flatten().take(index))
    schema = pa.schema(f.with_type(a.type) for f, a in zip(batch.schema, arrays, strict=True))
    batch = columns.put(
        pa.RecordBatch.from_arrays(arrays, schema=schema), columns.ITEM, item.astype(np.int32)
    )
    return columns.put(batch, _FAULT, pa.array(faults[row], pa.string()))


def _sift(batch: pa.RecordBatch, layout: Layout) -> Outcome:
    for name, working in _MAIN.items():
        if name in layout.paths:
            batch = columns.replace(batch, working, _checked(batch[working], name, layout))
    batch, taken = _carry_fields(batch, layout)
    rows = schemas.noting_large_integers(columns.without(batch, _FAULT, batch_results.FAILURE))
    sieve = Sieve(rows, layout.kind)
    if _FAULT in batch.schema.names:
        sieve.reject(
            columns.to_numpy(batch[_FAULT].is_valid()), Reason.MALFORMED_ROW, batch[_FAULT]
        )
    if PROMPT in layout.paths:
        blank = _blank(batch[_PROMPT])
        if layout.joined and layout.kind == Kind.ROLLOUT:
            blank &= columns.to_numpy(columns.optional(batch, columns.PROMPT_ID).is_null())
        sieve.reject(blank, Reason.EMPTY_PROMPT)
    if layout.kind == Kind.ROLLOUT:
        why = batch[batch_results.FAILURE] if layout.batch_results else None
        sieve.reject(columns.to_numpy(batch[_RESPONSE].is_null()), Reason.NO_RESPONSE, why)
    moved = {path: (_MAIN[name],) for name, path in layout.paths.items() if name in _MAIN}
    scores = apply_bounds(sieve, layout.bounds, moved)

    outcome = sieve.outcome()
    outcome.statistics.merge(scores)
    kept = _name_main_fields(outcome.kept, layout)
    if layout.strips_prompts and layout.kind == Kind.PROMPT:
        kept = columns.replace(kept, PROMPT, pc.utf8_trim_whitespace(kept[PROMPT]))
    if (
        layout.pad is not None
        and PROMPT in layout.paths
        and arrow_types.is_token_ids(kept[PROMPT].type)
    ):
        kept = columns.put(
            kept, columns.BARE_PROMPT, token_ids.without_left_padding(kept[PROMPT], layout.pad)
        )
    if layout.kind == Kind.ROLLOUT:
        kept = token_ids.with_response_length(kept, layout.pad)
    outcome.kept = kept
    outcome.accounts.read[layout.kind] = batch.num_rows
    outcome.statistics.add(FIELDS_TAKEN, {(layout.kind, name, ".".join(p)) for name, p in taken})
    return outcome


def _checked(values: pa.Array, name: str, layout: Layout) -> pa.Array:
    kind = values.type
    if arrow_types.is_number(kind):
        return _numbers_as_text(values)
    inner = kind.value_type if arrow_types.is_list(kind) else kind
    if (
        arrow_types.is_text(kind)
        or arrow_types.is_token_ids(kind)
        or arrow_types.is_messages(kind)
        or inner == pa.null()
    ):
        return values
    raise UserError(
        f"in {layout.origin}, {'.'.join(layout.paths[name])!r} holds {arrow_types.describe(kind)}, "
        f"and a {name} is text, chat messages or token ids. Name another column with "
        f"--{name}_field; a dotted name reaches into an object"
    )


def _blank(prompts: pa.Array) -> np.ndarray:
    if arrow_types.is_list(prompts.type):
        return arrow_types.lengths_of(prompts) == 0
    text = as_text(prompts)
    return columns.to_numpy(pc.or_(pc.utf8_is_space(text), pc.equal(text, "")).fill_null(True))


def _carry_fields(
    batch: pa.RecordBatch, layout: Layout
) -> tuple[pa.RecordBatch, list[tuple[str, fields.Path]]]:
    """Copies the fields that later stages need to working columns. Says which were taken."""
    taken = list(layout.paths.items())
    for name, working in fields.CARRIED.items():
        paths = [layout.paths[name]] if name in layout.paths else _late(batch.schema, name, layout)
        if not paths:
            continue
        found = [fields.follow(batch, path) for path in paths]
        if name == "prompt_id":
            found = list(map(_as_ids, found))
        batch = columns.put(batch, working, schemas.coalesce(found), fields.copy_marks(paths))
        lacking = np.ones(batch.num_rows, bool)
        for path, values in zip(paths, found, strict=True):
            if (lacking & (present := columns.to_numpy(values.is_valid()))).any():
                taken.append((name, path))
            lacking &= ~present
            index = batch.schema.get_field_index(path[0])
            if name in ("prompt_id", "ground_truth") and len(path) == 1 and index >= 0:
                # These stay as they were written, so their text is not given a type.
                marks = {columns.IS_ID: b""} if name == "prompt_id" else None
                field = pa.field(path[0], batch.column(index).type, metadata=marks)
                batch = batch.set_column(index, field, batch.column(index))
    return batch, taken


def _late(schema: pa.Schema, name: str, layout: Layout) -> list[fields.Path]:
    """Columns of JSON Lines may first appear beyond the sample. Each row takes the first it has."""
    usual = fields.USUAL_NAMES[name]
    starts = tuple(fields.normalise(each).partition(".")[0] for each in usual)
    alike = [
        schema.field(n) for n in sorted(schema.names) if fields.normalise(n).startswith(starts)
    ]
    theirs = [field for field in alike if not columns.marked(field, columns.ORIGINAL_NAME)]
    paths = (fields.find([field], each) for each in usual for field in theirs)
    return [path for path in paths if path and path not in layout.paths.values()]


def _as_ids(values: pa.Array) -> pa.Array:
    """Text, which no other file's floats can round. CSV has "" for no id."""
    if arrow_types.is_number(values.type):
        return _numbers_as_text(values)
    return (
        pc.if_else(pc.equal(values, ""), None, values)
        if arrow_types.is_text(values.type)
        else values
    )


def _numbers_as_text(values: pa.Array) -> pa.Array:
    """NaN is how pandas says that there is none."""
    if pa.types.is_floating(values.type):
        values = pc.if_else(pc.is_nan(values), None, values)
    return as_text(values)
