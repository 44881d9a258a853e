"""One reward's scores for a batch."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rollsift.data import rare_entries
from rollsift.groups.metrics import DEFAULT_METRIC
from rollsift.rewards.answers import PRED
from rollsift.rewards.results import FILTER_SCORE, NOTES, PARTS, CallResult, Failure


@dataclass
class RewardScores:
    """A value for each row, with the failures and what else the calls returned."""

    values: np.ndarray  # NaN where the reward does not apply, or failed
    failures: dict[int, Failure] = field(default_factory=dict)
    entries: dict[str, pa.Array] = field(default_factory=dict)
    parts: dict[str, float] = field(default_factory=dict)  # entries that are scores, with weights
    rare: set[str] = field(default_factory=set)  # the entries that only some rollouts have
    notes: Counter[str] = field(default_factory=Counter)  # of how many rollouts each is true
    vectors: pa.Array | None = None
    seconds: np.ndarray = field(default_factory=lambda: np.zeros(0))

    @property
    def not_called(self) -> np.ndarray:
        """Marks the rows whose calls are still to be made. They have NaN for their seconds."""
        return np.isnan(self.seconds)


class Known(NamedTuple):
    """Some rows whose results take no call: they were saved or carried, or are plain to see."""

    rows: np.ndarray
    scores: np.ndarray | float
    seconds: np.ndarray | float
    entries: list[dict[str, Any] | None] | None = None
    is_reused: np.ndarray | None = None  # None if no call was ever made for them
    preds: pa.Array | None = None  # the answers, where they were found a column at a time
    failures: Mapping[int, Failure] = {}  # by the row of the batch
    originals: np.ndarray | None = None  # rows with equal calls, whose results these will get
    served: np.ndarray | int = 1  # how many rollouts each result is for


def from_calls(
    results: dict[int, CallResult], known: Sequence[Known] = (), is_alone: bool = True
) -> RewardScores:
    """Puts the calls' results and the known ones together.

    The results are numbered among the rows that are not `known`. OpenRLHF filters groups by its
    `scores`, which stand for the whole reward only if it `is_alone`.
    """
    size = len(results) + sum(len(some.rows) for some in known)
    scores, is_called = RewardScores(np.empty(size), seconds=np.empty(size)), np.ones(size, bool)
    for some in known:
        scores.values[some.rows], scores.seconds[some.rows] = some.scores, some.seconds
        is_called[some.rows] = False
    called, ordered = np.flatnonzero(is_called), [results[row] for row in range(len(results))]
    values, entries, failures, seconds = zip(*ordered, strict=True) if ordered else [()] * 4
    scores.values[called], scores.seconds[called] = np.array(values, np.float64), seconds
    scores.failures = {int(called[at]): failure for at, failure in enumerate(failures) if failure}
    given = [(called, entries), *((some.rows, some.entries or ()) for some in known)]
    places = [row for at, each in given for row, own in zip(at, each, strict=False) if own]
    if places:
        rows = [_named(own, is_alone) for _, each in given for own in each if own]
        rows = [rows[at] for at in np.argsort(places)]
        scores.notes.update(note for row in rows for note in row.pop(NOTES, ()))
        parts = {key: weight for row in rows for key, weight in row.pop(PARTS, {}).items()}
        made, scores.rare = rare_entries.as_columns(rows)
        has_some = _marked(places, size)
        index = pa.array(np.cumsum(has_some) - 1, mask=~has_some)
        scores.entries = {key: values.take(index) for key, values in made.items()}
        scores.parts = {key: weight for key, weight in parts.items() if key in scores.entries}
    for some in known:
        scores.failures.update(some.failures)
        if some.preds:
            others = scores.entries.get(PRED, pa.nulls(size)).cast(pa.string())
            scores.entries[PRED] = pc.replace_with_mask(
                others, _marked(some.rows, size), some.preds
            )
    for some in known:
        if some.originals is not None:
            _copy(scores, some.originals, some.rows)
    return scores


def _copy(scores: RewardScores, originals: np.ndarray, copies: np.ndarray) -> None:
    source = np.arange(len(scores.values))
    source[copies] = originals
    scores.values, scores.seconds = scores.values[source], scores.seconds[source]
    scores.entries = {key: values.take(source) for key, values in scores.entries.items()}
    for row in copies[np.isin(originals, list(scores.failures))].tolist():
        scores.failures[row] = scores.failures[source[row]]


def _marked(rows: list[int] | np.ndarray, size: int) -> np.ndarray:
    return np.bincount(rows, minlength=size) > 0


def _named(entries: dict[str, Any], is_alone: bool) -> dict[str, Any]:
    named = dict(entries)
    if FILTER_SCORE in named:
        named[DEFAULT_METRIC if is_alone else "scores"] = named.pop(FILTER_SCORE)
    return named
