"""How a column writes its multiple-choice golds, which decides those that can be read two ways."""

import json
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import pyarrow as pa

from rollsift.data import columns, fields, options
from rollsift.data.conversion import as_text, to_python

_ROWS = 128  # of each data source in a batch, at even steps
_MOST_QUESTIONS = 1024
Choice = tuple[str, Any, options.Options]  # a row's data source, gold and options
Forms = dict[str, list[str]]  # by data source
_COMPLAINTS = {
    options.EITHER: "could be the options' texts, or else their letters or indices",
    options.FROM_ONE: "seem to count the options from 1, and indices count from 0",
}


def choices_in(batch: pa.RecordBatch, golds: pa.Array, sources: pa.Array) -> Iterator[Choice]:
    """Yields some rows of each data source, if the batch has options."""
    found = (fields.lookup(batch, name) for name in options.COLUMNS)
    if not (stored := [each for each in found if each is not None]):
        return
    coded = _named(sources).dictionary_encode()
    for code, source in enumerate(coded.dictionary.to_pylist()):
        rows = np.flatnonzero(coded.indices.to_numpy() == code)
        some = rows[:: -(-len(rows) // _ROWS)]
        for gold, *values in zip(*(to_python(v.take(some)) for v in (golds, *stored)), strict=True):
            yield source, gold, options.first_in(values)


def seen_in(choices: Iterable[Choice]) -> Forms:
    """Returns the `options.forms_in` the distinct questions of each data source."""
    rows = defaultdict[str, dict[str, tuple[Any, options.Options]]](dict)
    for source, gold, listed in choices:
        if len(rows[source]) < _MOST_QUESTIONS:
            rows[source][repr((gold, listed))] = gold, listed
    found = {source: options.forms_in(own.values()) for source, own in rows.items()}
    return {source: forms for source, forms in found.items() if forms}


def _marked_on(schema: pa.Schema) -> Forms:
    """Returns the forms that the heads of the files have shown."""
    if columns.GROUND_TRUTH not in schema.names:
        return {}
    return json.loads((schema.field(columns.GROUND_TRUTH).metadata or {}).get(columns.FORMS, "{}"))


def complaints(schema: pa.Schema) -> Iterator[tuple[str, str]]:
    """Yields each data source whose golds cannot be graded as choices, and why."""
    for source, forms in _marked_on(schema).items():
        for form in _COMPLAINTS.keys() & forms:
            paths = fields.copied_from(schema.field(columns.GROUND_TRUTH))
            where = " and ".join(map(".".join, paths)) + f" of {source}" * bool(source)
            yield (
                source,
                (
                    f"the golds in the column {where} {_COMPLAINTS[form]}. "
                    'Write each as its letter in brackets, such as "(C)"'
                ),
            )


def of_rows(batch: pa.RecordBatch, rows: pa.Array) -> list[list[str] | None]:
    """Returns the forms of each row's column: from the files' heads, or else from this batch."""
    if not fields.find_any(batch.schema, options.COLUMNS):
        return [None] * len(rows)
    golds, sources = (
        columns.optional(batch, name) for name in (columns.GROUND_TRUTH, columns.DATA_SOURCE)
    )
    names, forms = _named(sources.take(rows)).to_pylist(), _marked_on(batch.schema)
    if not forms.keys() >= set(names):
        forms = seen_in(choices_in(batch, golds, sources)) | forms
    return list(map(forms.get, names))


def _named(sources: pa.Array) -> pa.Array:
    return as_text(sources).fill_null("")
