import json
import statistics
from itertools import chain

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import rollsift
from rollsift.errors import UserError
from rollsift.settings.estimators import ESTIMATORS
from rollsift.trainer import PromptTracker, RolloutDataset, select_top_bottom
from tests.support import SHARED, needs_shared


@needs_shared
def test_the_tracker_gives_the_numbers_of_flow_grpo():
    for case in json.loads((SHARED / "golden/advantages.json").read_text()):
        tracker = PromptTracker(global_std=case["global_std"])
        found = tracker.update(case["prompts"], case["rewards"])
        np.testing.assert_allclose(found, case["advantages"], rtol=0, atol=1e-7)
        assert tracker.mean_group_size == pytest.approx(case["mean_group_size"])
        assert tracker.prompts_seen == case["prompts_seen"]
        for percent, mean in case.get("top_means", {}).items():
            assert tracker.top_mean(int(percent)) == pytest.approx(mean, rel=1e-12)


_ROWS = st.tuples(st.sampled_from("abcd"), st.sampled_from([None, -3, 0.1, 0.5, 1, 40]))


@given(calls=st.lists(st.lists(_ROWS, max_size=8), max_size=5), global_std=st.booleans())
def test_an_update_is_measured_against_all_earlier_rewards(calls, global_std):
    tracker, history = PromptTracker(global_std=global_std), {}
    for call in calls:
        valid = [(prompt, reward) for prompt, reward in call if reward is not None]
        for prompt, reward in valid:
            history.setdefault(prompt, []).append(reward)
        expected = [
            np.nan
            if reward is None
            else (reward - statistics.mean(history[prompt]))
            / (statistics.pstdev([r for _, r in valid] if global_std else history[prompt]) + 1e-4)
            for prompt, reward in call
        ]
        found = tracker.update([prompt for prompt, _ in call], [reward for _, reward in call])
        assert found.tolist() == pytest.approx(expected, abs=1e-8, nan_ok=True)
    assert tracker.mean_group_size == pytest.approx(np.mean([*map(len, history.values())] or 0))
    assert tracker.top_mean(0) == pytest.approx(np.mean([*map(max, history.values())] or 0))


@pytest.mark.parametrize(
    ("estimator", "first"),
    [("flow_grpo", 1.731651), ("verl", 1.499997), ("rloo", 1.0), ("dr_grpo", 0.75)],
)
def test_each_estimator_holds_over_two_updates(estimator, first):
    tracker = PromptTracker(estimator)
    tracker.update(["a"] * 3, [0, 0, 0])
    assert tracker.update(["a"], [1]) == pytest.approx([first], abs=1e-6)


def test_equal_rewards_have_advantages_of_exactly_zero():
    tracker = PromptTracker()
    for count in (3, 7, 1):
        assert tracker.update(["a"] * count, [0.1] * count).tolist() == [0] * count


def test_clear_forgets_the_rewards_and_not_the_prompts():
    tracker = PromptTracker("dr_grpo")
    tracker.update(["a", "b"], [100, 100])
    tracker.clear()
    assert tracker.update(["a", "a", "c"], [[1, 0], [3, 8], [5, 5]]).tolist() == [
        [-1, -4],
        [1, 4],
        [0, 0],
    ]
    assert (tracker.prompts_seen, tracker.mean_group_size, tracker.top_mean(100)) == (3, 1.5, 4)


def test_tensors_give_a_tensor_and_an_infinity_spoils_nothing():
    ids = torch.tensor([[1, 2], [2, 1], [1, 2], [1, 2]])
    rewards = torch.tensor([1, 5, 3, float("inf")], dtype=torch.bfloat16, requires_grad=True)
    found = PromptTracker("dr_grpo").update(ids, rewards)
    assert (found.nan_to_num(9).tolist(), found.dtype) == ([-1, 0, 1, 9], torch.bfloat16)


@pytest.mark.parametrize("estimator", ["flow_grpo", "rloo", "dr_grpo", "dance_grpo"])
@pytest.mark.parametrize("rewards", [[None, 1, 2, 9], [[1, None], [1, 1], [2, 2], [9, 9]]])
def test_a_failed_reward_is_never_selected(estimator, rewards):
    advantages = torch.tensor(PromptTracker(estimator).update(["a"] * 4, rewards))
    batch = {"prompt_ids": torch.ones(4).long(), "advantages": advantages, "row": torch.arange(4)}
    for how in ({"bottom_k": 3}, {"k": "all"}):
        assert select_top_bottom(batch, **how)["row"].tolist() == [1, 2, 3]


def test_the_top_mean_of_vectors_is_over_all_their_positions():
    tracker, rewards = PromptTracker(), np.array([[1, 2], [10, 3], [0, 0.5]])
    tracker.update(["a"] * 3, rewards)
    for percent in (0, 25, 50, 100):
        top = rewards[rewards >= np.percentile(rewards, 100 - percent)]
        assert tracker.top_mean(percent) == pytest.approx(top.mean())
    assert (tracker.top_mean(25), tracker.mean_group_size) == (6.5, 3)


def test_prompts_are_the_same_only_if_their_values_are():
    tracker = PromptTracker()
    turns = [[{"role": "user", "content": "a"}], [{"content": "a", "role": "user"}]]
    tracker.update(["7", 7, np.int64(7), [7], torch.tensor([7]), "[7]", *turns], [0] * 8)
    assert tracker.prompts_seen == 5


@pytest.mark.parametrize(
    ("rewards", "message"),
    [
        ([1], "2 prompts have 1 rewards"),
        ([[1], [1, 2]], "vectors of one length"),
        ([[1, 2], [1, 2]], "had 1 values and now has 2"),
    ],
)
def test_a_bad_update_is_refused_and_changes_nothing(rewards, message):
    tracker = PromptTracker()
    tracker.update(["a"], [1])
    with pytest.raises(UserError, match=message):
        tracker.update(["a", "b"], rewards)
    assert (tracker.prompts_seen, tracker.mean_group_size) == (1, 1)


def _reward_from(scores):
    return lambda response: scores[int(response)]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("estimator", "global_std"),
    [*((name, False) for name in ESTIMATORS), ("flow_grpo", True), ("verl", True)],
)
@pytest.mark.filterwarnings("ignore:.*reward calls failed")
def test_a_dict_of_rewards_has_the_advantages_of_a_run(tmp_path, estimator, global_std):
    rng = np.random.default_rng(list(estimator.encode()))
    prompts = [f"p{n}" for n in rng.integers(40, size=160)]
    values, odds = [0, 1, 0.1, -2.5, 30, None, np.nan], [0.3, 0.3, 0.1, 0.1, 0.05, 0.12, 0.03]
    rewards = {name: rng.choice(values, len(prompts), p=odds).tolist() for name in "abc"}
    weights = {"a": rng.uniform(0.1, 3), "c": -rng.uniform(0.1, 1)}
    rows = [{"prompt": prompt, "response": str(n)} for n, prompt in enumerate(prompts)]
    how = {"estimator": estimator, "global_std": global_std, "reward_weights": weights}
    output = rollsift.run(
        rollouts=rows,
        reward={name: _reward_from(scores) for name, scores in rewards.items()},
        k="all",
        keep_uniform=True,
        num_processes=1,
        output=tmp_path / "out",
        **how,
    )
    expected = np.full(len(rows), np.nan)
    for row in chain(*RolloutDataset(output, groups_per_batch=64)):
        expected[int(row["response"])] = row["advantage"]
    assert 0 < np.isnan(expected).sum() < 40
    np.testing.assert_allclose(PromptTracker(**how).update(prompts, rewards), expected, atol=1e-9)


def test_decoupled_rewards_keep_their_own_histories_in_any_order():
    tracker = PromptTracker("dance_grpo", reward_weights={"b": 0.5})
    tracker.update(["p"] * 3, {"a": [0, 0, 0], "b": [70, 70, 70]})
    assert tracker.update(["p"], {"b": [0], "a": [1]}) == pytest.approx([1.5 - 0.5 * 1.5])
    with pytest.raises(UserError, match=r"were \['a', 'b'\] and now are \['b', 'c'\]"):
        tracker.update(["p"], {"b": [0], "c": [1]})
    assert tracker.top_mean(100) == (35 * 3 + 1) / 4


def test_gdpo_does_not_inflate_a_small_update():
    tracker = PromptTracker("gdpo")
    tracker.update(["p"] * 3, [0, 0, 0])
    assert tracker.update(["p"], [1]) == pytest.approx([1], abs=1e-3)


def test_a_number_counts_at_every_position_of_a_vector():
    rewards = {"a": [1, 3], "steps": torch.tensor([[0.0, 4], [0, 0]])}
    found = PromptTracker("dr_grpo", reward_weights={"steps": 2}).update(["p", "p"], rewards)
    assert (found.tolist(), found.dtype) == ([[-1, 3], [1, -3]], torch.float32)


@pytest.mark.parametrize(
    ("weights", "rewards", "message"),
    [
        ({"typo": 2}, {"a": [1]}, "reward_weights names 'typo'"),
        ({"a": 2}, [1], "reward_weights names 'a'"),
        ([1, 2], {"a": [1]}, "dict of finite numbers"),
        ({"a": np.nan}, {"a": [1]}, "dict of finite numbers"),
        (None, {}, "is empty"),
        (None, {"a": [1], "b": [1, 2]}, r"1 prompts have 2 rewards\['b'\]"),
        (None, {"a": [[1]], "b": [[1, 2]]}, "differ in length"),
    ],
)
def test_a_bad_dict_of_rewards_is_refused(weights, rewards, message):
    with pytest.raises(UserError, match=message):
        PromptTracker(reward_weights=weights).update(["p"], rewards)
