"""Finds where a series by step changes by more than the draw of its prompts would change it.

A run has thousands of pairs of steps, and a step may have only a few groups. So the chance of a
gap is bounded by Bennett's inequality, which also holds for rare outliers, and is multiplied by
the number of comparisons. `benchmarks/false_alarms.py` measures what is left.
"""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

_SURE = 3.5  # the log of the odds against chance, beyond the number of comparisons
_LEVEL = 3  # steps, at least, whose mean is the level that a series falls from
_LEAST_BASE = 0.1  # the share that counts as usual, even where none was seen
Span = tuple[Any, Any]  # the place of a first step and of the one after the last, or arrays of both


class Series:
    """The means of a run's groups, summed so that any span of steps is quick to ask about.

    Args:
        groups: how many each step has.
        means: of the groups' means at each step.
        squares: the means of their squares.
        reach: how far one group can lie from the others.
    """

    def __init__(
        self, groups: np.ndarray, means: np.ndarray, squares: np.ndarray, reach: float
    ) -> None:
        self.steps, self._reach = len(groups), max(reach, 1e-12)
        terms = np.nan_to_num([groups, groups * means, groups * squares])
        self._sums = np.pad(terms.cumsum(axis=1), ((0, 0), (1, 0)))
        self._groups, self._totals = terms[:2]
        within, free = np.nansum((squares - means**2) * groups), np.maximum(groups - 1, 0).sum()
        # With one group to a step, the steps' own differences are all that shows the noise.
        gaps = np.diff(means[groups > 0])
        self._variance = within / free if free else (gaps**2).sum() / (2 * len(gaps) + 2)

    def _over(self, span: Span) -> tuple[Any, Any, Any]:
        """Returns the number of groups, their mean and their variance."""
        groups, total, squares = (sums[span[1]] - sums[span[0]] for sums in self._sums)
        return groups, total / groups, squares / groups - (total / groups) ** 2

    def mean(self, span: Span) -> Any:
        return self._over(span)[1]

    def _spread(self, one: Span, other: Span) -> tuple[Any, Any]:
        """Returns a group's variance, and the number of groups that a gap's noise is worth."""
        (a, _, first), (b, _, second) = self._over(one), self._over(other)
        variance = np.fmax(np.fmin(first, second), max(self._variance, 1e-9 * self._reach**2))
        return np.fmax(variance, (first + second) / 2), a * b / (a + b)

    def noise(self, one: Span, other: Span) -> Any:
        """Returns the standard error of the gap between two spans."""
        return np.sqrt(np.divide(*self._spread(one, other)))

    def evidence(self, one: Span, other: Span) -> Any:
        """Returns minus the log of a bound on the chance of the gap between two spans."""
        variance, groups = self._spread(one, other)
        ratio = abs(self.mean(one) - self.mean(other)) * self._reach / variance
        return groups * variance / self._reach**2 * ((1 + ratio) * np.log1p(ratio) - ratio)

    def onset(self, span: Span, level: float) -> int:
        """Returns the step from which the rest of a span lies furthest below a level."""
        part = slice(*span)
        below = level * self._groups[part] - self._totals[part]
        return int(span[1] - 1 - below[::-1].cumsum().argmax())


def enough(comparisons: float) -> float:
    """Returns the evidence that one of so many comparisons needs."""
    return _SURE + math.log(max(1, comparisons))


class Falls(NamedTuple):
    """Spans that lie below the best earlier one beyond chance. Each field has arrays."""

    before: Span
    after: Span

    def at(self, index: int) -> tuple[Span, Span]:
        before, after = ((int(ends[0][index]), int(ends[1][index])) for ends in self)
        return before, after


def falls(series: Series) -> Iterator[Falls]:
    """Yields those of single steps, then of two in a row, of four, and so on."""
    width = 1
    while 2 * width <= series.steps:
        starts = np.arange(width, series.steps - width + 1)
        firsts = np.maximum(starts - max(_LEVEL, width), 0)
        levels = np.nan_to_num(series.mean((firsts, starts)), nan=-np.inf)
        # The first steps are a level only until there are enough of them.
        ranked = np.where(starts < _LEVEL, -np.inf, levels)
        is_best = ranked >= np.maximum.accumulate(ranked)
        best = np.maximum.accumulate(is_best * np.arange(len(starts)))
        before, after = (firsts[best], starts[best]), (starts, starts + width)
        evidence = series.evidence(before, after)
        fell = series.mean(after) < series.mean(before)
        # Pairs that share a span are not independent, so they count for less than their number.
        if (fell := fell & (evidence >= enough((series.steps / width) ** 1.5 / 8))).any():
            yield Falls((before[0][fell], before[1][fell]), (after[0][fell], after[1][fell]))
        width *= 2


class Surge(NamedTuple):
    """The steps in which a share is high, its value there, and that before them if any are."""

    first: int
    last: int
    share: float
    before: float | None


def surge(trials: np.ndarray, hits: np.ndarray, least: float) -> Surge | None:
    """Returns the span in which the hits most exceed the share `least`, if beyond chance."""
    excess = np.append(0, (hits - 0.9 * least * trials).cumsum())
    end = int((excess - np.minimum.accumulate(excess)).argmax())
    if not end:
        return None
    start = end - 1 - int(excess[:end][::-1].argmin())
    count, earlier = trials[start:end].sum(), trials[:start].sum()
    share, before = hits[start:end].sum() / count, hits[:start].sum() / earlier if earlier else None
    usual = max(_LEAST_BASE, (hits[:start].sum() + 1) / (earlier + 2) if earlier else 0)
    if share < least or share <= usual:
        return None
    # Chernoff's bound on the chance of so many hits at the usual share.
    pairs = ((share, usual), (1 - share, 1 - usual))
    evidence = count * sum(seen * math.log(seen / due) for seen, due in pairs if seen > 0)
    return Surge(start, end - 1, share, before) if evidence >= enough(len(trials)) else None
