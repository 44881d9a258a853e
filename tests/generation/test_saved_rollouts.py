"""A saved rollout is used exactly when the prompt, the model and the sampling are the same."""

import pytest

from rollsift import json_client
from rollsift.errors import RunError
from tests.generation.generating import generate
from tests.generation.openai_server import serve
from tests.support import column


@pytest.fixture
def server():
    with serve() as running:
        running.say = lambda asked, number: f"{asked} {number}"
        yield running


@pytest.fixture
def texts(server, tmp_path):
    def made(prompts=("a",), address=None, **settings):
        settings = {"num_generations": 2, **settings}
        kept, _ = generate(address or server.address, prompts, cache=tmp_path, **settings)
        return sorted(column(kept, "response"))

    return made


def test_only_new_prompts_and_further_generations_are_asked_for(texts, server):
    texts(["a", "b"])
    assert texts(["c", "a"], num_generations=3) == ["a 0", "a 1", "a 2", "c 0", "c 1", "c 2"]
    assert server.given == {"a": 3, "b": 2, "c": 3}
    assert len(set(column(server.requests, "seed"))) == 4


@pytest.mark.parametrize(
    ("change", "is_asked_again"),
    [
        ({"temperature": 0.5}, True),
        ({"max_new_tokens": 9}, True),
        ({"seed": 1}, True),
        ({"generator_kwargs": {"top_p": 0.9}}, True),
        ({"system_prompt": "Be brief."}, True),
        ({"raw_prompts": True}, True),
        ({"prompts": [{"prompt": "a", "tools": [{"type": "function"}]}]}, True),
        ({"generator_model": "another"}, True),
        ({"generator_model": "policy"}, False),
        ({"temperature": 1, "http_concurrency": 2, "max_rounds": 3}, False),
        ({"generator_kwargs": {"api_key": "new"}}, False),
        ({"prompts": [{"prompt": "a", "answer": 7}]}, False),
    ],
)
def test_what_changes_the_sampling_misses(texts, server, change, is_asked_again):
    texts()
    texts(**change)
    assert server.given["a"] == 2 + 2 * is_asked_again


def test_a_model_is_known_by_its_name_and_weights_and_not_by_its_address(texts, server):
    texts()
    with serve() as moved:
        assert texts(address=moved.address) == ["a 0", "a 1"]
    server.models = ["another"]
    assert texts() == ["a 2", "a 3"]
    server.weights = "/checkpoints/step-200"
    assert texts() == ["a 4", "a 5"]


def test_a_server_that_is_gone_is_needed_only_for_new_rollouts(texts, monkeypatch):
    monkeypatch.setattr(json_client, "_RETRIES", json_client._RETRIES.new(total=0))
    with serve() as gone:
        first = texts(address=gone.address)
    assert texts(address=gone.address) == first
    with pytest.raises(RunError, match="gave no reply"):
        texts(["a", "b"], address=gone.address)


def test_a_prompt_has_the_same_seed_wherever_it_stands(server):
    for prompts in (["a", "b"], ["c", "b", "a"]):
        generate(server.address, prompts)
    assert len({(r["messages"][0]["content"], r["seed"]) for r in server.requests}) == 3
