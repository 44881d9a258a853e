"""Reads the files of --exclude. Every row gives an item, or the run is refused."""

import os
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from rollsift.curation import words
from rollsift.curation.contamination import FLAG, Benchmark, Benchmarks, Item, extras_of
from rollsift.data import columns, fields, identity, ledger, positions, sizes
from rollsift.data.accounts import Accounts
from rollsift.data.conversion import to_python
from rollsift.data.reasons import Kind, Reason
from rollsift.errors import UserError
from rollsift.media.files import is_media_file
from rollsift.readers.plan import SourcePlan
from rollsift.readers.ranges import read_range
from rollsift.readers.reader import SourceFile
from rollsift.readers.samples.listing import HIDDEN
from rollsift.readers.sources import list_files, reader_for
from rollsift.settings.flags import check
from rollsift.settings.read import ReadSettings, entries_of
from rollsift.storage.manifest_file import read_manifest
from rollsift.storage.paths import StoragePath

_NAMES = (
    *(name for name in fields.USUAL_NAMES[columns.PROMPT] if name != columns.PROMPT_IDS),
    *("prompt_en", "question_content", "query"),  # VBench's, LiveCodeBench's, and others'
)
_NO_DATA = re.compile(
    r"(readme|licen[sc]e|notice|citation)\b.*|.*\.(md|rst|py|sh|ipynb|pdf|ya?ml|toml)"
    r"|(dataset_(infos?|dict)|state)\.json",  # as `datasets` saves them
    re.I,
)


class BenchmarkPlan(NamedTuple):
    """How to read a benchmark: each of its files, once for each column that may hold items."""

    name: str
    files: list[list[SourcePlan]]
    groups: list[list[SourcePlan]]  # of a run, whose data lacks the prompts that it filtered out

    def locations(self) -> list[StoragePath]:
        return [plans[0].files[0].location for plans in self.files + self.groups]


def plan_benchmarks(
    sources: Sequence[str | os.PathLike[str]], prompt_field: str | None
) -> list[BenchmarkPlan]:
    """Makes a benchmark of each file, and one of each finished run."""
    names = tuple(dict.fromkeys(filter(None, (prompt_field, *_NAMES))))
    plans: dict[str, BenchmarkPlan] = {}
    try:
        for entry in (entry for source in sources for entry in entries_of(source)):
            found = {plan.name: plan for plan in _plans_in(entry, names)}
            check(found, f"{StoragePath.of(entry)} holds no file of prompts")
            plans |= found
    except (UserError, OSError) as error:
        raise UserError(f"{FLAG}: {error}") from None
    return list(plans.values())


def _plans_in(entry: str, names: Sequence[str]) -> Iterator[BenchmarkPlan]:
    place = StoragePath.of(entry)
    if not place.is_folder():
        for file in list_files(entry, Kind.PROMPT):
            yield BenchmarkPlan(str(file), [_plans_of(file, names)], [])
    elif read_manifest(place):
        groups = f"{entry}/groups"
        lost = list_files(groups, Kind.PROMPT) if StoragePath.of(groups).is_folder() else []
        yield BenchmarkPlan(
            str(place),
            [_plans_of(file, [columns.PROMPT]) for file in list_files(entry, Kind.PROMPT)],
            [
                _plans_of(f, [columns.PROMPT])
                for f in lost
                if fields.find(_schema(f), columns.PROMPT)
            ],
        )
    else:
        for name in sorted(child.name for child in place.children()):
            if not (name.startswith(HIDDEN) or is_media_file(name) or _NO_DATA.fullmatch(name)):
                yield from _plans_in(f"{entry.rstrip('/')}/{name}", names)


def _schema(file: SourceFile) -> pa.Schema:
    return reader_for(file.format)(file, ReadSettings()).sample(sizes.SAMPLE).schema


def _plans_of(file: SourceFile, names: Sequence[str]) -> list[SourcePlan]:
    schema = _schema(file)
    found = {path: name for name in names if (path := fields.find(schema, name))}
    try:
        return [
            SourcePlan([file], Kind.PROMPT, ReadSettings(prompt_field=name), False)
            for name in found.values() or [None]
        ]
    except UserError as error:
        advice = str(error).replace("Name it with --prompt_field", "Rename it to 'prompt'")
        raise UserError(advice) from None


def read_benchmarks(plans: Sequence[BenchmarkPlan]) -> Benchmarks:
    return Benchmarks(map(_benchmark, plans))


def _benchmark(plan: BenchmarkPlan) -> Benchmark:
    found = [pair for plans in plan.files for pair in _items(plans)]
    found += [pair for plans in plan.groups for pair in _items(plans, only_dropped=True)]
    check(found, f"{FLAG}: {plan.name} holds no prompt")
    used = " and ".join(dict.fromkeys(column for column, _ in found))
    return Benchmark(plan.name, used, [item for _, item in found])


def _items(plans: list[SourcePlan], only_dropped: bool = False) -> Iterator[tuple[str, Item]]:
    """Yields each row's item with its column.

    Of a row's several columns, one that is far less varied than another holds instructions.
    """
    by_row: dict[int, dict[str, Item]] = defaultdict(dict)
    lacking: list[set[int]] = []
    variety: dict[str, float] = {}
    for plan in plans:
        column = ".".join(plan.ranges[0].layout.paths[columns.PROMPT]) if plan.ranges else ""
        items, empty = _read(plan, only_dropped)
        lacking.append(empty)
        variety[column] = len({item.text for item in items}) / max(1, len(items))
        for item in items:
            by_row[item.row][column] = item
    if rows := set.intersection(*lacking):
        raise UserError(
            f"{FLAG}: row {min(rows):,} of {plans[0].files[0]} has no prompt, so it cannot be "
            "looked for. Give it the same column as the first rows, or remove it"
        )
    for row in by_row.values():
        most = max(variety[column] for column in row)
        yield from ((column, item) for column, item in row.items() if variety[column] > most / 2)


def _read(plan: SourcePlan, only_dropped: bool) -> tuple[list[Item], set[int]]:
    """Returns the items in one column of a file, and the rows that have none there."""
    name, accounts = str(plan.files[0]), Accounts()
    # A line that starts with # may be an item.
    parts = [p._replace(layout=replace(p.layout, has_comments=False)) for p in plan.ranges]
    outcomes = [outcome for part in parts for outcome in read_range(part)]
    for outcome in outcomes:
        accounts.merge(outcome.accounts)

    def rows_of(batch: pa.RecordBatch) -> np.ndarray:
        settled = accounts.numbering(Kind.PROMPT).settle(batch)[columns.POSITION].to_numpy()
        return positions.file_and_row(settled)[1]

    items, empty = [], set()
    for lost in (batch for outcome in outcomes for batch in outcome.rejected):
        check(
            lost[ledger.REASON][0].as_py() != Reason.MALFORMED_ROW,
            f"{FLAG}: row {rows_of(lost)[0]:,} of {name} cannot be read: {lost[ledger.DETAIL][0]}",
        )
        empty.update(rows_of(lost).tolist())
    for batch in (outcome.kept for outcome in outcomes if outcome.kept):
        if only_dropped:
            batch = batch.filter(~columns.to_mask(batch["kept"]))
        texts = to_python(words.said_in(identity.questions(batch), FLAG))
        each = zip(rows_of(batch).tolist(), texts, extras_of(batch), strict=True)
        items += [Item(name, *about) for about in each]
    return items, empty
