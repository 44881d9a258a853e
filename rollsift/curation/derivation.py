"""What a reader makes of the columns that a file has: --set, --prompt_template, a source's name."""

from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rollsift.curation import measures, prompt_template
from rollsift.curation.conditions import VALUE, Condition, Expression, reject_where_untrue
from rollsift.curation.prompt_template import PromptTemplate
from rollsift.data import arrow_types, as_written, chat, columns, fields
from rollsift.data.columns import PROMPT, RESPONSE
from rollsift.data.conversion import as_text
from rollsift.data.ledger import Sieve
from rollsift.settings.flags import check
from rollsift.settings.read import FunctionCall, ReadSettings, is_function
from rollsift.settings.sources import SourceSettings, naming

DATA_SOURCE = "data_source"
_IN_AN_EXPORT = f"extra_info.{columns.UNTEMPLATED_PROMPT}"
_OF_THE_TEXT = (columns.PROMPT_IDS, columns.PROMPT_LENGTH)  # as an earlier run has written them
# Gives a function's value for each row, and why it failed where it did.
Call = Callable[[FunctionCall, pa.RecordBatch], tuple[pa.Array, pa.Array]]
View = Callable[[pa.RecordBatch], pa.RecordBatch]  # renames columns, and keeps their order
_parsed = lru_cache(256)(Expression)  # once for all of a source's files


class Assignment(NamedTuple):
    """One --set."""

    name: str
    formula: Expression | FunctionCall
    is_own: bool  # of a named source, so that the other side of a join cannot have its columns


class Lack(NamedTuple):
    """A column that a file does not have, and the flag that needs it."""

    flag: str
    column: str
    is_excused: bool  # the flag may be for the other side of a join


@dataclass(frozen=True)
class Derivation:
    """The steps for one file. A column that only other files have is null in it."""

    source: str = ""  # its name, if it is one of `sources`
    assignments: tuple[Assignment, ...] = ()
    conditions: tuple[Condition, ...] = ()
    template: PromptTemplate | None = None
    names_rows: bool = False  # the source's name is the data source of a row that has none
    as_chats: bool = False  # another source has messages, so a text becomes a user's turn
    aliases: Mapping[str, fields.Path] = field(default_factory=dict)  # such as `ground_truth`
    marks: Mapping[str, Mapping[bytes, str]] = field(default_factory=dict)  # by the file's head
    lacks: Mapping[Lack, str] = field(default_factory=dict)  # with the complaint
    call: Call | None = None  # without it, as in a plan or the viewer, no function runs

    @classmethod
    def of(cls, settings: ReadSettings, are_joined_rollouts: bool) -> "Derivation":
        """Returns the steps that the settings ask for.

        Raises if an expression or the template is bad. Rollouts that are joined get their data
        source and their template from their prompts.
        """
        own = SourceSettings.of(settings)
        assignments = []
        for number, (name, formula) in enumerate(own.assignments()):
            check(
                not is_function(formula),
                f"--set {name} is a function, which only run and prompts can call. Give SQL",
            )
            label = f"--set {f'{name}={formula}'!r}"
            made = formula if isinstance(formula, FunctionCall) else _parsed(str(formula), label)
            assignments.append(Assignment(name, made, number < own.own_sets))
        text = own.prompt_template
        template = None if text is None else PromptTemplate(text)
        return cls(
            own.name,
            tuple(assignments),
            tuple(map(Condition, own.where)),
            None if are_joined_rollouts and prompt_template.FLAG not in own.own else template,
            names_rows=bool(own.name) and not are_joined_rollouts,
        )

    def __bool__(self) -> bool:
        return bool(self.source or self.assignments or self.template)

    @property
    def names(self) -> list[str]:
        """The columns that it sets."""
        return [*[DATA_SOURCE] * self.names_rows, *(each.name for each in self.assignments)]

    @property
    def calls_functions(self) -> bool:
        return any(isinstance(each.formula, FunctionCall) for each in self.assignments)

    def calls(self, function: FunctionCall) -> bool:
        return any(each.formula == function for each in self.assignments)

    def sets(self, path: fields.Path) -> bool:
        return fields.normalise(path[0]) in map(fields.normalise, self.names)

    def for_file(
        self, schema: pa.Schema, paths: Mapping[str, fields.Path], joined: bool
    ) -> "Derivation":
        """Notes what a file lacks. A side of a join leaves out the --set that it cannot work out.

        `paths` are the fields that the file itself has.
        """
        lacks: dict[Lack, str] = {}
        known = [
            *schema,
            *(pa.field(n, pa.null()) for n in (*paths, *self.names[: self.names_rows])),
        ]

        def note(flag: str, names: Collection[str], is_excused: bool = False) -> bool:
            missing = [name for name in names if not measures.find(pa.schema(known), name)]
            for name in missing:
                lacks[Lack(flag, name, is_excused)] = measures.no_field(schema, name, flag)
            return not (missing and is_excused)

        kept = []
        for each in self.assignments:
            if note(each.formula.label, each.formula.names, joined and not each.is_own):
                kept.append(each)
                known.append(pa.field(each.name, pa.null(), metadata={fields.ANY_KEY: b""}))
        for condition in self.conditions:
            note(condition.label, condition.names)
        note(prompt_template.FLAG, self.template.names if self.template else ())
        aliases = {name: paths[name] for name in fields.CARRIED if name in paths}
        return replace(self, assignments=tuple(kept), aliases=aliases, lacks=lacks)

    def assign(
        self, batch: pa.RecordBatch, view: View, wanted: np.ndarray
    ) -> tuple[pa.RecordBatch, pa.Array]:
        """Returns the rows with the columns that are set, and why a function failed on a row.

        `view` gives the columns their public names. Functions see only the `wanted` rows.
        """
        failures, unknown = pa.nulls(len(batch), pa.string()), set[str]()
        if self.names_rows:
            own = as_text(fields.follow(batch, self.aliases.get(DATA_SOURCE, (DATA_SOURCE,))))
            named = pc.if_else(pc.equal(own, "").fill_null(True), self.source, own)
            batch = _assigned(batch, view, DATA_SOURCE, named.cast(pa.string()), {})
        for name, formula, _ in self.assignments:
            marks: Mapping[bytes, bytes] = {}
            whole = None
            is_call, text = isinstance(formula, FunctionCall), _text_named(view(batch), name)
            if (is_call and not self.call) or unknown.intersection(map(_head, formula.names)):
                unknown.add(_head(name))
                values = pa.nulls(len(batch)) if text is None else text  # the best that there is
            elif isinstance(formula, Expression):
                with naming(self.source):
                    rows = self._seen(batch, view, formula.names)
                    values, whole, marks = _evaluated(formula, rows)
            else:
                assert self.call
                due = wanted & columns.to_mask(failures.is_null())
                rows = self._seen(batch, view, formula.names).filter(due)
                back = pa.array(due.cumsum() - 1, mask=~due)
                values, failed = (each.take(back) for each in self.call(formula, rows))
                failures = pc.coalesce(failures, failed)
                if text is not None and values.null_count < len(values):
                    given, planned = (arrow_types.describe(each.type) for each in (values, text))
                    with naming(self.source):
                        check(given == planned, f"{formula.label} gave {given}, and not {planned}")
            batch = _assigned(batch, view, name, values, marks, whole)
        return batch, failures

    def reject_unwanted(self, sieve: Sieve, batch: pa.RecordBatch, view: View) -> None:
        """Applies a source's own `where`."""
        if self.conditions:
            seen = self._seen(batch, view, [n for each in self.conditions for n in each.names])
            with naming(self.source):
                reject_where_untrue(sieve, seen, self.conditions)

    def with_final_prompts(self, batch: pa.RecordBatch) -> pa.RecordBatch:
        """Applies the template, and drops the columns that were made of another prompt."""
        stale = [*_OF_THE_TEXT] if self.template else []
        if columns.marked(batch.schema.field(PROMPT), columns.SET):
            stale = [*_OF_THE_TEXT, columns.PROMPT_MESSAGES, columns.UNTEMPLATED_PROMPT]
        stale = [name for name in stale if not self.sets((name,))]
        batch = columns.without(batch, *(pre + n for n in stale for pre in ("", *columns.MASKS)))
        if columns.UNTEMPLATED_PROMPT in stale and fields.find(batch.schema, _IN_AN_EXPORT):
            batch = batch.append_column(columns.UNTEMPLATED_PROMPT, batch[PROMPT])  # which wins
        for name in (PROMPT, columns.UNTEMPLATED_PROMPT) if self.as_chats else ():
            if name in batch.schema.names:
                batch = columns.replace(batch, name, chat.as_chats(batch[name]))
        if not self.template:
            return batch
        own = set(batch.schema.names)
        for name, working in fields.CARRIED.items():
            if name in self.template.names and name not in own and working in own:
                batch = batch.append_column(name, batch[working])
        with naming(self.source):
            batch = self.template.apply(batch)
        return columns.without(batch, *(fields.CARRIED.keys() - own))

    def _seen(self, batch: pa.RecordBatch, view: View, names: Collection[str]) -> pa.RecordBatch:
        """Returns the rows as a formula sees them, with a column for each of these names."""
        marked = batch
        for name in self.marks.keys() & batch.schema.names:
            if not columns.marked(batch.schema.field(name), columns.SET):
                marked = columns.mark(marked, name, self.marks[name])
        seen = view(marked)
        for name in names:
            if measures.find(seen.schema, name):
                continue
            path = self.aliases.get(fields.normalise(name), (name,))
            is_column = len(path) == 1 and path[0] in batch.schema.names
            values = fields.follow(batch, path)
            marks = marked.schema.field(path[0]).metadata if is_column else None
            seen = seen.append_column(pa.field(name, values.type, metadata=marks), values)
            if is_column and (mask := columns.WHOLE + path[0]) in batch.schema.names:
                seen = _with_mask(seen, name, batch[mask])
        return seen


def _head(name: str) -> str:
    return fields.normalise(name).partition(".")[0]


def _text_named(rows: pa.RecordBatch, name: str) -> pa.Array | None:
    """Returns the prompts or the responses, if the name is theirs. Missing ones count as text."""
    (column, *_) = fields.find(rows.schema, name) or ("",)
    if column not in (PROMPT, RESPONSE):
        return None
    return rows[column].cast(pa.string()) if rows[column].type == pa.null() else rows[column]


def _evaluated(
    formula: Expression, rows: pa.RecordBatch
) -> tuple[pa.Array, pa.Array | None, dict[bytes, bytes]]:
    """Returns the values, the mask of any integers among floats, and their marks.

    A CSV's text that is only passed on stays untyped.
    """
    whole = None
    paths = [path for name in formula.passes_on if (path := fields.find(rows.schema, name))]
    if formula.is_a_field and paths:
        (top, *inner), *_ = paths
        values = fields.reach(as_written.exact(rows, top), tuple(inner))
    else:
        found = formula.values_of(rows)
        values, whole = found[VALUE], found[1] if found.num_columns > 1 else None
    is_text = arrow_types.is_text(values.type)
    return values, whole, dict(_marks_of_csv(rows.schema, paths) if is_text else ())


def _marks_of_csv(schema: pa.Schema, paths: list[fields.Path]) -> Iterator[tuple[bytes, bytes]]:
    for path in paths:
        marks = schema.field(path[0]).metadata or {}
        yield from ((key, marks[key]) for key in (columns.UNTYPED, columns.SEEMS) if key in marks)


def _assigned(
    batch: pa.RecordBatch,
    view: View,
    name: str,
    values: pa.Array,
    marks: Mapping[bytes, bytes],
    whole: pa.Array | None = None,
) -> pa.RecordBatch:
    """Adds a column, or replaces the one that has this name in any spelling."""
    schema, marks = view(batch).schema, {**marks, columns.SET: b""}
    if arrow_types.is_json(values.type):
        marks[fields.ANY_KEY] = b""
    if not (path := fields.find(schema, name)):
        batch = batch.append_column(pa.field(name, values.type, metadata=marks), values)
        return _with_mask(batch, name, whole)
    old = batch.schema.field(index := schema.get_field_index(path[0]))
    if path[0] in (PROMPT, RESPONSE):
        marks = {**(old.metadata or {}), columns.SET: b""}
        # The file's `question` gave the prompt, and later formulas may still want it.
        own = marks.get(columns.ORIGINAL_NAME, b".").decode()
        is_first = not columns.marked(old, columns.SET)
        if is_first and "." not in own and own not in schema.names and _head(own) != _head(name):
            batch = batch.append_column(own, batch[old.name])
    batch = batch.set_column(index, pa.field(old.name, values.type, metadata=marks), values)
    batch = columns.without(batch, *(mask + old.name for mask in columns.MASKS))
    return _with_mask(batch, old.name, whole)


def _with_mask(batch: pa.RecordBatch, name: str, whole: pa.Array | None) -> pa.RecordBatch:
    return as_written.with_masks(batch, {} if whole is None else {columns.WHOLE + name: whole})
