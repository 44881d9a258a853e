"""Trainers' and agents' dumps, and folders of them, read with no flag."""

import json
import random

import numpy as np
import pandas as pd
import pytest

from rollsift.data import columns
from rollsift.data.reasons import Kind
from rollsift.errors import UserError
from rollsift.groups.grouping import group_rollouts
from rollsift.settings.groups import GroupSettings
from rollsift.storage.paths import StoragePath
from rollsift.viewer.inputs import InputFiles
from tests.readers.reading import put, read, read_prompts
from tests.support import column, write_jsonl


def lines(*rows):
    return "".join(json.dumps(row) + "\n" for row in rows)


def chat(*turns):
    roles = {"s": "system", "u": "user", "a": "assistant", "t": "tool", "e": "environment"}
    return [{"role": roles[turn[0]], "content": turn[2:]} for turn in turns]


def group_sizes(source, **settings):
    grouped = group_rollouts(read(source, **settings).batch, GroupSettings(), 0).kept
    return sorted(grouped[columns.GROUP_ID].value_counts().field("counts").to_pylist())


ROW = {"prompt": "q", "response": "a", "score": 1}


@pytest.mark.parametrize(
    "steps",
    [
        {"checkpoint-0": 0, "checkpoint-500": 500},
        {"global_step_10_evals": 10, "global_step_20_evals": 20},
        {"Epoch1/eval": 1, "Epoch02/eval": 2},
        {"eval_iter_0000100": 100, "ckpt-2k": 2000, "final": None},
        {"epoch=0-step=40": 40, "epoch=1-step=80": 80},
        {"checkpoint-5/step_1": 5, "checkpoint-9/step_1": 9},
        {"epoch_0/step_1": 0, "epoch_0/step_2": 1, "epoch_1/step_1": 2},
        {"epoch_0.5": 0, "epoch_1.0": 1},
    ],
)
def test_a_folder_that_is_named_for_a_step_gives_it(tmp_path, steps):
    for folder in steps:
        put(tmp_path / "rows" / folder / "r.jsonl", lines(ROW | {"folder": folder}))
        put(tmp_path / "pictures" / folder / "0.png", "")
        put(tmp_path / "pictures" / folder / "0.json", lines({"prompt": "q", "folder": folder}))
    for source in (tmp_path / "rows/**/*.jsonl", tmp_path / "pictures"):
        found = read(source)
        assert dict(zip(found["folder"], found["step"], strict=True)) == steps
        assert group_sizes(source) == [1] * len(steps)


def test_other_names_part_no_group(tmp_path):
    draw = random.Random(0)
    words = ["seed", "rank-", "shard_", "", "steps_", "footstep", "v", "run", "writer-"]
    for n in range(40):
        name = f"{draw.choice([*words, 'step_', 'checkpoint-'])}{n}.jsonl"
        put(tmp_path / "my_step2" / f"{draw.choice(words)}{n % 7}" / name, lines(ROW))
    assert group_sizes(tmp_path / "**/*.jsonl") == [40]
    assert "step" not in read(tmp_path / "**/*.jsonl").batch.schema.names


def test_a_rows_own_step_stands_and_prompts_get_none(tmp_path):
    put(tmp_path / "step_1/r.jsonl", lines(ROW | {"step": 7}))
    put(tmp_path / "step_2/r.jsonl", lines(ROW))
    put(tmp_path / "step_2/trainer_state.json", lines({"global_step": 2}))
    assert read(tmp_path)["step"] == [7, 2]
    assert read_prompts(tmp_path / "step_2").rows == [ROW]


def test_areals_groups_are_its_tasks_and_its_steps_the_folders(tmp_path):
    for version, task in ((0, 7), (1, 8), (1, 9)):
        row = {"task_id": task, "sample_idx": 0, "prompt": "q", "completion": "a"}
        put(
            tmp_path / f"{version}/{task}.jsonl",
            lines(row | {"head_version": 0}, row | {"head_version": version}),
        )
    assert read(tmp_path)["step"] == [0, 0, 1, 1, 1, 1]
    assert group_sizes(tmp_path) == [2, 2, 2]


def test_a_folder_means_all_its_rows_and_names_what_it_leaves_out(tmp_path):
    put(tmp_path / "part-0.jsonl", lines({"prompt": "a"}))
    put(tmp_path / "part-1.json", json.dumps([{"prompt": "b", "x": 1, "y": 2}], indent=1))
    put(tmp_path / "part-2.ndjson", lines({"prompt": "c"}))
    put(tmp_path / "part-3.json", lines({"prompt": "d"}))
    others = {
        "config.json": json.dumps({"prompt": "Solve {}", "seed": 1, "model": "m"}, indent=1),
        "history.json": json.dumps([{"loss": 1}, {"loss": 2}]),
        "ids.json": "[1, 2]",
        "metrics.jsonl": lines({"mean": 0.5}),
        "part-4.arrow": "",
        "more/part-5.jsonl": lines({"prompt": "e"}),
    }
    for name, content in others.items():
        put(tmp_path / name, content)
    found = read_prompts(tmp_path)
    assert found["prompt"] == ["a", "b", "c", "d"]
    assert all(str(tmp_path / name) in found.warnings for name in others)
    assert "part-1" not in found.warnings


@pytest.mark.parametrize(
    ("name", "content", "error"),
    [
        ("b.json", '[{"prompt": "q", "response": "a"}, {"pro', "cut off"),
        ("b.json", '{\n "prompt": "q", "response": "a', "cut off"),
        ("b.jsonl", lines({"q": 1}, {"q": 2}), "no response column"),
    ],
)
def test_broken_rows_in_a_folder_are_not_taken_for_settings(tmp_path, name, content, error):
    write_jsonl(tmp_path / "a.jsonl", [ROW])
    put(tmp_path / name, content)
    with pytest.raises(UserError, match=error):
        read(tmp_path)


def test_skyrl(tmp_path):
    row = {"input_prompt": "q", "output_response": "a", "score": [0.0, 1.0]}
    row |= {"env_extras": {"reward_spec": {"ground_truth": "2"}}}
    put(tmp_path / "global_step_5_evals/gsm.jsonl", lines(row))
    put(tmp_path / "global_step_5_evals/aggregated_results.jsonl", lines({"eval/all/avg": 0.5}))
    found = read(tmp_path)
    assert (found["prompt"], found["response"], found["step"]) == (["q"], ["a"], [5])
    assert found[columns.GROUND_TRUTH] == ["2"]


def test_nemo_rl(tmp_path):
    system, user = "<|im_start|>system\ns<|im_end|>\n", "<|im_start|>user\nq<|im_end|>\n"
    contents = [["q", "a", "right"], ["q", "a", "go on", "b", "wrong"], [system, user, "c"], 7]
    rows = [{"content": [each], "rewards": [0.5], "idx": 0} for each in contents]
    put(tmp_path / "train_data_step1.jsonl", lines(*rows))
    put(
        tmp_path / "val_data_step20.jsonl",
        lines(rows[0] | {"content": [chat("u q", "a d", "e right")]}),
    )
    found = read(tmp_path)
    assert found["prompt"] == ["q", "q", system + user, "q"]
    assert found["response"] == ["a", "a\nb", "c", "d"]
    assert found["response_messages"][1] == chat("a a", "t go on", "a b")
    assert (found["reward"], found["step"]) == ([0.5] * 4, [1, 1, 1, 20])
    assert found.reasons == [(4, "malformed_row")]


@pytest.mark.parametrize(
    ("ending", "saved"),
    [
        (".traj", lambda turns: {"trajectory": [], "history": turns}),
        (".traj.json", lambda turns: turns),
        (
            ".traj.json",
            lambda turns: {
                "trajectory_format": "mini-swe-agent-1.1",
                "messages": [t | {"timestamp": hash(str(turns))} for t in turns]
                + [{"role": "exit", "content": ""}],
            },
        ),
    ],
)
def test_swe_agents(tmp_path, ending, saved):
    for name in "xy":
        turns = chat("s fix", "u bug", f"a {name}", "u output", "a done")
        put(tmp_path / name / f"{name}{ending}", json.dumps(saved(turns), indent=2))
    put(tmp_path / "preds.json", json.dumps({"x": {"model_patch": ""}}))
    found = read(tmp_path)
    assert found["prompt"] == [chat("s fix", "u bug")] * 2
    assert found["response"][1] == chat("a y", "u output", "a done")
    assert read(tmp_path, response_turns="last")["response"] == ["done"] * 2


@pytest.mark.slow
def test_tau_bench_is_grouped_by_task_whatever_the_simulated_user_says(rollsift, tmp_path):
    rows = [
        {"task_id": 0, "reward": trial, "info": {"task": {"instruction": domain}}}
        | {"traj": chat("s rules", f"u hi {trial}", "a yes", "u ###STOP###"), "trial": trial}
        for domain in ("airline", "retail")
        for trial in range(2)
    ]
    failed = {"task_id": 1, "reward": 0.0, "info": {"error": "x"}, "traj": [], "trial": 0}
    source = put(tmp_path / "r.json", json.dumps([*rows, failed], indent=2))
    assert group_sizes(source) == [2, 2]
    assert read(source).reasons == [(5, "empty_prompt")]
    put(tmp_path / "s.json", json.dumps([failed], indent=2))
    assert group_sizes(rollsift("run", "--rollouts", tmp_path / "*.json").folder) == [2, 2]


@pytest.mark.parametrize(
    ("chats", "response"),
    [
        ([("u q", "a x", "t 1", "a z"), ("u q", "a y", "t 2", "a z")], chat("a x", "t 1", "a z")),
        ([("u q", "a x", "t 1")], chat("a x", "t 1")),
        ([("u e", "a x", "u q", "a z"), ("u e", "a x", "u r", "a y")], "z"),
        ([("u q", f"a {x}", "u more", f"a {z}") for x in "xy" for z in "zw"], "z"),
    ],
    ids=["siblings part early", "ends with a tool", "few-shot", "answers to each history"],
)
def test_trajectories_are_told_from_answers_to_one_history(tmp_path, chats, response):
    source = write_jsonl(tmp_path / "r.jsonl", [{"messages": chat(*each)} for each in chats])
    assert read(source)["response"][0] == response


@pytest.mark.parametrize("saved", ["json", "python", "numpy"])
def test_lists_that_csv_holds_as_text_are_lists(tmp_path, saved):
    row = {"prompt": chat("s it's", 'u "q"\n'), "responses": ["a b", "c' 'd"], "scores": [1, 0.5]}
    frame = pd.DataFrame([row, row])
    if saved == "numpy":
        frame.to_parquet(tmp_path / "r.parquet")
        frame = pd.read_parquet(tmp_path / "r.parquet")
    frame = frame.map(json.dumps) if saved == "json" else frame
    text = frame.to_csv(index=False) + 'plain,"[""a""]",[1]\n'
    found = read(put(tmp_path / "r.csv", text))
    assert found["prompt"] == [row["prompt"]] * 4
    assert (found["response"], found["scores"]) == (row["responses"] * 2, row["scores"] * 2)
    assert found.reasons == [(3, "malformed_row")]


def test_a_response_that_looks_like_a_list_stays_text(tmp_path):
    source = write_jsonl(tmp_path / "r.jsonl", [{"prompt": "[2, 1]", "response": "[1, 2]"}])
    assert read(source).rows == [{"prompt": "[2, 1]", "response": "[1, 2]"}]


def test_a_line_that_starts_with_a_hash_is_counted_and_listed(rollsift, tmp_path):
    source = put(tmp_path / "p.txt", "a #1 cat\n\n#sunset over the bay\n  # a note\nb\n")
    result = rollsift("prompts", "--prompts", source)
    assert column(result.data, "prompt") == ["a #1 cat", "b"]
    assert [(r["source_row"], r["reason"], r["detail"]) for r in result.rejects] == [
        (2, "comment_or_hashtag", "#sunset over the bay"),
        (3, "comment_or_hashtag", "  # a note"),
    ]


def test_a_batch_jobs_repeated_requests_are_one_group(rollsift, tmp_path):
    asked = {str(n): chat(f"u q{n % 2}") for n in range(6)}
    requests = [{"custom_id": n, "params": {"messages": each}} for n, each in asked.items()]
    message = {"role": "assistant", "content": [{"type": "text", "text": "a"}]}
    results = [
        {"custom_id": n, "score": int(n), "result": {"type": "succeeded", "message": message}}
        for n in asked
    ]
    run = rollsift(
        *("run", "--prompts", write_jsonl(tmp_path / "requests.jsonl", requests)),
        *("--rollouts", write_jsonl(tmp_path / "results.jsonl", results)),
    )
    assert column(run.groups, "size") == group_sizes(run.folder) == [3, 3]
    assert group_sizes(run.folder, prompt_id_field="custom_id") == [1] * 6


def test_a_run_of_an_earlier_release_numbered_no_comments(rollsift, tmp_path):
    source = put(tmp_path / "p.txt", "# a note\na\nb\n")
    run = rollsift("prompts", "--prompts", source)
    earlier = run.manifest | {"prompts": {"read": 2, "kept": 2, "rejected": {}}}
    for manifest, second in ((run.manifest, "a"), (earlier, "b")):
        files = InputFiles(StoragePath.of(run.folder), manifest)
        (batch,) = files.open(Kind.PROMPT, str(source)).read(np.array([2]))
        assert batch["prompt"].to_pylist() == [second]
