import random
import statistics
from fractions import Fraction

import numpy as np
import pytest

from rollsift.data.moments import Moments
from rollsift.data.segments import Stats


@pytest.mark.parametrize("seed", range(10))
def test_sums_are_exact_however_the_values_are_cut(seed):
    rng = random.Random(seed)
    values = [rng.uniform(-1, 1) * 10.0 ** rng.randrange(-90, 100) for _ in range(200)]
    exact = Moments(200, sum(map(Fraction, values)), sum(Fraction(v) ** 2 for v in values))
    rng.shuffle(values)
    parts = np.split(np.array(values), sorted(rng.choices(range(200), k=5)))
    assert sum(map(Moments.of, parts), Moments()) == exact


def test_a_large_offset_does_not_swallow_the_spread():
    moments = Moments.of(np.array([1e15 + 1, 1e15 + 2, 1e15 + 3]))
    assert (moments.mean(), moments.std(ddof=1)) == (1e15 + 2, 1.0)


def test_groups_add_up_to_the_moments_of_their_values():
    rng = np.random.default_rng(0)
    values, cells = rng.normal(5, 2, 300), rng.integers(0, 20, 300)
    moments = Stats(values, cells, 25).moments()
    assert moments.mean() == pytest.approx(statistics.fmean(values), rel=1e-14)
    assert moments.std() == pytest.approx(statistics.pstdev(values.tolist()), rel=1e-14)


@pytest.mark.parametrize("values", [[], [0.1], [0.1] * 3, [0.0, -0.0]])
def test_no_values_or_equal_ones_have_a_std_of_exactly_zero(values):
    moments = Moments.of(np.array(values))
    assert (moments.mean(), moments.std(), moments.std(ddof=1)) == (max(values, default=0), 0, 0)
