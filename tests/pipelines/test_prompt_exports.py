"""The exports of prompts alone."""

import json

import pytest

from tests.support import SHARED, column, needs_shared, scored, write_jsonl

BREAKS = "a\nb\r\nc\vd\fe\x1cf\x85g\u2028h\u2029i"


@pytest.fixture
def export(rollsift, tmp_path):
    def of(rows, *flags, **expected):
        file = write_jsonl(tmp_path / "p.jsonl", rows)
        return rollsift("prompts", "--prompts", file, "--export", *flags, **expected)

    return of


def lines(run, name):
    return (run.folder / "export/flow_grpo" / name).read_text().splitlines()


def test_flow_grpo_has_one_line_for_each_prompt_and_its_own_keys_beside_it(export):
    rows = [{"prompt": BREAKS, "include": [{"class": "cow"}]}, {"prompt": "é", "tag": 1}]
    run = export(rows, "flow_grpo")
    assert lines(run, "train.txt") == ["a b c d e f g h i", "é"]
    written = list(map(json.loads, lines(run, "train_metadata.jsonl")))
    assert written == [rows[0] | {"prompt": "a b c d e f g h i"}, rows[1]]
    assert lines(run, "test.txt") == lines(run, "test_metadata.jsonl") == []


@pytest.mark.slow
def test_both_exports_follow_the_split_and_go_when_the_run_is_replaced(export, tmp_path):
    rows = [{"prompt": f"p{n}", "answer": n, "data_source": "gsm8k"} for n in range(9)]
    run = export(rows, "flow_grpo,verl", "--test_size", 2, output=tmp_path / "out")
    for side in ("train", "test"):
        own = [row for row in run.data if row["split"] == side]
        assert lines(run, f"{side}.txt") == column(own, "prompt")
        exported = run.rows(f"export/verl/{side}")
        assert len({row["extra_info"].pop("index") for row in exported}) == len(exported)
        assert all(row["extra_info"].pop("prompt_messages") == row["prompt"] for row in exported)
        assert exported == [
            {
                "data_source": "gsm8k",
                "prompt": [{"role": "user", "content": row["prompt"]}],
                "ability": None,
                "reward_model": {"style": "rule", "ground_truth": str(row["answer"])},
                "extra_info": {"split": side},
            }
            for row in own
        ]
    assert len(run.dataset("verl")) == 7
    export(rows, "verl", "--overwrite", output=run.folder)
    left = [str(file.relative_to(run.folder)) for file in run.folder.glob("export/**/*")]
    assert sorted(left) == ["export/verl", "export/verl/rollsift-00000.parquet"]


def test_a_users_own_file_of_that_name_is_never_replaced(export, tmp_path):
    (mine := tmp_path / "out/export/flow_grpo/train.txt").parent.mkdir(parents=True)
    mine.write_text("mine")
    refusal = export([{"prompt": "p"}], "flow_grpo", output=tmp_path / "out", status=2).err
    assert "train.txt is not rollsift's" in refusal
    export([{"prompt": "p"}], "verl", output=tmp_path / "out")
    assert mine.read_text() == "mine"


def test_of_rollouts_flow_grpo_has_the_prompts_whose_groups_were_kept(run):
    made = run(scored(mixed=[0, 1], flat=[1, 1]), "--export", "flow_grpo")
    assert lines(made, "train.txt") == ["mixed"]


@needs_shared
@pytest.mark.slow
def test_real_sets_come_through_as_they_were(rollsift):
    import pyarrow.parquet as pq

    file = SHARED / "data/captions/geneval.jsonl"
    run = rollsift("prompts", "--prompts", file, "--export", "flow_grpo")
    given = file.read_text().splitlines()
    assert [*map(json.loads, lines(run, "train_metadata.jsonl"))] == [*map(json.loads, given)]
    file = SHARED / "data/verl/test.parquet"
    run = rollsift("prompts", "--prompts", file, "--export", "verl")
    exported = run.rows("export/verl")
    for row in exported:
        assert row["extra_info"].pop("prompt_messages") == row["prompt"]
    assert exported == pq.read_table(file).to_pylist()
