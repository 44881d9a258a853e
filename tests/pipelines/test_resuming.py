import os
import random
import subprocess
import sys
import time
from collections import Counter
from pathlib import Path

import pytest

from rollsift.output.folder import OutputFolder
from tests.generation.openai_server import serve
from tests.support import Run, scored, write_jsonl, write_reward

# The command, saving ten times a second, in small buckets.
EAGER = (
    "from rollsift.cache import table; table.LEAST_WAIT = 0.1; "
    "from rollsift.data import sizes; sizes.SMALL_BUCKET = 1000; "
    "from rollsift.pipelines.cli import command; command()"
)
REWARD = """
    import os, time
    from scale import SCALE
    HERE = os.path.dirname(__file__)
    def f(solution_str):
        with open(f"{HERE}/calls", "a") as log:
            log.write(solution_str + "\\n")
        n = int(solution_str)
        time.sleep(0.005)
        while n % 50 == 7 and os.path.exists(f"{HERE}/hold"):
            time.sleep(0.01)
        if n % 100 == 3 or (n % 2 and os.path.exists(f"{HERE}/down")):
            raise ValueError(n)
        return {"score": n * n % 17 * SCALE * int(os.getenv("SIGN", 1)), "odd": n % 2 == 1}
"""
ROLLOUTS = 240
FAILING = {"3", "103", "203"}
LOGS = "cache/rollsift-unfinished/*/*.parquet"


class Job:
    def __init__(self, folder):
        self.folder, self.out = folder, folder / "out"
        rows = [
            {"prompt": f"p{n % 40}", "responses": [str(n), str(n + 1)]}
            for n in range(0, ROLLOUTS, 2)
        ]
        self.rollouts = write_jsonl(folder / "r.jsonl", rows)
        write_reward(folder, "SCALE = 0.5", "scale.py")
        reward = f"{write_reward(folder, REWARD)}:f"
        self.flags = ["run", "--rollouts", str(self.rollouts), "--reward", reward, "--k", "all"]

    def start(self, *flags):
        command = [sys.executable, "-c", EAGER, *self.flags, "--output", str(self.out), *flags]
        return subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)

    def calls(self):
        """Those since the last time that this was asked."""
        log = self.folder / "calls"
        log.touch()
        made = Counter(log.read_text().split())
        log.unlink()
        return made

    def wait_for(self, process, pattern):
        while not list(self.folder.glob(pattern)) and process.poll() is None:
            time.sleep(0.002)

    def fail(self, rollsift, *flags):
        """An attempt that saves some scores, and then runs out of its failure budget."""
        (self.folder / "down").touch()
        rollsift(*self.flags, *flags, output=self.out, status=1)
        (self.folder / "down").unlink()
        return self.calls()


@pytest.fixture
def job(tmp_path):
    return Job(tmp_path)


def results(run):
    manifest = run.manifest
    manifest["rewards"]["f"].pop("seconds")
    for key in ("config", "reused", "reward_calls"):
        del manifest[key]
    return run.data, run.rejects, run.groups, manifest


@pytest.mark.slow
def test_a_live_run_is_left_alone_and_a_killed_one_is_resumed(rollsift, job):
    undisturbed = results(rollsift(*job.flags))
    job.calls()
    (job.folder / "hold").touch()
    with job.start("--num_processes", "6") as process:
        try:
            job.wait_for(process, f"out/{LOGS}")
            refusal = rollsift(*job.flags, "--overwrite", output=job.out, status=2).err
            assert f"in use by another run, process {process.pid}" in refusal
            # Five processes are held, and the sixth has done all that it can.
            while job.calls():
                time.sleep(1)
        finally:
            process.kill()
    (job.folder / "hold").unlink()
    how = ("--resume", "--direct_num_workers", 3, "--device", "cpu")
    resumed = rollsift(*job.flags, *how, output=job.out)
    assert "resuming" in resumed.err
    assert results(resumed) == undisturbed
    assert 5 <= job.calls().total() < ROLLOUTS


@pytest.mark.slow
def test_failures_that_broke_the_budget_are_tried_again_and_scores_are_not(rollsift, job):
    before = job.fail(rollsift)
    run = rollsift(*job.flags, "--resume", output=job.out)
    assert run.manifest["rollouts"]["rejected"] == {"reward_error": 3}
    repeated = before & job.calls()
    scored = [n for n in before if int(n) % 2 == 0]
    # Only calls that were under way when the run was stopped had not been saved.
    assert sum(n in repeated for n in scored) < len(scored) / 2


@pytest.mark.slow
def test_a_changed_flag_resumes_and_changed_code_is_never_mixed_in(rollsift, job):
    job.fail(rollsift)
    write_reward(job.folder, "SCALE = 100", "scale.py")
    run = rollsift(*job.flags, "--resume", "--timeout", 7, output=job.out)
    assert job.calls().total() == ROLLOUTS
    assert all(row["reward"] % 100 == 0 for row in run.data)


@pytest.mark.slow
def test_a_stopped_runs_scores_are_neither_taken_nor_lost_unless_a_flag_says_so(
    rollsift, job, tmp_path
):
    other = rollsift(*job.flags).folder
    job.fail(rollsift, "--resume")  # which also starts a job
    saved = set(job.out.glob(LOGS))
    for flags in ([], ["--reuse", other]):
        refusal = rollsift(*job.flags, *flags, output=job.out, status=2).err
        assert all(choice in refusal for choice in ("--resume", "--overwrite", "another output"))
    prompts = write_jsonl(tmp_path / "p.jsonl", [{"prompt": "p"}])
    rollsift("prompts", "--prompts", prompts, "--resume", output=job.out, status=2)
    rollsift(*job.flags, "--overwrite", "--group_by", "misspelt", output=job.out, status=2)
    assert set(job.out.glob(LOGS)) == saved
    (config := tmp_path / "job.yaml").write_text("resume: true")
    assert rollsift(*job.flags, "--config", config, output=job.out).manifest["reused"]["scores"][
        "f"
    ]


@pytest.mark.slow
@pytest.mark.parametrize("replaces", [False, True])
def test_overwrite_starts_afresh_and_what_it_discarded_is_never_resumed(
    rollsift, job, monkeypatch, replaces
):
    monkeypatch.setenv("SIGN", "-1")
    if replaces:
        rollsift(*job.flags, output=job.out)
    job.fail(rollsift, "--overwrite")
    monkeypatch.setenv("SIGN", "1")
    job.fail(rollsift, "--overwrite")
    if replaces:
        refusal = rollsift(*job.flags, "--resume", output=job.out, status=2).err
        assert "--overwrite --resume" in refusal
    run = rollsift(*job.flags, "--overwrite", "--resume", output=job.out)
    assert run.manifest["reused"]["scores"]["f"]
    assert min(row["reward"] for row in run.data) == 0


@pytest.mark.slow
def test_overwrite_mixes_in_no_rollouts_of_other_weights_under_the_same_name(rollsift, tmp_path):
    prompts = write_jsonl(tmp_path / "p.jsonl", [{"prompt": f"p{n}"} for n in range(4)])
    reward = write_reward(tmp_path, "def f(response): return ['new'].index(response)")
    with serve() as server:
        flags = ["run", "--prompts", prompts, "--generator", server.address, "--keep_uniform"]
        flags += ["--reward", f"{reward}:f", "--k", "all"]
        server.say = lambda *_: "old"
        rollsift(*flags, "--overwrite", output=tmp_path / "out", status=1)
        server.say = lambda *_: "new"
        rollsift(*flags, output=tmp_path / "out", status=2)
        run = rollsift(*flags, "--overwrite", output=tmp_path / "out")
    assert [row["response"] for row in run.data] == ["new"] * 32


@pytest.mark.slow
@pytest.mark.parametrize("grader", ["exact_match", "auto"])
def test_a_built_in_graders_scores_need_no_flag(rollsift, tmp_path, grader):
    rows = [
        {
            "prompt": "p",
            "response": f"<answer>{r}</answer>",
            "answer": "a",
            "data_source": "searchR1",
        }
        for r in "ab"
    ]
    flags = ["run", "--rollouts", write_jsonl(tmp_path / "r.jsonl", rows), "--reward", grader]
    broken = f"{write_reward(tmp_path, 'def f(response): return 1 / 0')}:f"
    rollsift(*flags, "--reward", broken, output=tmp_path / "out", status=1)
    assert rollsift(*flags, output=tmp_path / "out").manifest["reused"]["scores"] == {grader: 2}


@pytest.mark.slow
def test_resume_leaves_its_finished_job_as_it_is_and_takes_no_other_for_it(rollsift, job):
    def resume(*flags, status=0):
        return rollsift(*job.flags, "--resume", *flags, output=job.out, status=status).err

    def files():
        return {file: file.stat().st_mtime_ns for file in job.out.rglob("*.*")}

    rollsift(*job.flags, output=job.out)
    finished, _ = files(), job.calls()
    (OutputFolder(job.out).work / "data.arrow").create().close()  # as if killed at its very end
    assert "had finished" in resume("--num_processes", 1)
    assert "with another --seed" in resume("--seed", 1, status=2)
    write_reward(job.folder, "SCALE = 100", "scale.py")
    assert "a reward changed" in resume(status=2)
    write_reward(job.folder, "SCALE = 0.5", "scale.py")
    job.rollouts.write_text(job.rollouts.read_text().replace("p1", "q1"))
    assert "r.jsonl may have changed" in resume(status=2)
    assert (files(), job.calls()) == (finished, {})


@pytest.mark.slow
def test_a_saved_file_that_was_cut_short_is_passed_over(rollsift, job):
    job.fail(rollsift)
    for file in job.out.glob(LOGS):
        os.truncate(file, file.stat().st_size // 2)
    assert "cut or damaged" in rollsift(*job.flags, "--resume", output=job.out).err
    assert job.calls().total() == ROLLOUTS


@pytest.mark.slow
def test_another_machines_lease_holds_until_it_expires(rollsift, job):
    for age, status in ((0, 2), (100, 0)):
        work = job.out / "_tmp" / f"rollsift-{'0' * 32}"
        work.mkdir(parents=True, exist_ok=True)
        lease = work / f"lease-elsewhere-1-1-{int(time.time()) - age}"
        lease.touch()
        run = rollsift(*job.flags, output=job.out, status=status)
        assert ("another machine" in run.err) == bool(status)
        lease.unlink(missing_ok=True)


@pytest.mark.slow
def test_kills_at_twenty_seeded_moments_lose_and_double_nothing(rollsift, job):
    undisturbed = results(rollsift(*job.flags))
    rng = random.Random(0)
    stages = {
        "_tmp/*/lease-*": 0.8,
        LOGS: 0.6,
        "_tmp/*/data-*.arrow": 0.2,
        "_tmp/*/data/*": 0.1,
        "data/*": 0.003,
    }
    for number, (sign, seconds) in enumerate([*stages.items()] * 4):
        job.out = job.folder / f"killed{number}"
        with job.start() as process:
            job.wait_for(process, f"{job.out.name}/{sign}")
            time.sleep(rng.uniform(0, seconds))
            process.kill()
        job.calls()
        rollsift(*job.flags, "--resume", output=job.out)
        assert results(Run(0, "", "", job.out)) == undisturbed
        # Rows are spilled for the writer only once a worker has scored all of its own.
        if "data/" in sign:
            assert job.calls().keys() <= FAILING


def test_a_lease_that_is_renewed_during_the_clean_up_does_not_fail_the_run(
    rollsift, tmp_path, monkeypatch
):
    rmdir, renewed = os.rmdir, []

    def renew_first(path, **how):
        if not renewed and Path(path).match("_tmp/rollsift-" + "?" * 32):
            renewed.append(Path(path, "lease").touch())
        rmdir(path, **how)

    monkeypatch.setattr(os, "rmdir", renew_first)
    rollouts = write_jsonl(tmp_path / "r.jsonl", scored(a=[0, 1]))
    assert len(rollsift("run", "--rollouts", rollouts).data) == 2
    assert renewed
