import pytest

from rollsift.errors import UserError
from rollsift.transforms import AdvantageSettings, ComputeAdvantages, ScoreRollouts, ScoreSettings
from tests.support import by_response
from tests.transforms.beam import groups_of, through


def advantages(*batches, **settings):
    seen = through(ComputeAdvantages(AdvantageSettings(**settings)), *batches)
    return by_response(seen.kept, "advantage")


@pytest.mark.parametrize(
    ("estimator", "first"),
    [
        ("flow_grpo", 1.731651),
        ("verl", 1.499997),
        ("trl", 1.499700),
        ("openrlhf", 1.5),
        ("dance_grpo", 1.5),
        ("rloo", 1.0),
        ("dr_grpo", 0.75),
    ],
)
def test_each_estimator_gives_its_trainers_number_and_zero_without_variance(estimator, first):
    rows = groups_of("reward", a=[1.0, 0, 0, 0], b=[0.1] * 3, c=[0.5] * 8, d=[7.0])
    found = advantages(rows, estimator=estimator)
    assert found["a0"] == pytest.approx(first, abs=5e-7)
    assert {value for name, value in found.items() if name[0] != "a"} == {0.0}


def test_a_tiny_difference_is_damped_by_verls_epsilon():
    found = advantages(groups_of("reward", a=[1.0, 1.00001]), estimator="verl")
    assert found == pytest.approx({"a0": -0.62, "a1": 0.62}, abs=0.005)


@pytest.mark.slow
def test_a_global_std_spans_the_batches_and_the_mean_stays_the_groups():
    found = advantages(
        groups_of("reward", a=[1, 3]), groups_of("reward", b=[5, 7]), global_std=True
    )
    step = 1 / (5**0.5 + 1e-4)
    assert found == pytest.approx({"a0": -step, "a1": step, "b0": -step, "b1": step}, rel=1e-14)


def test_clip_clamps_both_ends():
    found = advantages(groups_of("reward", a=[-9, 0.25, 8.75]), estimator="dr_grpo", clip=1)
    assert found == {"a0": -1, "a1": 0.25, "a2": 1}


def test_gdpo_lets_no_reward_drown_another_by_its_scale():
    rows = [
        {"group_id": "a", "response": f"a{i}", "big": big, "small": small}
        for i, (big, small) in enumerate([(100, 0), (0, 1), (0, 0)])
    ]
    score = ScoreRollouts(ScoreSettings(reward=["column:big", "column:small"]))
    kept = through(score | ComputeAdvantages(AdvantageSettings(estimator="gdpo")), rows).kept
    third = 3**-0.5
    assert by_response(kept, "advantage") == pytest.approx(
        {"a0": third, "a1": third, "a2": -2 * third}, abs=1e-3
    )
    assert by_response(kept, "advantage_big") == pytest.approx(
        {"a0": 2 * third, "a1": -third, "a2": -third}, abs=1e-3
    )


def test_dance_grpo_adds_the_normalised_rewards_and_leaves_their_sum():
    rows = [
        {"group_id": "a", "response": f"a{i}", "vq": vq, "mq": mq}
        for i, (vq, mq) in enumerate([(10, 3e-4), (20, 1e-4), (30, 2e-4)])
    ]
    score = ScoreRollouts(ScoreSettings(reward=["column:vq", "column:mq"], reward_weights=[1, 2]))
    kept = through(score | ComputeAdvantages(AdvantageSettings(estimator="dance_grpo")), rows).kept
    assert by_response(kept, "advantage") == pytest.approx({"a0": 1, "a1": -2, "a2": 1}, abs=1e-3)


def test_a_vector_is_normalised_at_each_position_that_a_rollout_has():
    rows = groups_of("steps", a=[[1.0, 10.0], [3.0, 30.0, 5.0], [2.0]])
    score = ScoreRollouts(ScoreSettings(reward="vector:steps"))
    kept = through(score | ComputeAdvantages(AdvantageSettings(estimator="dr_grpo")), rows).kept
    assert by_response(kept, "advantages") == {"a0": [-1, -10], "a1": [1, 10, 0], "a2": [0]}
    assert by_response(kept, "advantage") == {"a0": -1, "a1": 1, "a2": 0}
    assert by_response(kept, "reward") == {"a0": 1, "a1": 3, "a2": 2}


@pytest.mark.parametrize("estimator", ["rloo", "dr_grpo", "gdpo"])
def test_a_global_std_is_refused_where_no_group_std_is_used(estimator):
    with pytest.raises(UserError, match="--global_std does not go with"):
        AdvantageSettings(estimator=estimator, global_std=True)
