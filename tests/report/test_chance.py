from collections import Counter

import numpy as np
import pytest

from rollsift.report.chance import moved, paired_interval


def changes(random, before, after, sizes):
    judged = random.integers(*sizes, (2, len(before)), endpoint=True)
    passed = random.binomial(judged, [before, after])
    return list(
        zip(*(v.tolist() for v in (judged[0], passed[0], judged[1], passed[1])), strict=True)
    )


@pytest.mark.parametrize(("prompts", "sizes"), [(30, (8, 8)), (1000, (8, 8)), (100, (4, 12))])
def test_when_nothing_changed_about_one_run_in_twenty_finds_a_prompt_that_moved(prompts, sizes):
    random, runs = np.random.default_rng(0), 150
    rates = (random.beta(0.7, 0.7, prompts) for _ in range(runs))
    alarms = sum(bool(moved(Counter(changes(random, each, each, sizes)))) for each in rates)
    assert alarms / runs <= 0.07


def test_prompts_that_were_learnt_are_found_and_do_not_make_others_seem_to_fall():
    random = np.random.default_rng(0)
    before = np.append(np.full(200, 0.05), random.beta(0.7, 0.7, 800))
    seen = changes(random, before, np.append(np.full(200, 0.95), before[200:]), (8, 8))
    found = moved(Counter(seen))
    ways = np.array([found.get(change, 0) for change in seen])
    assert (ways[:200] == 1).sum() > 180
    assert (ways[200:] == 1).sum() <= 10
    assert (ways == -1).sum() == 0


@pytest.mark.parametrize(
    ("seen", "expected"),
    [
        ({}, {}),
        ({(1, 0, 1, 1): 500}, {}),  # one rollout says nothing of a single prompt
        ({(3, 0, 3, 3): 1}, {}),  # one shuffle in 20 gives that
        ({(4, 4, 4, 0): 1, (4, 4, 4, 4): 900}, {(4, 4, 4, 0): -1}),  # one in 70
        ({(4, 4, 4, 0): 1, (4, 2, 4, 2): 900}, {}),
        ({(0, 0, 8, 8): 5}, {}),
    ],
)
def test_a_prompt_moves_only_by_more_than_shuffling_would_move_it(seen, expected):
    assert moved(seen) == expected


@pytest.mark.parametrize(("count", "t"), [(2, 12.706), (5, 2.776), (30, 2.045), (3000, 1.961)])
def test_an_interval_is_as_wide_as_the_tables_of_students_t_say(count, t):
    assert paired_interval(count, 1, count) == pytest.approx((1 - t, 1 + t), abs=2e-3)
