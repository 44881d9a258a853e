"""Notices a metric that has one scale for some groups and another for others."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from rollsift.data import columns
from rollsift.data.by_source import BySource, rank_sources
from rollsift.data.segments import Groups, Stats
from rollsift.data.statistics import Statistic, Statistics

_MOST_SOURCES = 200


@dataclass(frozen=True)
class _Scale:
    """The lowest and the highest value of a metric."""

    low: float
    high: float

    def __add__(self, other: "_Scale") -> "_Scale":
        return _Scale(min(self.low, other.low), max(self.high, other.high))


_SCALES = Statistic("scales of the metric", lambda: BySource[_Scale](_MOST_SOURCES, {}))
_WRONG = Statistic[set[tuple[bool, bool]]]("whether groups have a 0, and a -1", set)


def record_scales(
    statistics: Statistics, batch: pa.RecordBatch, groups: Groups, scores: np.ndarray
) -> None:
    ranks, sources = rank_sources(columns.optional(batch, columns.DATA_SOURCE))
    stats = Stats(scores, ranks, len(sources))
    each = zip(sources[:_MOST_SOURCES].to_pylist(), stats.min, stats.max, strict=False)
    scales = {name: _Scale(low, high) for name, low, high in each if low <= high}
    statistics.add(_SCALES, BySource(_MOST_SOURCES, scales))
    has = (np.bincount(groups.of_row, scores == wrong, len(groups)) > 0 for wrong in (0, -1))
    statistics.add(_WRONG, set(zip(*(mask.tolist() for mask in has), strict=True)))


def mixed_scales(statistics: Statistics) -> str | None:
    """Describes the metric's two scales in words, or returns None if it has only one."""
    # A model's scores have no scale that their ends would show.
    spans = sorted(
        (scale.high - scale.low, f"from {scale.low:g} to {scale.high:g} in {name}")
        for name, scale in statistics[_SCALES].figures.items()
        if name and scale.low < scale.high and not scale.low % 1 and not scale.high % 1
    )
    if spans and spans[-1][0] >= 2 * spans[0][0]:
        return f"it runs {spans[0][1]}, and {spans[-1][1]}"
    # A trainer's dump names no source.
    if statistics[_WRONG] - {(False, False)} == {(True, False), (False, True)}:
        return "a wrong answer has 0 in some groups, and -1 in others"
    return None
