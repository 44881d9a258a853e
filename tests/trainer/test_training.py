"""Runs the manual's recipe, from three raw files to steps of TRL's GRPOTrainer."""

import shlex
from collections import Counter

import pytest
import torch
import transformers
from tokenizers import Tokenizer, models, pre_tokenizers

from tests.rewards.test_models import TINY
from tests.support import ROOT, blocks, datasets_offline

# The policy says one of these tokens, so that a random model is right at times.
ANSWERS = ["4", "6", "A", "B", "    return 2 * x", "    return x * x"]
# A word of each problem that it can solve, and the right answer.
RIGHT = {"plums": "4", "lamps": "6", "rope": "4", "riders": "6", "force": "A", "fastest": "B"}
RIGHT |= {"double": ANSWERS[4], "square": ANSWERS[5]}


def save_policy(folder):
    vocabulary = {word: n for n, word in enumerate(["<pad>", "<eos>", "<unk>", *ANSWERS])}
    inner = Tokenizer(models.WordLevel(vocabulary, "<unk>"))
    inner.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    special = {"pad_token": "<pad>", "eos_token": "<eos>", "unk_token": "<unk>"}
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=inner, **special)
    tokenizer.chat_template = "{% for m in messages %}{{ m.content }} {% endfor %}"
    tokenizer.save_pretrained(folder)
    torch.manual_seed(0)
    ids = {"pad_token_id": 0, "eos_token_id": 1, "bos_token_id": None}
    config = transformers.LlamaConfig(vocab_size=len(vocabulary), **ids, **TINY)
    transformers.LlamaForCausalLM(config).save_pretrained(folder)
    return str(folder)


@pytest.mark.slow
@pytest.mark.usefixtures("_sandbox")
def test_three_raw_files_become_a_set_on_which_grpo_trains(rollsift, tmp_path, monkeypatch):
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    monkeypatch.chdir(tmp_path)
    (job,), (command,), (source,) = (blocks("training.md", k) for k in ("yaml", "sh", "python"))
    assert job == (ROOT / "examples/recipes/mixed/job.yaml").read_text()
    policy = save_policy(tmp_path / "policy")
    _, *words, _, output = shlex.split(command.replace("$POLICY", policy))
    rows = rollsift(*words, "--max_new_tokens", 1, output=tmp_path / output).rows("export/verl")
    assert Counter(row["data_source"] for row in rows) == {"sums": 4, "quiz": 2, "functions": 2}
    rates = [row["extra_info"]["pass_rate"] for row in rows]
    assert rates == sorted(rates, reverse=True)
    for row in rows:
        asked = row["prompt"][0]["content"]
        assert asked.endswith("in a box.") == (row["data_source"] == "sums")
        assert ("\nB. " in asked) == (row["data_source"] == "quiz")

    options = {"num_generations": 16, "per_device_train_batch_size": 128, "max_steps": 2}
    options |= {"max_completion_length": 1, "learning_rate": 0.01, "logging_steps": 1}
    options |= {"use_cpu": True, "bf16": False, "report_to": "none", "save_strategy": "no"}
    scope = {"policy": policy, "options": options | {"log_completions": True}}
    with datasets_offline(tmp_path) as datasets:
        exec(source, scope)
        files = str(tmp_path / "out/policy/completions/*.parquet")
        seen = list(datasets.load_dataset("parquet", data_files=files, split="train"))
    trainer = scope["trainer"]
    trainer.reward_funcs[0].close()
    assert len(seen) == 2 * 128
    for row in seen:
        asked, said = (row[name][0]["content"] for name in ("prompt", "completion"))
        (right,) = (answer for word, answer in RIGHT.items() if word in asked)
        assert (row["auto"] == 1) == (said == right)
    assert {row["completion"][0]["content"] for row in seen if row["auto"] == 1} == set(ANSWERS)
    steps = trainer.state.log_history[:2]
    assert [(s["rewards/auto/failed"], s["grad_norm"] > 0) for s in steps] == [(0, True)] * 2
