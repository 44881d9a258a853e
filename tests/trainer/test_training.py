"""Goes from three raw files to steps of TRL's GRPOTrainer."""

from collections import Counter

import pytest
import torch
import transformers
from tokenizers import Tokenizer, models, pre_tokenizers

from rollsift.trainer import trl_reward
from tests.rewards.test_models import TINY
from tests.support import ROOT, datasets_offline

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
    from trl import GRPOConfig, GRPOTrainer

    monkeypatch.chdir(ROOT)
    policy = save_policy(tmp_path / "policy")
    run = rollsift(
        *("run", "--config=examples/mixed/job.yaml", "--generator", policy, "--max_new_tokens=1"),
        *("--num_generations=64", "--min_pass_rate=0.01", "--max_pass_rate=0.8"),
        *("--order_by", "pass_rate desc"),
    )
    rows = run.rows("export/verl")
    assert Counter(row["data_source"] for row in rows) == {"gsm8k": 4, "mmlu": 2, "humaneval": 2}
    rates = [row["extra_info"]["pass_rate"] for row in rows]
    assert rates == sorted(rates, reverse=True)
    for row in rows:
        asked = row["prompt"][0]["content"]
        assert asked.endswith("in a box.") == (row["data_source"] == "gsm8k")
        assert ("\nB. " in asked) == (row["data_source"] == "mmlu")

    options = {"num_generations": 16, "per_device_train_batch_size": 128, "max_steps": 2}
    options |= {"max_completion_length": 1, "learning_rate": 0.01, "logging_steps": 1}
    options |= {"use_cpu": True, "bf16": False, "report_to": "none", "save_strategy": "no"}
    with datasets_offline(tmp_path) as datasets:
        trainer = GRPOTrainer(
            model=policy,
            args=GRPOConfig(str(tmp_path / "trained"), log_completions=True, **options),
            train_dataset=run.dataset("verl"),
            reward_funcs=trl_reward("auto", timeout=30),
        )
        trainer.train()
        files = str(tmp_path / "trained/completions/*.parquet")
        seen = list(datasets.load_dataset("parquet", data_files=files, split="train"))
    trainer.reward_funcs[0].close()
    assert len(seen) == 2 * 128
    for row in seen:
        asked, said = (row[name][0]["content"] for name in ("prompt", "completion"))
        (right,) = (answer for word, answer in RIGHT.items() if word in asked)
        assert (row["auto"] == 1) == (said == right)
    assert {row["completion"][0]["content"] for row in seen if row["auto"] == 1} == set(ANSWERS)
    steps = trainer.state.log_history[:2]
    assert [(s["rewards/auto/failed"], s["grad_norm"] > 0) for s in steps] == [(0, True)] * 2
