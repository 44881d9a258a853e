"""How many rollouts of each group pass, and pass@k, for the run and for each data source."""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from rollsift.data import columns
from rollsift.data.by_source import BySource, rank_sources
from rollsift.data.histogram import Histogram
from rollsift.data.statistics import Statistic, Statistics
from rollsift.report.finished_run import FinishedRun
from rollsift.report.scored import Scored

MOST_SOURCES, MOST_LEVELS = 200, 12
KS = np.array([1, 2, 3, 4, 5, 6, 8, 10, 12, 16, 32, 64, 128, 256, 512, 1024])
_ONE = 1 << 30  # chances are added as integers, so that their order changes nothing

# The parts of a row of sums over groups.
_BANDS = slice(0, 4)  # groups in which none, up to half, more than half, and all pass
_LARGE_ENOUGH = slice(4, 4 + len(KS))
_CHANCES = slice(4 + len(KS), 4 + 2 * len(KS))


@dataclass(frozen=True, eq=False)
class Passes:
    """A rollout passes with full marks: 1, or the highest score seen if that is higher."""

    full_marks: float
    rates: Histogram
    whole: np.ndarray
    by_source: BySource[np.ndarray]

    def __add__(self, other: "Passes") -> "Passes":
        marks = max(self.full_marks, other.full_marks)
        a, b = (p if p.full_marks == marks else p._failed() for p in (self, other))
        return Passes(marks, a.rates + b.rates, a.whole + b.whole, a.by_source + b.by_source)

    def _failed(self) -> "Passes":
        """The same groups, once a higher score has been seen elsewhere."""

        def fail(sums: np.ndarray) -> np.ndarray:
            none = np.zeros_like(sums)
            none[0], none[_LARGE_ENOUGH] = sums[_BANDS].sum(), sums[_LARGE_ENOUGH]
            return none

        rates = self.rates
        if rates.total:
            rates = Histogram(np.zeros(1, np.int64), np.array([rates.total]), 0, 0.0, 0.0)
        each = {name: fail(sums) for name, sums in self.by_source.figures.items()}
        return Passes(self.full_marks, rates, fail(self.whole), BySource(MOST_SOURCES, each))


PASSES = Statistic[dict[str, Passes]]("passes of each measure", dict)
MEASURES = Statistic[dict[str, Histogram]]("values of each measure", dict)


def verdicts(run: FinishedRun) -> dict[str, Passes]:
    """The measures on which full marks mean something: not a reward model's highest score."""
    found = {}
    passes = dict(sorted(run.statistics[PASSES].items()))
    order = [key for key in dict.fromkeys([*run.manifest["rewards"], *passes]) if key in passes]
    for key in order:
        values = run.statistics[MEASURES][key]
        levels = set(values.distinct(MOST_LEVELS) or ())
        # Levels must recur, because a handful of rollouts has few values whatever the reward.
        graded = 0 < 2 * len(levels) < values.total and (values.max > 1 or levels & {-1, 0})
        if values.max == 1 or graded or (levels and levels <= {-1, 0}):
            found[key] = passes[key]
    return found


def bands_of(sums: np.ndarray) -> list[int]:
    return sums[_BANDS].tolist()


def pass_at(sums: np.ndarray) -> dict[int, float]:
    """For each k that at least half of the groups reach, the mean over those groups."""
    reached = zip(KS.tolist(), sums[_LARGE_ENOUGH].tolist(), sums[_CHANCES].tolist(), strict=True)
    groups = sums[_BANDS].sum()
    return {k: total / count / _ONE for k, count, total in reached if count and 2 * count >= groups}


def record_passes(statistics: Statistics, scored: Scored) -> None:
    starts = scored.groups.starts
    sources = columns.optional(scored.batch, columns.DATA_SOURCE).take(starts)
    ranks, distinct = rank_sources(sources)
    names = distinct[:MOST_SOURCES].to_pylist()
    ranks = np.minimum(ranks, len(names))
    for name, values in scored.measures.items():
        same = np.array_equal(values, scored.reward)
        statistics.add(MEASURES, {name: scored.histogram if same else Histogram.of(values)})
        sizes, known = scored.groups.sizes, np.isfinite(values)
        if not known.all():
            sizes = np.add.reduceat(known, starts, dtype=np.int64)
            values = np.where(known, values, -np.inf)
        marks = max(1.0, float(values.max()))
        passed = np.add.reduceat(values == marks, starts, dtype=np.int64)
        judged = sizes > 0
        # Groups with the same size, passes and source have the same sums.
        base = int(sizes.max()) + 1
        cells, counts = np.unique(
            ((sizes * base + passed) * (len(names) + 1) + ranks)[judged], return_counts=True
        )
        outcomes, source = np.divmod(cells, len(names) + 1)
        rows = np.array([_sums(*divmod(outcome, base)) for outcome in outcomes.tolist()], int)
        sums = np.zeros((len(names) + 1, _CHANCES.stop), np.int64)
        np.add.at(sums, source, rows.reshape(-1, _CHANCES.stop) * counts[:, None])
        each = dict(zip(names, sums, strict=False))
        passes = Passes(
            marks,
            Histogram.of(passed[judged] / sizes[judged]),
            sums.sum(axis=0),
            BySource(MOST_SOURCES, each),
        )
        statistics.add(PASSES, {name: passes})


@lru_cache(4096)
def _sums(size: int, passed: int) -> np.ndarray:
    band = 3 if passed == size else (passed > 0) + (2 * passed > size)
    drawn = np.arange(min(size, KS[-1]))
    all_fail = np.cumprod(np.maximum(size - passed - drawn, 0) / (size - drawn))
    large_enough = size >= KS
    chances = np.round((1 - all_fail[np.minimum(KS, size) - 1]) * _ONE) * large_enough
    return np.concatenate([np.arange(4) == band, large_enough, chances]).astype(np.int64)
