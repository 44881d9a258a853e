"""Tells from the figures by step that training went wrong, and where."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from rollsift.report import steps
from rollsift.report.lengths import UNITS
from rollsift.report.markup import share
from rollsift.report.steps import BySteps, by_steps
from rollsift.report.tables import Tables, once

_WINDOW = 3  # steps whose mean is a level
_SURE = 4  # standard errors, since hundreds of steps are compared
_GROWTH, _LEAST_FALL = 1.5, 0.05


class Alarm(NamedTuple):
    """A warning, and the step to look at."""

    step: int
    text: str


class _Levels:
    """A series' means, and how far they stray by the draw of prompts alone."""

    def __init__(self, found: BySteps, name: str) -> None:
        self.means, self._groups = found.means[name], found.sizes[name + steps.OF_GROUPS]
        within = found.means[name + steps.SQUARED] - found.means[name + steps.OF_GROUPS] ** 2
        free = np.maximum(self._groups - 1, 0).sum()
        # With one group to a step, the steps' own differences are all that shows the noise.
        between = np.nansum(np.diff(self.means) ** 2) / (2 * len(self.means))
        self._variance = max(0, np.nansum(within * self._groups) / free) if free else between

    def at(self, part: slice) -> float:
        return float(np.nansum((self.means * self._groups)[part]) / self._groups[part].sum())

    def noise(self, *parts: slice) -> float:
        return float(np.sqrt(self._variance * sum(1 / self._groups[p].sum() for p in parts)))


@once
def alarms(tables: Tables) -> list[Alarm]:
    if not (found := by_steps(tables)).firsts:
        return []
    with np.errstate(all="ignore"):
        floor = tables.histograms[steps.REWARD].quantile(0.02)
        raised = [*_collapse(found, floor), *_sameness(found), *_growth(found)]
    rough = f" Steps were taken {1 << found.shift:,} at a time." * bool(found.shift)
    return [Alarm(step, text + rough) for step, text in raised]


def _collapse(found: BySteps, floor: float) -> Iterator[Alarm]:
    """The first step at which the reward has lost half its height above the lowest rewards."""
    reward, firsts, best = _Levels(found, steps.REWARD), found.firsts, slice(0, 1)
    for at in range(1, len(firsts)):
        recent = slice(max(0, at - _WINDOW), at)
        best = recent if at <= _WINDOW else max(best, recent, key=reward.at)
        high = reward.at(best)
        least = max((high - floor) / 2, _SURE * reward.noise(best, slice(at, at + 1)), 1e-9)
        if high - reward.means[at] > max(least, _LEAST_FALL * abs(high)):
            later = f" At the last step, {firsts[-1]}, it is {reward.means[-1]:.3g}."
            said = f"The reward collapses at step {firsts[at]}: its mean falls from {high:.3g} to "
            said += f"{reward.means[at]:.3g}.{later * (at < len(firsts) - 1)}"
            yield Alarm(firsts[at], said)
            return


def _sameness(found: BySteps) -> Iterator[Alarm]:
    if steps.REPEATED not in found.means:
        return
    same, enough = found.means[steps.REPEATED], found.sizes[steps.REPEATED] >= 16
    for at in np.flatnonzero((same >= 0.5) & (same[0] < 0.1) & enough & enough[0])[:1]:
        step = found.firsts[at]
        said = f"The responses collapse at step {step}: {share(same[at])} are the same as another "
        yield Alarm(step, f"{said}of their group, against {share(same[0])} at first.")


def _growth(found: BySteps) -> Iterator[Alarm]:
    if not (units := [unit for unit in UNITS if unit in found.sizes]):
        return
    unit = max(units, key=lambda name: found.sizes[name].sum())
    length, reward, firsts = _Levels(found, unit), _Levels(found, steps.REWARD), found.firsts
    width = min(_WINDOW, max(1, len(firsts) // 4))
    end = slice(len(firsts) - width, None)
    earlier = [
        part
        for part in (slice(at, at + width) for at in range(len(firsts) - 2 * width + 1))
        if length.at(end) - length.at(part)
        > max((_GROWTH - 1) * length.at(part), _SURE * length.noise(part, end))
        and reward.at(end) - reward.at(part) <= 2 * reward.noise(part, end)
    ]
    if earlier:
        shortest = min(map(length.at, earlier))
        part = [each for each in earlier if length.at(each) <= 1.1 * shortest][-1]
        at = 1 + np.flatnonzero(length.means[:-1] <= 1.2 * length.at(part))[-1]
        step, end = firsts[at], slice(max(at, end.start), None)  # the figures are of that step on
        yield Alarm(
            step,
            f"From step {step} on, responses grow and the reward does not: their mean goes from "
            f"{length.at(part):,.0f} to {length.at(end):,.0f} {unit}, and the reward's from "
            f"{reward.at(part):.3g} to {reward.at(end):.3g}.",
        )
