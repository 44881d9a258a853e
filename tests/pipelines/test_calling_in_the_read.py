"""A function of one rollout is called where the text lies, for as long as that gains."""

import pytest

from rollsift.data import sizes
from rollsift.rewards import patience
from rollsift.rewards.results import CallResult
from rollsift.storage import spill
from tests.pipelines.test_fetch import PADDING
from tests.support import by_response, write_jsonl, write_reward

ROWS = [
    {"prompt": f"q{n % 50}", "response": f"{n}{PADDING} \\boxed{{x+{n % 3}}}", "answer": "1+x"}
    for n in range(400)
]


@pytest.fixture
def job(rollsift, tmp_path, monkeypatch):
    """Runs a function of the row's number `n`, and gives the run the numbers that were called."""
    monkeypatch.setattr(sizes, "BLOCK", 20_000)
    monkeypatch.setattr(sizes, "GRADED_FIRST", 100_000)

    def run(body, *flags, **expected):
        (log := tmp_path / "calls").write_text("")
        source = f"""
            import time
            def f(solution_str):
                n = int(solution_str.split()[0])
                with open({str(log)!r}, "a") as log:
                    print(n, file=log)
                {body}
        """
        rollouts = write_jsonl(tmp_path / "r.jsonl", ROWS)
        reward = f"{write_reward(tmp_path, source)}:f"
        done = rollsift("run", "--rollouts", rollouts, "--reward", reward, *flags, **expected)
        return done, list(map(int, log.read_text().split()))

    return run


@pytest.fixture
def shuffled(monkeypatch):
    """The numbers of the responses that went into the grouping with their text."""
    found, usual = [], spill.Spiller.add

    def add(spiller, batch, keys):
        if spiller._stream == "rollout":
            found.extend(int(text.split()[0]) for text in batch["response"].drop_null().tolist())
        return usual(spiller, batch, keys)

    monkeypatch.setattr(spill.Spiller, "add", add)
    return found


def test_no_text_is_shuffled_for_a_quick_function(job, shuffled):
    run, calls = job("return n % 7", "--k", "all")
    assert (sorted(calls), shuffled) == (list(range(400)), [])
    assert by_response(run.data, "reward") == {r["response"]: n % 7 for n, r in enumerate(ROWS)}


@pytest.mark.slow
def test_a_small_input_is_grouped_first(job, shuffled, monkeypatch):
    monkeypatch.setattr(sizes, "GRADED_FIRST", 1_000_000)
    assert sorted(job("return n % 7")[1]) == sorted(shuffled) == list(range(400))


def test_failures_at_the_head_of_the_input_do_not_stop_the_run(job, shuffled):
    run, calls = job("return n % 7 / (n >= 80)")
    assert run.manifest["rollouts"]["rejected"]["reward_error"] == 80
    assert sorted(calls) == list(range(400))
    assert 399 in shuffled
    assert 0 not in shuffled


@pytest.mark.slow
def test_a_broken_function_is_stopped_early(job):
    run, calls = job("time.sleep(0.02); return 1 / 0", "--num_processes", 2, status=1)
    assert "ZeroDivisionError" in run.err
    assert len(calls) < 200


@pytest.mark.slow
@pytest.mark.parametrize(
    ("returned", "beside"),
    [
        ("{'score': n % 7, 'note': [n, 'text', None][n % 3], 'half': n / 2 if n > 200 else n}", []),
        ("{'overall': n % 7, 'style': n % 2, 'depth': n % 3}", []),
        ("{'score': n % 7, f'key{n}': n, 'acc': n % 7 > 3}", []),
        ("None if n % 9 == 0 else n % 7 / (n % 11)", []),
        ("n % 7", ["--reward", "math"]),
    ],
)
def test_giving_up_half_way_changes_no_result(job, shuffled, monkeypatch, returned, beside):
    def results(*flags):
        shuffled.clear()
        run, calls = job(f"return {returned}", *beside, *flags)
        assert sorted(calls) == list(range(400))
        rewards = {name: about["mean"] for name, about in run.manifest["rewards"].items()}
        return run.data, run.groups, run.scores, run.rejects, rewards, run.manifest["warnings"]

    after_grouping = results("--group_size", 8)  # which might drop a row, and so comes first
    assert len(shuffled) == 400
    assert (results(), shuffled) == (after_grouping, [])
    monkeypatch.setattr(patience.Patience, "lasts", lambda self: self._calls < 150)
    assert results() == after_grouping
    assert 0 < len(shuffled) < 400


def test_patience_ends_with_slow_calls_and_not_with_one_hang():
    quick, slow = (patience.Patience(0.25) for _ in range(2))
    quick.observe([CallResult(1, seconds=each) for each in [0.001] * 9000 + [600]])
    slow.observe([CallResult(1, seconds=0.1)] * 40)
    assert (quick.lasts(), slow.lasts()) == (True, False)
