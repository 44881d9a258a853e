"""Runs an export on a batch, and accounts for what it left out."""

import importlib
from collections import Counter
from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa

from rollsift.data import columns, keys
from rollsift.data.ledger import Outcome
from rollsift.data.tally import Tally
from rollsift.errors import RunError
from rollsift.output.exports.attachments import with_features
from rollsift.output.exports.choosing import LABEL, LEFT_OUT, WARNING, Candidates, Context, Export
from rollsift.output.folder import export_part
from rollsift.output.publishing import storable
from rollsift.output.shards import files_written
from rollsift.settings.output import EXPORTS

_NOTES, _SEEN = "notes of an export", ("seen", "")


def export_named(name: str) -> Export:
    return importlib.import_module(f"{__package__}.{name}").EXPORT


def export_batch(batch: pa.RecordBatch, name: str, context: Context) -> Outcome:
    """The rows of an export, with the keys by which they are to be sorted."""
    export, candidates = export_named(name), Candidates(batch, context)
    rows, made = export.choose(candidates)
    groups = candidates.groups
    if context.keep_order:
        key, item = (part[groups.of_row[rows]] for part in groups.firsts())
    else:
        # Scattered, because KTO takes a row's neighbour for an answer to another prompt.
        key, item = keys.mix(candidates.lots[rows].view(np.uint64)), np.zeros(len(rows), np.int32)
    made = {column: storable(values) for column, values in made.items()}
    kept = pa.record_batch(made | {columns.FIRST_ITEM: item})
    outcome = Outcome(columns.put(kept, columns.SORT_KEY, key))
    candidates.notes[_SEEN] = len(groups) if export.of_groups else batch.num_rows
    outcome.tally.figures[_NOTES, name] = candidates.notes
    return outcome


def export_order(batch: pa.RecordBatch) -> np.ndarray:
    return batch[columns.SORT_KEY].to_numpy()


def publish(batch: pa.RecordBatch) -> pa.RecordBatch:
    return with_features(batch.select(columns.visible(batch.schema)))


def exported(tally: Tally) -> list[str]:
    return [name for name in EXPORTS if (_NOTES, name) in tally.figures]


def describe_exports(tally: Tally) -> dict[str, Any]:
    described = {}
    for name in exported(tally):
        files, left_out = files_written(tally, export_part(name)), _notes(tally, name, LEFT_OUT)
        rows, seen = sum(file["rows"] for file in files), tally.figures[_NOTES, name][_SEEN]
        unit = "groups" if export_named(name).of_groups else "rollouts"
        if seen != rows + sum(left_out.values()):
            raise RunError(
                f"the accounts of the export {name} do not add up: it saw {seen:,} {unit}, "
                f"wrote {rows:,} and left out {sum(left_out.values()):,}"
            )
        about = {"unit": unit, "seen": seen, "rows": rows, "left_out": left_out}
        labels = _notes(tally, name, LABEL)
        described[name] = about | ({"labels": labels} if labels else {}) | {"files": files}
    return described


def export_warnings(tally: Tally, described: dict[str, Any]) -> Iterator[str]:
    for name, about in described.items():
        for text, count in _notes(tally, name, WARNING).items():
            before, _, after = text.rpartition("{}")
            yield f"In the export {name}, {before}{count:,}{after}."
        if len(labels := about.get("labels", ())) == 1:
            yield f"In the export {name}, every label is {next(iter(labels))}."
        if not about["rows"]:
            why = f"No {about['unit']} reached it."
            for reason, count in Counter(about["left_out"]).most_common(1):
                why = f"Most {about['unit']} ({count:,}) were left out as {reason}."
            yield f"The export {name} is empty. {why}"


def _notes(tally: Tally, name: str, sort: str) -> dict[str, int]:
    notes = sorted(tally.figures[_NOTES, name].items())
    return {what: count for (of, what), count in notes if of == sort and count}
