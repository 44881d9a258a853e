"""--rejects full."""

import pytest

from tests.generation.openai_server import serve
from tests.pipelines.test_generation import job
from tests.support import by_response, column, scored, write_parquet, write_reward

USUAL = [
    "kind",
    "reason",
    "detail",
    "source_file",
    "source_row",
    "rollout_id",
    "group_id",
    "reward",
    "advantage",
]


@pytest.mark.slow
def test_a_rejected_row_has_what_a_kept_one_has_as_far_as_it_got(run, tmp_path):
    source = "def f(response): return {'score': 1 / int(response[1]), 'reason': 'why', 'n': [1]}"
    rows = [row | {"detail": "mine", "reward": 7} for row in scored(a=[0] * 5)]
    rows += [{"prompt": " ", "response": "b1", "reward": 8}]
    flags = ["--reward", f"{write_reward(tmp_path, source)}:f", "--k", 1]
    plain, full = run(rows, *flags), run(rows, *flags, "--rejects", "full")
    assert full.data == plain.data
    assert [{name: row[name] for name in USUAL} for row in full.rejects] == plain.rejects
    assert list(full.rejects[0])[: len(USUAL)] == USUAL
    assert by_response(full.rejects, "reason") == {
        "a0": "reward_error",
        "a2": "not_selected",
        "a3": "not_selected",
        "b1": "empty_prompt",
    }
    assert by_response(full.rejects, "input_reward") == {"a0": 7, "a2": 7, "a3": 7, "b1": 8}
    wanted = {"prompt": "a", "input_detail": "mine", "reward_f": 0.5, "f_reason": "why", "n": [1]}
    assert wanted.items() <= full.rejects[1].items()


def test_rows_of_a_csv_file_keep_their_text_and_a_bad_score_changes_no_kept_type(
    rollsift, tmp_path
):
    long = "a caption that is longer than any cell of the header"
    lines = [f"{long} {n},{score}" for n, score in enumerate([0.9, 0.1, 0.2, "n/a?", 0.8])]
    (file := tmp_path / "k.csv").write_text("\n".join(["caption,clarity_score", *lines, "a,b,c"]))
    run = rollsift("prompts", "--prompts", file, "--min_clarity", 0.5, "--rejects", "full")
    assert column(run.data, "clarity_score") == [0.9, 0.8]
    assert column(run.rejects, "clarity_score") == ["0.1", "0.2", "n/a?", None]
    assert column(run.rejects, "prompt") == [f"{long} 1", f"{long} 2", f"{long} 3", None]
    assert "a,b,c" in run.rejects[-1]["detail"]


@pytest.mark.slow
def test_long_texts_in_parquet_are_there_with_worker_processes_too(rollsift, tmp_path):
    rows = [row | {"response": row["response"] * 2000} for row in scored(a=[0, 0], b=[0, 1])]
    flags = ["--direct_num_workers", 2, "--direct_running_mode", "multi_processing"]
    file = write_parquet(tmp_path / "r.parquet", rows)
    run = rollsift("run", "--rollouts", file, "--rejects", "full", *flags)
    assert column(run.rejects, "response") == column(rows[:2], "response")


@pytest.mark.slow
@pytest.mark.parametrize(
    "flags",
    [[], pytest.param(["--target_groups", 1], marks=pytest.mark.slow), ["--rejects", "rows"]],
)
def test_a_generator_writes_them_in_full_unless_told_otherwise(rollsift, tmp_path, flags):
    with serve() as server:
        run = rollsift(*job(tmp_path, server, ["flat", "mixed"]), *flags)
    is_full = "rows" not in flags
    assert run.manifest["config"]["rejects"] == ("full" if is_full else "rows")
    assert [row.get("response") for row in run.rejects] == ["it is 0" if is_full else None] * 2
