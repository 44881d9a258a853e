import json
import math
import random
import socket
from types import SimpleNamespace

import pytest
import urllib3

from rollsift.curation.tokenizer import load_tokenizer
from rollsift.errors import UserError
from rollsift.json_client import JsonClient, ServerError, _Retry
from rollsift.redaction import redact
from rollsift.rewards.budget import commonest_failure
from rollsift.rewards.queries import queries
from tests.generation.mangling import mangled
from tests.rewards.calls import rewards_of, score_rows
from tests.rewards.reward_server import serve
from tests.support import scored, write_jsonl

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


@pytest.mark.slow
def test_vllms_protocol_for_text_and_for_chats(server):
    assert ask(server, ROWS[2:], "/classify", reward_kwargs={"model": "m"}) == [2]
    turn = {"role": "user", "content": "p"}
    assert ask(server, [{"prompt": [turn], "response": "r1"}], "/classify") == [1]
    chat = {"messages": [turn, {"role": "assistant", "content": "r1"}]}
    raw = {"use_activation": False, "activation": False}
    sent = [body for _, _, body in server.requests]
    assert sent == [{"model": "m", "input": "pr2", **raw}, {**chat, **raw}]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("path", "how"),
    [
        ("/classify", {}),
        ("/classify", {"kind": "sglang"}),
        pytest.param("/classify", {"is_old": True}, marks=pytest.mark.slow),
        pytest.param("/v1/classify", {"kind": "sglang"}, marks=pytest.mark.slow),
        pytest.param(
            "/v1/classify", {"kind": "sglang", "owner": "a router"}, marks=pytest.mark.slow
        ),
    ],
)
def test_one_label_scores_its_logit_and_several_the_last_ones_probability(server, path, how):
    vars(server).update(how, scale=9)
    rows = [{"prompt": "p", "response": f"r{n}"} for n in (2, 3)]
    assert ask(server, rows, path) == [18, 27]
    server.labels, server.scale = 2, math.log(2)
    assert ask(server, rows, path) == pytest.approx([4 / 5, 8 / 9])


@pytest.mark.slow
def test_the_user_may_ask_for_the_sigmoid(server):
    assert ask(server, ROWS[:1], "/classify", reward_kwargs={"use_activation": True}) == [0.5]


@pytest.mark.parametrize(("kind", "adds_bos"), [("vllm", True), ("sglang", False)])
def test_templated_text_reaches_a_classifier_with_one_bos_and_its_end(server, kind, adds_bos):
    server.kind, server.adds_bos = kind, adds_bos
    assert ask(server, [{"prompt": "<s>[INST] q [/INST]", "response": " 4"}], "/classify") == [4]
    assert server.seen == [["<s>", "[INST]", "q", "[/INST]", "4</s>"]]


@pytest.mark.slow
def test_sglang_gets_a_chat_through_the_whole_template_as_verl_sends_it(server, tokenizer):
    server.kind = "sglang"
    rows = [{"prompt": [{"role": "user", "content": "q"}], "response": "4"}]
    assert ask(server, rows, "/v1/classify", tokenizer=tokenizer) == [4]
    assert server.requests[0][2] == {"input": "user q <eos> assistant 4 <eos> "}
    _, statistics = score_rows(rows, reward=server.address + "/v1/classify")
    assert "Give the model's --tokenizer" in commonest_failure(statistics)[1].detail


def test_openrlhfs_query_has_one_end_token_unless_it_was_cut_off(server):
    prompt = "<|im_start|>assistant\n"
    said = [("1", "stop"), ("2<|im_end|>", "stop"), ("3", "length"), ("4", None)]
    rows = [{"prompt": prompt, "response": text, "finish_reason": why} for text, why in said]
    assert ask(server, rows) == [1, 2, 3, 4]
    ((_, _, body),) = server.requests
    ended = ["1<|im_end|>", "2<|im_end|>", "3", "4<|im_end|>"]
    assert (body["query"], body["labels"]) == ([prompt + text for text in ended], [""] * 4)


@pytest.mark.slow
def test_the_end_token_is_the_tokenizers_own(tokenizer):
    assert queries(load_tokenizer(tokenizer), ["q "], ["a"], ["stop"]) == ["q a<eos>"]


@pytest.mark.parametrize(
    ("kind", "path"),
    [
        ("vllm", "/classify"),
        pytest.param("sglang", "/v1/classify", marks=pytest.mark.slow),
        pytest.param("vllm", "/get_reward", marks=pytest.mark.slow),
    ],
)
def test_a_mangled_reply_costs_no_other_rollout_its_score(server, kind, path):
    server.kind, chance = kind, random.Random(0)

    def mangle(text, reply):
        if len(reply.get("rewards", ())) > 1:  # so that each rollout is asked for alone
            return b""
        return mangled(reply, chance) if "odd" in text else reply

    server.mangle = mangle
    rows = [{"prompt": "p", "response": text} for text in ("odd 1", "plain 7") * 100]
    how = {"reward": server.address + path, "http_concurrency": 1, "max_failure_rate": 1}
    found = [(r["response"], r["reward"], r["reward_status"]) for r in score_rows(rows, **how)[0]]
    assert found.count(("plain 7", 7, "ok")) == 100
    assert {status for _, _, status in found} - {"ok"}


def test_a_rate_limit_is_waited_out_for_over_a_minute(server, monkeypatch):
    waits = []
    monkeypatch.setattr(urllib3.util.retry, "time", SimpleNamespace(sleep=waits.append))
    client = JsonClient(server.address + "/get_reward", "reward", "KEY", {})
    for retry_after in ("", "0", "soon"):
        server.faults, server.retry_after = [429] * 10, retry_after
        assert client.post({"query": ["3"]})["rewards"] == [3]
        assert 60 < sum(waits) < 120
        waits.clear()
    server.faults, server.retry_after = [429], "9" * 400
    client.post({"query": ["3"]})
    assert waits == [300]


@pytest.mark.slow
@pytest.mark.parametrize("faults", [[500, 503], ["drop", "drop"], ["cut"]])
def test_a_passing_fault_is_retried(server, faults):
    server.faults = list(faults)
    assert ask(server, ROWS[1:2]) == [1]
    assert len(server.requests) == len(faults) + 1


@pytest.mark.slow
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


@pytest.mark.slow
@pytest.mark.parametrize(
    ("text", "outcome"), [("hang 1", "reward_timeout"), ("refuse 1", "reward_error")]
)
def test_a_text_that_the_server_cannot_take_costs_only_its_rollout(server, text, outcome):
    assert ask(server, [*ROWS, {"prompt": "p", "response": text}], timeout=1) == [0, 1, 2, outcome]


@pytest.mark.slow
def test_no_more_requests_run_at_once_than_allowed(server):
    server.delay = 0.1
    assert ask(server, ROWS * 15, "/classify", http_concurrency=3) == [0, 1, 2] * 15
    assert server.most_busy == 3


@pytest.mark.slow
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


@pytest.mark.parametrize("wait", ["0.01", "soon"])
def test_an_irregular_retry_after_is_no_failure(server, wait):
    server.faults, server.retry_after = [429], wait
    assert ask(server, ROWS[1:2]) == [1]


@pytest.mark.slow
@pytest.mark.parametrize("path", ["/classify", "/get_reward"])
@pytest.mark.parametrize("status", [200, 422])
def test_a_server_that_repeats_the_request_gives_no_secret_away(server, path, status):
    server.faults = [("echo", status)]
    address = server.address.replace("//", "//me:s3cret1@") + path + "?token=s3cret2"
    _, statistics = score_rows(ROWS[:1], reward=address, reward_kwargs={"api_key": "s3cret3"})
    shown = commonest_failure(statistics)[1].detail
    assert "Basic ***" in shown
    assert "s3cret" not in shown


def test_a_key_that_cannot_be_sent_is_refused_and_not_shown(server, monkeypatch):
    monkeypatch.setenv("ROLLSIFT_REWARD_API_KEY", "s3cret\nsecond line")
    with pytest.raises(UserError, match="holds a line break") as refusal:
        ask(server)
    assert "s3cret" not in str(refusal.value)


@pytest.mark.parametrize(
    ("address", "shown"),
    [
        ("s3://id:s3/cr+et@bucket/a", "s3://***@bucket/a"),
        ("https://me:p@ss@host:80/a", "https://***@host:80/a"),
        ("http://host:80/a@b", "http://host:80/a@b"),
        ("hf://datasets/a/b@main/c", "hf://datasets/a/b@main/c"),
    ],
)
def test_only_the_password_of_an_address_is_hidden(address, shown):
    assert redact(address) == shown


def test_only_the_first_request_waits_for_a_server_that_is_not_there(monkeypatch):
    waits = []
    monkeypatch.setattr(_Retry, "sleep", lambda *_: waits.append(1))
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        absent = JsonClient(f"http://127.0.0.1:{deaf.getsockname()[1]}", "reward", "KEY", {})
        for _ in range(3):
            with pytest.raises(ServerError, match="gave no reply"):
                absent.post({})
    assert len(waits) == 5
