"""Chooses the score by which a run's rollouts pass or fail."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from itertools import groupby
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from rollsift.data import columns, fields
from rollsift.data.claims import Claim
from rollsift.data.histogram import Histogram
from rollsift.data.numeric import as_floats
from rollsift.groups import metrics
from rollsift.storage.manifest_file import Manifest

ACCURACY = "acc"
# Beside one of several rewards, the later names may be about anything.
ACCURACIES = (ACCURACY, "is_correct", "accuracy")
FULL_MARKS = 1.0
LEAST_PASS = FULL_MARKS - metrics.ROUNDING
RIGHT_OR_WRONG = (-1, 0, 1)
MOST_LEVELS = 12


@dataclass(frozen=True)
class PassRule:
    """What is known, beyond a batch's own columns, about the score that decides a pass."""

    metric: str | None = None  # --filter_metric
    of_prompts: frozenset[str] = frozenset()  # those of ACCURACIES that came with the prompts
    inherited: tuple[str, ...] = ()  # the columns that decided in the runs that wrote the rows
    # Each reward's scores over the whole run, where they must settle between equal claims.
    seen: Mapping[str, Histogram] = field(default_factory=dict)


class PassScores(NamedTuple):
    """Each rollout's deciding score or NaN, the names that gave one, and those that tied."""

    values: np.ndarray
    names: frozenset[str] = frozenset()
    tied: frozenset[str] = frozenset()


def pass_scores(batch: pa.RecordBatch, rule: PassRule) -> PassScores:
    """Returns the scores of --filter_metric, else of `acc`, else of the strongest reward.

    A rollout that has none from one source takes the next, so that rewards may share the rows.
    """
    if rule.metric or fields.find(batch.schema, metrics.DEFAULT_METRIC):
        name, values = metrics.metric_of(batch, rule.metric)
        return PassScores(values, frozenset([name]))
    ranks = _ranked_rewards(batch, rule.seen)
    rows, accuracies = batch.num_rows, _accuracies(batch.schema)
    first = [
        {key: metrics.first_number(found, np.full(rows, np.nan))}
        for key in (metrics.DEFAULT_METRIC, *accuracies)
        if (found := metrics.returned(batch, key))
    ]
    if rule.inherited and _is_stored_total(batch.schema):
        first += [{name: _stored(batch, name)} for name in rule.inherited]
    elif not _is_graded_anew(batch.schema):
        for name in accuracies:
            if name not in rule.of_prompts and fields.find(batch.schema, name):
                stored = _stored(batch, name)
                # A fraction beside a plain verdict is its group's accuracy, and not the rollout's.
                is_mean = ~np.isin(stored, RIGHT_OR_WRONG)
                is_mean &= np.isin(_first_of(ranks, rows).values, RIGHT_OR_WRONG)
                first.append({name: np.where(is_mean, np.nan, stored)})
    return _first_of(first + ranks, rows)


def deciding_columns(manifest: Manifest, schema: pa.Schema) -> Iterator[str]:
    """Yields the columns of a finished run's data that decided its passes."""
    for name in filter(None, (manifest.get("pass_metric") or "").split(" or ")):
        entries = (f"{reward}_{name}" for reward in manifest.get("rewards") or ())
        own = () if name == columns.REWARD else (columns.reward_column(name), *entries)
        yield from [each for each in own if each in schema.names] or [name]


def _accuracies(schema: pa.Schema) -> tuple[str, ...]:
    """Returns the names under which a verdict may stand beside the rewards."""
    rewards = [schema.field(columns.reward_column(name)) for name in metrics.graders(schema)]
    says_so = any(
        columns.claim_of(field) >= Claim.NAMED and not columns.marked(field, columns.CALLED)
        for field in rewards
    )
    return (ACCURACY,) if len(rewards) > 1 or says_so else ACCURACIES


def _is_stored_total(schema: pa.Schema) -> bool:
    """Returns whether the only reward is the input's column `reward`."""
    is_called = any(columns.marked(field, columns.CALLED) for field in schema)
    return list(metrics.graders(schema)) == [columns.REWARD] and not is_called


def _is_graded_anew(schema: pa.Schema) -> bool:
    """Returns whether a reward of this run outdates a stored verdict."""
    called = (field for field in schema if columns.marked(field, columns.CALLED))
    return any(columns.claim_of(field) > Claim.FORM for field in called)


def _stored(batch: pa.RecordBatch, name: str) -> np.ndarray:
    values = fields.lookup(batch, name)
    if values is None or pa.types.is_nested(values.type):
        return np.full(batch.num_rows, np.nan)
    return as_floats(values)


def reward_scores(batch: pa.RecordBatch) -> dict[str, np.ndarray]:
    """Returns the scores of the rewards that may decide a pass, by name."""
    weights, parts = metrics.graders(batch.schema), columns.reward_parts(batch.schema)
    if not weights:  # the rows came with their `reward`
        return dict([metrics.metric_of(batch, columns.REWARD)])
    least = Claim.FORM if len(weights) == 1 else Claim.UNKNOWN
    names = [name for name in weights if _claim(batch, name) >= least]
    names += [name for name in parts if _claim(batch, name) == Claim.NAMED]
    scores = {name: as_floats(batch[columns.reward_column(name)]) for name in names}
    if list(weights.values()) == [1] and (only := next(iter(weights))) in scores:
        scores[only] = metrics.metric_of(batch, columns.REWARD)[1]  # a user's step may change it
    return scores


def _claim(batch: pa.RecordBatch, name: str) -> Claim:
    return columns.claim_of(batch.schema.field(columns.reward_column(name)))


def _ranked_rewards(
    batch: pa.RecordBatch, seen: Mapping[str, Histogram]
) -> list[dict[str, np.ndarray]]:
    """Returns the rewards' scores from the strongest claim down, with equal claims together."""
    scores, weights = reward_scores(batch), columns.reward_weights(batch.schema)
    if seen:
        scores = {n: each for n, each in scores.items() if has_pass_rate(seen.get(n, Histogram()))}
    if len(scores) < 2:
        return [scores]

    def rank(name: str) -> tuple[Claim, float, bool]:
        return _claim(batch, name), weights[name], name in seen and is_right_or_wrong(seen[name])

    order = sorted(scores, key=rank, reverse=True)
    return [{name: scores[name] for name in names} for _, names in groupby(order, rank)]


def _first_of(ranks: list[dict[str, np.ndarray]], rows: int) -> PassScores:
    values, is_open = np.full(rows, np.nan), np.ones(rows, bool)
    names, tied = set[str](), set[str]()
    for equals in ranks:
        gives = {name: is_open & ~np.isnan(scores) for name, scores in equals.items()}
        claims = sum(gives.values(), np.zeros(rows, np.int8))
        for name, given in gives.items():
            values = np.where(given & (claims == 1), equals[name], values)
            names |= {name} if given.any() else set()
            tied |= {name} if (given & (claims > 1)).any() else set()
        is_open &= claims == 0
    return PassScores(values, frozenset(names), frozenset(tied))


def passes(scores: np.ndarray) -> np.ndarray:
    return scores >= LEAST_PASS


def is_right_or_wrong(scores: Histogram) -> bool:
    """Returns whether all are 0 or 1, or all -1 or 1."""
    return set(scores.distinct(MOST_LEVELS) or [np.nan]) <= set(RIGHT_OR_WRONG)


def has_pass_rate(scores: Histogram) -> bool:
    """Returns whether scores are right or wrong, with part credit or a bonus. Grades are not."""
    if not scores.total or is_off_the_scale(scores):
        return False
    levels = set(scores.distinct(MOST_LEVELS) or ())
    wrong = levels & {-1, 0}
    two_sided = wrong and (levels == wrong or (len(levels - wrong) == 1 and scores.max > 1))
    # Levels must recur, because a handful of rollouts has few values whatever the reward.
    graded = 0 < 2 * len(levels) < scores.total and (scores.max > 1 or wrong)
    return bool(two_sided or graded or FULL_MARKS in levels or _tops_at_1(scores))


def is_off_the_scale(scores: Histogram) -> bool:
    """Returns whether scores go on beyond a pass and its bonus. No further scores can undo that."""
    if not scores.total or _tops_at_1(scores) or scores.max < FULL_MARKS:
        return False
    highs = scores.ends()[1]
    passing = highs[passes(highs)]
    return len(passing) > MOST_LEVELS or scores.max - passing[0] >= 1


def _tops_at_1(scores: Histogram) -> bool:
    return bool(np.isclose(scores.max, FULL_MARKS, rtol=1e-12, atol=0))
