"""Reads one range of a file into rows."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from rollsift.curation.bounds import MEASURED, apply_bounds, resolved
from rollsift.curation.derivation import Call
from rollsift.curation.splits import held_out_keys
from rollsift.data import columns, positions, schemas, sizes
from rollsift.data.accounts import Accounts
from rollsift.data.ledger import DETAIL, REASON, Outcome, Sieve
from rollsift.data.reasons import Kind, Reason
from rollsift.data.statistics import Earliest, Statistic, Statistics
from rollsift.readers.layout import Layout
from rollsift.readers.reader import Outside, Reader
from rollsift.readers.shaping import shape

FIRST_MALFORMED = Statistic[dict[Kind, Earliest]]("first malformed row", dict)
WARNINGS = Statistic[set[str]]("warnings about files", set)


class FileRange(NamedTuple):
    """A part of a file, with all that a worker needs to read it."""

    number: int
    rank: int  # of its file
    reader: Reader
    layout: Layout
    schema: pa.Schema  # of the whole source
    start: int
    end: int
    bytes: int  # roughly, to deal the ranges out evenly and to show progress

    @property
    def unpacked_size(self) -> int:
        return int(self.bytes * self.reader.expansion)


def placed_in(batch: pa.RecordBatch, range_number: int, rows: np.ndarray) -> pa.RecordBatch:
    return positions.placed(batch, positions.provisional(range_number, rows))


def read_range(part: FileRange, whole_rejects: bool = False) -> Iterator[Outcome]:
    layout = part.layout
    # Otherwise every row has to be read, for its turns.
    is_plain = not layout.system and not layout.stored_lists and _has_its_own_scores(layout)
    if layout.kind == Kind.PROMPT and is_plain:
        bounds = () if whole_rejects else layout.bounds
        part.reader.screen(bounds, layout.surveyed, layout.paths[columns.PROMPT])
    with part.reader.file.unchanged():
        for outcome in _outcomes(part):
            outcome.settle_rejects(whole_rejects)
            yield outcome


def _has_its_own_scores(layout: Layout) -> bool:
    """Returns whether the file alone shows that a row is out of bounds, and is otherwise sound."""
    derivation = layout.derivation
    paths = [*layout.surveyed, *(bound.path for bound in layout.bounds)]
    is_set = derivation.calls_functions or any(map(derivation.sets, paths))
    return columns.PROMPT in layout.paths and not is_set


def with_functions(part: FileRange, call: Call) -> FileRange:
    derivation = replace(part.layout.derivation, call=call)
    return part._replace(layout=replace(part.layout, derivation=derivation))


def measure_range(part: FileRange) -> Iterator[Outcome]:
    """Keeps only the numbers whose percentiles are bounds, in a column for each flag."""
    sought = tuple(bound for bound in part.layout.bounds if bound.percentile is not None)
    for outcome in read_range(
        part._replace(layout=replace(part.layout, bounds=sought, surveyed=()))
    ):
        if numbers := outcome.statistics[MEASURED]:
            yield Outcome(pa.record_batch(numbers))


def keys_held_out_in(part: FileRange) -> Iterator[pa.RecordBatch]:
    """Yields the keys of the range's test rows, whether or not they are within the bounds."""
    derivation = replace(part.layout.derivation, conditions=())
    whole = replace(part.layout, bounds=(), surveyed=(), derivation=derivation)
    for outcome in read_range(part._replace(layout=whole)):
        if outcome.kept:
            yield held_out_keys(outcome.kept)


def with_percentiles(part: FileRange, found: Mapping[str, float]) -> FileRange:
    return part._replace(layout=replace(part.layout, bounds=resolved(part.layout.bounds, found)))


def _outcomes(part: FileRange) -> Iterator[Outcome]:
    kind, before = part.layout.kind, 0
    for block in part.reader.read(part.start, part.end, sizes.BLOCK):
        if block.warnings:
            yield Outcome(statistics=Statistics().add(WARNINGS, set(block.warnings)))
        if block.malformed:
            yield _note_first_malformed(_reject_malformed(block.malformed, part, before), kind)
        if block.outside:
            yield _reject_outside(block.outside, part, before)
        placed = placed_in(block.batch, part.number, before + 1 + block.good_indexes())
        before += block.records
        for outcome in shape(placed, part.layout) if placed.num_rows else ():
            schema = schemas.extend(part.schema, outcome.kept.schema)
            outcome.kept = schemas.conform(outcome.kept, schema)
            yield _note_first_malformed(outcome, kind)
    count = positions.RangeCount(part.number, part.rank, before)
    yield Outcome(accounts=Accounts(ranges={(kind, count)}))


def _reject_malformed(malformed: dict[int, str], part: FileRange, before: int) -> Outcome:
    details = pa.array(malformed.values(), pa.string())
    rows = before + 1 + np.array(list(malformed))
    batch = placed_in(pa.record_batch({"detail": details}), part.number, rows)
    sieve = Sieve(
        columns.put(batch, columns.ITEM, pa.nulls(len(rows), pa.int32())), part.layout.kind
    )
    sieve.reject(sieve.alive, Reason.MALFORMED_ROW, details)
    outcome = Outcome(rejected=sieve.outcome().rejected)
    outcome.accounts.read[part.layout.kind] = len(rows)
    return outcome


def _reject_outside(outside: Outside, part: FileRange, before: int) -> Outcome:
    batch = placed_in(outside.scores, part.number, before + 1 + outside.indexes)
    sieve = Sieve(batch, part.layout.kind)
    statistics = apply_bounds(sieve, part.layout.bounds, part.layout.surveyed)
    outcome = Outcome(rejected=sieve.outcome().rejected, statistics=statistics)
    outcome.accounts.read[part.layout.kind] = batch.num_rows
    return outcome


def _note_first_malformed(outcome: Outcome, kind: Kind) -> Outcome:
    for rejected in outcome.rejected:
        if rejected[REASON][0].as_py() == Reason.MALFORMED_ROW:
            first = (rejected[columns.POSITION][0].as_py(), rejected[DETAIL][0].as_py())
            outcome.statistics.add(FIRST_MALFORMED, {kind: Earliest(1, [first])})
    return outcome
