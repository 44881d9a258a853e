"""Equal calls of a pure reward are made once, and every rollout gets the result."""

from rollsift.cache.costs import SCORING_COSTS
from tests.rewards.calls import score_rows
from tests.support import write_reward


def test_rollouts_that_end_on_the_same_box_share_a_call():
    said = ["\\frac{2}{4}", "x", "\\frac{2}{4}", "7", "x", "\\frac{2}{4}"]
    responses = [f"<think>{n}</think>Try {n}: $\\boxed{{{each}}}$." for n, each in enumerate(said)]
    rows = [{"response": response, "answer": "\\frac{1}{2}"} for response in responses]
    rows.append({"response": responses[1], "answer": "x"})
    scored, statistics = score_rows(rows, reward="math")
    assert [row["reward"] for row in scored] == [1, 0, 1, 0, 0, 1, 1]
    assert [row["pred"] for row in scored] == [*said, "x"]
    assert [row["response"] for row in scored[:-1]] == responses
    assert statistics[SCORING_COSTS]["math"].paid.count == 4


def test_a_shared_call_that_fails_is_a_failure_of_each_rollout():
    rows = [{"response": "Lima", "answer": gold} for gold in ("", "Lima", "", "Lima", "")]
    scored, _ = score_rows(rows, reward="exact_match")
    assert [row["reward_status"] == "ok" for row in scored] == [False, True, False, True, False]


def test_a_users_function_is_called_for_each_rollout(tmp_path):
    source = "import itertools\ncalls = itertools.count()\ndef score(response): return next(calls)"
    reward = f"{write_reward(tmp_path, source)}:score"
    scored, _ = score_rows([{"response": "a"}] * 3, reward=reward, num_processes=1)
    assert sorted(row["reward"] for row in scored) == [0, 1, 2]
