"""Makes a row of a sample and of the small files that describe it."""

import json
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from rollsift.data import columns, fields, sizes
from rollsift.data.conversion import dumps
from rollsift.data.group_facts import STEP
from rollsift.readers.frames import batch_of
from rollsift.readers.jsonl.values import depth_of
from rollsift.readers.reader import Block
from rollsift.redaction import printable

Row = dict[str, Any]


class Undescribed(Exception):
    """A sample whose prompt cannot be read, which makes it a malformed row."""


def described(sidecars: Mapping[str, bytes], encoding: str) -> Row:
    """Makes a row of a sample's sidecars, which are given by their files' names.

    A text is the prompt, and an object's keys are columns.
    """
    row: Row = {}
    for name, content in sorted(sidecars.items(), key=lambda each: each[0].endswith(".txt")):
        try:
            if len(content) > sizes.LARGEST_SIDECAR:
                raise ValueError(f"it is larger than {sizes.LARGEST_SIDECAR // sizes.MB} MB")
            text = content.decode(encoding).removeprefix("\ufeff")
            if name.endswith(".txt"):
                row["txt" if columns.PROMPT in row else columns.PROMPT] = text.strip()
            else:
                row = _object_in(text) | row
        except (ValueError, RecursionError) as error:
            raise Undescribed(f"{name} cannot be read: {error}") from None
    return row


def with_sample(row: Row, sample: Row) -> Row:
    """Adds the sample's columns to a row. A sidecar's own key of one of these names steps aside."""
    return {
        columns.free_name(k, {*sample, *row}) if k in sample else k: row[k] for k in row
    } | sample


def with_step(row: Row, step: int | None) -> Row:
    """Adds the step of the sample's folder, unless a sidecar gives one."""
    return row if step is None or STEP in map(fields.normalise, row) else row | {STEP: step}


def in_blocks(rows: Iterable[Row | Exception], block_bytes: int) -> Iterator[Block]:
    good: list[Row] = []
    malformed: dict[int, str] = {}
    size = 0
    for row in rows:
        if isinstance(row, Exception):
            malformed[len(good) + len(malformed)] = printable(str(row))
        else:
            good.append(row)
        values = [str(row)] if isinstance(row, Exception) else row.values()
        size += sum(len(each if isinstance(each, str | bytes) else str(each)) for each in values)
        if size >= block_bytes:
            yield Block(batch_of(good), malformed)
            good, malformed, size = [], {}, 0
    if good or malformed:
        yield Block(batch_of(good), malformed)


def _object_in(text: str) -> Row:
    if not isinstance(found := json.loads(text), dict):
        raise ValueError("it holds no JSON object")
    dumps(found).encode()  # which refuses half of a surrogate pair
    if depth_of(found) > sizes.DEEPEST:
        raise ValueError(f"it is nested more than {sizes.DEEPEST} deep")
    return found
