import subprocess
import sys

import pytest

from tests.support import ROOT


@pytest.mark.slow
def test_every_tool_of_the_benchmark_keeps_the_same_rows():
    small = ["--csv_gb", "0.01", "--rollouts", "4000", "--repeats", "1"]
    done = subprocess.run(
        [sys.executable, "-m", "benchmarks.jobs", *small], cwd=ROOT, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    assert done.stdout.count("every tool kept the same") == 2
