"""The rule that stops a group, against every way in which the group could have gone on."""

from itertools import product
from math import comb, exp, lgamma

import numpy as np
import pytest

from rollsift.generation.stopping import Spread, StoppingRule, Tally
from rollsift.transforms import FilterSettings

MIDDLE = FilterSettings(min_pass_rate=0.25, max_pass_rate=0.75)


def is_kept(scores, filters):
    """None is a rollout whose reward failed."""
    scores = [score for score in scores if score is not None]
    if not scores or not (filters.keep_uniform or np.std(scores) >= (filters.min_std or 1e-9)):
        return False
    return (filters.min_pass_rate or 0) <= np.mean(scores) <= (filters.max_pass_rate or 1)


def tally_of(rule, scores):
    known = np.array([score for score in scores if score is not None])
    spread = rule.spread_of(known, rule.size - len(scores))
    return Tally(len(scores), len(known), int(known.sum()), spread)


@pytest.mark.parametrize(
    "filters",
    [
        FilterSettings(),
        MIDDLE,
        FilterSettings(min_std=0.4),
        FilterSettings(max_pass_rate=0.5, keep_uniform=True),
    ],
)
def test_without_risk_a_group_stops_only_with_the_verdict_of_every_ending(filters):
    rule, stops = StoppingRule(filters, 7, 0, completes=False), 0
    for made in range(7):
        for scores in product((0, 1, None), repeat=made):
            if rule.doubt(tally_of(rule, scores)) is not None:
                endings = product((0, 1, None), repeat=7 - made)
                assert {is_kept(scores + e, filters) for e in endings} == {is_kept(scores, filters)}
                stops += 1
    assert stops


@pytest.mark.parametrize("completes", [False, True])
@pytest.mark.parametrize(("filters", "risk"), [(FilterSettings(), 0.2), (MIDDLE, 0), (MIDDLE, 0.1)])
def test_a_wave_passes_no_point_at_which_the_group_could_stop(filters, risk, completes):
    rule = StoppingRule(filters, 9, risk, completes)
    for scores in product((0, 1), repeat=9):
        stops = [n for n in range(9) if rule.doubt(tally_of(rule, scores[:n])) is not None]
        made = rule.wave_after(Tally())
        while made < 9 and made not in stops:
            made += rule.wave_after(tally_of(rule, scores[:made]))
        assert made == min(stops, default=9)
        assert not (completes and made < 9 and is_kept(scores[:made], filters))


def test_the_doubt_is_the_chance_of_the_other_verdict_under_jeffreys_prior():
    def log_beta(a, b):
        return lgamma(a) + lgamma(b) - lgamma(a + b)

    chances = (
        comb(10, k) * exp(log_beta(0.5 + k, 16.5 - k) - log_beta(0.5, 6.5)) for k in range(4, 11)
    )
    doubt = StoppingRule(MIDDLE, 16, 0.1, False).doubt(Tally(6, 6, 0, Spread.NONE))
    assert doubt == pytest.approx(sum(chances))
