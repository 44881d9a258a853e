"""Runs an export on a batch, and accounts for what it left out."""

from collections import Counter
from collections.abc import Iterator
from itertools import pairwise
from typing import Any

import numpy as np
import pyarrow as pa

from rollsift.curation.ordering import GROUP_ORDER
from rollsift.curation.repeats import Repeats, describe
from rollsift.curation.sampling import draw_order
from rollsift.curation.splits import TEST, TRAIN
from rollsift.data import columns, fields, identity, keys, verdicts
from rollsift.data.accounts import Accounts
from rollsift.data.fields import present
from rollsift.data.ledger import Outcome
from rollsift.data.reasons import Kind, Reason
from rollsift.data.schemas import storable
from rollsift.data.segments import Groups
from rollsift.data.statistics import Statistic, Statistics
from rollsift.errors import RunError
from rollsift.groups.metrics import reaches
from rollsift.output.exports.export import (
    LABEL,
    LEFT_OUT,
    WARNING,
    Candidates,
    Context,
    export_named,
)
from rollsift.output.exports.parts import SIDE
from rollsift.output.folder import export_part
from rollsift.output.publishing import survey_types
from rollsift.output.shards import files_written
from rollsift.registry import EXPORTS

_NOTES = Statistic[dict[str, Counter[tuple[str, str]]]]("notes of each export", dict)
_PROMPTS = Statistic[dict[str, Repeats]]("prompts of each export that is a set of them", dict)
_KEY = Statistic[set[tuple[int, str]]]("columns that make an exported prompt, in order", set)
_HAS_STEPS = Statistic("exported batches with a step", int)
_SEEN = "seen"  # a sort of note, which counts groups or rollouts


def export_in_parts(batch: pa.RecordBatch, name: str, context: Context) -> Iterator[Outcome]:
    most = export_named(name).groups_at_once
    starts = Groups(batch).starts[::most].tolist() if most and batch.num_rows else [0]
    for start, end in pairwise([*starts, batch.num_rows]):
        yield export_batch(batch[start:end], name, context)


def export_batch(batch: pa.RecordBatch, name: str, context: Context) -> Outcome:
    """Returns the rows of an export, with the keys by which they are to be sorted."""
    export = export_named(name)
    unit = "groups" if export.is_of_groups(context.settings) else "rollouts"

    def count(some: pa.RecordBatch) -> int:
        return len(some) if context.of_prompts or unit == "rollouts" else len(Groups(some))

    seen, batch = count(batch), _within_pass_rates(batch, context)
    candidates = Candidates(batch, context)
    candidates.notes[_SEEN, unit] = seen
    candidates.notes[LEFT_OUT, Reason.PASS_RATE_OUT_OF_RANGE.value] = seen - count(batch)
    rows, made, beside = export.choose(candidates)
    if context.of_prompts:
        key, item = draw_order(batch)[rows], np.zeros(len(rows), np.int32)
    elif export.of_prompts and GROUP_ORDER in batch.schema.names:
        key, item = batch[GROUP_ORDER].to_numpy()[rows], np.zeros(len(rows), np.int32)
    elif context.settings.keep_order:
        groups = candidates.groups
        key, item = (part[groups.of_row[rows]] for part in groups.firsts())
    else:
        # Scattered, because KTO takes a row's neighbour for an answer to another prompt.
        key, item = keys.mix(candidates.draws[rows].view(np.uint64)), np.zeros(len(rows), np.int32)
    made = {column: storable(values) for column, values in made.items()}
    kept = pa.record_batch(made | {columns.FIRST_ITEM: item})
    for column in export.structs:
        kept = columns.mark(kept, column, {columns.ANY_KEYS: b""})
    if beside is not None:
        for field in beside.schema:
            kept = kept.append_column(field, beside[field.name])
    sides = columns.ours(batch, columns.SPLIT).take(rows).cast(pa.string()).fill_null(TRAIN)
    outcome = Outcome(columns.put(columns.put(kept, SIDE, sides), columns.SORT_KEY, key))
    outcome.statistics.merge(survey_types(kept, beyond_data=True))
    outcome.statistics.add(_NOTES, {name: candidates.notes})
    # A training set of prompts. In the other exports, each copy comes with other responses.
    if export.after_filter and len(rows) and candidates.is_scored:
        _record_prompts(outcome.statistics, name, made[columns.PROMPT], batch.take(rows))
    return outcome


def _within_pass_rates(batch: pa.RecordBatch, context: Context) -> pa.RecordBatch:
    if not context.pass_rates:
        return batch
    groups, (least, most) = Groups(batch), context.pass_rates
    rates = groups.stats(verdicts.passed(batch)).mean
    return batch.filter((reaches(rates, least) & reaches(-rates, -most))[groups.of_row])


def _record_prompts(
    statistics: Statistics, name: str, prompts: pa.Array, firsts: pa.RecordBatch
) -> None:
    statistics.add(_PROMPTS, {name: Repeats.of(prompts, firsts)})
    statistics.add(_HAS_STEPS, int(bool(present(firsts, "step"))))
    # That of --prompts has stepped aside for the rollouts' own, whose template may hold a date.
    read = (field.name for field in firsts.schema if columns.marked(field, columns.ORIGINAL_NAME))
    joined = (column for column in read if column.endswith(f"_{columns.PROMPT}"))
    parts = (n for n in identity.PART_NAMES if fields.find(firsts.schema, n))
    has_parts = bool(identity.parts_of(firsts))
    key = [next(joined, columns.PROMPT), *(parts if has_parts else ())]
    statistics.add(_KEY, {(min(place, 1), column) for place, column in enumerate(key)})


def export_order(batch: pa.RecordBatch) -> np.ndarray:
    return batch[columns.SORT_KEY].to_numpy()


def exported(statistics: Statistics) -> list[str]:
    return [name for name in EXPORTS if name in statistics[_NOTES]]


def describe_exports(accounts: Accounts, statistics: Statistics) -> dict[str, Any]:
    described = {}
    for name in exported(statistics):
        files = files_written(accounts, export_part(name))
        left_out = _notes(statistics, name, LEFT_OUT)
        export, notes = export_named(name), statistics[_NOTES][name].items()
        unit, seen = next((what, count) for (sort, what), count in notes if sort == _SEEN)
        rows = sum(file["rows"] for file in files) // max(1, len(export.files))
        unit = "prompts" if accounts.kind_written() == Kind.PROMPT else unit
        if seen != rows + sum(left_out.values()):
            raise RunError(
                f"the accounts of the export {name} do not add up: it saw {seen:,} {unit}, "
                f"wrote {rows:,} and left out {sum(left_out.values()):,}"
            )
        about = {"unit": unit, "seen": seen, "rows": rows, "left_out": left_out}
        labels = _notes(statistics, name, LABEL)
        described[name] = about | ({"labels": labels} if labels else {}) | {"files": files}
    return described


def export_warnings(statistics: Statistics, described: dict[str, Any]) -> Iterator[str]:
    for name, about in described.items():
        for text, count in _notes(statistics, name, WARNING).items():
            before, _, after = text.rpartition("{}")
            yield f"In the export {name}, {before}{count:,}{after}."
        if (found := statistics[_PROMPTS].get(name)) and len(repeated := found.repeated()):
            why = "Each step has groups of its own. " * bool(statistics[_HAS_STEPS])
            among = describe(len(found.hashes), found.is_sample)
            key = ",".join(column for _, column in sorted(statistics[_KEY]))
            yield (
                f"In the export {name}, prompts that come more than once: {len(repeated):,} of "
                f"{among}, up to {found.copies.max():,} times. {why}--group_by {key} "
                "gives each prompt one row, with the pass rate of all its rollouts."
            )
        if len(labels := about.get("labels", ())) == 1:
            yield f"In the export {name}, every label is {next(iter(labels))}."
        empty = [file["path"] for file in about["files"] if not file["rows"]]
        if about["rows"] and export_named(name).files and any(f"/{TEST}" in p for p in empty):
            yield (
                f"In the export {name}, the test files are empty, on which flow_grpo and "
                "DiffusionNFT crash at their first evaluation. --test_size N holds prompts out."
            )
        if not about["rows"]:
            why = f"No {about['unit']} reached it."
            for reason, count in Counter(about["left_out"]).most_common(1):
                why = f"Most {about['unit']} ({count:,}) were left out as {reason}."
            yield f"The export {name} is empty. {why}"


def _notes(statistics: Statistics, name: str, sort: str) -> dict[str, int]:
    notes = sorted(statistics[_NOTES][name].items())
    return {what: count for (of, what), count in notes if of == sort and count}
