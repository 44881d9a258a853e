"""Sums of floats as integers, which add up to the same in any order."""

from collections import Counter

import numpy as np

_ONE = 1 << 1074  # every float is a whole number of these parts


def exact_sums(values: np.ndarray, bins: np.ndarray) -> Counter[int]:
    """The sum of each bin. Values are cut to 21 bits and added to their like, without rounding."""
    bits = values.view(np.int64)
    cells = (bits >> 55) & 0xFF
    cells |= bins << 8
    sums = np.bincount(cells, (bits & -(1 << 32)).view(np.float64))
    totals: Counter[int] = Counter()
    filled = np.flatnonzero(sums != 0)
    for cell, total in zip(filled.tolist(), sums[filled].tolist(), strict=True):
        above, below = total.as_integer_ratio()
        totals[cell >> 8] += above << (1075 - below.bit_length())
    return totals


def mean_of(total: int, count: int) -> float:
    """The mean of `count` values, from their exact sum."""
    return total / (count * _ONE)
