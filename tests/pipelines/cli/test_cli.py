import json

import pyarrow.parquet as pq
import pytest
import torch

from rollsift.data import sizes
from rollsift.pipelines.cli.arguments import parse_job
from rollsift.storage.paths import StoragePath
from tests.support import ROOT, by_response, column, scored, write_reward


@pytest.fixture
def reward(tmp_path):
    def flag(body, name="f"):
        source = f"def {name}(solution_str):\n    n = int(solution_str[1:])\n    return {body}"
        return f"--reward={write_reward(tmp_path, source, f'{name}.py')}:{name}"

    return flag


@pytest.mark.slow
def test_the_example_goes_through_every_stage(rollsift, monkeypatch):
    monkeypatch.chdir(ROOT)
    result = rollsift("run", "--config", "examples/job.yaml", "--timeout", 0.5)
    assert result.manifest["prompts"] == {
        "read": 9,
        "kept": 5,
        "rejected": {"bad_score": 1, "score_out_of_range": 2, "no_rollouts": 1},
    }
    assert result.manifest["rollouts"] == {
        "read": 29,
        "kept": 16,
        "rejected": {"no_prompt": 2, "reward_timeout": 1, "uniform_group": 4, "not_selected": 6},
    }
    assert "-1  score   reward_timeout" in result.out
    assert "1 of 27 reward calls failed" in result.err


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["--prompts", "absent.csv"], ["absent.csv", "does not exist"]),
        (
            ["--response_field", "respons"],
            ["r.jsonl", "--response_field", "prompt, response, score"],
        ),
        (["--min_clarity", "1"], ["r.jsonl", "--clarity_field", "prompt, response, score"]),
        (
            ["--prompts", ROOT / "examples/koala", "--ground_truth_field", "gold"],
            ["'gold'", "shard-1.csv"],
        ),
        (["--group_by", "uid"], ["'uid'", "--group_by", "prompt, response, score"]),
        (["--reward", "column:scor"], ["Did you mean 'score'?"]),
        (["--reward", "vector:score"], ["not a list of numbers"]),
        (["--reward", "column:response"], ["'response' holds text"]),
        (["--reward", "no_such_module:f"], ["cannot be imported", "No module named"]),
        (["--filter_metric", "acc"], ["'acc'", "--filter_metric"]),
        (["--runner", "Nonesuch"], ["Nonesuch"]),
        (["--rollout", "x"], ["Did you mean --rollouts?"]),
        pytest.param(
            ["--device", "cuda"],
            ["no GPU"],
            marks=pytest.mark.skipif(torch.cuda.is_available(), reason="has a GPU"),
        ),
    ],
)
def test_bad_usage_gets_one_line_before_any_work(run, flags, words, monkeypatch):
    monkeypatch.setattr("rollsift.pipelines.launch.follow", None)
    result = run(scored(a=[1, 0]), *flags, status=2)
    assert result.err.count("\n") == 1
    assert all(word in result.err for word in words), result.err
    assert not result.out
    assert not result.folder.exists()


def test_without_a_reward_the_error_lists_the_columns_that_could_be_one(run):
    result = run([{"prompt": "p", "response": "r", "ok": True, "rm": 0.5, "model": "m"}], status=2)
    assert "The numeric and boolean columns are: ok, rm\n" in result.err


@pytest.mark.slow
def test_a_finished_run_is_replaced_only_on_request_and_other_files_stay(run, tmp_path):
    out = tmp_path / "out"
    run(scored(a=[1, 0], b=[1, 0]), "--num_shards", 3, "--export", "dpo", output=out)
    for name in ("notes.txt", "data/mine.parquet", "report.html"):
        (out / name).write_text("mine")
    assert "--overwrite" in run(scored(c=[1, 0]), output=out, status=2).err
    result = run(scored(c=[1, 0]), "--overwrite", "--output_format", "jsonl", output=out)
    assert column(result.data, "response") == ["c0", "c1"]
    assert sorted(file.name for file in (out / "data").iterdir()) == [
        "mine.parquet",
        "rollsift-00000.jsonl",
    ]
    assert (out / "notes.txt").read_text() == (out / "report.html").read_text() == "mine"
    assert not (out / "export").exists()
    assert "No report was written" in result.err
    assert "report.html" not in result.out


def test_the_old_run_stays_when_the_new_one_fails(run, reward, tmp_path):
    old = run(scored(a=[1, 0]), output=tmp_path / "out")
    before = (old.manifest, old.data)
    run(scored(b=[1, 0]), reward("1 / 0"), "--overwrite", output=old.folder, status=1)
    assert (old.manifest, old.data) == before


def test_an_output_can_be_read_again_but_not_into_itself(run, rollsift):
    first = run(scored(a=[3, 0, 1, 2]), "--k", "all")
    again = rollsift("run", "--rollouts", first.folder, "--k", 1)
    assert (
        by_response(again.data, "input_reward")
        == by_response(again.data, "reward")
        == {"a0": 3, "a1": 0}
    )
    for source in (first.folder, first.folder / "data/*.parquet"):
        result = rollsift("run", "--rollouts", source, "--overwrite", output=first.folder, status=2)
        assert "is a source" in result.err


def test_someone_elses_manifest_is_never_replaced(run, tmp_path):
    (tmp_path / "manifest.json").write_text("{}")
    assert (
        "is not rollsift's" in run(scored(a=[1, 0]), "--overwrite", output=tmp_path, status=2).err
    )


@pytest.mark.parametrize(
    ("rows", "flags", "warning"),
    [
        (scored(a=[1, 1]), [], "were uniform_group"),
        (
            scored(a=[1, 0]),
            ["--min", "score=5", "--global_std", "--target_groups", 1],
            "were score_out_of_range",
        ),
        ([], [], "have no rows"),
    ],
)
def test_keeping_nothing_gives_a_valid_output_and_a_warning(run, rows, flags, warning):
    result = run(rows, *flags, "--direct_num_workers", 3)
    table = pq.read_table(result.folder / "data")
    assert table.num_rows == 0
    assert {"rollout_id", "group_id", "prompt", "response", "reward", "advantage"} <= set(
        table.column_names
    )
    assert warning in result.err


def test_keep_order_orders_groups_by_their_first_row_across_the_shards(run):
    names = [f"g{n}_" for n in range(60)]
    rows = scored(**dict.fromkeys(names, (0.5,))) + scored(**dict.fromkeys(names[::-1], (0, 1)))
    result = run(rows, "--keep_order", "--num_shards", 4, "--k", 1, "--rejects", "counts")
    assert column(result.data, "prompt") == [name for name in names for _ in range(2)]
    assert all(shard["rows"] % 2 == 0 and shard["rows"] > 0 for shard in result.manifest["shards"])
    assert (result.rejects, result.manifest["rollouts"]["rejected"]) == ([], {"not_selected": 60})


@pytest.mark.slow
def test_what_rewards_return_becomes_columns_of_one_schema(run, reward, monkeypatch):
    monkeypatch.setattr(sizes, "SMALL_BUCKET", 1)
    rows = [{**row, "acc": "theirs"} for row in scored(**{name: [0, 0] for name in "abcdefgh"})]
    body = "{'score': n, 'acc': n == 1, 'reward': 5} if solution_str[0] == 'c' else n"
    result = run(rows, reward(body), "--num_shards", 3)
    assert len({pq.read_schema(file) for file in (result.folder / "data").iterdir()}) == 1
    returned = {
        row["response"]: (row["acc"], row["f_reward"]) for row in result.data if row["f_reward"]
    }
    assert returned == {"c0": (False, 5), "c1": (True, 5)}
    assert set(column(result.data, "input_acc")) == {"theirs"}


def test_with_several_rewards_entries_bear_their_names_and_can_be_the_metric(run, reward):
    first = reward("{'score': n, 'acc': solution_str != 'b0'}")
    result = run(scored(a=[0, 0], b=[0, 0]), first, reward("2 * n", "g"), "--filter_metric", "acc")
    assert by_response(result.data, "f_acc") == {"b0": False, "b1": True}
    assert by_response(result.data, "reward") == {"b0": 0, "b1": 3}


def test_a_metric_that_no_reward_returns_is_an_error_and_not_an_empty_output(run, reward):
    assert "'acc'" in run(scored(a=[0, 0]), reward("n"), "--filter_metric", "acc", status=2).err


def test_a_failure_takes_no_part_in_its_groups_statistics(run, reward):
    body = "{'a': [1, -1, -1], 'b': [1, None, None], 'c': []}[solution_str[0]][n]"
    result = run(scored(a=[0] * 4, b=[0] * 3, c=[0]), reward(body), "--estimator", "dr_grpo")
    assert by_response(result.data, "advantage") == pytest.approx(
        {"a0": 4 / 3, "a1": -2 / 3, "a2": -2 / 3}
    )
    groups = [(g["size"], g["scored"], g["reward_mean"], g["reason"]) for g in result.groups]
    assert groups == [
        (4, 3, pytest.approx(-1 / 3), None),
        (3, 1, 1, "uniform_group"),
        (1, 0, None, "reward_error"),
    ]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("failing", "total", "status"), [(19, 40, 0), (20, 80, 0), (21, 80, 1), (3, 3, 1)]
)
def test_the_failure_budget(run, reward, failing, total, status):
    result = run(
        scored(a=[0] * total), reward(f"n // (n >= {failing})"), "--k", "all", status=status
    )
    assert "ZeroDivisionError" in result.err
    assert ('f.py", line 3, in f' in result.err) == bool(status)
    assert (result.folder / "manifest.json").exists() != bool(status)


@pytest.mark.slow
def test_a_broken_reward_stops_a_large_run_early(run, reward, tmp_path):
    log = tmp_path / "calls"
    body = f"print(n, file=open({str(log)!r}, 'a'), flush=True) + 1"
    run(scored(**{chr(0x100 + n): [0] * 8 for n in range(2000)}), reward(body), status=1)
    assert len(log.read_text().split()) < 1000


def test_samples_of_each_source_are_shown_as_plain_text(run):
    rows = scored(a=[1, 0], b=[0, 1])
    rows = [
        {**row, "data_source": row["prompt"], "response": "\x1b[2J" + row["response"]}
        for row in rows
    ]
    result = run(rows, "--num_examine", 1)
    assert [line for line in result.out.splitlines() if "response:" in line] == [
        "  response: \\x1b[2Ja0",
        "  response: \\x1b[2Jb0",
    ]


def test_the_summary_warns_of_what_looks_wrong(run):
    rows = [{**row, "prompt_id": 1} for row in scored(a=[1], b=[0])]
    err = run(rows, "--target_groups", 5).err
    assert "several prompt texts: 1" in err
    assert "--target_groups is 5, but only 1 of 1 groups passed" in err


def test_a_full_disk_fails_the_run_with_one_line(run, monkeypatch):
    monkeypatch.setattr(StoragePath, "create", lambda _: open("/dev/full", "wb"))  # noqa: SIM115
    result = run(scored(a=[1, 0]), status=1)
    assert result.err == "rollsift: error: [Errno 28] No space left on device\n"
    assert not result.folder.exists()


def test_no_password_reaches_a_message_or_the_manifest(rollsift):
    source = "ftp://me:hunter2@127.0.0.1:1/r.jsonl"
    assert "ftp://***@127.0.0.1:1/r.jsonl" in rollsift("run", "--rollouts", source, status=2).err
    config = parse_job(
        ["run", "--rollouts", source, "--prompts", "https://h/p.csv?sig=hunter2"]
    ).config()
    nested = parse_job(["run", "--reward_kwargs", '{"credentials": {"value": ["hunter2"]}}'])
    assert "hunter2" not in json.dumps([config, nested.config()])


def test_a_range_that_goes_missing_fails_the_run(run, monkeypatch):
    monkeypatch.setattr("rollsift.transforms.read.read_range", lambda *_: [])
    assert "only 0 of the 1 parts" in run(scored(a=[1, 0]), status=1).err


def test_the_summary_names_a_stored_metric_and_a_reward_that_never_applied(run, reward):
    rows = [{**row, "metric_for_dapo": row["score"]} for row in scored(a=[1, 0])]
    result = run(rows, "--reward", "column:score", reward("None"))
    assert "1 kept, by metric_for_dapo" in result.out
    assert "The reward f gave no rollout a score" in result.err
