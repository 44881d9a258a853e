from collections import Counter

import pytest

from rollsift.errors import UserError
from rollsift.transforms import (
    AdvantageSettings,
    ComputeAdvantages,
    SelectSettings,
    SelectTopBottomK,
)
from tests.support import column
from tests.transforms.beam import groups_of, through

ROWS = groups_of("advantage", a=[0.3, -2.0, 1.5, 0.0, -0.1, 0.9], b=[1.0, -1.0, 0.0], c=[0.0])


def select(rows, **settings):
    seen = through(SelectTopBottomK(SelectSettings(**settings)), rows)
    assert seen.reasons() == ["not_selected"] * (len(rows) - len(seen.kept))
    return column(seen.kept, "response")


@pytest.mark.parametrize(
    ("settings", "kept"),
    [
        ({}, "a1 a2 a4 a5 b0 b1 b2 c0"),
        ({"k": 1}, "a1 a2 b0 b1 c0"),
        ({"top_k": 1}, "a2 b0 c0"),
        ({"bottom_k": 2}, "a1 a4 b1 b2 c0"),
        ({"k": "all"}, "a0 a1 a2 a3 a4 a5 b0 b1 b2 c0"),
        ({"k": 10**30}, "a0 a1 a2 a3 a4 a5 b0 b1 b2 c0"),
    ],
)
def test_each_group_keeps_its_ends_in_their_order_and_no_row_twice(settings, kept):
    assert select(ROWS, **settings) == kept.split()


def test_ties_favour_no_position_and_follow_the_seed():
    rows = groups_of("advantage", **{f"g{n}_": [0.0] * 4 for n in range(400)})
    kept = select(rows, top_k=1)
    assert all(65 < count < 135 for count in Counter(name[-1] for name in kept).values())
    assert select(rows, top_k=1) == kept
    assert select(rows, top_k=1, seed=1) != kept


def test_clipping_makes_no_ties():
    rows = groups_of("reward", **{f"g{n}_": [0, 0, 0, 0, 10, 11, 12] for n in range(20)})
    stages = ComputeAdvantages(AdvantageSettings(clip=0.1)) | SelectTopBottomK(
        SelectSettings(top_k=1)
    )
    assert {(row["reward"], row["advantage"]) for row in through(stages, rows).kept} == {(12, 0.1)}


@pytest.mark.parametrize("settings", [{"k": 0}, {"top_k": 0}, {"k": -1}, {"k": 1, "top_k": 1}])
def test_settings_that_keep_nothing_or_contradict_each_other_are_refused(settings):
    with pytest.raises(UserError, match="--k"):
        SelectSettings(**settings)
