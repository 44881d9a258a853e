"""The loop of running, looking and changing one thing, through the command."""

from collections import Counter

import apache_beam as beam
import pyarrow.parquet as pq
import pytest

from rollsift import load
from rollsift import run as rollsift_run
from rollsift import transforms as t
from tests.generation.openai_server import serve
from tests.support import ROOT, column, scored, write_jsonl, write_reward

COUNTED = """
def {0}(response, ground_truth):
    with open({1!r}, "a") as log:
        print("{0}", file=log)
    return response.endswith(ground_truth)
"""
ROWS = scored(a=[0, 1], b=[1, 0])


@pytest.fixture
def server():
    with serve() as running:
        yield running


@pytest.fixture
def reward(tmp_path):
    return ["--reward", f"{write_reward(tmp_path, 'def f(response): return int(response[-1])')}:f"]


def calls(run):
    return run.manifest["reward_calls"]["f"]


@pytest.mark.slow
def test_a_job_that_grows_pays_for_each_rollout_and_score_once(rollsift, tmp_path, server):
    log = tmp_path / "calls"
    first, second = (
        f"--reward={write_reward(tmp_path, COUNTED.format(name, str(log)), f'{name}.py')}:{name}"
        for name in ("first", "second")
    )
    more = write_jsonl(tmp_path / "more.jsonl", [{"question": q, "answer": "17"} for q in "abc"])
    server.say = lambda asked, number: f"{asked} ({number}) {17 + number % 2}"
    job = ("run", "--prompts", ROOT / "examples/questions.jsonl", "--generator", server.address)

    def paid(output, reused, *flags):
        """The requests, the rollouts, and the calls of each reward."""
        log.write_text("")
        server.requests.clear()
        reuse = ["--reuse", tmp_path / reused] if reused else []
        rollsift(*job, first, *reuse, *flags, output=tmp_path / output)
        made = Counter(log.read_text().split())
        rollouts = sum(request["n"] for request in server.requests)
        return len(server.requests), rollouts, made["first"], made["second"]

    assert paid("trial", None, "--sample=5") == (5, 40, 40, 0)
    assert paid("all", "trial") == (35, 280, 280, 0)
    assert paid("all", "all", "--max_pass_rate=0.9", "--k=1", "--overwrite") == (0, 0, 0, 0)
    assert paid("two", "all", second) == (0, 0, 0, 320)
    assert paid("more", "two", second, "--prompts", more) == (3, 24, 24, 24)
    assert paid("larger", "more", "--num_generations=16") == (40, 320, 320, 0)


@pytest.mark.slow
def test_nothing_is_reused_unless_it_is_asked_for(run, reward, tmp_path):
    out = tmp_path / "out"
    first = run(ROWS, *reward, output=out)
    assert "Reused" not in first.out
    assert f"--reuse {out}" in run(ROWS, *reward, output=out, status=2).err
    again = run(ROWS, *reward, "--overwrite", output=out)
    assert (calls(again), f"--reuse {out}" in again.err) == (4, True)
    kept = run(ROWS, *reward, "--overwrite", "--reuse", out, output=out)
    assert (calls(kept), kept.data, kept.err) == (0, first.data, "")
    assert "Reused     4 of 4 scores of f" in kept.out
    assert kept.manifest["reused"] == {"rollouts": 0, "scores": {"f": 4}}


@pytest.mark.slow
def test_a_folder_that_reuses_itself_keeps_what_this_run_did_not_need(run, reward, tmp_path):
    again = {"output": (out := tmp_path / "out")}
    for rows, flags, paid in ((ROWS, reward, 4), (ROWS, [], 0), (ROWS[:2], reward, 0)):
        made = run(rows, *flags, "--overwrite", "--reuse", out, **again).manifest["reward_calls"]
        assert sum(made.values()) == paid
    assert calls(run(ROWS, *reward, "--reuse", out)) == 0
    run(ROWS, "--overwrite", **again)
    assert not (out / "cache").exists()


@pytest.mark.slow
def test_one_more_dump_costs_its_rows_from_several_folders_and_any_url(run, reward, tmp_path):
    first, second = run(ROWS[:2], *reward), run(ROWS[2:], *reward)
    rows = [*scored(c=[0, 1]), *ROWS][::-1]
    both = run(rows, *reward, "--reuse", first.folder, "--reuse", f"file://{second.folder}")
    assert calls(both) == 2
    assert calls(run(rows, *reward, "--group_by", "score", "--reuse", both.folder)) == 0


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("absent", "does not exist"),
        ("empty", "is not the output"),
        ("r.jsonl", "is not the output"),
    ],
)
def test_a_folder_that_is_no_run_is_refused(run, reward, tmp_path, name, cause):
    (tmp_path / "empty").mkdir()
    assert f"{name} {cause}" in run(ROWS, *reward, "--reuse", tmp_path / name, status=2).err


@pytest.mark.slow
def test_prompts_with_one_text_and_two_ids_keep_their_own_rollouts(
    rollsift, tmp_path, server, reward
):
    server.say = lambda asked, number: str(number)
    file = write_jsonl(tmp_path / "p.jsonl", [{"prompt_id": n, "prompt": "same"} for n in "ab"])
    job = ["run", "--prompts", file, "--generator", server.address, "--num_generations", 2, *reward]
    first = rollsift(*job)
    assert sorted(column(first.data, "response")) == list("0123")
    assert len(set(column(server.requests, "seed"))) == 2
    assert "Generated  4 rollouts, 4 tokens in" in first.out
    assert rollsift(*job, "--reuse", first.folder).data == first.data
    assert server.given.total() == 4


@pytest.mark.slow
def test_no_secret_is_stored(rollsift, tmp_path, server, reward, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "walrus1")
    address = server.address.replace("//", "//me:walrus2@") + "/v1"
    file = write_jsonl(tmp_path / "p.jsonl", [{"prompt": "mixed"}])
    flags = ["--generator", address, "--generator_kwargs", '{"secret": "walrus4"}', *reward]
    folder = rollsift("run", "--prompts", file, *flags).folder

    saved = list(folder.glob("cache/*/*"))
    assert len(saved) == 3
    assert "walrus" not in str([(file, pq.read_table(file).to_pylist()) for file in saved])


@pytest.mark.slow
def test_a_pipeline_of_your_own_samples_and_reuses(tmp_path, server):
    prompts = [{"prompt": f"mixed {n}", "answer": "it is 1"} for n in range(6)]

    def run(name, sample=None, **how):
        saved = t.Checkpoint(tmp_path / f"{name}-checkpoint", **how)
        settings = t.GenerateSettings(generator=server.address, num_generations=2)
        with beam.Pipeline("FnApiRunner") as pipeline:
            (
                pipeline
                | beam.Create(prompts)
                | t.GenerateRollouts(settings, checkpoint=saved, sample=sample)
                | t.ScoreRollouts(t.ScoreSettings(reward="exact_match"), checkpoint=saved)
                | t.DropRows(lambda row: not row["reward"], "wrong")
                | t.WriteShards(tmp_path / name)
            )
        assert not list(tmp_path.glob("*-checkpoint/cache"))
        return load(tmp_path / name)

    trial = run("trial", t.SampleSettings(sample=2))
    assert trial.manifest["estimate"]["generated"] == 12
    whole = run("whole", reuse=trial)
    assert (server.given.total(), whole.manifest["reused"]["rollouts"]) == (12, 4)
    assert whole.rejects.to_table()["response"].to_pylist() == ["it is 0"] * 6


@pytest.mark.parametrize("grader", ["math", "auto"])
@pytest.mark.parametrize("count", [20, 80])
def test_a_score_is_reused_whatever_other_rows_come_with_it(run, tmp_path, grader, count):
    thoughts = ["", "<think>a</think>", "<think>a</think><think>b</think>", "a</think>b</think>"]
    rows = [
        {"prompt": f"p{n // 8}", "response": rf"{thoughts[n % 4]}Try {n}: \boxed{{x+{n % 3}}}"}
        | {"answer": "x+1", "data_source": "gsm8k"}
        for n in range(80)
    ]
    first = run(rows, "--reward", grader, output=tmp_path / "first")
    other = {"prompt": "q", "response": "A", "answer": "A", "data_source": "mmlu"}
    again = run([*rows[:count], other], "--reward", grader, "--reuse", first.folder).manifest
    assert first.manifest["reward_calls"] == {grader: 80}
    assert (again["reused"]["scores"], again["reward_calls"]) == ({grader: count}, {grader: 1})


def test_a_result_that_is_read_again_is_recorded_by_its_path(tmp_path):
    first = rollsift_run(rollouts=ROWS, output=tmp_path / "first")
    again = rollsift_run(rollouts=first, output=tmp_path / "again")
    assert again.manifest["config"]["rollouts"] == str(tmp_path / "first")
