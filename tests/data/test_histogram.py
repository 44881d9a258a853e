import pickle
from functools import reduce
from operator import add

import numpy as np
import pytest

from rollsift.data.histogram import Histogram

RNG = np.random.default_rng(0)
VALUES = {
    "normal": RNG.normal(size=20_000),
    "narrow": 1000 + RNG.random(20_000) / 1000,
    "any float": RNG.integers(-(2**63), 2**63, 20_000).view(np.float64),
    "zeros of both signs": RNG.choice([-0.0, 0.0, 1.0], 20_000),
    "just too many": np.arange(2049.0),
}


def parts_of(histogram):
    return repr([np.asarray(part).tolist() for part in vars(histogram).values()])


@pytest.mark.parametrize("name", VALUES)
def test_the_histogram_is_small_and_the_same_however_it_is_cut_sent_and_merged(name):
    values, rng = VALUES[name], np.random.default_rng(1)
    whole = Histogram.of(values)
    assert len(whole.bins) <= 2048
    assert whole.total == np.isfinite(values).sum()
    for pieces in (2, 7, 40):
        cuts = np.sort(rng.integers(0, len(values), pieces))
        parts = [Histogram.of(part) for part in np.split(rng.permutation(values), [0, *cuts])]
        merged = reduce(add, pickle.loads(pickle.dumps(parts)))
        assert parts_of(merged) == parts_of(whole)


def test_a_few_values_stay_exact_and_what_is_not_finite_is_left_out():
    found = Histogram.of(np.array([0.1, -1, 0.1, np.nan, np.inf, -np.inf, 1e300]))
    assert (found.distinct(5), found.counts.tolist()) == ([-1, 0.1, 1e300], [1, 2, 1])
    assert found.below(np.array([-2, -1, 0.1, 0.2, 2e300])).tolist() == [0, 0, 1, 3, 4]


@pytest.mark.parametrize("name", ["normal", "narrow"])
def test_shares_are_within_a_thousandth(name):
    values = VALUES[name]
    found, shares = Histogram.of(values), np.array([0.01, 0.25, 0.5, 0.9])
    assert found.below(np.quantile(values, shares)) / len(values) == pytest.approx(shares, abs=1e-3)
    below = [(values < found.quantile(share)).mean() for share in shares]
    assert below == pytest.approx(shares, abs=1e-3)


def test_an_outlier_costs_the_others_no_resolution():
    found = Histogram.of(np.append(VALUES["narrow"], [1e100, -1e100]))
    assert found.quantile(0.5) == pytest.approx(np.median(VALUES["narrow"]), abs=1e-6)
