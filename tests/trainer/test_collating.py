"""The tokenizer's ids are <pad> 0, <eos> 1, one to four 3 to 6, user 7 and assistant 8."""

import pytest
import torch
from torch.utils.data import DataLoader
from transformers import AutoTokenizer

from rollsift.errors import RunError, UserError
from rollsift.trainer import (
    PromptCollator,
    PromptDataset,
    Resampler,
    RolloutCollator,
    RolloutDataset,
)
from tests.support import ROOT, column, write_jsonl


def chat(*turns):
    return [{"role": turn.split()[0], "content": turn.partition(" ")[2]} for turn in turns]


def rollout(**fields):
    return {"prompt": [3], "group_id": "g", "reward": 2.0, "advantage": -0.5} | fields


def lists(batch):
    return {name: value.tolist() for name, value in batch.items() if name != "rows"}


def test_prompts_are_padded_on_the_left_and_a_chat_keeps_its_end(tokenizer):
    rows = [
        {"prompt": "one two"},
        {"prompt": "one two three four one"},
        {"prompt": chat("user one two", "assistant four")},
        {"prompt": "four four one", "prompt_ids": [6, 6]},
        {"prompt": [0, 0, 0, 0, 5]},
    ]
    batch = PromptCollator(tokenizer, 4)(rows)
    ids = [[0, 0, 3, 4], [3, 4, 5, 6], [3, 4, 1, 8], [0, 0, 6, 6], [0, 0, 0, 5]]
    assert lists(batch) == {
        "input_ids": ids,
        "attention_mask": [[int(token != 0) for token in row] for row in ids],
        "truncated": [False, True, True, False, False],
    }
    assert batch["rows"] == rows
    left = PromptCollator(tokenizer, 2, truncation="left")(rows[1:2])
    assert left["input_ids"].tolist() == [[6, 3]]


def test_a_stored_length_keeps_a_first_token_that_looks_like_padding(tokenizer):
    batch = PromptCollator(tokenizer, 3)([{"prompt_ids": [0, 3], "prompt_length": 2}])
    assert batch["attention_mask"].tolist() == [[0, 1, 1]]


def test_a_loader_that_batches_again_is_told_not_to(tokenizer):
    dataset = PromptDataset(ROOT / "examples/koala", batch_size=2)
    with pytest.raises(UserError, match="batch_size=None"):
        next(iter(DataLoader(dataset, collate_fn=PromptCollator(tokenizer, 4))))


def test_a_batch_of_text_has_every_tensor(tokenizer):
    rows = [
        rollout(prompt="one two", response="three four"),
        rollout(prompt="one two", response="", reward=-1),
        rollout(prompt="one", response="two two", finish_reason="length", group_id="h"),
    ]
    assert lists(RolloutCollator(tokenizer)(rows)) == {
        "input_ids": [[3, 4, 5, 6, 1], [3, 4, 1, 0, 0], [0, 3, 4, 4, 0]],
        "attention_mask": [[1, 1, 1, 1, 1], [1, 1, 1, 0, 0], [0, 1, 1, 1, 0]],
        "position_ids": [[0, 1, 2, 3, 4], [0, 1, 2, 2, 2], [0, 0, 1, 2, 2]],
        "prompt_ids": [[3, 4], [3, 4], [0, 3]],
        "response_ids": [[5, 6, 1], [1, 0, 0], [4, 4, 0]],
        "response_mask": [[1, 1, 1], [1, 0, 0], [1, 1, 0]],
        "token_level_rewards": [[0, 0, 2], [-1, 0, 0], [0, 2, 0]],
        "scores": [2, -1, 2],
        "advantages": [-0.5] * 3,
        "group": [0, 0, 1],
        "truncated": [False] * 3,
    }


@pytest.mark.parametrize(
    ("fields", "ids", "mask", "rewarded"),
    [
        ({"response": "four four", "response_ids": [6, 6]}, [6, 6], [1, 1], 1),
        ({"response": "one", "response_ids": [6] * 3, "response_mask": [1] * 3}, [3, 1], [1, 1], 1),
        ({"response": "one", "response_ids": None}, [3, 1], [1, 1], 1),
        ({"response": "one <eos>", "response_length": 1}, [3, 1], [1, 1], 1),
        ({"response": [5, 1, 6, 6], "response_length": 2}, [5, 1], [1, 1], 1),
        ({"response": [5, 0, 6], "attention_mask": [1, 1, 1, 0]}, [5, 0], [1, 1], 1),
        ({"response": [5, 1, 0, -100], "response_length": 4}, [5, 1], [1, 1], 1),
        ({"response": [5, 0], "response_length": 2, "finish_reason": "stop"}, [5, 0], [1, 1], 1),
        ({"response": [5, 6, 6, 1], "response_mask": [1, 0, 0, 1]}, [5, 6, 6, 1], [1, 0, 0, 1], 3),
        ({"response": [5, 1, 6, 0], "response_mask": [1, 1, 0, 0]}, [5, 1, 6], [1, 1, 0], 1),
        ({"response": [5, 6], "response_mask": [0, 0]}, [5, 6], [0, 0], 1),
        ({"response": "one two", "response_mask": [False, True]}, [3, 4, 1], [0, 1, 1], 2),
        ({"response": torch.tensor([5, 1, 0])}, [5, 1], [1, 1], 1),
        (
            {
                "prompt": chat("user one"),
                "response": chat("assistant two", "user three", "assistant four", "user one"),
            },
            [4, 1, 7, 5, 1, 8, 6, 1],
            [1, 1, 0, 0, 0, 0, 1, 1],
            7,
        ),
    ],
)
def test_the_reward_lies_on_the_last_token_that_the_policy_chose(
    tokenizer, fields, ids, mask, rewarded
):
    batch = lists(RolloutCollator(tokenizer)([rollout(**fields)]))
    assert (batch["response_ids"], batch["response_mask"]) == ([ids], [mask])
    assert batch["token_level_rewards"] == [[2 * (at == rewarded) for at in range(len(ids))]]
    assert all(batch["attention_mask"][0])


def test_where_the_end_token_is_the_padding_the_first_one_stays(tokenizer):
    batch = RolloutCollator(tokenizer, pad_token_id=1)([rollout(response=[5, 1, 1, 1])])
    assert batch["response_ids"].tolist() == [[5, 1]]


def test_a_cut_response_keeps_its_reward_and_an_empty_one_its_score():
    rows = [rollout(response=[3, 4, 5]), rollout(response=[])]
    batch = lists(RolloutCollator(max_prompt_length=2, max_response_length=2, pad_token_id=9)(rows))
    assert batch["input_ids"] == [[9, 3, 3, 4], [9, 3, 9, 9]]
    assert batch["token_level_rewards"] == [[0, 2], [0, 0]]
    assert (batch["truncated"], batch["scores"]) == ([True, False], [2, 2])


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"response": [5, 6], "response_mask": [1]}, "1 entries for 2 tokens"),
        ({"response": "one", "response_mask": [1] * 5}, "Store the response_ids"),
        ({"response": chat("user one")}, "no assistant turn"),
        ({"response": "one", "prompt": [{"content": "one"}]}, "message 1 has no role"),
        ({"response": "one", "advantage": None}, "has no advantage"),
    ],
)
def test_a_rollout_that_cannot_be_used_is_named(tokenizer, fields, message):
    with pytest.raises(UserError, match=f"rollout 0-7-0 .*{message}"):
        RolloutCollator(tokenizer)([rollout(rollout_id="0-7-0", **fields)])


def test_text_needs_a_tokenizer():
    with pytest.raises(UserError, match="no tokenizer was given"):
        RolloutCollator()([rollout(response="one")])


def test_a_template_that_rewrites_turns_gives_no_wrong_mask(tokenizer):
    forgetful = AutoTokenizer.from_pretrained(tokenizer)
    forgetful.chat_template = (
        "{% for m in messages %}{{ m.role }} "
        "{{ m.content if loop.last or m.role == 'user' else '' }} {% endfor %}"
        "{% if add_generation_prompt %}assistant {% endif %}"
    )
    row = rollout(response=chat("assistant two", "user three", "assistant four"))
    with pytest.raises(UserError, match="rewrites earlier turns"):
        RolloutCollator(forgetful)([row])


@pytest.mark.slow
@pytest.mark.parametrize("form", ["parquet", "jsonl"])
def test_a_padded_dump_of_token_ids_comes_back_from_a_run(rollsift, tmp_path, form):
    rows = [
        {"prompts": [9, 3], "responses": ids, "attention_mask": [0, 1, *seen]}
        | {"response_mask": mask, "score": score}
        for ids, seen, mask, score in (
            ([4, 5, 6, 9], [1, 1, 1, 0], [1, 0, 1, 0], 3),
            ([4, 9, 9, 9], [1, 0, 0, 0], [1, 0, 0, 0], -1),
        )
    ]
    flags = ("--estimator", "dr_grpo", "--output_format", form)
    run = rollsift("run", "--rollouts", write_jsonl(tmp_path / "r.jsonl", rows), *flags)
    dataset = RolloutDataset(run.folder, groups_per_batch=1)
    (batch,) = map(lists, DataLoader(dataset, batch_size=None, collate_fn=RolloutCollator()))
    assert batch["input_ids"] == [[3, 4, 5, 6], [3, 4, 0, 0]]
    assert batch["response_mask"] == [[1, 0, 1], [1, 0, 0]]
    assert batch["token_level_rewards"] == [[0, 0, 3], [-1, 0, 0]]
    assert batch["advantages"] == [2, -2]


@pytest.mark.slow
def test_a_real_template_gives_the_tokens_of_the_whole_chat():
    real = AutoTokenizer.from_pretrained("HuggingFaceTB/SmolLM2-135M-Instruct")
    turns = chat("user What is 6 * 7?", "assistant Let me ask.", "tool 42", "assistant It is 42.")
    batch = RolloutCollator(real)([rollout(prompt=turns[:1], response=turns[1:])])
    whole = real.apply_chat_template(turns, tokenize=False).removesuffix("\n")
    assert batch["input_ids"].tolist() == [real(whole, add_special_tokens=False)["input_ids"]]
    chosen = batch["response_ids"][batch["response_mask"].bool()]
    assert real.decode(chosen) == "Let me ask.<|im_end|>It is 42.<|im_end|>"


LONG = {"prompt": "one one one"}


def test_a_failed_prompt_is_replaced_and_so_is_a_failed_replacement(tokenizer):
    batch = [dict(LONG), {"prompt": "two", "id": 7}, {"prompt": [{"content": "no role"}]}]
    backup = iter([LONG, {"caption": "three"}, {"prompt": "four one"}, {"prompt": "spare"}])
    resample = Resampler(backup, tokenizer, 2)
    assert resample(batch) == [
        {"prompt": "four one", "prompt_ids": [6, 3], "prompt_length": 2},
        {"prompt": "two", "id": 7, "prompt_ids": [4], "prompt_length": 1},
        {"caption": "three", "prompt_ids": [5], "prompt_length": 1},
    ]
    assert resample.rejected == {"too_long": 2, "encode_failed": 1}
    assert batch[:2] == [LONG, {"prompt": "two", "id": 7}]
    assert list(backup) == [{"prompt": "spare"}]


def test_the_rest_of_a_backups_batch_serves_the_next_call(tokenizer):
    resample = Resampler([[{"prompt": "two"}, {"prompt": "three"}]], tokenizer, 2)
    assert column(resample([LONG]) + resample([LONG]), "prompt") == ["two", "three"]


def test_a_long_prompt_is_cut_if_that_is_asked_for(tokenizer):
    (row,) = Resampler([], tokenizer, 2, truncation="left")([{"prompt": "one two three"}])
    assert row["prompt_ids"] == [4, 5]


@pytest.mark.parametrize(
    ("spare", "message"),
    [
        (1, "backup ran out: 1 valid of 3 tried, 2 failed .2 too_long.. Give a longer backup"),
        (99, "attempts ran out: 1 valid of 6 tried, 5 failed.*Raise max_resample_rounds"),
    ],
)
def test_running_out_says_how_many_were_valid_tried_and_failed(tokenizer, spare, message):
    with pytest.raises(RunError, match=message):
        Resampler([LONG] * spare, tokenizer, 2, max_resample_rounds=2)([LONG, {"prompt": "one"}])


def test_the_tools_of_a_batch_request_reach_the_chat_template(tokenizer):
    policy = AutoTokenizer.from_pretrained(tokenizer)
    policy.chat_template = "{% for tool in tools or [] %}{{ tool.name }} {% endfor %}user"
    row = {"prompt": chat("user one"), "body": {"tools": [{"name": "two"}]}}
    assert PromptCollator(policy, 2)([row])["input_ids"].tolist() == [[4, 7]]


CAPTIONS = [
    "a",
    "A red cube on a wooden table.",
    "A street at night, with 3 people under one umbrella and a café's neon sign behind them. " * 4,
]
T5, BERT, GPT2 = "google-t5/t5-small", "google-bert/bert-base-uncased", "distilbert/distilgpt2"


def unpadded(batch, name="input_ids"):
    pairs = zip(batch[name], batch["attention_mask"].bool(), strict=True)
    return [ids[mask[: len(ids)]].tolist() for ids, mask in pairs]


@pytest.mark.slow
@pytest.mark.parametrize("side", ["left", "right"])
@pytest.mark.parametrize("name", [T5, BERT, GPT2])
def test_a_prompt_is_cut_as_the_tokenizer_cuts_it(rollsift, tmp_path, name, side):
    real = AutoTokenizer.from_pretrained(name, truncation_side=side)
    expected = real(CAPTIONS, truncation=True, max_length=20)["input_ids"]
    rows = [{"prompt": caption} for caption in CAPTIONS]
    collate = PromptCollator(name, 20, truncation=side)
    assert unpadded(collate(rows)) == expected
    assert unpadded(collate([{"prompt_ids": ids} for ids in real(CAPTIONS).input_ids])) == expected
    assert column(Resampler([], name, 20, truncation=side)(rows), "prompt_ids") == expected


@pytest.mark.slow
@pytest.mark.parametrize("name", [BERT, GPT2, "HuggingFaceTB/SmolLM2-135M-Instruct"])
def test_another_tokenizers_ids_give_way_to_the_text(name):
    t5, rows = AutoTokenizer.from_pretrained(T5), [{"prompt": caption} for caption in CAPTIONS]
    expected = AutoTokenizer.from_pretrained(name)(CAPTIONS)["input_ids"]
    stored = Resampler([], T5)(rows)
    assert unpadded(PromptCollator(name, 200)(stored)) == expected
    assert column(Resampler([], name)(stored), "prompt_ids") == expected

    texts = [rollout(prompt=caption, response=caption) for caption in CAPTIONS]
    collate = RolloutCollator(name)
    for names in (["response_ids"], ["prompt_ids", "response_ids"]):
        with_ids = [row | dict.fromkeys(names, t5(row["prompt"]).input_ids) for row in texts]
        assert lists(collate(with_ids)) == lists(collate(texts))
