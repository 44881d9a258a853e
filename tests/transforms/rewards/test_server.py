import json

import pytest

from tests.support import scored, write_jsonl
from tests.transforms.rewards.calls import rewards_of
from tests.transforms.rewards.reward_server import serve

ROWS = [{"prompt": "p", "response": f"r{n}", "answer": "gold"} for n in range(3)]


@pytest.fixture
def server():
    with serve() as running:
        yield running


def ask(server, rows=ROWS, path="/get_reward", **settings):
    return rewards_of(rows, reward=server.address + path, **{"http_concurrency": 1, **settings})


def test_openrlhfs_protocol(server, monkeypatch):
    monkeypatch.setenv("ROLLSIFT_REWARD_API_KEY", "s3cret")
    assert ask(server) == [0, 1, 2]
    body = {"query": ["pr0", "pr1", "pr2"], "prompts": ["p"] * 3, "labels": ["gold"] * 3}
    assert [request[1:] for request in server.requests] == [("Bearer s3cret", body)]


def test_vllms_protocol_for_text_and_for_chats(server):
    assert ask(server, ROWS[2:], "/classify", reward_kwargs={"model": "m"}) == [2]
    turn = {"role": "user", "content": "p"}
    assert ask(server, [{"prompt": [turn], "response": "r1"}], "/classify") == [1]
    chat = {"messages": [turn, {"role": "assistant", "content": "r1"}]}
    assert [body for _, _, body in server.requests] == [{"model": "m", "input": "pr2"}, chat]


@pytest.mark.parametrize("faults", [[500, 503], ["drop", "drop"], ["cut"]])
def test_a_passing_fault_is_retried(server, faults):
    server.faults = list(faults)
    assert ask(server, ROWS[1:2]) == [1]
    assert len(server.requests) == len(faults) + 1


def test_retry_after_is_honoured(server):
    server.faults = [429]
    assert ask(server) == [0, 1, 2]
    first, second = (moment for moment, _, _ in server.requests)
    assert second - first >= 1


@pytest.mark.slow
def test_a_server_that_keeps_failing_is_a_failed_reward(server):
    server.faults = [500] * 100
    assert ask(server, ROWS[:1]) == ["reward_error"]
    assert len(server.requests) == 6


@pytest.mark.parametrize(
    ("text", "outcome"), [("hang 1", "reward_timeout"), ("refuse 1", "reward_error")]
)
def test_a_text_that_the_server_cannot_take_costs_only_its_rollout(server, text, outcome):
    assert ask(server, [*ROWS, {"prompt": "p", "response": text}], timeout=1) == [0, 1, 2, outcome]


def test_no_more_requests_run_at_once_than_allowed(server):
    server.delay = 0.1
    assert ask(server, ROWS * 15, "/classify", http_concurrency=3) == [0, 1, 2] * 15
    assert server.most_busy == 3


def test_no_key_or_password_is_shown_or_stored(server, rollsift, tmp_path, monkeypatch):
    monkeypatch.setenv("ROLLSIFT_REWARD_API_KEY", "s3cret")
    address = server.address.replace("//", "//me:s3cret@") + "/classify"
    job = (
        "run",
        "--rollouts",
        write_jsonl(tmp_path / "r.jsonl", scored(a=[0] * 3)),
        "--reward",
        address,
    )
    server.faults = [401]
    run = rollsift(*job, "--reward_kwargs", '{"api_key": "s3cret"}', "--k", "all")
    assert (
        "answered 401 (a key is taken from ROLLSIFT_REWARD_API_KEY): bad key: Bearer ***" in run.err
    )
    assert "s3cret" not in json.dumps([run.manifest, run.rejects, run.out, run.err])
