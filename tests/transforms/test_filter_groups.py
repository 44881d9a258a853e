import pytest

from rollsift.transforms import DropUniformGroups, FilterSettings
from tests.support import column
from tests.transforms.beam import groups_of, through

ROWS = groups_of(
    "reward",
    tenths=[0.1] * 3,
    close=[1.0, 1.00001],
    single=[0.5],
    hard=[1.0, 0, 0, 0],
    easy=[1.0, 1, 1, 0],
)


def verdicts(rows, **settings):
    seen = through(DropUniformGroups(FilterSettings(**settings)), rows)
    dropped = {row["group_id"]: row["reason"] for row in seen.rejected}
    assert len(seen.kept) + len(seen.rejected) == len(rows)
    assert not dropped.keys() & set(column(seen.kept, "group_id"))
    return dropped


@pytest.mark.parametrize(
    ("settings", "dropped"),
    [
        ({}, {"tenths": "uniform_group"}),
        ({"min_std": 0.001}, {"tenths": "uniform_group", "close": "uniform_group"}),
        ({"keep_uniform": True}, {}),
        ({"keep_uniform": True, "min_mean": 0.1, "max_mean": 0.75}, {"close": "mean_out_of_range"}),
        (
            {"keep_uniform": True, "max_mean": 0.25},
            dict.fromkeys(["close", "single", "easy"], "mean_out_of_range"),
        ),
        (
            {"target_groups": 2},
            {"tenths": "uniform_group", "hard": "over_target", "easy": "over_target"},
        ),
    ],
)
def test_groups_are_dropped_whole_and_bounds_are_inclusive(settings, dropped):
    assert verdicts(ROWS, **settings) == dropped


@pytest.mark.parametrize(
    ("name", "settings"), [("metric_for_dapo", {}), ("acc", {"filter_metric": "acc"})]
)
def test_another_metric_takes_the_rewards_place(name, settings):
    rows = groups_of("reward", a=[0.9, 0.8], b=[0.5, 0.5])
    rows = [
        {**row, name: value} for row, value in zip(rows, [True, True, True, False], strict=True)
    ]
    assert verdicts(rows, **settings) == {"a": "uniform_group"}
