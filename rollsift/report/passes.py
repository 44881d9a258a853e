"""How many rollouts of each group pass, and pass@k, for the run and for each data source."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
import pyarrow as pa

from rollsift.data import columns, verdicts
from rollsift.data.by_source import BySource, rank_sources
from rollsift.data.histogram import Histogram
from rollsift.data.segments import Groups
from rollsift.data.statistics import Statistic, Statistics
from rollsift.groups import pass_scores, passing
from rollsift.report.finished_run import FinishedRun

MOST_SOURCES = 200
DECIDED = ""  # stands for the run's own verdicts, among the measures' names
_KS = np.array([1, 2, 3, 4, 5, 6, 8, 10, 12, 16, 32, 64, 128, 256, 512, 1024])
_ONE = 1 << 30  # chances are added as integers, so that their order changes nothing

# The parts of a row of sums over groups.
_BANDS = slice(0, 4)  # groups in which none, up to half, more than half, and all pass
_LARGE_ENOUGH = slice(4, 4 + len(_KS))
_CHANCES = slice(4 + len(_KS), 4 + 2 * len(_KS))


@dataclass(frozen=True, eq=False)
class Passes:
    """The groups' pass rates by one measure, and the scores behind them."""

    scores: Histogram
    rates: Histogram
    whole: np.ndarray
    by_source: BySource[np.ndarray]

    def __add__(self, other: "Passes") -> "Passes":
        return Passes(*(part + getattr(other, name) for name, part in vars(self).items()))


PASSES = Statistic[dict[str, Passes]]("passes of each measure", dict)
MEASURES = Statistic[dict[str, Histogram]]("values of each measure", dict)


def passes_by_measure(run: FinishedRun) -> dict[str, Passes]:
    """Returns the measures that have a pass rate: the one that decides, the rewards, the others."""
    passes, name = run.statistics[PASSES], passing.pass_metric(run.statistics)
    found = {name: passes[DECIDED]} if name and DECIDED in passes else {}
    for key in filter(passes.__contains__, [*run.manifest["rewards"], *sorted(passes)]):
        if key != DECIDED and pass_scores.has_pass_rate(passes[key].scores):
            found.setdefault(key, passes[key])
    return {key: each for key, each in found.items() if each.whole.any()}


def bands_of(sums: np.ndarray) -> list[int]:
    return sums[_BANDS].tolist()


def pass_at(sums: np.ndarray) -> dict[int, float]:
    """For each k that at least half of the groups reach, the mean over those groups."""
    reached = zip(_KS.tolist(), sums[_LARGE_ENOUGH].tolist(), sums[_CHANCES].tolist(), strict=True)
    groups = sums[_BANDS].sum()
    return {k: total / count / _ONE for k, count, total in reached if count and 2 * count >= groups}


def record_passes(
    statistics: Statistics, batch: pa.RecordBatch, measures: Mapping[str, np.ndarray]
) -> None:
    starts, failed = Groups(batch).starts, passing.failed(batch) | verdicts.in_cut_off_group(batch)
    sources = columns.optional(batch, columns.DATA_SOURCE).take(starts)
    ranks, distinct = rank_sources(sources)
    names = distinct[:MOST_SOURCES].to_pylist()
    ranks = np.minimum(ranks, len(names))
    for name, values in measures.items():
        scores = passing.only_earned(values, failed)
        sizes = np.add.reduceat(~np.isnan(scores), starts, dtype=np.int64)
        passed = np.add.reduceat(pass_scores.passes(scores), starts, dtype=np.int64)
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
            Histogram.of(scores),
            Histogram.of(passed[judged] / sizes[judged]),
            sums.sum(axis=0),
            BySource(MOST_SOURCES, each),
        )
        statistics.add(PASSES, {name: passes})


@lru_cache(4096)
def _sums(size: int, passed: int) -> np.ndarray:
    band = 3 if passed == size else (passed > 0) + (2 * passed > size)
    drawn = np.arange(min(size, _KS[-1]))
    all_fail = np.cumprod(np.maximum(size - passed - drawn, 0) / (size - drawn))
    large_enough = size >= _KS
    chances = np.round((1 - all_fail[np.minimum(_KS, size) - 1]) * _ONE) * large_enough
    return np.concatenate([np.arange(4) == band, large_enough, chances]).astype(np.int64)
