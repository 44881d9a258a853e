import pytest

from rollsift.errors import UserError
from rollsift.transforms import ScoreRollouts, ScoreSettings
from tests.support import by_response, write_reward
from tests.transforms.beam import groups_of, through

LAST_DIGIT = """
    def digit(solution_str):
        if solution_str == "a2":
            raise ValueError("no good")
        return int(solution_str[-1])
"""


def score(rows, **settings):
    return through(ScoreRollouts(ScoreSettings(**settings)), rows)


@pytest.fixture
def digit(tmp_path):
    return f"{write_reward(tmp_path, LAST_DIGIT)}:digit"


def test_the_reward_is_the_weighted_sum_of_those_that_apply(digit):
    rows = groups_of("rm", a=[10.0, None], b=[float("nan"), 4.0])
    seen = score(rows, reward=[digit, "model=column:rm"], reward_weights=[2, -0.5])
    assert by_response(seen.kept, "reward") == {"a0": -5, "a1": 2, "b0": 0, "b1": 0}
    assert by_response(seen.kept, "reward_model") == {"a0": 10, "a1": None, "b0": None, "b1": 4}


def test_a_failed_rollout_is_rejected_even_if_its_other_rewards_came_through(digit):
    seen = score(groups_of("rm", a=[1, 1, 1, 1]), reward=["column:rm", digit])
    assert by_response(seen.kept, "reward") == {"a0": 1, "a1": 2, "a3": 4}
    (rejected,) = seen.rejected
    assert (rejected["reason"], rejected["reward"]) == ("reward_error", None)
    assert rejected["detail"].startswith("digit: ValueError: no good")


def test_on_failure_gives_the_failed_reward_a_score_and_says_so(digit):
    seen = score(groups_of("rm", a=[5, 5, 5]), reward=["column:rm", digit], on_failure=-1)
    assert by_response(seen.kept, "reward") == {"a0": 5, "a1": 6, "a2": 4}
    assert by_response(seen.kept, "reward_status") == {"a0": "ok", "a1": "ok", "a2": "reward_error"}


@pytest.mark.parametrize(
    ("stored", "kept", "invalid"),
    [
        ([1.0, None, float("inf")], {"a0": 1}, 2),
        ([True, False], {"a0": 1, "a1": 0}, 0),
        ([" 0.5", "1e1", "high", "", "True"], {"a0": 0.5, "a1": 10, "a4": 1}, 2),
        ([[0, 0, 0.75], [0.25, 0.25], []], {"a0": 0.75, "a1": 0.5}, 1),
    ],
)
def test_a_stored_score_passes_through_and_a_list_is_summed(stored, kept, invalid):
    seen = score(groups_of("score", a=stored))
    assert by_response(seen.kept, "reward") == kept
    assert seen.reasons() == ["reward_invalid"] * invalid


def test_a_function_gets_the_fields_and_none_for_those_that_are_missing(tmp_path, monkeypatch):
    source = """
        def check(data_source, solution_str, ground_truth, extra_info):
            given = data_source, solution_str, ground_truth, extra_info
            return given == (None, "a0", 7, {"n": 1})
    """
    write_reward(tmp_path, source, "my_rewards.py")
    monkeypatch.chdir(tmp_path)
    row = {
        "group_id": "a",
        "response": "a0",
        "reward_model": {"ground_truth": 7},
        "extra_info": {"n": 1},
    }
    assert by_response(score([row], reward="my_rewards:check").kept, "reward") == {"a0": 1}


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"reward": "absent.py:f"}, "absent.py does not exist"),
        ({"reward": "absent.py"}, "absent.py:compute_score"),
        ({"reward": "no_such_package.rewards:f"}, "No module named 'no_such_package'"),
        ({"reward": ["column:a.score", "column:b.score"]}, "two rewards are named 'score'"),
        ({"reward": ["column:a", "column:b"], "reward_weights": [1]}, "one weight for each"),
        ({"timeout": 0}, "--timeout must be above 0"),
    ],
)
def test_the_arguments_are_checked_when_the_transform_is_built(settings, message):
    with pytest.raises(UserError, match=message):
        ScoreRollouts(ScoreSettings(**settings))
