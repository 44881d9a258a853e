"""Generation, refill and reuse against a real inference server."""

import json

import pytest

from tests.generation.llama_server import serve
from tests.support import ROOT, column, write_jsonl

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with serve(tmp_path_factory.mktemp("llama")) as running:
        yield running


@pytest.fixture
def job(rollsift, server, tmp_path):
    unsolved = {"question": "Which number am I thinking of?", "answer": "739184625"}
    file = write_jsonl(tmp_path / "p.jsonl", [unsolved])  # so that one round cannot be enough

    def run(*flags, generations=4):
        given = [
            "--prompts",
            f"{file},{ROOT}/examples/questions.jsonl",
            "--generator",
            server.address,
        ]
        given += ["--num_generations", generations, "--max_new_tokens", 20, "--temperature", 0.7]
        return rollsift("run", *given, "--reward", "math", "--k", "all", *flags)

    return run


def test_rounds_refill_to_the_target_and_another_filter_asks_for_nothing(job, server):
    first = job("--target_groups", 3)
    rewards = {}
    for row in first.data:
        rewards.setdefault(row["prompt"], set()).add(row["reward"])
    assert list(rewards.values()) == [{0, 1}] * 3
    assert len(first.manifest["rounds"]) > 1
    every = [*first.data, *first.rejects]
    assert all(row["response"] and 0 < row["response_length"] <= 20 for row in every)
    assert first.manifest["generation"]["tokens"] == sum(column(every, "response_length"))

    before = server.steps()
    again = job("--target_groups", 3, "--estimator", "verl", "--reuse", first.folder)
    assert server.steps() == before > 0
    assert column(again.data, "response") == column(first.data, "response")


def test_the_default_flags_fill_every_group_of_more_prompts_than_there_are_slots(rollsift, server):
    slots = server.get("/props").json()["total_slots"]
    prompts = ["--prompts", ROOT / "examples/questions.jsonl", "--num_prompts", 3 * slots]
    # The limit only saves time.
    made = ["--generator", server.address, "--max_new_tokens", 8]
    run = rollsift("run", *prompts, *made, "--reward", "math", "--keep_uniform", "--k", "all")
    assert slots < 8
    assert (len(run.data), run.rejects) == (3 * slots * 8, [])
    assert len(set(column(run.data, "response"))) > 3 * slots * 4
    assert all(0 < row["response_length"] <= 8 for row in run.data)
    assert not any("refused" in text for text in run.manifest["warnings"])
    for slot in server.get("/slots").json():
        assert slot["params"]["top_k"] <= 0
        assert (slot["params"]["min_p"], slot["params"]["top_p"]) == (0, 1)


def test_more_generations_than_the_server_has_slots_add_to_the_saved_ones(job):
    few = job("--num_prompts", 2, "--keep_uniform", generations=2)
    many = job("--num_prompts", 2, "--keep_uniform", "--reuse", few.folder, generations=8)
    assert (many.manifest["reused"]["rollouts"], many.manifest["generation"]["rollouts"]) == (4, 12)
    texts = {row["rollout_id"]: row["response"] for row in many.data}
    assert len(texts) == 16
    assert len(set(texts.values())) > 4
    assert all(texts[row["rollout_id"]] == row["response"] for row in few.data)


def test_stopping_early_spares_the_server_and_reuse_completes_the_groups(job, server):
    def steps_for(*flags):
        before = server.steps()
        return job("--num_prompts", 8, *flags, generations=8), server.steps() - before

    early, paid = steps_for("--early_stop", 0.1, "--min_pass_rate", 0.4)
    full, rest = steps_for("--min_pass_rate", 0.4, "--reuse", early.folder)
    saved = early.manifest["early_stop"]["rollouts_saved"]
    assert full.manifest["generation"]["rollouts"] == saved >= 16
    assert full.manifest["reused"]["rollouts"] == 64 - saved
    assert min(paid, rest) > 0


def test_the_system_prompt_and_the_sampling_settings_take_effect(job):
    def answers(*flags):
        greedy = ["--generator_kwargs", '{"top_k": 1, "stop": ["."]}']
        return column(job("--num_prompts", 3, "--keep_uniform", *greedy, *flags).data, "response")

    plain = answers()
    assert 3 <= len(set(plain)) <= 6  # of 12; the batches round differently
    assert not any("." in text for text in plain)
    assert answers("--system_prompt", "You are a pirate. Begin with Ahoy.") != plain


def test_a_judge_gives_verdicts_or_failures_and_its_calls_are_reused(run, server):
    rows = [
        {"prompt": "What is 2 + 2?", "answer": "4", "response": f"It is {n}."} for n in range(2, 8)
    ]
    judge = ("--reward", f"judge:{server.address}", "--http_concurrency", 2, "--keep_uniform")
    judge += ("--k", "all")
    # So small a model keeps to no form by itself.
    grammar = 'root ::= [A-Za-z0-9 ]{10,40} ".\\nVerdict: " ("yes" | "no")'
    held = ("--reward_kwargs", json.dumps({"request": {"grammar": grammar}}))
    first = run(rows, *judge, *held)
    assert len(first.data) == 6
    for row in first.data:
        assert row["judge_reasoning"].endswith(f"Verdict: {'yes' if row['reward'] else 'no'}")
    before = server.steps()
    assert run(rows, *judge, *held, "--reuse", first.folder).data == first.data
    assert server.steps() == before
    cut = run(rows, *judge, "--reward_kwargs", '{"max_tokens": 1}', status=1)
    assert "cut off at its max_tokens" in cut.err


def test_a_judge_that_keeps_to_no_form_gives_its_verdict_as_structured_output(run, server):
    rows = [{"prompt": "What is 2 + 2?", "answer": "4", "response": "It is 5."}]
    request = json.dumps({"request": {"stop": ["."]}})  # or so small a model may never end
    judge = ("--reward", f"judge:{server.address}", "--reward_kwargs", request)
    (row,) = run(rows, *judge, "--keep_uniform", "--k", "all").data
    verdict = json.loads("{" + row["judge_reasoning"].rpartition("{")[2])["verdict"]
    assert row["reward"] == (verdict == "yes")
