"""Looks at the head of every file before the run, and then reads the files range by range."""

import dataclasses
import json
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rollsift.data import arrow_types, columns, fields, positions, schemas, sizes
from rollsift.data.columns import PROMPT, RESPONSE
from rollsift.data.ledger import DETAIL, REASON, Outcome, Sieve
from rollsift.data.numeric import as_floats
from rollsift.data.reasons import Kind, Reason
from rollsift.data.tally import Earliest, InputFile, Tally
from rollsift.errors import UserError
from rollsift.readers import batch_results
from rollsift.readers.csv.reader import CsvReader
from rollsift.readers.jsonl.reader import JsonLinesReader
from rollsift.readers.layout import Layout, find_layout, parallel_lists
from rollsift.readers.parquet import ParquetReader
from rollsift.readers.reader import Reader
from rollsift.readers.shaping import shape
from rollsift.readers.sources import Source, SourceFile, list_files
from rollsift.readers.txt import TxtReader
from rollsift.redaction import redact
from rollsift.run_state import MONITOR
from rollsift.settings.stages import ReadSettings

READERS: dict[str, type[Reader]] = {
    ".csv": CsvReader,
    ".tsv": CsvReader,
    ".json": JsonLinesReader,
    ".jsonl": JsonLinesReader,
    ".parquet": ParquetReader,
    ".txt": TxtReader,
}
MALFORMED, SPLIT = "first malformed row", "split with the responses"
RANGES, WARNING = "ranges planned", "warning"
_FULL_SAMPLES = 32  # with more files than this, each gives a smaller sample
_SMALLEST_SAMPLE = 1 << 16
_ROWS_TO_TELL_PROSE = 100
_MOST_DATA_SOURCES = 100
_SEVERAL = ("responses", "completions", "generations", "response_ids", "prompt_ids")
_LIST_AS_TEXT, _CHAT_AS_TEXT = r"(?s)^\[.*\]$", r"""^\[\{["'](role|content)["']:"""
_AS_WRITTEN = (PROMPT, RESPONSE, *fields.CARRIED)


class FileRange(NamedTuple):
    number: int
    rank: int  # of its file
    reader: Reader
    layout: Layout
    schema: pa.Schema  # of the whole source
    start: int
    end: int
    bytes: int  # roughly, to show progress


class _Head(NamedTuple):
    rank: int
    reader: Reader
    layout: Layout
    sample: pa.RecordBatch  # a few rows of it
    parallel: dict[str, bool]
    has_numbers: dict[str, bool]  # for each column that has values
    data_sources: list[str]
    surplus_of_text: int


class SourcePlan:
    """Raises for whatever is wrong with a source and can be seen from the heads of its files."""

    def __init__(self, source: Source, kind: Kind, settings: ReadSettings, joined: bool) -> None:
        self.kind = kind
        self.files = list_files(source, kind)
        size = sizes.SAMPLE * _FULL_SAMPLES // max(_FULL_SAMPLES, len(self.files))
        size = max(size, min(sizes.SAMPLE, _SMALLEST_SAMPLE))

        def look(rank: int) -> _Head | None:
            return _look_at(rank, self.files[rank], size, kind, settings, joined)

        # On small local files, threads would only take turns with the interpreter.
        waits = any(not file.place.is_local or file.size > size for file in self.files)
        with ThreadPoolExecutor(8 if waits else 1) as pool:
            heads = [head for head in pool.map(look, range(len(self.files))) if head]
        lists = {name for head in heads for name in head.parallel}
        self._split = sorted(lists - _unequal_lists(heads))
        spellings: dict[str, str] = {}
        layouts = [_settle(head, self._split, spellings) for head in heads]
        self._warnings = _warnings(heads)
        self.schema = _common_schema(heads, layouts, kind)
        # By how many bytes the prompt and the response outweigh the rest of a row.
        self.surplus_of_text = sum(head.surplus_of_text for head in heads) // max(1, len(heads))
        # Flags whose column none of the files has.
        self.absent = {
            flag: complaint
            for flag, complaint in (layouts[0].absent if heads else {}).items()
            if all(flag in layout.absent for layout in layouts)
        }
        self.ranges: list[FileRange] = []
        for head, layout in zip(heads, layouts, strict=True):
            parts = head.reader.ranges()
            for start, end in parts:
                share = head.reader.file.size // len(parts)
                self.ranges.append(
                    FileRange(
                        len(self.ranges),
                        head.rank,
                        head.reader,
                        layout,
                        self.schema,
                        start,
                        end,
                        share,
                    )
                )

    def opening(self) -> Outcome:
        """No rows, but the schema and the facts that must reach the output even if none does."""
        tally = Tally()
        tally.read[self.kind] = 0
        tally.inputs = {InputFile(self.kind, i, str(f), f.size) for i, f in enumerate(self.files)}
        tally.facts = {(SPLIT, name) for name in self._split}
        tally.facts |= {(WARNING, text) for text in self._warnings}
        tally.facts.add((RANGES, (self.kind, len(self.ranges))))
        return Outcome(columns.empty_batch(self.schema), tally=tally)


def _look_at(
    rank: int, file: SourceFile, size: int, kind: Kind, settings: ReadSettings, joined: bool
) -> _Head | None:
    try:
        reader = READERS[file.format](file, settings)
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
            reader = READERS[file.format](file, settings)
            reader.hold_containers(batch_results.CHOICES, batch_results.OBJECTS)
            sample = reader.sample(size)
        elif records := reader.hold_shapes(main, size):
            sample = reader.sample(size, records)
    except OSError as error:
        raise UserError(redact(f"cannot read {file}: {error.strerror or error}")) from None
    reader.warnings += _lists_as_text(sample, layout)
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
        else schemas.as_text(sources).unique().drop_null().to_pylist()
    )
    text = sum(fields.follow(sample, path).nbytes for path in set(main))
    surplus = (2 * text - sample.nbytes) // max(1, sample.num_rows)
    parallel = parallel_lists(sample, layout)
    return _Head(rank, reader, layout, first, parallel, has_numbers, named, surplus)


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


def _parents_of_fields(schema: pa.Schema) -> list[fields.Path]:
    names = ["reward_model"]
    if "custom_id" in schema.names:  # the requests of a batch job, or its results
        names += ["body", batch_results.ANSWER]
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
    for name in head.sample.schema.names:
        spelled.setdefault(fields.normalise(name), []).append(name)
    spelling = {
        name: spellings.setdefault(plain, name)
        for plain, (name, *twins) in spelled.items()
        if not twins and plain not in (PROMPT, RESPONSE)
    }
    known = {field.name for field in head.sample.schema if field.type != pa.null()}
    names = tuple(name for name in split if name in head.parallel or name not in known)
    layout = dataclasses.replace(head.layout, split=names, spelling=spelling)
    head.reader.hold_text([layout.paths[name] for name in _AS_WRITTEN if name in layout.paths])
    paths = [*layout.paths.values(), *(bound.path for bound in layout.bounds)]
    head.reader.hold_containers(
        lists=[(name,) for name in names if name in head.parallel],
        objects=[path[:depth] for path in paths for depth in range(1, len(path))],
    )
    return layout


def _common_schema(heads: list[_Head], layouts: list[Layout], kind: Kind) -> pa.Schema:
    if not heads:
        names = (PROMPT, RESPONSE) if kind == Kind.ROLLOUT else (PROMPT,)
        return _placed(
            columns.empty_batch(pa.schema((n, pa.null()) for n in names)), 0, np.zeros(0)
        ).schema
    shaped = []
    holds: dict[str, tuple[str, SourceFile]] = {}
    for head, layout in zip(heads, layouts, strict=True):
        placed = _placed(head.sample, 0, np.arange(head.sample.num_rows))
        schema = next(shape(placed, layout, head.reader)).kept.schema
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


def _placed(batch: pa.RecordBatch, range_number: int, rows: np.ndarray) -> pa.RecordBatch:
    return positions.placed(batch, positions.provisional(range_number, rows))


def read_range(part: FileRange) -> Iterator[Outcome]:
    kind, before = part.layout.kind, 0
    for block in part.reader.read(part.start, part.end, sizes.BLOCK):
        if block.warnings:
            yield Outcome(tally=Tally(facts={(WARNING, text) for text in block.warnings}))
        if block.malformed:
            yield _note_first_malformed(_reject_malformed(block.malformed, part, before), kind)
        placed = _placed(block.batch, part.number, before + 1 + block.good_indexes())
        before += block.records
        for outcome in shape(placed, part.layout, part.reader) if placed.num_rows else ():
            schema = schemas.extend(part.schema, outcome.kept.schema)
            outcome.kept = schemas.conform(outcome.kept, schema)
            yield _note_first_malformed(outcome, kind)
    MONITOR.advance("reading", part.bytes)
    yield Outcome(
        tally=Tally(ranges={(kind, positions.RangeCount(part.number, part.rank, before))})
    )


def _reject_malformed(malformed: dict[int, str], part: FileRange, before: int) -> Outcome:
    details = pa.array(malformed.values(), pa.string())
    rows = before + 1 + np.array(list(malformed))
    batch = _placed(pa.record_batch({"detail": details}), part.number, rows)
    sieve = Sieve(
        columns.put(batch, columns.ITEM, pa.nulls(len(rows), pa.int32())), part.layout.kind
    )
    sieve.reject(sieve.alive, Reason.MALFORMED_ROW, details)
    tally = Tally()
    tally.read[part.layout.kind] = len(rows)
    return Outcome(rejected=sieve.outcome().rejected, tally=tally)


def _note_first_malformed(outcome: Outcome, kind: Kind) -> Outcome:
    for rejected in outcome.rejected:
        if rejected[REASON][0].as_py() == Reason.MALFORMED_ROW:
            first = (rejected[columns.POSITION][0].as_py(), rejected[DETAIL][0].as_py())
            outcome.tally.earliest[MALFORMED, kind] = Earliest(1, [first])
    return outcome
