"""What the rollouts of each training step were like."""

from collections import Counter
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from rollsift.data import columns, group_facts, keys, verdicts
from rollsift.data.deferred import response_hashes
from rollsift.data.segments import Stats
from rollsift.data.statistics import Statistic, Statistics
from rollsift.groups import passing
from rollsift.report.exact_sums import exact_sums, mean_of
from rollsift.report.lengths import lengths_by_unit
from rollsift.report.scored import Scored
from rollsift.report.solved import record_progress

_MOST_STEPS = 256  # beyond it, neighbouring steps are taken together
REWARD = "reward"
PASS_RATE, UNIFORM, CUT_OFF, REPEATED = _SHARES = ("pass_rate", "uniform", "cut_off", "repeated")
TOKENS, BYTES = UNITS = ("tokens", "bytes")
OF_GROUPS, SQUARED = " of groups", " of groups, squared"  # follow a name; they tell noise apart
_NO_STEP = -(2**60)


@dataclass(frozen=True)
class BySteps:
    """For each series and each span of 2**`shift` steps, how many values it has and their sum."""

    shift: int = 0
    counts: dict[str, Counter[int]] = field(default_factory=dict)
    sums: dict[str, Counter[int]] = field(default_factory=dict)

    def __add__(self, other: "BySteps") -> "BySteps":
        least = max(self.shift, other.shift)
        spans = [
            span >> (least - each.shift)
            for each in (self, other)
            for span in each.counts.get(REWARD, ())
        ]
        total = BySteps(least + _shift_for(np.array(spans, np.int64)))
        for each in (self, other):
            by = total.shift - each.shift
            for into, part in ((total.counts, each.counts), (total.sums, each.sums)):
                for name, values in part.items():
                    sums = into.setdefault(name, Counter())
                    for span, value in values.items():
                        sums[span >> by] += value
        return total

    def spans(self) -> list[int]:
        return sorted(self.counts.get(REWARD, ()))

    def firsts(self) -> list[int]:
        """The step at which each span begins."""
        return [span << self.shift for span in self.spans()]

    def sizes(self, name: str) -> np.ndarray:
        return np.array([self.counts.get(name, Counter())[span] for span in self.spans()])

    def means(self, name: str) -> np.ndarray:
        """A series' mean in each span, or NaN where it has no value."""
        each = zip(self.spans(), self.sizes(name).tolist(), strict=True)
        return np.array([mean_of(self.sums[name][s], n) if n else np.nan for s, n in each])


BY_STEPS = Statistic("sums by step", BySteps)


def record_steps(statistics: Statistics, scored: Scored) -> None:
    batch = scored.batch
    if not group_facts.has_steps(batch.schema):
        return
    steps = group_facts.steps_of(batch, np.arange(batch.num_rows))
    if steps.null_count == len(steps):
        return
    numbers = steps.fill_null(_NO_STEP).to_numpy()
    firsts, group = _groups_by_step(scored, numbers)
    numbers, known = numbers[firsts], numbers[firsts] != _NO_STEP
    found = BySteps(_shift_for(numbers[known]))
    spans, span_of = np.unique(numbers >> found.shift, return_inverse=True)

    def add(name: str, values: np.ndarray, of: np.ndarray | slice = group) -> None:
        if (usable := known[of] & np.isfinite(values)).any():
            cells = span_of[of][usable]
            sums = exact_sums(values[usable].astype(np.float64), cells)
            counts = enumerate(np.bincount(cells).tolist())
            found.counts[name] = Counter({int(spans[at]): count for at, count in counts if count})
            found.sums[name] = Counter({int(spans[at]): total for at, total in sums.items()})

    sizes = lengths_by_unit(scored)
    for name, values in {REWARD: scored.reward, **sizes}.items():
        stats = Stats(values, group, len(firsts))
        add(name, values)
        add(name + OF_GROUPS, stats.mean, slice(None))
        add(name + SQUARED, stats.mean**2, slice(None))
        if name == REWARD:
            add(UNIFORM, np.where(stats.size > 1, stats.min == stats.max, np.nan), slice(None))
    for name, values in scored.rewards.items() if len(scored.rewards) > 1 else ():
        add(columns.reward_column(name), values)
    add(PASS_RATE, passed := verdicts.passed(batch))
    add(CUT_OFF, passing.cut_off(batch))
    add(REPEATED, _repeated(scored, sizes, group))
    statistics.add(BY_STEPS, found)
    rates = Stats(passed, group, len(firsts)).mean
    judged = known & ~np.isnan(rates)
    record_progress(statistics, batch, firsts[judged], 2 * numbers[judged] + (rates[judged] > 0))


def _groups_by_step(scored: Scored, steps: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each group's first row and each row's group, with those of --group_by parted by step."""
    starts, of_row = scored.groups.starts, scored.groups.of_row
    if np.array_equal(steps, steps[starts][of_row]):
        return starts, of_row
    ranks = np.unique(steps, return_inverse=True)[1]
    return np.unique(of_row * len(steps) + ranks, return_index=True, return_inverse=True)[1:]


def series_of(statistics: Statistics) -> dict[str, Any]:
    """The means by step, as statistics.json has them. Empty without two steps to compare."""
    found = statistics[BY_STEPS]
    if len(found.spans()) < 2:
        return {}
    own = sorted(name for name in found.counts if name.startswith(columns.reward_column("")))
    names = [n for n in (REWARD, *own, *_SHARES, *UNITS) if n in found.counts]
    return {
        "step": found.firsts(),
        "steps_in_each": 1 << found.shift,
        "rollouts": found.sizes(REWARD).tolist(),
        "means": {
            name: [None if np.isnan(mean) else float(f"{mean:.5g}") for mean in found.means(name)]
            for name in names
            if name != PASS_RATE or passing.has_pass_rate(statistics)
        },
    }


def _shift_for(steps: np.ndarray) -> int:
    distinct, shift = np.unique(steps), 0
    while len(distinct) > _MOST_STEPS:
        distinct, shift = np.unique(distinct >> 1), shift + 1
    return shift


def _repeated(scored: Scored, sizes: dict[str, np.ndarray], group: np.ndarray) -> np.ndarray:
    """Whether a response is the very same as an earlier one of its group."""
    if not sizes:  # two paths differ, whatever the pictures
        return np.full(scored.batch.num_rows, np.nan)
    cell = group << 32 | np.nan_to_num(np.fmax.reduce(list(sizes.values()))).astype(np.int64)
    order = scored.groups.order_by(cell)
    ties = cell[order][1:] == cell[order][:-1]
    rows = np.sort(order[np.append(ties, False) | np.append(False, ties)])  # few need a hash
    hashes = response_hashes(scored.batch.take(rows)) + group[rows].astype(np.uint64)
    repeated = np.zeros(len(cell), bool)
    repeated[rows] = keys.earlier_equals(hashes) > 0
    return repeated
