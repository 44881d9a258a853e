"""Jobs on a real Flink and on a Prism service, each started apart from the launcher.

The workers have the wheel, and see neither the checkout nor the reward code. The data is on S3.
"""

import json
import os
import re
import shutil
import signal
import subprocess

import pytest

from rollsift.pipelines.cli import main
from tests.generation import openai_server
from tests.media.test_layouts import geneval
from tests.pipelines.runners.cluster import HOME, SCRIPT, Job, environment, ports, running, started
from tests.pipelines.s3_server import serve
from tests.pipelines.test_early_stop import PROMPTS, say
from tests.support import ROOT, Run, needs_sandbox, write_jsonl, write_parquet, write_reward

pytestmark = [
    pytest.mark.slow,
    needs_sandbox,
    pytest.mark.skipif(
        not (shutil.which("mvn") and shutil.which("prism")) and os.environ.get("CI") != "true",
        reason="needs Maven, and Prism, which .ci/run builds",
    ),
]


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with started(tmp_path_factory) as made:
        yield made


@pytest.fixture
def job(cluster, rollsift, tmp_path, monkeypatch):
    with serve(monkeypatch) as store:
        yield (made := Job(cluster, store, rollsift, tmp_path))
        made.open_the_gate()  # or a failed test's job would hold the slots of all the later ones


@pytest.mark.parametrize(
    ("runner", "stop"),
    [("prism", signal.SIGKILL), ("flink", signal.SIGKILL), ("flink", signal.SIGINT)],
)
def test_a_job_keeps_its_folder_and_finishes_without_its_launcher(job, runner, stop):
    with job.launch(runner) as launcher:
        name = job.wait_at_the_gate(launcher).removeprefix("rollsift: submitted ").strip()
        os.killpg(launcher.pid, stop)
        said = launcher.communicate(timeout=120)[1]
    if stop == signal.SIGINT:
        assert launcher.returncode == 130
        assert said.startswith(f"rollsift: interrupted, but {name} goes on")
    with job.launch(runner) as second:
        assert f"in use by {name}" in second.communicate(timeout=120)[1]
    job.open_the_gate()
    job.check_equals_a_local_run()


@pytest.mark.parametrize("runner", ["flink", "prism"])
def test_long_texts_with_stored_scores_are_fetched_from_the_store(job, runner, tmp_path, rollsift):
    rows = [{"prompt": f"{n % 9}", "response": f"{n} " * 200, "score": n % 7} for n in range(90)]
    rows = [row | {"step": n % 3} for n, row in enumerate(rows)]
    source, fs = f"{job.store.bucket}/r.parquet", job.store.fs
    fs.put(str(write_parquet(tmp_path / "r.parquet", rows)), source)
    job.words = ["run", "--rollouts", source]
    with job.launch(runner) as launcher:
        assert launcher.wait() == 0, launcher.stderr.read()
    fs.get(f"{job.output}/", f"{tmp_path}/theirs/", recursive=True)
    theirs, ours = Run(0, "", "", tmp_path / "theirs"), rollsift(*job.words)
    assert len(theirs.data) == 36
    figures = [json.loads((run.folder / "statistics.json").read_text()) for run in (theirs, ours)]
    assert figures[0]["steps"] == figures[1]["steps"]
    assert (theirs.data, theirs.rejects, theirs.groups) == (ours.data, ours.rejects, ours.groups)


def test_a_skewed_join_goes_through_flinks_own_shuffle(job, tmp_path, rollsift):
    """The large group is of several blocks, and the others fill several partitions."""
    captions = "".join(f"v{n},a caption {n}\n" for n in range(600))
    (tmp_path / "p.csv").write_text("videoID,caption\n" + captions)
    rows = [
        {"videoID": f"v{n % 500 if n % 3 else 7}", "response": f"{n:3000}", "score": n * n % 11}
        for n in range(6000)
    ]
    write_jsonl(tmp_path / "r.jsonl", rows)
    job.words = ["run", "--global_std", "--keep_order", "--export", "dpo"]
    for flag, name in (("--prompts", "p.csv"), ("--rollouts", "r.jsonl")):
        job.store.fs.put(str(tmp_path / name), f"{job.store.bucket}/{name}")
        job.words += [flag, f"{job.store.bucket}/{name}"]
    with job.launch("flink") as launcher:
        assert launcher.wait() == 0, launcher.stderr.read()
    assert not [path for path, _ in job.store.requests if path.endswith(".arrow")]
    job.store.fs.get(f"{job.output}/", f"{tmp_path}/theirs/", recursive=True)
    theirs, ours = Run(0, "", "", tmp_path / "theirs"), rollsift(*job.words)
    assert theirs.manifest["groups"]["max_size"] > 2000
    for part in ("data", "rejects", "groups", "export/dpo"):
        assert theirs.rows(part) == ours.rows(part) != []


def test_prompts_are_curated_on_flink_as_they_are_here(job, tmp_path, rollsift):
    for name in ("clips.csv", "video_benchmark.txt"):
        job.store.fs.put(str(ROOT / "examples" / name), f"{job.store.bucket}/{name}")
    job.words = f"""prompts --prompts {job.store.bucket}/clips.csv --min aesthetic_score=p90
        --where duration<=20 --max_per url=1 --best_by clarity_score --near_dedupe 0.8
        --exclude {job.store.bucket}/video_benchmark.txt --test_size 2 --export flow_grpo
        --rejects full""".split()
    with job.launch("flink") as launcher:
        assert launcher.wait() == 0, launcher.stderr.read()
    job.store.fs.get(f"{job.output}/", f"{tmp_path}/theirs/", recursive=True)
    theirs, ours = Run(0, "", "", tmp_path / "theirs"), rollsift(*job.words)
    assert (theirs.data, theirs.rejects) == (ours.data, ours.rejects)
    assert len(theirs.manifest["prompts"]["rejected"]) == 5
    test_set = "export/flow_grpo/test.txt"
    assert (theirs.folder / test_set).read_text() == (ours.folder / test_set).read_text() != ""


def test_dumps_are_curated_graded_split_and_shown_on_flink_as_here(job, tmp_path, rollsift, capfd):
    asked = "How many legs do the {} spiders in the old shed have in all?".format
    rows = [
        {"input": asked(spiders), "gts": str(8 * spiders), "step": step}
        | {"output": f"So \\boxed{{{8 * spiders + (n > spiders % 3)}}}"}
        for step in (10, 9, 1)
        for spiders in range(2, 14)
        for n in range(4)
    ]
    for name, content in {"dumps": rows, "bench": [{"prompt": asked(5)}]}.items():
        file = write_jsonl(tmp_path / f"{name}.jsonl", content)
        job.store.fs.put(str(file), f"{job.store.bucket}/{file.name}")
    job.words = f"""run --rollouts {job.store.bucket}/dumps.jsonl --where step>1 --near_dedupe 0.9
        --exclude {job.store.bucket}/bench.jsonl --reward math --reward majority
        --reward_weights math=1,majority=0.1 --test_size 3 --export verl --export dpo
        --k 1""".split()
    with job.launch("flink") as launcher:
        assert launcher.wait() == 0, launcher.stderr.read()
    job.store.fs.get(f"{job.output}/", f"{tmp_path}/theirs/", recursive=True)
    theirs, ours = Run(0, "", "", tmp_path / "theirs"), rollsift(*job.words)
    assert (theirs.data, theirs.rejects, theirs.groups) == (ours.data, ours.rejects, ours.groups)
    assert ({row["step"] for row in theirs.data}, len(theirs.data)) == ({9}, 22)
    for part in ("verl/train", "verl/test", "dpo/train", "dpo/test"):
        assert theirs.rows(f"export/{part}") == ours.rows(f"export/{part}") != []
    assert main(["show", job.output, "the 13 spiders"]) == 0
    assert "\\boxed{105}" in capfd.readouterr().out


def test_a_folder_of_pictures_is_scored_on_flink_as_it_is_here(job, tmp_path, rollsift):
    job.store.fs.put(f"{geneval(tmp_path / 'in')}/", f"{job.store.bucket}/samples/", recursive=True)
    reward = write_reward(
        job.cluster.code, "def f(image): return image.getpixel((0, 0))[0]", "grey.py"
    )
    job.words = f"""run --rollouts {job.store.bucket}/samples --reward {reward}:f
        --export diffusion_dpo""".split()
    with job.launch("flink") as launcher:
        assert launcher.wait() == 0, launcher.stderr.read()
    job.store.fs.get(f"{job.output}/", f"{tmp_path}/theirs/", recursive=True)
    theirs, ours = Run(0, "", "", tmp_path / "theirs"), rollsift(*job.words)
    for part in ("data", "export/diffusion_dpo"):
        assert theirs.rows(part) == ours.rows(part) != []
    assert (theirs.folder / "report.html").read_text().count("data:image/jpeg") == 4


def test_groups_stop_early_on_flink_where_they_do_here(job, tmp_path, rollsift):
    file = write_jsonl(tmp_path / "p.jsonl", [{"prompt": p, "answer": "1"} for p in PROMPTS])
    job.store.fs.put(str(file), f"{job.store.bucket}/p.jsonl")
    with openai_server.serve() as server:
        server.say, server.counts_from_seed = say, True
        job.words = f"""run --prompts {job.store.bucket}/p.jsonl --generator {server.address}
            --reward math --num_generations 12 --early_stop 0.1 --max_pass_rate 0.75
            --on_workers localhost""".split()
        with job.launch("flink") as launcher:
            assert launcher.wait() == 0, launcher.stderr.read()
        ours = rollsift(*job.words[:-2])
    job.store.fs.get(f"{job.output}/", f"{tmp_path}/theirs/", recursive=True)
    theirs = Run(0, "", "", tmp_path / "theirs")
    assert (theirs.data, theirs.rejects, theirs.groups) == (ours.data, ours.rejects, ours.groups)
    assert theirs.manifest["early_stop"] == ours.manifest["early_stop"]
    assert ours.manifest["early_stop"]["groups"] > 20


def test_sources_are_mixed_and_ordered_by_their_history_on_flink_as_here(job, tmp_path, rollsift):
    rows = [{"prompt": p, "solution": "So #### 1"} for p in PROMPTS]
    dumps = [
        {"input": f"Solve: {prompt}", "output": "", "score": int(m < n % 5), "step": 7}
        for n, prompt in enumerate(PROMPTS[4:])
        for m in range(4)
    ]
    for name, content in {"a": rows[:24], "b": rows[24:], "dumps": dumps}.items():
        file = write_jsonl(tmp_path / f"{name}.jsonl", content)
        job.store.fs.put(str(file), f"{job.store.bucket}/{file.name}")
    shared = {"set": {"ground_truth": "solution[-1]"}, "prompt_template": "Solve: {prompt}"}
    sources = {name: {"prompts": f"{job.store.bucket}/{name}.jsonl"} | shared for name in "ab"}
    with openai_server.serve() as server:
        server.say, server.counts_from_seed = say, True
        job.words = ["run", "--sources", json.dumps(sources), "--order_by", "past_pass_rate desc"]
        job.words += f"""--history {job.store.bucket}/dumps.jsonl --max past_pass_rate=0.9
            --generator {server.address} --reward math --early_stop 0.2 --mix data_source
            --num_generations 12 --test_size 8 --export verl --export sft --sft_per_prompt 2
            --on_workers localhost""".split()
        with job.launch("flink") as launcher:
            assert launcher.wait() == 0, launcher.stderr.read()
        ours = rollsift(*job.words[:-2])
    job.store.fs.get(f"{job.output}/", f"{tmp_path}/theirs/", recursive=True)
    theirs = Run(0, "", "", tmp_path / "theirs")
    for part in ("data", "rejects", "groups", "export/verl/train", "export/sft/train"):
        assert theirs.rows(part) == ours.rows(part) != []
    for figures in ("mix", "history", "split", "early_stop"):
        assert theirs.manifest[figures] == ours.manifest[figures]
    assert theirs.scores == ours.scores
    assert {"over_quota", "score_out_of_range"} <= {row["reason"] for row in ours.rejects}


def test_flink_reuses_the_scores_of_a_sample_that_was_run_here(job, tmp_path, rollsift):
    trial = rollsift(*job.words, "--sample", 10)
    job.store.fs.put(f"{trial.folder}/", f"{job.store.bucket}/trial/", recursive=True)
    job.words += ["--reuse", f"{job.store.bucket}/trial"]
    job.open_the_gate()
    with job.launch("flink") as launcher:
        assert launcher.wait() == 0, launcher.stderr.read()
    job.check_equals_a_local_run()
    assert Run(0, "", "", tmp_path / "theirs").manifest["reused"]["scores"]["f"] >= 38


@pytest.mark.parametrize("runner", ["flink", "prism"])
def test_a_python_call_sends_its_rows_and_its_closure(job, runner):
    source = f"""if True:
        import psutil, rollsift, lengths
        rows, scale = [dict(prompt="p", response="r" * n) for n in (1, 2, 4)], 64
        result = rollsift.run(
            rollouts=rows, reward=lambda response: scale * lengths.bonus(response), k=1,
            output={job.output!r}, pipeline_options={job.cluster.flags[runner]!r},
        )
        print(result.data.to_table()["reward"].to_pylist(), psutil.Process().children())
    """
    python = [HOME / "env/bin/python", "-c", source]
    printed = subprocess.check_output(python, env=environment(), cwd=job.cluster.code, text=True)
    assert printed == "[1.0, 4.0] []\n"


def test_flink_restarts_a_killed_worker_and_gives_the_same_rows(job):
    with job.launch("flink") as launcher:
        (flinks_id,) = re.findall(r"[0-9a-f]{32}", job.wait_at_the_gate(launcher))
        job.cluster.kill_workers()
        job.open_the_gate()
        said = launcher.communicate(timeout=600)[1]
    assert launcher.returncode == 0, said
    assert job.cluster.flink(f"jobs/{flinks_id}/exceptions")["exceptionHistory"]["entries"]
    assert max(v["parallelism"] for v in job.cluster.flink(f"jobs/{flinks_id}")["vertices"]) == 2
    job.check_equals_a_local_run()


def test_after_a_worker_is_lost_for_good_the_same_command_finishes(job):
    with job.launch("prism") as launcher:
        job.wait_at_the_gate(launcher)
        job.cluster.kill_workers()
        said = launcher.communicate(timeout=300)[1]
    assert launcher.returncode == 1
    assert re.fullmatch(r"rollsift: error: the job failed: .*\n", said), said
    job.open_the_gate()
    with job.launch("prism") as again:
        said = again.communicate(timeout=600)[1]
    assert again.returncode == 0, said
    job.check_equals_a_local_run()


@pytest.mark.parametrize("runner", ["prism", "flink"])
def test_a_failure_on_a_worker_shows_the_users_traceback_and_no_other(job, runner):
    job.words[4] = f"{job.cluster.code}/reward.py:broken"
    job.open_the_gate()
    with job.launch(runner) as launcher:
        said = launcher.communicate(timeout=600)[1]
    assert launcher.returncode == 1
    files = [str(job.cluster.code / name) for name in ("reward.py", "lengths.py")]
    assert re.findall(r'File "(.*?)"', said) == files, said
    assert "return len(text) / 64" in said
    assert "java" not in said


def test_the_script_runs_the_example_on_flink_with_the_rows_of_the_local_run(
    rollsift, tmp_path, monkeypatch
):
    flags = ("--output", tmp_path / "flink", "--on_workers", tmp_path)
    flags += ("--number_of_execution_retries", 0)
    with running(SCRIPT, *flags, env=environment(**ports()), stderr=subprocess.PIPE) as script:
        said = script.communicate(timeout=1200)[1].decode()
    assert script.returncode == 0, said
    assert "submitted the Flink job" in said
    monkeypatch.chdir(ROOT)
    theirs, ours = Run(0, "", "", tmp_path / "flink"), rollsift("run", "--config=examples/job.yaml")
    assert (theirs.data, theirs.rejects, theirs.groups) == (ours.data, ours.rejects, ours.groups)
    assert theirs.manifest["rollouts"]["rejected"]["reward_timeout"] == 1
