"""What a server's model is really run with, and what a refusal changes."""

import random

import pytest

from rollsift.errors import RunError, UserError
from tests.generation.generating import generate
from tests.generation.openai_server import serve
from tests.support import column, write_jsonl

# What verl's rollouts are drawn from, unless its user says otherwise.
ON_POLICY = {
    "top_p": 1,
    "top_k": -1,
    "min_p": 0,
    "repetition_penalty": 1,
    "presence_penalty": 0,
    "frequency_penalty": 0,
    "stop": None,
}
GIVEN = {"top_p": 0.9, "top_k": 40, "min_p": 0.1, "repetition_penalty": 1.2, "stop": ["\n"]}
TURNS = [{"role": "system", "content": "s"}, {"role": "user", "content": "q"}]
AS_THE_MODEL_GETS_IT = [
    ({"prompt": "q"}, TURNS[1:]),
    ({"prompt": TURNS}, TURNS),
    ({"prompt": TURNS, "tools": '[{"type": "function"}]'}, TURNS),
    ({"prompt": "<s>[INST] q [/INST]"}, ["<s>", "[INST]", "q", "[/INST]"]),
    ({"prompt": [5, 6]}, [5, 6]),
]


@pytest.fixture
def server(monkeypatch):
    monkeypatch.delenv("OPENAI_API_KEY", raising=False)
    with serve() as running:
        yield running


def test_the_model_is_run_with_what_was_asked_for_and_with_no_default_of_the_server(server):
    for seed in range(60):
        chance = random.Random(seed)
        server.kind = chance.choice(["vllm", "sglang"])
        server.adds_bos = chance.random() < 0.5
        server.sampled.clear()
        row, prompt = chance.choice(AS_THE_MODEL_GETS_IT)
        given = dict(chance.sample(sorted(GIVEN.items()), chance.randrange(4)))
        count, limit = chance.randint(1, 3), chance.randint(17, 99)
        heat = chance.choice([0, 0.7, 1])
        server.faults = [400] * (chance.random() < 0.3)
        how = {"num_generations": count, "max_new_tokens": limit, "temperature": heat}
        kept, rejected = generate(server.address, [row], generator_kwargs=given, **how)
        expected = {**ON_POLICY, **given, "temperature": heat, "limit": limit, "prompt": prompt}
        assert server.sampled == [expected] * (1 if heat else count), seed
        assert (column(kept, "response_ids"), rejected) == ([[2, 2, 1]] * count, []), seed


def test_a_server_that_does_not_say_is_taken_to_add_a_bos(server):
    server.kind = "another"
    generate(server.address, ["<s>[INST] q"])
    assert server.sampled[0]["prompt"] == ["<s>", "[INST]", "q"]


def test_passing_refusals_change_no_other_request(server):
    server.faults = [200, 400, 200, *[400] * 4, 200, 400, 200]
    kept, rejected = generate(server.address, list("abcdefgh"), http_concurrency=1)
    assert {frozenset(request) for request in server.requests} == {frozenset(server.requests[0])}
    assert column(kept, "response_ids") == [[2, 2, 1]] * 6 * 8
    assert len(rejected) == 2 * 8


def test_refusals_of_the_very_first_request_change_no_other(server):
    server.faults = [400, 400]
    generate(server.address, ["a", "b"], http_concurrency=1)
    assert server.requests[-1].keys() == server.requests[0].keys()


def test_a_reasoning_model_of_openai_gets_its_limit_and_is_understood_once(server):
    server.kind = "openai"
    kept, _ = generate(server.address, list("abcd"), http_concurrency=1, max_new_tokens=77)
    assert (len(kept), column(server.sampled, "limit")) == (32, [77] * 4)
    asked = [request["messages"][0]["content"] for request in server.requests]
    assert [asked.count(prompt) for prompt in "bcd"] == [1, 1, 1]


def test_a_server_that_refuses_the_users_setting_stops_the_run_early_in_its_own_words(server):
    server.kind = "openai"
    prompts = [f"q{n}" for n in range(200)]
    with pytest.raises(RunError, match="Unknown parameter: 'top_k'"):
        generate(server.address, prompts, http_concurrency=1, generator_kwargs={"top_k": 20})
    assert not server.sampled
    assert len({request["messages"][0]["content"] for request in server.requests}) < 32


def test_many_refused_prompts_in_a_row_do_not_stop_the_run(server):
    prompts = [*(f"refuse {n}" for n in range(25)), "b"]
    kept, _ = generate(server.address, prompts, http_concurrency=1, num_generations=1)
    assert column(kept, "prompt") == ["b"]


@pytest.mark.parametrize(
    ("kwargs", "said"),
    [
        ({"n": 2}, "cannot set n: use --num_generations"),
        ({"max_completion_tokens": 9}, "use --max_new_tokens"),
        ({"stream": True}, "cannot set stream"),
        ({"top_p": float("nan")}, "a value that JSON does not have"),
        ({"chat_template_kwargs": "x"}, "is a JSON object"),
        ({"chat_template_kwargs": {"tokenize": True}}, "cannot set tokenize"),
    ],
)
def test_kwargs_that_rollsift_sets_itself_are_refused(server, kwargs, said):
    with pytest.raises(UserError, match=said):
        generate(server.address, ["a"], generator_kwargs=kwargs)
    assert not server.requests


@pytest.mark.parametrize(("slots", "asked"), [(4, [4, 4]), (3, [2] * 4), (1, [1] * 8)])
def test_a_server_with_few_slots_is_asked_for_fewer_choices_and_keeps_the_sampling(
    server, slots, asked
):
    server.slots = slots
    kept, rejected = generate(server.address, list("abcdef"), http_concurrency=1)
    assert (len(kept), rejected) == (48, [])
    assert all(ON_POLICY.items() <= ran.items() for ran in server.sampled)
    assert all("seed" in request for request in server.requests)
    assert [request.get("n", 1) for request in server.requests[-len(asked) :]] == asked


def test_an_unexplained_refusal_costs_the_extras_before_the_sampling(server):
    server.unnamed = {"return_token_ids"}
    assert len(generate(server.address, ["a"])[0]) == 8
    (ran,) = server.sampled
    assert ON_POLICY.items() <= ran.items()


@pytest.mark.slow
@pytest.mark.parametrize("how", ["unknown", "unnamed"])
def test_a_run_says_which_sampling_settings_the_server_refused(server, rollsift, tmp_path, how):
    setattr(server, how, {"top_k"})
    prompts = write_jsonl(tmp_path / "p.jsonl", [{"prompt": "mixed", "answer": "1"}])
    run = rollsift("run", "--prompts", prompts, "--generator", server.address, "--reward", "math")
    assert any("top_k, so its own defaults applied" in text for text in run.manifest["warnings"])


@pytest.mark.parametrize("prompt", ["q", [5, 6]])
@pytest.mark.parametrize(
    "complaint",
    [
        "maximum context length is 100 tokens, you asked for more (70 in the messages, ",
        (
            "'max_tokens' or 'max_completion_tokens' is too large: {limit}. The maximum context "
            "length is 100 tokens and your request has 70 input tokens"
        ),
        "maximum context length is 100 tokens; it contains at least {over} input tokens",
        "max_tokens={limit} cannot be greater than max_model_len=max_total_tokens=100.",
        "exceeds the maximum context length of 101 tokens: 70 tokens from the input",
    ],
)
def test_a_long_prompt_gets_the_rest_of_the_context(server, prompt, complaint):
    server.context, server.too_long = 100, complaint
    kept, _ = generate(server.address, [prompt], max_new_tokens=50)
    assert (len(kept), server.sampled[-1]["limit"]) == (8, 30)
    assert ON_POLICY.items() <= server.sampled[-1].items()


def test_a_prompt_that_fills_the_context_fails_in_the_servers_words(server):
    server.context, server.too_long = 70, "maximum context length is 70 tokens"
    _, rejected = generate(server.address, ["q"], num_generations=1)
    assert "maximum context length is 70" in rejected[0]["detail"]


def test_deterministic_sglang_gets_a_seed_for_each_rollout(server):
    server.kind, server.deterministic, server.faults = "sglang", True, [529]
    assert len(set(column(generate(server.address, ["q"])[0], "response"))) == 8
