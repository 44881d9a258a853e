"""A histogram of bounded size that needs no range, and is the same however its values were split.

Floats are ordered as integers, and lose as few low bits as leave `_MOST_BINS` different ones. So a
few distinct values stay exact, and an outlier costs one bin, not the resolution of all the others.
"""

import zlib
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

_MOST_BINS = 2048


@dataclass(frozen=True, eq=False)
class Histogram:
    """Counts of floats, in bins that are in order."""

    bins: np.ndarray = field(default_factory=lambda: np.zeros(0, np.int64))
    counts: np.ndarray = field(default_factory=lambda: np.zeros(0, np.int64))
    dropped_bits: int = 0
    min: float = np.inf
    max: float = -np.inf

    @classmethod
    def of(cls, values: np.ndarray) -> "Histogram":
        """Leaves out what is not finite."""
        values = np.sort(np.asarray(values, np.float64))
        values = values[values.searchsorted(-np.inf, "right") : values.searchsorted(np.inf)]
        if not len(values):
            return cls()
        values += 0.0  # -0.0 is 0.0
        bins = values.view(np.int64)
        bins = _flip(bins) if values[0] < 0 else bins
        starts, bits = _runs(bins)
        counts = np.diff(starts, append=len(bins))
        return cls(bins[starts] >> bits, counts, bits, float(values[0]), float(values[-1]))

    def __add__(self, other: "Histogram") -> "Histogram":
        if not len(self.bins) or not len(other.bins):
            return self if len(self.bins) else other
        dropped = max(self.dropped_bits, other.dropped_bits)
        bins = np.concatenate([h.bins >> (dropped - h.dropped_bits) for h in (self, other)])
        order = bins.argsort(kind="stable")
        starts, bits = _runs(bins[order])
        return Histogram(
            bins[order[starts]] >> bits,
            np.add.reduceat(np.append(self.counts, other.counts)[order], starts),
            dropped + bits,
            min(self.min, other.min),
            max(self.max, other.max),
        )

    def __reduce__(self) -> tuple[Callable[..., "Histogram"], tuple[Any, ...]]:
        """Pickles the bins packed, since a runner may hold a histogram for every block read."""
        packed = zlib.compress(np.append(np.diff(self.bins, prepend=0), self.counts).tobytes(), 1)
        return _unpack, (packed, self.dropped_bits, self.min, self.max)

    @property
    def total(self) -> int:
        return int(self.counts.sum())

    def distinct(self, most: int) -> list[float] | None:
        """Returns the values, if there are no more than `most` different ones."""
        return None if self.dropped_bits or len(self.bins) > most else self.ends()[0].tolist()

    def ends(self) -> tuple[np.ndarray, np.ndarray]:
        """Returns the least and the greatest value that each bin may hold."""
        least = self.bins << self.dropped_bits
        limits = _flip(np.array([self.min, self.max]).view(np.int64))
        low, high = (
            _flip(np.clip(end, *limits)).view(np.float64)
            for end in (least, least + ((1 << self.dropped_bits) - 1))
        )
        return low, high

    def as_json(self) -> dict[str, Any]:
        low, high = self.ends() if self.total else (self.bins, self.bins)
        return {"low": low.tolist(), "high": high.tolist(), "counts": self.counts.tolist()}

    def below(self, limits: np.ndarray) -> np.ndarray:
        """Counts the values below each limit, taking them to be spread evenly in their bins."""
        low, high = self.ends()
        at = np.minimum(high.searchsorted(limits), len(high) - 1)
        width = high[at] - low[at]
        part = (np.clip(limits, low[at], high[at]) - low[at]) / np.where(width > 0, width, 1)
        part = np.where(limits > high[at], 1, part)
        return self.counts.cumsum()[at] - self.counts[at] * (1 - part)

    def quantile(self, share: float) -> float:
        low, high = self.ends()
        sums = self.counts.cumsum()
        at = int(sums.searchsorted(share * sums[-1]))
        part = 1 - (sums[at] - share * sums[-1]) / self.counts[at]
        return float(low[at] + part * (high[at] - low[at]))


def _flip(bits: np.ndarray) -> np.ndarray:
    """Converts between a float's bits and an integer that sorts as the float does, either way."""
    return bits ^ ((bits >> 63) & np.int64(2**63 - 1))


def _runs(ordered: np.ndarray) -> tuple[np.ndarray, int]:
    """Returns where each bin starts, and how many bits must go for there to be few enough."""
    changes = (ordered[1:] ^ ordered[:-1]).view(np.uint64)
    bits = 0
    if np.count_nonzero(changes) >= _MOST_BINS:
        bits = int(np.partition(changes, -_MOST_BINS)[-_MOST_BINS]).bit_length()
    return np.append(0, np.flatnonzero(changes >= np.uint64(1 << bits)) + 1), bits


def _unpack(packed: bytes, *rest: Any) -> Histogram:
    steps, counts = np.frombuffer(zlib.decompress(packed), np.int64).reshape(2, -1)
    return Histogram(steps.cumsum(), counts, *rest)
