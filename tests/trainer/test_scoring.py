import multiprocessing
import pickle
import threading
from concurrent.futures import ThreadPoolExecutor, as_completed
from functools import partial

import pandas as pd
import polars as pl
import psutil
import pyarrow as pa
import pytest
import torch
from torch.utils.data import DataLoader

from rollsift.errors import RunError, UserError
from rollsift.trainer import ScoringPool
from tests.support import write_reward
from tests.trainer.rewards import meet, obey, rank_in_group
from tests.trainer.running import run_python


@pytest.fixture(scope="module")
def pool():
    with ScoringPool(obey, timeout=1, num_processes=1) as made:
        yield made


@pytest.mark.slow
def test_a_failure_is_not_a_zero_and_costs_no_other_rollout(pool):
    responses = ["-1", "hang", "0", "words", "die", "nan", None, "2"]
    scores = pool.score(responses, prompts=list("abababab"))
    assert scores.rewards == [-1, None, 0, None, None, None, None, 2]
    assert scores.statuses == [
        *("ok", "reward_timeout", "ok", "reward_error"),
        *("reward_crash", "reward_invalid", "no_response", "ok"),
    ]
    assert "could not convert string to float: 'words'" in scores.details[3]
    assert scores.columns["reward_obey"] == scores.rewards


def test_the_process_stays_between_calls_and_ends_with_the_pool(pool):
    (pid,) = {pool.score([text]).columns["pid"][0] for text in "12"}
    pool.close()
    assert not psutil.pid_exists(pid)


@pytest.mark.slow
def test_a_loaders_forked_workers_do_not_keep_the_pool_from_closing(pool):
    (pid,) = pool.score(["1"]).columns["pid"]
    with ThreadPoolExecutor(1) as thread:
        workers = iter(DataLoader(range(9), num_workers=1))
        try:
            thread.submit(pool.close).result(timeout=20)
        finally:
            del workers
    assert not psutil.pid_exists(pid)


def test_a_broken_reward_raises_and_the_pool_can_go_on(pool):
    with pytest.raises(RunError, match="could not convert"):
        pool.score(["words"] * 200)
    assert pool.score(["5"]).rewards == [5]


def test_no_responses_have_no_scores(pool):
    assert pool.score([]).rewards == []


@pytest.mark.parametrize(
    ("responses", "more", "message"),
    [
        ("12", {}, "responses are a list"),
        (["1", "2"], {"ground_truths": ["1"]}, "2 responses and 1 ground_truths"),
        ([["1", "2"]], {}, "Flatten them"),
        (["1"], {"prompts": ["a"], "prompt": ["b"]}, "prompt is given twice"),
    ],
)
def test_lists_that_do_not_fit_are_refused(pool, responses, more, message):
    with pytest.raises(UserError, match=message):
        pool.score(responses, **more)


def test_a_batch_function_gets_whole_groups_and_the_other_columns():
    with ScoringPool([rank_in_group, "b=column:bonus"], reward_weights=[1, 100]) as pool:
        scores = pool.score(
            list("vwxyz"), prompts=list("abaab"), level=[10, 20, 30, 40, 50], bonus=[0, 0, 0, 0, 1]
        )
    assert scores.rewards == [10, 20, 31, 42, 151]


def test_token_ids_are_decoded_and_a_failure_can_be_given_a_score(tokenizer):
    with ScoringPool("exact_match", tokenizer=tokenizer, on_failure=-1) as pool:
        ids = torch.tensor([[3, 1, 0], [4, 4, 1], [3, 1, 0]])
        scores = pool.score(ids, ground_truths=["one", "two", ""])
    assert (scores.rewards, scores.statuses) == ([1, 0, -1], ["ok", "ok", "reward_error"])


@pytest.mark.slow
def test_a_lambda_or_a_closure_is_a_reward_that_can_still_be_killed():
    bonus = 10

    def hangs(prompt, response):
        while response == "hang":
            pass
        return len(prompt) + bonus

    with ScoringPool([hangs, lambda response: len(response)], timeout=0.5) as pool:
        scores = pool.score(["ab", "hang"], prompts=["p", "p"])
    assert (scores.rewards, scores.statuses) == ([13, None], ["ok", "reward_timeout"])
    assert (scores.columns["reward_hangs"][0], scores.columns["reward_lambda"][0]) == (11, 2)


def test_a_function_that_holds_a_lock_is_refused_with_the_way_out():
    lock = threading.Lock()
    with pytest.raises(UserError, match=r"cannot be sent.*lock.*inside the function"):
        ScoringPool(lambda response: lock.locked())


@pytest.mark.slow
@pytest.mark.parametrize(("held", "status"), [("1", 0), ("threading.Lock()", 1)])
def test_a_script_needs_a_guard_only_if_its_reward_cannot_be_sent(tmp_path, held, status):
    source = f"""
        import threading
        from rollsift.trainer import ScoringPool
        held = {held}
        def one(solution_str, ground_truth):
            return bool(held)
        ScoringPool(one)
    """
    done = run_python(write_reward(tmp_path, source, "train.py"), cwd=tmp_path, status=status)
    assert ("if __name__ == '__main__'" in done.stderr) == bool(status)


def test_a_frames_columns_are_scored_as_lists_and_a_dropped_pool_ends():
    before, pool = psutil.Process().children(), ScoringPool("exact_match", num_processes=1)
    for form in (pd.Series, partial(pd.Series, dtype="string"), pl.Series, pa.array):
        scores = pool.score(form(["4", None]), ground_truths=form(["4", None]))
        assert (scores.rewards, scores.statuses) == ([1, None], ["ok", "no_response"])
    del pool
    assert psutil.Process().children() == before


def test_callers_are_served_at_once(tmp_path):
    with ScoringPool(meet, num_processes=3, timeout=20) as pool, ThreadPoolExecutor(3) as threads:
        calls = threads.map(lambda name: pool.score([str(tmp_path / name)]), "abc")
        assert [scores.rewards for scores in calls] == [[3]] * 3


@pytest.mark.slow
def test_each_of_many_callers_gets_what_it_would_alone():
    rows = [(f"A: {n % 3}", n % 2, "gsm8k") for n in range(40)]
    rows += [("B", "B", "mmlu"), ("B", "no option", "mmlu"), ("1", "1", "what"), (None, "", "math")]

    def score(row):
        try:
            return pool.score([row[0]], ground_truths=[row[1]], data_sources=[row[2]])
        except UserError as error:
            return str(error)

    with ScoringPool("auto", num_processes=2) as pool, ThreadPoolExecutor(32) as threads:
        alone = list(map(score, rows))
        assert list(threads.map(score, rows * 3)) == alone * 3
    assert [each.rewards[0] for each in alone[:4] + alone[40:42]] == [1, 1, 0, 0, 1, None]
    assert "data source 'what'" in alone[42]


def test_a_caller_does_not_wait_for_another_whose_reward_hangs(tmp_path):
    texts = [*"12345678", str(tmp_path / "a"), *"12345678"]
    with ScoringPool(meet, num_processes=2, timeout=60) as pool, ThreadPoolExecutor(17) as threads:
        calls = [threads.submit(pool.score, [text]) for text in texts]
        returned = as_completed(calls, timeout=30)
        assert sum(next(returned).result().rewards[0] for _ in range(16)) == 72
        for name in "bc":
            (tmp_path / name).touch()
        assert calls[8].result().rewards == [3]


def test_a_broken_reward_raises_in_its_threads_and_the_pool_can_go_on(pool):
    with ThreadPoolExecutor(16) as threads:
        calls = [threads.submit(pool.score, ["words"]) for _ in range(80)]
    assert {type(call.exception()) for call in calls} - {type(None)} == {RunError}
    assert pool.score(["5"]).rewards == [5]


def test_a_fork_and_a_pickled_copy_have_processes_of_their_own(pool):
    def pid_of(scoring):
        return scoring.score(["1"]).columns["pid"][0]

    first, forking = pid_of(pool), multiprocessing.get_context("fork")
    pids = forking.Queue()
    child = forking.Process(target=lambda: pids.put(pid_of(pool)), daemon=True)
    child.start()
    with pickle.loads(pickle.dumps(pool)) as copy:
        assert len({first, pid_of(copy), pids.get(timeout=30)}) == 3
    child.join()
    assert pid_of(pool) == first


def test_options_are_found_in_extra_infos_whose_keys_differ():
    infos = [{"choices": ["cat", "dog"]}, {"index": 1}]
    with ScoringPool("choice", num_processes=1) as pool:
        scores = pool.score(["B", "B"], ground_truths=["dog", "A"], extra_infos=infos)
    assert scores.rewards == [1, 0]
