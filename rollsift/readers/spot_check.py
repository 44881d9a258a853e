"""Calls the functions of --set on random records from all over a source.

A reader meets rows in their order, so its own failures say nothing of the rest of the input.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from rollsift.curation.derivation import Call
from rollsift.readers.ranges import FileRange, placed_in, with_functions
from rollsift.readers.shaping import shape
from rollsift.settings.read import FunctionCall

_RANGES = 32  # that are read, at most
_ROUNDS = (32, 64, 128, 256)  # records, counted from the first


class _Drawn(NamedTuple):
    """Records of one block, each with its random number. The least numbers are the sample."""

    part: FileRange
    records: pa.RecordBatch
    draws: np.ndarray

    def between(self, low: float, high: float) -> "_Drawn":
        is_within = (low < self.draws) & (self.draws <= high)
        return _Drawn(self.part, self.records.filter(is_within), self.draws[is_within])


class SpotCheck:
    """Holds a few of a function's ranges, from all over them, and how many each stands for."""

    def __init__(self, ranges: Sequence[FileRange], function: FunctionCall) -> None:
        ranges = [part for part in ranges if part.layout.derivation.calls(function)]
        self._is_whole = len(ranges) <= _RANGES
        self._weighted = [(part, 1.0) for part in ranges]
        if not self._is_whole:
            sizes = np.array([max(1, part.unpacked_size) for part in ranges])
            step = sizes.sum() / _RANGES
            # Even steps could meet the same one of each checkpoint's files every time.
            places = (np.arange(_RANGES) + np.random.default_rng(0).random(_RANGES)) * step
            met = np.unique(sizes.cumsum().searchsorted(places))
            self._weighted = [(ranges[at], max(1.0, step / sizes[at])) for at in met]

    def __call__(self, call: Call) -> Iterator[int]:
        """Calls on ever more records, and yields how many independent samples they are at most."""
        drawn, least = self._draw()
        counts = sorted({min(count, len(least)) for count in _ROUNDS if len(least)})
        bounds = pairwise([-1.0, *(least[count - 1] for count in counts)])
        for count, (low, high) in zip(counts, bounds, strict=True):
            for part, records, _ in (each.between(low, high) for each in drawn):
                layout = replace(with_functions(part, call).layout, bounds=(), surveyed=())
                list(shape(records, layout) if records.num_rows else ())
            # Rows of one range may fail together, which matters if other ranges were left out.
            yield count if self._is_whole else min(count, _RANGES)

    def _draw(self) -> tuple[list[_Drawn], np.ndarray]:
        """Returns the records with the least random numbers, and those numbers in order."""
        rng, least, drawn = np.random.default_rng(0), np.zeros(0), list[_Drawn]()
        for part, weight in self._weighted:
            before = 0
            for block in part.reader.reread(part.start, part.end):
                draws = rng.exponential(1 / weight, block.size)
                least = np.sort(np.append(least, draws))[: _ROUNDS[-1]]
                if len(due := np.flatnonzero(draws <= least.max(initial=0))):
                    found = block.take(due)
                    good = due[found.good_indexes()]
                    records = placed_in(found.batch, part.number, before + 1 + good)
                    drawn = [each.between(-1, least[-1]) for each in drawn if len(each.draws)]
                    drawn.append(_Drawn(part, records, draws[good]))
                before += block.size
        return drawn, least
