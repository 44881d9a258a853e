import time

import pytest

from rollsift.errors import RunError, UserError
from rollsift.generation.generation import Generation
from rollsift.generation.generator import Generator
from rollsift.rewards.inputs import Inputs
from rollsift.run_state import RunState
from rollsift.transforms import GenerateSettings
from tests.generation.generating import generate, placed
from tests.generation.openai_server import serve
from tests.support import column


@pytest.fixture
def server(monkeypatch):
    monkeypatch.delenv("OPENAI_API_KEY", raising=False)
    with serve() as running:
        yield running


@pytest.mark.parametrize("path", ["", "/", "/v1", "/v1/", "/v1/chat/completions"])
def test_plain_text_is_sent_as_a_users_turn_to_the_servers_only_model(server, path):
    kept, _ = generate(server.address + path, ["mixed"], num_generations=3, temperature=0.7)
    (request,) = server.requests
    assert request["path"] == "/v1/chat/completions"
    assert request["messages"] == [{"role": "user", "content": "mixed"}]
    assert (request["model"], request["n"], request["temperature"]) == ("policy", 3, 0.7)
    assert column(kept, "response") == ["it is 0", "it is 1", "it is 0"]
    assert column(kept, "response_ids") == [[2, 2, 1]] * 3
    assert column(kept, "finish_reason") == ["stop"] * 3


@pytest.mark.parametrize(
    ("prompt", "raw"),
    [("once upon", True), ("<|im_start|>user\nhi<|im_end|>\n", False), ([5, 6], False)],
)
def test_raw_text_templated_text_and_token_ids_are_continued_as_they_are(server, prompt, raw):
    generate(server.address, [prompt], raw_prompts=raw)
    assert [(r["path"], r["prompt"]) for r in server.requests] == [("/v1/completions", prompt)]


def test_the_stored_answer_is_not_sent_and_the_tools_are(server):
    turns = [{"role": "user", "content": "q"}, {"role": "assistant", "content": "gold"}]
    generate(server.address, [{"prompt": turns, "tools": '[{"type": "function"}]'}])
    assert server.requests[0]["messages"] == turns[:1]
    assert server.requests[0]["tools"] == [{"type": "function"}]


def test_a_server_that_gives_fewer_choices_is_asked_again_with_other_seeds(server):
    server.most_choices = 3
    kept, _ = generate(server.address, ["mixed"], num_generations=8)
    assert column(server.requests, "n") == [8, 5, 2]
    assert len(set(column(server.requests, "seed"))) == 3
    assert column(kept, "rollout_id") == [f"0-1-{item}" for item in range(8)]


@pytest.mark.parametrize(
    "unknown", [{"return_token_ids"}, {"return_token_ids", "logprobs", "n"}, {"n"}]
)
def test_tokens_are_counted_whichever_parameters_a_server_refuses(server, unknown):
    server.unknown = unknown
    kept, _ = generate(server.address, ["a", "b"], num_generations=2, http_concurrency=1)
    assert column(kept, "response_length") == [3] * 4
    assert not server.requests[-1].keys() & unknown


def test_a_tokenizer_counts_what_the_server_does_not(server, tokenizer):
    server.unknown, server.say = {"return_token_ids"}, lambda *_: "one two three four"
    kept, _ = generate(server.address, ["one"], num_generations=2, tokenizer=tokenizer)
    assert column(kept, "response_length") == [4, 4]


def test_no_more_requests_run_at_once_than_allowed(server):
    server.delay = 0.05
    generate(server.address, list("abcdefghijkl"), http_concurrency=3)
    assert server.most_busy == 3


def test_passing_faults_are_retried(server):
    server.faults = [503, 429]
    kept, rejected = generate(server.address, ["a"])
    assert (len(kept), rejected) == (8, [])


def test_a_refused_prompt_costs_only_its_own_rollouts(server):
    kept, rejected = generate(server.address, ["refuse", "b"], num_generations=2)
    assert column(kept, "prompt") == ["b", "b"]
    assert column(rejected, "reason") == ["generation_failed"] * 2
    assert "answered 400" in rejected[0]["detail"]


def test_a_reply_without_choices_is_a_failure_and_no_endless_loop(server):
    server.most_choices = 0
    _, rejected = generate(server.address, ["a"], num_generations=2)
    assert ["no choices" in row["detail"] for row in rejected] == [True, True]


def test_a_group_size_rejects_what_is_left_of_an_incomplete_group(server):
    server.most_choices, server.faults = 1, [200, 418]
    kept, rejected = generate(server.address, ["a"], num_generations=2, group_size=2)
    assert (kept, column(rejected, "reason")) == ([], ["generation_failed", "wrong_group_size"])


def test_the_key_comes_from_the_environment_and_reaches_no_message(server, monkeypatch):
    server.key = "sk-right"
    monkeypatch.setenv("OPENAI_API_KEY", "sk-wrong")
    with pytest.raises(RunError, match=r"401 \(a key is taken from OPENAI_API_KEY\)") as raised:
        generate(server.address, ["a"])
    assert "sk-wrong" not in str(raised.value)
    monkeypatch.setenv("OPENAI_API_KEY", "sk-right")
    assert len(generate(server.address, ["a"])[0]) == 8


def test_one_of_several_models_has_to_be_named(server):
    server.models = ["small", "large"]
    with pytest.raises(UserError, match="--generator_model: small, large"):
        generate(server.address, ["a"])
    generate(server.address, ["a"], generator_model="large")
    assert column(server.requests, "model") == ["large"]


@pytest.mark.parametrize("media", [{"image": "a.png"}, {"videos": ["a.mp4"]}])
def test_other_media_that_the_model_would_not_see_are_refused(server, media):
    with pytest.raises(UserError, match=f"a column {next(iter(media))}, which"):
        generate(server.address, [{"prompt": "q", **media}])


def test_images_that_the_model_would_not_see_are_refused(server):
    with pytest.raises(UserError, match="a column images"):
        generate(server.address, [{"prompt": "a", "images": ["cat.png"]}])


def test_only_what_was_not_saved_is_asked_for_again(server, tmp_path):
    server.most_choices, server.faults = 1, [200, 200, 418]
    generate(server.address, ["mixed"], cache=tmp_path, num_generations=4)
    kept, _ = generate(server.address, ["mixed"], cache=tmp_path, num_generations=4)
    assert column(kept, "response") == ["it is 0", "it is 1"] * 2
    assert server.given["mixed"] == 4


def test_the_tools_of_a_batch_request_are_sent(server):
    generate(server.address, [{"prompt": "q", "body": {"tools": [{"type": "function"}]}}])
    assert server.requests[0]["tools"] == [{"type": "function"}]


@pytest.mark.parametrize(
    ("tools", "said"), [(True, "are not a list"), ("saw, axe", "are not JSON: 'saw, axe'")]
)
def test_tools_that_cannot_be_sent_fail_their_rollouts_with_the_cause(server, tools, said):
    _, (lost,) = generate(server.address, [{"prompt": "q", "tools": tools}], num_generations=1)
    assert (lost["reason"], lost["detail"]) == ("generation_failed", f"its tools {said}")


def test_a_high_concurrency_is_reached(server):
    server.socket.listen(64)
    give_up = time.monotonic() + 10
    server.hold = lambda asked: server.most_busy < 40 and time.monotonic() < give_up
    generate(server.address, [f"q{n}" for n in range(40)], http_concurrency=40)
    assert server.most_busy == 40


def test_a_reward_does_not_see_the_stored_answer_either(server):
    turns = [{"role": "user", "content": "q"}, {"role": "assistant", "content": "gold"}]
    generator = Generator(GenerateSettings(generator=server.address))
    step = Generation(generator, RunState())
    (made,) = (*step.add(placed([turns])), *step.flush())
    (messages,) = Inputs(made.kept, [0], None)["messages"]
    assert column(messages, "content") == ["q", "it is 0"]
