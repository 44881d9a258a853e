"""Each benchmark checks its own results, and is run here at a size that measures nothing."""

import subprocess
import sys

import pytest

from tests.support import ROOT


@pytest.mark.slow
@pytest.mark.parametrize(
    ("command", "lines"),
    [
        ("jobs --scale 0.001 --repeats 1", 4 * 7 + 2 * 5),
        ("scoring --scale 0.003", 8),
        ("callers --rollouts 20 --repeats 1", 4),
        ("shapes --scale 0.003", 7),
        ("planning --gb 1 30", 4),
        ("space --gb 0.01", 4),
        ("workers --repeats 1", 5),
        ("reuse --rollouts 2000 --repeats 1", 7),
        ("slots --slots 8 --latency 0.05", 5),
        ("early_stop --prompts 40", 6),
        ("near_duplicates --rows 2000", 4),
        ("conditions --gb 0.005 --repeats 1", 10),
        ("history --rollouts 4000 --repeats 1", 4),
        ("compare --rollouts 4000", 5),
        ("media --pictures 4 --clips 2", 4),
        ("programs --programs 2", 5),
        ("viewer --rollouts 4000", 14),
        ("false_alarms --runs 2", 8),
        ("kernel --device cpu --most_rows 40000", 4),
    ],
)
def test_a_benchmark_runs_and_fills_its_table(command, lines):
    words = [sys.executable, "-m", *f"benchmarks.{command}".split()]
    done = subprocess.run(words, cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert sum(line.startswith("|") for line in done.stdout.splitlines()) == lines
