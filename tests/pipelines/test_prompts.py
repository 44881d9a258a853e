"""Choosing and encoding prompts, through the command."""

import pytest

from rollsift.data import sizes
from tests.support import column, write_jsonl


def test_prompts_are_deduped_encoded_and_taken_in_order(rollsift, tmp_path, tokenizer):
    (tmp_path / "p.txt").write_text("one\none\none two three\ntwo\nthree\nfour\n")
    flags = ["--dedupe", "--num_prompts", 3, "--tokenizer", tokenizer, "--max_prompt_length", 2]
    run = rollsift("prompts", "--prompts", tmp_path / "p.txt", *flags)
    assert run.data == [
        {"prompt": word, "prompt_ids": [token], "prompt_length": 1}
        for word, token in (("one", 3), ("two", 4), ("three", 5))
    ]
    rejected = {"duplicate_prompt": 1, "too_long": 1, "not_needed": 1}
    assert run.manifest["prompts"] == {"read": 6, "kept": 3, "rejected": rejected}
    assert [(r["source_row"], r["reason"]) for r in run.rejects] == [
        (2, "duplicate_prompt"),
        (3, "too_long"),
    ]


@pytest.mark.slow
def test_a_sample_is_the_head_of_the_shuffle_however_the_work_is_cut(
    rollsift, tmp_path, monkeypatch
):
    words = [f"prompt {number}" for number in range(600)]
    (tmp_path / "p.txt").write_text("\n".join(words))
    flags = ["prompts", "--prompts", tmp_path / "p.txt", "--shuffle", "--seed", 7]
    whole = column(rollsift(*flags).data, "prompt")
    assert whole != words
    assert sorted(whole) == sorted(words)
    for name in ("RANGE", "BLOCK", "SMALL_BUCKET"):
        monkeypatch.setattr(sizes, name, 700)
    run = rollsift(*flags, "--num_prompts", 20, "--max_resample_rounds", 0)
    assert column(run.data, "prompt") == whole[:20]
    assert run.manifest["prompts"]["rejected"] == {"not_needed": 580}


@pytest.mark.slow
def test_only_the_prompts_that_were_taken_are_joined(rollsift, tmp_path):
    prompts = write_jsonl(tmp_path / "p.jsonl", [{"prompt": p} for p in "aabc"])
    rows = [{"prompt": p, "response": "r", "score": s} for p in "abc" for s in (0, 1)]
    rollouts = write_jsonl(tmp_path / "r.jsonl", rows)
    flags = ["--prompts", prompts, "--rollouts", rollouts, "--dedupe", "--num_prompts"]
    run = rollsift("run", *flags, 2)
    assert sorted(column(run.data, "prompt")) == list("aabb")
    assert run.manifest["rollouts"]["rejected"] == {"no_prompt": 2}
    assert "3 valid of 3 tried" in rollsift("run", *flags, 4, status=1).err


@pytest.mark.parametrize(
    ("flags", "said"),
    [
        ("prompts --prompts P --max_prompt_length 9", "--max_prompt_length needs --tokenizer"),
        ("prompts --prompts P --truncation left", "--truncation needs --max_prompt_length"),
        ("run --rollouts P --dedupe", "--dedupe needs --prompts"),
        ("run --rollouts P --temperature 2", "--temperature needs --generator"),
        ("run --prompts P", "needs --rollouts, or --prompts and --generator"),
        ("run --generator x", "--generator needs --prompts"),
        ("run --generator x --prompts P --rollouts P", "give it or --rollouts"),
        ("run --generator x --prompts P --group_by a", "drop --group_by"),
    ],
)
def test_a_flag_that_could_do_nothing_is_refused(rollsift, tmp_path, flags, said):
    file = write_jsonl(tmp_path / "p.jsonl", [{"prompt": "a", "response": "b", "score": 1}])
    assert said in rollsift(*(file if w == "P" else w for w in flags.split()), status=2).err
