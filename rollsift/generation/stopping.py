"""Decides when the filters' verdict on a group is settled, and counts what stopping there saves."""

from dataclasses import dataclass
from enum import Enum, auto
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from rollsift.data import fields
from rollsift.data.columns import PAST_PASS_RATE, PAST_ROLLOUTS
from rollsift.data.numeric import as_floats
from rollsift.data.statistics import Statistic, Statistics
from rollsift.data.verdicts import PRIOR_COUNT
from rollsift.groups.metrics import reaches
from rollsift.settings.flags import check
from rollsift.settings.groups import FilterSettings

_MOST_PAST = 8  # rollouts that the past may count for, since the policy has changed
_FEWEST = 2  # the filter does not judge a group of one
_MILLIONTHS = 10**6  # chances are added as integers, so that their order changes no bit

_FIRST_WAVE = Statistic[set[int]]("rollouts in a first wave", set)
_SAVED = Statistic[dict[str, int]]("what stopping early saved", dict)


class Spread(Enum):
    """How far a group's metric has varied."""

    NONE = auto()
    TOO_LITTLE = auto()  # to be sure of the filter
    ENOUGH = auto()  # whatever follows


class Tally(NamedTuple):
    """All that the rule knows of a prompt."""

    made: int = 0
    judged: int = 0  # those that passed or failed
    passed: int = 0
    spread: Spread = Spread.NONE
    is_answered: bool = True  # not all were cut off
    past: tuple[float, float] = (0, 0)  # passes and failures that are added to the prior


@dataclass(frozen=True)
class StoppingRule:
    """Where a prompt's generating stops. That follows from its own tally alone.

    A group stops only where the filter gives its rollouts so far the verdict that is expected of
    the whole group, so the filter needs to know nothing of this.
    """

    filters: FilterSettings
    size: int  # of a whole group
    risk: float
    completes: bool  # the groups that will be kept

    def check_can_stop(self) -> None:
        filters = self.filters
        check(
            filters.bounds_pass_rate or not filters.keep_uniform,
            "--early_stop has no verdict to settle: with --keep_uniform it needs --min_pass_rate "
            "or --max_pass_rate",
        )
        if self.completes:
            why = "a group that will be kept is completed here, and "
        elif not self._may_keep:
            why = "any further score may move a group's mean, and "
        else:
            why = ""
        check(
            self.wave_after(Tally()) < self.size,
            f"--early_stop {self.risk:g} could stop no group before its {self.size} rollouts: "
            f"{why}no shorter one is sure enough to be dropped. Raise it or --num_generations, "
            "or give --min_pass_rate or --max_pass_rate",
        )

    def first_wave(self, schema: pa.Schema) -> int:
        """Returns how many rollouts each of these prompts gets, whatever their scores."""
        has_past = self.risk and fields.find(schema, PAST_PASS_RATE)
        return _FEWEST if has_past else self.wave_after(Tally())

    def wave_after(self, tally: Tally) -> int:
        """Returns the fewest further rollouts that could settle the verdict, so none is wasted."""
        return _wave_after(self, tally)

    def doubt(self, tally: Tally) -> float | None:
        """Returns the chance of another verdict if the group stops here. None if it must go on."""
        return _doubt(self, tally)

    def spread_of(self, metric: np.ndarray, left: int) -> Spread:
        """Returns the spread of a group's values, to which `left` more may come."""
        if self.filters.keep_uniform:
            return Spread.ENOUGH
        if len(metric) < _FEWEST:
            return Spread.TOO_LITTLE
        if metric.min() == metric.max():
            return Spread.NONE
        least_std = metric.std() * np.sqrt(len(metric) / (len(metric) + left))
        return Spread.ENOUGH if reaches(least_std, self.filters.min_std or 0) else Spread.TOO_LITTLE

    @property
    def _may_keep(self) -> bool:
        return not self.completes and self.filters.min_mean is self.filters.max_mean is None


@lru_cache(1 << 16)
def _wave_after(rule: StoppingRule, tally: Tally) -> int:
    left = rule.size - tally.made
    for more in range(1, left):
        for passes in range(more + 1) if rule._may_keep else (0, more):
            made, judged, passed = tally.made + more, tally.judged + more, tally.passed + passes
            is_alike = passed in (0, judged) and not rule.filters.keep_uniform
            may_be_uniform = is_alike and tally.spread != Spread.ENOUGH
            for spread in (Spread.ENOUGH, *[Spread.NONE] * may_be_uniform):
                if _doubt(rule, Tally(made, judged, passed, spread, True, tally.past)) is not None:
                    return more
    return left


@lru_cache(1 << 16)
def _doubt(rule: StoppingRule, tally: Tally) -> float | None:
    made, judged, passed, spread, is_answered, past = tally
    if made < _FEWEST or not judged:
        return None
    filters, left = rule.filters, rule.size - made
    most = 1 if filters.max_pass_rate is None else filters.max_pass_rate
    # For each number of further passes, and last for now. A failed reward gives a rate in between.
    rates = np.append((passed + np.arange(left + 1)) / (judged + left), passed / judged)
    too_low, too_high = ~reaches(rates, filters.min_pass_rate or 0), ~reaches(-rates, -most)
    if too_low.all() or too_high.all():
        return 0.0
    outside = too_low | too_high
    chances = _beta_binomial(left, past[0] + passed, past[1] + judged - passed)
    to_end_outside = float(chances[outside[:-1]].sum())
    if spread == Spread.NONE:
        doubt = 1 - max(to_end_outside, float(chances[-1 if passed else 0]))
    elif outside[-1] or not is_answered:
        doubt = 1 - to_end_outside
    elif spread == Spread.ENOUGH and rule._may_keep:
        if not outside.any():
            return 0.0
        doubt = to_end_outside
    else:
        return None
    return doubt if (doubt := max(doubt, 0.0)) < rule.risk else None


def _beta_binomial(count: int, passes: float, failures: float) -> np.ndarray:
    """Returns the chance of each number of passes among `count` more rollouts."""
    k = np.arange(count)
    steps = (count - k) / (k + 1) * (PRIOR_COUNT + passes + k)
    logs = np.append(0, np.log(steps / (PRIOR_COUNT + failures + count - k - 1)).cumsum())
    weights = np.exp(logs - logs.max())
    return weights / weights.sum()


def pasts_of(prompts: pa.RecordBatch) -> list[tuple[float, float]]:
    """Returns the passes and the failures that each prompt's history counts for."""
    found = (fields.lookup(prompts, name) for name in (PAST_PASS_RATE, PAST_ROLLOUTS))
    rate, count = (np.full(len(prompts), np.nan) if v is None else as_floats(v) for v in found)
    is_known = (rate >= 0) & (rate <= 1) & (count > 0)
    rate, weight = np.where(is_known, rate, 0), np.where(is_known, count.clip(0, _MOST_PAST), 0)
    return list(zip((weight * rate).tolist(), (weight * (1 - rate)).tolist(), strict=True))


def record_first_wave(statistics: Statistics, rollouts: int) -> None:
    statistics.add(_FIRST_WAVE, {rollouts})


def record_stop(statistics: Statistics, rollouts: int, tokens: int, doubt: float) -> None:
    """Notes a group that stopped, with what it did not generate."""
    saved = {"groups": 1, "rollouts": rollouts, "tokens": tokens}
    statistics.add(_SAVED, saved | {"doubt": round(doubt * _MILLIONTHS)})


def describe_stopping(statistics: Statistics) -> dict[str, Any] | None:
    """Returns the manifest's `early_stop`."""
    if not statistics[_FIRST_WAVE]:
        return None
    saved = statistics[_SAVED]
    return {
        "groups": saved.get("groups", 0),
        "rollouts_saved": saved.get("rollouts", 0),
        "tokens_saved": saved.get("tokens", 0),
        "expected_to_differ": saved.get("doubt", 0) / _MILLIONTHS,
        "first_wave": min(statistics[_FIRST_WAVE]),
    }
