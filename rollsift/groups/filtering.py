"""Drops the groups that a trainer would learn nothing from."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from rollsift.data import verdicts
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
_ON_THE_SCALE = Statistic[set[str]]("flags that depend on the metric's scale", set)
BOUND_NEEDS_PASSES = (
    "--min_pass_rate and --max_pass_rate need a pass rate, unlike --min_mean and --max_mean"
)
# So many groups without a single value mean a mistyped name, not a sparse metric.
PLAINLY_ABSENT = 200


def filter_groups(batch: pa.RecordBatch, settings: FilterSettings) -> Outcome:
    """Rejects the groups that are uniform or out of bounds. Their passes must be marked."""
    groups = Groups(batch)
    name, metric = metric_of(batch, settings.filter_metric)
    stats = groups.stats(np.where(np.isfinite(metric), metric, np.nan))
    sieve, statistics = Sieve(batch), Statistics().add(METRIC, {name})
    cut_off = verdicts.in_cut_off_group(batch)

    def drop(mask: np.ndarray, reason: Reason, detail: str | None = None) -> None:
        sieve.reject(mask[groups.of_row] & cut_off, Reason.CUT_OFF)
        sieve.reject(mask[groups.of_row], reason, detail)

    def bound(values: np.ndarray, figure: str, what: str, reason: Reason) -> None:
        for flag, sign, side in ((f"min_{figure}", 1, "below"), (f"max_{figure}", -1, "above")):
            if (limit := getattr(settings, flag)) is not None:
                drop(np.isnan(values), reason, f"no rollout has a number for the {what}")
                detail = f"the {what} is {side} --{flag}"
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
    bound(stats.mean, "mean", f"mean of {name}", Reason.MEAN_OUT_OF_RANGE)
    if settings.bounds_pass_rate:
        rates = groups.stats(verdicts.passed(batch)).mean
        bound(rates, "pass_rate", "pass rate", Reason.PASS_RATE_OUT_OF_RANGE)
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


def check_metric_was_seen(statistics: Statistics) -> None:
    if statistics[WITHOUT_METRIC] and not statistics[WITH_METRIC]:
        raise UserError(
            f"no rollout has a number for the filter's metric, {min(statistics[METRIC])!r}. "
            "--filter_metric takes a reward's name, an entry that a reward returns, or a column"
        )


def filter_warnings(statistics: Statistics) -> Iterator[str]:
    yield from passing.pass_warnings(statistics)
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
