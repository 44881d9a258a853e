"""Drops the groups that a trainer would learn nothing from."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from rollsift.data import columns, fields
from rollsift.data.histogram import Histogram
from rollsift.data.ledger import Outcome, Sieve
from rollsift.data.reasons import Reason
from rollsift.data.segments import Groups
from rollsift.data.statistics import Earliest, Statistic, Statistics
from rollsift.errors import UserError
from rollsift.groups import passing, scales
from rollsift.groups.metrics import metric_of, reaches
from rollsift.settings.groups import FilterSettings

METRIC = Statistic[set[str]]("filter metric", set)
WITH_METRIC = Statistic("groups with a value of the metric", int)
WITHOUT_METRIC = Statistic("groups without a value of the metric", int)
PASSED = Statistic("first groups that passed", Earliest)  # up to --target_groups
_PASS_METRIC = Statistic[set[str]]("what the bounded pass rates are of", set)
_PASS_SCORES = Statistic("scores behind the pass rates", Histogram)
_IN_BETWEEN = Statistic("groups with scores that are neither right nor wrong", int)
_ON_THE_SCALE = Statistic[set[str]]("flags that depend on the metric's scale", set)
_HAS_ACCURACY = Statistic("batches with a stored accuracy", int)
# So many groups without a single value mean a mistyped name, not a sparse metric.
PLAINLY_ABSENT = 200


def filter_groups(batch: pa.RecordBatch, settings: FilterSettings) -> Outcome:
    groups = Groups(batch)
    name, metric = metric_of(batch, settings.filter_metric)
    stats = groups.stats(np.where(np.isfinite(metric), metric, np.nan))
    verdicts = passing.verdicts_of(batch, settings.filter_metric)
    rates = verdicts.rates(groups)
    sieve = Sieve(columns.put(batch, columns.PASS_RATE, rates[groups.of_row]))
    statistics = Statistics().add(METRIC, {name}).add(_PASS_SCORES, Histogram.of(verdicts.scores))

    def drop(mask: np.ndarray, reason: Reason, detail: str | None = None) -> None:
        sieve.reject(mask[groups.of_row], reason, detail)

    def bound(values: np.ndarray, figure: str, of: str, reason: Reason) -> None:
        for flag, sign, side in ((f"min_{figure}", 1, "below"), (f"max_{figure}", -1, "above")):
            if (limit := getattr(settings, flag)) is not None:
                drop(np.isnan(values), reason, f"no rollout has a number for {of}")
                detail = f"the {figure.replace('_', ' ')} of {of} is {side} --{flag}"
                drop(~reaches(sign * values, sign * limit), reason, detail)

    if not settings.keep_uniform:
        judged = groups.arrived() > 1
        drop(
            judged & (stats.size == 0), Reason.UNIFORM_GROUP, f"no rollout has a number for {name}"
        )
        drop(judged & (stats.min == stats.max), Reason.UNIFORM_GROUP)
        if settings.min_std:
            low = ~reaches(stats.std(), settings.min_std)
            drop(judged & low, Reason.UNIFORM_GROUP, f"the std of {name} is below --min_std")
    bound(stats.mean, "mean", name, Reason.MEAN_OUT_OF_RANGE)
    if settings.bounds_pass_rate:
        bound(rates, "pass_rate", verdicts.name, Reason.PASS_RATE_OUT_OF_RANGE)
        _record_verdicts(statistics, batch, groups, verdicts)
    given = {f"--{f}" for f in ("min_mean", "max_mean") if getattr(settings, f) is not None}
    if given := given | ({"--min_std"} if settings.min_std else set()):
        earned = passing.only_earned(metric, passing.failed(batch))
        scales.record_scales(statistics.add(_ON_THE_SCALE, given), batch, groups, earned)

    statistics.add(WITH_METRIC, int((stats.size > 0).sum()))
    statistics.add(WITHOUT_METRIC, int((stats.size == 0).sum()))
    if len(groups) >= PLAINLY_ABSENT:
        check_metric_was_seen(statistics)
    if settings.target_groups:
        passed = sieve.alive[groups.starts]
        places = zip(*(part[passed].tolist() for part in groups.firsts()), strict=True)
        limit = settings.target_groups
        statistics.add(PASSED, Earliest(limit, sorted(places)[:limit]))
    return sieve.outcome(groups).after(Outcome(statistics=statistics))


def _record_verdicts(
    statistics: Statistics, batch: pa.RecordBatch, groups: Groups, verdicts: passing.Verdicts
) -> None:
    if batch.num_rows:
        statistics.add(_PASS_METRIC, {verdicts.name})
        statistics.add(_IN_BETWEEN, int(verdicts.in_between(groups).sum()))
        statistics.add(_HAS_ACCURACY, int(bool(fields.find(batch.schema, passing.ACCURACY))))
    # Without waiting for the other batches, or for another round of generation.
    if passing.is_off_the_scale(statistics[_PASS_SCORES]):
        check_pass_rates(statistics)


def has_pass_rates(statistics: Statistics) -> bool:
    return passing.has_pass_rate(statistics[_PASS_SCORES])


def check_pass_rates(statistics: Statistics) -> None:
    """Refuses to bound the pass rate of scores that have none."""
    scores = statistics[_PASS_SCORES]
    if pass_metric(statistics) and scores.total and not has_pass_rates(statistics):
        raise UserError(
            f"{pass_metric(statistics)} has no pass rate for --min_pass_rate or --max_pass_rate to "
            f"bound: a pass is a score of 1, and its scores run from {scores.min:g} to "
            f"{scores.max:g}. {_another_metric(statistics)}; --min_mean and --max_mean bound any"
        )


def pass_metric(statistics: Statistics) -> str | None:
    """What decided a pass, if the pass rate was bounded. A reward need not always return `acc`."""
    return " or ".join(sorted(statistics[_PASS_METRIC])) or None


def _another_metric(statistics: Statistics) -> str:
    stored = statistics[_HAS_ACCURACY] and passing.ACCURACY not in statistics[_PASS_METRIC]
    such = f", such as {passing.ACCURACY}" * bool(stored)
    return f"--filter_metric names a score that is right or wrong{such}"


def check_metric_was_seen(statistics: Statistics) -> None:
    if statistics[WITHOUT_METRIC] and not statistics[WITH_METRIC]:
        raise UserError(
            f"no rollout has a number for the filter's metric, {min(statistics[METRIC])!r}. "
            "--filter_metric takes a reward's name, an entry that a reward returns, or a column"
        )


def filter_warnings(statistics: Statistics) -> Iterator[str]:
    name = pass_metric(statistics) or ""
    if " and " in name:
        yield (
            f"The rewards {name} have the same weight, so a rollout passes only if it passes each. "
            "--filter_metric names the one that counts."
        )
    if count := statistics[_IN_BETWEEN]:
        yield (
            f"The pass rate is the share of rollouts with {name} of at least 1. Groups with scores "
            f"other than 0/1 or -1/1: {count:,}. {_another_metric(statistics)}."
        )
    if mixed := scales.mixed_scales(statistics):
        flags = " and ".join(sorted(statistics[_ON_THE_SCALE], reverse=True))
        yield (
            f"The filter's metric, {min(statistics[METRIC])}, has more than one scale: {mixed}. "
            f"With {flags}, groups that are as hard as each other are treated differently. "
            "--min_pass_rate and --max_pass_rate mean the same on each scale."
        )


def drop_over_target(batch: pa.RecordBatch, passed: Earliest) -> Outcome:
    last = passed.items[-1] if passed.items else (0, 0)
    groups = Groups(batch)
    position, item = groups.firsts()
    over = (position > last[0]) | ((position == last[0]) & (item > last[1]))
    sieve = Sieve(batch)
    sieve.reject(over[groups.of_row], Reason.OVER_TARGET)
    return sieve.outcome(groups)
