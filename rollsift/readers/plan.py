"""Looks at the head of every file of a source before the run, and cuts the files into ranges."""

import dataclasses
import json
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rollsift.curation import bounds, measures
from rollsift.data import arrow_types, columns, fields, keys, schemas, sizes
from rollsift.data.accounts import InputFile
from rollsift.data.columns import PROMPT, RESPONSE
from rollsift.data.conversion import as_text
from rollsift.data.ledger import Outcome
from rollsift.data.numeric import as_floats, types_in_text
from rollsift.data.reasons import Kind
from rollsift.data.statistics import Statistic
from rollsift.errors import UserError
from rollsift.readers import batch_results, sides
from rollsift.readers.layout import (
    SEVERAL_RESPONSES,
    Layout,
    find_layout,
    with_columns_of_numbers,
    with_conversations,
)
from rollsift.readers.media_folder import with_media_folder
from rollsift.readers.parallel_lists import doubts, parallel_lists
from rollsift.readers.ranges import WARNINGS, FileRange, placed_in
from rollsift.readers.reader import Reader
from rollsift.readers.shaping import shape
from rollsift.readers.sources import SourceFile, reader_for
from rollsift.redaction import redact
from rollsift.settings.read import ReadSettings
from rollsift.storage.manifest_file import output_of

SPLIT = Statistic[set[str]]("columns split with the responses", set)
_FULL_SAMPLES = 32  # with more files than this, each gives a smaller sample
_SMALLEST_SAMPLE = 1 << 16
_ROWS_TO_TELL_PROSE = 100
_MOST_DATA_SOURCES = 100
_SEVERAL = (*SEVERAL_RESPONSES, "response_ids", "prompt_ids")
_LIST_AS_TEXT, _CHAT_AS_TEXT = r"(?s)^\[.*\]$", r"""^\[\{["'](role|content)["']:"""
_AS_WRITTEN = (PROMPT, RESPONSE, *fields.CARRIED)


class _Head(NamedTuple):
    rank: int
    reader: Reader
    layout: Layout
    sample: pa.RecordBatch  # a few rows of it
    parallel: dict[str, bool]
    has_numbers: dict[str, bool]  # for each column that has values
    data_sources: list[str]
    surplus_of_text: int
    seems: dict[str, str]


class SourcePlan:
    """A source's files, schema and ranges. Raises for whatever the files' heads show is wrong."""

    def __init__(
        self, files: list[SourceFile], kind: Kind, settings: ReadSettings, joined: bool
    ) -> None:
        self.files, self.kind, self.settings = files, kind, settings
        size = sizes.SAMPLE * _FULL_SAMPLES // max(_FULL_SAMPLES, len(self.files))
        size = max(size, min(sizes.SAMPLE, _SMALLEST_SAMPLE))

        def look(rank: int) -> _Head | None:
            return _look_at(rank, self.files[rank], size, kind, settings, joined)

        # On small local files, threads would only take turns with the interpreter.
        waits = any(not file.location.is_local or file.size > size for file in self.files)
        with ThreadPoolExecutor(8 if waits else 1) as pool:
            heads = [head for head in pool.map(look, range(len(self.files))) if head]
        lists = {name for head in heads for name in head.parallel}
        self._split = sorted(lists - _unequal_lists(heads))
        spellings: dict[str, str] = {}
        self.is_split = any(head.layout.side for head in heads)  # it has a test set of ours
        layouts = [_settle(head, self._split, spellings) for head in heads]
        layouts = [dataclasses.replace(each, source_is_split=self.is_split) for each in layouts]
        self.warnings = _warnings(heads)
        self.schema = _common_schema(heads, layouts, kind)
        # By how many bytes the prompt and the response outweigh the rest of a row.
        self.surplus_of_text = sum(head.surplus_of_text for head in heads) // max(1, len(heads))
        # Flags whose column none of the files has.
        self.absent = {
            flag: complaint
            for flag, complaint in (layouts[0].absent if heads else {}).items()
            if all(flag in layout.absent for layout in layouts)
        }
        self.percentiles = bounds.percentiles(b for layout in layouts for b in layout.bounds)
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
    def is_one_output(self) -> bool:
        """Whether all the files are shards of one run's data."""
        outputs = {output_of(file.location) for file in self.files}
        return len(outputs) == 1 and None not in outputs

    def opening(self) -> Outcome:
        """No rows, but the schema and the facts that must reach the output even if none does."""
        outcome, kind = Outcome(columns.empty_batch(self.schema)), self.kind
        outcome.accounts.read[kind] = 0
        outcome.accounts.ranges_planned[kind] = len(self.ranges)
        outcome.accounts.inputs = {
            InputFile(kind, n, str(f), f.size) for n, f in enumerate(self.files)
        }
        outcome.statistics.add(SPLIT, set(self._split)).add(WARNINGS, set(self.warnings))
        return outcome


def _look_at(
    rank: int, file: SourceFile, size: int, kind: Kind, settings: ReadSettings, joined: bool
) -> _Head | None:
    try:
        reader = reader_for(file.format)(file, settings)
        reader.is_joined = joined
        sample = reader.sample(size)
        if not sample.num_rows and not sample.num_columns:
            return None
        # One odd row would make text of an object, and so hide the field in it.
        parents = _parents_of_fields(sample.schema)
        if parents and (records := reader.hold_shapes(parents, size)):
            sample = reader.sample(size, records)
        layout = find_layout(str(file), sample.schema, kind, settings, joined)
        main = [path for name, path in layout.paths.items() if name in (PROMPT, RESPONSE)]
        if layout.batch_results:
            reader = reader_for(file.format)(file, settings)
            answer = layout.paths[RESPONSE][0]
            places = (batch_results.LISTS, batch_results.OBJECTS)
            reader.hold_containers(*([p for p in paths if p[0] == answer] for paths in places))
            sample = reader.sample(size)
        elif records := reader.hold_shapes(main, size):
            sample = reader.sample(size, records)
    except OSError as error:
        raise UserError(redact(f"cannot read {file}: {error.strerror or error}")) from None
    layout = with_conversations(layout, sample, settings)
    layout = dataclasses.replace(layout, side=sides.side_of(file.location, sample.schema.names))
    layout = with_media_folder(layout, sample, reader)
    parallel = parallel_lists(sample, layout)
    reader.warnings += [*_lists_as_text(sample, layout), *doubts(sample, layout, parallel)]
    reader.warnings += _inputs_taken_for_samples(sample, layout)
    _check_bounded_columns(sample, layout)
    first = sample.take(np.arange(min(1, sample.num_rows)))
    has_numbers = {}
    for name, values in zip(sample.schema.names, sample.columns, strict=True):
        numbers = as_floats(values[:_ROWS_TO_TELL_PROSE])
        if not np.isnan(numbers).all():
            has_numbers[name] = not arrow_types.is_text(values.type) or np.isfinite(numbers).any()
    sources = fields.follow(sample, layout.paths.get("data_source", (columns.DATA_SOURCE,)))
    named = (
        []
        if pa.types.is_nested(sources.type)
        else as_text(sources).unique().drop_null().to_pylist()
    )
    text = sum(fields.follow(sample, path).nbytes for path in set(main))
    surplus = (2 * text - sample.nbytes) // max(1, sample.num_rows)
    seems = types_in_text(sample)
    layout = with_columns_of_numbers(layout, sample.schema, seems)
    return _Head(rank, reader, layout, first, parallel, has_numbers, named, surplus, seems)


def _bounded_columns(layout: Layout) -> list[fields.Path]:
    paths = dict.fromkeys(bound.path for bound in layout.bounds)
    return [path for path in paths if not measures.is_measure(path)]


def _check_bounded_columns(sample: pa.RecordBatch, layout: Layout) -> None:
    """Every row would be read, only to be rejected."""
    for path in _bounded_columns(layout):
        values = fields.follow(sample, path)
        while arrow_types.is_list(values.type) and layout.kind == Kind.ROLLOUT:
            values = values.flatten()  # perhaps a score for each response
        numbers = as_floats(values)
        if np.isinf(numbers).any() and not np.isfinite(numbers).any():
            example = as_text(values.take([np.isinf(numbers).argmax()]))[0].as_py()
            raise UserError(
                f"in {layout.origin}, {'.'.join(path)!r} holds values such as {example[:60]!r}, "
                "and a bound needs numbers"
            )


def _lists_as_text(sample: pa.RecordBatch, layout: Layout) -> Iterator[str]:
    """Saving a table as CSV turns its lists into text, which would pass for a prompt."""
    for name in sorted({PROMPT, RESPONSE} & layout.paths.keys()):
        values = fields.follow(sample, layout.paths[name])[:_ROWS_TO_TELL_PROSE]
        several = fields.normalise(layout.paths[name][-1]) in _SEVERAL
        pattern = _LIST_AS_TEXT if several else _CHAT_AS_TEXT
        if (
            arrow_types.is_text(values.type)
            and pc.all(pc.match_substring_regex(values, pattern)).as_py()
        ):
            yield f"each {name} looks like a list, but is stored as text and was read as one text"


def _inputs_taken_for_samples(sample: pa.RecordBatch, layout: Layout) -> Iterator[str]:
    """A vision model's rollouts all have their prompt's image."""
    if not layout.media or RESPONSE in layout.flagged or PROMPT not in layout.paths:
        return
    head, name = sample[:_ROWS_TO_TELL_PROSE], layout.paths[RESPONSE][-1]
    prompts, images = (fields.follow(head, layout.paths[each]) for each in (PROMPT, RESPONSE))
    pairs = keys.extend(keys.key_of(prompts), [(name, images)])
    if name in fields.SAMPLES and len(pairs.unique()) == len(keys.key_of(prompts).unique()) < len(
        head
    ):
        yield (
            f"{name!r} was taken for the response, and is the same in all of a prompt's rows. "
            "If it is what the model was shown, name the response with --response_field"
        )


def _parents_of_fields(schema: pa.Schema) -> list[fields.Path]:
    names = ["reward_model", "responses_create_params"]
    if "custom_id" in schema.names:  # the requests of a batch job, or its results
        names += ["body", "params", batch_results.OPENAI]
    found = (fields.find(schema, name) for name in names)
    return [path for path in found if path and schema.field(path[0]).type != pa.null()]


def _warnings(heads: list[_Head]) -> list[str]:
    """One for all the files that it is true of."""
    files: dict[str, list[SourceFile]] = {}
    for head in heads:
        for text in head.reader.warnings:
            files.setdefault(text, []).append(head.reader.file)
    return [
        f"{first}{f' and {len(more):,} more' if more else ''}: {text}."
        for text, (first, *more) in files.items()
    ]


def _settle(head: _Head, split: list[str], spellings: dict[str, str]) -> Layout:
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
        head.layout, split=names, spelling=spelling, strips_prompts=head.reader.strips_prompts
    )
    head.reader.hold_text([layout.paths[name] for name in _AS_WRITTEN if name in layout.paths])
    paths = [*layout.paths.values(), *_bounded_columns(layout)]
    head.reader.hold_containers(
        lists=[(name,) for name in names if name in head.parallel],
        objects=[path[:depth] for path in paths for depth in range(1, len(path))],
    )
    return layout


def _common_schema(heads: list[_Head], layouts: list[Layout], kind: Kind) -> pa.Schema:
    if not heads:
        names = (PROMPT, RESPONSE) if kind == Kind.ROLLOUT else (PROMPT,)
        return placed_in(
            columns.empty_batch(pa.schema((n, pa.null()) for n in names)), 0, np.zeros(0)
        ).schema
    shaped = []
    holds: dict[str, tuple[str, SourceFile]] = {}
    for head, layout in zip(heads, layouts, strict=True):
        placed = placed_in(head.sample, 0, np.arange(head.sample.num_rows))
        schema = next(shape(placed, layout)).kept.schema
        shaped.append(schema)
        for name in {PROMPT, RESPONSE} & layout.paths.keys():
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


def _with_what_the_heads_show(schema: pa.Schema, heads: list[_Head]) -> pa.Schema:
    """Marks the columns, so that later stages can refuse one before the run."""
    prose = {name for head in heads for name in head.has_numbers}
    prose -= {name for head in heads for name, has in head.has_numbers.items() if has}
    sources = sorted({source for head in heads for source in head.data_sources})
    marks = [
        *((name, columns.PROSE, "") for name in prose),
        *((name, columns.SEEMS, kind) for head in heads for name, kind in head.seems.items()),
        *((name, columns.NOT_SPLIT, "") for name in _unequal_lists(heads)),
        (columns.DATA_SOURCE, columns.SAMPLED, json.dumps(sources[:_MOST_DATA_SOURCES])),
    ]
    for name, key, value in marks:
        if (index := schema.get_field_index(name)) >= 0:
            field = schema.field(index)
            schema = schema.set(index, field.with_metadata({**(field.metadata or {}), key: value}))
    return schema


def _unequal_lists(heads: list[_Head]) -> set[str]:
    return {name for head in heads for name, same in head.parallel.items() if not same}
