"""The command as a process of its own: what it prints, imports, and leaves behind."""

import contextlib
import os
import pty
import re
import shutil
import signal
import subprocess
import sys
import time

import psutil
import pytest

from rollsift.pipelines.runners.worker_process import is_worker
from tests.support import INTERRUPTIBLE, ROOT, Run, column, scored, write_jsonl, write_reward

COMMAND = [sys.executable, "-m", "rollsift"]
MODES = ["multi_threading", pytest.param("multi_processing", marks=pytest.mark.slow)]


def job(tmp_path, source, *flags):
    rollouts = write_jsonl(
        tmp_path / "r.jsonl", scored(**{f"g{n}_{'x' * 9000}": [0] * 2 for n in range(30)})
    )
    reward = f"{write_reward(tmp_path, source)}:f"
    words = [
        "run",
        "--rollouts",
        rollouts,
        "--reward",
        reward,
        "--output",
        tmp_path / "out",
        "--k",
        "all",
    ]
    return [*COMMAND, *map(str, [*words, *flags])]


def test_help_imports_nothing_heavy():
    done = subprocess.run(
        [sys.executable, "-X", "importtime", *COMMAND[1:], "run", "--help"],
        capture_output=True,
        text=True,
        check=True,
    )
    assert "--rollouts SRC" in done.stdout
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "argparse" in imported
    assert not imported & {"apache_beam", "torch", "pyarrow", "numpy"}


def test_the_command_imports_nothing_that_beam_can_do_without_but_still_can():
    script = """if True:
        import os, sys
        from rollsift.pipelines.own_process import import_lightly
        before = dict(os.environ)
        import_lightly()
        import pyarrow
        pyarrow.array([1])
        print(*{"pandas", "pymongo", "boto3", "IPython", "torch"} & sys.modules.keys(), end="")
        print(os.environ.get("OPENBLAS_NUM_THREADS") == before.get("OPENBLAS_NUM_THREADS"))
        import pandas
    """
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (0, "True\n"), done.stderr


def test_the_command_starts_when_the_user_has_chosen_numpys_features():
    script = "from rollsift.pipelines.own_process import import_lightly; import_lightly()"
    chosen = {**os.environ, "NPY_ENABLE_CPU_FEATURES": "X86_V3"}
    done = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True, env=chosen
    )
    assert done.returncode == 0, done.stderr


@pytest.mark.slow
@pytest.mark.parametrize("mode", MODES)
def test_a_piped_run_is_quiet_and_keeps_to_its_processes(tmp_path, mode):
    source = f"""
        import os, time
        def f(solution_str):
            os.mkdir({str(tmp_path / "busy")!r})  # raises if another call is running
            time.sleep(0.01)
            os.rmdir({str(tmp_path / "busy")!r})
            return int(solution_str[-1])
    """
    flags = ("--num_processes", 1, "--direct_num_workers", 2, "--direct_running_mode", mode)
    dead_proxy = {**os.environ, "http_proxy": "http://127.0.0.1:1", "no_proxy": ""}
    done = subprocess.run(
        job(tmp_path, source, *flags), capture_output=True, text=True, env=dead_proxy
    )
    assert (done.returncode, done.stderr) == (0, "")
    assert done.stdout.startswith("Rollouts, from 1 file")
    assert column(Run(0, "", "", tmp_path / "out").data, "reward") == [0, 1] * 30


@pytest.mark.slow
@pytest.mark.parametrize("mode", MODES)
def test_a_failed_run_shows_the_users_traceback_and_no_other(tmp_path, mode):
    command = job(tmp_path, "def f(solution_str): 1 / 0", "--direct_running_mode", mode)
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 1
    assert done.stderr.startswith("rollsift: error: ")
    assert done.stderr.count('File "') == done.stderr.count('reward.py", line 1') == 1


@pytest.mark.slow
def test_a_terminal_is_shown_the_progress(tmp_path):
    ours, theirs = pty.openpty()
    source = "import time\ndef f(solution_str): return time.sleep(0.03) or 1"
    with subprocess.Popen(job(tmp_path, source), stdout=subprocess.DEVNULL, stderr=theirs):
        os.close(theirs)
        shown = b""
        with contextlib.suppress(OSError):
            while more := os.read(ours, 4096):
                shown += more
    os.close(ours)
    assert re.search(rb"\rscoring +\d+%\|####", shown)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("stop", "mode"),
    [
        (signal.SIGINT, "multi_threading"),
        (signal.SIGKILL, "multi_threading"),
        pytest.param(signal.SIGTERM, "multi_threading", marks=pytest.mark.slow),
        pytest.param(signal.SIGINT, "multi_processing", marks=pytest.mark.slow),
        pytest.param(signal.SIGKILL, "multi_processing", marks=pytest.mark.slow),
    ],
)
def test_stopping_a_run_stops_everything_that_it_started(tmp_path, stop, mode):
    source = f"""
        import subprocess
        def f(solution_str):
            subprocess.Popen(["sleep", "1000"], start_new_session=True)
            open({str(tmp_path / "started")!r}, "w").close()
            9 ** 9 ** 9
    """
    run = psutil.Popen(
        [*INTERRUPTIBLE, *job(tmp_path, source, "--direct_running_mode", mode)],
        stderr=subprocess.PIPE,
        text=True,
        process_group=0,
    )
    while not (tmp_path / "started").exists():
        assert run.poll() is None
        time.sleep(0.05)
    started = run.children(recursive=True)
    os.killpg(run.pid, stop)
    err = run.communicate(timeout=60)[1]
    psutil.wait_procs(started, 10 if stop == signal.SIGKILL else 0)
    assert [p for p in started if p.is_running() and p.status() != psutil.STATUS_ZOMBIE] == []
    if stop != signal.SIGKILL:
        assert (run.returncode, err) == (
            130,
            "rollsift: interrupted; with --resume, the same command goes on from here\n",
        )
        assert not (tmp_path / "out").exists()


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("prism"), reason="Prism is not on PATH; .ci/run builds it")
def test_a_portable_runner_gives_the_rows_of_the_local_one(rollsift, tmp_path, monkeypatch):
    monkeypatch.chdir(ROOT)
    flags = ["run", "--config", "examples/job.yaml", "--global_std", "--target_groups", "3"]
    prism = ["--runner=PrismRunner", f"--prism_location={shutil.which('prism')}"]
    output = ["--environment_type=LOOPBACK", f"--output={tmp_path / 'prism'}"]
    done = subprocess.run([*COMMAND, *flags, *prism, *output], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    theirs, ours = Run(0, "", "", tmp_path / "prism"), rollsift(*flags)
    assert (theirs.data, theirs.rejects, theirs.groups) == (ours.data, ours.rejects, ours.groups)
    assert theirs.manifest["rollouts"]["rejected"]["reward_timeout"] == 1


@pytest.mark.slow
@pytest.mark.parametrize("when", ["as it starts", "at work"])
def test_a_killed_worker_ends_the_run_with_advice(tmp_path, when):
    source = f"""
        import time
        def f(solution_str):
            open({str(tmp_path / "started")!r}, "w").close()
            time.sleep(1000)
    """
    flags = ("--direct_running_mode", "multi_processing", "--direct_num_workers", 2)
    run = psutil.Popen(job(tmp_path, source, *flags), stderr=subprocess.PIPE, text=True)
    workers = []
    while not workers or (when == "at work" and not (tmp_path / "started").exists()):
        assert run.poll() is None
        time.sleep(0.05)
        with contextlib.suppress(psutil.Error):
            found = run.children(recursive=True)
            workers = [p for p in found if is_worker(p.cmdline())]
    workers[0].kill()
    err = run.communicate(timeout=120)[1]
    assert run.returncode == 1
    assert re.fullmatch(r"rollsift: error: one of Beam's worker .* lack of memory\..*\n", err)
