"""What a pass is, for the filter, the report and the exports alike.

A rollout passes with a score of at least 1. Whether it does depends on no other rollout. Whether
that means anything is a question about all the scores, which `has_pass_rate` answers.
"""

from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rollsift.data import arrow_types, columns, fields
from rollsift.data.conversion import as_text
from rollsift.data.histogram import Histogram
from rollsift.data.numeric import as_floats
from rollsift.data.reasons import Reason
from rollsift.data.segments import Groups
from rollsift.groups import metrics

ACCURACY = "acc"
FULL_MARKS = 1.0
RIGHT_OR_WRONG = (-1, 0, 1)
MOST_LEVELS = 12
_FAILURES = [reason.value for reason in Reason if reason.stage == "score"]
# How servers and trainers say that a response met its limit.
_ENDINGS = (columns.FINISH_REASON, "stop_reason", "status")
_AT_THE_LIMIT = pa.array(["length", "max_tokens", "truncated"])
_FLAGS = ("truncated", "is_truncated")


class Verdicts(NamedTuple):
    """The scores by which a batch's rollouts pass or fail. NaN does neither."""

    name: str
    scores: np.ndarray

    def rates(self, groups: Groups) -> np.ndarray:
        """NaN for a group in which no rollout has a score."""
        return groups.stats(np.where(np.isnan(self.scores), np.nan, passes(self.scores))).mean

    def in_between(self, groups: Groups) -> np.ndarray:
        """The groups that have a score which is not plainly right or wrong."""
        odd = ~np.isnan(self.scores) & ~np.isin(self.scores, RIGHT_OR_WRONG)
        return np.bincount(groups.of_row, odd, len(groups)) > 0


def passes(scores: np.ndarray) -> np.ndarray:
    return metrics.reaches(scores, FULL_MARKS)


def verdicts_of(batch: pa.RecordBatch, filter_metric: str | None) -> Verdicts:
    """By a metric that the user chose, else a returned `acc`, else the weightiest reward."""
    if filter_metric or fields.find(batch.schema, metrics.DEFAULT_METRIC):
        name, scores = metrics.metric_of(batch, filter_metric)
    else:
        name, scores = _of_weightiest(batch)
        for key in (ACCURACY, metrics.DEFAULT_METRIC):
            if found := metrics.returned(batch, key):
                name, scores = key, metrics.first_number(found, scores)
    return Verdicts(name, only_earned(scores, failed(batch)))


def _of_weightiest(batch: pa.RecordBatch) -> tuple[str, np.ndarray]:
    """Its own score, among the rewards that apply. Rewards of equal weight must all be passed."""
    weights = {name: w for name, w in metrics.graders(batch.schema).items() if w > 0}
    if not weights or list(metrics.graders(batch.schema).values()) == [1]:
        return metrics.metric_of(batch, columns.REWARD)  # which a user's step may have changed
    scores, names = np.full(batch.num_rows, np.nan), []
    for level in sorted(set(weights.values())):
        names = [name for name, weight in weights.items() if weight == level]
        lowest = np.fmin.reduce([as_floats(batch[columns.reward_column(n)]) for n in names])
        scores = np.where(np.isnan(lowest), scores, lowest)
    return " and ".join(names), scores


def only_earned(scores: np.ndarray, stood_in: np.ndarray) -> np.ndarray:
    """The number that --on_failure stands in for a score says nothing about the answer."""
    return np.where(np.isfinite(scores) & ~stood_in, scores, np.nan)


def failed(batch: pa.RecordBatch) -> np.ndarray:
    """The rows whose reward failed. Stored scores may be an earlier run's, with its failures."""
    called = any(columns.marked(field, columns.CALLED) for field in batch.schema)
    found = np.zeros(batch.num_rows, bool)
    for field, status in zip(batch.schema, batch.columns, strict=True):
        is_status = field.name.endswith(columns.REWARD_STATUS) and arrow_types.is_text(field.type)
        if is_status and (columns.marked(field, columns.OURS) or not called):
            found |= columns.to_mask(pc.is_in(status, pa.array(_FAILURES, field.type)))
    return found


def has_pass_rate(scores: Histogram) -> bool:
    """True of right-or-wrong scores, with part credit or a bonus. Not of grades, or a model's."""
    if is_off_the_scale(scores):
        return False
    levels = set(scores.distinct(MOST_LEVELS) or ())
    wrong = levels & {-1, 0}
    two_sided = wrong and (levels == wrong or (len(levels - wrong) == 1 and scores.max > 1))
    # Levels must recur, because a handful of rollouts has few values whatever the reward.
    graded = 0 < 2 * len(levels) < scores.total and (scores.max > 1 or wrong)
    return bool(two_sided or graded or FULL_MARKS in levels or _tops_at_1(scores))


def is_off_the_scale(scores: Histogram) -> bool:
    """Whether they go on beyond a pass and its bonus. No further scores can undo that."""
    if not scores.total or _tops_at_1(scores) or scores.max < FULL_MARKS:
        return False
    highs = scores.ends()[1]
    passing = highs[passes(highs)]
    return len(passing) > MOST_LEVELS or scores.max - passing[0] >= 1


def _tops_at_1(scores: Histogram) -> bool:
    return bool(np.isclose(scores.max, FULL_MARKS, rtol=1e-12, atol=0))


def cut_off(batch: pa.RecordBatch) -> np.ndarray:
    """1 for a response that met its length limit, 0 for another, NaN where the row does not say."""
    cut = np.full(batch.num_rows, np.nan)
    for name in (*_ENDINGS, *_FLAGS):
        if (values := fields.lookup(batch, name)) is not None:
            said = pc.utf8_lower(as_text(values)).cast(pa.string())
            words = pa.array(["true", "1"]) if name in _FLAGS else _AT_THE_LIMIT
            is_cut = columns.to_mask(pc.is_in(said, words))
            cut = np.fmax(cut, np.where(columns.to_numpy(said.is_valid()), is_cut, np.nan))
    return cut


def is_cut_off(batch: pa.RecordBatch) -> np.ndarray:
    """The rows that say that their response met its length limit."""
    return cut_off(batch) == 1
