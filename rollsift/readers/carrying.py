"""Copies the fields that later stages need to working columns."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rollsift.data import arrow_types, as_written, columns, fields, keys, schemas
from rollsift.data.conversion import as_text
from rollsift.data.fields import Path
from rollsift.readers.layout import Layout

_GOLD = "ground_truth"


def carry_fields(
    batch: pa.RecordBatch, layout: Layout
) -> tuple[pa.RecordBatch, list[tuple[str, Path]]]:
    """Copies the fields to their working columns, and returns which columns were taken.

    A row takes the first of the usual ones that it has.
    """
    taken = list(layout.paths.items())
    for name, working in fields.CARRIED.items():
        planned = layout.paths.get(name)
        # Where the row has the planned column, even a null in it stands.
        open_rows = as_written.absent_from(batch, planned[0]) if planned else None
        if planned and (name in layout.flagged or not np.any(open_rows)):
            paths = [planned]
        else:
            paths = [*filter(None, [planned]), *_others(batch, name, layout)]
        if not paths:
            continue
        found = []
        lacking = np.ones(batch.num_rows, bool)
        for path in paths:
            if len(path) == 1 and path[0] in batch.schema.names:
                batch = _as_written(batch, path[0], name)
            values = fields.follow(batch, path)
            if open_rows is not None and path != planned:
                values = values.take(pa.array(np.arange(len(values)), mask=~open_rows))
            found.append(values := _as_ids(values) if name == "prompt_id" else values)
            if (lacking & (present := columns.to_numpy(values.is_valid()))).any():
                taken.append((name, path))
            lacking &= ~present
        marks = fields.copy_marks(paths) | {columns.EXACT: b""}
        if name == "prompt_id" and layout.id_per_rollout:
            marks[columns.OF_A_REQUEST] = b""
        batch = columns.put(batch, working, schemas.coalesce(found), marks)
    if layout.task:
        parts = [(".".join(path), fields.follow(batch, path)) for path in layout.task]
        batch = columns.put(batch, columns.TASK, keys.composite(batch.num_rows, parts))
    return batch, taken


def under_usual_names(batch: pa.RecordBatch, layout: Layout) -> pa.RecordBatch:
    """Puts a named source's fields, and a gold that was set, where a later run looks for them.

    Sources differ in where they have a field, and their rows end up in one file.
    """
    derivation = layout.derivation
    if not derivation.source and not derivation.sets((_GOLD,)):
        return batch
    for name, working in fields.CARRIED.items() if derivation.source else ():
        if working not in batch.schema.names:
            continue
        field = batch.schema.field(working)
        if fields.copied_from(field) != [(name,)]:
            batch = columns.renamed(batch, {name: columns.free_name(name, batch.schema.names)})
            marks = {columns.EXACT: b"", columns.SET: b""}
            batch = batch.append_column(pa.field(name, field.type, metadata=marks), batch[working])
            marks = fields.copy_marks([(name,)]) | {columns.EXACT: b""}
            batch = columns.put(batch, working, batch[name], marks)
    if not (path := fields.find(batch.schema, f"reward_model.{_GOLD}")) or len(path) != 2:
        return batch
    # verl's place for the gold would win over the column.
    objects = batch[path[0]]
    if not pa.types.is_struct(objects.type):
        return columns.renamed(batch, {path[0]: columns.free_name(path[0], batch.schema.names)})
    rest = dict(zip(objects.type.names, objects.flatten(), strict=True))
    del rest[path[1]]
    if not rest:
        return columns.without(batch, path[0], columns.ABSENT + path[0])
    made = pa.StructArray.from_arrays(list(rest.values()), list(rest), mask=objects.is_null())
    return batch.set_column(batch.schema.get_field_index(path[0]), path[0], made)


def _as_written(batch: pa.RecordBatch, column: str, name: str) -> pa.RecordBatch:
    """Marks a column so that its integers stay integers, and an id or a gold stays text."""
    field, values = batch.schema.field(column), as_written.exact(batch, column)
    marks = {**(field.metadata or {}), columns.EXACT: b""}
    if name in ("prompt_id", "ground_truth"):
        marks.pop(columns.UNTYPED, None)
    if name == "prompt_id":
        marks[columns.IS_ID] = b""
    field = pa.field(column, values.type, metadata=marks)
    batch = batch.set_column(batch.schema.get_field_index(column), field, values)
    return columns.without(batch, columns.WHOLE + column)


def _others(batch: pa.RecordBatch, name: str, layout: Layout) -> list[Path]:
    """Returns the batch's other columns that have one of a field's usual names.

    Columns of JSON Lines may first appear beyond the sample.
    """
    usual = fields.USUAL_NAMES[name]
    starts = tuple(fields.normalise(each).partition(".")[0] for each in usual)
    alike = [n for n in sorted(batch.schema.names) if fields.normalise(n).startswith(starts)]
    schema = fields.noting_keys(batch.select(alike)).schema
    theirs = [field for field in schema if not columns.marked(field, columns.ORIGINAL_NAME)]
    paths = (fields.find([field], each) for each in usual for field in theirs)
    return [path for path in paths if path and path not in layout.paths.values()]


def _as_ids(values: pa.Array) -> pa.Array:
    """Returns ids as text, which no other file's floats can round. CSV has "" for no id."""
    if arrow_types.is_number(values.type) or arrow_types.is_json(values.type):
        values = numbers_as_text(values)
    return (
        pc.if_else(pc.equal(values, ""), None, values)
        if arrow_types.is_text(values.type)
        else values
    )


def numbers_as_text(values: pa.Array) -> pa.Array:
    """Returns numbers as text, and null for NaN, which is how pandas says that there is none."""
    if pa.types.is_floating(values.type):
        values = pc.if_else(pc.is_nan(values), None, values)
    return as_text(values)
