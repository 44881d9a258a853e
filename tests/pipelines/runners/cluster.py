"""Starts Flink, Prism and their workers, and launches jobs on them."""

import contextlib
import json
import os
import shutil
import signal
import socket
import subprocess
import sys
import time
import urllib.request
from dataclasses import dataclass
from pathlib import Path

import psutil

from tests.support import INTERRUPTIBLE, ROOT, Run, write_jsonl, write_reward

SCRIPT, HOME = ROOT / "deploy/flink/run.sh", ROOT / "build/flink"
REWARD = """
    import os, pathlib, time
    import lengths

    if gate := os.environ.get("GATE"):  # only on the workers
        pathlib.Path(gate, "reached").touch()
        while not pathlib.Path(gate, "open").exists():
            time.sleep(0.1)

    def f(solution_str):
        from graders import strict
        print("more than a pipe holds" * 100)
        return strict.grade(solution_str) + lengths.bonus(solution_str)

    def broken(solution_str):
        return lengths.bonus(None)
"""
STRICT = """
    def grade(text):
        while text == "7 hangs":
            pass
        return int(text.split()[0]) % 5
"""


def until(condition, seconds=600):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.2)


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as taken:
        return taken.getsockname()[1]


def listens(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def environment(**more):
    """Without the checkout on Python's path."""
    kept = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    ours = {"PYTHON": sys.executable, "AWS_EC2_METADATA_DISABLED": "true", "NO_GCE_CHECK": "true"}
    return kept | ours | {name: str(value) for name, value in more.items()}


def ports():
    return {name: free_port() for name in ("FLINK_REST_PORT", "FLINK_RPC_PORT", "POOL_PORT")}


@contextlib.contextmanager
def running(*command, **options):
    process = psutil.Popen(list(map(str, command)), process_group=0, **options)
    try:
        yield process
    finally:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.communicate()


@dataclass
class Cluster:
    flags: dict
    master: str
    pool: psutil.Process
    code: Path
    gate: Path

    def kill_workers(self):
        found = [p for p in self.pool.children(True) if "SdkHarness" in " ".join(p.cmdline())]
        assert found
        # Prism fails no bundle if the connection breaks while it sends a request for progress.
        # It sends no more of them once one is unanswered.
        for worker in found:
            worker.suspend()
        time.sleep(1)
        for worker in found:
            worker.kill()

    def has_its_slots(self):
        with contextlib.suppress(OSError):  # Flink answers 503 until it has a leader
            return self.flink("overview")["slots-total"] == 2

    def flink(self, what):
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with direct.open(f"http://{self.master}/{what}") as reply:
            return json.load(reply)


@contextlib.contextmanager
def started(tmp_path_factory):
    subprocess.run([SCRIPT, "setup"], env=environment(), check=True)
    code, gate, logs = (tmp_path_factory.mktemp(name) for name in ("code", "gate", "logs"))
    (code / "graders").mkdir()
    write_reward(code, REWARD)
    write_reward(code, "def bonus(text):\n    return len(text) / 64", "lengths.py")
    write_reward(code, "", "graders/__init__.py")
    write_reward(code, STRICT, "graders/strict.py")
    chosen, prism = ports(), free_port()
    hidden = ("bwrap", "--dev-bind", "/", "/", "--tmpfs", ROOT, "--tmpfs", code)
    hidden += ("--bind", HOME, HOME, "--ro-bind", SCRIPT, SCRIPT, "--chdir", "/")
    with contextlib.ExitStack() as stack:

        def start(name, *command):
            log = stack.enter_context((logs / name).open("w"))
            env = environment(**chosen, GATE=gate)
            return stack.enter_context(running(*command, env=env, stdout=log, stderr=log))

        for part in ("jobmanager", "taskmanager"):
            start(part, SCRIPT, part)
        start("prism", "prism", f"--job_port={prism}", "--serve_http=false")
        pool = start("workers", *hidden, SCRIPT, "workers")
        master = f"localhost:{chosen['FLINK_REST_PORT']}"
        workers = (
            f"--environment_type=EXTERNAL --environment_config=localhost:{chosen['POOL_PORT']}"
        )
        flags = {
            "flink": [
                *f"--runner=FlinkRunner --flink_master={master} {workers}".split(),
                f"--flink_job_server_jar={HOME / 'job-server.jar'}",
            ],
            "prism": f"--runner=PortableRunner --job_endpoint=localhost:{prism} {workers}".split(),
        }
        made = Cluster(flags, master, pool, code, gate)
        until(lambda: all(map(listens, [prism, *chosen.values()])))
        until(made.has_its_slots)
        yield made
    for folder in HOME.glob(f"conf-{chosen['FLINK_REST_PORT']}-*"):
        shutil.rmtree(folder)


class Job:
    def __init__(self, cluster, store, rollsift, folder):
        self.cluster, self.store, self._rollsift, self._folder = cluster, store, rollsift, folder
        odd = {7: "7 hangs", 8: "raises"}
        rows = [
            {"prompt": f"{n % 40} {'x' * 9000}", "response": odd.get(n, f"{n * n // 7} and so")}
            for n in range(160)
        ]
        source, self.output = f"{store.bucket}/r.jsonl", f"{store.bucket}/out"
        store.fs.put(str(write_jsonl(folder / "r.jsonl", rows)), source)
        self.words = ["run", "--rollouts", source, "--reward", f"{cluster.code}/reward.py:f"]
        self.words += ["--timeout", "5", "--global_std", "--k", "1", "--num_shards", "3"]
        for file in cluster.gate.iterdir():
            file.unlink()

    def launch(self, runner):
        return running(
            *INTERRUPTIBLE,
            *(HOME / "env/bin/rollsift", *self.words, "--output", self.output),
            *self.cluster.flags[runner],
            env=environment(),
            cwd=self._folder,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.PIPE,
            text=True,
        )

    def wait_at_the_gate(self, launcher):
        """Returns the line that announced the job."""
        announced = launcher.stderr.readline()
        assert announced.startswith("rollsift: submitted the "), announced + launcher.stderr.read()
        until(lambda: (self.cluster.gate / "reached").exists() or launcher.poll() is not None)
        assert launcher.poll() is None, launcher.stderr.read()
        return announced

    def open_the_gate(self):
        (self.cluster.gate / "open").touch()

    def check_equals_a_local_run(self):
        fs = self.store.fs
        until(lambda: fs.exists(f"{self.output}/manifest.json"))
        until(lambda: not fs.find(f"{self.output}/_tmp"), 60)
        fs.get(f"{self.output}/", f"{self._folder}/theirs/", recursive=True)
        theirs, ours = Run(0, "", "", self._folder / "theirs"), self._rollsift(*self.words)
        assert (theirs.data, theirs.rejects, theirs.groups) == (
            ours.data,
            ours.rejects,
            ours.groups,
        )
        assert theirs.manifest["rollouts"] == ours.manifest["rollouts"]
        rejected = theirs.manifest["rollouts"]["rejected"]
        assert (len(theirs.data), rejected["reward_timeout"], rejected["reward_error"]) == (
            80,
            1,
            1,
        )
