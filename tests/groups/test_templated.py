"""A trainer's dump is joined to its training set through the chat template."""

import importlib.util
import json
import re
from pathlib import Path

import pyarrow as pa
import pytest

from rollsift.curation import templated
from rollsift.curation.prompts import encode_prompts
from rollsift.groups.joining import TEMPLATE_KEY
from rollsift.settings.prompts import PromptSettings
from tests.support import SHARED, needs_shared, write_jsonl, write_parquet

TEMPLATES = Path(importlib.util.find_spec("trl").origin).parent / "chat_templates"
ARGUMENTS = {"type": "object", "properties": {"code": {"type": "string"}}, "required": ["code"]}
TOOLS = [
    {"type": "function", "function": {"name": name, "description": "Go.", "parameters": ARGUMENTS}}
    for name in ("python", "shell", "search")
]


def chat(question, system=None):
    opening = [{"role": "system", "content": system}] if system else []
    return [*opening, {"role": "user", "content": question}]


CHATS = [
    *(chat(q, s) for q in ("1 + 1?", "Né\n\nuser\n猫?") for s in (None, "Be brief.", "Be kind.")),
    [*chat("2 + 2?"), {"role": "assistant", "content": "4"}, *chat("1 + 1?")],
]


def policy(folder, name):
    """A token for each byte, with a real model's template and its special tokens."""
    from tokenizers import Tokenizer, decoders, models, pre_tokenizers
    from transformers import PreTrainedTokenizerFast

    alphabet = sorted(pre_tokenizers.ByteLevel.alphabet())
    inner = Tokenizer(models.BPE({byte: n for n, byte in enumerate(alphabet)}, []))
    inner.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    inner.decoder = decoders.ByteLevel()
    template = (TEMPLATES / f"{name}.jinja").read_text(encoding="utf-8")
    inner.add_special_tokens(sorted(set(re.findall(r"<\|\w+\|>|<\w+_of_turn>", template))))
    made = PreTrainedTokenizerFast(tokenizer_object=inner, bos_token="<s>", eos_token="</s>")
    made.chat_template = template
    made.save_pretrained(folder)
    return made


def dumped(tokenizer, turns, skip_special_tokens=True, **settings):
    """What verl's agent loop and then its trainer make of a prompt."""
    ids = tokenizer.apply_chat_template(
        turns, add_generation_prompt=True, tokenize=True, return_dict=False, **settings
    )
    return tokenizer.decode(ids, skip_special_tokens=skip_special_tokens)


@pytest.mark.parametrize("name", ["qwen2_5", "qwen3", "llama3_2", "gemma3", "gptoss"])
def test_each_chat_has_the_key_of_its_text_whatever_the_trainers_settings(tmp_path, name):
    tokenizer, folder = policy(tmp_path, name), str(tmp_path)
    chats = encode_prompts(
        pa.record_batch({"prompt": CHATS}), PromptSettings(tokenizer=folder), as_chat=False
    )
    wanted = templated.key_chats(chats.kept, folder).kept[TEMPLATE_KEY].to_pylist()
    assert len(set(wanted)) == len(CHATS)
    another_day = re.sub(
        r"strftime_now\(.(.*?).\)",
        lambda call: '"03 Feb 2001"' if "%b" in call[1] else '"2001-02-03"',
        tokenizer.chat_template,
    )
    for settings in (
        {},
        {"tools": TOOLS},
        {"tools": TOOLS[:1], "enable_thinking": False},
        {"chat_template": another_day},
        {"skip_special_tokens": False},
    ):
        texts = pa.record_batch({"prompt": [dumped(tokenizer, c, **settings) for c in CHATS]})
        assert templated.key_texts(texts, folder).kept[TEMPLATE_KEY].to_pylist() == wanted


def training_row(index, turns):
    return {
        "data_source": "gsm8k",
        "prompt": turns,
        "ability": "math",
        "reward_model": {"style": "rule", "ground_truth": str(index)},
        "extra_info": {"index": index},
    }


@pytest.mark.slow
def test_the_export_is_the_training_set_without_what_is_solved_or_unseen(run, tmp_path):
    tokenizer = policy(tmp_path / "policy", "qwen2_5")
    questions = ["mixed", "solved", "unseen", "<image>Find x.", "<image>Find x."]
    train = [training_row(n, chat(question)) for n, question in enumerate(questions)]
    scores = {"mixed": [1, 0, 0, 0], "solved": [1, 1], "Find x.": [0, 1], "stranger": [0, 1]}
    dump = [
        {"input": dumped(tokenizer, chat(question)), "output": "r", "score": score, "step": 1}
        | ({"gts": "4"} if question == "Find x." else {})
        for question, each in scores.items()
        for score in each
    ]
    flags = ["--prompts", write_parquet(tmp_path / "train.parquet", train), "--export", "verl"]
    assert "with the policy's --tokenizer" in run(dump, *flags, status=2).err
    done = run(dump, *flags, "--tokenizer", tmp_path / "policy", "--keep_order")
    assert done.rows("export/verl") == [
        train[n]
        | {"extra_info": {"index": n, "pass_rate": rate, "prompt_messages": train[n]["prompt"]}}
        for n, rate in ((0, 0.25), (4, 0.5))
    ]
    assert done.manifest["prompts"]["rejected"] == {"no_rollouts": 2}
    assert re.search(r"no kept prompt in the chat template of \S+: 2\.", done.err)


@needs_shared
@pytest.mark.slow
def test_a_real_dump_of_a_run_with_tools_joins_chats_that_name_none(rollsift, tmp_path):
    policy(tmp_path / "policy", "qwen2_5")
    dump = SHARED / "data/verl/2.jsonl"
    texts = sorted({json.loads(line)["input"] for line in dump.read_bytes().splitlines()})
    parts = r"system\n(.*)\n\n# Tools.*\nuser\n(.*)\nassistant\n"
    chats = [chat(*re.fullmatch(parts, text, re.S).groups()[::-1]) for text in texts]
    train = write_jsonl(tmp_path / "t.jsonl", [training_row(*each) for each in enumerate(chats)])
    sides = ("--rollouts", dump, "--prompts", train, "--tokenizer", tmp_path / "policy")
    done = rollsift("run", *sides, "--export", "verl")
    assert done.manifest["prompts"] == {"read": 64, "kept": 64, "rejected": {}}
    exported = done.rows("export/verl")
    assert len(exported) == 63
    assert all(row["prompt"] == chats[row["extra_info"]["index"]] for row in exported)
