"""From prompts alone to a training batch, through the command."""

import os
import random
import shutil
import socket
import subprocess
import sys
import time
from collections import Counter
from pathlib import Path

import pyarrow.parquet as pq
import pytest
from huggingface_hub import snapshot_download
from transformers import AutoTokenizer

from rollsift.errors import UserError
from rollsift.trainer import RolloutCollator, RolloutDataset
from tests.generation.mangling import mangled
from tests.generation.openai_server import serve
from tests.pipelines.test_resuming import EAGER
from tests.support import ROOT, column, write_jsonl, write_reward

CHAT_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"


@pytest.fixture
def server():
    with serve() as running:
        yield running


def job(folder, server, prompts):
    file = write_jsonl(folder / "p.jsonl", [{"prompt": p, "answer": "it is 1"} for p in prompts])
    how = ["--generator", server.address, "--num_generations", "2", "--reward", "exact_match"]
    return ["run", "--prompts", str(file), *how]


def every_third_mixed(count):
    return [f"{'flat' if number % 3 else 'mixed'} {number}" for number in range(count)]


def test_generated_rollouts_are_scored_and_all_accounted_for(rollsift, tmp_path, server):
    run = rollsift(*job(tmp_path, server, ["mixed", "flat", "mixed", "refuse"]))
    assert [(r["rollout_id"], r["reward"]) for r in run.data] == [("0-1-0", 0), ("0-1-1", 1)]
    assert run.manifest["prompts"] == {"read": 4, "kept": 3, "rejected": {"duplicate_prompt": 1}}
    rejected = {"generation_failed": 2, "uniform_group": 2}
    assert run.manifest["rollouts"] == {"read": 6, "kept": 2, "rejected": rejected}
    failed = [r for r in run.rejects if r["reason"] == "generation_failed"]
    assert {(r["source_file"], r["source_row"]) for r in failed} == {(f"{tmp_path}/p.jsonl", 4)}
    assert Counter(column(run.groups, "reason")) == dict.fromkeys([None, *rejected], 1)
    assert "2 of 6 rollouts could not be generated" in run.err


@pytest.mark.slow
def test_prompts_that_would_share_a_group_count_as_one(rollsift, tmp_path, server):
    rollsift(*job(tmp_path, server, ["a", "a", "b", "c"]), "--num_prompts", 2)
    assert server.given == {"a": 2, "b": 2}


@pytest.mark.slow
def test_rounds_refill_to_exactly_the_target_with_fresh_prompts(rollsift, tmp_path, server):
    prompts = every_third_mixed(100)
    flags = ["--target_groups", 6, "--max_rounds", 4, "--keep_order"]
    run = rollsift(*job(tmp_path, server, [prompts[0], *prompts]), *flags)
    assert column(run.data, "prompt")[::2] == prompts[:18:3]
    first, *later = rounds = run.manifest["rounds"]
    assert first == {"number": 1, "prompts": 6, "rollouts": 12, "kept": 2}
    assert later
    used = sum(column(rounds, "prompts"))
    assert used < 30
    assert server.given == dict.fromkeys(prompts[:used], 2)
    assert run.manifest["prompts"]["rejected"] == {"duplicate_prompt": 1, "not_needed": 100 - used}
    assert run.manifest["rollouts"]["read"] == 2 * used
    assert "Round 2" in run.out


@pytest.mark.slow
def test_falling_short_of_the_target_is_a_warning(rollsift, tmp_path, server, tokenizer):
    prompts = ["one two three four five", *every_third_mixed(30)]
    flags = ["--target_groups", 6, "--max_rounds", 1, "--tokenizer", tokenizer]
    run = rollsift(*job(tmp_path, server, prompts), *flags, "--max_prompt_length", 5)
    assert "--target_groups is 6, but only 2 of 6 groups passed" in run.err
    assert run.manifest["prompts"]["rejected"] == {"too_long": 1, "not_needed": 24}


@pytest.mark.slow
def test_a_server_that_does_not_sample_is_pointed_out(rollsift, tmp_path, server):
    run = rollsift(*job(tmp_path, server, ["flat 1", "flat 2"]))
    assert "In 2 of 2 groups every response is the same text" in run.err


def test_sampling_has_its_own_flag_and_the_summary_says_what_top_k_did(rollsift, tmp_path, server):
    flags = ["--top_k", 20, "--generator_kwargs", '{"top_p": 0.9}']
    run = rollsift(*job(tmp_path, server, ["mixed"]), *flags)
    assert [(ran["top_p"], ran["top_k"]) for ran in server.sampled] == [(0.9, -1)]
    assert "--top_k 20 selected each group's highest advantages" in run.err
    assert run.manifest["config"]["generator_kwargs"] == {"top_p": 0.9}


@pytest.mark.slow
@pytest.mark.parametrize("flags", [[], ["--target_groups", 1, "--max_rounds", 1]])
def test_the_templates_variables_reach_the_server_the_ids_the_reward_and_the_exports(
    rollsift, tmp_path, server, tokenizer, flags
):
    folder = shutil.copytree(tokenizer, tmp_path / "tokenizer")
    (folder / "chat_template.jinja").write_text("user {{ word | default('one') }}")
    given = ["--tokenizer", folder, "--generator_kwargs", '{"chat_template_kwargs":{"word":"two"}}']
    source = "def f(queries, prompts, labels): return [float('two' in q) for q in queries]"
    given += ["--reward", f"seen={write_reward(tmp_path, source)}:f", "--export", "sft,dpo,kto"]
    chat = [{"role": "user", "content": "mixed"}]
    run = rollsift(*job(tmp_path, server, [chat]), *given, *flags)
    assert column(run.data, "reward_seen") == [1, 1]
    for name in ("sft", "dpo", "kto"):
        row, *_ = pq.read_table(run.folder / "export" / name).to_pylist()
        assert row["chat_template_kwargs"] == {"word": "two"}
    assert column(server.requests, "chat_template_kwargs") == [{"word": "two"}]
    assert column(run.data, "prompt_ids") == [[7, 4]] * 2


@pytest.mark.slow
def test_a_run_ends_well_whatever_some_replies_hold(rollsift, tmp_path, server):
    chance = random.Random(0)
    server.mangle = lambda asked, reply: mangled(reply, chance) if "flat" in asked else reply
    flags = ["--max_failure_rate", 1, "--http_concurrency", 1, "--keep_uniform", "--export", "sft"]
    run = rollsift(*job(tmp_path, server, every_third_mixed(900)), *flags)
    counts = run.manifest["rollouts"]
    assert counts["read"] == 1800 == counts["kept"] + sum(counts["rejected"].values())
    assert counts["rejected"]["generation_failed"]
    assert sum("mixed" in prompt for prompt in column(run.data, "prompt")) == 600


def test_a_score_stored_with_the_prompts_is_not_the_default_reward(rollsift, tmp_path, server):
    file = write_jsonl(tmp_path / "p.jsonl", [{"prompt": "mixed", "score": 3}])
    run = rollsift("run", "--prompts", file, "--generator", server.address, status=2)
    assert "--generator needs --reward" in run.err
    assert not server.requests


@pytest.mark.slow
def test_a_trainer_gets_the_new_rollout_whatever_came_with_its_prompt(
    rollsift, tmp_path, server, tokenizer
):
    stale = {"prompt_ids": [9], "attention_mask": [1], "response_mask": [0], "metric_for_dapo": 1}
    row = {"prompt": "one mixed", "data_source": "openai/gsm8k", "answer": "1", "score": 3}
    file = write_jsonl(tmp_path / "p.jsonl", [row | stale])
    server.say = lambda asked, number: f"#### {number}"
    how = ["--generator", server.address, "--num_generations", 2]
    run = rollsift("run", "--prompts", file, *how, output=tmp_path / "out")
    assert {name: run.data[0][f"input_{name}"] for name in stale} == stale
    (rows,) = RolloutDataset(tmp_path / "out", groups_per_batch=1)
    batch = RolloutCollator(tokenizer)(rows)
    assert batch["prompt_ids"].tolist() == [[7, 3, 2, 1, 8]] * 2  # user one <unk> <eos> assistant
    assert batch["response_mask"].tolist() == [[1, 1, 1]] * 2  # two words and the end token
    assert batch["scores"].tolist() == [0, 1]
    assert "one large group" not in (tmp_path / "out/report.html").read_text()

    other = write_jsonl(tmp_path / "other.jsonl", run.data)
    with pytest.raises(UserError, match="only some of these runs"):
        RolloutDataset([tmp_path / "out", other], groups_per_batch=1)


@pytest.mark.slow
def test_an_earlier_runs_scores_are_not_taken_for_the_new_rollouts(run, rollsift, server):
    rows = [{"prompt": "p", "response": "r", "answer": "r", "reward_scale": 2, "a": 1, "b": [3]}]
    first = run(rows, "--reward=column:a", "--reward=vector:b", "--on_failure", 0)
    how = ["--generator", server.address, "--num_generations", 1, "--reward", "exact_match"]
    (row,) = rollsift("run", "--prompts", first.folder, *how).data
    scores = {name for name in row if name.startswith(("reward", "advantage"))}
    assert scores == {"reward_scale", "reward", "reward_exact_match", "advantage"}
    assert (row["input_reward_a"], row["input_reward_status"]) == (1, "ok")


@pytest.mark.slow
def test_a_mistyped_metric_ends_the_rounds_early(rollsift, tmp_path, server):
    flags = ["--target_groups", 200, "--max_rounds", 2, "--filter_metric", "acc"]
    run = rollsift(*job(tmp_path, server, every_third_mixed(220)), *flags, status=2)
    assert "no rollout has a number for the filter's metric, 'acc'" in run.err
    assert len(server.requests) == 200


def test_rounds_without_a_valid_prompt_name_the_cause(rollsift, tmp_path, server, tokenizer):
    flags = ["--target_groups", 1, "--max_rounds", 1, "--tokenizer", tokenizer]
    run = rollsift(*job(tmp_path, server, every_third_mixed(30)), *flags, "--max_prompt_length", 1)
    assert "Most prompts that were tried (11) were too_long" in run.err


def test_a_generator_that_makes_nothing_fails_the_run(rollsift, tmp_path, server):
    run = rollsift(*job(tmp_path, server, ["refuse"]), status=1)
    assert "2 of 2 rollouts could not be generated" in run.err


@pytest.mark.slow
def test_rounds_follow_the_shuffle_within_the_prompts_taken(rollsift, tmp_path, server):
    flags = job(tmp_path, server, every_third_mixed(90))
    order = column(rollsift("prompts", *flags[1:3], "--shuffle").data, "prompt")
    run = rollsift(*flags, "--shuffle", "--num_prompts", 40, "--target_groups", 5, "--keep_order")
    assert column(run.data, "prompt")[::2] == [p for p in order if "mixed" in p][:5]
    assert server.given.keys() <= set(order[:40])


@pytest.mark.slow
@pytest.mark.parametrize("flags", [[], ["--target_groups", 2, "--max_rounds", 2]])
def test_no_prompts_give_an_empty_output_and_no_request(rollsift, tmp_path, server, flags):
    run = rollsift(*job(tmp_path, server, [" "]), *flags)
    assert (run.data, server.requests) == ([], [])
    assert "empty_prompt" in run.err


@pytest.mark.slow
def test_a_truncated_prompt_is_sent_as_its_ids(rollsift, tmp_path, server, tokenizer):
    flags = ["--tokenizer", tokenizer, "--max_prompt_length", 3, "--truncation", "left"]
    rollsift(*job(tmp_path, server, ["one two"]), *flags)
    assert column(server.requests, "prompt") == [[4, 1, 8]]


@pytest.mark.slow
@pytest.mark.parametrize("flags", [[], ["--target_groups", "20"]])
def test_what_was_generated_before_a_kill_is_not_asked_for_again(rollsift, tmp_path, server, flags):
    prompts, out = every_third_mixed(70), tmp_path / "out"
    flags = [*job(tmp_path, server, prompts), *flags]
    expected = rollsift(*flags).data
    server.given.clear()
    server.hold = lambda asked: asked == prompts[40]
    process = subprocess.Popen([sys.executable, "-c", EAGER, *flags, "--output", str(out)])
    while prompts[45] not in server.given:
        assert process.poll() is None
        time.sleep(0.05)
    time.sleep(3)
    process.kill()
    process.wait()
    paid = set(server.given)
    server.hold = lambda asked: False
    server.requests.clear()
    assert rollsift(*flags, "--resume", output=out).data == expected
    asked_again = {request["messages"][0]["content"] for request in server.requests}
    assert prompts[40] in asked_again
    assert not asked_again & paid


QUESTIONS = ("--prompts", ROOT / "examples/questions.jsonl")
SAMPLED = (
    *("run", *QUESTIONS, "--generator", CHAT_MODEL, "--num_generations=4", "--max_new_tokens=20"),
    *("--temperature=0.7", "--reward=math", "--target_groups=3", "--k=all"),
)


@pytest.mark.slow
def test_a_real_tokenizer_encodes_a_sample_of_the_prompts(rollsift):
    flags = ("--dedupe", "--shuffle", "--num_prompts=10", "--max_prompt_length=64")
    rows = rollsift("prompts", *QUESTIONS, *flags, "--tokenizer", CHAT_MODEL).data
    tokenizer = AutoTokenizer.from_pretrained(CHAT_MODEL)
    assert len(rows) == 10
    assert tokenizer.batch_decode(column(rows, "prompt_ids")) == column(rows, "prompt")


@pytest.mark.slow
def test_a_real_chat_model_is_sampled_until_exactly_n_groups_are_mixed(rollsift):
    rewards = {}
    for row in rollsift(*SAMPLED).data:
        rewards.setdefault(row["prompt"], set()).add(row["reward"])
        assert row["reward"] == 0 or row["answer"] in row["response"]
    assert list(rewards.values()) == [{0, 1}] * 3


@pytest.mark.slow
def test_the_server_of_transformers_gives_whole_groups(rollsift, tmp_path):
    """It gives one choice at a time, and samples only if the model's own settings say so."""
    model = tmp_path / "model"
    model.mkdir()
    stored = snapshot_download(CHAT_MODEL, allow_patterns=["*.json", "model.safetensors"])
    for file in Path(stored).glob("*.*"):
        if file.name != "generation_config.json":
            (model / file.name).symlink_to(file)
    (model / "generation_config.json").write_text('{"do_sample": true, "eos_token_id": 2}')
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    program = Path(sys.executable).with_name("transformers")
    command = [program, "serve", model, "--host", "127.0.0.1", "--port", str(port)]
    with subprocess.Popen(command, env={**os.environ, "OMP_NUM_THREADS": "1"}) as process:
        try:
            while True:
                assert process.poll() is None
                with socket.socket() as probe:
                    if probe.connect_ex(("127.0.0.1", port)) == 0:
                        break
                time.sleep(0.2)
            flags = ["--generator_model", model, "--num_prompts", 2, "--keep_uniform"]
            run = rollsift(*SAMPLED, "--generator", f"http://127.0.0.1:{port}", *flags)
        finally:
            process.kill()
    assert run.manifest["rollouts"] == {"read": 8, "kept": 8, "rejected": {}}
    assert all(0 < length <= 20 for length in column(run.data, "response_length"))
    assert set(column(run.data, "finish_reason")) <= {"stop", "length"}
    assert len(set(column(run.data, "response"))) > 2
