"""Sums over a whole run. They are exact, so the order in which they are added changes nothing."""

import math
from dataclasses import dataclass
from fractions import Fraction

import numpy as np

_LIMB_BITS = 18  # sums of such limbs stay exact in float64 for 2**35 rows


@dataclass(frozen=True)
class Moments:
    """The count, sum and sum of squares of some numbers, exact in any order."""

    count: int = 0
    total: Fraction = Fraction(0)
    squares: Fraction = Fraction(0)

    @classmethod
    def of(cls, values: np.ndarray) -> "Moments":
        return cls.of_groups(np.ones(len(values)), values, np.zeros(0))

    @classmethod
    def of_groups(cls, sizes: np.ndarray, means: np.ndarray, spreads: np.ndarray) -> "Moments":
        """Makes moments of each group's size, mean, and sum of squared distances to that mean."""
        sizes, means = sizes[sizes > 0], means[sizes > 0]
        # Halves of 26 bits have exact products (Veltkamp's split).
        scaled = means * (2**27 + 1)
        high = scaled - (scaled - means)
        low = means - high
        squares = _exact_sum(spreads, 1)
        for part in (high * high, 2 * high * low, low * low):
            squares += _exact_sum(part, sizes)
        return cls(int(sizes.sum()), _exact_sum(means, sizes), squares)

    def __add__(self, other: "Moments") -> "Moments":
        return Moments(
            self.count + other.count, self.total + other.total, self.squares + other.squares
        )

    def mean(self) -> float:
        return float(self.total / self.count) if self.count else 0.0

    def std(self, ddof: int = 0) -> float:
        if self.count <= ddof:
            return 0.0
        spread = self.squares - self.total**2 / self.count
        return math.sqrt(max(0.0, float(spread / (self.count - ddof))))


def _exact_sum(values: np.ndarray, times: np.ndarray | int) -> Fraction:
    if not values.any():
        return Fraction(0)
    fractions, exponents = np.frexp(values)
    digits = (fractions * 2**53).astype(np.int64)
    least = int(exponents.min())
    total = 0
    for shift in (2 * _LIMB_BITS, _LIMB_BITS, 0):
        limbs = digits >> shift
        digits = digits - (limbs << shift)
        sums = np.bincount(exponents - least, weights=limbs * times)
        total += sum(int(sums[i]) << (int(i) + shift) for i in np.flatnonzero(sums))
    return total * Fraction(2) ** (least - 53)
