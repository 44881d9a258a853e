"""Takes in rows that come from a user's own transforms."""

import re
from collections.abc import Collection, Iterator
from typing import Any

import pyarrow as pa

from rollsift.data import arrow_types, as_written, columns, fields, positions, schemas
from rollsift.data.conversion import to_python
from rollsift.data.ledger import Outcome
from rollsift.data.reasons import Kind
from rollsift.errors import UserError
from rollsift.groups.regrouping import kept_whole
from rollsift.readers import frames
from rollsift.readers.layout import find_layout, holds_several, with_conversations
from rollsift.readers.shaping import shape
from rollsift.settings.flags import check
from rollsift.settings.read import ReadSettings

_ROWS_AT_ONCE = 1024
_NEEDED = (columns.POSITION, columns.ITEM)


class Intake:
    """Makes batches of a PCollection's dicts, `beam.Row`s, Arrow tables and record batches.

    `given` names the columns that stand for those of the stages before. Without any, the rows are
    a source, and their fields are found as a file's are. With `find_fields`, so are those of rows
    without a group id.
    """

    def __init__(self, kind: Kind | None, given: Collection[str], find_fields: bool) -> None:
        self._kind, self._given = kind, given
        self._find_fields = find_fields
        self._rows: list[dict[str, Any]] = []

    def add(self, element: Any) -> Iterator[Outcome]:
        if isinstance(element, pa.RecordBatch):
            outcome = take_in(element, self._kind, self._given)
            outcome.kept = _decoded(kept_whole(outcome.kept) if self._given else outcome.kept)
            yield outcome
        elif isinstance(element, pa.Table):
            for batch in batches_of(element):
                yield from self._taken(positions.placed_as_a_whole(_plain(batch)), batch)
        else:
            if not (isinstance(row := frames.as_builtins(element), dict) and row):
                raise UserError(
                    "rollsift's transforms take dicts, beam.Row, Arrow tables and record batches, "
                    f"with columns, and not {element!r:.80}"
                )
            self._rows.append(row)
            if len(self._rows) == _ROWS_AT_ONCE:
                yield from self.flush()

    def flush(self) -> Iterator[Outcome]:
        """Yields the waiting dicts, in a batch for each set of keys.

        A row's fields follow from its own keys, and not from those of its chance neighbours.
        """
        alike: dict[frozenset[str], list[dict[str, Any]]] = {}
        for row in self._rows:
            alike.setdefault(frozenset(row), []).append(row)
        self._rows = []
        for batch in map(frames.batch_of, alike.values()):
            yield from self._taken(positions.placed_one_by_one(batch), batch)

    def close(self) -> None:
        pass

    def _taken(self, placed: pa.RecordBatch, original: pa.RecordBatch) -> Iterator[Outcome]:
        placed = fields.noting_keys(placed)
        kind = None if self._given else self._kind
        schema = pa.schema(f for f in placed.schema if f.name in original.schema.names)
        if self._find_fields and columns.GROUP_ID not in schema.names:
            has_response = fields.find_any(schema, fields.USUAL_NAMES[columns.RESPONSE])
            kind = Kind.ROLLOUT if has_response else Kind.PROMPT
        if not kind:
            yield take_in(_marked(placed, self._given), self._kind, self._given)
            return
        try:
            layout = find_layout("a row of the PCollection", schema, kind, ReadSettings(), True)
        except UserError as error:
            raise UserError(f"{error}. Such flags are the readers'; rename the column") from None
        check(
            columns.RESPONSE not in layout.paths
            or not holds_several(fields.follow(placed, layout.paths[columns.RESPONSE])),
            "a row of the PCollection holds a list of responses. Give a row for each response, "
            "or give the rows or their files to ReadRollouts",
        )
        yield from shape(placed, with_conversations(layout, placed, ReadSettings()))


def as_prompts(batch: pa.RecordBatch) -> Outcome:
    check(
        kind_of(batch) == Kind.PROMPT,
        "DropRows took these prompts for rollouts, since they have a response column. "
        "Apply EncodePrompts() before it",
    )
    return Outcome(batch)


def _plain(batch: pa.RecordBatch) -> pa.RecordBatch:
    arrays = [
        arrow_types.cast(values, arrow_types.plain_type(values.type)) for values in batch.columns
    ]
    return pa.RecordBatch.from_arrays(arrays, batch.schema.names)


def _decoded(batch: pa.RecordBatch) -> pa.RecordBatch:
    """Decodes dictionaries and views, which can be neither spilled nor sorted.

    Other types stay as they are.
    """
    for field in batch.schema:
        if re.search(r"dictionary<|_view\b", str(field.type)):
            plain = arrow_types.cast(batch[field.name], arrow_types.plain_type(field.type))
            batch = columns.replace(batch, field.name, plain)
    return batch


def batches_of(table: pa.Table) -> list[pa.RecordBatch]:
    rows = frames.rows_in_a_block(table.num_rows, table.nbytes)
    return [columns.one_batch(table[at : at + rows]) for at in range(0, max(1, len(table)), rows)]


def take_in(batch: pa.RecordBatch, kind: Kind | None, given: Collection[str]) -> Outcome:
    """Opens the account of a batch whose columns have the data model's names."""
    if columns.POSITION not in batch.schema.names:
        batch = _marked(batch, given, place=True)
    outcome = Outcome(batch)
    outcome.accounts.read[kind or kind_of(batch)] = batch.num_rows
    return outcome


def _marked(batch: pa.RecordBatch, given: Collection[str], place: bool = False) -> pa.RecordBatch:
    ours = {columns.OURS: b""}
    schema = pa.schema(f.with_metadata(ours) if f.name in given else f for f in batch.schema)
    batch = pa.RecordBatch.from_arrays(batch.columns, schema=schema)
    return _with_fields(positions.placed_as_a_whole(batch) if place else batch, None)


def kind_of(batch: pa.RecordBatch) -> Kind:
    grouped = columns.is_grouped(batch.schema)
    return Kind.ROLLOUT if grouped or columns.RESPONSE in batch.schema.names else Kind.PROMPT


def take_back(element: Any, before: pa.Schema | None) -> pa.RecordBatch:
    """Checks a batch that a user's step has had, and updates its fields.

    `before` are its columns until then, where known.
    """
    check(
        isinstance(element, pa.RecordBatch | pa.Table),
        f"the step before with_kept gave a {type(element).__name__}. It is given Arrow record "
        "batches, and returns each with its columns added, as by batch.append_column",
    )
    batch = columns.one_batch(element) if isinstance(element, pa.Table) else element
    names = batch.schema.names
    working = [name for name in before.names if name.startswith(columns.WORKING)] if before else []
    if lost := [name for name in (*_NEEDED, *working) if name not in names]:
        raise UserError(
            f"the step before with_kept dropped the column {lost[0]}. Pass on every column whose "
            f"name starts with {columns.WORKING}"
        )
    if twice := [name for name in names if names.count(name) > 1]:
        raise UserError(
            f"the step before with_kept added a second column {twice[0]!r}. "
            "batch.set_column replaces one"
        )
    for field in before or ():  # pandas, for one, drops the marks and changes the types of text
        if field.name in names and not batch.schema.field(field.name).metadata:
            index, values = names.index(field.name), batch[field.name]
            if values.type == pa.large_string() and field.type == pa.string():
                values = values.cast(field.type)
            elif arrow_types.holds(field.type, arrow_types.is_json):
                values = _as_json_again(values, field.type)
            batch = batch.set_column(index, field.with_type(values.type), values)
    check(
        columns.GROUP_SIZE not in names or columns.is_grouped(batch.schema),
        "the step before with_kept dropped group_id, or the metadata of the columns. Add columns "
        "to the batch itself, as by batch.append_column",
    )
    return _with_fields(_decoded(batch), before)


def _as_json_again(values: pa.Array, kind: pa.DataType) -> pa.Array:
    """Restores the JSON that pandas gives back as text.

    A column that the step made anew stays as it is.
    """
    try:
        again = values.cast(kind)
        to_python(again)
    except (pa.ArrowException, ValueError):
        return values
    return again


def _with_fields(batch: pa.RecordBatch, before: pa.Schema | None) -> pa.RecordBatch:
    """Brings the fields' working columns up to date with the columns that the user sees."""
    new = pa.schema(f for f in batch.schema if not before or f.name not in before.names)
    for name, working in fields.CARRIED.items():
        known = working in batch.schema.names
        paths = fields.copied_from(batch.schema.field(working)) if known else []
        added = fields.find_any(new, fields.USUAL_NAMES[name]) if before or not known else None
        if path := (paths[0] if len(paths) == 1 else None) if known else added:
            seen = fields.reach(as_written.exact(batch, path[0]), path[1:])
            values = schemas.coalesce([seen, columns.optional(batch, working)])
            marks = fields.copy_marks([path]) | {columns.EXACT: b""}
            batch = columns.put(batch, working, values, marks)
    return batch
