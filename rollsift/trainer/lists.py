"""Turns a trainer's lists into a batch of rollouts, and its scores back into lists."""

import contextlib
import pickle
from collections.abc import Mapping
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np
import pyarrow as pa

from rollsift.data import arrow_types, as_written, columns, entries, fields, ledger, token_ids
from rollsift.data.conversion import as_text, from_python, to_python
from rollsift.data.ledger import Outcome
from rollsift.data.reasons import Kind
from rollsift.errors import UserError
from rollsift.media import arrays
from rollsift.media.responses import kinds_in, marks_for
from rollsift.readers.chat_forms import NotAChat, as_chat, is_message
from rollsift.readers.external_batches import take_in
from rollsift.readers.frames import is_missing
from rollsift.rewards.results import plain
from rollsift.settings.flags import check
from rollsift.trainer.identities import identities

_OK = "ok"
_ANYWHERE = ("decimal", "fractions", "datetime")


@dataclass(frozen=True)
class Scores:
    """What `ScoringPool.score` returns. Each list has an entry for every response, in their order.

    Attributes:
        rewards: the weighted sums, with None for a failure.
        statuses: "ok", or the reason for the failure.
        details: what went wrong, where the reward is None.
        columns: each `reward_NAME`, and what the rewards returned beside their scores.

    Example:
        failed = [status != "ok" for status in pool.score(responses).statuses]
    """

    rewards: list[float | None]
    statuses: list[str]
    details: list[str | None]
    columns: dict[str, list[Any]]


def as_batch(lists: dict[str, Any]) -> tuple[pa.RecordBatch, np.ndarray]:
    """Returns the rows with each prompt's adjacent, and where each of them came from."""
    for name, values in lists.items():
        is_list = hasattr(values, "__len__") and not isinstance(values, str | bytes | dict)
        check(is_list, f"the {name}s are a list, with one for each rollout")
        count = len(lists[columns.RESPONSE])
        check(len(values) == count, f"there are {count:,} responses and {len(values):,} {name}s")
    lists = {name: _listed(name, values) for name, values in lists.items()}
    keys = identities(lists[columns.PROMPT]) if columns.PROMPT in lists else range(count)
    numbers: dict[int, int] = {}
    group = np.array([numbers.setdefault(key, len(numbers)) for key in keys], np.int64)
    batch = pa.record_batch({name: _as_column(name, values) for name, values in lists.items()})
    batch = columns.mark(batch, columns.RESPONSE, marks_for(kinds_in(batch[columns.RESPONSE])))
    said = batch[columns.RESPONSE].type
    check(
        not arrow_types.is_list(said) or not arrow_types.is_text(said.value_type),
        "a response is text, messages or token ids, and these are lists of text. Flatten them",
    )
    order = np.argsort(group, kind="stable")
    batch = columns.put(batch, columns.GROUP_ID, pa.array(group).cast(pa.string())).take(order)
    batch = take_in(fields.noting_keys(batch), Kind.ROLLOUT, ()).kept
    batch = token_ids.with_response_length(batch, None)
    for name in lists.keys() - {columns.PROMPT, columns.RESPONSE}:
        if (own := _as_given([lists[name][row] for row in order])) is not None:
            carried = (w for w in fields.CARRIED.values() if w in batch.schema.names)
            copies = [w for w in carried if fields.copied_from(batch.schema.field(w)) == [(name,)]]
            batch = as_written.with_masks(batch, {columns.GIVEN + n: own for n in (name, *copies)})
    return batch, order


def _as_column(name: str, values: list[Any]) -> pa.Array:
    if name == columns.RESPONSE:  # as `datasets` holds a picture
        values = [
            v.get("bytes") or v.get("path")
            if isinstance(v, dict) and v.keys() <= {"bytes", "path"}
            else v
            for v in values
        ]
    if name == columns.RESPONSE and any(isinstance(value, bytes) for value in values):
        fits = all(isinstance(value, bytes | None) for value in values)
        check(fits, "the responses are all paths, or all pictures and clips in memory")
        return pa.array(values, pa.large_binary())
    if all(type(value) is str for value in values):
        with contextlib.suppress(UnicodeEncodeError):  # `plain` escapes a lone surrogate
            return from_python(values)
    values = plain(values)
    if name not in (columns.PROMPT, columns.RESPONSE):
        return from_python(values)
    try:
        values = [as_chat(v) if type(v) is list and any(map(is_message, v)) else v for v in values]
    except NotAChat as fault:
        raise UserError(f"in one of the {name}s, {fault}") from None
    if len(forms := {type(value) for value in values if value is not None}) > 1:
        check(not forms & {list, dict}, f"the {name}s are all text, all messages or all token ids")
        return as_text(from_python(values))
    return from_python(values)


def _as_given(values: list[Any]) -> pa.Array | None:
    """Pickles the values if Arrow would change them, as it does a tuple, a set or a numeric key."""
    if all(map(_is_json, values)):
        return None
    return pa.array([pickle.dumps(_built_in(value)) for value in values], pa.large_binary())


def _is_json(value: Any) -> bool:
    if type(value) is dict:
        return all(type(key) is str and _is_json(item) for key, item in value.items())
    if type(value) is list:
        return all(map(_is_json, value))
    return value is None or type(value) in (str, int, float, bool)


def _built_in(value: Any) -> Any:
    """Converts a value to built-in types, since the reward's process may import no other."""
    if isinstance(value, Mapping):
        return {_built_in(key): _built_in(item) for key, item in value.items()}
    if type(value) in (list, tuple, set, frozenset):
        return type(value)(map(_built_in, value))
    stays = type(value) in (bytes, complex) or type(value).__module__ in _ANYWHERE
    return value if stays else plain(value)


def _holds_pixels(column: Any) -> bool:
    if getattr(column, "ndim", 1) > 1:
        check(
            column.ndim != 3, f"a batch of pictures is NCHW or NHWC, unlike {tuple(column.shape)}"
        )
        return column.ndim > 3
    return any(map(arrays.is_pixels, column))


def _listed(name: str, column: Any) -> list[Any]:
    """Returns a column as a list, with None for what a frame calls missing.

    Among numbers alone, a NaN is a number.
    """
    if name == columns.RESPONSE and _holds_pixels(column):
        return [
            arrays.encoded(each, fast=True) if arrays.is_pixels(each) else each for each in column
        ]
    values = column.to_pylist() if hasattr(column, "to_pylist") else column
    values = values.to_list() if hasattr(values, "to_list") else values
    values = values.tolist() if hasattr(values, "tolist") else list(values)
    if name != columns.RESPONSE and all(isinstance(value, Real | None) for value in values):
        return values
    return [None if is_missing(value) else value for value in values]


def as_scores(batch: pa.RecordBatch, outcome: Outcome, order: np.ndarray) -> Scores:
    positions = batch[columns.POSITION].to_numpy()

    def fill(values: list[Any], part: pa.RecordBatch, name: str) -> list[Any]:
        rows = order[positions.searchsorted(part[columns.POSITION].to_numpy())]
        for row, value in zip(rows, to_python(part[name]), strict=True):
            values[row] = value
        return values

    kept = entries.publish(outcome.kept)
    added = {
        name: fill([None] * len(order), kept, name)
        for name in columns.visible(kept.schema)
        if columns.is_ours(kept.schema, name) and not columns.is_ours(batch.schema, name)
    }
    scores = Scores(
        added.pop(columns.REWARD, [None] * len(order)),
        added.pop(columns.REWARD_STATUS, [_OK] * len(order)),
        [None] * len(order),
        added,
    )
    for rejected in outcome.rejected:
        fill(scores.statuses, rejected, ledger.REASON)
        fill(scores.details, rejected, ledger.DETAIL)
    return scores
