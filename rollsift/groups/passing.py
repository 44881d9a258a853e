"""Whether each rollout passed. It is marked once, and every later stage reads that mark.

A rollout passes with a deciding score of at least 1. Whether that makes a pass rate is a question
about all of the run's scores, which `why_no_pass_rate` answers.
"""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rollsift.data import arrow_types, columns, fields, verdicts
from rollsift.data.conversion import as_text
from rollsift.data.histogram import Histogram
from rollsift.data.ledger import Outcome
from rollsift.data.reasons import Reason
from rollsift.data.segments import Groups
from rollsift.data.statistics import Statistic, Statistics
from rollsift.errors import UserError
from rollsift.groups import pass_scores
from rollsift.groups.pass_scores import PassRule

SCORES_OF_REWARDS = Statistic[dict[str, Histogram]]("scores of the rewards that claim a pass", dict)
_SCORES = Statistic("scores that decide a pass", Histogram)
_NAMES = Statistic[set[str]]("what decides a pass", set)
_TIED = Statistic[set[str]]("rewards with the same claim on a rollout", set)
_UNCLAIMED = Statistic("batches in which no reward may decide a pass", int)
NO_CLAIM = "no reward says whether an answer is right"
_FAILURES = [reason.value for reason in Reason if reason.stage == "score"]
# How servers and trainers say that a response met its limit.
_ENDINGS = (columns.FINISH_REASON, "stop_reason", "status")
_AT_THE_LIMIT = pa.array(["length", "max_tokens", "truncated"])
_FLAGS = ("truncated", "is_truncated")


def measure_rewards(batch: pa.RecordBatch) -> Outcome:
    """Records each reward's scores, for `PassRule.seen`."""
    failures, each = failed(batch), pass_scores.reward_scores(batch)
    seen = {name: Histogram.of(only_earned(scores, failures)) for name, scores in each.items()}
    return Outcome(batch, statistics=Statistics().add(SCORES_OF_REWARDS, seen))


def mark_passes(batch: pa.RecordBatch, rule: PassRule) -> Outcome:
    """Adds each rollout's verdict to a batch of scored groups."""
    if not (columns.is_grouped(batch.schema) and columns.is_ours(batch.schema, columns.REWARD)):
        return Outcome(batch)
    found, groups = pass_scores.pass_scores(batch, rule), Groups(batch)
    scores = only_earned(found.values, failed(batch))
    passed = pass_scores.passes(scores)
    # A group that never got to an answer says nothing of how hard its prompt is.
    answered = np.bincount(groups.of_row, passed | ~is_cut_off(batch), len(groups)) > 0
    marks = np.where(np.isnan(scores), verdicts.UNKNOWN, passed)
    marks = np.where(answered[groups.of_row], marks, verdicts.CUT_OFF).astype(np.int8)
    statistics = Statistics().add(_SCORES, Histogram.of(scores))
    statistics.add(_NAMES, set(found.names)).add(_TIED, set(found.tied))
    if batch.num_rows and not found.names and not pass_scores.reward_scores(batch):
        statistics.add(_UNCLAIMED, 1)
    return Outcome(columns.put(batch, columns.VERDICT, marks), statistics=statistics)


def pass_metric(statistics: Statistics) -> str | None:
    """Returns the name of what decides a pass, or None if the run has no pass rate."""
    return _named(statistics) if has_pass_rate(statistics) else None


def has_pass_rate(statistics: Statistics) -> bool:
    return not statistics[_TIED] and pass_scores.has_pass_rate(statistics[_SCORES])


def why_no_pass_rate(statistics: Statistics) -> str | None:
    """Returns why the scored rollouts have no pass rate. None if they have, or there are none."""
    scores = statistics[_SCORES]
    if tied := statistics[_TIED]:
        return f"the rewards {' and '.join(sorted(tied))} have the same claim to decide a pass"
    if scores.total and not has_pass_rate(statistics):
        return (
            f"{_named(statistics)} has no pass rate: a pass is a score of 1, and its scores run "
            f"from {scores.min:g} to {scores.max:g}"
        )
    is_unclaimed = statistics[_UNCLAIMED] and not scores.total
    return NO_CLAIM if is_unclaimed else None


def require_passes(statistics: Statistics, needed_for: str, is_whole_run: bool = True) -> None:
    """Raises if there is no pass rate. Of a part of the run, only if the rest cannot give one."""
    is_final = statistics[_TIED] or pass_scores.is_off_the_scale(statistics[_SCORES])
    if (is_whole_run or is_final) and (why := why_no_pass_rate(statistics)):
        raise no_passes(why, needed_for)


def no_passes(why: str, needed_for: str) -> UserError:
    """Returns the error for a run in which something needs a pass, and nothing decides one."""
    return UserError(f"{needed_for}: {why}. --filter_metric names a score that is right or wrong")


def pass_warnings(statistics: Statistics) -> Iterator[str]:
    if statistics[_TIED]:
        yield (
            f"There is no pass rate, since {why_no_pass_rate(statistics)}. "
            "--filter_metric names the one that counts."
        )


def _named(statistics: Statistics) -> str:
    return " or ".join(sorted(statistics[_NAMES]))


def only_earned(scores: np.ndarray, stood_in: np.ndarray) -> np.ndarray:
    """Returns the scores with NaN where --on_failure stood in, which says nothing of the answer."""
    return np.where(np.isfinite(scores) & ~stood_in, scores, np.nan)


def failed(batch: pa.RecordBatch) -> np.ndarray:
    """Returns the rows whose reward failed.

    Stored scores may be an earlier run's, with its failures.
    """
    called = any(columns.marked(field, columns.CALLED) for field in batch.schema)
    found = np.zeros(batch.num_rows, bool)
    for field, status in zip(batch.schema, batch.columns, strict=True):
        is_status = field.name.endswith(columns.REWARD_STATUS) and arrow_types.is_text(field.type)
        if is_status and (columns.marked(field, columns.OURS) or not called):
            found |= columns.to_mask(pc.is_in(status, pa.array(_FAILURES, field.type)))
    return found


def cut_off(batch: pa.RecordBatch) -> np.ndarray:
    """Returns 1 for a response that met its length limit, 0 for another, and NaN if unknown."""
    cut = np.full(batch.num_rows, np.nan)
    for name in (*_ENDINGS, *_FLAGS):
        if (values := fields.lookup(batch, name)) is not None:
            said = pc.utf8_lower(as_text(values)).cast(pa.string())
            words = pa.array(["true", "1"]) if name in _FLAGS else _AT_THE_LIMIT
            is_cut = columns.to_mask(pc.is_in(said, words))
            cut = np.fmax(cut, np.where(columns.to_numpy(said.is_valid()), is_cut, np.nan))
    return cut


def is_cut_off(batch: pa.RecordBatch) -> np.ndarray:
    """Returns the rows that say that their response met its length limit."""
    return cut_off(batch) == 1
