"""Equal calls of a pure reward are made once, and every rollout gets the result."""

import pytest

from rollsift.cache.costs import SCORING_COSTS
from rollsift.errors import RunError
from rollsift.rewards.figures import describe_each
from rollsift.rewards.pool.dispatch import Pool
from tests.rewards.calls import score_rows
from tests.support import write_reward


@pytest.fixture
def calls_made(monkeypatch):
    queues, submit = [], Pool.submit
    monkeypatch.setattr(Pool, "submit", lambda pool, q: (queues.append(q), submit(pool, q)))
    return lambda: sum(len(queue.results) for queue in queues)


def test_rollouts_that_end_on_the_same_box_share_a_call(calls_made):
    said = ["\\frac{2}{4}", "x", "\\frac{2}{4}", "7", "x", "\\frac{2}{4}"]
    responses = [f"<think>{n}</think>Try {n}: $\\boxed{{{each}}}$." for n, each in enumerate(said)]
    rows = [{"response": response, "answer": "\\frac{1}{2}"} for response in responses]
    rows.append({"response": responses[1], "answer": "x"})
    scored, statistics = score_rows(rows * 8, reward="math")
    assert [row["reward"] for row in scored] == [1, 0, 1, 0, 0, 1, 1] * 8
    assert [row["pred"] for row in scored] == [*said, "x"] * 8
    assert [row["response"] for row in scored[:6]] == responses
    assert (calls_made(), statistics[SCORING_COSTS]["math"].paid.count) == (4, 56)
    assert len(describe_each(statistics)["math"]["seconds"]["slowest"]) <= 4


def test_a_shared_call_that_fails_is_a_failure_of_each_rollout():
    rows = [{"response": "Lima", "answer": gold} for gold in ("", "Lima") * 20]
    scored, _ = score_rows(rows, reward="exact_match", max_failure_rate=1)
    assert [row["reward_status"] == "ok" for row in scored] == [False, True] * 20


def test_a_users_function_is_called_for_each_rollout(tmp_path):
    source = "import itertools\ncalls = itertools.count()\ndef score(response): return next(calls)"
    reward = f"{write_reward(tmp_path, source)}:score"
    scored, _ = score_rows([{"response": "a"}] * 40, reward=reward, num_processes=1)
    assert sorted(row["reward"] for row in scored) == list(range(40))


def test_auto_shares_calls_within_a_source_and_a_chat(calls_made):
    def row(source, question, number):
        prompt = [{"role": "user", "content": question}]
        said = f"Try {number}: \\boxed{{8}}"
        return {"prompt": prompt, "response": said, "answer": "7", "data_source": source}

    rows = [row(s, q, n) for n in range(9) for s in ("gsm8k", "math_dapo") for q in ("A?", "B?")]
    scored, _ = score_rows([*rows, row("mmlu", "C?", 0) | {"answer": "A"}], reward="auto")
    assert [row["reward"] for row in scored] == [*[0, 0, -1, -1] * 9, 0]
    assert calls_made() == 5


def test_the_early_budget_counts_every_rollout_of_a_shared_call():
    rows = [{"response": "Lima", "answer": ""}] * 40
    with pytest.raises(RunError, match="40 of the first 40 calls failed"):
        score_rows(rows, reward="exact_match", max_failure_rate=0)
