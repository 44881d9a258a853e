"""Settles a source's schema from the heads of its files, and cuts the files into ranges."""

import dataclasses
import json
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from rollsift.curation import bounds, measures
from rollsift.curation.derivation import Lack
from rollsift.data import arrow_types, columns, deferred, fields, gold_forms, schemas
from rollsift.data.accounts import InputFile
from rollsift.data.columns import PROMPT, RESPONSE
from rollsift.data.ledger import Outcome
from rollsift.data.reasons import Kind
from rollsift.data.statistics import Statistic
from rollsift.errors import UserError
from rollsift.media.responses import is_inline, kinds_marked
from rollsift.readers import left_out
from rollsift.readers.heads import Head, bounded_columns, heads_of
from rollsift.readers.layout import (
    Layout,
)
from rollsift.readers.ranges import WARNINGS, FileRange, placed_in
from rollsift.readers.reader import SourceFile
from rollsift.readers.shaping import shape
from rollsift.settings.flags import check
from rollsift.settings.read import ReadSettings
from rollsift.settings.sources import SourceSettings, naming
from rollsift.storage.manifest_file import output_of, read_manifest

SPLIT = Statistic[set[str]]("columns split with the responses", set)
_MOST_DATA_SOURCES = 100
_AS_WRITTEN = (PROMPT, RESPONSE, *fields.CARRIED)
_LEAST_TEXT = 200  # bytes a row, beyond its other columns; less is carried more cheaply


class Input(NamedTuple):
    """Some files, and how they are read. A source is one, or one for each of `sources`."""

    files: list[SourceFile]
    settings: SourceSettings


class SourcePlan:
    """A source's files, schema and ranges. Raises for whatever the files' heads show is wrong."""

    def __init__(
        self,
        files: list[SourceFile] | list[Input],
        kind: Kind,
        settings: ReadSettings,
        joined: bool,
    ) -> None:
        """Plans the source.

        Inputs have settings of their own, which include the shared `settings`.
        """
        self.kind, self.settings = kind, settings
        inputs = [each for each in files if isinstance(each, Input)]
        files = [f for each in files for f in (each.files if isinstance(each, Input) else [each])]
        self.files: list[SourceFile] = []
        self.named: dict[str, list[str]] = {}  # the files of each of `sources`
        heads: list[Head] = []
        for given, own in inputs or [Input(files, SourceSettings.of(settings))]:
            with naming(own.name):
                read, found = heads_of(given, kind, own, joined)
                _check_has_columns(found, own)
            heads += [head._replace(rank=len(self.files) + head.rank) for head in found]
            self.files += read
            self.named |= {own.name: list(map(str, read))} if own.name else {}
        lists = {name for head in heads for name in head.parallel}
        self._split = sorted(lists - _unequal_lists(heads))
        spellings: dict[str, str] = {}
        self.is_split = any(head.layout.side for head in heads)  # it has a test set of ours
        self.is_one_split = self.is_split and _is_one_split(heads)
        layouts = [_settle(head, self._split, spellings) for head in heads]
        layouts = [dataclasses.replace(each, source_is_split=self.is_split) for each in layouts]
        if self.named and any(head.has_chats for head in heads):
            layouts = [_with_chats(layout) for layout in layouts]
        self.warnings = [*_warnings(heads), *left_out.left_out_warnings(files, self.files)]
        self.schema = _common_schema(heads, layouts, kind)
        # By how many bytes the prompt and the response outweigh the rest of a row.
        self._surplus_of_text = sum(head.surplus_of_text for head in heads) // max(1, len(heads))
        # Flags whose column none of the files has.
        self.absent = {
            flag: complaint
            for flag, complaint in (layouts[0].absent if heads else {}).items()
            if all(flag in layout.absent for layout in layouts)
        }
        self.absent |= {lack.flag: complaint for lack, complaint in _lacked_by_all(heads).items()}
        self.percentiles = bounds.percentiles(b for layout in layouts for b in layout.bounds)
        # Whether a percentile may depend on a column that is set.
        self.measures_set = any(
            bound.percentile is not None
            and (layout.derivation.sets(bound.path) or measures.is_measure(bound.path))
            for layout in layouts
            for bound in layout.bounds
        )
        self.response_bounds = list({b: None for layout in layouts for b in layout.response_bounds})
        self.ranges: list[FileRange] = []
        for head, layout in zip(heads, layouts, strict=True):
            parts, size = head.reader.ranges(), head.reader.file.size
            whole = max(1, sum(end - start for start, end in parts))
            of_the_file = (head.rank, head.reader, layout, self.schema)
            for start, end in parts:
                share = size * (end - start) // whole
                self.ranges.append(FileRange(len(self.ranges), *of_the_file, start, end, share))

    @property
    def unpacked_size(self) -> int:
        """About how many bytes the source's rows take."""
        return sum(part.unpacked_size for part in self.ranges)

    def deferrable(self) -> frozenset[str]:
        """Returns the columns that are worth leaving in the files, and fetching in the end."""
        can_reread = all(part.reader.can_reread() for part in self.ranges)
        # A function would have to be called again for the text that it may have made.
        can_reread &= not any(part.layout.derivation.calls_functions for part in self.ranges)
        if not can_reread or self._surplus_of_text < _LEAST_TEXT:
            return deferred.NO_TEXT
        prompt, response = (
            self.schema.field(name).type if name in self.schema.names else pa.null()
            for name in (columns.PROMPT, columns.RESPONSE)
        )
        is_path = kinds_marked(self.schema) and not is_inline(response)
        is_worth = {
            columns.PROMPT: arrow_types.is_text(prompt) or arrow_types.is_messages(prompt),
            columns.RESPONSE: (arrow_types.is_text(response) or is_inline(response))
            and not is_path,
        }
        return frozenset(name for name, worth in is_worth.items() if worth)

    def opening(self) -> Outcome:
        """Returns the schema and the facts that must reach the output even if no row does."""
        outcome, kind = Outcome(columns.empty_batch(self.schema)), self.kind
        outcome.accounts.read[kind] = 0
        outcome.accounts.ranges_planned[kind] = len(self.ranges)
        outcome.accounts.inputs = {
            InputFile(kind, n, str(f), f.size) for n, f in enumerate(self.files)
        }
        outcome.statistics.add(SPLIT, set(self._split)).add(WARNINGS, set(self.warnings))
        return outcome


def _lacked_by_all(heads: list[Head]) -> dict[Lack, str]:
    """Returns the columns that a flag needs and no file has, each with the complaint."""
    first = heads[0].layout.derivation.lacks if heads else {}
    return {
        lack: f"{heads[0].reader.file} has {complaint}"
        for lack, complaint in first.items()
        if all(lack in head.layout.derivation.lacks for head in heads)
    }


def _check_has_columns(heads: list[Head], settings: SourceSettings) -> None:
    """Raises for a missing column, unless the other side of a join may have it."""
    for lack, complaint in _lacked_by_all(heads).items():
        check(lack.is_excused, complaint)
    for flag in sorted(settings.own):
        if heads and all(flag in head.layout.absent for head in heads):
            raise UserError(heads[0].layout.absent[flag])


def _with_chats(layout: Layout) -> Layout:
    derivation = dataclasses.replace(layout.derivation, as_chats=True)
    return dataclasses.replace(layout, derivation=derivation)


def _is_one_split(heads: list[Head]) -> bool:
    """Returns whether all the files are one run's data, which kept linked prompts on one side."""
    output, *others = {output_of(head.reader.file.location) for head in heads}
    is_marked = all(columns.SPLIT_BY in head.sample.schema.names for head in heads)
    return bool(is_marked and output and not others and (read_manifest(output) or {}).get("split"))


def _warnings(heads: list[Head]) -> list[str]:
    """Returns each warning once, for all the files that it is true of."""
    files: dict[str, list[SourceFile]] = {}
    for head in heads:
        for text in head.reader.warnings:
            files.setdefault(text, []).append(head.reader.file)
    return [
        f"{first}{f' and {len(more):,} more' if more else ''}: {text}."
        for text, (first, *more) in files.items()
    ]


def _settle(head: Head, split: list[str], spellings: dict[str, str]) -> Layout:
    """Splits a file's lists as the whole source does, and has its reader insist on that nesting.

    `spellings` gathers how the first file that has a column spells its name.
    """
    spelled: dict[str, list[str]] = {}
    for name in columns.visible(head.sample.schema):
        spelled.setdefault(fields.normalise(name), []).append(name)
    spelling = {
        name: spellings.setdefault(plain, name)
        for plain, (name, *twins) in spelled.items()
        if not twins and plain not in (PROMPT, RESPONSE)
    }
    known = {field.name for field in head.sample.schema if field.type != pa.null()}
    names = tuple(name for name in split if name in head.parallel or name not in known)
    layout = dataclasses.replace(
        head.layout,
        split=names,
        spelling=spelling,
        strips_prompts=head.reader.strips_prompts,
        has_comments=head.reader.has_comments,
    )
    head.reader.hold_text([layout.paths[name] for name in _AS_WRITTEN if name in layout.paths])
    paths = [*layout.paths.values(), *bounded_columns(layout)]
    head.reader.hold_containers(
        lists=[
            (name,) for name in names if name in head.parallel and name not in layout.stored_lists
        ],
        objects=[path[:depth] for path in paths for depth in range(1, len(path))],
    )
    return layout


def _common_schema(heads: list[Head], layouts: list[Layout], kind: Kind) -> pa.Schema:
    if not heads:
        names = (PROMPT, RESPONSE) if kind == Kind.ROLLOUT else (PROMPT,)
        return placed_in(
            columns.empty_batch(pa.schema((n, pa.null()) for n in names)), 0, np.zeros(0)
        ).schema
    shaped = []
    holds: dict[str, tuple[str, SourceFile]] = {}
    for head, layout in zip(heads, layouts, strict=True):
        placed = placed_in(head.sample, 0, np.arange(head.sample.num_rows))
        with naming(layout.derivation.source):
            schema = next(shape(placed, layout)).kept.schema
        shaped.append(schema)
        for name in {PROMPT, RESPONSE}.intersection(schema.names):
            if name not in layout.paths and not layout.derivation.sets((name,)):
                continue
            found = arrow_types.describe(schema.field(name).type)
            if "null" in found:
                continue
            first, file = holds.setdefault(name, (found, head.reader.file))
            if found != first:
                raise UserError(
                    f"the {name}s are {first} in {file} and {found} in {head.reader.file}, "
                    "and one column cannot hold both. Run them separately"
                )
    return _with_what_the_heads_show(schemas.unify(shaped), heads)


def _with_what_the_heads_show(schema: pa.Schema, heads: list[Head]) -> pa.Schema:
    """Marks the columns, so that later stages can refuse one before the run."""
    prose = {name for head in heads for name in head.has_numbers}
    prose -= {name for head in heads for name, has in head.has_numbers.items() if has}
    sources = sorted({source for head in heads for source in head.data_sources})
    forms = gold_forms.seen_in(choice for head in heads for choice in head.choices)
    marks = [
        *((name, columns.PROSE, "") for name in prose),
        *((name, columns.SEEMS, kind) for head in heads for name, kind in head.seems.items()),
        *((name, columns.NOT_SPLIT, "") for name in _unequal_lists(heads)),
    ]
    made = {field.name for field in schema if columns.marked(field, columns.SET)}
    marks = [
        *(mark for mark in marks if mark[0] not in made),
        (columns.DATA_SOURCE, columns.SAMPLED, json.dumps(sources[:_MOST_DATA_SOURCES])),
        *([(columns.GROUND_TRUTH, columns.FORMS, json.dumps(forms))] if forms else ()),
    ]
    for name, key, value in marks:
        if (index := schema.get_field_index(name)) >= 0:
            field = schema.field(index)
            schema = schema.set(index, field.with_metadata({**(field.metadata or {}), key: value}))
    return schema


def _unequal_lists(heads: list[Head]) -> set[str]:
    return {name for head in heads for name, same in head.parallel.items() if not same}
