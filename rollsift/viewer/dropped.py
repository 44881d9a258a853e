"""Gives dropped rows their text from the inputs, if it is still the text that the run read."""

from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from rollsift.data import arrow_types, columns, deferred, identity, ledger
from rollsift.data.conversion import as_text
from rollsift.data.group_facts import prompts_as_text
from rollsift.data.reasons import Kind
from rollsift.errors import RunError, UserError
from rollsift.groups.score_rows import RESPONSE_DIGEST
from rollsift.viewer.inputs import InputFile, InputFiles, SampleFolder
from rollsift.viewer.rows import Row, each_row

Place = tuple[int, int]  # a record's number, and a response's place in it
_FULL = "--rejects full would have kept it"
# What a digest vouches for, and what leads from it to a picture, which has a version of its own.
_CHECKED = (columns.RESPONSE, columns.MEDIA_FOLDER, columns.MEDIA_OFFSET)


class Witnesses(NamedTuple):
    """What the output says of a file that has no version, as in the runs of 0.1.0 and 0.2.0."""

    kept: Sequence[Row] = ()  # whose responses must still be at their places
    prompt: str | None = None  # of the rows' group
    prompt_id: str | None = None  # likewise. 0.2.0 grouped by it alone, whatever the prompts


def fetch_text(rows: list[Row], inputs: InputFiles, witnesses: Witnesses) -> None:
    """Sets each row's `whole`, and says in its `lacking` what cannot be shown and why."""

    def file_of(row: Row) -> tuple[Kind, str]:
        return Kind(row.listed[ledger.KIND]), row.listed[ledger.SOURCE_FILE] or ""

    for (kind, path), same in groupby(sorted(rows, key=file_of), file_of):
        wanted = list(same)
        try:
            _fetch_from(inputs.open(kind, path), path, wanted, inputs, witnesses)
        except (UserError, RunError, OSError) as error:
            for row in wanted:
                row.whole, row.lacking = None, f"Its text is not shown: {error}. {_FULL}."


def place_of(row: pa.RecordBatch) -> Place:
    """Returns the place of a row that has been read."""
    return row[columns.POSITION][0].as_py(), row[columns.ITEM][0].as_py() or 0


def _fetch_from(
    file: InputFile, path: str, rows: list[Row], inputs: InputFiles, witnesses: Witnesses
) -> None:
    places = [_place_today(file, row) for row in rows]
    kept = {} if file.is_versioned else dict(_of_the_same_file(witnesses.kept, rows[0]))
    read = file.read(np.array([number for number, _ in (*places, *kept)], np.uint64))
    found = {place_of(row): row for batch in read for row in each_row(batch)}
    is_same = file.is_same and (
        file.is_versioned
        or (
            all(_have_one_response(row, found.get(place)) for place, row in kept.items())
            and all(_is_of_the_group(found[at], witnesses) for at in places if at in found)
        )
    )
    for row, place in zip(rows, places, strict=True):
        whole, digest = found.get(place), row.listed.get(RESPONSE_DIGEST)
        if not whole or (not is_same if digest is None else _digest_of(whole) != digest):
            why = f"its row in {path} is not what was scored" if whole else "its row cannot be read"
            row.whole = None
            row.lacking = f"Its text is not shown: {why if is_same else f'{path} has changed'}."
            row.lacking += f" {_FULL}."
            continue
        changed = "" if is_same else path
        if isinstance(file, SampleFolder):
            changed = str(next(filter(inputs.is_newer, file.sidecars(place[0])), ""))
        row.whole, row.is_reread = whole, True
        if changed:
            row.whole = whole.select([name for name in _CHECKED if name in whole.schema.names])
            row.lacking = f"Its other columns are not shown: {changed} has changed."


def _place_today(file: InputFile, row: Row) -> Place:
    number, digest = row.listed[ledger.SOURCE_ROW] or 0, row.listed.get(RESPONSE_DIGEST)
    if isinstance(file, SampleFolder) and not file.is_same and digest is not None:
        number = file.numbers.get(digest, 0)
    return number, int(row.id.rpartition("-")[2] or 0)


def _of_the_same_file(kept: Sequence[Row], dropped: Row) -> Iterator[tuple[Place, pa.RecordBatch]]:
    for row in kept:
        rank, number, item = row.id.split("-")
        if row.whole and dropped.id.startswith(f"{rank}-"):
            yield (int(number), int(item)), row.whole


def _digest_of(row: pa.RecordBatch) -> int:
    return int(deferred.response_hashes(row)[0])


def _have_one_response(kept: pa.RecordBatch, found: pa.RecordBatch | None) -> bool:
    """Compares only texts, since an output in JSON Lines spells other values in its own way."""
    if not found:
        return False
    kinds = (columns.optional(row, columns.RESPONSE).type for row in (kept, found))
    return not all(map(arrow_types.is_text, kinds)) or _digest_of(kept) == _digest_of(found)


def _is_of_the_group(row: pa.RecordBatch, witnesses: Witnesses) -> bool:
    id = as_text(columns.optional(row, columns.PROMPT_ID))[0].as_py()
    if id and witnesses.prompt_id:
        return id == witnesses.prompt_id
    prompts = [prompts_as_text(columns.optional(row, columns.PROMPT))[0].as_py(), witnesses.prompt]
    return not all(prompts) or len(identity.word_keys(pa.array(prompts)).unique()) == 1
